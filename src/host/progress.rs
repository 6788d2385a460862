//! What this process is busy with. A worker passes it on to whoever is waiting.

use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::{Result, bail};

static LATEST: Mutex<Option<String>> = Mutex::new(None);

/// In a few words, such as "installing jq". An activity that ends between two heartbeats is never shown.
pub fn say(activity: impl Into<String>) {
    *LATEST.lock() = Some(activity.into());
}

/// Returns what has been said since the last call.
pub fn take() -> Option<String> {
    LATEST.lock().take()
}

/// Whichever comes first sets it: the first change to the host sets true, and a response that reports none sets false.
static CHANGES_BEGUN: OnceLock<bool> = OnceLock::new();

/// To be called before any change to the host. It fails once the worker has answered that nothing was changed.
pub fn begin_changes() -> Result<()> {
    if !CHANGES_BEGUN.get_or_init(|| true) {
        bail!("the work was given up before its first change");
    }
    Ok(())
}

/// Whether this process has begun to change the host. If it has not, it now never will.
pub fn close_changes() -> bool {
    *CHANGES_BEGUN.get_or_init(|| false)
}
