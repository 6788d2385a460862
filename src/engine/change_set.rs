//! The changes that some fixes ask for, gathered for `plan` to show or for `apply` to make.

use std::collections::BTreeMap;

use super::Inspection;
use crate::{
    Error, Result,
    change::{Action, Change, Draft, Edit, Record, Stage, journal::Journal},
    check::ProbeResult,
};

/// The changes of some fixes, by kind.
#[derive(Default)]
pub struct ChangeSet<'a> {
    pub restores: Vec<&'a Record>,
    pub edits: Vec<(&'a ProbeResult, &'a Edit)>,
    /// In the order of work, each with the results that ask for it.
    pub actions: BTreeMap<(Stage, usize, &'a str), (&'a Action, Vec<&'a ProbeResult>)>,
}

impl<'a> ChangeSet<'a> {
    pub fn of(changes: impl IntoIterator<Item = (&'a ProbeResult, &'a Change)>) -> Self {
        let mut pending = Self::default();
        for (result, change) in changes {
            match change {
                Change::Restore(record) => pending.restores.push(record),
                Change::Edit(edit) => pending.edits.push((result, edit)),
                Change::Action(action) => {
                    pending.actions.entry(action.position()).or_insert((action, Vec::new())).1.push(result);
                }
            }
        }
        pending
    }

    /// Makes the restores and edits in the draft. An edit that its file does not allow is dropped, and returned with
    /// the reason. One that is blocked only by another edit is an error, since the profile then contradicts itself.
    pub fn draft(&mut self, draft: &mut Draft, journal: &Journal) -> Result<Vec<(&'a ProbeResult, Error)>> {
        draft.restore(&self.restores, journal)?;
        let mut failures = Vec::new();
        for (result, edit) in std::mem::take(&mut self.edits) {
            match draft.make(edit) {
                Ok(_) => self.edits.push((result, edit)),
                Err(error) if draft.blank().make(edit).is_ok() => return Err(error),
                Err(error) => failures.push((result, error)),
            }
        }
        Ok(failures)
    }
}

pub fn due_changes(inspection: &Inspection) -> impl Iterator<Item = (&ProbeResult, &Change)> {
    let due = inspection.results.iter().filter_map(|result| Some((result, result.finding.due_fix()?)));
    due.flat_map(|(result, fix)| fix.changes.iter().map(move |change| (result, change)))
}
