//! The files that `--trace` names. A directory may hold other runs' traces too, so what counts is what changes.

use std::{
    collections::BTreeMap,
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use walkdir::WalkDir;

use super::workdir;
use crate::{
    Result,
    agent::Launch,
    diagnose::{self, Skipped, Survey},
    host::{Actor, Rights, fs, watch},
    text::safe,
};

/// Where a trace may be. A relative path is the caller's if it comes from `>`, and the command's if that writes it.
pub fn locations(trace: &Path, launch: &Launch) -> Vec<PathBuf> {
    match workdir::moves_to(launch) {
        Some(workspace) if trace.is_relative() => vec![trace.into(), workspace.join(trace)],
        _ => vec![trace.into()],
    }
}

/// Returns these traces' absolute paths, and the paths to which our standard output and error are redirected.
pub fn outputs(traces: &[PathBuf]) -> Vec<PathBuf> {
    traces.iter().filter_map(|trace| std::path::absolute(trace).ok()).chain(redirected_streams()).collect()
}

pub fn redirected_streams() -> Vec<PathBuf> {
    let streams = ["/proc/self/fd/1", "/proc/self/fd/2"].into_iter().filter_map(|link| fs::read_link(Path::new(link)));
    // A pipe or a socket has no path, and a terminal takes no space.
    let is_file = |path: &PathBuf| path.is_absolute() && (!path.starts_with("/dev") || path.starts_with("/dev/shm"));
    streams.filter(is_file).filter(|path| path.to_str().is_some()).collect()
}

/// Whether a file's file system has no block left for an ordinary user.
pub fn is_on_full_disk(file: &Path) -> bool {
    let found = watch::on("a look-up", file, || nix::sys::statvfs::statvfs(file));
    found.is_ok_and(|found| found.blocks() > 0 && found.blocks_available() == 0)
}

/// A receipt quotes the traces, so what the run's user could have put there is read with their rights.
fn rights_to_read(location: &Path, user: &Actor) -> Rights {
    if user.rights_at(location) == Rights::User || user.rights_at(&location.join("any")) == Rights::User {
        Rights::User
    } else {
        Rights::Caller
    }
}

/// Changes with every write to a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct WriteStamp {
    inode: u64,
    length: u64,
    modified: (i64, i64),
}

impl From<Metadata> for WriteStamp {
    fn from(file: Metadata) -> Self {
        Self { inode: file.ino(), length: file.len(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

/// Every file at or below some paths, at one moment.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Snapshot(BTreeMap<PathBuf, WriteStamp>);

impl Snapshot {
    /// `user` is the run's user, who reads whatever they could have put there.
    pub fn of(paths: &[PathBuf], user: &Actor) -> Result<Self> {
        let mut files = BTreeMap::new();
        for path in paths {
            files.extend(user.with(rights_to_read(path, user)).act(|| Ok(Self::below(path)))?);
        }
        Ok(Self(files))
    }

    fn below(path: &Path) -> BTreeMap<PathBuf, WriteStamp> {
        let mut files = BTreeMap::new();
        let mut entries = watch::on("a look-up", path, || WalkDir::new(path).follow_links(true).into_iter());
        while let Some(entry) = watch::on("a listing", path, || entries.next()) {
            let Some(file) = entry.ok().filter(|entry| entry.file_type().is_file()) else { continue };
            if let Ok(metadata) = watch::on("a look-up", file.path(), || file.path().metadata()) {
                files.insert(file.into_path(), metadata.into());
            }
        }
        files
    }

    /// Waits up to a second for the files to stop changing. If the command's output is piped, a `tee` at the far end
    /// may not have written the last of it yet.
    pub fn once_settled(paths: &[PathBuf], user: &Actor) -> Result<Self> {
        let mut last = Self::of(paths, user)?;
        for _ in 0..10 {
            std::thread::sleep(Duration::from_millis(100));
            let now = Self::of(paths, user)?;
            if now == last {
                break;
            }
            last = now;
        }
        Ok(last)
    }

    /// Diagnoses what has been written since `before`, given the [`locations`] of each trace.
    pub fn diagnose(&self, traces: &[Vec<PathBuf>], before: &Self, user: &Actor) -> Result<Survey> {
        let paths = traces.concat();
        // A shell makes the file for `>` before we start, so one that stays empty is still this run's.
        let is_new = |file: &Path| {
            let is_empty_output = |stamp: &WriteStamp| stamp.length == 0 && paths.iter().any(|path| path == file);
            self.0.get(file).is_some_and(|stamp| before.0.get(file) != Some(stamp) || is_empty_output(stamp))
        };
        let is_written = |path: &PathBuf| self.0.keys().any(|file| file.starts_with(path) && is_new(file));
        let written: Vec<_> = paths.iter().filter(|path| is_written(path)).cloned().collect();
        let untouched = traces.iter().filter(|locations| !locations.iter().any(|location| written.contains(location)));
        let mut survey = Survey::default();
        for rights in [Rights::User, Rights::Caller] {
            let mut share = written.clone();
            share.retain(|location| rights_to_read(location, user) == rights);
            let found = user.with(rights).act(|| diagnose::survey(&share, None, is_new))?;
            survey.runs.extend(found.runs);
            survey.skipped.extend(found.skipped);
        }
        survey.skipped.extend(untouched.map(|locations| Skipped {
            path: safe(&locations[0].to_string_lossy()),
            reason: "the run wrote nothing there".into(),
            matters: true,
        }));
        Ok(survey)
    }
}
