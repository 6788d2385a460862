//! The kernel's kills for lack of memory. It counts them by control group, or for the whole machine, and does not say
//! whom it killed. So a kill is put down to the run only if the command dies with it.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::host::{cgroup::Cgroups, process::Process, supervisor::ProcessTree};

/// How long after a kill a shell may take to exit with the status of its dead child.
const KILL_WINDOW: Duration = Duration::from_secs(1);

pub struct MemoryKills {
    cgroups: Cgroups,
    at_start: Option<u64>,
    /// How many there have been since the start, in the run or beside it.
    pub count: u64,
    /// When the latest was seen, or its victim was last seen dying.
    latest: Option<Instant>,
}

impl MemoryKills {
    pub fn from_now(cgroups: Cgroups) -> Self {
        Self { at_start: cgroups.memory_kills(), cgroups, count: 0, latest: None }
    }

    /// Reads the count. It must be called more often than once in [`KILL_WINDOW`].
    pub fn update(&mut self) {
        let (Some(now), Some(at_start)) = (self.cgroups.memory_kills(), self.at_start) else { return };
        let count = now.saturating_sub(at_start);
        // A large process takes seconds to give its memory back.
        if count > self.count || self.is_recent() && ProcessTree::members().iter().any(is_being_killed) {
            self.latest = Some(Instant::now());
        }
        self.count = count;
    }

    /// Whether a kill has only just happened.
    pub fn is_recent(&self) -> bool {
        self.latest.is_some_and(|latest| latest.elapsed() < KILL_WINDOW)
    }
}

fn is_being_killed(process: &Process) -> bool {
    let kill = 1 << (Signal::SIGKILL as u32 - 1);
    process.status().is_some_and(|status| status.shdpnd & kill != 0)
}
