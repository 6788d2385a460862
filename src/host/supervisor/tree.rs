//! The command and every process that it starts. The supervisor is their subreaper, so a daemon stays below it.

use std::{
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    time::{Duration, Instant},
};

use nix::{sys::signal::Signal, unistd::getpid};
use rustix::process::{WaitOptions, wait};

use super::signals::{Caught, Signals};
use crate::host::{
    command::{Child, Exit},
    process::{self, Process},
};

/// A signal that comes again within this time is taken for a copy of the first.
const ECHO: Duration = Duration::from_millis(100);

pub struct ProcessTree<'a> {
    command: Child,
    signals: &'a Signals,
    /// How the command itself ended.
    pub exit: Option<Exit>,
    /// The first signal that asked the run to stop.
    pub interrupted: Option<Signal>,
    /// Whether such a signal was sent by a process, and not typed. What a Ctrl-C means is for the command to decide.
    pub must_stop: bool,
    last_forwarded: Option<(Signal, Instant)>,
    empty: bool,
}

impl<'a> ProcessTree<'a> {
    pub(super) fn new(command: Child, signals: &'a Signals) -> Self {
        Self { command, signals, exit: None, interrupted: None, must_stop: false, last_forwarded: None, empty: false }
    }

    /// Lists the processes that are still alive, parents first. Any thread may call this.
    pub fn members() -> Vec<Process> {
        let all = process::descendants(getpid().as_raw()).into_iter().filter_map(Process::find);
        all.filter(Process::is_running).collect()
    }

    /// Sleeps until a signal comes or `timeout` passes, forwards any signals, and reaps whatever has exited.
    pub fn poll(&mut self, timeout: Duration) {
        for caught in self.signals.wait(timeout) {
            self.forward(caught);
        }
        self.reap();
    }

    /// Polls until `done`, and returns whether that came within `timeout`.
    pub fn poll_until(&mut self, timeout: Duration, done: impl Fn(&Self) -> bool) -> bool {
        let started = Instant::now();
        self.reap();
        while !done(self) && started.elapsed() < timeout {
            self.poll(timeout.saturating_sub(started.elapsed()));
        }
        done(self)
    }

    pub fn is_empty(&self) -> bool {
        self.empty
    }

    /// Asks every process to end, then after `grace` kills the rest. Returns false if some outlive even that.
    pub fn end(&mut self, grace: Duration) -> bool {
        if !grace.is_zero() {
            for member in Self::members() {
                process::signal(member.pid, Signal::SIGTERM);
                process::signal(member.pid, Signal::SIGCONT);
            }
        }
        self.poll_until(grace, Self::is_empty);
        for _ in 0..4 {
            if !self.empty {
                process::kill_descendants(getpid().as_raw());
                self.poll_until(Duration::from_millis(250), Self::is_empty);
            }
        }
        self.empty
    }

    fn forward(&mut self, caught: Caught) {
        let signal = caught.signal;
        if caught.stops() {
            self.interrupted.get_or_insert(signal);
            self.must_stop |= !caught.typed;
        }
        // `pkill` and systemd signal both of our processes, and to the command a second signal often means "at once".
        let is_echo = self.last_forwarded.is_some_and(|(last, at)| last == signal && at.elapsed() < ECHO);
        if self.exit.is_none() && !caught.typed && !is_echo {
            process::signal(self.command.pid(), signal);
            self.last_forwarded = Some((signal, Instant::now()));
        }
    }

    /// Waits for any child, and not just the command, since every orphan below it becomes ours.
    fn reap(&mut self) {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid.as_raw_pid() == self.command.pid() && self.exit.is_none() => {
                    self.exit = Some(ExitStatus::from_raw(status.as_raw()).into());
                }
                Ok(Some(_)) => {}
                Ok(None) => return,
                Err(error) => {
                    self.empty = error == rustix::io::Errno::CHILD;
                    return;
                }
            }
        }
    }
}
