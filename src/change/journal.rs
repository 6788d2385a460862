//! Generations: what each `apply` and `rollback` changed, recorded before it is done.
//!
//! `generations/N.json` is a finished generation. `N.pending` is one that was cut short, which the next command of its
//! kind carries on, and `N.cut` one that nothing will finish. `blobs/SHA256` holds the content that was replaced.
//! `1-N.json` is what is left of generations that were [pruned](super::prune).

use std::{
    collections::{BTreeSet, HashSet},
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Record, Secrets, prune, saved::Restored, secrets::SecretHistory};
use crate::{
    Error, Result,
    catalogue::CheckId,
    host::{
        fs,
        stored::{self, Blobs, Stored},
    },
    profile::Declaration,
};

/// Format 1 kept each old file whole, and its hashes had no salt. Format 2 had no symlinks, and format 3 no owners
/// or declared lines. Format 4 is written only where one of those needs it.
pub(super) const FORMAT: u32 = 4;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Generation {
    pub number: u32,
    pub time: Timestamp,
    /// The profile in force afterwards.
    pub profile: Option<ProfileRecord>,
    /// For a rollback, the generation that it went back to.
    pub restores: Option<u32>,
    pub files: Vec<Record>,
    /// What was done and cannot be undone.
    pub actions: Vec<String>,
    /// All that profiles have declared and changed up to here, oldest first.
    pub owned: Vec<Owned>,
    /// The salt of the hashes. Each generation inherits it, so that they can be compared across generations.
    #[serde(default)]
    pub(super) salt: String,
    #[serde(default)]
    pub(super) secrets: SecretHistory,
}

impl Generation {
    /// The oldest format that can hold it.
    pub(super) fn format(&self) -> u32 {
        let has_lines = self.owned.iter().any(|owned| {
            matches!(
                owned.declaration,
                Declaration::Line(..) | Declaration::AuthorizedKey(..) | Declaration::KnownHost(_)
            )
        });
        let records = self.files.iter().chain(self.owned.iter().map(|owned| &owned.record));
        if has_lines { 4 } else { format_of(records) }
    }
}

/// The oldest format that can hold these records.
pub(super) fn format_of<'a>(records: impl IntoIterator<Item = &'a Record>) -> u32 {
    if records.into_iter().any(|record| record.owner.is_some()) { 4 } else { 3 }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ProfileRecord {
    pub name: String,
    pub hash: String,
    /// The blob that holds it as it was resolved.
    pub blob: String,
}

/// A path, or one part of a file, to put back when its profile stops declaring it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Owned {
    /// The profile's origin.
    pub profile: String,
    pub declaration: Declaration,
    pub check: CheckId,
    pub subject: String,
    /// The path as it was declared, which may be a symlink to the record's.
    pub declared: PathBuf,
    pub record: Record,
}

/// The newest generation that can be read, up to some number.
#[derive(Default)]
pub struct Latest {
    pub generation: Generation,
    /// What the user should know about it, and about newer ones that could not be read.
    pub notes: Vec<String>,
}

pub struct Journal {
    pub(super) state: PathBuf,
    pub(super) secrets: Secrets,
}

impl Journal {
    pub fn under(state: &Path) -> Self {
        Self { state: state.into(), secrets: Secrets::default() }
    }

    /// The same journal, which keeps these secrets out of what it writes, and puts them back into what it restores.
    pub fn with_secrets(self, secrets: Secrets) -> Self {
        Self { secrets, ..self }
    }

    /// Its secrets, with what the generations so far have seen of them, as far as those can be read.
    pub fn secrets(&self) -> Secrets {
        self.secrets.recalling(&self.latest(u32::MAX).unwrap_or_default().generation.secrets)
    }

    pub(super) fn path(&self, number: u32, extension: &str) -> PathBuf {
        self.state.join(format!("generations/{number}.{extension}"))
    }

    pub(super) fn number_of(file: &Path) -> Option<u32> {
        file.file_stem()?.to_str()?.parse().ok()
    }

    /// The last generation that was pruned, or else 0, and the numbers of those after it.
    fn list(&self) -> Result<(u32, BTreeSet<u32>)> {
        stored::require_trusted(&self.state)?;
        let files = fs::list(&self.state.join("generations"))?;
        let through = files.iter().filter_map(|file| prune::folded_through(file)).max().unwrap_or(0);
        Ok((
            through,
            files.iter().filter_map(|file| Self::number_of(file)).filter(|number| *number > through).collect(),
        ))
    }

    /// The generations that have not been pruned.
    pub fn numbers(&self) -> Result<BTreeSet<u32>> {
        Ok(self.list()?.1)
    }

    /// Generations 1 to this one have been pruned.
    pub fn pruned_through(&self) -> Result<u32> {
        Ok(self.list()?.0)
    }

    /// The newest generation's number; 0 is the host as found.
    pub fn newest(&self) -> Result<u32> {
        let (through, mut numbers) = self.list()?;
        Ok(numbers.pop_last().unwrap_or(through))
    }

    pub fn is_finished(&self, number: u32) -> Result<bool> {
        Ok(number == 0 || fs::exists(&self.path(number, "json"))?)
    }

    /// Reads a generation. One that is merely damaged is no error, since later work can go on without it.
    pub fn find(&self, number: u32) -> Result<Stored<Generation>> {
        if number == 0 {
            return Ok(Stored::Whole(Generation::default()));
        }
        // In this order, one that is being closed at this moment is still found.
        for extension in ["pending", "json", "cut"] {
            match stored::read_state(&self.path(number, extension), FORMAT)? {
                Stored::Missing => {}
                Stored::Whole(generation) => return Ok(Stored::Whole(Generation { number, ..generation })),
                damaged => return Ok(damaged),
            }
        }
        Ok(Stored::Missing)
    }

    pub fn generation(&self, number: u32) -> Result<Generation> {
        let cause = match self.find(number)? {
            Stored::Whole(generation) => return Ok(generation),
            Stored::Missing => Error::new(format!("the record of generation {number} is missing")),
            Stored::Damaged(error) => error,
        };
        Err(cause.hint(format!("without it, a rollback goes no further back than `preflight rollback {number}`")))
    }

    pub fn latest(&self, up_to: u32) -> Result<Latest> {
        let mut notes = Vec::new();
        for &number in self.numbers()?.range(..=up_to).rev() {
            match self.find(number)? {
                Stored::Whole(generation) => return self.with_unfinished_rollback(Latest { generation, notes }),
                Stored::Damaged(error) => {
                    notes.push(format!(
                        "Generation {number} is damaged, so what it changed cannot be put back: {error}."
                    ));
                }
                Stored::Missing => {}
            }
        }
        Ok(Latest { notes, ..Latest::default() })
    }

    /// After a rollback that was cut short, the host may hold what was owned on either side of it.
    fn with_unfinished_rollback(&self, mut latest: Latest) -> Result<Latest> {
        let Generation { number, restores, owned, .. } = &mut latest.generation;
        let Some(target) = restores else { return Ok(latest) };
        if self.is_finished(*number)? {
            return Ok(latest);
        }
        latest.notes.push(format!("Generation {number}, a rollback to {target}, was cut short."));
        let key = |owned: &Owned| {
            let part = owned.record.parts.first().map(|change| change.part.clone());
            (owned.profile.clone(), owned.record.path.clone(), part)
        };
        let before = self.latest(*number - 1)?.generation.owned;
        let known: HashSet<_> = before.iter().map(key).collect();
        owned.retain(|owned| !known.contains(&key(owned)));
        owned.splice(..0, before);
        Ok(latest)
    }

    pub fn blob(&self, sha256: &str) -> Result<Vec<u8>> {
        Blobs::under(&self.state).read(sha256)
    }

    /// What a file held before `record`'s change, given what that change left in it.
    pub(super) fn restore(&self, record: &Record, new: &[u8]) -> Result<Restored> {
        let unusable = || Error::new(format!("the record of {} is damaged", record.path.display()));
        let saved = record.saved().ok_or_else(unusable)?;
        let blob = saved.blob.as_ref().map(|sha256| self.blob(sha256)).transpose().map_err(|error| {
            error.at(record.path.display()).hint("restore that copy from a backup, or roll back less far")
        })?;
        saved.restore(blob.unwrap_or_default(), new, &Vec::from_iter(self.secrets.spellings())).ok_or_else(unusable)
    }
}
