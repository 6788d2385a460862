//! Writes a file that a rename would cut off from its hard links or its mount.
//!
//! Such a write is not atomic, so both versions wait in the state directory while it lasts. If a crash leaves a mix of
//! the two, the next apply or rollback makes the file whole.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Node, entry::Entry};
use crate::{
    Result, bail,
    host::{Actor, fs, stored},
};

const FORMAT: u32 = 1;

/// `in-place/write.json`, beside the files `old` and `new`.
#[derive(Serialize, Deserialize)]
struct Write {
    path: PathBuf,
    user: Option<String>,
    mode: u32,
}

fn dir(state: &Path) -> PathBuf {
    state.join("in-place")
}

pub(super) fn write(path: &Path, entry: &Entry, state: &Path) -> Result<()> {
    let (Node::File { content: old, .. }, Node::File { content: new, mode }) = (&entry.old, &entry.new) else {
        bail!("{} is not the file that it was a moment ago", path.display())
    };
    let dir = dir(state);
    let record =
        stored::encode(&Write { path: path.into(), user: entry.actor.name().map(Into::into), mode: *mode }, FORMAT);
    fs::create_private_dir(&dir)?;
    for (name, bytes) in [("old", &old[..]), ("new", &new[..]), ("write.json", &record)] {
        fs::replace(&dir.join(name), bytes, Some(0o600))?;
    }
    fs::sync_dir(state)?;
    entry.actor.act(|| fs::overwrite(path, new, *mode))?;
    fs::remove_tree(&dir)
}

/// Finishes a write that was cut short. A file that somebody has changed since is left as it is.
pub(super) fn finish(state: &Path) -> Result<()> {
    let dir = dir(state);
    let record = stored::read::<Write>(&dir.join("write.json"), FORMAT);
    if let (Ok(Some(write)), Some(old), Some(new)) = (record, fs::read(&dir.join("old"))?, fs::read(&dir.join("new"))?)
        && let Ok(actor) = Actor::named(write.user.as_deref())
    {
        actor.act(|| match fs::read(&write.path) {
            Ok(Some(found)) if is_torn(&found, &old, &new) => fs::overwrite(&write.path, &new, write.mode),
            _ => Ok(()),
        })?;
    }
    fs::remove_tree(&dir)
}

/// Whether `found` is neither version, and yet every byte of it is one of theirs.
fn is_torn(found: &[u8], old: &[u8], new: &[u8]) -> bool {
    let is_theirs = |(at, byte)| new.get(at) == Some(byte) || old.get(at) == Some(byte);
    let lengths = old.len().min(new.len())..=old.len().max(new.len());
    found != old && found != new && lengths.contains(&found.len()) && found.iter().enumerate().all(is_theirs)
}
