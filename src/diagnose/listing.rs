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
    /// Links to directories, which are not followed, since they may lead in a circle.
    pub links: Vec<PathBuf>,
    /// Files named like standard error, by the name of their run.
    stderrs: HashMap<String, PathBuf>,
    json_files: usize,
}

impl Listing {
    /// Leaves out pipes and devices, which may never end.
    pub fn of(dir: &Path) -> Result<Self> {
        let mut listing = Self::default();
        let place = if dir == "" { Path::new(".") } else { dir };
        for (path, kind) in fs::list_with_types(place)? {
            let name = path.file_name().unwrap_or_default();
            let path = dir.join(name);
            if kind.is_dir() && !matches!(name.to_str(), Some(".git" | "node_modules")) {
                listing.dirs.push(path);
            } else if kind.is_file() || kind.is_symlink() && fs::is_file(&path) == Ok(true) {
                let name = Name::of(&path);
                if name.is_stderr() {
                    listing.stderrs.entry(name.run.into()).or_insert_with(|| path.clone());
                }
                listing.json_files += usize::from(name.is_json());
                listing.files.push(path);
            } else if kind.is_symlink() && fs::is_dir(&path) == Ok(true) {
                listing.links.push(path);
            }
        }
        Ok(listing)
    }

    pub fn stderr_of(&self, path: &Path) -> Option<PathBuf> {
        let name = Name::of(path);
        if name.is_stderr() {
            return None;
        }
        let is_output = name.has_any(&["stdout", "out"]) || name.is_json();
        let is_the_run = PLAIN_NAMES.contains(&name.run) || self.json_files == 1 && name.is_json();
        match self.stderrs.get(name.run) {
            Some(stderr) if is_output => Some(stderr.clone()),
            _ if is_the_run => self.stderrs.get("").cloned(),
            _ => None,
        }
    }
}

/// A file's name, in two parts: `a-1.stderr.txt` is of the run `a-1`, and the rest says what kind of file it is.
#[derive(Clone, Copy)]
struct Name<'a> {
    run: &'a str,
    kinds: &'a str,
}

fn is_separator(byte: u8) -> bool {
    matches!(byte, b'.' | b'-' | b'_')
}

impl<'a> Name<'a> {
    fn of(path: &'a Path) -> Self {
        let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
        let mut run = name;
        loop {
            let separator = run.bytes().rposition(is_separator);
            let word = &run[separator.map_or(0, |at| at + 1)..];
            let is_kind = matches!(
                word,
                "err" | "gz" | "json" | "jsonl" | "log" | "ndjson" | "out" | "stderr" | "stdout" | "traj" | "txt"
            );
            if !is_kind {
                return Self { run, kinds: &name[run.len()..] };
            }
            run = &run[..separator.unwrap_or(0)];
        }
    }

    /// Returns the words after the run's name, the last first.
    fn words(self) -> impl Iterator<Item = &'a [u8]> {
        self.kinds.as_bytes().rsplit(|byte| is_separator(*byte))
    }

    fn has_any(self, kinds: &[&str]) -> bool {
        self.words().any(|word| kinds.iter().any(|kind| kind.as_bytes() == word))
    }

    fn is_json(self) -> bool {
        matches!(self.words().find(|word| *word != b"gz"), Some(b"json" | b"jsonl" | b"ndjson"))
    }

    fn is_stderr(self) -> bool {
        self.has_any(&["stderr", "err"]) && !self.is_json()
    }
}

/// Returns the path that all the files of one run share: `a-1` for `a-1.jsonl`, `a-1.stderr`, `a-1.requests.jsonl` and
/// `a-1.receipt.json`.
pub fn run_of(path: &Path) -> PathBuf {
    path.with_file_name(run_name(path))
}

/// Returns the last part of [`run_of`].
pub fn run_name(path: &Path) -> &str {
    let endings = [".requests", ".eval", ".receipt", "-receipt", "_receipt"];
    endings.iter().fold(Name::of(path).run, |name, ending| name.strip_suffix(ending).unwrap_or(name))
}

/// Whether a run's name says nothing of it, as in a folder that holds only one.
pub fn is_plain(run: &str) -> bool {
    PLAIN_NAMES.contains(&run)
}

pub fn is_request_log(path: &Path) -> bool {
    Name::of(path).run.ends_with(".requests")
}

pub fn is_stderr(path: &Path) -> bool {
    Name::of(path).is_stderr()
}

/// Whether it is named like a trace or like standard error.
pub fn is_output(path: &Path) -> bool {
    let name = Name::of(path);
    name.has_any(&["jsonl", "log", "traj"]) || name.is_stderr()
}

/// Whether it is named like a stream or a log.
pub fn is_log(path: &Path) -> bool {
    Name::of(path).has_any(&["jsonl", "log"])
}
