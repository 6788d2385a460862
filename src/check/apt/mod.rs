//! apt and dpkg.

pub mod inputs;
pub mod install;
pub mod ready;
pub mod resolve;

use std::time::Duration;

use nix::unistd::geteuid;

use super::{Cache, Context, settings};
use crate::{
    Result,
    change::Fix,
    host::apt::{Apt, dpkg::Database},
    profile::Profile,
    text::Period,
};

/// `None` on a machine without dpkg.
pub fn database(cx: &Context) -> Result<Option<&'static Database>> {
    static DATABASE: Cache<Result<Option<Database>>> = Cache::new();
    cx.try_cached(&DATABASE, (), || Database::read(&cx.own_env)).map(Option::as_ref)
}

/// How long to wait for cloud-init, and for others who are installing.
pub fn timeout(profile: &Profile) -> Result<Duration> {
    profile.setting(&settings::apt_ready::WAIT).map(|Period(timeout)| timeout)
}

/// Waits until apt is free.
fn start(cx: &Context) -> Result<Apt> {
    let mut apt = Apt::new(&cx.fetching_env(), timeout(cx.profile)?)?;
    apt.wait()?;
    apt.lend_authorities()?;
    apt.economize()?;
    if cx.options.disposable {
        apt.sync_once();
    }
    Ok(apt)
}

/// Turns a fix that needs root into advice, unless preflight runs as root.
pub fn as_root(fix: Fix) -> Fix {
    if geteuid().is_root() { fix } else { Fix::advice(format!("{}; that takes root, or --sudo over ssh", fix.summary)) }
}
