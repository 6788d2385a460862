//! What has been written inside a sandbox, read from the overlays' upper layers.

use std::{
    collections::BTreeMap,
    fs::{self, Metadata},
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::paths::{STORE, under};
use crate::{Result, error::Doing};

/// Identifies one version of a path. A file's changes with every write, even of the same bytes. A folder's changes only
/// with its mode or owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathVersion {
    mode: u32,
    owner: (u32, u32),
    /// Inode, length, and the time of the last change.
    content: Option<(u64, u64, i64, i64)>,
}

impl PathVersion {
    fn of(found: &Metadata) -> Self {
        let content = (!found.is_dir()).then(|| (found.ino(), found.len(), found.ctime(), found.ctime_nsec()));
        Self { mode: found.mode(), owner: (found.uid(), found.gid()), content }
    }
}

/// A path that was written or removed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WrittenPath {
    /// `None` if it was removed.
    pub version: Option<PathVersion>,
    /// Where it can be read as it was found, if it was there.
    pub original: PathBuf,
}

impl WrittenPath {
    /// Whether it is a folder that the overlay copied up only because its entries changed.
    fn is_unchanged_dir(&self) -> bool {
        let original = fs::symlink_metadata(&self.original);
        original.is_ok_and(|original| original.is_dir() && self.version == Some(PathVersion::of(&original)))
    }
}

#[derive(Serialize, Deserialize)]
struct LayerIndex {
    /// The mount point of each layer.
    points: Vec<PathBuf>,
    /// What building the copy wrote.
    baseline: BTreeMap<PathBuf, Option<PathVersion>>,
}

pub(super) fn layer(store: &Path, index: usize) -> PathBuf {
    store.join("layers").join(index.to_string())
}

fn manifest_path() -> PathBuf {
    Path::new(STORE).join("layers/manifest.json")
}

pub(super) fn record_baseline(points: Vec<PathBuf>) -> Result<()> {
    let baseline = scan(&points).into_iter().map(|(path, written)| (path, written.version)).collect();
    let manifest = serde_json::to_vec(&LayerIndex { points, baseline }).doing(|| "cannot list the copy's mounts")?;
    fs::write(manifest_path(), manifest).doing(|| "cannot list the copy's mounts")
}

/// Every path written or removed so far in the sandbox that this process is in. A removed folder is one entry, and a
/// folder is not listed merely because its entries changed.
pub fn written() -> Result<BTreeMap<PathBuf, WrittenPath>> {
    let failed = || "cannot tell what was written in the throwaway copy";
    let manifest: LayerIndex = serde_json::from_slice(&fs::read(manifest_path()).doing(failed)?).doing(failed)?;
    let mut all = scan(&manifest.points);
    all.retain(|path, written| manifest.baseline.get(path) != Some(&written.version) && !written.is_unchanged_dir());
    Ok(all)
}

fn scan(points: &[PathBuf]) -> BTreeMap<PathBuf, WrittenPath> {
    let mut all = BTreeMap::new();
    for (index, point) in points.iter().enumerate() {
        let layer = layer(Path::new(STORE), index);
        let (lower, upper) = (layer.join("lower"), layer.join("upper"));
        for entry in WalkDir::new(&upper).into_iter().flatten() {
            let (Ok(found), Ok(rest)) = (fs::symlink_metadata(entry.path()), entry.path().strip_prefix(&upper)) else {
                continue;
            };
            let (path, original) = (under(point, rest), under(&lower, rest));
            // A folder that was removed and made again hides its old entries without a mark for each.
            if found.is_dir() {
                let old = fs::read_dir(&original).into_iter().flatten().flatten();
                for old in old {
                    let current = path.join(old.file_name());
                    if fs::symlink_metadata(&current).is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
                        all.insert(current, WrittenPath { version: None, original: old.path() });
                    }
                }
            }
            let is_whiteout = found.file_type().is_char_device() && found.rdev() == 0;
            let version = (!is_whiteout).then(|| PathVersion::of(&found));
            all.insert(path, WrittenPath { version, original });
        }
    }
    all
}
