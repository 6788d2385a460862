//! One path of a draft: what it holds, and what it will.

use std::{collections::BTreeSet, os::unix::fs::MetadataExt, path::Path, sync::LazyLock};

use itertools::Itertools;
use nix::unistd::geteuid;

use super::{
    Desired, Edit, Format, Node, Part, fingerprint::Fingerprint, format, part::PartRecord, record::OwnerChange,
};
use crate::{
    Result,
    host::{
        Actor, credentials,
        fs::{self, Owner},
        process::Process,
    },
};

pub(super) struct Entry {
    pub actor: Actor,
    /// Who it belongs to on the disk.
    pub old_owner: Option<Owner>,
    /// Who it will belong to, if an edit or an undo has said so.
    pub owner: Option<Owner>,
    /// The user whose file it is, if root edits one that is not its own.
    pub holder: Option<u32>,
    pub old: Node,
    pub new: Node,
    pub secret: bool,
    /// Whether more than `parts` was replaced.
    pub whole: bool,
    pub parts: BTreeSet<Part>,
    /// An undo may empty it, and not remove it.
    pub must_stay: bool,
    /// What an undo would have restored, if it had not lacked a secret's value.
    pub intended: Option<Fingerprint>,
    /// It holds a secret that preflight wrote, which an undo has left for want of the earlier value.
    pub has_later_secret: bool,
}

impl Entry {
    /// `path` is a real path, so its last name is a symlink only if the change is about that link.
    pub fn read(path: &Path, actor: &Actor) -> Result<Self> {
        let old = actor.act(|| Node::read_no_follow(path))?;
        let is_root = *actor == Actor::Caller && geteuid().is_root();
        let found = if is_root && !old.is_link() { fs::metadata(path)? } else { None };
        let holder = found.filter(|found| found.is_file() && found.uid() != 0).map(|found| found.uid());
        let old_owner = if old == Node::Absent { None } else { actor.act(|| Owner::at(path))? };
        Ok(Self { holder, old_owner, ..Self::new(old, actor) })
    }

    pub fn new(old: Node, actor: &Actor) -> Self {
        Self {
            holder: None,
            actor: actor.clone(),
            old_owner: None,
            owner: None,
            new: old.clone(),
            old,
            secret: false,
            whole: false,
            parts: BTreeSet::new(),
            must_stay: false,
            intended: None,
            has_later_secret: false,
        }
    }

    /// Who it will belong to. `None` if it will not exist, or goes to whoever makes it.
    pub fn new_owner(&self) -> Option<Owner> {
        if self.new == Node::Absent { None } else { self.owner.or(self.old_owner) }
    }

    /// Whether it exists, and passes to another user or group.
    pub fn changes_hands(&self) -> bool {
        self.old_owner.zip(self.new_owner()).is_some_and(|(old, new)| old != new)
    }

    pub fn is_changed(&self) -> bool {
        self.old != self.new || self.changes_hands()
    }

    /// What an undo must know of its owners. `None` where writing it back gives the right one by itself.
    pub fn owner_change(&self) -> Option<OwnerChange> {
        let (before, after) = (self.old_owner, self.new_owner());
        let is_needed = match (before, after) {
            (Some(before), None) => {
                let is_root = self.actor == Actor::Caller && geteuid().is_root();
                is_root && (credentials::is_other_user(before.uid) || before.uid == 0 && before.gid != 0)
            }
            // A symlink that is replaced does not keep its owner.
            _ => self.owner.is_some() && (before != after || self.new.is_link()),
        };
        is_needed.then_some(OwnerChange { before, after })
    }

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

    pub fn make_edit(&mut self, edit: &Edit) -> Result<()> {
        match (edit.part(), &edit.place_of_line) {
            (Some(part), Some(place)) if !edit.want.is_met_by(&self.new)? => {
                let text = format::insert_line(&self.new.text_in(part.format)?, &part.key[0], place);
                self.rewrite(text, part);
            }
            _ => self.make(&edit.want)?,
        }
        let was = self.new_owner();
        self.owner = edit.owner.or(self.owner);
        let passes_on = was.is_some() && was != self.new_owner();
        if let Node::File { mode, .. } = &mut self.new {
            // As with chown(2), a file that changes hands loses its set-id bits. A user from whom it is taken must not keep a
            // way to write it.
            let lost = match was.zip(edit.owner).filter(|_| passes_on) {
                Some((old, new)) if old.uid != 0 && old.uid != new.uid => 0o6022,
                Some(_) => 0o6000,
                None => 0,
            };
            *mode = edit.want.mode().or(edit.file_mode).unwrap_or(*mode & !lost);
        }
        self.secret |= passes_on && matches!(edit.want, Desired::Secret(_));
        Ok(())
    }

    pub fn make(&mut self, want: &Desired) -> Result<()> {
        if want.is_met_by(&self.new)? {
            return Ok(());
        }
        let mode = |wanted: &Option<u32>, fresh| wanted.or(self.new.mode()).unwrap_or(unmasked(fresh));
        self.new = match want {
            Desired::File { content, mode: wanted } => {
                Node::File { content: content.clone(), mode: mode(wanted, 0o644) }
            }
            Desired::Secret(content) => Node::File { content: content.clone(), mode: 0o600 },
            Desired::Dir { mode: wanted } => Node::Dir { mode: mode(wanted, 0o755) },
            Desired::Link(target) => Node::Link { target: target.clone() },
            Desired::Part(part, value) => {
                let text = part.assign(&self.new.text_in(part.format)?, value.as_ref(), part.key.len())?;
                self.rewrite(text, part);
                return Ok(());
            }
        };
        self.whole = true;
        self.secret |= matches!(want, Desired::Secret(_));
        Ok(())
    }

    /// Puts a part's old value back. Returns false if somebody has changed the part since.
    pub fn undo_part(&mut self, change: &PartRecord, file_was_absent: bool) -> Result<bool> {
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
        if self.whole {
            return Ok(Vec::new());
        }
        let mut records = Vec::new();
        // A file may have both keys and whole lines of ours.
        for (format, parts) in &self.parts.iter().chunk_by(|part| part.format) {
            let (old, new) = (self.old.parse(format)?, self.new.parse(format)?);
            let record = |part: &Part| PartRecord {
                part: part.clone(),
                before: part.get(&old).cloned(),
                after: part.get(&new).cloned(),
                depth: part.depth_in(&old),
                before_withheld: false,
                after_withheld: false,
            };
            records.extend(parts.map(record).filter(|record| record.before != record.after));
        }
        Ok(records)
    }
}

/// Returns the mode that the umask leaves of `mode`.
pub fn unmasked(mode: u32) -> u32 {
    // umask(2) cannot be read without being set, which would race with other threads.
    static UMASK: LazyLock<Option<u32>> = LazyLock::new(|| Process::current()?.status()?.umask);
    mode & !UMASK.unwrap_or(0o022)
}
