//! Whose rights a piece of work is done with. `docs/security.md` has the rules.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::{
    process::{Gid, Uid, getegid, geteuid, getgroups},
    thread::{CapabilitySet, capabilities, set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};

use super::{Command, Env, User, fs};
use crate::{Error, Result, error::Doing};

/// The ids of nobody, which the kernel also shows for an owner that this user namespace has no id for.
pub const NOBODY: u32 = 65534;

/// Somebody to do work as.
///
/// Linux keeps credentials by thread, so root can work as another user with no second process: files are opened, and
/// commands started, with that user's rights alone.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Actor {
    /// Whoever runs preflight. It is the run's user too, unless `run.user` names another.
    #[default]
    Caller,
    User(Arc<Account>),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Account {
    name: String,
    home: Option<PathBuf>,
    credentials: Credentials,
}

/// Which of the two actor a change needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rights {
    /// Those of the run's user: for all that their files, folders or variables had a say in.
    User,
    /// Those of whoever runs preflight: only for what the profile or the command line alone chose.
    Caller,
}

impl Actor {
    pub fn of(user: &User) -> Result<Self> {
        if user.uid == geteuid().as_raw() {
            return Ok(Self::Caller);
        }
        let listed = Command::new("id", &Env::default()).args(["-G", "--", &user.name]).run()?.success()?;
        let groups = listed.split_whitespace().filter_map(|gid| gid.parse().ok()).map(Gid::from_raw).collect();
        let credentials = Credentials { uid: Uid::from_raw(user.uid), gid: Gid::from_raw(user.gid), groups };
        Ok(Self::User(Arc::new(Account { name: user.name.clone(), home: Some(user.home.clone()), credentials })))
    }

    pub fn named(name: &str) -> Result<Self> {
        Self::of(&User::named(name).ok_or_else(|| Error::new(format!("the user {name} no longer exists")))?)
    }

    /// The user with this id, in no group.
    pub fn with_id(uid: u32) -> Self {
        let credentials = Credentials { uid: Uid::from_raw(uid), gid: Gid::from_raw(NOBODY), groups: Vec::new() };
        Self::User(Arc::new(Account { name: uid.to_string(), home: None, credentials }))
    }

    /// `None` for the caller.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Caller => None,
            Self::User(account) => Some(&account.name),
        }
    }

    /// `None` for the caller.
    pub fn uid(&self) -> Option<u32> {
        match self {
            Self::Caller => None,
            Self::User(account) => Some(account.credentials.uid.as_raw()),
        }
    }

    /// The actor who has these rights, given that `self` is the run's user.
    pub fn with(&self, rights: Rights) -> Self {
        match rights {
            Rights::User => self.clone(),
            Rights::Caller => Self::Caller,
        }
    }

    /// Runs `work` on this thread with this actor's rights. Threads and processes that it starts have them too.
    /// Rights are never raised: within a user's work, the caller's is done as that user.
    pub fn act<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Self::User(account) = self else { return work() };
        if account.credentials.uid == geteuid() {
            return work();
        }
        let _switch = account.credentials.assume().doing(|| format!("cannot act as user {}", account.name))?;
        work()
    }

    /// The rights for a path that the profile or the command line names, given that `self` is the run's user.
    /// They are the user's wherever that user could make the path lead to something else.
    pub fn rights_at(&self, path: &Path) -> Rights {
        match self {
            Self::User(account) if self.could_redirect(account, path).unwrap_or(true) => Rights::User,
            _ => Rights::Caller,
        }
    }

    /// Whether this is another user, who could decide what is found at `path`, or in it if it is a folder.
    pub fn controls(&self, path: &Path) -> bool {
        let Self::User(account) = self else { return false };
        let owns = || matches!(fs::metadata(path), Ok(Some(found)) if found.uid() == account.credentials.uid.as_raw());
        self.rights_at(path) == Rights::User || owns() || self.act(|| Ok(fs::may_write_under(path))).unwrap_or(true)
    }

    fn could_redirect(&self, account: &Account, path: &Path) -> Result<bool> {
        let uid = account.credentials.uid.as_raw();
        // A system account may have `/` for a home.
        if account.home.as_ref().is_some_and(|home| home.parent().is_some() && path.starts_with(home)) {
            return Ok(true);
        }
        if let Some(placer) = fs::link_placer(path)? {
            return Ok(placer == uid);
        }
        let (given, real) = (std::path::absolute(path).doing(|| path.display())?, fs::real_path(path)?);
        let mut folders: Vec<_> = given.ancestors().skip(1).chain(real.ancestors().skip(1)).collect();
        folders.sort();
        folders.dedup();
        for folder in folders {
            let Some(found) = fs::metadata(folder)? else { continue };
            // In a sticky folder, such as /tmp, a user can rename only what is theirs. An ACL shows in the group's bits.
            let is_open = found.mode() & 0o022 != 0 && found.mode() & 0o1000 == 0;
            if found.uid() == uid || is_open && self.act(|| Ok(fs::may_write_under(folder)))? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Whether files with this owner belong to a user other than root. In a user namespace, such as a rootless
/// container's, the files of the real root show as nobody's.
pub(super) fn is_other_user(uid: u32) -> bool {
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
    let needed = CapabilitySet::SETUID | CapabilitySet::SETGID;
    is_other_user(uid) && capabilities(None).is_ok_and(|held| held.effective.contains(needed))
}

#[derive(Debug, PartialEq, Eq)]
struct Credentials {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

/// Holds the thread's earlier credentials, and brings them back when it is dropped.
struct Switch(Credentials);

impl Credentials {
    fn assume(&self) -> rustix::io::Result<Switch> {
        let own = Self { uid: geteuid(), gid: getegid(), groups: getgroups()? };
        set_thread_groups(&self.groups)?;
        let switch = Switch(own);
        // The saved ids stay root's, for the way back. `exec` overwrites them, so no child has that way.
        set_thread_res_gid(self.gid, self.gid, switch.0.gid)?;
        set_thread_res_uid(self.uid, self.uid, switch.0.uid)?;
        Ok(switch)
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        let Credentials { uid, gid, groups } = &self.0;
        set_thread_res_uid(*uid, *uid, *uid)
            .and_then(|()| set_thread_res_gid(*gid, *gid, *gid))
            .and_then(|()| set_thread_groups(groups))
            .expect("a thread can go back to its saved ids");
    }
}
