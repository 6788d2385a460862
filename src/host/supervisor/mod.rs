//! `run` and `quota` are two processes. The parent is the one that the caller started, and does nothing but wait for a
//! status. Its child, the supervisor, does the work.
//!
//! So the parent can always exit, even when a thread of the supervisor is stuck on a disk. And if the parent is killed,
//! the supervisor is still there to end the command. The supervisor's main thread touches no disk.

mod signals;
mod tree;

use std::{
    cell::RefCell,
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::fd::AsFd,
    time::Duration,
};

use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        prctl::{set_child_subreaper, set_pdeathsig},
        signal::{SigSet, Signal},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{ForkResult, Pid, getpid, getppid, setpgid, setsid},
};
use signals::Signals;
pub use tree::ProcessTree;

use super::{
    background::{Background, Timeouts, poll_until},
    command::Child,
    process::{self, Process},
    relay::Relay,
    stdio, sys, watch,
};
use crate::{Error, Result, error::ErrorContext};

/// A backstop: the work that it covers keeps its own, shorter deadlines.
const MAX_STEP: Duration = Duration::from_secs(3600);

/// Why a supervisor did not get to the end of its work.
pub enum Abort {
    Error(Error),
    /// This signal asked it to stop.
    Signal(Signal),
}

impl<E: Into<Error>> From<E> for Abort {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

pub struct Supervisor {
    /// The process that the caller started.
    pub parent: i32,
    /// The parent reads its exit status from this pipe.
    status: RefCell<Option<PipeWriter>>,
    signals: Signals,
}

impl Supervisor {
    /// Runs `supervise` in a new process, and returns the status that it [releases](Self::release). There must be no
    /// other thread yet.
    pub fn fork(supervise: impl FnOnce(&Self)) -> Result<u8> {
        Self::fork_or_else(supervise, || {})
    }

    /// As [`fork`](Self::fork). If the supervisor dies, the parent calls `on_death` once it has killed the command.
    pub fn fork_or_else(supervise: impl FnOnce(&Self), on_death: impl FnOnce()) -> Result<u8> {
        let failed = || "cannot start the supervisor";
        let parent = getpid().as_raw();
        let signals = Signals::catch().context(failed)?;
        let (reader, writer) = io::pipe().context(failed)?;
        // A shell that `exec`s us leaves us its children. They are not the command's, so the kill below spares them.
        let inherited = process::descendants(parent);
        set_child_subreaper(true).context(failed)?;
        let ForkResult::Parent { child } = sys::fork().context(failed)? else {
            drop(reader);
            let supervisor = Self { parent, status: RefCell::new(Some(writer)), signals };
            supervise(&supervisor);
            sys::exit_now(0)
        };
        drop(writer);
        if let Some(status) = await_status(reader, child) {
            return Ok(status);
        }
        // Its pipe closes before the kernel hands its children to us, and a search at that moment could miss them.
        poll_until(Duration::from_secs(1), || waitpid(child, Some(WaitPidFlag::WNOHANG)) != Ok(WaitStatus::StillAlive));
        let orphans = process::descendants(parent).into_iter().filter(|pid| !inherited.contains(pid));
        orphans.for_each(process::kill_tree);
        stdio::say("the supervisor died, so all that it had started was killed");
        on_death();
        Ok(128 + Signal::SIGKILL as u8)
    }

    /// Does `work`, which keeps its own deadline, on another thread, unless a signal asks to stop.
    pub fn wait<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T, Abort> {
        // The end of the work closes the pipe, so that one `poll` can wait for it and for signals.
        let (ended, running) = io::pipe().context(|| "cannot start a thread")?;
        let background = Background::spawn(move || {
            let _running = running;
            work()
        })?;
        loop {
            let mut awaited = [ended.as_fd(), self.signals.as_fd()].map(|pipe| PollFd::new(pipe, PollFlags::POLLIN));
            let has_ended = poll(&mut awaited, PollTimeout::NONE).is_ok() && awaited[0].any() == Some(true);
            if let Some(stop) = self.signals.wait(Duration::ZERO).into_iter().find(|caught| caught.stops()) {
                return Err(Abort::Signal(stop.signal));
            }
            if has_ended {
                return Ok(background.wait(Duration::MAX)??);
            }
        }
    }

    /// As [`wait`](Self::wait), for work that touches files. It also gives up if their disk hangs.
    pub fn wait_for_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T, Abort> {
        self.wait(|| Background::spawn(work)?.wait_with(Timeouts { total: MAX_STEP, stall: watch::TIMEOUT })?)
    }

    /// Has `spawn` start the command, and takes charge of its tree. A signal that comes meanwhile is kept for it.
    pub fn start(&self, spawn: impl FnOnce() -> Result<(Child, Relay)>) -> Result<(ProcessTree<'_>, Relay)> {
        set_child_subreaper(true).context(|| "cannot keep hold of the command's orphans")?;
        let (command, relay) = spawn()?;
        // The command stays in the caller's process group. We leave it, so as to outlive a kill of that group and end
        // the command's daemons. Outside the foreground group, a write to the terminal could stop us.
        sys::ignore_signal(Signal::SIGTTOU);
        let _ = setpgid(Pid::from_raw(0), Pid::from_raw(0));
        Ok((ProcessTree::new(command, &self.signals), relay))
    }

    /// Forks a process that keeps nothing of the caller's, and that nobody waits for. There must be no other thread.
    pub fn fork_daemon(&self) -> io::Result<ForkResult> {
        let forked = sys::fork()?;
        if forked.is_child() {
            let _ = (setsid(), std::env::set_current_dir("/"));
            signals::reset();
            self.status.take();
            stdio::redirect_to_null();
            sys::close_inherited();
        }
        Ok(forked)
    }

    /// Lets the parent exit with `status`, and lets go of the caller's standard streams.
    pub fn release(&self, status: u8) {
        if let Some(pipe) = &mut *self.status.borrow_mut() {
            let _ = pipe.write_all(&[status]);
        }
        stdio::redirect_to_null();
    }

    /// Whether the job has been suspended, as by Ctrl-Z.
    pub fn is_suspended(&self) -> bool {
        Process::find(self.parent).is_some_and(|parent| parent.state == 'T')
    }

    pub fn is_orphan(&self) -> bool {
        getppid().as_raw() != self.parent
    }

    pub fn die_with_parent(&self) {
        self.on_parent_death(Signal::SIGKILL);
    }

    /// From now on, the parent's death does not kill this process, but wakes [`ProcessTree::poll`].
    pub fn outlive_parent(&self) {
        self.on_parent_death(Signal::SIGCHLD);
    }

    fn on_parent_death(&self, signal: Signal) {
        // It fails only for a signal that does not exist.
        let _ = set_pdeathsig(signal);
        if self.is_orphan() {
            process::signal(getpid().as_raw(), signal);
        }
    }
}

/// All that the parent does. Returns `None` if the supervisor dies without giving a status.
fn await_status(mut pipe: PipeReader, supervisor: Pid) -> Option<u8> {
    let mut status = [0];
    pipe.read_exact(&mut status).ok()?;
    let _ = SigSet::from(Signal::SIGCHLD).thread_block();
    // The pipe closes when the supervisor's last thread has gone. Unless it is stuck or lingering, that is at once.
    if poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], 200u8) == Ok(1) {
        let _ = waitpid(supervisor, None);
    }
    signals::raise_control_c(status[0]);
    Some(status[0])
}
