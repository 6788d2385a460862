//! Where a file is, however its path is spelled, and where a receipt's files are now.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use super::receipts::Receipt;
use crate::{
    diagnose::listing::{is_plain, run_name},
    host::fs,
};

/// How many folders above a receipt its run may have been started, if the receipt does not say.
const MAX_LEVELS: usize = 3;

/// A file, or a run, by its folder and its name.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Place {
    /// The same for all spellings of a folder's path.
    folder: usize,
    name: OsString,
}

impl Place {
    /// Returns what all the files of a run have in common. Those with plain names, such as `receipt.json` and
    /// `out.jsonl`, have only their folder.
    pub fn run(&self) -> Self {
        let name = run_name(Path::new(&self.name));
        Self { folder: self.folder, name: if is_plain(name) { "" } else { name }.into() }
    }

    /// A folder of traces may have been compressed since its receipts were written.
    pub fn uncompressed(self) -> Self {
        match self.name.as_bytes().strip_suffix(b".gz") {
            Some(name) => Self { folder: self.folder, name: OsStr::from_bytes(name).into() },
            None => self,
        }
    }
}

/// The folders that have been looked up.
#[derive(Default)]
pub struct Places {
    by_spelling: HashMap<OsString, usize>,
    real_paths: Vec<PathBuf>,
}

impl Places {
    pub fn of(&mut self, file: &Path) -> Place {
        Place { folder: self.folder(fs::dir_of(file)), name: file.file_name().unwrap_or_default().into() }
    }

    fn folder(&mut self, dir: &Path) -> usize {
        if let Some(&known) = self.by_spelling.get(dir.as_os_str()) {
            return known;
        }
        let real = fs::canonical(dir);
        let folder = *self.by_spelling.entry(real.clone().into()).or_insert(self.real_paths.len());
        if folder == self.real_paths.len() {
            self.real_paths.push(real);
        }
        self.by_spelling.insert(dir.into(), folder);
        folder
    }

    /// Returns the way from the folder of `outer` down to that of `inner`, if there is one.
    pub fn below(&self, outer: &Place, inner: &Place) -> Option<&Path> {
        self.real_paths[inner.folder].strip_prefix(&self.real_paths[outer.folder]).ok()
    }

    /// Returns the places where a file that `receipt` names may be now, the likeliest first. Its folder may have been
    /// moved, or copied from another machine.
    pub fn now(&mut self, receipt: &Receipt, recorded: &Path) -> Vec<Place> {
        let own = self.of(&receipt.path);
        let beside = Place { name: recorded.file_name().unwrap_or_default().into(), ..own };
        let original_dir = receipt.paths.receipt.as_deref().map(fs::dir_of);
        if original_dir.is_some_and(|dir| dir.as_os_str() == fs::dir_of(recorded).as_os_str()) {
            return vec![beside];
        }
        let here = &self.real_paths[beside.folder];
        let whole = without_dots(&receipt.paths.dir.join(recorded));
        let mut paths = Vec::new();
        match original_dir {
            Some(dir) => paths.extend(moved(&whole, &without_dots(dir), here)),
            None if whole.is_relative() => {
                paths.extend(here.ancestors().take(MAX_LEVELS + 1).map(|dir| without_dots(&dir.join(recorded))))
            }
            None => {}
        }
        if whole.is_absolute() {
            paths.push(whole);
        }
        paths.iter().map(|path| self.of(path)).chain([beside]).collect()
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
