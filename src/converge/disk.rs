//! Which paths changed in the sandbox between two snapshots. The overlay is the witness, not preflight's journal.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use crate::{
    Result,
    host::sandbox::{self, WrittenPath},
};

/// Each path that has been written so far.
pub struct DiskSnapshot(BTreeMap<PathBuf, WrittenPath>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PathChange {
    Created,
    /// Even with the same bytes.
    Wrote,
    Removed,
}

pub type PathChanges = BTreeMap<PathBuf, PathChange>;

impl DiskSnapshot {
    pub fn now() -> Result<Self> {
        sandbox::written().map(Self)
    }

    pub fn since(&self, earlier: &Self) -> PathChanges {
        let change_of = |path: &PathBuf| {
            let (then, now) = (earlier.0.get(path), self.0.get(path));
            if then == now {
                return None;
            }
            let at_first = then.or(now)?.existed_at_first;
            let exists = |state: Option<&WrittenPath>| state.map_or(at_first, |state| state.version.is_some());
            let how = match (exists(then), exists(now)) {
                (false, false) => return None,
                (false, true) => PathChange::Created,
                (true, true) => PathChange::Wrote,
                (true, false) => PathChange::Removed,
            };
            Some((path.clone(), how))
        };
        earlier.0.keys().chain(self.0.keys()).filter_map(change_of).collect()
    }
}

/// The changes that merely checking makes, such as to a server's log or a type checker's cache.
pub struct CheckSideEffects {
    paths: BTreeSet<PathBuf>,
    /// The directories in which it makes entries, whose names may differ each time.
    dirs: BTreeSet<PathBuf>,
}

impl CheckSideEffects {
    pub fn of(check: &PathChanges) -> Self {
        let made = check.iter().filter(|(_, how)| **how == PathChange::Created);
        let dirs = made.filter_map(|(path, _)| Some(outermost(check, path).parent()?.to_owned()));
        Self { paths: check.keys().cloned().collect(), dirs: dirs.collect() }
    }

    pub fn leave_out(&self, changes: &PathChanges) -> PathChanges {
        let is_noise = |path: &Path, how: PathChange| {
            let is_in_noisy_dir = outermost(changes, path).parent().is_some_and(|dir| self.dirs.contains(dir));
            self.paths.contains(path) || how != PathChange::Wrote && is_in_noisy_dir
        };
        changes.iter().filter(|(path, how)| !is_noise(path, **how)).map(|(path, how)| (path.clone(), *how)).collect()
    }
}

/// Returns the topmost directory that was created or removed along with `path`, or else `path`.
fn outermost<'a>(changes: &PathChanges, path: &'a Path) -> &'a Path {
    path.ancestors().take_while(|dir| changes.get(*dir) == changes.get(path)).last().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::{PathChange::*, *};

    #[test]
    fn noise_is_the_same_paths_and_new_names_in_the_same_dirs() {
        let changes =
            |all: &[(&str, PathChange)]| all.iter().map(|(path, how)| (path.into(), *how)).collect::<PathChanges>();
        let noise =
            CheckSideEffects::of(&changes(&[("/h/log", Wrote), ("/t/run1", Created), ("/t/run1/out", Created)]));
        let real = [("/h/new", Created), ("/t/old", Wrote), ("/t/deep/new", Created)];
        let more = [("/h/log", Wrote), ("/t/run2", Created), ("/t/run2/out", Created), ("/t/run1", Removed)];
        assert_eq!(noise.leave_out(&changes(&[&real[..], &more].concat())), changes(&real));
    }
}
