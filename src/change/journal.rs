//! Generations: what each `apply` and `rollback` changed, recorded before it is done.
//!
//! `generations/N.json` is a finished generation. `N.pending` is one that was cut short, which the next command of its
//! kind carries on, and `N.cut` one that nothing will finish. `blobs/SHA256` holds the content that was replaced.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Draft, Record, Secrets, in_place, saved::Restored, secrets::Seen, write::together, writers};
use crate::{
    Error, Result,
    catalogue::CheckId,
    host::{
        fs, progress,
        stored::{self, Blobs, Found},
    },
    profile::Declaration,
    text,
};

/// Format 1 kept each old file whole, and its hashes had no salt.
const FORMAT: u32 = 2;

/// How long to keep trying a file at which other writers are always first.
const LONGEST_CONTEST: Duration = Duration::from_secs(20);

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
    /// For the hashes. It is handed on, so that they can be compared across generations.
    #[serde(default)]
    salt: String,
    #[serde(default)]
    secrets: Seen,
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
    /// What the user should know about it, and about those that were passed over.
    pub notes: Vec<String>,
}

/// Records of the state folder that are written along with a generation.
#[derive(Default)]
pub struct Companions<'a> {
    /// By SHA-256.
    pub blobs: BTreeMap<String, &'a [u8]>,
    /// These are written last, in this order.
    pub files: Vec<(PathBuf, &'a [u8])>,
}

pub struct Journal {
    state: PathBuf,
    secrets: Secrets,
}

impl Journal {
    pub fn under(state: &Path) -> Self {
        Self { state: state.into(), secrets: Secrets::default() }
    }

    /// The same journal, which keeps these secrets out of what it writes, and puts them back into what it restores.
    pub fn withholding(self, secrets: Secrets) -> Self {
        Self { secrets, ..self }
    }

    /// Its secrets, with what the generations so far have seen of them, as far as those can be read.
    pub fn secrets(&self) -> Secrets {
        self.secrets.recalling(&self.latest(u32::MAX).unwrap_or_default().generation.secrets)
    }

    fn path(&self, number: u32, extension: &str) -> PathBuf {
        self.state.join(format!("generations/{number}.{extension}"))
    }

    pub fn numbers(&self) -> Result<BTreeSet<u32>> {
        stored::require_trusted(&self.state)?;
        let files = fs::list(&self.state.join("generations"))?;
        Ok(files.iter().filter_map(|file| file.file_stem()?.to_str()?.parse().ok()).collect())
    }

    /// The newest generation's number; 0 is the host as found.
    pub fn newest(&self) -> Result<u32> {
        Ok(self.numbers()?.pop_last().unwrap_or(0))
    }

    pub fn is_finished(&self, number: u32) -> Result<bool> {
        Ok(number == 0 || fs::exists(&self.path(number, "json"))?)
    }

    /// An error means that the generation must be left alone, which a damaged one need not be.
    pub fn find(&self, number: u32) -> Result<Found<Generation>> {
        if number == 0 {
            return Ok(Found::Whole(Generation::default()));
        }
        // In this order, one that is being closed at this moment is still found.
        for extension in ["pending", "json", "cut"] {
            match stored::read_state(&self.path(number, extension), FORMAT)? {
                Found::Missing => {}
                Found::Whole(generation) => return Ok(Found::Whole(Generation { number, ..generation })),
                damaged => return Ok(damaged),
            }
        }
        Ok(Found::Missing)
    }

    pub fn generation(&self, number: u32) -> Result<Generation> {
        let cause = match self.find(number)? {
            Found::Whole(generation) => return Ok(generation),
            Found::Missing => Error::new(format!("the record of generation {number} is missing")),
            Found::Damaged(error) => error,
        };
        Err(cause.hint(format!("without it, a rollback goes no further back than `preflight rollback {number}`")))
    }

    pub fn latest(&self, up_to: u32) -> Result<Latest> {
        let mut notes = Vec::new();
        for &number in self.numbers()?.range(..=up_to).rev() {
            match self.find(number)? {
                Found::Whole(generation) => return self.as_it_stands(Latest { generation, notes }),
                Found::Damaged(error) => {
                    notes.push(format!(
                        "Generation {number} is damaged, so what it changed cannot be put back: {error}."
                    ));
                }
                Found::Missing => {}
            }
        }
        Ok(Latest { notes, ..Latest::default() })
    }

    /// After a rollback that was cut short, the host may hold what was owned on either side of it.
    fn as_it_stands(&self, mut latest: Latest) -> Result<Latest> {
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
        saved.restore(blob.unwrap_or_default(), new, &self.secrets).ok_or_else(unusable)
    }

    /// Takes the lock that lets one apply or rollback run at a time, and clears up after one that was cut short.
    pub fn begin(&self, patience: Duration) -> Result<Transaction<'_>> {
        fs::create_private_folder(&self.state)?;
        stored::require_trusted(&self.state)?;
        let lock = self.state.join("apply.lock");
        progress::say("waiting for another apply or rollback to finish");
        let Some(lock) = fs::lock(&lock, patience)? else {
            let message =
                format!("another apply or rollback still holds {} after {}", lock.display(), text::human(patience));
            return Err(Error::new(message).hint("try again when it has finished"));
        };
        progress::take();
        for folder in ["", "blobs", "generations"] {
            fs::list(&self.state.join(folder))?
                .iter()
                .filter(|path| fs::is_staging(path))
                .try_for_each(|left| fs::remove(left))?;
        }
        let newest = self.newest()?;
        let Latest { generation, notes } = self.latest(newest)?;
        let is_pending = fs::exists(&self.path(newest, "pending"))?;
        let begun = is_pending && generation.number == newest;
        if is_pending && !begun {
            self.close(newest, "cut")?;
        }
        let mut generation = Generation { number: newest, ..generation };
        if generation.salt.is_empty() {
            generation.salt = format!("{:032x}", fastrand::u128(..));
        }
        let mut transaction = Transaction {
            journal: self,
            _lock: lock,
            begun,
            saved: HashSet::new(),
            unsaved: BTreeMap::new(),
            secrets: self.secrets.recalling(&generation.secrets),
            generation,
            notes,
        };
        if transaction.begun {
            in_place::finish(&self.state)?;
            for record in &transaction.generation.files {
                // What cannot be reached any more is in nobody's way.
                let _ = record.actor().and_then(|actor| {
                    actor.act(|| fs::remove(&fs::staging_path(&record.path, &self.state)))?;
                    actor.act(|| writers::clear_after_crash(&record.path))
                });
            }
        } else {
            transaction.advance();
        }
        Ok(transaction)
    }

    /// It is not synced. If the rename is lost, the next command finds the work done and closes the generation again.
    fn close(&self, number: u32, extension: &str) -> Result<()> {
        fs::rename(&self.path(number, "pending"), &self.path(number, extension))
    }
}

/// The generation being made. It exists on disk from its first change.
pub struct Transaction<'a> {
    journal: &'a Journal,
    _lock: File,
    begun: bool,
    /// The blobs that are known to be on the disk, and whole.
    saved: HashSet<String>,
    /// The blobs that the records which are about to be committed need.
    unsaved: BTreeMap<String, Arc<[u8]>>,
    pub secrets: Secrets,
    pub generation: Generation,
    /// What was amiss with the journal when it began.
    pub notes: Vec<String>,
}

impl Transaction<'_> {
    fn advance(&mut self) {
        let Generation { number, owned, profile, salt, .. } = std::mem::take(&mut self.generation);
        self.generation =
            Generation { number: number + 1, time: Timestamp::now(), owned, profile, salt, ..Generation::default() };
    }

    /// What is to be journalled for a draft.
    pub fn records(&mut self, draft: &Draft) -> Result<Vec<Record>> {
        let secrets = self.secrets.during(draft);
        let mut records = Vec::new();
        for (path, entry) in draft.changed() {
            let withheld = secrets.withheld_from(draft, path);
            self.secrets.note_change(path, entry, &withheld, &self.generation.salt);
            let (record, blob) = Record::of(path.clone(), entry, &withheld, &self.generation.salt)
                .map_err(|error| error.at(path.display()))?;
            self.unsaved.extend(record.saved.as_ref().and_then(|saved| saved.blob.clone()).zip(blob));
            records.push(record);
        }
        Ok(records)
    }

    /// Journals the draft's records, with their companions, and then writes the draft. A file that another program
    /// writes meanwhile is read, edited and journalled again.
    pub fn commit(&mut self, draft: &Draft, records: Vec<Record>, companions: Companions) -> Result<()> {
        let (started, first) = (Instant::now(), self.generation.files.len());
        let mut contested = self.journal_and_write(draft, records, companions)?;
        while let Some(path) = contested.first() {
            let mut attempted = self.generation.files.split_off(first);
            attempted.retain(|record| !contested.contains(&record.path));
            self.generation.files.extend(attempted);
            if started.elapsed() > LONGEST_CONTEST {
                let message = format!("another program keeps {} locked or keeps writing it", path.display());
                return Err(Error::new(message).hint("it was left as it is; try again when that program has finished"));
            }
            let again = draft.again(&contested, self.journal)?;
            let records = self.records(&again)?;
            contested = self.journal_and_write(&again, records, Companions::default())?;
        }
        Ok(())
    }

    /// Returns the files at which another program was first.
    fn journal_and_write(
        &mut self,
        draft: &Draft,
        records: Vec<Record>,
        companions: Companions,
    ) -> Result<BTreeSet<PathBuf>> {
        self.generation.files.extend(records);
        // What was owned before may be from format 1, or from before a secret was declared.
        for owned in &mut self.generation.owned {
            let withheld = self.secrets.withheld(owned.record.user.as_deref());
            owned.record.withhold(&withheld, &self.generation.salt);
        }
        self.generation.secrets = self.secrets.seen(&self.generation.salt);
        let unsaved = std::mem::take(&mut self.unsaved);
        let Companions { mut blobs, mut files } = companions;
        blobs.extend(unsaved.iter().map(|(sha256, bytes)| (sha256.clone(), &**bytes)));
        let generation = stored::encode(&self.generation, FORMAT);
        files.insert(0, (self.journal.path(self.generation.number, "pending"), &generation));
        self.save(Companions { blobs, files })?;
        self.begun = true;
        progress::begin_changes()?;
        draft.write(&self.journal.state)
    }

    /// Writes the blobs that are missing or damaged, and then the files, which so never name a blob that is not there.
    pub fn save(&mut self, Companions { blobs, files }: Companions) -> Result<()> {
        let store = Blobs::under(&self.journal.state);
        let unseen = blobs.iter().filter(|(sha256, _)| !self.saved.contains(*sha256));
        let mut writes: Vec<_> = unseen.map(|(sha256, bytes)| (store.path(sha256), *bytes)).collect();
        writes.retain(|(path, bytes)| !stored::holds(path, bytes));
        writes.extend(files);
        let folders: BTreeSet<_> = writes.iter().map(|(path, _)| fs::folder_of(path)).collect();
        folders.iter().try_for_each(|folder| fs::create_private_folder(folder))?;
        together(&writes, |(path, bytes)| fs::Staged::write(path, bytes, Some(0o600)))?
            .into_iter()
            .try_for_each(fs::Staged::commit)?;
        if !folders.is_empty() {
            let folders: Vec<_> = folders.into_iter().chain([self.journal.state.as_path()]).collect();
            together(&folders, |folder| fs::sync_folder(folder))?;
        }
        self.saved.extend(blobs.into_keys());
        Ok(())
    }

    /// Closes the generation and gives its number, if anything was changed. The lock is kept, for a next one.
    pub fn finish(&mut self) -> Result<Option<u32>> {
        self.close("json")
    }

    /// Gives up a generation that was cut short, so that the next change starts a new one.
    pub fn abandon(&mut self) -> Result<()> {
        self.close("cut").map(drop)
    }

    fn close(&mut self, extension: &str) -> Result<Option<u32>> {
        if !std::mem::take(&mut self.begun) {
            return Ok(None);
        }
        let number = self.generation.number;
        self.journal.close(number, extension)?;
        self.advance();
        Ok(Some(number))
    }
}
