//! Which thread is waiting on which path.
//!
//! A system call on a hung disk cannot be interrupted, so it cannot have a timeout of its own. Instead each call is
//! announced here, and a thread that never touches a disk looks for those that have lasted too long.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::LazyLock,
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::mounts;

/// How long one file operation may take before its disk counts as hung, unless [`set_timeout`] says otherwise.
pub const TIMEOUT: Duration = Duration::from_secs(5);

/// The shorter timeout on a file system that already holds an abandoned thread.
const TIMEOUT_ONCE_HUNG: Duration = Duration::from_millis(300);

/// A file operation that has not returned yet.
#[derive(Debug, Clone)]
pub struct PendingCall {
    pub thread: ThreadId,
    pub operation: &'static str,
    pub path: PathBuf,
    pub since: Instant,
}

impl fmt::Display for PendingCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let waited = crate::text::human(Duration::from_secs(self.since.elapsed().as_secs().max(1)));
        write!(f, "{} does not answer: no reply to {} in {waited}", self.path.display(), self.operation)
    }
}

#[derive(Default)]
struct Table {
    calls: HashMap<ThreadId, PendingCall>,
    abandoned: HashSet<ThreadId>,
    timeout: Option<Duration>,
}

static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);

/// Runs `call`, which may block on `path`. `operation` completes "no reply to …", as in "a read".
pub fn on<T>(operation: &'static str, path: &Path, call: impl FnOnce() -> T) -> T {
    let thread = thread::current().id();
    let pending = PendingCall { thread, operation, path: path.into(), since: Instant::now() };
    let outer = TABLE.lock().calls.insert(thread, pending);
    let result = call();
    match outer {
        Some(outer) => TABLE.lock().calls.insert(thread, outer),
        None => TABLE.lock().calls.remove(&thread),
    };
    result
}

/// An open file whose every read is watched on its own.
pub struct WatchedFile(pub File, pub PathBuf);

impl Read for WatchedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        on("a read", &self.1, || self.0.read(buffer))
    }
}

impl io::Seek for WatchedFile {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

/// The calls that have lasted `timeout` or more, the longest first.
pub fn longer_than(timeout: Duration) -> Vec<PendingCall> {
    let mut stalled: Vec<_> =
        TABLE.lock().calls.values().filter(|call| call.since.elapsed() >= timeout).cloned().collect();
    stalled.sort_by_key(|call| call.since);
    stalled
}

pub fn set_timeout(timeout: Duration) {
    TABLE.lock().timeout = Some(timeout);
}

/// Gives up on these threads: their calls have been reported, and are not overdue again.
pub fn abandon(threads: impl IntoIterator<Item = ThreadId>) {
    TABLE.lock().abandoned.extend(threads);
}

/// The calls that have outlasted the timeout by `margin`, the longest first.
pub fn overdue(margin: Duration) -> Vec<PendingCall> {
    let mut calls = longer_than(TIMEOUT_ONCE_HUNG);
    let table = TABLE.lock();
    let timeout = table.timeout.unwrap_or(TIMEOUT);
    let abandoned: Vec<_> = calls.extract_if(.., |call| table.abandoned.contains(&call.thread)).collect();
    drop(table);
    let mounts = if abandoned.is_empty() { Vec::new() } else { mounts::all().unwrap_or_default() };
    let mount_of = |call: &PendingCall| mounts::holding(&mounts, &call.path);
    calls.retain(|call| {
        let is_on_hung_mount = abandoned.iter().any(|old| mount_of(old) == mount_of(call));
        call.since.elapsed() >= margin + if is_on_hung_mount { TIMEOUT_ONCE_HUNG } else { timeout }
    });
    calls
}
