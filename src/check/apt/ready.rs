//! apt cannot install anything: another is at work, one was cut off, or a package would wait for an answer.

use super::{as_root, database, install};
use crate::{
    Result,
    change::{Fix, Stage},
    check::{Context, Finding, Probe, settings},
    host::{Rights, apt::Busy, fs},
};

const SILENT: &str = "noninteractive";

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    if cx.own_env.which("dpkg", "/".as_ref()).is_none() {
        return Ok(Vec::new());
    }
    let mut probes = vec![Probe::new("dpkg", move || observe_dpkg(cx))];
    if cx.profile.setting(&settings::apt_ready::INSTALLS)? {
        probes.push(Probe::new("debconf", || observe_debconf(cx)));
    }
    Ok(probes)
}

fn observe_dpkg(cx: &'static Context) -> Result<Finding> {
    let is_unfinished = database(cx)?.is_some_and(|database| database.is_unfinished());
    Ok(match Busy::now(&cx.own_env)? {
        Some(busy) => Finding::warn(format!("An install would fail for now: {busy}."))
            .advice("wait for it, as `apply` does; never remove a lock"),
        None if is_unfinished => {
            let needed = !cx.profile.packages.for_apt().is_empty();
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

/// A package may ask a question as it is installed, even under `apt-get -y`.
fn observe_debconf(cx: &Context) -> Result<Finding> {
    // Any other user installs through sudo, which drops the variable.
    let is_root = cx.launch.user.is_root();
    let database = fs::read(&cx.launch.system_dir("var/cache/debconf/config.dat"))?.unwrap_or_default();
    let database = String::from_utf8_lossy(&database);
    let from_env = if is_root { cx.launch.env.get("DEBIAN_FRONTEND") } else { None };
    let frontend = from_env.or_else(|| configured_frontend(&database));
    if frontend.is_some_and(|frontend| frontend.eq_ignore_ascii_case(SILENT)) {
        return Ok(Finding::pass("It takes the default answer to every question."));
    }
    let finding = Finding::fail("An install could wait for an answer, as tzdata's does even with -y.");
    Ok(match is_root {
        true => finding.fix(cx.export(&[("DEBIAN_FRONTEND", SILENT)]).disposable()),
        false => finding.advice("echo debconf debconf/frontend select Noninteractive | sudo debconf-set-selections"),
    })
}

fn configured_frontend(database: &str) -> Option<&str> {
    let entry = database.lines().skip_while(|line| *line != "Name: debconf/frontend");
    entry.take_while(|line| !line.is_empty()).find_map(|line| line.strip_prefix("Value: "))
}
