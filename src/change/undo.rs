//! Undoes journalled changes in a draft, and keeps whatever others have changed since.

use std::{
    cmp::Reverse,
    path::{Path, PathBuf},
};

use itertools::Itertools;

use super::{
    Draft, Node, Record, draft::Step, fingerprint::Fingerprint, journal::Journal, obstacle, part::PartRecord,
    saved::Restored,
};
use crate::{
    Result, bail,
    host::fs::{self, Owner},
    text::secret::MASK,
};

const NEVER_KEPT: &str = "is a secret, whose earlier value is never kept";

impl Draft {
    /// Reads what `record` changed, wherever a symlink that was made since has moved it, and gives the record for
    /// that place. `None`, with a note, if it cannot be changed there.
    fn reopen(&mut self, record: &Record) -> Option<Record> {
        let actor = self.actors.entry(record.user.clone()).or_insert_with(|| record.actor()).clone();
        let reopened = actor.and_then(|actor| {
            if self.unlinks(&record.path) {
                self.entry_to_change(&record.path, &actor)?;
                return Ok((record.path.clone(), false));
            }
            let names = self.names.get_mut();
            let path = match record.is_link() {
                true => names.resolve_no_follow(&record.path, &actor)?,
                false => names.resolve(&record.path, &actor)?,
            };
            let entry = self.entry_to_change(&path, &actor)?;
            let actor = entry.actor.clone();
            let is_undone = entry.new.fingerprint() == record.before;
            let format = record.parts.first().map(|change| change.part.format);
            let look = || match record.is_link() {
                true => obstacle::of_link(&record.path),
                false => obstacle::of_file(&record.path, record.results().find_map(Fingerprint::mode), format),
            };
            if !is_undone && let Some(obstacle) = actor.act(|| Ok(look()))? {
                bail!("{obstacle}");
            }
            let is_linked = record.before == Fingerprint::Absent
                && !record.is_link()
                && actor
                    .act(|| Ok(fs::read_link(&record.path).is_some() || fs::RenameObstacles::of(&path)?.mounted))?;
            Ok((path, is_linked))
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
        let now = match &entry.intended {
            // An earlier change of the whole path is undone without the content that could not be put together.
            Some(meant) if record.parts.is_empty() => meant.clone(),
            _ => entry.new.fingerprint(),
        };
        // That secret is no change of somebody else's, so it goes with an earlier change of the whole file.
        let stands_in = entry.has_later_secret && record.parts.is_empty() && record.after.content().is_some();
        let is_same = stands_in || record.results().any(|result| now == *result);
        let same_content = now.content().is_some() && record.results().any(|result| now.content() == result.content());
        if now == record.before {
            if stands_in && record.before.content() != record.after.content() {
                self.left_alone.retain(|note| *note != note_on(record, NEVER_KEPT));
            }
            if let Some(owner) = self.owner_to_restore(record) {
                self.give_back(record, owner)?;
            }
            Ok(())
        } else if is_same || (same_content && record.parts.is_empty()) {
            self.put_back(record, journal, is_same)
        } else if record.parts.is_empty() {
            // Undoing a later apply may just have brought back what somebody had done before it.
            let reason = match entry.new == entry.old {
                true => "has been changed since",
                false => "was changed between two applies, and goes back only as far as that change",
            };
            self.leave(record, reason);
            Ok(())
        } else {
            self.undo_parts(record)
        }
    }

    /// Has a record count as its own the later secret that an undo has left at its path, if there is one. Dropping the
    /// declaration then still takes the secret away.
    pub fn note_later_secret(&self, record: &mut Record) {
        if let Some(entry) = self.entries.get(&record.path).filter(|entry| entry.has_later_secret && record.secret) {
            record.after = entry.new.fingerprint();
        }
    }

    /// Takes back records that each hold one part or one whole path, whatever else was changed along with them.
    pub fn restore(&mut self, records: &[&Record], journal: &Journal) -> Result<()> {
        let mut records = records.to_vec();
        // What a directory or a server's table holds goes before it.
        // The parts with which a file was created go last, and so can take the empty file along.
        records.sort_by_key(|record| {
            let is_vital = record.parts.iter().any(|change| change.part.is_vital());
            (Reverse(&record.path), is_vital, record.before == Fingerprint::Absent)
        });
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
        for change in record.parts.iter().rev().sorted_by_key(|change| change.part.is_vital()) {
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

    /// Returns the owner that `record` replaced, unless somebody has given the path to yet another since.
    fn owner_to_restore(&self, record: &Record) -> Option<Owner> {
        let now = self.entries[&record.path].new_owner();
        record.owner.filter(|change| now.is_none() || change.after == now)?.before
    }

    /// Only whoever changed an owner can change it back, even if the run's user has edited the path since.
    fn give_back(&mut self, record: &Record, owner: Owner) -> Result<()> {
        let actor = self.actors.get(&record.user).expect("the record has been reopened").clone()?;
        let entry = self.entries.get_mut(&record.path).expect("the record has been reopened");
        entry.owner = Some(owner);
        entry.actor = actor;
        entry.secret |= record.secret;
        Ok(())
    }

    fn put_back(&mut self, record: &Record, journal: &Journal, with_mode: bool) -> Result<()> {
        const READ_BY_OTHERS: u32 = 0o044;
        let entry = &self.entries[&record.path];
        let is_private = |mode| mode & 0o004 == 0;
        let owner = self.owner_to_restore(record);
        let holder = owner.or(entry.owner).map_or(entry.holder, |owner| Some(owner.uid).filter(|uid| *uid != 0));
        // One who gives it back has no say in its mode.
        let with_mode = with_mode || owner.is_some();
        let mut intended = None;
        let old = match &record.before {
            Fingerprint::Absent | Fingerprint::Link { .. } | Fingerprint::File { .. }
                if self.holds_anything(&record.path)? =>
            {
                Err("is not empty")
            }
            Fingerprint::Absent => Ok(Node::Absent),
            Fingerprint::Link { target } => Ok(Node::Link { target: target.clone() }),
            Fingerprint::Dir { mode } => Ok(Node::Dir { mode: *mode }),
            Fingerprint::File { .. } if record.secret => {
                let entry = self.entries.get_mut(&record.path).expect("the record has been reopened");
                // A change of owner or mode alone may have been made to a renewed login.
                entry.has_later_secret |=
                    record.after.content().is_some() && record.before.content() != record.after.content();
                Err(NEVER_KEPT)
            }
            Fingerprint::File { mode, .. }
                if is_private(*mode) && holder.is_some() && holder != record.holder && owner.is_none() =>
            {
                if !record.parts.is_empty() {
                    return self.undo_parts(record);
                }
                Err("belongs to a user who may not have been able to read what it held")
            }
            Fingerprint::File { mode, .. } => {
                let mode = match entry.new.mode() {
                    // A mode that was set since stays, but does not open the old content to more readers.
                    Some(now) if !with_mode => now & (mode | !READ_BY_OTHERS),
                    _ => *mode,
                };
                match self.old_content(record, journal) {
                    Ok(Restored { content, lacks_secret }) => {
                        intended = lacks_secret.then(|| record.before.clone());
                        if lacks_secret && content.trim_ascii() == MASK.as_bytes() {
                            // The mask alone is of no use to anybody.
                            Ok(self.entries[&record.path].new.clone())
                        } else {
                            Ok(Node::File { content: content.into(), mode })
                        }
                    }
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
                    self.make_parents(&record.path, &actor, owner)?;
                    owner.map_or(Ok(()), |owner| self.give_back(record, owner))?;
                }
                self.left_alone.retain(|note| *note != note_on(record, NEVER_KEPT));
                let entry = self.entry(&record.path, &actor)?;
                entry.new = old;
                entry.has_later_secret = false;
                entry.intended = intended;
                entry.secret |= record.secret;
                entry.whole |= record.parts.is_empty();
                entry.parts.extend(record.parts.iter().map(|change| change.part.clone()));
            }
        }
        Ok(())
    }

    /// What the path held before a change that is still exactly as it was made.
    fn old_content(&mut self, record: &Record, journal: &Journal) -> Result<Restored> {
        let new = if record.is_link() || record.is_dir() { &[] } else { self.entries[&record.path].new.bytes()? };
        let restored = journal.restore(record, new)?;
        for change in record.parts.iter().filter(|change| change.before_withheld) {
            self.leave_secret(record, change);
        }
        Ok(restored)
    }

    fn leave_secret(&mut self, record: &Record, change: &PartRecord) {
        self.leave(record, &format!("keeps {} as it is, since a secret's value is never journalled", change.part));
    }

    fn holds_anything(&self, path: &Path) -> Result<bool> {
        let entry = &self.entries[path];
        let stays = |child: &PathBuf| self.entries.get(child).is_none_or(|child| child.new != Node::Absent);
        let is_on_disk = !self.unlinks(path);
        Ok(matches!(entry.new, Node::Dir { .. }) && is_on_disk && entry.actor.act(|| fs::list(path))?.iter().any(stays))
    }

    fn leave(&mut self, record: &Record, reason: &str) {
        let note = note_on(record, reason);
        if !self.left_alone.contains(&note) {
            self.left_alone.push(note);
        }
    }
}

fn note_on(record: &Record, reason: &str) -> String {
    format!("{} {reason}", record.path.display())
}
