//! `run` is two processes. The front is the one that the caller started, and does nothing but wait for a status. Its
//! child, the supervisor, does the work.
//!
//! So the front can always exit, even when a thread of the supervisor is stuck on a disk. And if the front is killed,
//! the supervisor still keeps the lock, the deadline and the receipt.

use std::{
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::fd::AsFd,
    path::Path,
};

use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::{
        prctl::set_child_subreaper,
        signal::{SigHandler, SigSet, Signal, signal},
        wait::waitpid,
    },
    unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout, fork, getpid, setpgid},
};

use super::{
    errand::say,
    signals::{self, Signals},
};
use crate::{
    Result,
    error::Doing,
    host::{
        fs,
        process::{self, Process},
    },
};

/// The supervisor's line to the front.
pub struct Front {
    pid: i32,
    status: PipeWriter,
    pub signals: Signals,
}

/// Runs `supervise` in a new process, and returns the status that it [releases](Front::release). There must be no
/// other thread yet.
pub fn split(supervise: impl FnOnce(&Front)) -> Result<u8> {
    let failed = || "cannot start the supervisor";
    let pid = getpid().as_raw();
    assert!(Process::find(pid).is_none_or(|this| this.threads == 1), "a thread was started before the fork");
    let signals = Signals::catch().doing(failed)?;
    let (reader, writer) = io::pipe().doing(failed)?;
    // A shell that replaces itself with us leaves us its children.
    let inherited = process::descendants(pid);
    set_child_subreaper(true).doing(failed)?;
    // SAFETY: there is one thread, so the child has a whole and consistent copy of this process.
    match unsafe { fork() }.doing(failed)? {
        ForkResult::Child => {
            drop(reader);
            let front = Front { pid, status: writer, signals };
            supervise(&front);
            // SAFETY: it only ends the process, and skips exit handlers, which a stuck thread could hold up.
            unsafe { nix::libc::_exit(0) }
        }
        ForkResult::Parent { child } => {
            drop(writer);
            Ok(await_status(reader, child).unwrap_or_else(|| {
                let orphans = process::descendants(pid).into_iter().filter(|pid| !inherited.contains(pid));
                orphans.for_each(process::kill_tree);
                say("the supervisor died, so the command was killed");
                128 + Signal::SIGKILL as u8
            }))
        }
    }
}

fn await_status(mut line: PipeReader, supervisor: Pid) -> Option<u8> {
    let mut status = [0];
    line.read_exact(&mut status).ok()?;
    let _ = SigSet::from(Signal::SIGCHLD).thread_block();
    // The pipe closes when the supervisor's last thread has gone. Unless it is stuck or lingering, that is at once.
    if poll(&mut [PollFd::new(line.as_fd(), PollFlags::POLLIN)], 200u8) == Ok(1) {
        let _ = waitpid(supervisor, None);
    }
    signals::pass_on_control_c(status[0]);
    Some(status[0])
}

impl Front {
    /// Leaves the caller's process group, where the command stays, so that a kill of that group still gets its
    /// daemons ended and its receipt written.
    pub fn stand_aside(&self) {
        // Outside the foreground group, a write to the terminal could stop us.
        // SAFETY: ignoring a signal runs no code.
        let _ = unsafe { signal(Signal::SIGTTOU, SigHandler::SigIgn) };
        let _ = setpgid(Pid::from_raw(0), Pid::from_raw(0));
    }

    /// Whether the job has been suspended, as by Ctrl-Z.
    pub fn is_suspended(&self) -> bool {
        Process::find(self.pid).is_some_and(|front| front.state == 'T')
    }

    /// Lets the front exit with `status`, and lets go of the caller's standard streams.
    pub fn release(&self, status: u8) {
        let _ = (&self.status).write_all(&[status]);
        if let Ok(null) = fs::open(Path::new("/dev/null"), fs::OFlags::RDWR) {
            let _ = (dup2_stdin(&null), dup2_stdout(&null), dup2_stderr(&null));
        }
    }
}
