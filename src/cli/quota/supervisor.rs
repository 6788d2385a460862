//! Like `preflight run`, every `quota` command is [two processes](crate::run::front). The front can exit while a thread
//! of the supervisor is stuck on a disk, and the supervisor can end the call when the front is killed.

use std::{
    io,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{prctl::set_pdeathsig, signal::Signal},
    unistd::{getpid, getppid},
};

use super::Quotas;
use crate::{
    Error, Result,
    cli::complain,
    error::Doing,
    host::process::{self, Process},
    quota::{self, Permit, Quota, Request},
    run::{
        errand::Errand,
        front::{self, Front},
    },
};

/// The status of a wait that ran out.
const TIMED_OUT: u8 = 124;

/// Why a command did not get to its end.
pub enum Abort {
    Error(quota::Error),
    Signal(Signal),
}

impl<E: Into<quota::Error>> From<E> for Abort {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

pub struct Supervisor<'a> {
    pub front: &'a Front,
    /// The process that the caller started, and so the one that the quota names.
    pub front_process: Process,
}

/// Runs `command` in the supervisor, and returns the status to exit with: its own, or `failure_status`.
pub fn supervise(failure_status: u8, command: impl FnOnce(&Supervisor) -> Result<u8, Abort>) -> u8 {
    let refuse = |error: quota::Error| {
        let status = if matches!(error, quota::Error::TimedOut { .. }) { TIMED_OUT } else { failure_status };
        complain(&error.into());
        status
    };
    let Some(front_process) = Process::find(getpid().as_raw()) else {
        return refuse(Error::new("cannot find this process in /proc").hint("mount /proc").into());
    };
    let split = front::split(|front| {
        let supervisor = Supervisor { front, front_process };
        supervisor.die_with_front();
        let status = match command(&supervisor) {
            Ok(status) => status,
            Err(Abort::Error(error)) => refuse(error),
            Err(Abort::Signal(signal)) => return front.release(128 + signal as u8),
        };
        supervisor.outlive_front();
        front.release(status);
        if status == failure_status {
            // A write to a hung disk goes through when the disk recovers. If it admits a call that has been given up,
            // the thread that made it must still be there to end that call.
            await_other_threads(Duration::MAX);
        }
    });
    split.unwrap_or_else(|error| refuse(error.into()))
}

/// Whether this has become the only thread within `timeout`.
pub fn await_other_threads(timeout: Duration) -> bool {
    let started = Instant::now();
    while Process::find(getpid().as_raw()).is_some_and(|this| this.threads > 1) {
        if started.elapsed() >= timeout {
            return false;
        }
        std::thread::sleep(started.elapsed().clamp(Duration::from_micros(100), Duration::from_secs(1)));
    }
    true
}

impl Supervisor<'_> {
    pub fn is_orphan(&self) -> bool {
        getppid().as_raw() != self.front_process.pid
    }

    pub fn die_with_front(&self) {
        self.on_front_death(Signal::SIGKILL);
    }

    /// From now on, the front's death only ends a wait for signals, as a child's does.
    pub fn outlive_front(&self) {
        self.on_front_death(Signal::SIGCHLD);
    }

    fn on_front_death(&self, signal: Signal) {
        // It fails only for a signal that does not exist.
        let _ = set_pdeathsig(signal);
        if self.is_orphan() {
            process::signal(getpid().as_raw(), signal);
        }
    }

    /// Does `work`, which reads files, unless their disk hangs or a signal asks to stop.
    pub fn read<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T, Abort> {
        Ok(Errand::start(work)?.attend(&self.front.signals, Duration::MAX).map_err(Abort::Signal)???)
    }

    /// Opening a quota may read its password and its certificates.
    pub(super) fn open(&self, quotas: Quotas, name: &str) -> Result<Quota, Abort> {
        let name = name.to_owned();
        self.read(move || quotas.open(&name))
    }

    pub fn acquire(&self, quota: &Quota, request: Request) -> Result<Permit, Abort> {
        let quota = quota.clone();
        self.wait(move || quota.acquire(request))
    }

    /// Does `work`, which keeps its own deadline, unless a signal asks to stop.
    pub fn wait<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, quota::Error> + Send + 'static,
    ) -> Result<T, Abort> {
        let failed = || "cannot start a thread";
        // The thread's end closes the pipe, so that one `poll` can wait for it and for signals.
        let (ended, running) = io::pipe().doing(failed)?;
        let thread = std::thread::Builder::new().spawn(move || {
            let _running = running;
            work()
        });
        let thread = thread.doing(failed)?;
        let signals = &self.front.signals;
        loop {
            let mut watched = [ended.as_fd(), signals.as_fd()].map(|source| PollFd::new(source, PollFlags::POLLIN));
            if poll(&mut watched, PollTimeout::NONE).is_ok() && watched[0].any() == Some(true) {
                return Ok(thread.join().map_err(|_| Error::new("the quota's thread panicked"))??);
            }
            if let Some(stop) = signals.wait(Duration::ZERO).into_iter().find(|received| received.stops()) {
                return Err(Abort::Signal(stop.signal));
            }
        }
    }
}
