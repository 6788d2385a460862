//! Where a run's receipt is kept. The disk that it was meant for may be the very one that hung the run.

use std::{
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::receipt::{Ending, FORMAT, Receipt};
use crate::{
    Result, bail,
    host::{
        background::{Background, with_timeout},
        fs::{self, OFlags, Staged},
        stdio::say,
        stored, watch,
    },
    meter::LogFile,
};

pub struct ReceiptWriter {
    /// From `--receipt`.
    pub requested: Option<ReceiptFile>,
    /// In the state directory.
    default: ReceiptFile,
    /// In memory, for when the others are on a disk that is full or hung.
    fallback: ReceiptFile,
    /// The write of the unfinished receipt.
    first_write: Option<Background<Result<()>>>,
}

#[derive(Clone, PartialEq)]
pub struct ReceiptFile {
    path: PathBuf,
    kind: FileKind,
}

#[derive(Clone, Copy, PartialEq)]
enum FileKind {
    /// Not looked at yet.
    Unknown,
    /// Such as `/dev/stderr` or a named pipe, which must be written to and never replaced.
    Stream,
    File {
        /// `None` lets others read it, as far as the umask does.
        mode: Option<u32>,
    },
}

impl ReceiptWriter {
    /// Returns a name that no other receipt has.
    pub fn name(receipt: &Receipt) -> String {
        format!("{}-{:08x}.json", receipt.started.strftime("%Y%m%dT%H%M%SZ"), fastrand::u32(..))
    }

    pub fn new(name: &str, requested: Option<PathBuf>, state: &Path) -> Self {
        let private = |path| ReceiptFile { path, kind: FileKind::File { mode: Some(0o600) } };
        Self {
            requested: requested.map(|path| ReceiptFile { path, kind: FileKind::Unknown }),
            fallback: private(format!("/dev/shm/preflight-{name}").into()),
            default: private(state.join("receipts").join(name)),
            first_write: None,
        }
    }

    /// Leaves a record in case `run` never gets to finish it. That goes in the state directory even under `--receipt`,
    /// which may name a file in the workspace, where an agent would commit it.
    pub fn begin(&mut self, receipt: &Receipt) {
        let file = self.default.clone();
        let bytes = stored::encode(receipt, FORMAT);
        self.first_write = Background::spawn(move || file.write(&bytes)).ok();
    }

    /// Opens the request log, which grows beside the unfinished receipt.
    pub fn open_log(&self) -> impl FnOnce() -> Result<(LogFile, PathBuf)> + use<> {
        let path = self.default.log().path;
        move || {
            fs::create_private_dir(fs::dir_of(&path))?;
            Ok((LogFile::open(&path)?, path))
        }
    }

    /// Saves the whole request log beside where the receipt will be, and returns its path.
    pub fn save_log(&self, log: &[u8]) -> Option<PathBuf> {
        let requested = self.requested.as_ref().filter(|file| file.kind != FileKind::Stream);
        let files = requested.into_iter().chain([&self.default, &self.fallback]).map(ReceiptFile::log);
        let saved = save_in_first(files, log, "the request log")?;
        let growing = self.default.log();
        if saved != growing {
            let _ = with_timeout(move || fs::remove(&growing.path));
        }
        Some(saved.path)
    }

    /// Finishes the receipt of a metered run whose supervisor was killed, and the meter with it.
    pub fn finish_for_supervisor(mut self, ending: &Ending) {
        let unfinished = self.default.path.clone();
        let read = with_timeout(move || stored::read::<Map<String, Value>>(&unfinished, FORMAT));
        let Ok(Some(mut receipt)) = read else { return };
        receipt.remove("schema");
        receipt.insert("ending".into(), json!(ending));
        receipt.insert("ended".into(), json!(Timestamp::now()));
        let requested = self.requested.take();
        self.requested = requested.and_then(|file| with_timeout(move || ReceiptFile::prepare(&file.path)).ok());
        let growing = self.default.log().path;
        if let Ok(Some(log)) = with_timeout(move || fs::read(&growing)) {
            receipt.insert("request_log".into(), json!(self.save_log(&log)));
        }
        self.first_write = Background::spawn(|| Ok(())).ok();
        self.finish(&receipt);
    }

    /// Saves the finished receipt in the first place that takes it, and returns its path.
    pub fn finish(self, receipt: &impl Serialize) -> Option<PathBuf> {
        let bytes = stored::encode(receipt, FORMAT);
        // If the first write is still stuck, it could land on top of this one.
        let (default, has_unfinished) = match self.first_write.map(|write| write.wait(watch::TIMEOUT)) {
            Some(Err(_)) => (None, false),
            Some(Ok(written)) => (Some(&self.default), written.is_ok()),
            None => (Some(&self.default), false),
        };
        let files = self.requested.iter().chain(default).chain([&self.fallback]);
        let saved = &save_in_first(files.cloned(), &bytes, "the receipt")?;
        let intended = self.requested.as_ref().unwrap_or(&self.default);
        if saved != intended {
            say(&format!("the receipt is in {}, in place of {}", saved.path.display(), intended.path.display()));
        }
        if *saved != self.default && has_unfinished {
            let unfinished = self.default.path.clone();
            let _ = with_timeout(move || fs::remove(&unfinished));
        }
        Some(saved.path.clone())
    }
}

fn save_in_first(mut files: impl Iterator<Item = ReceiptFile>, bytes: &[u8], what: &str) -> Option<ReceiptFile> {
    let bytes = Arc::<[u8]>::from(bytes);
    files.find(|file| {
        let (file, bytes) = (file.clone(), bytes.clone());
        let written = with_timeout(move || file.write(&bytes));
        written.inspect_err(|error| say(&format!("cannot save {what}: {error}"))).is_ok()
    })
}

impl ReceiptFile {
    /// Returns the request log that goes with it: `run.requests.jsonl` for `run.json`.
    fn log(&self) -> Self {
        let is_json = self.path.extension().is_some_and(|extension| extension == "json");
        let stem = if is_json { self.path.with_extension("") } else { self.path.clone() };
        Self { path: stem.with_added_extension("requests.jsonl"), kind: self.kind }
    }

    /// Finds out before the run, and not after it, that its receipt has nowhere to go. Symlinks are followed now, and
    /// root follows none of another user's, now or later. An earlier receipt is removed with its request log, so that
    /// neither can be taken for this run's.
    pub fn prepare(path: &Path) -> Result<Self> {
        let found = fs::metadata(path)?;
        if found.as_ref().is_some_and(|found| found.is_dir()) {
            bail!("--receipt needs a file's name, and {} is a folder", path.display());
        }
        let descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|file| path.starts_with(file));
        if descriptor || found.is_some_and(|found| !found.is_file()) {
            return Ok(Self { path: path.into(), kind: FileKind::Stream });
        }
        let target = fs::real_path(path)?;
        fs::create_dirs(fs::dir_of(&target), 0o755)?;
        drop(stage(&target, b"", None)?);
        fs::remove(&target)?;
        let file = Self { path: target, kind: FileKind::File { mode: None } };
        fs::remove(&file.log().path)?;
        Ok(file)
    }

    /// Replaces the file atomically. It is not synced, since the command's own results are not either.
    fn write(&self, bytes: &[u8]) -> Result<()> {
        let path = &self.path;
        match self.kind {
            FileKind::Unknown => Self::prepare(path)?.write(bytes),
            FileKind::Stream => fs::attempt("write", "a write", path, || {
                fs::open(path, OFlags::WRONLY | OFlags::APPEND)?.write_all(bytes)
            }),
            FileKind::File { mode } => {
                fs::create_private_dir(fs::dir_of(path))?;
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
