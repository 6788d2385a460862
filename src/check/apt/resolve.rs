//! Finds the versions that apt would install on a machine that has nothing. It needs no root and puts nothing in force.

use super::inputs;
use crate::{
    Result,
    check::Context,
    host::apt::{Versions, config},
    profile::AptPins,
};

/// Returns the version of each declared package and of all that it depends on. The `kept` ones stay where they can.
pub fn resolve(cx: &'static Context, architecture: &str, kept: Option<&AptPins>) -> Result<Versions> {
    let packages = &cx.profile.packages;
    let mut apt = inputs::apt_with(cx, &inputs::complete(cx)?)?;
    apt.lend_authorities()?;
    apt.use_own_lists(&[])?;
    apt.start_from_nothing()?;
    for name in packages.deb.keys() {
        inputs::add_deb(cx, &mut apt, name, architecture)?;
    }
    apt.update()?;

    let mut names = packages.for_apt();
    let addresses = inputs::addresses(cx)?;
    if inputs::has_https_source(cx)? {
        names.extend(apt.offered([config::AUTHORITIES_PACKAGE.to_owned()].iter(), |_, _, _| true)?);
    }
    let mut preferred = kept.map(|kept| kept.versions.clone()).unwrap_or_default();
    preferred.retain(|name, _| !packages.deb.contains_key(name));
    if kept.is_some_and(|kept| kept.sources != cx.profile.apt_sources_hash()) {
        // A source is often added for its newer build of a package that is pinned already.
        let is_declared = |source: &str| addresses.iter().any(|address| config::mentions(source, address));
        let moving = apt.offered(preferred.keys(), |_, _, source| is_declared(source))?;
        preferred.retain(|name, _| !moving.contains(name));
    }
    let mut plan = |versions| apt.prefer(versions, |_| true).and_then(|()| apt.plan(&names));
    let none = Versions::new();
    // A new package may need newer dependencies than those that were pinned.
    plan(&preferred).or_else(|_| plan(&none))
}
