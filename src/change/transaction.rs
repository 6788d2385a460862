//! The generation being made: it is journalled first, and then its files are written. It exists on disk from its first
//! change.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashSet},
    fs::File,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{
    Draft, Record, Secrets,
    draft::Step,
    fingerprint::Fingerprint,
    in_place,
    journal::{Generation, Journal, Latest},
    write::in_parallel,
    writers::{self, WriterLocks},
};
use crate::{
    Error, Result,
    host::{
        fs, progress,
        stored::{self, Blobs},
    },
    text,
};

/// How long to keep trying a file that other programs keep writing.
const CONFLICT_TIMEOUT: Duration = Duration::from_secs(20);

/// Records of the state directory that are written along with a generation.
#[derive(Default)]
pub struct StateRecords<'a> {
    /// By SHA-256.
    pub blobs: BTreeMap<String, &'a [u8]>,
    /// These are written last, in this order.
    pub files: Vec<(PathBuf, &'a [u8])>,
}

impl Journal {
    /// Takes the lock that lets one apply, rollback or gc run at a time. It lasts while the file is open.
    pub fn lock(&self, timeout: Duration) -> Result<File> {
        fs::create_private_dir(&self.state)?;
        stored::require_trusted(&self.state)?;
        let lock = self.state.join("apply.lock");
        progress::say("waiting for another apply or rollback to finish");
        let Some(lock) = fs::lock(&lock, timeout)? else {
            let message =
                format!("another apply or rollback still holds {} after {}", lock.display(), text::human(timeout));
            return Err(Error::new(message).hint("try again when it has finished"));
        };
        progress::take();
        Ok(lock)
    }

    /// Takes the [lock](Self::lock), and clears up after an apply or rollback that was cut short.
    pub fn begin(&self, timeout: Duration) -> Result<Transaction<'_>> {
        let lock = self.lock(timeout)?;
        for dir in ["", "blobs", "generations"] {
            fs::list(&self.state.join(dir))?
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
            let filter = secrets.filter_for_file(draft, path);
            self.secrets.note_change(path, entry, &filter, &self.generation.salt);
            let (record, blob) = Record::of(path.clone(), entry, &filter, &self.generation.salt)
                .map_err(|error| error.at(path.display()))?;
            if let Some(bytes) = blob
                && let Some(sha256) = record.saved.as_ref().and_then(|saved| saved.blob.clone())
            {
                self.unsaved.insert(sha256, bytes);
            }
            records.push(record);
        }
        // An undo goes backwards, and must take a link away before it puts back what a folder of that name held.
        // A folder comes back before what it held, too, or it would be made on the way without its own mode.
        records.sort_by_cached_key(|record| {
            let removes_dir = matches!(record.before, Fingerprint::Dir { .. }) && !record.is_dir();
            (record.after.link_target().is_some(), removes_dir.then(|| Reverse(record.path.clone())))
        });
        Ok(records)
    }

    /// Journals the draft's records along with `state_records`, and then writes the draft. A file that another program
    /// writes meanwhile is read, edited and journalled again.
    pub fn commit(&mut self, draft: &Draft, records: Vec<Record>, state_records: StateRecords) -> Result<()> {
        let started = Instant::now();
        let first = self.generation.files.len();
        let mut conflicts = self.journal_and_write(draft, records, state_records)?;
        while let Some(path) = conflicts.first() {
            let mut attempted = self.generation.files.split_off(first);
            attempted.retain(|record| !conflicts.contains(&record.path));
            self.generation.files.extend(attempted);
            if started.elapsed() > CONFLICT_TIMEOUT {
                let message = format!("another program keeps {} locked or keeps writing it", path.display());
                return Err(Error::new(message).hint("it was left as it is; try again when that program has finished"));
            }
            let again = draft.redo(&conflicts, self.journal)?;
            let records = self.records(&again)?;
            conflicts = self.journal_and_write(&again, records, StateRecords::default())?;
        }
        Ok(())
    }

    /// Returns the files that were left alone, because another program had written or locked them meanwhile.
    fn journal_and_write(
        &mut self,
        draft: &Draft,
        records: Vec<Record>,
        state_records: StateRecords,
    ) -> Result<BTreeSet<PathBuf>> {
        self.generation.files.extend(records);
        // What was owned before may be from format 1, or from before a secret was declared.
        for owned in &mut self.generation.owned {
            let filter = self.secrets.filter_for_user(owned.record.user.as_deref());
            owned.record.scrub(&filter, &self.generation.salt);
        }
        self.generation.secrets = self.secrets.seen(&self.generation.salt);
        let unsaved = std::mem::take(&mut self.unsaved);
        let StateRecords { mut blobs, mut files } = state_records;
        blobs.extend(unsaved.iter().map(|(sha256, bytes)| (sha256.clone(), &**bytes)));
        let generation = stored::encode(&self.generation, self.generation.format());
        files.insert(0, (self.journal.path(self.generation.number, "pending"), &generation));
        self.save(StateRecords { blobs, files })?;
        self.begun = true;
        progress::begin_changes()?;
        draft.write(&self.journal.state)
    }

    /// Writes the blobs that are missing or damaged, and then the files, which so never name a blob that is not there.
    pub fn save(&mut self, StateRecords { blobs, files }: StateRecords) -> Result<()> {
        let store = Blobs::under(&self.journal.state);
        let unseen = blobs.iter().filter(|(sha256, _)| !self.saved.contains(*sha256));
        let mut writes: Vec<_> = unseen.map(|(sha256, bytes)| (store.path(sha256), *bytes)).collect();
        writes.retain(|(path, bytes)| !stored::holds(path, bytes));
        writes.extend(files);
        let dirs: BTreeSet<_> = writes.iter().map(|(path, _)| fs::dir_of(path)).collect();
        dirs.iter().try_for_each(|dir| fs::create_private_dir(dir))?;
        in_parallel(&writes, |(path, bytes)| fs::Staged::write(path, bytes, Some(0o600)))?
            .into_iter()
            .try_for_each(fs::Staged::commit)?;
        if !dirs.is_empty() {
            let dirs: Vec<_> = dirs.into_iter().chain([self.journal.state.as_path()]).collect();
            in_parallel(&dirs, |dir| fs::sync_dir(dir))?;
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

impl Draft {
    /// Drafts the same steps again for these paths alone, starting from what they hold now.
    /// Their other writers are locked out meanwhile where that is possible, or a busy one would always be first.
    fn redo(&self, paths: &BTreeSet<PathBuf>, journal: &Journal) -> Result<Self> {
        let mut draft = self.blank();
        for (path, entry) in self.entries.iter().filter(|(path, _)| paths.contains(*path)) {
            if let Some(locks) = WriterLocks::take(path, entry)? {
                draft.held.insert(path.clone(), locks);
            }
        }
        for (_, step) in self.steps.iter().filter(|(path, _)| paths.contains(path)) {
            match step {
                Step::Make(edit) => drop(draft.make(edit)?),
                Step::Undo(record) => draft.undo(record, journal)?,
                Step::Restore(record) => draft.restore(&[record], journal)?,
            }
        }
        Ok(draft)
    }
}
