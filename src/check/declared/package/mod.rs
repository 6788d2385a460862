//! `[packages]`, and whether the lock still matches the profile.

mod apt;
mod npm;
mod source;

use crate::{
    Result,
    check::{Context, Finding, Probe},
    host::apt::dpkg,
    profile::{LOCK_FILE, Pins},
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let mut probes = apt::probes(cx)?;
    probes.extend(source::probes(cx)?);
    probes.extend(npm::probes(cx));
    if let Some(pins) = cx.pins {
        probes.push(Probe::new(LOCK_FILE, || observe_lock(cx, pins)));
    }
    Ok(probes)
}

fn observe_lock(cx: &Context, pins: &Pins) -> Result<Finding> {
    Ok(match pins.staleness(cx.profile, &dpkg::platform(&cx.own_env)?.name) {
        None => Finding::pass("It matches the profile."),
        Some(stale) => Finding::warn(format!("Machines may differ: it {stale}.")).advice("run `preflight lock`"),
    })
}
