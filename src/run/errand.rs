//! Work that may never return, done on a thread that can be left behind. The supervisor's own thread touches no disk.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;

use super::signals::Signals;
use crate::{Error, Result, error::Doing, host::watch, text};

pub struct Errand<T> {
    started: Instant,
    result: Receiver<T>,
}

impl<T: Send + 'static> Errand<T> {
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Result<Self> {
        let (started, (sender, result)) = (Instant::now(), mpsc::channel());
        thread::Builder::new().spawn(move || drop(sender.send(work()))).doing(|| "cannot start a thread")?;
        Ok(Self { started, result })
    }

    pub fn finished(&self) -> Option<T> {
        self.result.try_recv().ok()
    }

    /// The result, or an error that names the path it is stuck on.
    pub fn within(&self, patience: Duration) -> Result<T> {
        self.result.recv_timeout(patience).map_err(|_| self.overdue(patience))
    }

    /// Waits until it ends, is stuck on one path for too long, or a signal asks the run to stop.
    pub fn attend(&self, signals: &Signals, patience: Duration) -> Result<Result<T>, Signal> {
        loop {
            let result = self.result.recv_timeout(Duration::from_millis(50));
            let stop = signals.wait(Duration::ZERO).into_iter().find(|received| received.stops());
            match (stop, result) {
                (Some(stop), _) => return Err(stop.signal),
                (None, Ok(result)) => return Ok(Ok(result)),
                (None, Err(RecvTimeoutError::Timeout))
                    if self.started.elapsed() < patience && self.stuck_for(watch::PATIENCE).is_none() => {}
                (None, Err(_)) => return Ok(Err(self.overdue(self.started.elapsed()))),
            }
        }
    }

    /// On any thread, since the work may have started more.
    fn stuck_for(&self, duration: Duration) -> Option<watch::Wait> {
        watch::longer_than(duration).into_iter().find(|wait| wait.since >= self.started)
    }

    fn overdue(&self, waited: Duration) -> Error {
        let stuck = self.stuck_for(Duration::from_secs(1));
        Error::new(stuck.map_or_else(|| format!("no answer in {}", text::human(waited)), |wait| wait.to_string()))
    }
}

/// Does `work`, unless a disk keeps it waiting.
pub fn patiently<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    Errand::start(work)?.within(watch::PATIENCE)?
}

#[derive(Clone, Copy)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Writes to a stream that may be a full pipe or a file on a hung disk, with colour only where it is wanted.
pub fn show(stream: Stream, text: String) {
    // Not through `Stdout` or `Stderr`, whose lock a stuck write would keep.
    let copy = match stream {
        Stream::Stdout => io::stdout().as_fd().try_clone_to_owned(),
        Stream::Stderr => io::stderr().as_fd().try_clone_to_owned(),
    };
    let write = move || anstream::AutoStream::auto(File::from(copy?)).write_all(text.as_bytes());
    let _ = Errand::start(write).and_then(|errand| errand.within(Duration::from_secs(1)));
}

/// One message of the supervisor's own, among the command's.
pub fn say(message: &str) {
    show(Stream::Stderr, format!("preflight: {}\n", text::safe(message)));
}
