//! A running program: its streams, its exit and its deadline.

use std::{
    collections::VecDeque,
    fs::File,
    io::{ErrorKind, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::ExitStatusExt,
    },
    process::ExitStatus,
    time::{Duration, Instant},
};

use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::signal::Signal,
};
use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, WaitOptions, pidfd_open, waitpid},
};

use super::{Command, Ending, Output, orphans::Running, spawn::Spawned};
use crate::host::process::{kill_tree, signal};

/// How much of each output stream is kept. Beyond it, the oldest half is dropped.
pub const OUTPUT_LIMIT: usize = 16 << 20;

#[derive(Default)]
struct Stream {
    pipe: Option<File>,
    bytes: Vec<u8>,
    /// How many of `bytes` have been handed out as lines, and how many are known to hold no further line end.
    consumed: usize,
    searched: usize,
    overflowed: bool,
}

impl Stream {
    /// Takes what is waiting, but at most a pipe's largest capacity, so that a flood cannot outlast a deadline.
    fn fill(&mut self) {
        let Some(pipe) = &mut self.pipe else { return };
        match pipe.take(1 << 20).read_to_end(&mut self.bytes) {
            Ok(read) if read == 1 << 20 => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.pipe = None,
        }
        if self.bytes.len() > OUTPUT_LIMIT {
            self.bytes.drain(..OUTPUT_LIMIT / 2);
            (self.consumed, self.searched, self.overflowed) = (0, 0, true);
        }
    }

    fn line(&mut self) -> Option<Vec<u8>> {
        let found = memchr::memchr(b'\n', &self.bytes[self.searched..]).map(|at| self.searched + at);
        self.searched = found.map_or(self.bytes.len(), |end| end + 1);
        let line = self.bytes[self.consumed..found?].to_vec();
        self.consumed = self.searched;
        Some(line)
    }
}

/// What a running program said next.
pub enum Reply {
    Line(Vec<u8>),
    Ended(Ending),
    /// It wrote more than [`OUTPUT_LIMIT`].
    Flooded,
}

/// A running program. Dropping it kills its whole tree.
pub struct Child {
    program: String,
    pid: Pid,
    exit: Option<OwnedFd>,
    stdin: Option<File>,
    unsent: VecDeque<u8>,
    closing: bool,
    stdout: Stream,
    stderr: Stream,
    started: Instant,
    deadline: Instant,
    ending: Option<Ending>,
    spare_daemons: bool,
    running: Running,
}

impl Child {
    pub(super) fn new(command: Command, spawned: Spawned, running: Running) -> Self {
        let Command { program, input, timeout, spare_daemons, .. } = command;
        let Spawned { pid, stdin, stdout, stderr } = spawned;
        let pid = Pid::from_raw(pid.as_raw()).expect("a child's id is positive");
        let started = Instant::now();
        Self {
            exit: pidfd_open(pid, PidfdFlags::empty()).ok(),
            stdin: Some(non_blocking(stdin)),
            stdout: Stream { pipe: Some(non_blocking(stdout)), ..Stream::default() },
            stderr: Stream { pipe: Some(non_blocking(stderr)), ..Stream::default() },
            pid,
            program,
            unsent: input.into(),
            closing: false,
            started,
            deadline: started + timeout,
            ending: None,
            spare_daemons,
            running,
        }
    }

    pub fn pid(&self) -> i32 {
        self.pid.as_raw_pid()
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.unsent.extend(bytes);
    }

    /// Closes its standard input, once all that was sent has been written.
    pub fn close_input(&mut self) {
        self.closing = true;
    }

    /// Ends the conversation `rest` from now, in place of the first deadline.
    pub fn allow(&mut self, rest: Duration) {
        self.deadline = Instant::now() + rest;
    }

    pub fn reply(&mut self) -> Reply {
        loop {
            if self.stdout.overflowed {
                return Reply::Flooded;
            } else if let Some(line) = self.stdout.line() {
                return Reply::Line(line);
            } else if let Some(ending) = self.ending {
                return Reply::Ended(ending);
            } else if !self.pump() {
                return Reply::Ended(Ending::TimedOut(self.deadline - self.started));
            }
        }
    }

    /// Waits as [`Command::run`](super::Command::run) does.
    pub fn finish(mut self) -> Output {
        self.close_input();
        while self.ending.is_none() && self.pump() {}
        // The deadline may have passed while another child was awaited.
        self.collect();
        Output {
            program: std::mem::take(&mut self.program),
            ending: self.ending.unwrap_or(Ending::TimedOut(self.deadline - self.started)),
            took: self.started.elapsed(),
            stdout: std::mem::take(&mut self.stdout.bytes),
            stderr: std::mem::take(&mut self.stderr.bytes),
        }
    }

    /// Asks it to end, unless it has.
    pub fn terminate(&self) {
        if self.ending.is_none() {
            signal(-self.pid(), Signal::SIGTERM);
        }
    }

    pub fn stderr(&self) -> &[u8] {
        &self.stderr.bytes
    }

    /// Moves bytes both ways, sleeping until there are some or it exits. False once the deadline has passed.
    fn pump(&mut self) -> bool {
        let Some(left) = self.deadline.checked_duration_since(Instant::now()) else { return false };
        self.write_input();
        let readable = [
            self.stdout.pipe.as_ref().map(File::as_fd),
            self.stderr.pipe.as_ref().map(File::as_fd),
            self.exit.as_ref().map(OwnedFd::as_fd),
        ];
        let mut awaited: Vec<_> = readable.into_iter().flatten().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let writable = self.stdin.as_ref().filter(|_| !self.unsent.is_empty());
        awaited.extend(writable.map(|stdin| PollFd::new(stdin.as_fd(), PollFlags::POLLOUT)));
        // Kernels before 5.3 have no descriptor for a child's exit.
        let nap = left.as_millis().clamp(1, if self.exit.is_some() { 60_000 } else { 2 });
        let _ = poll(&mut awaited, PollTimeout::from(nap as u16));
        self.collect();
        true
    }

    fn collect(&mut self) {
        // The exit is looked at first, so that the reads after it find all that was written.
        if self.ending.is_none() {
            self.ending = match waitpid(Some(self.pid), WaitOptions::NOHANG) {
                Ok(Some((_, status))) => Some(ExitStatus::from_raw(status.as_raw()).into()),
                Err(Errno::CHILD) => Some(Ending::Unseen),
                Ok(None) | Err(_) => None,
            };
        }
        self.stdout.fill();
        self.stderr.fill();
    }

    fn write_input(&mut self) {
        if let Some(stdin) = self.stdin.as_mut().filter(|_| !self.unsent.is_empty()) {
            match stdin.write(self.unsent.make_contiguous()) {
                Ok(written) => drop(self.unsent.drain(..written)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => self.stdin = None,
            }
        }
        if self.closing && self.unsent.is_empty() {
            self.stdin = None;
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.ending.is_none() {
            kill_tree(self.pid());
        } else if self.spare_daemons || self.running.adopts {
            // What this process adopts is ended more gently, once `running` is dropped.
            return;
        }
        signal(-self.pid(), Signal::SIGKILL);
        // A process stuck on a disk ignores the kill, so it gets only a moment to be reaped.
        self.allow(Duration::from_millis(200));
        while self.ending.is_none() && self.pump() {}
    }
}

fn non_blocking(pipe: impl Into<OwnedFd>) -> File {
    let pipe = pipe.into();
    fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).expect("a pipe that we own takes any flag");
    pipe.into()
}
