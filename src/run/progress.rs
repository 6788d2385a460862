//! When the run last showed a sign of life: output, a change in a trace, a request for a model, or a wait for its turn on a quota.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::traces::{Snapshot, WriteStamp};
use crate::{
    Result,
    host::{Actor, background::Background, supervisor::ProcessTree},
    meter::Meter,
    quota::Presence,
};

/// Linux moves a terminal's time of last write at most once in this long, so as not to give keystrokes away.
const TERMINAL_MTIME_STEP: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub struct RunProgress {
    last: Arc<Mutex<Instant>>,
    /// How often a file is looked at.
    interval: Duration,
}

impl RunProgress {
    pub fn new(stall: Option<Duration>) -> Self {
        let interval = (stall.unwrap_or(Duration::MAX) / 10).clamp(Duration::from_millis(10), Duration::from_secs(2));
        Self { last: Arc::new(Mutex::new(Instant::now())), interval }
    }

    pub fn record(&self) {
        *self.last.lock() = Instant::now();
    }

    pub fn quiet_for(&self) -> Duration {
        self.last.lock().elapsed()
    }

    /// Returns when a silence will have lasted `stall` for certain, given that sources are looked at only now and then.
    pub fn stalls_at(&self, stall: Duration) -> Instant {
        *self.last.lock() + stall + self.interval
    }

    /// Follows a terminal that the command writes to directly. Others may write to it too, so its time of last write
    /// counts only when the run's own processes have written something.
    pub fn watch_terminal(&self, terminal: File) -> Result<()> {
        let stamp = move || terminal.metadata().ok().map(WriteStamp::from);
        let mut last_written = bytes_written();
        let mut last_stamp = stamp();
        let mut stamped = Instant::now();
        let unseen = TERMINAL_MTIME_STEP + self.interval;
        self.watch(move || {
            let written = bytes_written();
            let run_wrote = written.is_none() || written != last_written;
            last_written = written;
            let new_stamp = stamp();
            if new_stamp != last_stamp {
                last_stamp = new_stamp;
                stamped = Instant::now();
            }
            run_wrote && stamped.elapsed() <= unseen
        })
    }

    /// Follows a file, or a directory of them. It need not exist yet.
    pub fn watch_trace(&self, locations: Vec<PathBuf>) -> Result<()> {
        let mut last = None;
        self.watch(move || {
            let now = Some(Snapshot::of(&locations, &Actor::Caller));
            let has_changed = now != last;
            last = now;
            has_changed
        })
    }

    /// Counts a wait on a quota as progress. That wait has a deadline of its own.
    pub fn watch_quotas(&self) -> Result<()> {
        self.watch(awaits_its_turn)
    }

    pub fn watch_meter(&self, meter: Meter) -> Result<()> {
        self.watch(move || meter.tally().take_progress())
    }

    /// Polls `has_moved` on a thread of its own, so that a source on a hung disk only shows no progress.
    fn watch(&self, mut has_moved: impl FnMut() -> bool + Send + 'static) -> Result<()> {
        let progress = self.clone();
        let look = move || {
            loop {
                if has_moved() {
                    progress.record();
                }
                thread::sleep(progress.interval);
            }
        };
        Background::<()>::spawn(look).map(drop)
    }
}

/// Adds up what the run's processes, and the children that they have collected, have written to any descriptor.
/// Returns `None` if the kernel does not tell that of one of them.
fn bytes_written() -> Option<u64> {
    ProcessTree::members().iter().map(|process| process.bytes_written()).sum()
}

/// Whether a call of the run is queued on a quota, and none is in flight but those that enclose a queued one. A silent
/// call in flight is a stall, whoever waits behind it.
fn awaits_its_turn() -> bool {
    let members = ProcessTree::members();
    let parents: BTreeMap<_, _> = members.iter().map(|process| (process.pid, process.parent)).collect();
    let calls = members.iter().flat_map(|process| Presence::of(process).map(move |call| (process, call)));
    let (queued, admitted): (Vec<_>, Vec<_>) = calls.partition(|(_, call)| call.waiting);
    let lineage = |pid| std::iter::successors(Some(pid), |pid| parents.get(pid).copied()).take(members.len());
    // A waiter that is stopped does not keep its deadline.
    let waiters = queued.iter().filter(|(process, _)| !matches!(process.state, 'T' | 't'));
    let waiting: BTreeSet<_> = waiters.flat_map(|(process, _)| lineage(process.pid)).collect();
    let encloses =
        |lease: &str| admitted.iter().any(|(process, call)| call.lease == lease && waiting.contains(&process.pid));
    !waiting.is_empty() && admitted.iter().all(|(_, call)| encloses(&call.lease))
}
