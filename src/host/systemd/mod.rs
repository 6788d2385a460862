//! The machine's service manager, through `systemctl`.

mod unit;
mod unit_file;

use std::{
    collections::BTreeSet,
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, Instant},
};

use itertools::Itertools;
pub use unit::{State, Unit};
pub use unit_file::{Enablement, UnitFile};

use super::{Command, Env, cgroup::Cgroups, fs, process::Process};
use crate::{Error, Result, bail, text};

/// The deadline of one call. None waits for a unit, and a reload takes seconds on a slow machine.
const CALL_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone)]
pub struct Systemd {
    /// It holds nothing of the caller's, whose variables could name another bus or other folders of units.
    env: Env,
    /// Whether it manages this machine. If not, no call tries to reach it.
    pub is_running: bool,
}

impl Systemd {
    /// `None` if it is not installed.
    pub fn find() -> Option<Self> {
        let env = Env::default().with_system_path().with("LC_ALL", "C");
        env.which("systemctl", Path::new("/"))?;
        let is_running = is_running();
        Some(Self { env: if is_running { env } else { env.with("SYSTEMD_OFFLINE", "1") }, is_running })
    }

    fn systemctl(&self, arguments: &[&str]) -> Command<'_> {
        Command::new("systemctl", &self.env)
            .args(["--no-ask-password", "--no-pager"])
            .args(arguments)
            .timeout(CALL_TIMEOUT)
    }

    fn call(&self, arguments: &[&str]) -> Result<String> {
        self.systemctl(arguments).run()?.success()
    }

    pub fn enable(&self, name: &str) -> Result<()> {
        self.call(&["enable", "--", name]).map(drop)
    }

    /// Has it read the units' files again.
    pub fn reload(&self) -> Result<()> {
        self.call(&["daemon-reload"]).map(drop)
    }

    /// Starts a unit, or restarts it if it is up, and waits for the attempt to end. It says nothing of the outcome.
    pub fn restart(&self, unit: &Unit, timeout: Duration) -> Result<()> {
        // systemd refuses to open a socket while its service runs.
        let mut served = Vec::new();
        for service in unit.socket_services() {
            served.extend(Some(self.unit(service)?).filter(|service| service.state == State::Up));
        }
        served.iter().try_for_each(|service| self.stop(service, timeout))?;
        for unit in [unit].into_iter().chain(&served) {
            refuse_to_end_caller(unit)?;
            // It lifts the limit on repeated starts, and fails for a unit that systemd has no state for.
            self.systemctl(&["reset-failed", "--", &unit.name]).run()?;
            self.run_job("restart", &unit.name, timeout)?;
        }
        Ok(())
    }

    pub fn stop(&self, unit: &Unit, timeout: Duration) -> Result<()> {
        refuse_to_end_caller(unit)?;
        self.run_job("stop", &unit.name, timeout)
    }

    fn run_job(&self, verb: &str, name: &str, timeout: Duration) -> Result<()> {
        self.call(&[verb, "--no-block", "--", name])?;
        self.wait_for_job(name, timeout)
    }

    /// Waits until the unit has no job, or one that [cannot run before preflight has ended](Self::waits_for_caller).
    pub fn wait_for_job(&self, name: &str, timeout: Duration) -> Result<()> {
        let started = Instant::now();
        loop {
            let unit = self.unit(name)?;
            if unit.state != State::Changing || self.waits_for_caller(&unit)?.is_some() {
                return Ok(());
            }
            if started.elapsed() >= timeout {
                let message = format!("after {}, systemd is still at work on {name}", text::human(timeout));
                return Err(Error::new(message).hint("`systemctl list-jobs` shows what it waits for"));
            }
            std::thread::sleep((started.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_secs(1)));
        }
    }

    /// The service that runs preflight, if that is still starting and the unit's job is ordered after it. cloud-init
    /// runs user data in such a service, and to wait for the job there would be to wait for ever.
    pub fn waits_for_caller(&self, unit: &Unit) -> Result<Option<String>> {
        let Some(own) = own_service() else { return Ok(None) };
        let jobs = self.call(&["list-jobs", "--no-legend", "--full"])?;
        let mut queued: BTreeSet<_> = jobs.lines().filter_map(|job| job.split_whitespace().nth(1)).collect();
        if !queued.contains(own.as_str()) || !queued.remove(unit.name.as_str()) {
            return Ok(None);
        }
        let mut earlier = unit.after.clone();
        while let Some(name) = earlier.pop() {
            if name == own {
                return Ok(Some(own));
            } else if queued.remove(name.as_str()) {
                earlier.extend(self.unit(&name)?.after);
            }
        }
        Ok(None)
    }

    /// The unit's last lines in the journal, safe to show. Empty if this user may not read them.
    pub fn last_lines(&self, name: &str) -> String {
        let journalctl = || Command::new("journalctl", &self.env).timeout(Duration::from_secs(10));
        // What the unit wrote as it died may still be on its way. Only root may ask for that.
        let _ = journalctl().arg("--sync").run();
        let arguments = ["--quiet", "--no-pager", "--boot", "--lines=40", "--output=cat", "--unit", name];
        let log = journalctl().args(arguments).run().map(|output| output.text()).unwrap_or_default();
        // In a loop, systemd's own lines would crowd out the unit's.
        let newest_first = log.lines().rev().filter(|line| !line.contains("Scheduled restart job")).unique();
        text::excerpt(newest_first.collect_vec().into_iter().rev().join("\n").as_bytes(), 10)
    }
}

/// The folder is systemd's own sign. A chroot, or a copy of the machine, may show that of a systemd which is not its own.
fn is_running() -> bool {
    let identity = |path: &str| fs::metadata(Path::new(path)).ok().flatten().map(|found| (found.dev(), found.ino()));
    fs::is_visible(Path::new("/run/systemd/system"))
        && Process::find(1).is_none_or(|init| init.name == "systemd")
        && identity("/proc/1/root").is_none_or(|root| Some(root) == identity("/"))
}

/// The system service that this process is part of.
fn own_service() -> Option<String> {
    Cgroups::current().service().filter(|(_, manager)| *manager == "--system").map(|(name, _)| name.to_owned())
}

fn refuse_to_end_caller(unit: &Unit) -> Result<()> {
    if unit.kills_all && own_service().is_some_and(|own| own == unit.name) {
        bail!("preflight itself runs in {}, and would end with it", unit.name);
    }
    Ok(())
}
