//! All that is on a scratch machine, to compare before and after.

use std::{collections::BTreeMap, fs, os::unix::fs::MetadataExt, path::PathBuf};

use super::Machine;

pub type Picture = BTreeMap<PathBuf, String>;

impl Machine {
    /// Each path's mode, owner and content, without preflight's own state.
    pub fn picture(&self) -> Picture {
        let state = self.path("~/.local/state/preflight");
        let mut picture = self.walk(|path, found| {
            let content = if found.is_file() { fs::read(path).unwrap_or_default() } else { Vec::new() };
            format!("{:o} {} {:?} {}", found.mode(), found.uid(), fs::read_link(path).ok(), content.escape_ascii())
        });
        picture.retain(|path, _| {
            !(path.starts_with(&state) || state.starts_with(path) && path.starts_with(self.path("~/.local")))
        });
        picture
    }

    /// Changes with any write of any file, even of the same bytes. Remembered rehearsals are left out.
    pub fn stamps(&self) -> Picture {
        let proofs = self.path("~/.local/state/preflight/proofs");
        let mut stamps = self.walk(|_, found| {
            if found.is_dir() {
                String::new()
            } else {
                format!("{} {}.{}", found.ino(), found.ctime(), found.ctime_nsec())
            }
        });

        stamps.retain(|path, _| {
            !(path.starts_with(&proofs) || proofs.starts_with(path) && path.starts_with(self.path("~/.local")))
        });
        stamps
    }

    fn walk(&self, describe: impl Fn(&PathBuf, &fs::Metadata) -> String) -> Picture {
        let entries = walkdir::WalkDir::new(self.root()).into_iter().flatten();
        let paths =
            entries.filter_map(|entry| Some((entry.path().to_owned(), fs::symlink_metadata(entry.path()).ok()?)));
        paths.map(|(path, found)| (path.clone(), describe(&path, &found))).collect()
    }
}

#[track_caller]
pub fn assert_same(before: &Picture, after: &Picture, when: &str) {
    let moved: Vec<_> =
        before.keys().chain(after.keys()).filter(|path| before.get(*path) != after.get(*path)).collect();
    let first = moved.first().map(|path| (before.get(*path), after.get(*path)));
    assert!(moved.is_empty(), "{when}, these changed: {moved:#?}\nthe first from and to: {first:#?}");
}
