//! Copies a child's output to our own standard streams, and shows it to a tap on the way.
//!
//! Each stream has a thread, so neither a slow reader nor a hung disk holds up the caller. And a process that cannot
//! be killed keeps our pipe open, and not that of whoever reads us.

use std::{
    fs::File,
    io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write},
    os::{fd::AsFd, unix::fs::FileTypeExt},
    process::{Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use nix::{
    libc::PIPE_BUF,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::stat::fstat,
};
use parking_lot::Mutex;
use rustix::io::ioctl_fionread;

use super::{
    background::Background,
    command::{Child, ChildSetup},
    stdio::Stream,
};
use crate::{Result, error::ErrorContext};

/// What a new pipe holds.
const BLOCK: usize = 64 << 10;

pub struct Relay {
    threads: Vec<Background<io::Result<()>>>,
    inputs: Vec<Arc<Mutex<RelayInput>>>,
    /// Closing it wakes the threads, to deliver what is left and end.
    open: Option<PipeWriter>,
    /// The child's pipes, once the relay is closed.
    pipes: Vec<PipeReader>,
    /// Why some of the output could not be written.
    pub failure: Option<io::Error>,
}

impl Relay {
    /// Relays these streams of `command`, and leaves it any other as it is. `tap` sees each piece as it is read.
    pub fn connect(
        command: &mut Command,
        streams: &[Stream],
        tap: impl Fn(&[u8]) + Send + Clone + 'static,
    ) -> Result<Self> {
        let failed = || "cannot pass the output on";
        let (closed, open) = io::pipe().context(failed)?;
        let mut relay =
            Self { threads: Vec::new(), inputs: Vec::new(), open: Some(open), pipes: Vec::new(), failure: None };
        for &stream in streams {
            let (pipe, writer) = io::pipe().context(failed)?;
            let awaited = [pipe.try_clone().context(failed)?, closed.try_clone().context(failed)?];
            let input =
                Arc::new(Mutex::new(RelayInput { pipe: Some(pipe), tap: Box::new(tap.clone()), unsent: Vec::new() }));
            relay.inputs.push(input.clone());
            let destination = stream.duplicate().context(failed)?;
            relay.threads.push(Background::spawn(move || {
                let copied = copy(&input, &awaited, &destination);
                // The command gets the SIGPIPE that it would have had without us.
                input.lock().pipe = None;
                copied
            })?);
            match stream {
                // After `2>&1`, the two streams keep their order only if they stay one.
                Stream::Stdout if streams_are_merged() => {
                    command.stderr(writer.try_clone().context(failed)?).stdout(writer);
                    break;
                }
                Stream::Stdout => command.stdout(writer),
                Stream::Stderr => command.stderr(writer),
            };
        }
        Ok(relay)
    }

    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }

    /// Takes what the child has written so far, and no more. The tap has then seen it all, however slow the reader is.
    pub fn close(&mut self) {
        for input in &self.inputs {
            let mut input = input.lock();
            input.read(usize::MAX);
            self.pipes.extend(input.pipe.take());
        }
        self.open = None;
    }

    /// Closes the relay, and gives the reader `timeout` to take the rest. That is lost if this process exits first.
    /// Returns whether nothing is left to write.
    pub fn flush(&mut self, timeout: Duration) -> bool {
        self.close();
        let started = Instant::now();
        self.threads.retain(|thread| {
            let Ok(copied) = thread.wait(timeout.saturating_sub(started.elapsed())) else { return true };
            self.failure = self.failure.take().or(copied.err());
            false
        });
        self.threads.is_empty()
    }

    /// Flushes a relay of standard output. A process that still has the pipe would die at its next write, so `cat`
    /// takes our place.
    pub fn hand_over(mut self) -> io::Result<()> {
        self.flush(Duration::MAX);
        for pipe in self.pipes.into_iter().filter(|pipe| !is_exhausted(pipe)) {
            let mut cat = Command::new("cat");
            cat.stdin(pipe).stderr(Stdio::null());
            let _ = Child::spawn(cat, ChildSetup::default());
        }
        self.failure.map_or(Ok(()), Err)
    }
}

type Tap = Box<dyn Fn(&[u8]) + Send>;

/// The reading side of one stream. It is never locked during a write, which may block for ever.
struct RelayInput {
    pipe: Option<PipeReader>,
    tap: Tap,
    unsent: Vec<u8>,
}

impl RelayInput {
    /// Reads up to `most` of the bytes that are waiting, without blocking.
    fn read(&mut self, most: usize) {
        let Some(pipe) = &mut self.pipe else { return };
        let mut bytes = vec![0; unread(&*pipe).min(most)];
        if !bytes.is_empty() && pipe.read_exact(&mut bytes).is_ok() {
            (self.tap)(&bytes);
            self.unsent.append(&mut bytes);
        }
    }
}

/// Copies until the child's pipe ends, the relay is closed, or the reader goes away. `awaited` shows the first two.
fn copy(input: &Mutex<RelayInput>, awaited: &[PipeReader; 2], destination: &File) -> io::Result<()> {
    let is_pipe = destination.metadata()?.file_type().is_fifo();
    loop {
        let mut awaited = awaited.each_ref().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
        if poll(&mut awaited, PollTimeout::NONE).is_err() {
            continue;
        }
        // Small pieces let the tap see that output still moves, while a slow reader is behind.
        let backlog = if is_pipe { unread(destination) } else { 0 };
        let bytes = {
            let mut input = input.lock();
            input.read(BLOCK.saturating_sub(backlog).max(PIPE_BUF));
            std::mem::take(&mut input.unsent)
        };
        if bytes.is_empty() {
            return Ok(());
        }
        match write_all(destination, &bytes) {
            Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => return Ok(()),
            written => written?,
        }
    }
}

/// Waits for room even if the caller has made its stream non-blocking, as node does.
fn write_all(mut destination: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match destination.write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                let _ = poll(&mut [PollFd::new(destination.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn unread(pipe: impl AsFd) -> usize {
    ioctl_fionread(pipe).unwrap_or(0) as usize
}

fn streams_are_merged() -> bool {
    match (fstat(io::stdout()), fstat(io::stderr())) {
        (Ok(output), Ok(errors)) => (output.st_dev, output.st_ino) == (errors.st_dev, errors.st_ino),
        _ => false,
    }
}

/// Whether the pipe is empty and has no writer left.
fn is_exhausted(pipe: &PipeReader) -> bool {
    let mut awaited = [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)];
    poll(&mut awaited, PollTimeout::ZERO).is_ok() && awaited[0].revents() == Some(PollFlags::POLLHUP)
}
