//! Work that may never return, done on a thread that can be left behind.
//!
//! A system call on a hung disk cannot be interrupted. So whoever has a deadline to keep hands the work to another
//! thread, and stops waiting for it when the time is up or [`watch`] shows that it is stuck.

use std::{
    convert::Infallible,
    sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    thread,
    time::{Duration, Instant},
};

use super::watch;
use crate::{Error, Result, error::Doing, text};

/// How often a wait looks for a reason to give up.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The result that another thread is working on. Dropping it leaves that thread to itself.
pub struct Background<T> {
    started: Instant,
    result: Receiver<T>,
}

/// When to give up on a [`Background`].
#[derive(Clone, Copy)]
pub struct Timeouts {
    /// For the whole wait.
    pub total: Duration,
    /// For any one file operation.
    pub stall: Duration,
}

impl Timeouts {
    pub const NONE: Self = Self { total: Duration::MAX, stall: Duration::MAX };
}

pub enum Waited<T, C> {
    Done(T),
    /// It timed out or panicked. The error names the path that it is stuck on, if there is one.
    Failed(Error),
    Cancelled(C),
}

impl<T: Send + 'static> Background<T> {
    pub fn spawn(work: impl FnOnce() -> T + Send + 'static) -> Result<Self> {
        Self::spawn_with(thread::Builder::new(), work)
    }

    pub fn spawn_with(thread: thread::Builder, work: impl FnOnce() -> T + Send + 'static) -> Result<Self> {
        let (sender, background) = Self::channel();
        thread.spawn(move || drop(sender.send(work()))).doing(|| "cannot start a thread")?;
        Ok(background)
    }

    /// For work on a thread that exists already. A send succeeds only if the result was also received.
    pub fn channel() -> (SyncSender<T>, Self) {
        let (sender, result) = mpsc::sync_channel(0);
        (sender, Self { started: Instant::now(), result })
    }

    /// Returns the result if it is ready, without waiting.
    pub fn finished(&self) -> Option<T> {
        self.result.try_recv().ok()
    }

    pub fn wait(&self, total: Duration) -> Result<T> {
        self.wait_with(Timeouts { total, ..Timeouts::NONE })
    }

    pub fn wait_with(&self, timeouts: Timeouts) -> Result<T> {
        match self.wait_or_cancel(timeouts, || None::<Infallible>) {
            Waited::Done(result) => Ok(result),
            Waited::Failed(error) => Err(error),
        }
    }

    /// Waits until the work ends, a timeout passes, or `cancel` gives a reason to stop. `cancel` is polled meanwhile.
    pub fn wait_or_cancel<C>(&self, timeouts: Timeouts, mut cancel: impl FnMut() -> Option<C>) -> Waited<T, C> {
        let since = Instant::now();
        loop {
            match self.result.recv_timeout(timeouts.total.saturating_sub(since.elapsed()).min(POLL_INTERVAL)) {
                Ok(result) => return Waited::Done(result),
                Err(RecvTimeoutError::Disconnected) => {
                    return Waited::Failed(Error::new("a thread crashed, which is a bug in preflight"));
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
            if let Some(reason) = cancel() {
                return Waited::Cancelled(reason);
            }
            if let Some(error) = self.stalled_for(timeouts.stall) {
                return Waited::Failed(error);
            }
            if since.elapsed() >= timeouts.total {
                let silent = || Error::new(format!("no answer in {}", text::human(timeouts.total)));
                return Waited::Failed(self.stalled_for(Duration::from_secs(1)).unwrap_or_else(silent));
            }
        }
    }

    /// Looks at the file operations of every thread, since the work may have started more.
    fn stalled_for(&self, duration: Duration) -> Option<Error> {
        let stalled = watch::longer_than(duration).into_iter().find(|call| call.since >= self.started)?;
        Some(Error::new(stalled.to_string()))
    }
}

/// Does `work`, which should take no longer than one file operation may.
pub fn with_timeout<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    Background::spawn(work)?.wait(watch::PATIENCE)?
}

/// Checks `condition` at growing intervals until it holds, and returns whether that came within `timeout`.
pub fn poll_until(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() >= timeout {
            return false;
        }
        thread::sleep((started.elapsed() / 4).clamp(Duration::from_micros(100), POLL_INTERVAL));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_ends_with_the_result_a_cancellation_or_the_path_that_is_stuck() {
        let (release, released) = mpsc::channel();
        let read = move || watch::on("a read", "/hung/file".as_ref(), || released.recv().unwrap());
        let background = Background::spawn(read).unwrap();
        assert!(matches!(background.wait_or_cancel(Timeouts::NONE, || Some('c')), Waited::Cancelled('c')));
        let stuck = background.wait_with(Timeouts { stall: POLL_INTERVAL, ..Timeouts::NONE });
        assert!(stuck.unwrap_err().message.contains("does not answer"));
        release.send(7).unwrap();
        assert_eq!(background.wait(Duration::MAX).unwrap(), 7);
    }
}
