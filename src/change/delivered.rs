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
    text,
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

/// A text without what an editor changes unasked: its byte-order mark, its kind of line ends, and those at its end.
/// Other bytes stay as they are.
fn plain(value: &[u8]) -> Vec<u8> {
    match str::from_utf8(value) {
        Ok(value) => text::without_bom(value).replace("\r\n", "\n").trim_end_matches('\n').into(),
        Err(_) => value.into(),
    }
}

/// Whether two contents are one secret, however each was saved.
pub fn is_same_value(one: &[u8], other: &[u8]) -> bool {
    plain(one) == plain(other)
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    source: Digest,
    /// The file has never been seen to hold that value.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    undelivered: bool,
}

impl Entry {
    /// The journal's hash is of the bytes as they were written, so each usual way to save the value is tried.
    fn is_of(&self, value: &[u8]) -> bool {
        let mut forms = vec![value.to_vec()];
        if let Ok(text) = String::from_utf8(plain(value)) {
            for text in [format!("{text}\n"), text] {
                forms.extend([text.replace('\n', "\r\n").into(), text.into()]);
            }
        }
        forms.iter().any(|form| self.source == Digest::of(form))
    }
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
        if last.is_of(source) {
            if last.undelivered { Divergence::Unrelated } else { Divergence::Renewed }
        } else if last.is_of(found) {
            Divergence::Rotated
        } else {
            Divergence::Both
        }
    }

    /// Takes note of a file and its source. A source that has changed is noted only once it has been delivered.
    pub fn observe(&mut self, path: &Path, found: &[u8], source: &[u8]) {
        let now = Entry {
            source: Digest::of(&plain(source)).salted(&format!("{:032x}", fastrand::u128(..))),
            undelivered: !is_same_value(found, source),
        };
        let is_news = match now.undelivered {
            false => self.present.files.get(path).is_none_or(|last| last.undelivered || !last.is_of(source)),
            true => self.entry(path).is_none(),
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
