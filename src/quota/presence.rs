//! Shows a supervisor which of its processes wait on a quota, whatever store that quota is in.
//!
//! A call keeps an empty file in memory open, and `/proc` shows the file's name. The kernel closes it with the process,
//! so it is never stale.

use std::os::fd::OwnedFd;

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::LeaseId;
use crate::host::process::Process;

const PREFIX: &str = "preflight-quota";
const WAITING: &str = "waiting";

/// Shows a call for as long as it is kept. A call that cannot be shown goes ahead all the same.
pub struct Presence {
    _file: Option<OwnedFd>,
}

/// A call that a process shows.
pub struct VisibleCall {
    pub quota: String,
    pub lease: String,
    /// If not, it has been admitted.
    pub waiting: bool,
}

impl Presence {
    pub fn waiting(quota: &str, lease: LeaseId) -> Self {
        Self::new(WAITING, quota, lease)
    }

    pub fn admitted(quota: &str, lease: LeaseId) -> Self {
        Self::new("admitted", quota, lease)
    }

    fn new(state: &str, quota: &str, lease: LeaseId) -> Self {
        // The kernel takes a name of up to 249 bytes.
        let name = format!("{PREFIX} {state} {lease} {}", &quota[..quota.floor_char_boundary(200)]);
        Self { _file: memfd_create(name.as_str(), MFdFlags::MFD_CLOEXEC).ok() }
    }

    /// Lists the calls that `process` shows.
    pub fn of(process: &Process) -> impl Iterator<Item = VisibleCall> {
        process.descriptors().filter_map(|(_, file)| {
            let name = file.to_str()?.strip_prefix("/memfd:")?.trim_end_matches(" (deleted)");
            let [PREFIX, state, lease, quota] = name.splitn(4, ' ').collect::<Vec<_>>()[..] else { return None };
            Some(VisibleCall { quota: quota.into(), lease: lease.into(), waiting: state == WAITING })
        })
    }
}
