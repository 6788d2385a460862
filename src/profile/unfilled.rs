//! What a resolved profile keeps of its files, so that it can be filled from other variables where they are not at hand.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Content, Profile, folder::Listing, interpolate, reader::Reads, sources::Source};
use crate::{Error, Result, text};

/// The largest file that is saved though the profile does not hold it as it is.
const MAX_SAVED_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Unfilled {
    /// The variables that the strings use.
    pub(super) vars: BTreeSet<String>,
    /// Those of them that choose an import.
    import_vars: BTreeSet<String>,
    /// The hash of the files' texts.
    pub(super) sha256: String,
    /// It is empty in a record that may not hold them.
    sources: Vec<Source>,
    files: BTreeMap<PathBuf, SavedFile>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    folders: BTreeMap<PathBuf, Listing>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    private: BTreeSet<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct SavedFile {
    sha256: String,
    /// `None` if the profile itself has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    content: Option<Content>,
}

impl Unfilled {
    /// `None` if no string uses a variable.
    pub(super) fn new(
        sources: &[Source],
        reads: Reads,
        profile: &Profile,
        mut vars: BTreeSet<String>,
        import_vars: BTreeSet<String>,
    ) -> Option<Self> {
        vars.extend(import_vars.iter().cloned());
        if vars.is_empty() {
            return None;
        }
        let bare = |source: &Source| Source { text: interpolate::without_comments(&source.text), ..source.clone() };
        let sources: Vec<_> = sources.iter().map(bare).collect();
        let texts = Vec::from_iter(sources.iter().map(|source| &*source.text));
        let held: BTreeSet<_> = profile.contents().map(Content::sha256).collect();
        let save = |(path, content): (PathBuf, Content)| {
            let sha256 = content.sha256().to_owned();
            let is_saved = !held.contains(&*sha256) && content.bytes.len() <= MAX_SAVED_BYTES;
            (path, SavedFile { sha256, content: is_saved.then_some(content) })
        };
        let files = reads.files.into_iter().map(save).collect();
        Some(Self {
            vars,
            import_vars,
            sha256: text::sha256(texts.join("\0").as_bytes()),
            sources,
            files,
            folders: reads.folders,
            private: reads.private,
        })
    }

    /// Only enough to know when a variable would change the profile.
    pub fn without_files(self) -> Self {
        Self { sources: Vec::new(), files: BTreeMap::new(), folders: BTreeMap::new(), private: BTreeSet::new(), ..self }
    }

    /// The saved contents that the profile itself does not have.
    pub fn contents(&self) -> impl Iterator<Item = &Content> {
        self.files.values().flat_map(|file| &file.content)
    }

    /// The files from which to make `profile` again, if one of `overrides` would change a string of it.
    pub(super) fn to_refill(&self, profile: &Profile, overrides: &Map<String, Value>) -> Result<Option<Refill>> {
        let is_changed = |name: &&String| overrides.get(*name).is_some_and(|new| profile.vars.get(*name) != Some(new));
        let Some(changed) = self.vars.iter().find(is_changed) else { return Ok(None) };
        let refusal = |message: String| Err(Error::new(message).hint("name the profile with -p"));
        if let Some(name) = self.import_vars.iter().find(is_changed) {
            return refusal(format!("`{name}` chooses an import, and the profile last applied has only those of then"));
        } else if self.sources.is_empty() {
            return refusal(format!("the profile last applied was saved with `{changed}` filled in"));
        }
        let held: HashMap<_, _> = profile.contents().map(|content| (content.sha256(), content)).collect();
        let restore = |(path, file): (&PathBuf, &SavedFile)| {
            Some((path.clone(), file.content.as_ref().or(held.get(&*file.sha256).copied())?.clone()))
        };
        let files = self.files.iter().filter_map(restore).collect();
        let reads = Reads { files, folders: self.folders.clone(), private: self.private.clone(), is_replay: true };
        Ok(Some(Refill { sources: self.sources.clone(), reads, import_vars: self.import_vars.clone() }))
    }
}

pub(super) struct Refill {
    pub sources: Vec<Source>,
    pub reads: Reads,
    pub import_vars: BTreeSet<String>,
}
