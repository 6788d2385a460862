//! Where a run's receipt is kept. The disk that it was meant for may be the very one that hung the run.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use super::{
    errand::{Errand, patiently, say},
    receipt::{FORMAT, Receipt},
};
use crate::{
    Result, bail,
    host::{
        fs::{self, OFlags, Staged},
        stored, watch,
    },
};

pub struct Filing {
    /// From `--receipt`.
    pub wanted: Option<Place>,
    /// In the state folder.
    usual: Place,
    last_resort: Place,
    opening: Option<Errand<Result<()>>>,
}

#[derive(Clone, PartialEq)]
pub struct Place {
    path: PathBuf,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Not looked at yet.
    Unknown,
    /// Such as `/dev/stderr` or a named pipe, which must be written to and never replaced.
    Stream,
    File {
        /// `None` lets others read it, as far as the umask does.
        mode: Option<u32>,
    },
}

impl Filing {
    pub fn new(receipt: &Receipt, wanted: Option<PathBuf>, state: &Path) -> Self {
        let name = format!("{}-{:08x}.json", receipt.started.strftime("%Y%m%dT%H%M%SZ"), fastrand::u32(..));
        let private = |path| Place { path, kind: Kind::File { mode: Some(0o600) } };
        Self {
            wanted: wanted.map(|path| Place { path, kind: Kind::Unknown }),
            last_resort: private(format!("/dev/shm/preflight-{name}").into()),
            usual: private(state.join("receipts").join(name)),
            opening: None,
        }
    }

    /// Leaves a record in case `run` never gets to finish it. That goes in the state folder even under `--receipt`,
    /// which may name a file in the workspace, where an agent would commit it.
    pub fn open(&mut self, receipt: &Receipt) {
        let (place, bytes) = (self.usual.clone(), stored::encode(receipt, FORMAT));
        self.opening = Errand::start(move || place.write(&bytes)).ok();
    }

    /// Saves the finished receipt in the first place that takes it, and returns its path.
    pub fn close(self, receipt: &Receipt) -> Option<PathBuf> {
        let bytes = stored::encode(receipt, FORMAT);
        let opened = self.opening.map(|errand| errand.within(watch::PATIENCE));
        // If the first write is still stuck, it could land on top of this one.
        let usual = Some(&self.usual).filter(|_| !matches!(opened, Some(Err(_))));
        let saved = self.wanted.iter().chain(usual).chain([&self.last_resort]).find(|&place| {
            let (place, bytes) = (place.clone(), bytes.clone());
            let written = patiently(move || place.write(&bytes));
            written.inspect_err(|error| say(&format!("cannot save the receipt: {error}"))).is_ok()
        })?;
        let intended = self.wanted.as_ref().unwrap_or(&self.usual);
        if saved != intended {
            say(&format!("the receipt is in {}, in place of {}", saved.path.display(), intended.path.display()));
        }
        if *saved != self.usual && matches!(opened, Some(Ok(Ok(())))) {
            let unfinished = self.usual.path.clone();
            let _ = patiently(move || fs::remove(&unfinished));
        }
        Some(saved.path.clone())
    }
}

impl Place {
    /// Finds out before the run, and not after it, that its receipt has nowhere to go. Symlinks are followed now, and
    /// root follows none of another user's, now or later. An earlier receipt is removed, so that it cannot be taken for
    /// this one.
    pub fn prepare(path: &Path) -> Result<Self> {
        let found = fs::metadata(path)?;
        if found.as_ref().is_some_and(|found| found.is_dir()) {
            bail!("--receipt needs a file's name, and {} is a folder", path.display());
        }
        let descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|place| path.starts_with(place));
        if descriptor || found.is_some_and(|found| !found.is_file()) {
            return Ok(Self { path: path.into(), kind: Kind::Stream });
        }
        let target = fs::real_path(path)?;
        fs::create_folders(fs::folder_of(&target), 0o755)?;
        drop(stage(&target, b"", None)?);
        fs::remove(&target)?;
        Ok(Self { path: target, kind: Kind::File { mode: None } })
    }

    /// Atomic, but not synced: that would cost more than all the rest of `run`, and the command's own results are not.
    fn write(&self, bytes: &[u8]) -> Result<()> {
        let path = &self.path;
        match self.kind {
            Kind::Unknown => Self::prepare(path)?.write(bytes),
            Kind::Stream => fs::attempt("write", "a write", path, || {
                fs::open(path, OFlags::WRONLY | OFlags::APPEND)?.write_all(bytes)
            }),
            Kind::File { mode } => {
                fs::create_private_folder(fs::folder_of(path))?;
                // What the command has left under that name must not pass its owner or mode on.
                if mode.is_none() {
                    fs::remove(path)?;
                }
                stage(path, bytes, mode)?.commit()
            }
        }
    }
}

fn stage(path: &Path, bytes: &[u8], mode: Option<u32>) -> Result<Staged> {
    let writer = format!("{:x}", fastrand::u64(..));
    Ok(Staged::write_unsynced(Path::new(&writer), path, bytes, mode)?.0)
}
