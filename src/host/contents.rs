//! A record of the files that were installed in a directory, by which a later check sees that one is missing or
//! altered.

use std::{
    collections::BTreeMap,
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
