//! What the journal keeps of each change.

use std::{path::PathBuf, sync::Arc};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Node, Part, SecretFilter, entry::Entry, fingerprint::Fingerprint, part::PartRecord, saved::Saved};
use crate::{
    Result,
    host::{Actor, fs::Owner},
};

/// One path's change, as the journal keeps it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub path: PathBuf,
    /// The account that made it, if that was not the one that ran preflight.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The user whose file it was, if root changed one that was not its own. Format 1 does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<u32>,
    /// Only format 4 has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<OwnerChange>,
    /// The old content was not kept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub secret: bool,
    pub before: Fingerprint,
    pub after: Fingerprint,
    /// What the path held between the changes that this record has [absorbed](Self::absorb).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub between: Vec<Fingerprint>,
    /// How to get the old content back. Format 1 has none: there it is the blob that `before` names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved: Option<Saved>,
    /// Empty if the whole path was ours.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<PartRecord>,
}

/// Who a path belonged to on either side of its change. `None` where it did not exist.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct OwnerChange {
    pub before: Option<Owner>,
    pub after: Option<Owner>,
}

impl Record {
    /// Whether the change left a directory.
    pub fn is_dir(&self) -> bool {
        matches!(self.after, Fingerprint::Dir { .. })
    }

    /// The record of one of its parts, or of the whole path. `None` if that is not what it changed.
    pub fn only(&self, part: Option<&Part>) -> Option<Self> {
        let parts: Vec<_> = self.parts.iter().filter(|change| Some(&change.part) == part).cloned().collect();
        let Self { path, user, secret, before, after, .. } = self;
        (parts.is_empty() == part.is_none()).then(|| Self {
            path: path.clone(),
            user: user.clone(),
            holder: self.holder,
            owner: if part.is_none() { self.owner } else { None },
            secret: *secret,
            before: before.clone(),
            after: after.clone(),
            between: Vec::new(),
            // A part is put back by its value.
            saved: if part.is_none() { self.saved.clone() } else { None },
            parts,
        })
    }

    /// Whether the path was or became a symlink, so that the record is about its last name itself.
    pub fn is_link(&self) -> bool {
        self.before.link_target().is_some() || self.results().any(|result| result.link_target().is_some())
    }

    /// Each thing that preflight left at the path. An undo takes back any of them.
    pub(super) fn results(&self) -> impl Iterator<Item = &Fingerprint> {
        self.between.iter().chain([&self.after])
    }

    /// Takes in the next change of the same path, if one undo then does just what the two would. Says whether it did.
    pub(super) fn absorb(&mut self, next: &Self) -> bool {
        let is_plain = |record: &Self| record.parts.is_empty() && !record.secret && record.owner.is_none();
        // An undo treats a mode that was set since by the modes that it passes through.
        let has_one_mode = [&self.before, &self.after, &next.after].iter().filter_map(|it| it.mode()).all_equal();
        let fits = self.after == next.before
            && matches!(self.after, Fingerprint::File { .. } | Fingerprint::Link { .. })
            && (is_plain(self) && is_plain(next) && has_one_mode)
            && self.is_link() == next.is_link()
            && self.user == next.user
            && self.holder == next.holder
            && self.saved().is_none_or(|saved| saved.is_whole());
        if fits {
            for result in [&next.before].into_iter().chain(&next.between) {
                if !self.between.contains(result) {
                    self.between.push(result.clone());
                }
            }
            self.after = next.after.clone();
        }
        fits
    }

    /// Takes over the "before" of an earlier change of the same thing, so that one undo takes back both.
    pub fn follow(&mut self, earlier: &Self) {
        self.before = earlier.before.clone();
        self.holder = earlier.holder;
        if let Some(first) = earlier.owner {
            self.owner = Some(OwnerChange { before: first.before, ..self.owner.unwrap_or(first) });
            // Only whoever gave it away can take it back, and may read what it held.
            self.user.clone_from(&earlier.user);
        }
        if self.parts.is_empty() {
            self.saved = earlier.saved();
        }
        for (change, earlier) in self.parts.iter_mut().zip(&earlier.parts) {
            change.before = earlier.before.clone();
            change.before_withheld = earlier.before_withheld;
            change.depth = earlier.depth;
        }
    }

    /// `None` if the old content was not kept.
    pub(super) fn saved(&self) -> Option<Saved> {
        if self.secret {
            return None;
        }
        self.saved.clone().or_else(|| Some(Saved::whole(self.before.content()?.plain()?.into())))
    }

    /// Takes out every secret's value, and salts the hashes.
    pub(super) fn scrub(&mut self, filter: &SecretFilter, salt: &str) {
        if self.parts.is_empty() {
            self.saved = self.saved();
        }
        self.before.add_salt(salt);
        self.after.add_salt(salt);
        for PartRecord { part, before, after, before_withheld, after_withheld, .. } in &mut self.parts {
            *before_withheld |= before.take_if(|value| filter.covers(part, value)).is_some();
            *after_withheld |= after.take_if(|value| filter.covers(part, value)).is_some();
        }
    }

    /// The record of an entry's change, with the blob that it needs. Working it out parses an edited file again, so a
    /// bug in an editor is an error here, before anything is written.
    pub(super) fn of(
        path: PathBuf,
        entry: &Entry,
        filter: &SecretFilter,
        salt: &str,
    ) -> Result<(Self, Option<Arc<[u8]>>)> {
        let mut record = Self {
            path,
            user: entry.actor.name().map(Into::into),
            holder: entry.holder,
            owner: entry.owner_change(),
            secret: entry.secret,
            before: entry.old.fingerprint(),
            after: entry.new.fingerprint(),
            between: Vec::new(),
            saved: None,
            parts: entry.part_records()?,
        };
        let blob = match &entry.old {
            Node::File { content, .. } if !entry.secret && entry.whole && !filter.any_in(content) => {
                Some(content.clone())
            }
            Node::File { content, .. } if !entry.secret => {
                let (saved, blob) = match entry.format() {
                    Some(format) if !entry.whole => {
                        let old = without_secrets(entry.old.text_in(format)?.into_owned(), &record.parts, filter)?;
                        Saved::of(&format.encode(old), entry.new.bytes()?, filter, salt)
                    }
                    _ => Saved::of(content, &[], filter, salt),
                };
                record.saved = Some(saved);
                Some(blob.into())
            }
            _ => None,
        };
        record.scrub(filter, salt);
        Ok((record, blob))
    }

    /// An error if the account is gone: nobody else may stand in for it.
    pub fn actor(&self) -> Result<Actor> {
        Actor::named(self.user.as_deref())
    }
}

/// A file's old text, but with the new value of each part that held a secret.
fn without_secrets(mut text: String, changes: &[PartRecord], filter: &SecretFilter) -> Result<String> {
    for PartRecord { part, before, after, .. } in changes {
        if before.as_ref().is_some_and(|value| filter.covers(part, value)) {
            text = part.assign(&text, after.as_ref(), part.key.len())?;
        }
    }
    Ok(text)
}
