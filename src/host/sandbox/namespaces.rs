//! Entering new namespaces, with or without root's rights.

use std::fs;

use nix::{
    sched::{CloneFlags, unshare},
    unistd::{getegid, geteuid},
};

use crate::{Error, Result, host::confinement::Restrictions};

/// Moves this process to new namespaces of these kinds. Returns true if that needed no user namespace.
pub(super) fn enter(wanted: CloneFlags) -> Result<bool> {
    if unshare(wanted).is_ok() {
        return Ok(true);
    }
    let (uid, gid) = (geteuid(), getegid());
    unshare(wanted | CloneFlags::CLONE_NEWUSER).map_err(refusal)?;
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")))
        .map_err(refusal)?;
    Ok(false)
}

/// The error for a system call that the kernel refused, with the cure as its hint.
pub(super) fn refusal(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("cannot make a throwaway copy of this machine, for want of namespaces: {cause}"))
        .hint(Restrictions::find().cure_for_preflight(geteuid().is_root()))
}
