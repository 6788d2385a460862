//! What has been written inside a sandbox, read from the overlays' upper layers.

use std::{
    collections::BTreeMap,
    fs::{self, Metadata},
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use super::paths::{STORE, under};
use crate::{Result, error::ErrorContext};

/// Identifies one version of a path. A file's changes with every write, even of the same bytes. A directory's changes
/// only with its mode or owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
    pub existed_at_first: bool,
}

pub(super) fn layer(store: &Path, index: usize) -> PathBuf {
    store.join("layers").join(index.to_string())
}

fn points_file() -> PathBuf {
    Path::new(STORE).join("layers/points.json")
}

/// Records the mount point of each layer, for [`written`].
pub(super) fn record_points(points: &[PathBuf]) -> Result<()> {
    let failed = || "cannot list the copy's mounts";
    fs::write(points_file(), serde_json::to_vec(points).context(failed)?).context(failed)
}

/// Every path written or removed so far in the sandbox that this process is in. A removed directory is one entry, and a
/// directory is not listed merely because its entries changed.
pub fn written() -> Result<BTreeMap<PathBuf, WrittenPath>> {
    let mut all = BTreeMap::new();
    for (index, point) in points()?.iter().enumerate() {
        let layer = layer(Path::new(STORE), index);
        let (lower, upper) = (layer.join("lower"), layer.join("upper"));
        for entry in WalkDir::new(&upper).into_iter().flatten() {
            let (Ok(found), Ok(rest)) = (fs::symlink_metadata(entry.path()), entry.path().strip_prefix(&upper)) else {
                continue;
            };
            let (path, original) = (under(point, rest), under(&lower, rest));
            let before = fs::symlink_metadata(&original).ok().map(|before| PathVersion::of(&before));
            let is_whiteout = found.file_type().is_char_device() && found.rdev() == 0;
            let version = (!is_whiteout).then(|| PathVersion::of(&found));
            if found.is_dir() {
                // A directory that was removed and made again hides its old entries without a whiteout for each.
                for old in fs::read_dir(&original).into_iter().flatten().flatten() {
                    let current = path.join(old.file_name());
                    if fs::symlink_metadata(&current).is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
                        all.insert(current, WrittenPath { version: None, existed_at_first: true });
                    }
                }
                if version == before {
                    // This layer may cover a mount point that an earlier one listed.
                    all.remove(&path);
                    continue;
                }
            }
            all.insert(path, WrittenPath { version, existed_at_first: before.is_some() });
        }
    }
    Ok(all)
}

/// The mount points of the file systems that have been written to so far, in the sandbox that this process is in.
pub fn written_mounts() -> Result<Vec<PathBuf>> {
    let upper = |index| layer(Path::new(STORE), index).join("upper");
    let is_written = |index| fs::read_dir(upper(index)).is_ok_and(|mut entries| entries.next().is_some());
    Ok(points()?.into_iter().enumerate().filter(|(index, _)| is_written(*index)).map(|(_, point)| point).collect())
}

fn points() -> Result<Vec<PathBuf>> {
    let failed = || "cannot tell what was written in the throwaway copy";
    serde_json::from_slice(&fs::read(points_file()).context(failed)?).context(failed)
}
