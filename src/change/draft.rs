//! The host's files as they will be, worked out in memory before the first write.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Desired, Edit, Node, RealPaths, Record, entry::Entry, writers::WriterLocks};
use crate::{
    Result, bail,
    host::{Actor, fs::Owner},
};

/// What a draft was asked to do to a path, kept so that it can be done again on what another writer has left.
#[derive(Clone)]
pub(super) enum Step {
    Make(Edit),
    Undo(Record),
    Restore(Record),
}

#[derive(Default)]
pub struct Draft {
    /// The run's user.
    actor: Actor,
    /// By real path, so that two names for one file share an entry.
    pub(super) entries: BTreeMap<PathBuf, Entry>,
    pub(super) names: RefCell<RealPaths>,
    pub(super) steps: Vec<(PathBuf, Step)>,
    /// The accounts that records name, since looking one up starts a program.
    pub(super) actors: BTreeMap<Option<String>, Result<Actor>>,
    /// The locks that were taken before these files were read, to keep other programs out.
    pub(super) held: BTreeMap<PathBuf, WriterLocks>,
    /// What an undo had to leave as it is, and why.
    pub left_alone: Vec<String>,
}

impl Draft {
    /// For edits on behalf of the run's user, whom `actor` acts as.
    pub fn new(actor: &Actor) -> Self {
        Self { actor: actor.clone(), ..Self::default() }
    }

    /// The path of the file that the edit really changes.
    pub fn real_path(&self, edit: &Edit) -> Result<PathBuf> {
        self.names.borrow_mut().of_edit(edit, &self.actor)
    }

    pub(super) fn entry(&mut self, path: &Path, actor: &Actor) -> Result<&mut Entry> {
        if !self.entries.contains_key(path) {
            let is_hidden = path.parent().is_some_and(|dir| self.unlinks(dir));
            let entry = if is_hidden { Entry::new(Node::Absent, actor) } else { Entry::read(path, actor)? };
            self.entries.insert(path.into(), entry);
        }
        Ok(self.entries.get_mut(path).expect("it was just put there"))
    }

    /// Whether the draft removes a symlink at `path` or above it, or a file where a folder is to be. What the disk shows
    /// there is then not what will be.
    pub(super) fn unlinks(&self, path: &Path) -> bool {
        let gives_way = |(name, entry): (&PathBuf, &Entry)| match (&entry.old, &entry.new) {
            (Node::File { .. }, Node::Dir { .. }) => true,
            (Node::File { .. }, Node::Absent) => name != path,
            (old, new) => old.is_link() && !new.is_link(),
        };
        path.ancestors().filter_map(|name| self.entries.get_key_value(name)).any(gives_way)
    }

    /// The entry to change. A path that both root and the user change is written with the user's rights.
    pub(super) fn entry_to_change(&mut self, path: &Path, actor: &Actor) -> Result<&mut Entry> {
        let entry = self.entry(path, actor)?;
        if entry.actor != *actor && (!entry.is_changed() || *actor != Actor::Caller) {
            // Root may have read it for another edit, and the user may be unable to.
            actor.act(|| Node::read_no_follow(path))?;
            entry.actor = actor.clone();
        }
        Ok(entry)
    }

    /// Says whether the edit changed anything. One that fails leaves the draft as it was.
    pub fn make(&mut self, edit: &Edit) -> Result<bool> {
        let path = self.real_path(edit)?;
        let actor = self.actor.with(edit.rights);
        let entry = self.entry_to_change(&path, &actor)?;
        let previous = (entry.new.clone(), entry.new_owner());
        entry.make_edit(edit).map_err(|error| error.at(edit.path.display()))?;
        let changed = (entry.new.clone(), entry.new_owner()) != previous;
        if previous.0 == Node::Absent
            && changed
            && let Err(error) = self.make_parents(&path, &actor, edit.owner)
        {
            self.entry(&path, &actor)?.new = Node::Absent;
            return Err(error);
        }
        self.steps.push((path, Step::Make(edit.clone())));
        Ok(changed)
    }

    /// Makes the directories above a path that will belong to `owner`. They are that owner's too if the nearest one that
    /// exists is. Otherwise they are open to the owner, whatever root's umask.
    pub(super) fn make_parents(&mut self, path: &Path, actor: &Actor, owner: Option<Owner>) -> Result<()> {
        let mut missing = Vec::new();
        let mut nearest = None;
        for dir in path.ancestors().skip(1) {
            let entry = self.entry(dir, actor)?;
            match entry.new {
                Node::Dir { .. } => {
                    nearest = entry.new_owner();
                    break;
                }
                Node::File { .. } => bail!("cannot create {}: {} is a file", path.display(), dir.display()),
                Node::Link { .. } => bail!("cannot create {}: {} becomes a symlink", path.display(), dir.display()),
                Node::Absent => missing.push(dir),
            }
        }
        let inherited = owner.filter(|owner| nearest.is_some_and(|nearest| nearest.uid == owner.uid));
        let mode = (owner.is_some() && inherited.is_none() && *actor == Actor::Caller).then_some(0o755);
        for dir in missing {
            let entry = self.entry(dir, actor)?;
            entry.make(&Desired::Dir { mode })?;
            entry.owner = inherited.or(entry.owner);
        }
        Ok(())
    }

    /// A draft for the same user, with nothing in it.
    pub fn blank(&self) -> Self {
        Self::new(&self.actor)
    }

    /// The paths that will change, directories before what they hold.
    pub(super) fn changed(&self) -> impl DoubleEndedIterator<Item = (&PathBuf, &Entry)> {
        self.entries.iter().filter(|(_, entry)| entry.is_changed())
    }

    /// The files that will change, as they will be.
    pub fn contents(&self) -> BTreeMap<PathBuf, Arc<[u8]>> {
        let content = |(path, entry): (&PathBuf, &Entry)| match &entry.new {
            Node::File { content, .. } => Some((path.clone(), content.clone())),
            _ => None,
        };
        self.changed().filter_map(content).collect()
    }

    /// Returns what each path that changes will be.
    pub fn changed_nodes(&self) -> impl Iterator<Item = (&PathBuf, &Node)> {
        self.changed().map(|(path, entry)| (path, &entry.new))
    }

    /// The symlinks that will be made or moved, each with its target.
    pub fn links(&self) -> impl Iterator<Item = (&Path, &Path)> {
        self.changed().filter_map(|(path, entry)| match &entry.new {
            Node::Link { target } => Some((path.as_path(), target.as_path())),
            _ => None,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.changed().next().is_none()
    }
}
