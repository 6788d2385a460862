//! A declared unit under a running systemd: whether it is in good health, and how it is brought there.

use std::{
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use super::inputs::Inputs;
use crate::{
    Result,
    agent::Launch,
    bail,
    check::{Finding, settings},
    host::{
        Env,
        systemd::{State, Systemd, Unit},
        validator::Validator,
    },
    profile::{Profile, Service},
    text::{self, Period, human},
};

#[derive(Clone)]
pub struct Managed<'a> {
    pub systemd: Systemd,
    /// The unit's own name.
    pub name: String,
    pub service: &'a Service,
    pub profile: &'a Profile,
    pub launch: &'a Launch,
}

/// What a unit needs.
#[derive(Debug, Clone, PartialEq)]
pub enum Remedy {
    /// systemd must read its files again, and the unit can stay as it is.
    Reload,
    Start,
    /// Somebody else is starting or stopping it.
    Wait,
    /// With the first of its inputs that has changed.
    Restart(PathBuf),
    /// It has died lately, so only a longer watch can show that a restart has cured it.
    RestartAndWatch,
}

impl Managed<'_> {
    pub fn inputs(&self, unit: &Unit) -> Inputs {
        Inputs::of(unit, self.service, self.launch)
    }

    /// The unit's finding, and what would cure it.
    pub fn judge(&self) -> Result<(Finding, Option<Remedy>)> {
        let Period(settle) = self.profile.setting(&settings::service::SETTLE)?;
        let Period(stable) = self.profile.setting(&settings::service::STABLE)?;
        let mut unit = self.systemd.unit(&self.name)?;
        let first_start = unit.started;
        if unit.is_daemon && unit.uptime() < settle {
            unit = self.watch(unit, settle)?;
        }
        let failure = |message: &str, remedy| {
            Ok((Finding::fail(message).append(&self.systemd.last_lines(&self.name)), Some(remedy)))
        };
        if let Some(error) = unit.load_error.as_ref().filter(|_| unit.state != State::Up) {
            return failure(&format!("systemd cannot load it: {error}."), Remedy::Start);
        }
        let has_died = unit.restarts > 0 && (unit.started != first_start || unit.uptime() < stable);
        match &unit.state {
            State::Restarting => {
                failure("It has died, and systemd is about to start it again.", Remedy::RestartAndWatch)
            }
            State::Up if has_died => {
                let times = text::count(unit.restarts as usize, "time");
                failure(&format!("It has died {times}, and lately."), Remedy::RestartAndWatch)
            }
            State::Up | State::Finished => self.judge_inputs(&unit),
            State::Changing => match self.systemd.waits_for_caller(&unit)? {
                Some(own) => {
                    Ok((Finding::skip(format!("systemd starts it after {own}, in which this command runs.")), None))
                }
                None => failure("It is still starting or stopping.", Remedy::Wait),
            },
            State::Failed(reason) => failure(&format!("It has failed: {reason}."), Remedy::Start),
            State::Skipped => {
                failure("systemd did not start it, since one of its conditions does not hold.", Remedy::Start)
            }
            State::Down if unit.leaves_no_trace => {
                let finding =
                    Finding::fail("It is a oneshot that nothing starts, so systemd keeps no trace of its runs.");
                Ok((finding.advice("give it RemainAfterExit=yes or an [Install] section, or declare its timer"), None))
            }
            State::Down => failure("It is not running.", Remedy::Start),
        }
    }

    fn judge_inputs(&self, unit: &Unit) -> Result<(Finding, Option<Remedy>)> {
        let inputs = self.inputs(unit);
        let changed = unit.started.map_or(Ok(Vec::new()), |started| inputs.changed_since(started))?;
        if let Some(first) = changed.first() {
            let paths: Vec<_> = changed.iter().map(|input| self.launch.user.shorten(&input.path)).collect();
            let finding = Finding::fail(format!("It started before the last change of {}.", text::some_of(&paths, 3)));
            return Ok((finding, Some(Remedy::Restart(first.path.clone()))));
        }
        let missing: Vec<_> = inputs.missing()?.iter().map(|input| self.launch.user.shorten(&input.path)).collect();
        Ok(match unit.state {
            _ if unit.needs_reload => {
                (Finding::fail("systemd has yet to read the units' files again."), Some(Remedy::Reload))
            }
            _ if !missing.is_empty() => {
                let message = format!("Its restart_on names what does not exist: {}.", text::list(&missing));
                (Finding::warn(message).advice("correct the path, or declare what belongs there"), None)
            }
            State::Finished => (Finding::pass("It has run, and ended well."), None),
            _ => (Finding::pass("It is running."), None),
        })
    }

    /// Returns the unit once it has been up for `period`, or as soon as its process has ended.
    fn watch(&self, mut unit: Unit, period: Duration) -> Result<Unit> {
        let (started, end) = (unit.started, Instant::now() + period.saturating_sub(unit.uptime()));
        while unit.is_daemon && unit.started == started && Instant::now() < end {
            thread::sleep(end.saturating_duration_since(Instant::now()).min(period / 8));
            unit = self.systemd.unit(&self.name)?;
        }
        Ok(unit)
    }

    pub fn timeout(&self) -> Result<Duration> {
        self.profile.setting(&settings::service::WAIT).map(|Period(timeout)| timeout)
    }

    pub fn perform(&self, remedy: &Remedy) -> Result<()> {
        if *remedy == Remedy::Wait {
            return self.systemd.wait_for_job(&self.name, self.timeout()?);
        }
        let mut unit = self.systemd.unit(&self.name)?;
        let inputs = self.inputs(&unit);
        let changed = inputs.changed_since(unit.started.unwrap_or(std::time::UNIX_EPOCH))?;
        if unit.needs_reload || unit.load_error.is_some() || changed.iter().any(|input| input.is_of_unit) {
            self.systemd.reload()?;
            unit = self.systemd.unit(&self.name)?;
        }
        // Another unit of this apply may have started it since it was judged.
        if *remedy == Remedy::Reload || *remedy == Remedy::Start && unit.state == State::Up && changed.is_empty() {
            return Ok(());
        }
        // A running sshd may be the only way in, and a restart stops it before the new one reads its files.
        let (sshd, env) = (Validator::Sshd, Env::default());
        if matches!(&*self.name, "ssh.service" | "sshd.service" | "ssh.socket")
            && unit.state == State::Up
            && sshd.program(&env).is_some()
            && let Some(words) = sshd.fault(&env)?
        {
            bail!("it was left running, since `sshd -t` fails:\n{}", text::excerpt(words.as_bytes(), 12));
        }
        self.systemd.restart(&unit, self.timeout()?)?;
        self.inputs(&unit).record()?;
        if *remedy == Remedy::RestartAndWatch {
            let Period(stable) = self.profile.setting(&settings::service::STABLE)?;
            let unit = self.watch(self.systemd.unit(&self.name)?, stable)?;
            if unit.restarts > 0 || matches!(unit.state, State::Restarting | State::Failed(_)) {
                bail!("it died again within {}", human(stable));
            }
        }
        Ok(())
    }
}
