//! The command's standard output and error.
//!
//! A terminal or a file is handed to the command as it is. A pipe or a socket is relayed: that shows
//! when output flows, and a process that cannot be killed then holds our pipe open and not the caller's. Under
//! `--stall` a file is relayed too, since its size and time do not say who wrote to it.

use std::{
    fs::File,
    io::{self, ErrorKind, IsTerminal, PipeReader, PipeWriter, Read, Write},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    process::Command,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, SpliceFFlags, fcntl, splice},
    poll::{PollFd, PollFlags, PollTimeout, poll},
};
use rustix::fs::{FileType, fstat};

use super::{errand::Errand, progress::Progress};
use crate::{Result, error::Doing};

/// The most that Linux lets any user put in a pipe.
const CAPACITY: usize = 1 << 20;
/// What a new pipe holds.
const BLOCK: usize = 1 << 16;

pub struct Output {
    relays: Vec<Errand<io::Result<()>>>,
    /// Why some of the output could not be written.
    pub failure: Option<io::Error>,
    /// Closing it tells the relays to deliver what is left, and end.
    running: Option<PipeWriter>,
}

impl Output {
    /// Gives `command` its two streams. If `watched`, `progress` hears of all that is written to them.
    pub fn connect(command: &mut Command, progress: &Progress, watched: bool) -> Result<Self> {
        let failed = || "cannot pass the output on";
        let (ended, running) = io::pipe().doing(failed)?;
        let mut relays = Vec::new();
        let mut connect = |stream: OwnedFd| -> Result<OwnedFd> {
            let kind = FileType::from_raw_mode(fstat(&stream).doing(failed)?.st_mode);
            if stream.is_terminal() {
                if watched {
                    progress.watch_terminal(stream.try_clone().doing(failed)?.into())?;
                }
                return Ok(stream);
            }
            if !watched && !matches!(kind, FileType::Fifo | FileType::Socket) {
                return Ok(stream);
            }
            let (source, writer) = io::pipe().doing(failed)?;
            let relay = Relay {
                source,
                destination: stream.into(),
                to_pipe: kind == FileType::Fifo,
                progress: progress.clone(),
            };
            let ended = ended.try_clone().doing(failed)?;
            relays.push(Errand::start(move || relay.run(&ended))?);
            Ok(writer.into())
        };
        let stdout = connect(io::stdout().as_fd().try_clone_to_owned().doing(failed)?)?;
        let place = |stream: BorrowedFd| fstat(stream).map(|stat| (stat.st_dev, stat.st_ino)).ok();
        let shares_relay = place(io::stdout().as_fd()) == place(io::stderr().as_fd())
            && place(stdout.as_fd()) != place(io::stdout().as_fd());
        // After `2>&1`, two relays would shuffle the lines.
        let stderr = match shares_relay {
            true => stdout.try_clone().doing(failed)?,
            false => connect(io::stderr().as_fd().try_clone_to_owned().doing(failed)?)?,
        };
        command.stdout(stdout).stderr(stderr);
        Ok(Self { relays, failure: None, running: Some(running) })
    }

    pub fn is_relayed(&self) -> bool {
        !self.relays.is_empty()
    }

    /// Once the command has ended, gives the reader `patience` to take the rest of its output.
    pub fn flush(&mut self, patience: Duration) {
        self.running = None;
        let began = Instant::now();
        self.relays.retain(|relay| {
            let Ok(delivery) = relay.within(patience.saturating_sub(began.elapsed())) else { return true };
            self.failure = self.failure.take().or(delivery.err());
            false
        });
    }

    /// Waits until the reader has taken all, or has gone away. The output is lost otherwise.
    pub fn await_delivery(&mut self) {
        self.flush(Duration::MAX);
    }
}

struct Relay {
    source: PipeReader,
    destination: File,
    to_pipe: bool,
    progress: Progress,
}

impl Relay {
    /// When the reader goes away, so does `source`, and the command gets the SIGPIPE that it would have had.
    fn run(mut self, ended: &PipeReader) -> io::Result<()> {
        let (mut after_the_end, mut widened) = (0, false);
        while after_the_end < CAPACITY {
            let mut awaited = [self.source.as_fd(), ended.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            if poll(&mut awaited, PollTimeout::NONE).is_err() {
                continue;
            }
            let [true, over] = awaited.map(|fd| fd.any() == Some(true)) else { break };
            let moved = match self.transfer() {
                Ok(0) => break,
                Ok(moved) => moved,
                Err(error) if error.kind() == ErrorKind::Interrupted => 0,
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.await_room(),
                Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => break,
                Err(error) => return Err(error),
            };
            self.progress.note();
            after_the_end += if over { moved } else { 0 };
            // Large pipes count against a quota for each user, so only a command that fills its pipe gets one.
            if moved >= BLOCK && !std::mem::replace(&mut widened, true) {
                let _ = fcntl(&self.source, FcntlArg::F_SETPIPE_SZ(CAPACITY as i32));
            }
        }
        Ok(())
    }

    /// Bulk moves from pipe to pipe inside the kernel. A trickle is copied, since each splice takes a page of the
    /// reader's pipe, which sixteen short lines would fill. So is all that goes to a socket: a splice that waits for
    /// room there keeps our pipe locked, and its writer cannot be killed.
    fn transfer(&mut self) -> io::Result<usize> {
        if !self.to_pipe || rustix::io::ioctl_fionread(&self.source)? < BLOCK as u64 / 2 {
            return self.copy();
        }
        match splice(&self.source, None, &self.destination, None, CAPACITY, SpliceFFlags::empty()) {
            Err(Errno::EINVAL | Errno::ENOSYS) => self.copy(),
            other => Ok(other?),
        }
    }

    fn copy(&mut self) -> io::Result<usize> {
        let mut buffer = [0; BLOCK];
        let length = self.source.read(&mut buffer)?;
        let mut written = 0;
        while written < length {
            written += match self.destination.write(&buffer[written..length]) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    self.await_room()
                }
                other => other?,
            };
        }
        Ok(length)
    }

    /// The caller may have made its stream non-blocking, as node does. No bytes move meanwhile.
    fn await_room(&self) -> usize {
        let _ = poll(&mut [PollFd::new(self.destination.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
        0
    }
}
