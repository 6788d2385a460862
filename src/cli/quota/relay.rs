//! Copies a command's standard output to ours, on one thread that a slow reader cannot keep from its signals.

use std::{
    io::{self, ErrorKind, PipeReader, Read},
    os::fd::AsFd,
    process::{Command, Stdio},
    time::Duration,
};

use nix::{
    libc::{PIPE_BUF, S_IFMT, S_IFREG},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::stat::fstat,
};

use crate::run::signals::{Received, Signals};

const CHUNK: usize = 64 << 10;

/// The default copies nothing.
#[derive(Default)]
pub struct Relay {
    source: Option<PipeReader>,
    /// Read from the command. What follows `sent` is still to be written.
    buffer: Vec<u8>,
    sent: usize,
    /// The most that one write can take without blocking, once `poll` has allowed it.
    piece: usize,
    failure: Option<io::Error>,
}

impl Relay {
    pub fn connect(command: &mut Command) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let (output, errors) = (fstat(io::stdout())?, fstat(io::stderr())?);
        // After `2>&1`, the two streams keep their order only if they stay one.
        if (output.st_dev, output.st_ino) == (errors.st_dev, errors.st_ino) {
            command.stderr(writer.try_clone()?);
        }
        command.stdout(writer);
        let piece = if output.st_mode & S_IFMT == S_IFREG { usize::MAX } else { PIPE_BUF };
        Ok(Self { source: Some(reader), piece, ..Self::default() })
    }

    /// Sleeps until there is something to do, and does it. True if a signal waits to be read, or a child changed state.
    pub fn step(&mut self, signals: &Signals, seen: &mut dyn FnMut(&[u8])) -> bool {
        let (stdout, writing) = (io::stdout(), self.sent < self.buffer.len());
        let mut watched = vec![PollFd::new(signals.as_fd(), PollFlags::POLLIN)];
        watched.extend(match &self.source {
            _ if writing => Some(PollFd::new(stdout.as_fd(), PollFlags::POLLOUT)),
            source => source.as_ref().map(|source| PollFd::new(source.as_fd(), PollFlags::POLLIN)),
        });
        if poll(&mut watched, PollTimeout::NONE).is_err() || watched[0].any() == Some(true) {
            return true;
        } else if writing {
            self.write();
        } else {
            self.buffer.clear();
            self.sent = 0;
            self.read(CHUNK, seen);
        }
        false
    }

    /// Takes what is in the pipe now, and waits for no process that the command left behind.
    pub fn drain(&mut self, seen: &mut dyn FnMut(&[u8])) {
        if let Some(length @ 1..) = self.source.as_ref().and_then(|source| rustix::io::ioctl_fionread(source).ok()) {
            self.read(length as usize, seen);
        }
    }

    /// Writes the rest, unless a signal says to stop.
    pub fn finish(mut self, signals: &Signals) -> io::Result<()> {
        while self.sent < self.buffer.len() {
            if self.step(signals, &mut |_| {}) && signals.wait(Duration::ZERO).into_iter().any(Received::stops) {
                return Err(ErrorKind::Interrupted.into());
            }
        }
        // A process that still has the pipe would die at its next write, so `cat` takes our place.
        if let Some(source) = self.source.filter(|source| !is_exhausted(source)) {
            let _ = Command::new("cat").stdin(source).stderr(Stdio::null()).spawn();
        }
        self.failure.map_or(Ok(()), Err)
    }

    fn read(&mut self, most: usize, seen: &mut dyn FnMut(&[u8])) {
        let Some(source) = &mut self.source else { return };
        let start = self.buffer.len();
        self.buffer.resize(start + most, 0);
        let count = source.read(&mut self.buffer[start..]).unwrap_or(0);
        self.buffer.truncate(start + count);
        seen(&self.buffer[start..]);
        if count == 0 {
            self.source = None;
        }
    }

    fn write(&mut self) {
        let rest = &self.buffer[self.sent..];
        match rustix::io::write(io::stdout(), &rest[..rest.len().min(self.piece)]).map_err(io::Error::from) {
            Ok(count) => self.sent += count,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => {
                // The command meets a closed pipe, as it would have without us.
                (self.source, self.sent) = (None, self.buffer.len());
                self.failure = Some(error).filter(|error| error.kind() != ErrorKind::BrokenPipe);
            }
        }
    }
}

fn is_exhausted(source: &PipeReader) -> bool {
    let mut watched = [PollFd::new(source.as_fd(), PollFlags::POLLIN)];
    poll(&mut watched, PollTimeout::ZERO).is_ok() && watched[0].revents() == Some(PollFlags::POLLHUP)
}
