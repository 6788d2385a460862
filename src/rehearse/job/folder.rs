//! A small folder of the job's own in the workspace. Searching it keeps the project's files out of the proof's inputs.

use std::path::{Path, PathBuf};

use crate::{Result, host::fs, rehearse::repository::FILE_PREFIX};

/// It is removed when dropped, since a hook may refuse to stop while files are left uncommitted.
pub struct Folder {
    pub path: PathBuf,
    /// Its path from the workspace, which needs no quotes in a shell.
    pub name: String,
}

impl Folder {
    pub fn create(workspace: &Path) -> Result<Self> {
        let name = format!("{FILE_PREFIX}-{}", std::process::id());
        let path = workspace.join(&name);
        fs::create_dir(&path, 0o755)?;
        Ok(Self { path, name })
    }

    pub fn add(&self, name: &str, content: &str) -> Result<()> {
        fs::write_new(&self.path.join(name), content.as_bytes(), 0o644)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_tree(&self.path);
    }
}
