//! Who a file belongs to. An owner is only ever changed through a descriptor, and never through a symlink.

use std::{
    fs::{Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::Path,
};

use rustix::{
    fs::{AtFlags, Gid, OFlags, Uid, chownat},
    io::Errno,
    process::geteuid,
};
use serde::{Deserialize, Serialize};

use super::{attempt, entries_of, is_in_group, open, open_dir, resolve::EntryAt, unless_missing};
use crate::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    pub fn of(found: &Metadata) -> Self {
        Self { uid: found.uid(), gid: found.gid() }
    }

    /// Returns the owner of the last name of `path`, even if that is a symlink. `None` if nothing is there.
    pub fn at(path: &Path) -> Result<Option<Self>> {
        attempt("look at", "a look-up", path, || {
            let look = || match super::read_link(path) {
                Some(_) => EntryAt::at(path)?.open(OFlags::PATH, 0)?.metadata(),
                None => open(path, OFlags::PATH)?.metadata(),
            };
            Ok(unless_missing(look())?.as_ref().map(Self::of))
        })
    }

    /// Whether this thread could give a file of its own to this owner.
    pub fn is_within_rights(self) -> bool {
        geteuid().is_root() || self.uid == geteuid().as_raw() && is_in_group(self.gid)
    }

    pub(super) fn take(self, entry: &EntryAt) -> Result<(), Errno> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        chownat(&entry.dir, &entry.name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)
    }
}

/// Gives a directory of the user `from` a new owner and a mode. It fails if another user's has taken its place.
pub fn hand_over_dir(path: &Path, from: u32, to: Owner, mode: u32) -> Result<()> {
    attempt("give away", "a change of owner", path, || {
        let dir = open_dir(path)?;
        if dir.metadata()?.uid() != from {
            return Err(io::Error::other("it is not the folder that it was a moment ago"));
        }
        fchown(&dir, Some(to.uid), Some(to.gid))?;
        dir.set_permissions(Permissions::from_mode(mode))
    })
}

/// Gives away the last name of `path` alone. It fails if that is not the caller's.
pub fn give_own(path: &Path, owner: Owner) -> Result<()> {
    attempt("give away", "a change of owner", path, || {
        let opened = EntryAt::at(path)?.open(OFlags::PATH, 0)?;
        if opened.metadata()?.uid() != geteuid().as_raw() {
            return Err(io::Error::other("another user has replaced it"));
        }
        let (uid, gid) = (Uid::from_raw(owner.uid), Gid::from_raw(owner.gid));
        Ok(chownat(&opened, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH)?)
    })
}

/// Gives away a file, or a directory with all that it holds, which the caller has just made. Each directory goes after
/// its entries, so the new owner cannot add any.
pub fn give_tree(path: &Path, owner: Owner) -> Result<()> {
    give_entry(&attempt("give away", "a change of owner", path, || EntryAt::at(path))?, path, owner)
}

fn give_entry(entry: &EntryAt, path: &Path, owner: Owner) -> Result<()> {
    let give = |call: &dyn Fn() -> io::Result<()>| attempt("give away", "a change of owner", path, call);
    let opened = attempt("give away", "a change of owner", path, || {
        let found = entry.open(OFlags::PATH, 0)?.metadata()?;
        if found.uid() != geteuid().as_raw() && Owner::of(&found) != owner {
            return Err(io::Error::other("another user has replaced it"));
        }
        if !found.is_dir() {
            return Ok(None);
        }
        let dir = entry.open(OFlags::RDONLY | OFlags::DIRECTORY, 0)?;
        Ok(Some((entries_of(&dir)?, dir)))
    })?;
    let Some((names, dir)) = opened else { return give(&|| Ok(owner.take(entry)?)) };
    let mut child = EntryAt { dir: dir.into(), name: Default::default() };
    for (name, _) in names {
        child.name = name;
        give_entry(&child, &path.join(&child.name), owner)?;
    }
    give(&|| fchown(&child.dir, Some(owner.uid), Some(owner.gid)))
}
