//! Removes files and directories, and counts the space that this frees.

use std::{collections::HashMap, os::unix::fs::MetadataExt, path::Path};

use super::fs;
use crate::Result;

#[derive(Default)]
pub struct Sweep {
    /// It only counts.
    pub is_dry_run: bool,
    /// The sizes of the files that have lost their last name.
    pub freed_bytes: u64,
    /// For each file that has lost some of its hard links, by device and inode, how many it has left.
    links_left: HashMap<(u64, u64), u64>,
}

impl Sweep {
    pub fn new(is_dry_run: bool) -> Self {
        Self { is_dry_run, ..Self::default() }
    }

    /// Removes a file, or a directory with all that it holds. It follows no symlink.
    pub fn remove(&mut self, path: &Path) -> Result<()> {
        self.count(path);
        if self.is_dry_run { Ok(()) } else { fs::remove_tree(path) }
    }

    /// Counts what is about to be removed. What cannot be looked at counts for nothing.
    pub fn count(&mut self, path: &Path) {
        if fs::read_link(path).is_some() {
            return;
        }
        let Ok(Some(found)) = fs::metadata(path) else { return };
        if found.is_dir() {
            return fs::list(path).unwrap_or_default().iter().for_each(|inner| self.count(inner));
        }
        let file = (found.dev(), found.ino());
        match self.links_left.remove(&file).unwrap_or(found.nlink()) {
            0 | 1 => self.freed_bytes += found.len(),
            links => drop(self.links_left.insert(file, links - 1)),
        }
    }
}
