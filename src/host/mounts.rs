//! The mount table, which answers without touching any disk.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use procfs::process::MountInfo;

use crate::{Result, bail, error::ErrorContext};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    pub point: PathBuf,
    /// The directory of the file system that appears at `point`; not `/` for a bind mount.
    pub root: PathBuf,
    /// `ext4`, `nfs4`, `fuse.sshfs` and so on.
    pub kind: String,
    pub source: String,
    /// The names of the mount's own options, and of its file system's.
    options: BTreeSet<String>,
}

impl Mount {
    pub fn has(&self, option: &str) -> bool {
        self.options.contains(option)
    }
}

impl std::fmt::Display for Mount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({} at {})", self.kind, self.source, self.point.display())
    }
}

/// This process's mounts, in the order they were made.
pub fn all() -> Result<Vec<Mount>> {
    const TABLE: &str = "/proc/self/mountinfo";
    let table = std::fs::read(TABLE).context(|| format!("cannot read {TABLE}"))?;
    let mounts = parse(&String::from_utf8_lossy(&table));
    if mounts.is_empty() {
        bail!("{TABLE} lists no mount, not even /proc itself");
    }
    Ok(mounts)
}

/// The mount that holds `path`, judged by its spelling alone.
pub fn holding<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    mounts.iter().filter(|mount| path.starts_with(&mount.point)).max_by_key(|mount| mount.point.as_os_str().len())
}

/// Reads the format of `/proc/PID/mountinfo`, in proc(5). procfs leaves the kernel's escapes in, and would refuse
/// the whole table for one odd line.
pub fn parse(table: &str) -> Vec<Mount> {
    let unescape =
        |field: &str| field.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n").replace(r"\134", "\\");
    let mount = |info: MountInfo| Mount {
        point: unescape(&info.mount_point.to_string_lossy()).into(),
        root: unescape(&info.root).into(),
        kind: info.fs_type,
        source: unescape(info.mount_source.as_deref().unwrap_or("none")),
        options: info.mount_options.into_keys().chain(info.super_options.into_keys()).collect(),
    };
    table.lines().filter_map(|line| MountInfo::from_line(line).ok()).map(mount).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_and_latest_mount_holds_a_path() {
        let mounts = parse(
            "1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n\
             2 1 0:9 / /my\\040data rw - tmpfs none rw\n\
             3 2 0:7 / /my\\040data rw,noexec - nfs4 files:/data rw,hard\n",
        );
        let found = holding(&mounts, Path::new("/my data/repo")).unwrap();
        assert_eq!((found.kind.as_str(), found.has("noexec"), found.has("hard")), ("nfs4", true, true));
        assert_eq!(holding(&mounts, Path::new("/my database")).unwrap().kind, "ext4");
    }
}
