//! Tells from the names in a directory which files are standard error, and of which run.

use std::{
    collections::HashMap,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use crate::{Result, host::fs};

/// Names that say nothing of the run, so that a plain `stderr.txt` beside them is theirs.
const PLAIN_NAMES: [&str; 12] =
    ["", "events", "out", "output", "receipt", "result", "rollout", "run", "stdout", "stream", "trace", "transcript"];

#[derive(Default)]
pub struct Listing {
    pub files: Vec<PathBuf>,
    pub dirs: Vec<PathBuf>,
    /// Files named like standard error, by the name of their run.
    stderrs: HashMap<String, PathBuf>,
    json_files: usize,
}

impl Listing {
    /// Leaves out pipes and devices, which may never end, and links to directories, which may lead in a circle.
    pub fn of(dir: &Path) -> Result<Self> {
        let mut listing = Self::default();
        let place = if dir == "" { Path::new(".") } else { dir };
        for (path, kind) in fs::list_with_types(place)? {
            let name = path.file_name().unwrap_or_default();
            let path = dir.join(name);
            if kind.is_dir() && !matches!(name.to_str(), Some(".git" | "node_modules")) {
                listing.dirs.push(path);
            } else if kind.is_file() || kind.is_symlink() && fs::is_file(&path) == Ok(true) {
                if is_stderr(&path) {
                    listing.stderrs.insert(split(&path).0.into(), path.clone());
                }
                listing.json_files += usize::from(is_json(&path));
                listing.files.push(path);
            }
        }
        Ok(listing)
    }

    pub fn stderr_of(&self, path: &Path) -> Option<PathBuf> {
        if self.stderrs.is_empty() || is_stderr(path) {
            return None;
        }
        let (run, extensions) = split(path);
        let is_output = extensions.iter().any(|e| matches!(*e, "stdout" | "out")) || is_json(path);
        let is_the_run = PLAIN_NAMES.contains(&run) || self.json_files == 1 && is_json(path);
        match self.stderrs.get(run) {
            Some(stderr) if is_output => Some(stderr.clone()),
            _ if is_the_run => self.stderrs.get("").cloned(),
            _ => None,
        }
    }
}

/// Returns the name of a file's run, and the words after it that say what kind of file it is: `a-1.stderr.txt` is of `a-1`.
fn split(path: &Path) -> (&str, Vec<&str>) {
    const KINDS: [&str; 11] = ["err", "gz", "json", "jsonl", "log", "ndjson", "out", "stderr", "stdout", "traj", "txt"];
    let mut run = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    let mut kinds = Vec::new();
    loop {
        let (before, word) = run.rsplit_once(['.', '-', '_']).unwrap_or(("", run));
        if !KINDS.contains(&word) {
            return (run, kinds);
        }
        kinds.push(word);
        run = before;
    }
}

/// Returns the path that all the files of one run share: `a-1` for `a-1.jsonl`, `a-1.stderr`, `a-1.requests.jsonl` and
/// `a-1.receipt.json`.
pub fn run_of(path: &Path) -> PathBuf {
    path.with_file_name(run_name(path))
}

fn run_name(path: &Path) -> &str {
    let endings = [".requests", ".eval", ".receipt", "-receipt", "_receipt"];
    endings.iter().fold(split(path).0, |name, ending| name.trim_end_matches(ending))
}

/// Whether its name says nothing of its run, as in a folder that holds only one.
pub fn has_plain_name(path: &Path) -> bool {
    PLAIN_NAMES.contains(&run_name(path))
}

pub fn is_request_log(path: &Path) -> bool {
    split(path).0.ends_with(".requests")
}

pub fn is_stderr(path: &Path) -> bool {
    split(path).1.iter().any(|kind| matches!(*kind, "stderr" | "err")) && !is_json(path)
}

/// Whether it is named like a trace or like standard error.
pub fn is_output(path: &Path) -> bool {
    split(path).1.iter().any(|kind| matches!(*kind, "jsonl" | "log" | "traj")) || is_stderr(path)
}

/// Whether it is named like a stream or a log.
pub fn is_log(path: &Path) -> bool {
    split(path).1.iter().any(|kind| matches!(*kind, "jsonl" | "log"))
}

fn is_json(path: &Path) -> bool {
    split(path).1.iter().find(|kind| **kind != "gz").is_some_and(|kind| kind.contains("json"))
}
