//! Holds the command to its timeout, its stall limit and its budget, and ends whatever it leaves running.

use std::time::{Duration, Instant};

use itertools::Itertools;
use nix::sys::signal::Signal;

use super::{
    activity::ProcessActivity,
    memory::MemoryKills,
    progress::RunProgress,
    receipt::{Ending, EndingKind, Observations},
    stdin::{self, IdleInput},
};
use crate::{
    host::{
        background::Background,
        command::Exit,
        stdio::say,
        supervisor::{ProcessTree, Supervisor},
    },
    meter::Meter,
    text::{count, human},
};

/// How long what the command leaves behind, such as a `tee`, has to finish unasked.
const SETTLE_TIME: Duration = Duration::from_millis(250);
/// How many processes are listed on standard error. The receipt has them all.
const MAX_LISTED: usize = 20;

pub struct Watchdog<'a> {
    pub supervisor: &'a Supervisor,
    pub timeout: Option<Duration>,
    pub stall: Option<Duration>,
    /// The time between SIGTERM and SIGKILL.
    pub grace: Duration,
    pub progress: RunProgress,
    pub memory_kills: MemoryKills,
    pub meter: Option<Meter>,
}

impl Watchdog<'_> {
    /// Watches the command until it ends or must be ended, and then ends every process that is left.
    pub fn supervise(mut self, program: &str, tree: &mut ProcessTree, observed: &mut Observations) -> Ending {
        let exceeded = self.watch(tree, observed);
        let ended_with_a_kill = self.memory_kills.is_recent();
        let grace = self.grace;
        if let Some(ending) = &exceeded {
            observed.processes = describe(&format!("{program} {}; ending it", ending.reason));
        } else if let Some(signal) = tree.interrupted
            && tree.must_stop
            && !tree.poll_until(grace, |tree| tree.exit.is_some())
        {
            let heading = format!("{program} is still running {} after {signal}; killing it", human(grace));
            observed.processes = describe(&heading);
        } else if !tree.poll_until(SETTLE_TIME, ProcessTree::is_empty) {
            observed.processes = describe(&format!("{program} left processes running; ending them"));
        }
        let interrupted = tree.interrupted;
        let grace_is_spent = exceeded.is_none() && tree.exit.is_none();
        if !tree.is_empty() && !tree.end(if grace_is_spent { Duration::ZERO } else { grace }) {
            observed.survivors = describe("these cannot be killed; the lock is held until they end");
        }
        self.memory_kills.update();
        observed.memory_kills = self.memory_kills.count;
        // An agent stops by itself when the meter refuses it.
        let was_ended = exceeded.is_some();
        let ending = exceeded.or_else(|| self.meter_ending(Duration::ZERO));
        let ending = ending.unwrap_or_else(|| classify(tree.exit, interrupted, ended_with_a_kill));
        if ending.kind.is_forced() && ending.kind != EndingKind::Interrupted && !was_ended {
            say(&format!("{program} {}", ending.reason));
        } else if observed.memory_kills > 0 {
            let kills = count(observed.memory_kills as usize, "kill");
            say(&format!("the kernel made {kills} for lack of memory, in this run or beside it"));
        }
        ending
    }

    /// Returns `None` when the command ends or is asked to, and an ending if it exceeds a limit first.
    fn watch(&mut self, tree: &mut ProcessTree, observed: &mut Observations) -> Option<Ending> {
        let started = Instant::now();
        let progress = self.progress.clone();
        let mut blocked_reader = Background::spawn(move || stdin::await_blocked_reader(&progress)).ok();
        let mut pause = Duration::ZERO;
        loop {
            tree.poll(pause);
            self.memory_kills.update();
            if tree.exit.is_some() || tree.must_stop {
                return None;
            }
            if let Some(ending) = self.meter_ending(self.grace) {
                return Some(ending);
            }
            if let Some(search) = &blocked_reader
                && let Some(reader) = search.finished()
            {
                say(&format!(
                    "{reader} has waited {} on stdin, an open pipe with nothing in it (run.stdin); \
                     if no input is coming, use --stdin null",
                    human(stdin::REPORT_AFTER)
                ));
                observed.waited_on_stdin = true;
                blocked_reader = None;
            }
            if self.stall.is_some() && self.supervisor.is_suspended() {
                self.progress.record();
            }
            let timeout = self.timeout.map(|limit| (started + limit, EndingKind::Timeout, limit));
            let stall = self.stall.map(|limit| (self.progress.stalls_at(limit), EndingKind::Stall, limit));
            pause = Duration::from_millis(500);
            for (deadline, kind, limit) in timeout.into_iter().chain(stall) {
                let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                    let failing = if kind == EndingKind::Stall { "made no progress for" } else { "did not finish in" };
                    return Some(Ending::new(kind, Ending::DEADLINE, format!("{failing} {}", human(limit))));
                };
                pause = pause.min(left);
            }
        }
    }

    /// Returns the ending of a run whose meter has died, or whose budget refused a request at least `grace` ago.
    fn meter_ending(&self, grace: Duration) -> Option<Ending> {
        let meter = self.meter.as_ref()?;
        if let Some(failure) = meter.failure() {
            return Some(Ending::of_dead_meter(&failure));
        }
        let is_over = meter.tally().over_budget.is_some_and(|refused| refused.elapsed() >= grace);
        is_over.then(|| Ending::new(EndingKind::Budget, Ending::DEADLINE, "used up its budget of tokens"))
    }
}

/// Says what each process is doing. Even `/proc` can keep a reader waiting on a process that is stuck.
fn describe(heading: &str) -> Vec<ProcessActivity> {
    let observe = || -> Vec<_> {
        let input = IdleInput::find();
        ProcessTree::members().iter().map(|process| ProcessActivity::of(process, input.as_ref())).collect()
    };
    let activities = Background::spawn(observe).and_then(|observing| observing.wait(Duration::from_secs(2)));
    let activities =
        activities.unwrap_or_else(|_| ProcessTree::members().iter().map(ProcessActivity::from_state).collect());
    let listed = activities.iter().sorted_by_key(|activity| activity.wait).collect_vec();
    let mut lines: Vec<_> = listed.iter().take(MAX_LISTED).map(|activity| format!("\n  {activity}")).collect();
    if listed.len() > MAX_LISTED {
        lines.push(format!("\n  and {} more", listed.len() - MAX_LISTED));
    }
    say(&format!("{heading}{}", lines.concat()));
    activities
}

/// Returns the ending of a command that exceeded no limit. `exit` is missing if it could not be killed.
fn classify(exit: Option<Exit>, interrupted: Option<Signal>, ended_with_a_kill: bool) -> Ending {
    let status = exit.and_then(Exit::status).unwrap_or(Ending::KILLED);
    let kind = if matches!(exit, Some(Exit::Exited(_))) { EndingKind::Exited } else { EndingKind::Signalled };
    let how = exit.map_or_else(|| "could not be killed".into(), |exit| exit.to_string());
    match interrupted {
        Some(signal) => Ending::new(EndingKind::Interrupted, status, format!("was sent {signal}, and {how}")),
        // A shell gives the same status when the victim is its child.
        None if status == Ending::KILLED && ended_with_a_kill => {
            Ending::new(EndingKind::OutOfMemory, status, "was killed by the kernel for lack of memory")
        }
        None => Ending::new(kind, status, how),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Exit::{Exited, Signalled};

    #[test]
    fn only_a_kill_that_the_kernel_counted_is_put_down_to_memory() {
        for (exit, interrupted, kills, expected) in [
            (Signalled(9), None, true, (EndingKind::OutOfMemory, 137)),
            (Exited(137), None, true, (EndingKind::OutOfMemory, 137)),
            (Signalled(9), None, false, (EndingKind::Signalled, 137)),
            (Exited(1), None, true, (EndingKind::Exited, 1)),
            (Signalled(9), Some(Signal::SIGTERM), true, (EndingKind::Interrupted, 137)),
        ] {
            let ending = classify(Some(exit), interrupted, kills);
            assert_eq!((ending.kind, ending.status.unwrap()), expected);
        }
    }
}
