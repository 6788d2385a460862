//! The host's files as they will be, worked out in memory before the first write.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use super::{
    Edit, Format, Node, Part, Record, Want, fingerprint::Fingerprint, journal::Journal, obstacle, record::PartRecord,
};
use crate::{
    Result, bail,
    host::{Actor, User, fs, process::Process},
    text::secret::MASK,
};

pub(super) struct Entry {
    pub actor: Actor,
    /// Who gets it, if it is a new folder that is not for whoever makes it.
    pub owner: Option<User>,
    pub old: Node,
    pub new: Node,
    pub secret: bool,
    /// Whether more than `parts` was replaced.
    pub whole: bool,
    parts: BTreeSet<Part>,
    /// An undo may empty it, and not remove it.
    must_stay: bool,
}

impl Entry {
    /// The format of the keys that are edited, if any are.
    pub fn format(&self) -> Option<Format> {
        self.parts.first().map(|part| part.format)
    }

    fn rewrite(&mut self, text: String, part: &Part) {
        // An agent's configuration often comes to hold keys.
        let private = matches!(part.format, Format::Toml | Format::Json | Format::CommentedJson | Format::Jsonc);
        let mode = self.new.mode().unwrap_or(if private { 0o600 } else { unmasked(0o644) });
        self.new = Node::File { content: part.format.encode(text).into(), mode };
        self.parts.insert(part.clone());
    }

    fn make(&mut self, want: &Want) -> Result<()> {
        if self.new.meets(want)? {
            return Ok(());
        }
        let mode = |wanted: &Option<u32>, fresh| wanted.or(self.new.mode()).unwrap_or(unmasked(fresh));
        self.new = match want {
            Want::File { content, mode: wanted } => Node::File { content: content.clone(), mode: mode(wanted, 0o644) },
            Want::Secret(content) => Node::File { content: content.clone(), mode: 0o600 },
            Want::Folder { mode: wanted } => Node::Folder { mode: mode(wanted, 0o755) },
            Want::Part(part, value) => {
                let text = part.assign(&self.new.text_in(part.format)?, value.as_ref(), part.key.len())?;
                self.rewrite(text, part);
                return Ok(());
            }
        };
        self.whole = true;
        self.secret |= matches!(want, Want::Secret(_));
        Ok(())
    }

    /// False if somebody has changed the part since.
    fn undo_part(&mut self, change: &PartRecord, file_was_absent: bool) -> Result<bool> {
        let PartRecord { part, before, after, depth, .. } = change;
        let Ok(tree) = self.new.parse(part.format) else { return Ok(false) };
        if !part.holds(&tree, after.as_ref()) || self.new == Node::Absent {
            return Ok(part.holds(&tree, before.as_ref()));
        }
        if before.is_none() && part.is_needed_in(&tree) {
            return Ok(false);
        }
        let text = part.assign(&self.new.text_in(part.format)?, before.as_ref(), *depth)?;
        let gone = file_was_absent && !self.must_stay && part.format.is_blank(&text);
        self.rewrite(text, part);
        if gone {
            self.new = Node::Absent;
        }
        Ok(true)
    }

    pub fn part_records(&self) -> Result<Vec<PartRecord>> {
        let Some(first) = self.parts.first().filter(|_| !self.whole) else { return Ok(Vec::new()) };
        let (old, new) = (self.old.parse(first.format)?, self.new.parse(first.format)?);
        let record = |part: &Part| PartRecord {
            part: part.clone(),
            before: part.get(&old).cloned(),
            after: part.get(&new).cloned(),
            depth: part.depth_in(&old),
            before_withheld: false,
            after_withheld: false,
        };
        Ok(self.parts.iter().map(record).filter(|record| record.before != record.after).collect())
    }
}

fn unmasked(mode: u32) -> u32 {
    // umask(2) cannot be read without being set, which would race with other threads.
    static UMASK: LazyLock<Option<u32>> = LazyLock::new(|| {
        let status = Process::find(std::process::id() as i32)?.entry("status")?;
        u32::from_str_radix(status.split_once("Umask:")?.1.split_whitespace().next()?, 8).ok()
    });
    mode & !UMASK.unwrap_or(0o022)
}

/// What a draft was asked to do to a path, kept so that it can be done again on what another writer has left.
#[derive(Clone)]
enum Step {
    Make(Edit),
    Undo(Record),
    Restore(Record),
}

#[derive(Default)]
pub struct Draft {
    /// The run's user.
    actor: Actor,
    user: Option<User>,
    /// By real path, so that two names for one file meet.
    entries: BTreeMap<PathBuf, Entry>,
    steps: Vec<(PathBuf, Step)>,
    /// The accounts that records name, since looking one up starts a program.
    actors: BTreeMap<Option<String>, Result<Actor>>,
    /// What an undo had to leave as it is, and why.
    pub left_alone: Vec<String>,
}

impl Draft {
    /// For edits on behalf of the run's `user`, whom `actor` acts as.
    pub fn new(actor: &Actor, user: &User) -> Self {
        Self { actor: actor.clone(), user: Some(user.clone()), ..Self::default() }
    }

    /// Where the edit lands.
    pub fn real_path(&self, edit: &Edit) -> Result<PathBuf> {
        self.actor.with(edit.rights).act(|| fs::real_path(&edit.path))
    }

    fn entry(&mut self, path: &Path, actor: &Actor) -> Result<&mut Entry> {
        if !self.entries.contains_key(path) {
            let old = actor.act(|| Node::read(path))?;
            let entry = Entry {
                actor: actor.clone(),
                owner: None,
                new: old.clone(),
                old,
                secret: false,
                whole: false,
                parts: BTreeSet::new(),
                must_stay: false,
            };
            self.entries.insert(path.into(), entry);
        }
        Ok(self.entries.get_mut(path).expect("it was just put there"))
    }

    /// The entry to change. What the user has a share in is written with their rights, even if root has one too.
    fn entry_to_change(&mut self, path: &Path, actor: &Actor) -> Result<&mut Entry> {
        let entry = self.entry(path, actor)?;
        if entry.actor != *actor && (entry.old == entry.new || *actor != Actor::Caller) {
            // Root may have read it for another edit, and the user may be unable to.
            actor.act(|| Node::read(path))?;
            entry.actor = actor.clone();
        }
        Ok(entry)
    }

    /// Says whether the edit changed anything. One that fails leaves the draft as it was.
    pub fn make(&mut self, edit: &Edit) -> Result<bool> {
        let (path, actor) = (self.real_path(edit)?, self.actor.with(edit.rights));
        let is_gift = edit.for_user && actor != self.actor;
        let owner = if is_gift { self.user.clone() } else { None };
        let entry = self.entry_to_change(&path, &actor)?;
        let previous = entry.new.clone();
        entry.make(&edit.want).map_err(|error| error.at(edit.path.display()))?;
        if entry.old == Node::Absent && owner.is_some() {
            entry.owner = owner;
        }
        let changed = entry.new != previous;
        if previous == Node::Absent && changed {
            // The way to the user's folder must be open to them, whatever root's umask.
            if let Err(error) = self.make_parents(&path, &actor, is_gift.then_some(0o755)) {
                self.entry(&path, &actor)?.new = previous;
                return Err(error);
            }
        }
        self.steps.push((path, Step::Make(edit.clone())));
        Ok(changed)
    }

    fn make_parents(&mut self, path: &Path, actor: &Actor, mode: Option<u32>) -> Result<()> {
        let mut missing = Vec::new();
        for folder in path.ancestors().skip(1) {
            match self.entry(folder, actor)?.new {
                Node::Folder { .. } => break,
                Node::File { .. } => bail!("cannot create {}: {} is a file", path.display(), folder.display()),
                Node::Absent => missing.push(folder),
            }
        }
        missing.into_iter().try_for_each(|folder| self.entry(folder, actor)?.make(&Want::Folder { mode }))
    }

    /// A draft for the same user, with nothing in it.
    pub fn blank(&self) -> Self {
        Self { actor: self.actor.clone(), user: self.user.clone(), ..Self::default() }
    }

    /// The same work on these paths alone, starting from what they hold now.
    pub(super) fn again(&self, paths: &BTreeSet<PathBuf>, journal: &Journal) -> Result<Self> {
        let mut draft = self.blank();
        for (_, step) in self.steps.iter().filter(|(path, _)| paths.contains(path)) {
            match step {
                Step::Make(edit) => drop(draft.make(edit)?),
                Step::Undo(record) => draft.undo(record, journal)?,
                Step::Restore(record) => draft.restore(&[record], journal)?,
            }
        }
        Ok(draft)
    }

    /// Reads what `record` changed, wherever a symlink that was made since has moved it, and gives the record for
    /// that place. `None`, with a note, if it cannot be changed there.
    fn reopen(&mut self, record: &Record) -> Option<Record> {
        let actor = self.actors.entry(record.user.clone()).or_insert_with(|| record.actor()).clone();
        let reopened = actor.and_then(|actor| {
            let path = actor.act(|| fs::real_path(&record.path))?;
            let entry = self.entry_to_change(&path, &actor)?;
            let (actor, is_undone) = (entry.actor.clone(), entry.new.fingerprint() == record.before);
            let format = record.parts.first().map(|change| change.part.format);
            if !is_undone
                && let Some(obstacle) = actor.act(|| Ok(obstacle(&record.path, record.after.mode(), format)))?
            {
                bail!("{obstacle}");
            }
            let is_held = record.before == Fingerprint::Absent
                && actor.act(|| Ok(fs::read_link(&record.path).is_some() || fs::Ties::of(&path)?.mounted))?;
            Ok((path, is_held))
        });
        match reopened {
            Ok((path, false)) => return Some(Record { path, ..record.clone() }),
            // To remove it would leave the link dangling, so only our parts go.
            Ok((path, true)) if !record.parts.is_empty() => {
                self.entries.get_mut(&path).expect("it was just read").must_stay = true;
                return Some(Record { path, ..record.clone() });
            }
            Ok(_) => self.leave(record, "has been linked or mounted since"),
            Err(error) => self.leave(record, &format!("cannot be put back: {error}")),
        }
        None
    }

    /// Takes a change back: to the exact bytes if nobody has touched the path since, and otherwise only our parts.
    pub fn undo(&mut self, journalled: &Record, journal: &Journal) -> Result<()> {
        let Some(record) = &self.reopen(journalled) else { return Ok(()) };
        self.steps.push((record.path.clone(), Step::Undo(journalled.clone())));
        let entry = &self.entries[&record.path];
        if entry.must_stay && record.before == Fingerprint::Absent {
            return self.undo_parts(record);
        }
        let now = entry.new.fingerprint();
        let same_content = now.content().is_some() && now.content() == record.after.content();
        if now == record.before {
            Ok(())
        } else if now == record.after || (same_content && record.parts.is_empty()) {
            self.put_back(record, journal, now == record.after)
        } else if record.parts.is_empty() {
            self.leave(record, "has been changed since");
            Ok(())
        } else {
            self.undo_parts(record)
        }
    }

    /// Takes back records that each hold one part or one whole path, whatever else was changed along with them.
    pub fn restore(&mut self, records: &[&Record], journal: &Journal) -> Result<()> {
        let mut records = records.to_vec();
        // What a folder or a server's table holds goes before it.
        records.sort_by_key(|record| (Reverse(&record.path), record.parts.iter().any(|change| change.part.is_vital())));
        for journalled in records {
            if journalled.parts.is_empty() {
                if let Err(error) = self.undo(journalled, journal) {
                    self.leave(journalled, &format!("cannot be put back: {error}"));
                }
            } else if let Some(record) = self.reopen(journalled) {
                self.steps.push((record.path.clone(), Step::Restore(journalled.clone())));
                self.undo_parts(&record)?;
            }
        }
        Ok(())
    }

    fn undo_parts(&mut self, record: &Record) -> Result<()> {
        let mut changes: Vec<_> = record.parts.iter().rev().collect();
        changes.sort_by_key(|change| change.part.is_vital());
        for change in changes {
            if change.before_withheld || change.after_withheld {
                self.leave_secret(record, change);
                continue;
            }
            let entry = self.entries.get_mut(&record.path).expect("the record has been reopened");
            if !entry.undo_part(change, record.before == Fingerprint::Absent)? {
                self.leave(record, &format!("has had {} changed since", change.part));
            }
        }
        Ok(())
    }

    fn put_back(&mut self, record: &Record, journal: &Journal, with_mode: bool) -> Result<()> {
        let old = match &record.before {
            Fingerprint::Absent if self.holds_anything(&record.path)? => Err("is not empty"),
            Fingerprint::Absent => Ok(Node::Absent),
            Fingerprint::Folder { mode } => Ok(Node::Folder { mode: *mode }),
            Fingerprint::File { .. } if record.secret => Err("is a secret, whose earlier value is never kept"),
            Fingerprint::File { mode, .. } => {
                let mode = self.entries[&record.path].new.mode().filter(|_| !with_mode).unwrap_or(*mode);
                match self.old_content(record, journal) {
                    Ok(content) => Ok(Node::File { content: content.into(), mode }),
                    // The keys' old values are in the record too, without their spelling.
                    Err(_) if !record.parts.is_empty() => return self.undo_parts(record),
                    Err(error) => return Err(error),
                }
            }
        };
        match old {
            Err(reason) => self.leave(record, reason),
            Ok(old) => {
                let actor = self.entries[&record.path].actor.clone();
                if old != Node::Absent {
                    self.make_parents(&record.path, &actor, None)?;
                }
                let entry = self.entry(&record.path, &actor)?;
                entry.new = old;
                entry.secret |= record.secret;
                entry.whole |= record.parts.is_empty();
                entry.parts.extend(record.parts.iter().map(|change| change.part.clone()));
            }
        }
        Ok(())
    }

    /// What the path held before a change that is still exactly as it was made.
    fn old_content(&mut self, record: &Record, journal: &Journal) -> Result<Vec<u8>> {
        let restored = journal.restore(record, self.entries[&record.path].new.bytes()?)?;
        if restored.lacks_secret {
            self.leave(
                record,
                &format!("has {MASK} in place of a secret, which is never kept and is no longer at hand"),
            );
        }
        for change in record.parts.iter().filter(|change| change.before_withheld) {
            self.leave_secret(record, change);
        }
        Ok(restored.content)
    }

    fn leave_secret(&mut self, record: &Record, change: &PartRecord) {
        self.leave(record, &format!("keeps {} as it is, since a secret's value is never journalled", change.part));
    }

    fn holds_anything(&self, path: &Path) -> Result<bool> {
        let entry = &self.entries[path];
        let stays = |child: &PathBuf| self.entries.get(child).is_none_or(|child| child.new != Node::Absent);
        Ok(matches!(entry.new, Node::Folder { .. }) && entry.actor.act(|| fs::list(path))?.iter().any(stays))
    }

    fn leave(&mut self, record: &Record, reason: &str) {
        let note = format!("{} {reason}", record.path.display());
        if !self.left_alone.contains(&note) {
            self.left_alone.push(note);
        }
    }

    /// The paths that will change, folders before what they hold.
    pub(super) fn changed(&self) -> impl DoubleEndedIterator<Item = (&PathBuf, &Entry)> {
        self.entries.iter().filter(|(_, entry)| entry.old != entry.new)
    }

    /// The files that will change, as they will be.
    pub fn contents(&self) -> BTreeMap<PathBuf, Arc<[u8]>> {
        let content = |(path, entry): (&PathBuf, &Entry)| match &entry.new {
            Node::File { content, .. } => Some((path.clone(), content.clone())),
            _ => None,
        };
        self.changed().filter_map(content).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.changed().next().is_none()
    }
}
