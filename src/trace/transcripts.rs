//! Finds the transcript of a session in its agent's home.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use glob::Pattern;

use super::format::TraceReader;
use crate::host::{Env, fs, watch};

/// Where an agent keeps the transcripts of its sessions.
#[derive(Debug)]
pub struct Transcripts {
    /// Returns the agent's home, given its environment and its user's home.
    pub home: fn(&Env, &Path) -> PathBuf,
    /// A glob for the path from there up to the session's id, which `.jsonl` follows.
    pub prefix: &'static str,
    pub reader: fn() -> Box<dyn TraceReader>,
}

impl Transcripts {
    /// Lists those in the agent's `home`.
    pub fn index(&self, home: &Path) -> SessionIndex {
        let pattern = format!("{}/{}*.jsonl", Pattern::escape(&home.to_string_lossy()), self.prefix);
        let Ok(mut paths) = glob::glob(&pattern) else { return SessionIndex(BTreeMap::new()) };
        let paths = std::iter::from_fn(|| watch::on("a listing", home, || paths.next())).flatten();
        SessionIndex(paths.filter_map(|path| Some((backwards(path.file_stem()?.to_str()?), path))).collect())
    }
}

/// The transcripts in an agent's home. A name ends in its session's id, so they are sorted by their names read backwards.
pub struct SessionIndex(BTreeMap<String, PathBuf>);

impl SessionIndex {
    /// Returns only a regular file, since a pipe could keep its reader waiting for ever.
    pub fn find(&self, session: &str) -> Option<&Path> {
        let session = backwards(session);
        let (name, path) = self.0.range(session.clone()..).next()?;
        let before = name.strip_prefix(&session)?;
        let is_its_name = before.is_empty() || before.starts_with('-');
        (is_its_name && fs::is_file(path) == Ok(true)).then_some(path)
    }
}

fn backwards(text: &str) -> String {
    text.chars().rev().collect()
}
