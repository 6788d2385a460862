//! apt cannot install anything: another is at work, or one was cut off.

use super::{as_root, database, install, questions};
use crate::{
    Result,
    change::{Fix, Stage},
    check::{Context, Finding, Probe, settings},
    host::{Rights, apt::Busy},
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    if cx.own_env.which("dpkg", "/".as_ref()).is_none() {
        return Ok(Vec::new());
    }
    let mut probes = vec![Probe::new("dpkg", move || observe(cx))];
    if cx.profile.setting(&settings::apt_ready::INSTALLS)? {
        probes.push(Probe::new("debconf", || questions::observe(cx)));
    }
    Ok(probes)
}

fn observe(cx: &'static Context) -> Result<Finding> {
    let is_unfinished = database(cx)?.is_some_and(|database| database.is_unfinished());
    Ok(match Busy::now(&cx.own_env)? {
        Some(busy) => Finding::warn(format!("An install would fail for now: {busy}."))
            .advice("wait for it, as `apply` does; never remove a lock"),
        None if is_unfinished => {
            let needed = !cx.profile.packages.apt.is_empty();
            let summary = "finish the interrupted install, with `dpkg --configure --pending`";
            let fix = as_root(Fix::perform(summary, Stage::System, Rights::Caller, || finish_install(cx)));
            Finding::fail_if(needed, "Every install would fail: an earlier one was cut off, and left dpkg half done.")
                .fix(if needed { fix } else { fix.disposable() })
        }
        None => Finding::pass("dpkg is idle, and has no work left over."),
    })
}

fn finish_install(cx: &Context) -> Result<()> {
    let mut apt = super::start(cx)?;
    if let Some(database) = database(cx)? {
        apt.prefer(&install::Pinned::for_host(cx, &database.installed())?.versions, |_| false)?;
    }
    apt.finish_interrupted()
}
