//! Where the sandbox keeps its own files, as seen from inside.

use std::path::{Path, PathBuf};

/// `/dev` is made from nothing, so this directory hides nobody's files.
pub(super) const STORE: &str = "/dev/.sandbox";
/// A copy of this binary that every user may run.
pub const BINARY: &str = "/dev/.sandbox/preflight";

/// Whether this process is in a sandbox. Code that would harm a real machine must ask first.
pub fn is_inside() -> bool {
    Path::new(BINARY).exists()
}

/// Whether another process is in a sandbox.
pub fn holds(pid: i32) -> bool {
    Path::new(&format!("/proc/{pid}/root{BINARY}")).exists()
}

/// Returns where the absolute `path` is found in the tree at `root`.
pub(super) fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path)).components().collect()
}
