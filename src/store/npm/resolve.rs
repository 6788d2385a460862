//! Chooses the version of an npm package, and pins all that it depends on.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    sync::{Arc, LazyLock},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use sha2::{Digest, Sha512};
use url::Url;

use super::{
    client::{Client, node_version},
    lockfile::{ELSEWHERE, Entry, Lockfile},
    registries::Registries,
};
use crate::{
    Error, Result,
    error::ErrorContext,
    host::{
        download::MAX_SIZE,
        location::Location,
        parallel::{self, OnceMap},
    },
    profile::{CondaPins, NODE_PACKAGE, NpmPackage, NpmPin, NpmTree, Platform, npm_range_allows},
    store::Builder,
};

/// npm's answer for each package, range and node, so that all platforms get the same versions from one question.
#[derive(Default)]
pub struct Lockfiles(OnceMap<[String; 3], Result<Arc<Lockfile>>>);

/// `conda` is the rest of the closure, and `kept` is the earlier pin, which may be for another range.
pub fn resolve(
    builder: &Builder,
    name: &str,
    range: &str,
    platform: Platform,
    conda: &CondaPins,
    kept: Option<&NpmTree>,
) -> Result<NpmTree> {
    let tree = match kept.filter(|kept| kept.range == range) {
        Some(NpmTree { moved: Some(pin), .. }) => choose(builder, name, range, platform, conda, Some(pin))?,
        Some(kept) => kept.clone(),
        None => choose(builder, name, range, platform, conda, None)?,
    };
    require_engines(name, &tree, node_version(conda)?)?;
    Ok(tree)
}

fn choose(
    builder: &Builder,
    name: &str,
    range: &str,
    platform: Platform,
    conda: &CondaPins,
    moved: Option<&NpmPin>,
) -> Result<NpmTree> {
    builder.require_network("asking npm's registry")?;
    let (client, registries) = (Client::new(builder, conda)?, Registries::read(builder)?);
    let wanted = moved.map_or(range, |pin| &pin.version);
    let lockfile =
        builder.npm_lockfiles.0.get_or_init([name, wanted, node_version(conda)?].map(String::from), || {
            builder.go_online(&format!("npm's registry for {name}"))?;
            Lockfile::parse(&client.lock(&registries, name, wanted, moved.map(|pin| pin.time))?).map(Arc::new)
        })?;
    let default = LazyLock::new(|| client.default_registry());
    let packages = parallel::map(&lockfile.entries(name, platform)?, 8, |entry| {
        let address = || match registries.address(entry.pin.real_name(&entry.place)) {
            Some(address) => Ok(address.to_owned()),
            None => default.clone(),
        };
        let pin = complete(entry, &registries, address).map_err(|error| error.at(entry.pin.real_name(&entry.place)));
        Ok((entry.place.clone(), pin?))
    });
    let packages: BTreeMap<_, _> = packages.into_iter().collect::<Result<_>>()?;
    let NpmPackage { version, integrity: found, .. } = packages[name].clone();
    if let Some(NpmPin { integrity: pinned, .. }) = moved.filter(|pin| pin.integrity != found) {
        let message = format!("{version} is served with the integrity {found}, and the lock pins {pinned}");
        return Err(Error::new(message).hint("a published version never changes, so look at the registry"));
    }
    Ok(NpmTree { range: range.into(), version, packages, moved: None })
}

/// Finds an archive's path under its registry, and its sha512 if the registry states none.
fn complete(entry: &Entry, registries: &Registries, address: impl Fn() -> Result<String>) -> Result<NpmPackage> {
    let (place, mut pin) = (&entry.place, entry.pin.clone());
    pin.validate_names(place)?;
    let usual = pin.path(place);
    // The usual path is preferred wherever it works, since every mirror serves it.
    if let Some(url) = entry.resolved.as_deref().and_then(|url| Url::parse(url).ok())
        && !url.path().ends_with(&format!("/{usual}"))
        && let Err(error) = registries.locate(&address()?, &usual)?.read(|_| Ok(()))
    {
        let base = Url::parse(&address()?).context(|| "npm's registry")?;
        let below = url.path().strip_prefix(&format!("{}/", base.path().trim_end_matches('/')));
        let Some(file) = below.filter(|_| url.origin() == base.origin()) else {
            return Err(error.at("its archive is not under its registry's address").hint(ELSEWHERE));
        };
        pin.file = Some(file.into());
        pin.validate_names(place)?;
    }
    if pin.sha512().is_none() {
        pin.integrity = integrity_of(&registries.locate(&address()?, &pin.path(place))?)?;
    }
    Ok(pin)
}

fn integrity_of(archive: &Location) -> Result<String> {
    archive.read(|body| {
        let mut hasher = digest_io::IoWrapper(Sha512::new());
        io::copy(&mut body.take(MAX_SIZE), &mut hasher).context(|| "cannot read its archive")?;
        Ok(format!("sha512-{}", BASE64_STANDARD.encode(hasher.0.finalize())))
    })
}

/// As in npm, an optional package has no say.
fn require_engines(name: &str, tree: &NpmTree, node: &str) -> Result<()> {
    for (place, package) in tree.packages.iter().filter(|(_, package)| !package.optional) {
        if let Some(range) = package.node.as_deref().filter(|range| !npm_range_allows(range, node)) {
            let (needy, version) = (package.real_name(place), &package.version);
            return Err(Error::new(format!("{needy} {version} needs node {range}, and {NODE_PACKAGE} is {node}"))
                .hint(format!("choose another {NODE_PACKAGE} under tools.conda, or another version of {name}")));
        }
    }
    Ok(())
}
