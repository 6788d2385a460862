//! Sums up the folders in which too many paths change for anybody to read their diffs.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use itertools::Itertools;

use crate::{change::FileDiff, text};

/// The most changed paths below one folder that are listed one by one.
const MAX_LISTED: usize = 50;

/// Returns the same changes, with one entry in the place of all those at and below each crowded folder.
pub fn summed_up(files: &[FileDiff]) -> Vec<FileDiff> {
    if files.len() <= MAX_LISTED {
        return files.to_vec();
    }
    let crowded = crowded(files);
    let folder_of = |file: &FileDiff| file.path.ancestors().filter_map(|dir| crowded.get(dir).copied()).last();
    let mut groups = files.iter().filter_map(|file| Some((folder_of(file)?, file))).into_group_map();
    let entry = |file: &FileDiff| match folder_of(file) {
        None => Some(file.clone()),
        Some(dir) => Some(FileDiff { path: dir.into(), summary: summary(&groups.remove(dir)?), diff: String::new() }),
    };
    files.iter().filter_map(entry).collect()
}

/// Finds the deepest folders with too many changes. A folder that comes or goes whole takes in those that it holds.
fn crowded(files: &[FileDiff]) -> BTreeSet<&Path> {
    let changed: BTreeSet<_> = files.iter().map(|file| file.path.as_path()).collect();
    let mut counts = BTreeMap::<&Path, usize>::new();
    for dir in changed.iter().flat_map(|path| path.ancestors().skip(1)).filter(|dir| dir.parent().is_some()) {
        *counts.entry(dir).or_default() += 1;
    }
    let mut crowded = BTreeSet::new();
    for dir in counts.keys().copied().sorted_by_key(|dir| Reverse(dir.components().count())).collect_vec() {
        let count = counts[dir];
        if count > MAX_LISTED {
            crowded.extend(dir.ancestors().take_while(|above| *above == dir || changed.contains(above)));
            for above in dir.ancestors().skip(1) {
                counts.entry(above).and_modify(|left| *left -= count);
            }
        }
    }
    crowded
}

fn summary(files: &[&FileDiff]) -> String {
    let count = |start| files.iter().filter(|file| file.summary.starts_with(start)).count();
    let (new, removed) = (count("new "), count("removed"));
    let kinds = [(new, "new"), (files.len() - new - removed, "changed"), (removed, "removed")];
    let kinds = kinds.iter().filter(|(count, _)| *count > 0).map(|(count, kind)| format!("{count} {kind}"));
    format!("{}: {}; -v shows each", text::count(files.len(), "path"), text::list(kinds))
}
