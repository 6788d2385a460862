//! The mount table, which answers without touching any disk.

use std::path::{Path, PathBuf};

use crate::{Result, bail, error::Doing};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    pub point: PathBuf,
    /// The folder of the file system that appears at `point`; not `/` for a bind mount.
    pub root: PathBuf,
    /// `ext4`, `nfs4`, `fuse.sshfs` and so on.
    pub kind: String,
    pub source: String,
    /// The mount's own options, then its file system's.
    pub options: Vec<String>,
}

impl Mount {
    pub fn has(&self, option: &str) -> bool {
        self.options.iter().any(|given| given == option)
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
    let table = std::fs::read(TABLE).doing(|| format!("cannot read {TABLE}"))?;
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

/// Reads the format of `/proc/PID/mountinfo`, in proc(5).
pub fn parse(table: &str) -> Vec<Mount> {
    let unescape =
        |field: &str| field.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n").replace(r"\134", "\\");
    let mount = |line: &str| {
        let (mount, file_system) = line.split_once(" - ")?;
        let [_, _, _, root, point, options, ..] = mount.split(' ').collect::<Vec<_>>()[..] else { return None };
        let [kind, source, more, ..] = file_system.split(' ').collect::<Vec<_>>()[..] else { return None };
        Some(Mount {
            point: unescape(point).into(),
            root: unescape(root).into(),
            kind: kind.into(),
            source: unescape(source),
            options: options.split(',').chain(more.split(',')).map(str::to_owned).collect(),
        })
    };
    table.lines().filter_map(mount).collect()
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
