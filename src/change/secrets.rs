//! What the journal knows of the declared secrets, and which files each may be cut from.
//!
//! The run's user can write anything into their own copy of a secret. So a value from their files counts only for the
//! files that are changed with their rights, unless a [`SecretHash`] shows that it once came from the secret's source.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Desired, Draft, Node, SecretFilter,
    draft::Step,
    entry::Entry,
    secret_filter::{SHORTEST, Spellings},
    secret_hash::SecretHash,
};
use crate::host::Actor;

#[derive(Clone, Default)]
pub struct Secrets {
    names: Arc<BTreeSet<String>>,
    values: Vec<KnownValue>,
    /// The real paths that are declared as `secret` files, and who changes them.
    files: Vec<(PathBuf, Actor)>,
    seen: SecretHistory,
    /// The marks of the declared secrets whose values are not at hand.
    missing: Vec<SecretHash>,
}

#[derive(Clone)]
struct KnownValue {
    name: Option<String>,
    spelled: Arc<Spellings>,
    /// The run's user, if they could have chosen it.
    user: Option<String>,
}

/// What each generation hands on, so that a secret is still recognised when its value is gone.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SecretHistory {
    /// Each declared secret's latest value, by name.
    values: BTreeMap<String, SecretHash>,
    files: Vec<FileHistory>,
}

/// A file that has held a secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct FileHistory {
    path: PathBuf,
    /// As in a record.
    user: Option<String>,
    /// It was last written as a secret, so whatever it holds now is one too: an agent renews its login in place.
    is_secret: bool,
    /// What was cut from it. A rollback may have put that back.
    marks: Vec<SecretHash>,
}

impl FileHistory {
    fn is(&self, path: &Path, entry: &Entry) -> bool {
        self.path == path && self.user.as_deref() == entry.actor.name()
    }
}

impl Secrets {
    /// A name counts even where its value cannot be read.
    pub fn add_names(&mut self, names: impl Iterator<Item = String>) {
        Arc::make_mut(&mut self.names).extend(names);
    }

    /// Adds a value that `author` could have written. Of several under one name, the first is the present one.
    pub fn add_value(&mut self, name: &str, value: &[u8], author: &Actor) {
        self.add(Some(name.into()), value, author);
    }

    fn add(&mut self, name: Option<String>, value: &[u8], author: &Actor) {
        self.values.push(KnownValue {
            name,
            spelled: Arc::new(Spellings::of(value)),
            user: author.name().map(Into::into),
        });
    }

    pub fn add_file(&mut self, real_path: PathBuf, actor: Actor) {
        self.files.push((real_path, actor));
    }

    /// These secrets, with what earlier generations have seen.
    pub(super) fn recalling(&self, seen: &SecretHistory) -> Self {
        let mut secrets = Self { seen: seen.clone(), ..self.clone() };
        secrets.seen.values.retain(|name, _| self.names.contains(name));
        for mark in secrets.seen.values.values() {
            match secrets.values.iter_mut().find(|value| mark.is_of(&value.spelled.value)) {
                Some(value) => value.user = None,
                None if mark.len() >= SHORTEST => secrets.missing.push(mark.clone()),
                None => {}
            }
        }
        secrets
    }

    /// These secrets, and those that a draft replaces or removes, which may stand in another file too.
    pub(super) fn during(&self, draft: &Draft) -> Self {
        let mut secrets = self.clone();
        for (_, entry) in draft.changed().filter(|(_, entry)| entry.secret) {
            secrets.add(None, entry.old.bytes().unwrap_or_default(), &entry.actor);
        }
        secrets
    }

    /// The present value of each secret, by name, unless the run's user could have chosen it.
    pub fn trusted(&self) -> BTreeMap<&str, &[u8]> {
        let trusted = self.values.iter().rev().filter(|value| value.user.is_none());
        trusted.filter_map(|value| Some((value.name.as_deref()?, &*value.spelled.value))).collect()
    }

    /// Every spelling at hand, whoever wrote it. Only a hash in the journal may choose among them.
    pub(super) fn spellings(&self) -> impl Iterator<Item = &[u8]> {
        self.values.iter().flat_map(|value| value.spelled.all())
    }

    /// What to withhold from the changes of this user, or of the caller.
    pub fn filter_for_user(&self, user: Option<&str>) -> SecretFilter {
        let values = self.values.iter().filter(|value| value.user.is_none() || value.user.as_deref() == user);
        let values = values.map(|value| value.spelled.clone()).collect();
        SecretFilter { names: self.names.clone(), values, marks: self.missing.clone() }
    }

    /// What to withhold from one file of a draft.
    pub(super) fn filter_for_file(&self, draft: &Draft, path: &Path) -> SecretFilter {
        let entry = &draft.entries[path];
        let mut filter = self.filter_for_user(entry.actor.name());
        let seen = self.seen_file(path, entry);
        filter.marks.extend(seen.iter().flat_map(|file| file.marks.iter().cloned()));
        let is_declared = self.files.iter().any(|(file, actor)| file == path && *actor == entry.actor);
        let is_replaced = |(target, step): &(PathBuf, Step)| {
            target == path && matches!(step, Step::Make(edit) if matches!(edit.want, Desired::File { .. }))
        };
        let content = entry.old.bytes().unwrap_or_default().trim_ascii();
        if (is_declared || seen.is_some_and(|file| file.is_secret))
            && content.len() >= SHORTEST
            && draft.steps.iter().any(is_replaced)
        {
            filter.marks.push(SecretHash::of(content, ""));
        }
        filter
    }

    fn seen_file(&self, path: &Path, entry: &Entry) -> Option<&FileHistory> {
        self.seen.files.iter().find(|file| file.is(path, entry))
    }

    pub(super) fn was_cut_from(&self, path: &Path, entry: &Entry) -> bool {
        self.seen_file(path, entry).is_some_and(|file| !file.marks.is_empty())
    }

    /// Notes what the change of a file withholds.
    pub(super) fn note_change(&mut self, path: &Path, entry: &Entry, filter: &SecretFilter, salt: &str) {
        let is_secret = entry.secret && entry.new != Node::Absent;
        let old = if entry.secret { &[] } else { entry.old.bytes().unwrap_or_default() };
        let cut = filter.found_in(old);
        let files = &mut self.seen.files;
        let mut file = match files.iter().position(|file| file.is(path, entry)) {
            Some(index) => files.remove(index),
            None => {
                FileHistory { path: path.into(), user: entry.actor.name().map(Into::into), is_secret, marks: vec![] }
            }
        };
        if entry.whole {
            file.is_secret = is_secret;
        }
        file.marks.retain(|mark| !cut.iter().any(|bytes| mark.is_of(bytes)));
        file.marks.extend(cut.into_iter().map(|bytes| SecretHash::of(bytes, salt)));
        if file.is_secret || !file.marks.is_empty() {
            files.push(file);
        }
    }

    /// What to hand on to the next generation.
    pub(super) fn seen(&self, salt: &str) -> SecretHistory {
        let mut seen = self.seen.clone();
        seen.values.extend(self.trusted().into_iter().map(|(name, value)| (name.into(), SecretHash::of(value, salt))));
        seen
    }
}
