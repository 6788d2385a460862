//! Work that may never return, done on a thread that can be left behind.
//!
//! A system call on a hung disk cannot be interrupted. So whoever has a deadline to keep hands the work to another
//! thread, and stops waiting for it when the time is up or [`watch`] shows that it is stuck.

use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    thread,
    time::{Duration, Instant},
};

use super::watch;
use crate::{Result, bail, error::ErrorContext, text};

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

impl<T: Send + 'static> Background<T> {
    pub fn spawn(work: impl FnOnce() -> T + Send + 'static) -> Result<Self> {
        Self::spawn_with(thread::Builder::new(), work)
    }

    pub fn spawn_with(thread: thread::Builder, work: impl FnOnce() -> T + Send + 'static) -> Result<Self> {
        let (sender, background) = Self::channel();
        thread.spawn(move || drop(sender.send(work()))).context(|| "cannot start a thread")?;
        Ok(background)
    }

    /// For work on a thread that exists already. A send succeeds only if the result was also received.
    pub fn channel() -> (SyncSender<T>, Self) {
        let (sender, result) = mpsc::sync_channel(0);
        (sender, Self { started: Instant::now(), result })
    }

    /// Waits a moment for the result, so that the caller can look for reasons to give up in between.
    /// It is an error if the work has panicked.
    pub fn poll(&self, at_most: Duration) -> Result<Option<T>> {
        match self.result.recv_timeout(at_most.min(POLL_INTERVAL)) {
            Ok(result) => Ok(Some(result)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => bail!("a thread crashed, which is a bug in preflight"),
        }
    }

    /// Returns the result if it is ready, without waiting.
    pub fn finished(&self) -> Option<T> {
        self.result.try_recv().ok()
    }

    pub fn wait(&self, total: Duration) -> Result<T> {
        self.wait_with(Timeouts { total, ..Timeouts::NONE })
    }

    /// The error names the path that the work is stuck on, if there is one.
    pub fn wait_with(&self, Timeouts { total, stall }: Timeouts) -> Result<T> {
        let since = Instant::now();
        loop {
            if let Some(result) = self.poll(total.saturating_sub(since.elapsed()))? {
                return Ok(result);
            }
            self.fail_if_stalled(stall)?;
            if since.elapsed() >= total {
                self.fail_if_stalled(Duration::from_secs(1))?;
                bail!("no answer in {}", text::human(total));
            }
        }
    }

    /// Looks at the file operations of every thread, since the work may have started more.
    fn fail_if_stalled(&self, duration: Duration) -> Result<()> {
        match watch::longer_than(duration).into_iter().find(|call| call.since >= self.started) {
            Some(stalled) => bail!("{stalled}"),
            None => Ok(()),
        }
    }
}

/// Does `work`, which should take no longer than one file operation may.
pub fn with_timeout<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    Background::spawn(work)?.wait(watch::TIMEOUT)?
}

/// Checks `condition` at growing intervals until it holds, and returns whether that came within `timeout`.
pub fn poll_until(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() >= timeout {
            return false;
        }
        thread::sleep((started.elapsed() / 4).clamp(Duration::from_micros(100), Duration::from_millis(10)));
    }
    true
}

/// Repeats `attempt` until it gives a value or an error. Returns `None` if neither came within `timeout`.
pub fn retry<T>(timeout: Duration, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let mut result = Ok(None);
    poll_until(timeout, || {
        result = attempt();
        !matches!(result, Ok(None))
    });
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_ends_with_the_result_or_the_path_that_is_stuck() {
        let (release, released) = mpsc::channel();
        let read = move || watch::on("a read", "/hung/file".as_ref(), || released.recv().unwrap());
        let background = Background::spawn(read).unwrap();
        assert_eq!(background.poll(Duration::MAX), Ok(None));
        let stuck = background.wait_with(Timeouts { stall: POLL_INTERVAL, ..Timeouts::NONE });
        assert!(stuck.unwrap_err().message.contains("does not answer"));
        release.send(7).unwrap();
        assert_eq!(background.wait(Duration::MAX).unwrap(), 7);
    }
}
