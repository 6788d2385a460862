//! `delivered.json`: the value that the source of each `secret` file had when the file last matched it. That tells a
//! source that was rotated from a login that the agent has renewed.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{fingerprint::Digest, journal::Journal};
use crate::{
    Result,
    host::{
        fs,
        stored::{self, Stored},
    },
};

const FORMAT: u32 = 1;

/// How a secret file and its source have come to differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Divergence {
    /// Only the source has changed since the file was delivered.
    Rotated,
    /// Only the file has.
    Renewed,
    /// The source has changed, and the file holds something that never came from it.
    Both,
    /// The file is not known to have come from the source, which is not known to have changed.
    Unrelated,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    source: Digest,
    /// The file has never been seen to hold that value.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    undelivered: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Files {
    files: BTreeMap<PathBuf, Entry>,
}

pub struct Deliveries {
    state: PathBuf,
    stored: Files,
    present: Files,
}

impl Deliveries {
    /// A damaged record counts as none, which leaves each file as it is unless the journal knows better.
    pub fn read(state: &Path) -> Result<Self> {
        let stored = match stored::read_state(&Self::path(state), FORMAT)? {
            Stored::Whole(files) => files,
            Stored::Missing | Stored::Damaged(_) => Files::default(),
        };
        Ok(Self { state: state.into(), present: stored.clone(), stored })
    }

    fn path(state: &Path) -> PathBuf {
        state.join("delivered.json")
    }

    /// Earlier releases kept no record of this kind, but their journal has a hash of what they wrote.
    fn entry(&self, path: &Path) -> Option<Entry> {
        self.present.files.get(path).cloned().or_else(|| {
            let owned = Journal::under(&self.state).latest(u32::MAX).ok()?.generation.owned;
            let written = owned.iter().rfind(|owned| owned.declared == path && owned.record.secret)?;
            Some(Entry { source: written.record.after.content()?.clone(), undelivered: false })
        })
    }

    /// Explains why the file at `path` holds `found`, while its source has another value.
    pub fn divergence(&self, path: &Path, found: &[u8], source: &[u8]) -> Divergence {
        let Some(last) = self.entry(path) else { return Divergence::Unrelated };
        if last.source == Digest::of(source) {
            if last.undelivered { Divergence::Unrelated } else { Divergence::Renewed }
        } else if last.source == Digest::of(found) {
            Divergence::Rotated
        } else {
            Divergence::Both
        }
    }

    /// Takes note of a file and its source. A source that has changed is noted only once it has been delivered.
    pub fn observe(&mut self, path: &Path, found: &[u8], source: &[u8]) {
        let now = Entry {
            source: Digest::of(source).salted(&format!("{:032x}", fastrand::u128(..))),
            undelivered: found != source,
        };
        let is_news = match found == source {
            true => {
                self.present.files.get(path).is_none_or(|last| last.undelivered || last.source != Digest::of(source))
            }
            false => self.entry(path).is_none(),
        };
        if is_news {
            self.present.files.insert(path.into(), now);
        }
    }

    /// Writes the record, if it has changed. The caller holds the journal's lock.
    pub fn save(&self) -> Result<()> {
        if self.present == self.stored {
            return Ok(());
        }
        fs::replace(&Self::path(&self.state), &stored::encode(&self.present, FORMAT), Some(0o600))
    }
}
