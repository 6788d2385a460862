//! A thread's user, groups and capabilities.
//!
//! Linux keeps credentials by thread, so root can work as another user with no second process: files are opened, and
//! commands started, with that user's rights alone.

use std::io;

use rustix::{
    process::{Gid, Uid, getegid, geteuid, getgroups},
    thread::{CapabilitySet, capabilities, set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};

/// The ids of nobody, which the kernel also shows for an owner that this user namespace has no id for.
pub const NOBODY: u32 = 65534;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Credentials {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

/// Holds the thread's earlier credentials, and brings them back when it is dropped.
struct Restore(Credentials);

impl Credentials {
    pub fn new(uid: u32, gid: u32, groups: impl IntoIterator<Item = u32>) -> Self {
        Self {
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(gid),
            groups: groups.into_iter().map(Gid::from_raw).collect(),
        }
    }

    /// Those of the user with this id, in no group.
    pub fn without_groups(uid: u32) -> Self {
        Self::new(uid, NOBODY, [])
    }

    pub fn uid(&self) -> u32 {
        self.uid.as_raw()
    }

    /// Runs `work` on this thread with these credentials. Threads and processes that it starts have them too.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        if self.uid == geteuid() {
            return Ok(work());
        }
        let own = Self { uid: geteuid(), gid: getegid(), groups: getgroups()? };
        set_thread_groups(&self.groups)?;
        let restore = Restore(own);
        // The saved ids stay root's, for the way back. `exec` overwrites them, so no child has that way.
        set_thread_res_gid(self.gid, self.gid, restore.0.gid)?;
        set_thread_res_uid(self.uid, self.uid, restore.0.uid)?;
        Ok(work())
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        let Credentials { uid, gid, groups } = &self.0;
        set_thread_res_uid(*uid, *uid, *uid)
            .and_then(|()| set_thread_res_gid(*gid, *gid, *gid))
            .and_then(|()| set_thread_groups(groups))
            .expect("a thread can go back to its saved ids");
    }
}

/// Whether files with this owner belong to a user other than root. In a user namespace, such as a rootless
/// container's, the files of the real root show as nobody's.
pub fn is_other_user(uid: u32) -> bool {
    let holds_nobody = |range: &str| {
        let numbers: Vec<u64> = range.split_whitespace().filter_map(|number| number.parse().ok()).collect();
        matches!(numbers[..], [first, _, count] if (first..first + count).contains(&NOBODY.into()))
    };
    match uid {
        0 => false,
        NOBODY => std::fs::read_to_string("/proc/self/uid_map").map_or(true, |map| map.lines().any(holds_nobody)),
        _ => true,
    }
}

/// Whether this thread could act as another user. Root cannot in a container that has dropped its capabilities.
pub fn can_become(uid: u32) -> bool {
    is_other_user(uid) && has(CapabilitySet::SETUID | CapabilitySet::SETGID)
}

pub fn may_raise_limits() -> bool {
    has(CapabilitySet::SYS_RESOURCE)
}

pub fn has_sys_admin() -> bool {
    has(CapabilitySet::SYS_ADMIN)
}

fn has(needed: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|held| held.effective.contains(needed))
}
