//! Lets a task put things back before its worker exits.
//!
//! A worker exits as soon as its caller has gone, from another thread than the task's, so no destructor runs. A task
//! that has something to undo holds a [`Delay`] meanwhile, and gives up once a shutdown [`is_requested`].

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use crate::host::{background::poll_until, command::orphans, process::kill_descendants};

/// The task may be stuck on a disk, so it is not awaited for longer.
const TIMEOUT: Duration = Duration::from_secs(5);

static REQUESTED: AtomicBool = AtomicBool::new(false);
static DELAYS: AtomicUsize = AtomicUsize::new(0);

/// Keeps the worker from exiting until it is dropped.
pub struct Delay(());

impl Delay {
    /// `None` if it is too late, since the worker is about to exit.
    pub fn begin() -> Option<Self> {
        DELAYS.fetch_add(1, SeqCst);
        let delay = Self(());
        if is_requested() { None } else { Some(delay) }
    }
}

impl Drop for Delay {
    fn drop(&mut self) {
        DELAYS.fetch_sub(1, SeqCst);
    }
}

pub fn is_requested() -> bool {
    REQUESTED.load(SeqCst)
}

/// Kills all that the worker has started, and waits for each [`Delay`] to end.
pub fn request() {
    REQUESTED.store(true, SeqCst);
    // A task with something to undo must not find its program ended while that program's children still write.
    if DELAYS.load(SeqCst) == 0 {
        orphans::ask_all_to_end();
    }
    poll_until(TIMEOUT, || {
        // The task may have started one more program before it saw the request.
        kill_descendants(std::process::id() as i32);
        DELAYS.load(SeqCst) == 0
    });
}
