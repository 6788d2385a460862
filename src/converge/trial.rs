//! Apply, check, apply again, roll back, and compare.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    disk::{CheckSideEffects, DiskSnapshot, PathChange, PathChanges},
    history::JournalledWrites,
};
use crate::{
    Result,
    catalogue::Grade,
    change::journal::Journal,
    check::{CheckId, Finding, Status},
    engine::{Apply, Inspect, Rollback},
    fleet::{self, Changes, Nothing, Task, WorkerRequest, WorkerResponse},
    host::{Env, fs, progress},
    text::{self, count},
};

/// A fix that unpacks a tree in every apply would otherwise bury the rest of the report.
const MAX_PATHS: usize = 200;

/// The part of `converge` that runs in the sandbox.
#[derive(Serialize, Deserialize)]
pub struct Trial;

impl Task for Trial {
    const NAME: &'static str = "trial";
    type Detail = Nothing;

    fn perform(self, mut request: WorkerRequest) -> Result<WorkerResponse> {
        // Whether a profile settles does not depend on the agents, and here they could reach the network.
        request.skip.push("rehearse".into());
        let env = Env::current();
        let state = fs::real_path(&env.state_dir())?;
        let journal = Journal::under(&state);
        // An apply that was cut short on the real machine would be carried on, and could not be told from ours.
        journal.begin(Duration::ZERO)?.abandon()?;
        let as_found = journal.newest()?;

        progress::say("applying");
        let first = fleet::local(&request, &Apply)?;
        let applied = DiskSnapshot::now()?;
        progress::say("checking");
        let check = fleet::local(&request, &Inspect)?;
        let checked = DiskSnapshot::now()?;
        progress::say("applying again");
        fleet::local(&request, &Apply)?;
        let settled = DiskSnapshot::now()?;

        let noise = CheckSideEffects::of(&checked.since(&applied));
        let history = JournalledWrites::after(as_found, &journal)?;
        let mut findings = unmet(&first, &check);
        findings.extend(second_apply(noise.leave_out(&settled.since(&checked)), &state, &history));
        let undoable: Vec<_> = history.records.keys().filter(|path| history.can_undo(path)).collect();

        progress::say("rolling back");
        let rollback = fleet::local(&request, &Rollback { to: Some(as_found) })?;
        let mut strays = noise.leave_out(&DiskSnapshot::now()?.since(&settled));
        strays.retain(|path, _| !path.starts_with(&state) && !history.records.contains_key(path));
        findings.extend(after_rollback(&undoable, &strays, &history));

        Finding::sort(&mut findings);
        let notes = rollback.changes.notes.iter().map(|note| format!("In the rollback: {note}")).collect();
        Ok(WorkerResponse { findings, changes: Changes { notes, ..Changes::default() }, ..check })
    }
}

/// What the first apply left wrong. Only what it was to fix counts against the profile.
fn unmet(first: &WorkerResponse, check: &WorkerResponse) -> Vec<Finding> {
    let is_due = |finding: &Finding| finding.due_fix().is_some();
    let judge = |finding: &Finding| {
        let is_advice = finding.fix.as_ref().is_some_and(|fix| fix.grade == Grade::Advice);
        // The apply's own finding says how its fix went.
        let same = |known: &&Finding| (&known.id, &known.subject) == (&finding.id, &finding.subject) && is_due(known);
        match finding.status {
            _ if is_due(finding) => {
                Finding { status: Status::Fail, ..first.findings.iter().find(same).unwrap_or(finding).clone() }
            }
            Status::Skip => finding.clone(),
            Status::Unknown if !is_advice => finding.clone(),
            _ => Finding { status: Status::Warn, ..finding.clone() },
        }
    };
    let mut findings: Vec<_> =
        check.findings.iter().filter(|finding| finding.status != Status::Pass).map(judge).collect();
    if !findings.iter().any(|finding| finding.status.blocks()) {
        let message =
            format!("One apply made {}, and left nothing for another.", count(first.changes.count(), "change"));
        findings.push(Finding::pass(message).of(CheckId::CONVERGE_APPLY, "all"));
    }
    findings
}

fn second_apply(mut changed: PathChanges, state: &Path, history: &JournalledWrites) -> Vec<Finding> {
    let ran = match &history.actions[..] {
        [] => String::new(),
        actions => format!("\nThe last fixes besides edits: {}.", text::some_of(actions, 5)),
    };
    if changed.is_empty() {
        return vec![Finding::pass("A second apply wrote nothing.").of(CheckId::CONVERGE_AGAIN, "all")];
    }
    changed.retain(|path, _| !path.starts_with(state));
    if changed.is_empty() {
        let message = format!("A second apply made a generation, though no other path moved.{ran}");
        return vec![Finding::fail(message).of(CheckId::CONVERGE_AGAIN, state.display())];
    }
    each_path(CheckId::CONVERGE_AGAIN, &changed, |path, how| match history.was_overwritten(path) {
        true => format!("Two fixes fight over it: preflight writes it as declared, and another overwrites it.{ran}"),
        false => format!("A second apply {} it.{ran}", verb(how)),
    })
}

fn after_rollback(undoable: &[&PathBuf], strays: &PathChanges, history: &JournalledWrites) -> Vec<Finding> {
    let left =
        undoable.iter().filter(|path| !history.is_as_found(path)).map(|path| ((*path).clone(), PathChange::Wrote));
    let mut findings =
        each_path(CheckId::CONVERGE_ROLLBACK, &left.collect(), |_, _| "It is not as it was found.".into());
    findings.extend(each_path(CheckId::CONVERGE_ROLLBACK, strays, |_, how| {
        format!("The rollback {} it, and no apply had.", verb(how))
    }));
    if findings.is_empty() {
        let message = format!("A rollback put back {}.", count(undoable.len(), "path"));
        findings.push(Finding::pass(message).of(CheckId::CONVERGE_ROLLBACK, "all"));
    }
    findings
}

fn each_path(id: CheckId, changed: &PathChanges, message: impl Fn(&Path, PathChange) -> String) -> Vec<Finding> {
    let failure = |path: &Path, message: String| Finding::fail(message).of(id, path.display()).masked();
    let named = changed.iter().take(MAX_PATHS).map(|(path, how)| failure(path, message(path, *how)));
    let more = format!("From here on, {} more moved.", changed.len().saturating_sub(MAX_PATHS));
    named.chain(changed.keys().nth(MAX_PATHS).map(|path| failure(path, more))).collect()
}

fn verb(how: PathChange) -> &'static str {
    match how {
        PathChange::Created => "created",
        PathChange::Wrote => "wrote",
        PathChange::Removed => "removed",
    }
}
