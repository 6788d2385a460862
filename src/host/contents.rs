//! A record of the files that were installed in a directory, by which a later check sees that one is missing or
//! altered.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::{download::sha256_of, fs, stored};
use crate::{Result, error::ErrorContext};

const FORMAT: u32 = 1;

/// The record's name, in the directory that it describes.
pub const RECORD: &str = ".preflight-contents";

#[derive(Serialize, Deserialize)]
struct Contents {
    /// By path from the directory: the size, the time of the last write in seconds, and the sha256.
    files: BTreeMap<String, (u64, i64, String)>,
}

/// Records the regular files that are in `dir` now.
pub fn record(dir: &Path) -> Result<()> {
    let mut files = BTreeMap::new();
    for entry in WalkDir::new(dir) {
        let entry = entry.context(|| format!("cannot list {}", dir.display()))?;
        let name = entry.path().strip_prefix(dir).ok().and_then(Path::to_str).filter(|name| *name != RECORD);
        if let Some(name) = name
            && entry.file_type().is_file()
            && let Some(found) = fs::metadata(entry.path())?
        {
            files.insert(name.to_owned(), (found.len(), found.mtime(), sha256_of(entry.path())?));
        }
    }
    fs::remove(&dir.join(RECORD))?;
    fs::replace(&dir.join(RECORD), &stored::encode(&Contents { files }, FORMAT), Some(0o644))
}

/// The recorded files that are missing or altered. A file is hashed only if its time has changed, as a copy's does.
/// Empty if there is no record.
pub fn changed(dir: &Path) -> Result<Vec<PathBuf>> {
    let Some(Contents { files }) = stored::read(&dir.join(RECORD), FORMAT)? else { return Ok(Vec::new()) };
    let mut changed = Vec::new();
    for (name, (size, time, sha256)) in files {
        let path = dir.join(name);
        let is_same = match fs::metadata(&path)? {
            Some(found) if found.is_file() && found.len() == size => {
                found.mtime() == time || sha256_of(&path)? == sha256
            }
            _ => false,
        };
        if !is_same {
            changed.push(path);
        }
    }
    Ok(changed)
}

/// Lists what must change hands for `owner` to have all that was installed in `dir`, each directory after its entries.
/// Files that were added since are left out, and so are the paths in `kept`.
///
/// Returns `None` unless all of it is the caller's, has no second name, and lies where nobody else may write. Anybody
/// else could have put another file under a recorded name.
pub fn to_give(dir: &Path, owner: fs::Owner, kept: &[PathBuf]) -> Result<Option<Vec<PathBuf>>> {
    let caller = nix::unistd::geteuid().as_raw();
    let is_callers = |found: &Metadata| found.uid() == caller && (!found.is_dir() || found.mode() & 0o022 == 0);
    if !is_callers(&fs::stat(dir)?) {
        return Ok(None);
    }
    let Some(Contents { files }) = stored::read(&dir.join(RECORD), FORMAT)? else { return Ok(None) };
    let recorded: BTreeSet<_> = files.keys().flat_map(|name| Path::new(name).ancestors()).collect();
    let mut paths = Vec::new();
    let mut entries = WalkDir::new(dir).into_iter();
    while let Some(entry) = entries.next() {
        let entry = entry.context(|| format!("cannot list {}", dir.display()))?;
        let name = entry.path().strip_prefix(dir).unwrap_or(entry.path());
        let is_recorded = recorded.contains(name) || name.to_string_lossy().starts_with(".preflight-");
        let is_kept = entry.depth() > 0 && kept.iter().any(|path| path == entry.path());
        // The record lists no symlinks.
        if entry.file_type().is_symlink() {
            if !is_kept && fs::Owner::at(entry.path())?.is_some_and(|found| found.uid == caller) {
                paths.push(entry.into_path());
            }
            continue;
        }
        let found = fs::stat(entry.path())?;
        if !is_callers(&found) || found.is_file() && found.nlink() > 1 {
            if is_recorded && !is_kept && fs::Owner::of(&found) != owner {
                return Ok(None);
            } else if found.is_dir() {
                entries.skip_current_dir();
            }
            continue;
        }
        // The record lists no directories that hold no file.
        let may_be_installed = found.is_dir() && found.mode() & 0o777 == 0o755;
        if !is_kept && (is_recorded || may_be_installed) {
            paths.push(entry.into_path());
        }
    }
    paths.reverse();
    Ok(Some(paths))
}
