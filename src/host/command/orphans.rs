//! Ends the daemons that commands leave behind.
//!
//! While a command runs, it is the subreaper of all that it starts. Once it exits, its daemons pass to the next
//! subreaper above it. A process that has called [`adopt`] is that subreaper for as long as any command runs, so when
//! the last one has ended, every child that it still has is such a daemon.

use std::{
    collections::BTreeSet,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use nix::sys::{prctl::set_child_subreaper, signal::Signal};
use rustix::process::{WaitOptions, wait};

use crate::host::process::{Process, descendants, kill_descendants, signal};

/// How long the daemons get to obey each signal.
const GRACE: Duration = Duration::from_millis(200);

struct State {
    adopting: bool,
    /// How many commands have been started, and not yet dropped.
    running: usize,
    /// Those that outlived a kill, as one does that is stuck on a disk. They are not waited for again.
    survivors: BTreeSet<i32>,
}

static STATE: Mutex<State> = Mutex::new(State { adopting: false, running: 0, survivors: BTreeSet::new() });
static IDLE: Condvar = Condvar::new();

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// From here on, even a daemon that has left its command's session ends with the commands. Only a process that
/// starts all its children through [`Command`](super::Command) may call this.
pub fn adopt() {
    state().adopting = true;
}

/// Runs `work` while no command runs, so that an orphan which it makes goes where it would in a real run.
/// `None` if commands are still running after `timeout`.
pub fn without_adopting<T>(timeout: Duration, work: impl FnOnce() -> T) -> Option<T> {
    let waited = IDLE.wait_timeout_while(state(), timeout, |state| state.running > 0);
    let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
    (state.running == 0).then(work)
}

/// For a process that is about to kill all that it has started: lets them clear up first, as [`Running`] does.
pub fn ask_all_to_end() {
    let (started, pids) = (Instant::now(), descendants(std::process::id() as i32));
    for &pid in &pids {
        signal(pid, Signal::SIGTERM);
    }
    let runs = |&pid: &i32| Process::find(pid).is_some_and(|process| process.state != 'Z');
    while pids.iter().any(runs) && started.elapsed() < GRACE {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Held from before a command, or any other child, starts until after it has ended.
pub(in crate::host) struct Running {
    /// Whether this process will inherit and end what the command leaves.
    pub adopts: bool,
}

impl Running {
    pub fn begin(spare_daemons: bool) -> Self {
        let mut state = state();
        state.running += 1;
        if !state.adopting {
            return Self { adopts: false };
        }
        let is_set = set_child_subreaper(!spare_daemons).is_ok();
        Self { adopts: is_set && !spare_daemons }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut state = state();
        state.running -= 1;
        if state.running > 0 {
            return;
        }
        if state.adopting {
            state.end_children();
            let _ = set_child_subreaper(false);
        }
        IDLE.notify_all();
    }
}

impl State {
    /// SIGTERM comes first, since it lets a daemon such as ssh-agent remove its socket.
    fn end_children(&mut self) {
        let left = self.left();
        if left.is_empty() {
            return;
        }
        for pid in left {
            signal(pid, Signal::SIGTERM);
        }
        if self.all_end_in_time() {
            return;
        }
        kill_descendants(std::process::id() as i32);
        if !self.all_end_in_time() {
            self.survivors.extend(self.left());
        }
    }

    fn all_end_in_time(&self) -> bool {
        let started = Instant::now();
        while !self.left().is_empty() {
            if started.elapsed() > GRACE {
                return false;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        true
    }

    /// Reaps the children that have ended, and lists what is still below this process.
    fn left(&self) -> Vec<i32> {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some(_)) => {}
                Ok(None) => break,
                // There is no child at all, which is the usual case, and costs one system call.
                Err(_) => return Vec::new(),
            }
        }
        let mut left = descendants(std::process::id() as i32);
        left.retain(|pid| !self.survivors.contains(pid));
        left
    }
}
