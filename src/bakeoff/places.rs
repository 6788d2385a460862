//! Where a file is, however its path is spelled, and where a receipt's files are now.

use std::{
    collections::HashMap,
    path::{Component, Path, PathBuf},
};

use super::receipts::Receipt;
use crate::host::fs;

/// How many folders above a receipt its run may have been started, if the receipt does not say.
const MAX_LEVELS: usize = 3;

/// The real path of each folder that has been looked up.
#[derive(Default)]
pub struct Places(HashMap<PathBuf, PathBuf>);

impl Places {
    /// Returns one path for all the spellings of a file's folder.
    pub fn of(&mut self, file: &Path) -> PathBuf {
        self.dir_of(file).join(file.file_name().unwrap_or_default())
    }

    pub fn dir_of(&mut self, file: &Path) -> &Path {
        let dir = fs::dir_of(file);
        if !self.0.contains_key(dir) {
            self.0.insert(dir.into(), fs::canonical(dir));
        }
        &self.0[dir]
    }

    /// Returns the places where a file that `receipt` names may be now, the likeliest first. Its folder may have been
    /// moved, or copied from another machine.
    pub fn now(&mut self, receipt: &Receipt, recorded: &Path) -> Vec<PathBuf> {
        let here = self.dir_of(&receipt.path);
        let whole = without_dots(&receipt.paths.dir.join(recorded));
        let mut places = Vec::new();
        match &receipt.paths.receipt {
            Some(original) => places.extend(moved(&whole, fs::dir_of(&without_dots(original)), here)),
            None if whole.is_relative() => {
                places.extend(here.ancestors().take(MAX_LEVELS + 1).map(|dir| without_dots(&dir.join(recorded))))
            }
            None => {}
        }
        let beside = recorded.file_name().map(|name| here.join(name));
        if whole.is_absolute() {
            places.push(self.of(&whole));
        }
        places.extend(beside);
        places
    }
}

/// Returns the path that lies from the folder `to` as `path` does from the folder `from`.
fn moved(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    from.ancestors().zip(to.ancestors()).find_map(|(from, to)| Some(to.join(path.strip_prefix(from).ok()?)))
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir if plain.file_name().is_some() => drop(plain.pop()),
            Component::CurDir => {}
            other => plain.push(other),
        }
    }
    plain
}
