//! A running program: its streams, its exit and its deadline.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, ErrorKind, Read, Write},
    os::fd::{AsFd, OwnedFd},
    process,
    time::{Duration, Instant},
};

use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::signal::Signal,
};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::{
    exit::{Exit, Output},
    orphans::CommandGuard,
    setup::ChildSetup,
};
use crate::host::process::{kill_tree, signal};

/// How much of each output stream is kept. Beyond it, the oldest half is dropped.
pub const OUTPUT_LIMIT: usize = 16 << 20;

/// One of a child's output streams, and what has been read from it.
#[derive(Default)]
struct Capture {
    pipe: Option<File>,
    bytes: Vec<u8>,
    /// How many of `bytes` have been handed out as lines.
    consumed: usize,
    /// How many of `bytes` have been searched for a line end.
    searched: usize,
    overflowed: bool,
}

impl Capture {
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
            self.consumed = 0;
            self.searched = 0;
            self.overflowed = true;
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
pub enum Received {
    Line(Vec<u8>),
    Ended(Exit),
    /// It wrote more than [`OUTPUT_LIMIT`].
    Flooded,
}

/// A running program. If a [`Command`](super::Command) started it, dropping it kills its whole tree.
pub struct Child {
    process: process::Child,
    /// Becomes readable when the program exits. Kernels before 5.3 have no such descriptor.
    pidfd: Option<OwnedFd>,
    stdin: Option<File>,
    unsent: VecDeque<u8>,
    closing: bool,
    stdout: Capture,
    stderr: Capture,
    started: Instant,
    exit: Option<Exit>,
    /// What messages call it.
    pub(super) name: String,
    /// Counts from its start.
    pub(super) timeout: Duration,
    /// Only a child of a `Command` has one. It leads a process group of its own, and is cleaned up when it is dropped.
    pub(super) guard: Option<CommandGuard>,
}

impl Child {
    /// Starts `command`, and captures those of its streams that are piped. The caller gives it a deadline, and ends it.
    pub fn spawn(mut command: process::Command, setup: impl Into<Option<ChildSetup>>) -> io::Result<Self> {
        if let Some(setup) = setup.into() {
            setup.apply(&mut command);
        }
        let mut process = command.spawn()?;
        Ok(Self {
            pidfd: pidfd_open(Pid::from_child(&process), PidfdFlags::empty()).ok(),
            stdin: process.stdin.take().map(non_blocking),
            stdout: Capture { pipe: process.stdout.take().map(non_blocking), ..Capture::default() },
            stderr: Capture { pipe: process.stderr.take().map(non_blocking), ..Capture::default() },
            process,
            unsent: VecDeque::new(),
            closing: false,
            started: Instant::now(),
            exit: None,
            name: command.get_program().display().to_string(),
            timeout: Duration::ZERO,
            guard: None,
        })
    }

    pub fn pid(&self) -> i32 {
        self.process.id() as i32
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.unsent.extend(bytes);
    }

    /// Closes its standard input, once all that was sent has been written.
    pub fn close_input(&mut self) {
        self.closing = true;
    }

    /// Moves its deadline to `timeout` from now.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = self.started.elapsed().saturating_add(timeout);
    }

    /// Waits for the next line of its standard output.
    pub fn receive(&mut self) -> Received {
        loop {
            if self.stdout.overflowed {
                return Received::Flooded;
            } else if let Some(line) = self.stdout.line() {
                return Received::Line(line);
            } else if let Some(exit) = self.exit {
                return Received::Ended(exit);
            } else if !self.poll() {
                return Received::Ended(Exit::TimedOut(self.timeout));
            }
        }
    }

    /// Closes its input, and waits until it exits or its deadline passes. It is not killed.
    pub fn wait(&mut self) -> Exit {
        self.wait_with(|_| {})
    }

    /// Like [`wait`](Self::wait). After each read, `on_read` gets the lengths of its standard output and error so far.
    pub fn wait_with(&mut self, mut on_read: impl FnMut([usize; 2])) -> Exit {
        self.close_input();
        while self.exit.is_none() && self.poll() {
            on_read([self.stdout.bytes.len(), self.stderr.bytes.len()]);
        }
        // The deadline may have passed while another child was awaited.
        self.collect();
        self.exit.unwrap_or(Exit::TimedOut(self.timeout))
    }

    /// Waits as [`Command::run`](super::Command::run) does.
    pub fn finish(mut self) -> Output {
        Output {
            exit: self.wait(),
            program: std::mem::take(&mut self.name),
            took: self.started.elapsed(),
            stdout: std::mem::take(&mut self.stdout.bytes),
            stderr: std::mem::take(&mut self.stderr.bytes),
        }
    }

    /// Like [`finish`](Self::finish), for output of any size. Each record that ends in `end` goes to `sink` and is not
    /// kept.
    pub fn stream(mut self, end: u8, mut sink: impl FnMut(&[u8])) -> Output {
        self.close_input();
        loop {
            let is_running = self.exit.is_none() && self.poll();
            let mut start = 0;
            for stop in memchr::memchr_iter(end, &self.stdout.bytes) {
                sink(&self.stdout.bytes[start..stop]);
                start = stop + 1;
            }
            self.stdout.bytes.drain(..start);
            if !is_running {
                return self.finish();
            }
        }
    }

    /// Sends SIGTERM to its process group, unless it has exited.
    pub fn terminate(&self) {
        if self.exit.is_none() {
            signal(-self.pid(), Signal::SIGTERM);
        }
    }

    pub fn stderr(&self) -> &[u8] {
        &self.stderr.bytes
    }

    /// Moves bytes both ways, sleeping until there are some or it exits. Returns false once the deadline has passed.
    fn poll(&mut self) -> bool {
        let Some(left) = self.timeout.checked_sub(self.started.elapsed()) else { return false };
        self.write_input();
        let readable = [
            self.stdout.pipe.as_ref().map(File::as_fd),
            self.stderr.pipe.as_ref().map(File::as_fd),
            self.pidfd.as_ref().map(OwnedFd::as_fd),
        ];
        let mut awaited: Vec<_> = readable.into_iter().flatten().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        if let Some(stdin) = &self.stdin
            && !self.unsent.is_empty()
        {
            awaited.push(PollFd::new(stdin.as_fd(), PollFlags::POLLOUT));
        }
        let longest_millis = if self.pidfd.is_some() { 60_000 } else { 2 };
        let _ = poll(&mut awaited, PollTimeout::from(left.as_millis().clamp(1, longest_millis) as u16));
        self.collect();
        true
    }

    fn collect(&mut self) {
        // The exit is looked at first, so that the reads after it find all that was written.
        if self.exit.is_none() {
            self.exit = match self.process.try_wait() {
                Ok(status) => status.map(Exit::from),
                Err(_) => Some(Exit::Unseen),
            };
        }
        self.stdout.fill();
        self.stderr.fill();
    }

    fn write_input(&mut self) {
        if let Some(stdin) = &mut self.stdin
            && !self.unsent.is_empty()
        {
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
        let Some(guard) = &self.guard else { return };
        if self.exit.is_none() {
            kill_tree(self.pid());
        } else if guard.leaves_daemons {
            return;
        }
        signal(-self.pid(), Signal::SIGKILL);
        // A process stuck on a disk ignores the kill, so it gets only a moment to be reaped.
        self.set_timeout(Duration::from_millis(200));
        self.wait();
    }
}

fn non_blocking(pipe: impl Into<OwnedFd>) -> File {
    let pipe = pipe.into();
    fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).expect("a pipe that we own takes any flag");
    pipe.into()
}
