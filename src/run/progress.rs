//! When the run last showed a sign of life: output, or a change in a trace.

use std::{
    fs::File,
    io::IsTerminal,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use super::{
    errand::Errand,
    traces::{Snapshot, Stamp},
};
use crate::{Result, host::Actor};

/// Linux moves a terminal's time of last write at most once in this long, so as not to give keystrokes away.
const TERMINAL_GRAIN: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub struct Progress {
    last: Arc<Mutex<Instant>>,
    /// How often a file is looked at.
    interval: Duration,
}

impl Progress {
    pub fn new(stall: Option<Duration>) -> Self {
        let interval = (stall.unwrap_or(Duration::MAX) / 10).clamp(Duration::from_millis(10), Duration::from_secs(2));
        Self { last: Arc::new(Mutex::new(Instant::now())), interval }
    }

    pub fn note(&self) {
        self.note_until(Instant::now());
    }

    pub fn quiet_for(&self) -> Duration {
        self.last().elapsed()
    }

    /// When a silence will have lasted `stall` for certain, given that sources are looked at only now and then.
    pub fn stalls_at(&self, stall: Duration) -> Instant {
        *self.last() + stall + self.interval
    }

    /// Follows a file or terminal that the command writes to directly.
    pub fn watch_stream(&self, stream: File) -> Result<()> {
        let unseen = if stream.is_terminal() { TERMINAL_GRAIN } else { Duration::ZERO };
        self.watch(unseen, move || stream.metadata().ok().map(Stamp::from))
    }

    /// Follows a file, or a folder of them. It need not exist yet.
    pub fn watch_trace(&self, places: Vec<PathBuf>) -> Result<()> {
        self.watch(Duration::ZERO, move || Snapshot::of(&places, &Actor::Caller))
    }

    /// Each source has a thread to itself: one on a hung disk just shows no progress. After a change, further writes
    /// may go `unseen` for a time.
    fn watch<T: PartialEq>(&self, unseen: Duration, state: impl Fn() -> T + Send + 'static) -> Result<()> {
        let progress = self.clone();
        let look = move || {
            let mut last = state();
            progress.note_until(Instant::now() + unseen);
            loop {
                thread::sleep(progress.interval);
                if std::mem::replace(&mut last, state()) != last {
                    progress.note_until(Instant::now() + unseen);
                }
            }
        };
        Errand::<()>::start(look).map(drop)
    }

    fn note_until(&self, moment: Instant) {
        let mut last = self.last();
        *last = moment.max(*last);
    }

    fn last(&self) -> MutexGuard<'_, Instant> {
        self.last.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
