//! Ends the daemons that commands leave behind.
//!
//! A process that has called [`adopt`] is a subreaper for as long as any command runs. So when the last one has ended,
//! every child that it still has is such a daemon. In any other process, each command is the subreaper of all that it starts.

use std::{
    collections::BTreeSet,
    io::{self, Read},
    time::Duration,
};

use nix::{
    sys::{
        prctl::set_child_subreaper,
        signal::{SigSet, Signal},
        wait::waitpid,
    },
    unistd::{ForkResult, fork, setsid, write},
};
use parking_lot::{Condvar, Mutex};
use rustix::process::{WaitOptions, wait};

use crate::{
    Result, bail,
    error::ErrorContext,
    host::{
        background::poll_until,
        process::{Process, descendants, kill_descendants, signal},
        sys,
    },
};

/// How long the daemons get to obey each signal.
const GRACE: Duration = Duration::from_millis(200);
/// How long [`make_one`] waits for the commands, each of which has a deadline of its own.
const MAX_COMMAND: Duration = Duration::from_secs(3600);

struct Adoption {
    adopting: bool,
    /// How many commands have been started, and not yet dropped.
    running: usize,
    /// Those that outlived a kill, as one does that is stuck on a disk. They are not waited for again.
    survivors: BTreeSet<i32>,
}

static STATE: Mutex<Adoption> = Mutex::new(Adoption { adopting: false, running: 0, survivors: BTreeSet::new() });
static IDLE: Condvar = Condvar::new();

/// From here on, even a daemon that has left its command's session ends with the commands. Only a process that
/// starts all its children through [`Command`](super::Command) may call this, before it starts a thread. It leaves the
/// caller's session and unblocks its signals, since its commands inherit both.
pub fn adopt() {
    let _ = (setsid(), SigSet::empty().thread_set_mask());
    STATE.lock().adopting = true;
}

/// Leaves behind a process that ends at once and has no parent to collect it, and returns its id. That is done while
/// no command runs, so that it goes where an orphan of a real run would.
pub fn make_one() -> Result<i32> {
    let mut state = STATE.lock();
    IDLE.wait_while_for(&mut state, |state| state.running > 0, MAX_COMMAND);
    if state.running > 0 {
        bail!("other checks are still running their programs");
    }
    fork_twice().context(|| "cannot start a process")
}

fn fork_twice() -> io::Result<i32> {
    let (mut reader, writer) = io::pipe()?;
    // SAFETY: the children make only system calls, which are safe after a fork, and never return.
    let parent = unsafe {
        let ForkResult::Parent { child } = fork()? else {
            if let Ok(ForkResult::Parent { child }) = fork() {
                let _ = write(&writer, &child.as_raw().to_ne_bytes());
            }
            sys::exit_now(0)
        };
        child
    };
    drop(writer);
    waitpid(parent, None)?;
    let mut pid = [0; 4];
    reader.read_exact(&mut pid)?;
    Ok(i32::from_ne_bytes(pid))
}

/// Sends SIGTERM to every process below this one, and gives them a moment to clear up before the caller kills them.
pub fn ask_all_to_end() {
    let pids = descendants(std::process::id() as i32);
    for &pid in &pids {
        signal(pid, Signal::SIGTERM);
    }
    let runs = |&pid: &i32| Process::find(pid).is_some_and(|process| process.state != 'Z');
    poll_until(GRACE, || !pids.iter().any(runs));
}

/// Held from before a command, or any other child, starts until after it has ended.
pub(in crate::host) struct CommandGuard {
    /// Whether the command's daemons need no kill when it exits: they are spared, or this process adopts them and
    /// ends them more gently.
    pub leaves_daemons: bool,
}

impl CommandGuard {
    pub fn begin(spare_daemons: bool) -> Self {
        let mut state = STATE.lock();
        state.running += 1;
        let adopts = state.adopting && set_child_subreaper(!spare_daemons).is_ok();
        Self { leaves_daemons: spare_daemons || adopts }
    }
}

impl Drop for CommandGuard {
    fn drop(&mut self) {
        let mut state = STATE.lock();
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

impl Adoption {
    /// SIGTERM comes first, since it lets a daemon such as ssh-agent remove its socket.
    fn end_children(&mut self) {
        for pid in self.remaining() {
            signal(pid, Signal::SIGTERM);
        }
        if poll_until(GRACE, || self.remaining().is_empty()) {
            return;
        }
        kill_descendants(std::process::id() as i32);
        if !poll_until(GRACE, || self.remaining().is_empty()) {
            self.survivors.extend(self.remaining());
        }
    }

    /// Reaps the children that have ended, and lists what is still below this process.
    fn remaining(&self) -> Vec<i32> {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some(_)) => {}
                Ok(None) => break,
                // There is no child at all, which is the usual case, and costs one system call.
                Err(_) => return Vec::new(),
            }
        }
        let mut remaining = descendants(std::process::id() as i32);
        remaining.retain(|pid| !self.survivors.contains(pid));
        remaining
    }
}
