//! Directories in which a check's programs may write, so that they need not write in the workspace.

use std::{
    collections::BTreeSet,
    fs::Permissions,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use parking_lot::Mutex;

use super::Context;
use crate::{
    Error, Result,
    host::{background::Background, fs},
};

/// A private directory outside the work tree, which is removed when this is dropped.
pub struct Scratch(PathBuf);

static IN_USE: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

impl Scratch {
    /// Makes it in the run's temp directory, or else in one of the system's. A bad temp directory is for `fs.exec` to
    /// report.
    pub fn new(cx: &Context) -> Result<Self> {
        let parents = [cx.launch.temp_dir(), "/tmp".into(), "/var/tmp".into(), "/dev/shm".into()];
        let mut first_error = None;
        for parent in parents.iter().filter(|parent| parent.is_absolute() && !cx.launch.is_in_work_tree(parent)) {
            let mut builder = tempfile::Builder::new();
            builder.prefix("preflight-").permissions(Permissions::from_mode(0o700));
            match fs::attempt("write in", "a new folder", parent, || builder.tempdir_in(parent)) {
                Ok(dir) => {
                    let path = dir.keep();
                    IN_USE.lock().insert(path.clone());
                    return Ok(Self(path));
                }
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| Error::new("every temp folder is inside the workspace")))
    }

    /// An empty git repository. These three entries are all that git asks of one, and take no process to make.
    pub fn repository(cx: &Context) -> Result<Self> {
        let scratch = Self::new(cx)?;
        let git = scratch.path().join(".git");
        fs::create_private_dir(&git.join("objects"))?;
        fs::create_private_dir(&git.join("refs"))?;
        scratch.write(".git/HEAD", "ref: refs/heads/main\n")?;
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Writes a file in it, without the cost of a sync.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let file = self.0.join(name);
        fs::remove(&file)?;
        fs::write_new(&file, text.as_bytes(), 0o644)
    }

    /// Removes the scratch directories that are still in use, for a process that is about to exit in the middle of its
    /// checks. Another thread does it, since their disk may be the reason.
    pub fn remove_all(timeout: Duration) {
        let dirs = IN_USE.lock().clone();
        if dirs.is_empty() {
            return;
        }
        let remove = move || {
            for dir in dirs {
                let _ = fs::remove_tree(&dir);
            }
        };
        let _ = Background::spawn(remove).and_then(|removal| removal.wait(timeout));
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_tree(&self.0);
        IN_USE.lock().remove(&self.0);
    }
}
