//! Finds files by a pattern. The `glob` crate only matches the names: its own walk panics on one that is not UTF-8.

use std::{
    collections::{BTreeSet, VecDeque},
    path::{Path, PathBuf},
};

use glob::{MatchOptions, Pattern};

use super::{canonical, is_dir, is_file, is_visible, list_with_types};
use crate::{Error, Result};

#[derive(Default)]
pub struct Matches {
    pub files: BTreeSet<PathBuf>,
    /// For each directory that could not be listed, and may hold more.
    pub errors: Vec<Error>,
}

/// The regular files that `pattern` matches from `base`. `**` stands for any number of directories. A wildcard matches
/// a leading dot only if `hidden` is set.
pub fn glob(base: &Path, pattern: &str, hidden: bool) -> Result<Matches> {
    let options = MatchOptions { require_literal_leading_dot: !hidden, ..MatchOptions::new() };
    let mut found = Matches { files: [base.to_owned()].into(), errors: Vec::new() };
    for part in Path::new(pattern) {
        let part = part.to_string_lossy();
        let wanted = Pattern::new(&part).map_err(|error| Error::new(error.msg))?;
        let matches =
            |path: &PathBuf| wanted.matches_with(&path.file_name().unwrap_or_default().to_string_lossy(), options);
        let mut dirs: VecDeque<_> = std::mem::take(&mut found.files).into_iter().collect();
        // Symlinks may lead in a circle.
        let mut visited = BTreeSet::new();
        while let Some(dir) = dirs.pop_front() {
            if !part.contains(['*', '?', '[']) {
                found.files.extend(Some(dir.join(&*part)).filter(|path| is_visible(path)));
            } else if part != "**" || visited.insert(canonical(&dir)) {
                let entries = list_with_types(&dir).map_err(|error| found.errors.push(error)).unwrap_or_default();
                let entries = entries.into_iter().filter(|(path, _)| matches(path));
                if part == "**" {
                    let inner = entries.filter(|(path, kind)| !kind.is_file() && is_dir(path) == Ok(true));
                    dirs.extend(inner.map(|(path, _)| path));
                    found.files.insert(dir);
                } else {
                    found.files.extend(entries.map(|(path, _)| path));
                }
            }
        }
    }
    found.files.retain(|path| is_file(path).map_err(|error| found.errors.push(error)) == Ok(true));
    Ok(found)
}
