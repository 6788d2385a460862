//! The file in which Kitsoki's limiter keeps its state, and its repair under Kitsoki's own lock.

use std::{
    fs::File,
    os::unix::fs::{MetadataExt, fchown},
    path::PathBuf,
    time::Duration,
};

use super::{
    config::{DEFAULT_STATE, KitsokiConfig},
    state::{self, StateReview},
};
use crate::{Error, Result, host::fs};

/// Kitsoki holds its lock only while it rewrites the file.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

pub struct StateFile {
    pub path: PathBuf,
    pub config: KitsokiConfig,
}

impl StateFile {
    /// Whether the file or its lock is there.
    pub fn exists(&self) -> Result<bool> {
        Ok(fs::exists(&self.path)? || fs::exists(&self.lock_path())?)
    }

    pub fn inspect(&self, bytes: &[u8]) -> StateReview {
        state::inspect(bytes, &self.config)
    }

    /// A workspace's configuration can name any file as the state, and a repair must not touch another program's.
    pub fn is_kitsokis(&self, bytes: &[u8]) -> bool {
        let names_the_format = || memchr::memmem::find(bytes, b"\"kitsoki/provider-quota/").is_some();
        self.path.ends_with(DEFAULT_STATE) || (bytes.trim_ascii_start().starts_with(b"{") && names_the_format())
    }

    /// Reads the file again under the lock, since Kitsoki may have written meanwhile, and clears its faults.
    pub fn repair(&self) -> Result<()> {
        let _lock = self.lock()?;
        let Some(bytes) = fs::read(&self.path)?.filter(|bytes| self.is_kitsokis(bytes)) else { return Ok(()) };
        let StateReview { faults, repaired } = self.inspect(&bytes);
        match repaired {
            _ if faults.is_empty() => Ok(()),
            Some(state) => fs::replace(&self.path, format!("{state:#}\n").as_bytes(), None),
            // Kitsoki takes a missing file for an empty state.
            None => fs::rename(&self.path, &self.path.with_added_extension("damaged")),
        }
    }

    fn lock_path(&self) -> PathBuf {
        self.path.with_added_extension("lock")
    }

    fn lock(&self) -> Result<File> {
        let path = self.lock_path();
        let is_new = !fs::exists(&path)?;
        let lock = fs::lock(&path, LOCK_TIMEOUT)?.ok_or_else(|| {
            Error::new(format!("a process keeps {} locked", path.display())).hint("end that Kitsoki, and apply again")
        })?;
        // Kitsoki opens the lock for writing, so one that root creates must belong to the state's owner.
        if is_new && let Some(state) = fs::metadata(&self.path)? {
            let _ = fchown(&lock, Some(state.uid()), Some(state.gid()));
        }
        Ok(lock)
    }
}
