//! The file systems that a run writes to.

pub mod exec;
pub mod latency;
pub mod shared;
pub mod space;

use std::{
    fs::File,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::{
    libc,
    unistd::{AccessFlags, access},
};

use super::{Cache, Context};
use crate::{Result, host::fs};

/// One writable directory on each file system that holds the workspace, the temp directory or an agent's state.
/// One that cannot be written is for `fs.exec` or `agent.state-dir` to report.
fn sampled_dirs(cx: &Context) -> Result<&'static [PathBuf]> {
    static SAMPLED_DIRS: Cache<Result<Vec<PathBuf>>> = Cache::new();
    let find = || {
        let launch = cx.launch;
        let dirs = [launch.workspace.clone(), launch.temp_dir(), launch.user.home.clone()];
        let mut devices = Vec::new();
        let mut sampled_dirs = Vec::new();
        for dir in dirs.into_iter().chain(cx.agents().flat_map(|agent| agent.storage().dirs)) {
            let Some(found) = fs::metadata(&dir)? else { continue };
            if found.is_dir() && !devices.contains(&found.dev()) && fs::may_write_under(&dir) {
                devices.push(found.dev());
                sampled_dirs.push(dir);
            }
        }
        Ok(sampled_dirs)
    };
    cx.try_cached(&SAMPLED_DIRS, (), find).map(Vec::as_slice)
}

/// A new file in `dir` that has no name, so that no other program sees it and no kill leaves it behind.
///
/// Some file systems, such as NFS, have no such files. There it has a name for a moment, unless that could show in a
/// work tree and stop an agent's `git add`. In that case this only asks for the right to write, and gives `None`.
pub(super) fn unnamed_file(cx: &Context, dir: &Path) -> io::Result<Option<File>> {
    match fs::open(dir, fs::OFlags::RDWR | fs::OFlags::TMPFILE) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::EISDIR)) => {}
        opened => return opened.map(Some),
    }
    if dir == cx.launch.workspace || cx.launch.is_in_work_tree(dir) {
        access(dir, AccessFlags::W_OK | AccessFlags::X_OK)?;
        return Ok(None);
    }
    tempfile::tempfile_in(dir).map(Some)
}
