//! Puts a draft on the disk. At any moment each file is whole, the old one or the new, or else [can be made so](super::in_place).

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use nix::unistd::geteuid;

use super::{Draft, Node, entry::Entry, in_place, writers::WriterLocks};
use crate::{
    Result, bail,
    host::{
        fs::{self, RenameObstacles, Staged},
        parallel,
    },
};

/// Does the jobs at once. The disk can then meet many syncs with one flush.
pub(super) fn in_parallel<J: Sync, T: Send>(jobs: &[J], work: impl Fn(&J) -> Result<T> + Sync) -> Result<Vec<T>> {
    const THREADS: usize = 16;
    parallel::map(jobs, THREADS, work).into_iter().collect()
}

/// Whether a file or folder takes the place of a symlink, or a folder that of a file, as only an undo asks. The old one is
/// removed first, so that nothing is written through it.
fn gives_way(entry: &Entry) -> bool {
    matches!(
        (&entry.old, &entry.new),
        (Node::Link { .. }, Node::File { .. } | Node::Dir { .. }) | (Node::File { .. }, Node::Dir { .. })
    )
}

fn remove_unchanged(path: &Path, old: &Node) -> Result<()> {
    if Node::read_no_follow(path)? != *old {
        bail!("{} is not what it was a moment ago", path.display());
    }
    fs::remove(path)
}

impl Draft {
    /// Returns the files that it left alone, because another program had written or locked them meanwhile.
    /// Every new version is on the disk before the first is swapped in, so a full disk changes no file.
    pub(super) fn write(&self, state: &Path) -> Result<BTreeSet<PathBuf>> {
        let changed: Vec<_> = self.changed().collect();
        for (path, entry) in &changed {
            if gives_way(entry) {
                entry.actor.act(|| remove_unchanged(path, &entry.old))?;
            }
            if let (Node::Absent | Node::Link { .. } | Node::File { .. }, Node::Dir { mode }) = (&entry.old, &entry.new)
            {
                entry.actor.act(|| fs::create_dir(path, mode | 0o700))?;
            }
        }
        let staged = in_parallel(&changed, |(path, entry)| match &entry.new {
            Node::File { content, mode } => entry.actor.act(|| {
                // A file only ever changes hands as a new copy, whatever other names it has been given.
                if RenameObstacles::of(path)?.need_overwrite() && !entry.changes_hands() {
                    return Ok(None);
                }
                Staged::write_as(state, path, content, Some(*mode), entry.owner).map(Some)
            }),
            Node::Link { target } => entry.actor.act(|| Staged::link(state, path, target, entry.owner).map(Some)),
            Node::Absent | Node::Dir { .. } => Ok(None),
        })?;
        let mut conflicts = BTreeSet::new();
        for (&(path, entry), staged) in changed.iter().zip(staged).rev() {
            if !self.swap(path, entry, staged, state)? {
                conflicts.insert(path.clone());
            }
        }
        let dirs: BTreeMap<_, _> = changed.iter().map(|(path, entry)| (fs::dir_of(path), &entry.actor)).collect();
        let dirs: Vec<_> = dirs.into_iter().collect();
        in_parallel(&dirs, |(dir, actor)| actor.act(|| if fs::is_dir(dir)? { fs::sync_dir(dir) } else { Ok(()) }))?;
        Ok(conflicts)
    }

    /// Puts one path's new version in place. Returns false if another program has written or locked it meanwhile.
    fn swap(&self, path: &Path, entry: &Entry, staged: Option<Staged>, state: &Path) -> Result<bool> {
        let actor = &entry.actor;
        let old = if gives_way(entry) { &Node::Absent } else { &entry.old };
        match (old, &entry.new) {
            (_, Node::Dir { mode }) => actor.act(|| {
                let Some(owner) = entry.owner else { return fs::set_dir_mode(path, *mode) };
                let found = entry.old_owner.filter(|_| matches!(old, Node::Dir { .. }));
                fs::hand_over_dir(path, found.map_or(geteuid().as_raw(), |found| found.uid), owner, *mode)
            })?,
            (Node::Dir { .. }, _) => {
                actor.act(|| fs::remove_dir(path))?;
                if let Some(staged) = staged {
                    return actor.act(|| staged.commit_new());
                }
            }
            (old, new) => {
                let is_held = self.held.contains_key(path);
                let locks = if is_held { None } else { WriterLocks::take(path, entry)? };
                if !is_held && locks.is_none() {
                    return Ok(false);
                }
                if actor.act(|| Node::read_no_follow(path))? != *old {
                    return Ok(false);
                }
                match (staged, new) {
                    (Some(staged), _) if *old == Node::Absent => return actor.act(|| staged.commit_new()),
                    (Some(staged), _) => actor.act(|| staged.commit())?,
                    (None, Node::Absent) => actor.act(|| fs::remove(path))?,
                    (None, _) => in_place::write(path, entry, state)?,
                }
            }
        }
        Ok(true)
    }
}
