//! What the trial's applies wrote to each path, from the journal.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use crate::{
    Result,
    change::{Node, Record, journal::Journal},
    host::fs,
};

#[derive(Default)]
pub struct JournalledWrites {
    /// By real path, the oldest first.
    pub records: BTreeMap<PathBuf, Vec<Record>>,
    /// The actions of the last apply that had any.
    pub actions: Vec<String>,
}

impl JournalledWrites {
    pub fn after(generation: u32, journal: &Journal) -> Result<Self> {
        let mut history = Self::default();
        for number in generation + 1..=journal.newest()? {
            let generation = journal.generation(number)?;
            for record in generation.files {
                history.records.entry(record.path.clone()).or_default().push(record);
            }
            if !generation.actions.is_empty() {
                history.actions = generation.actions;
            }
        }
        Ok(history)
    }

    /// Whether something else has written to a path since preflight first did.
    pub fn was_overwritten(&self, path: &Path) -> bool {
        let records = self.records.get(path).map(Vec::as_slice).unwrap_or_default();
        let now = || Node::read_no_follow(path).ok().map(|node| node.fingerprint());
        records.windows(2).any(|pair| pair[0].after != pair[1].before)
            || records.last().is_some_and(|last| Some(&last.after) != now().as_ref())
    }

    /// Whether a rollback promises to put the path back exactly. It must be asked before the rollback.
    pub fn can_undo(&self, path: &Path) -> bool {
        let Some(first) = self.records.get(path).and_then(|records| records.first()) else { return false };
        let was_absent = |record: &Record| record.before == Node::Absent.fingerprint();
        let is_removed = |entry: &PathBuf| self.can_undo(entry) && was_absent(&self.records[entry][0]);
        let is_dir = || matches!(Node::read_no_follow(path), Ok(Node::Dir { .. }));
        let keeps_something = || is_dir() && !fs::list(path).is_ok_and(|entries| entries.iter().all(is_removed));
        // A secret's earlier value is never kept, and a directory that holds anything is never removed.
        let cannot_restore = if was_absent(first) { keeps_something() } else { first.secret };
        !cannot_restore && !self.was_overwritten(path)
    }

    pub fn is_as_found(&self, path: &Path) -> bool {
        Node::read_no_follow(path).is_ok_and(|node| node.fingerprint() == self.records[path][0].before)
    }
}
