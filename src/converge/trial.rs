//! Apply, check, apply again, roll back, and compare.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    disk::{CheckSideEffects, DiskSnapshot, PathChange, PathChanges},
    history::JournalledWrites,
    verdict,
};
use crate::{
    Result,
    change::journal::Journal,
    check::{CheckId, Finding},
    engine::{Apply, Engine, FAILED, Inspect, Rollback},
    fleet::{self, Changes, Nothing, Task, WorkerRequest, WorkerResponse},
    host::{fs, progress},
    profile::UserCopy,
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
        request.options.is_trial = true;
        let engine = Engine::open(request.clone())?;
        // Here an agent could reach the network, so it is started only for its version.
        request.skip.push("rehearse".into());
        let state = fs::real_path(&engine.state)?;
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
        let second = fleet::local(&request, &Apply)?;
        let settled = DiskSnapshot::now()?;

        let noise = CheckSideEffects::of(&checked.since(&applied));
        let history = JournalledWrites::after(as_found, &journal)?;
        let found = [&first, &check, &second].into_iter().flat_map(|response| response.findings.clone());
        let mut findings = verdict::judge(found, first.changes.count(), engine.profile);
        let mut moved = noise.leave_out(&settled.since(&checked));
        // A fix that failed again is in the journal. Its own finding says how much that matters.
        if !second.changes.actions.is_empty() && second.changes.actions.iter().all(|action| action.ends_with(FAILED)) {
            moved.retain(|path, _| !path.starts_with(&state));
        }
        findings.extend(second_apply(moved, &state, &history));

        // What an agent writes as it starts is the work of neither an apply nor the rollback.
        progress::say("starting the agents");
        findings.extend(engine.start_agents()?);
        let started = DiskSnapshot::now()?;
        let undoable: Vec<_> = history.records.keys().filter(|path| history.can_undo(path)).collect();

        progress::say("rolling back");
        let rollback = fleet::local(&request, &Rollback { to: Some(as_found) })?;
        let mut strays = noise.leave_out(&DiskSnapshot::now()?.since(&started));
        // Like the state directory, the users' copies of the profile are records that follow a rollback.
        let copies = fs::real_path(&UserCopy::dir(&engine.env))?;
        strays.retain(|path, _| {
            !path.starts_with(&state) && !path.starts_with(&copies) && !history.records.contains_key(path)
        });
        findings.extend(after_rollback(&undoable, &strays, &history));

        Finding::sort(&mut findings);
        let notes = rollback.changes.notes.iter().map(|note| format!("In the rollback: {note}")).collect();
        Ok(WorkerResponse { findings, changes: Changes { notes, ..Changes::default() }, ..check })
    }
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
