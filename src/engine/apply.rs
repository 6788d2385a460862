//! `check`, `plan` and `apply`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    time::Duration,
};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Engine, Inspection, managed, secrets::StoredProfile, validate};
use crate::{
    Error, Result,
    change::{
        Action, Change, Draft, Edit, Record, Stage, StateRecords, Transaction,
        journal::{Journal, ProfileRecord},
        shell,
    },
    check::{Check, CheckId, ProbeResult},
    fleet::{Changes, Nothing, Task, WorkerRequest, WorkerResponse},
    host::{Actor, progress},
    profile::{AgentName, Applied},
    store::Store,
    text,
};

/// How long to wait for another apply or rollback.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// Each fix is tried once, so this only stops checks that ask for something new in every pass.
const MAX_PASSES: usize = 16;

/// The changes of some fixes, by kind.
#[derive(Default)]
struct ChangeSet<'a> {
    restores: Vec<&'a Record>,
    edits: Vec<(&'a ProbeResult, &'a Edit)>,
    /// By stage and summary.
    actions: BTreeMap<(Stage, String), &'a Action>,
    /// The summaries of those that only fill the store, at whichever stage. A rollback has nothing of theirs to undo.
    builds: BTreeSet<&'a str>,
}

impl<'a> ChangeSet<'a> {
    fn of(changes: impl IntoIterator<Item = (&'a ProbeResult, &'a Change)>) -> Self {
        let mut pending = Self::default();
        for (result, change) in changes {
            match change {
                Change::Restore(record) => pending.restores.push(record),
                Change::Edit(edit) => pending.edits.push((result, edit)),
                Change::Action(action) => {
                    if result.finding.id == CheckId::TOOL {
                        pending.builds.insert(&action.summary);
                    }
                    pending.actions.insert((action.stage, action.summary.clone()), action);
                }
            }
        }
        pending
    }

    /// Makes the restores and edits in the draft. An edit that its file does not allow is dropped, and returned with
    /// the reason. One that is blocked only by another edit is an error, since the profile then contradicts itself.
    fn draft(&mut self, draft: &mut Draft, journal: &Journal) -> Result<Vec<(&'a ProbeResult, Error)>> {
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

fn summary_of(result: &ProbeResult) -> String {
    result.finding.fix.as_ref().map(|fix| fix.summary.clone()).unwrap_or_default()
}

fn with_hint(error: Error) -> String {
    [error.message].into_iter().chain(error.hint).join("\n")
}

fn due_changes(inspection: &Inspection) -> impl Iterator<Item = (&ProbeResult, &Change)> {
    let due = inspection.results.iter().filter_map(|result| Some((result, result.finding.due_fix()?)));
    due.flat_map(|(result, fix)| fix.changes.iter().map(move |change| (result, change)))
}

/// Whether a check is in an area that judges the agents' settings, which a plan's own edits may change.
fn reads_agents_settings(id: CheckId) -> bool {
    let one_of_each = [CheckId::SETTING, CheckId::AGENT_CONFIG, CheckId::MCP_STARTS, CheckId::MODEL_CONTEXT];
    one_of_each.iter().any(|other| other.area() == id.area())
        || AgentName::ALL.iter().any(|agent| id.is_in(agent.as_str()))
}

/// `preflight check`.
#[derive(Serialize, Deserialize)]
pub struct Inspect;

impl Task for Inspect {
    const NAME: &'static str = "check";
    type Detail = Nothing;

    fn perform(self, request: WorkerRequest) -> Result<WorkerResponse> {
        let engine = Engine::open(request)?;
        Ok(engine.answer(&engine.inspect()?, Nothing {}))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Plan;

impl Task for Plan {
    const NAME: &'static str = "plan";
    type Detail = Nothing;

    fn perform(self, request: WorkerRequest) -> Result<WorkerResponse> {
        let engine = Engine::open(request)?;
        let inspection = engine.inspect()?;
        let journal = engine.journal();
        validate::declarations(&inspection)?;
        let mut pending = ChangeSet::of(due_changes(&inspection));
        let mut draft = Draft::new(&inspection.cx.launch.actor, &inspection.cx.launch.user);
        let failures = pending.draft(&mut draft, &journal)?;
        // A server that this plan defines has faults of its own, which show once the agents read the draft.
        let mut seen = BTreeMap::new();
        for _ in 0..MAX_PASSES {
            let mut launch = engine.launch()?;
            launch.drafted = draft.contents();
            let has_agents = || launch.user_exists && inspection.cx.agents().next().is_some();
            if launch.drafted == seen || inspection.cut_short || !has_agents() {
                break;
            }
            seen.clone_from(&launch.drafted);
            let mut preview =
                engine.run_checks(engine.context(launch), Check::all().filter(|check| reads_agents_settings(check.id)));
            validate::fixes(&mut preview);
            ChangeSet::of(due_changes(&preview)).draft(&mut draft, &journal)?;
        }
        let mut answer = engine.answer(&inspection, Nothing {});
        let mut notes = std::mem::take(&mut answer.changes.notes);
        let secrets = journal.secrets();
        notes.extend(draft.notes(&secrets));
        for (result, error) in failures {
            notes.push(text::safe(&format!("The fix of `{}` would fail: {error}.", result.finding.label())));
        }
        if pending.actions.keys().any(|(stage, _)| *stage < Stage::Commands && *stage != Stage::Files) {
            notes.push("What these bring is checked in turn, and may call for more changes.".into());
        }
        let actions = pending.actions.keys().map(|(_, summary)| text::safe(summary)).collect();
        answer.changes = Changes { files: draft.diffs(&secrets)?, actions, notes, ..Changes::default() };
        Ok(answer)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Apply;

impl Task for Apply {
    const NAME: &'static str = "apply";
    const CHANGES_HOST: bool = true;
    type Detail = Nothing;

    fn perform(self, request: WorkerRequest) -> Result<WorkerResponse> {
        let engine = Engine::open(request)?;
        let journal = engine.journal();
        let mut transaction = journal.begin(LOCK_TIMEOUT)?;
        let _store = hold_store(&engine);
        let notes = std::mem::take(&mut transaction.notes);
        let mut applier = Applier {
            profile: StoredProfile::of(&engine.resolved, &transaction.secrets),
            engine: &engine,
            journal: &journal,
            transaction,
            tried: BTreeSet::new(),
            failures: BTreeMap::new(),
            changes: Changes { notes, ..Changes::default() },
        };
        let mut passes = 0;
        loop {
            let mut inspection = applier.inspect()?;
            passes += 1;
            match applier.fill_store(&inspection) {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) => return Ok(applier.give_up(inspection, error)),
            }
            if passes < MAX_PASSES && applier.next_stage(&inspection)? {
                continue;
            }
            // A rehearsal is worth its time only once the known faults are cured. It may then call for more fixes.
            engine.prove(&mut inspection)?;
            if passes >= MAX_PASSES || !applier.next_stage(&inspection)? {
                return applier.finish(inspection);
            }
        }
    }
}

/// Protects the tools between their build and the switch, from a `gc` that has another state directory and so does not
/// wait for the journal. If the store cannot be held, the build says why.
fn hold_store(engine: &Engine) -> Option<File> {
    if engine.profile.tools.is_empty() || !engine.selects(CheckId::TOOL) {
        return None;
    }
    let toolset = engine.launch().ok()?.toolset?;
    if toolset.store != Store::own(&engine.env) {
        return None;
    }
    let held = toolset.store.hold().ok()?;
    // It fails only where the build and the journal will fail too.
    let _ = toolset.store.add_journal(&engine.state);
    Some(held)
}

struct Applier<'a> {
    engine: &'a Engine,
    journal: &'a Journal,
    transaction: Transaction<'a>,
    profile: StoredProfile,
    /// By check, subject, fix and stage.
    tried: BTreeSet<(CheckId, String, String, Stage)>,
    /// The error of each action or fix that failed, by its summary.
    failures: BTreeMap<String, String>,
    changes: Changes,
}

fn attempt(result: &ProbeResult, change: &Change) -> (CheckId, String, String, Stage) {
    (result.finding.id, result.finding.subject.clone(), summary_of(result), change.stage())
}

/// What must be written for later commands that name no profile to use this one. `auto` needs no record.
fn profile_files<'a>(engine: &'a Engine, saved: &'a StoredProfile) -> Result<StateRecords<'a>> {
    let applied = Applied::under(&engine.state);
    if engine.resolved.origin == "auto" {
        return applied.remove().map(|()| StateRecords::default());
    }
    let mut state_records = StateRecords { files: applied.stale_copies(&saved.record), ..StateRecords::default() };
    if saved.is_whole {
        let large = engine.resolved.profile.large_contents();
        state_records.blobs.extend(large.map(|content| (content.sha256().to_owned(), &*content.bytes)));
    }
    Ok(state_records)
}

impl Applier<'_> {
    fn inspect(&self) -> Result<Inspection> {
        let cx = self.engine.context(self.engine.launch()?);
        let inspection = self.engine.inspect_with(cx, &self.transaction.generation.owned)?;
        validate::declarations(&inspection)?;
        Ok(inspection)
    }

    /// Performs the untried actions of [`Stage::Store`]. Returns false if there are none.
    fn fill_store(&mut self, inspection: &Inspection) -> Result<bool> {
        let mut has_acted = false;
        for (result, change) in due_changes(inspection) {
            if let Change::Action(action @ Action { stage: Stage::Store, .. }) = change
                && self.tried.insert(attempt(result, change))
            {
                progress::say(action.summary.clone());
                (action.perform)()?;
                self.changes.actions.push(text::safe(&action.summary));
                has_acted = true;
            }
        }
        Ok(has_acted)
    }

    /// Answers for an apply whose tools could not be built. The last generation and its profile stay in force.
    fn give_up(mut self, mut inspection: Inspection, error: Error) -> WorkerResponse {
        for ProbeResult { finding, .. } in &mut inspection.results {
            if finding.due_fix().is_some_and(|fix| fix.changes.iter().any(|change| change.stage() == Stage::Store)) {
                finding.message = format!("The tools could not be built: {}", with_hint(error.clone()));
            }
        }
        self.changes.notes.push("Nothing was changed, since the tools come first.".into());
        WorkerResponse { changes: self.changes, ..self.engine.answer(&inspection, Nothing {}) }
    }

    /// Makes the untried changes of the earliest stage. Returns false if there are none.
    fn next_stage(&mut self, inspection: &Inspection) -> Result<bool> {
        let untried = due_changes(inspection).filter(|(result, change)| !self.tried.contains(&attempt(result, change)));
        let mut changes: Vec<_> = untried.collect();
        let Some(stage) = changes.iter().map(|(_, change)| change.stage()).min() else { return Ok(false) };
        changes.retain(|(_, change)| change.stage() == stage);
        self.tried.extend(changes.iter().map(|(result, change)| attempt(result, change)));

        let mut pending = ChangeSet::of(changes);
        let mut draft = Draft::new(&inspection.cx.launch.actor, &inspection.cx.launch.user);
        for (result, error) in pending.draft(&mut draft, self.journal)? {
            self.failures.insert(summary_of(result), with_hint(error));
        }
        if draft.is_empty() && pending.actions.is_empty() && pending.restores.is_empty() {
            return Ok(true);
        }
        self.changes.files.extend(draft.diffs(&self.transaction.secrets)?);
        self.changes.notes.extend(draft.notes(&self.transaction.secrets));
        self.commit(&draft, &pending)?;
        for action in pending.actions.values() {
            self.perform(action, &inspection.cx.launch.actor)?;
        }
        Ok(true)
    }

    /// Performs an action. It is in the journal already, since even one that is cut off may have done part of its work.
    fn perform(&mut self, action: &Action, user: &Actor) -> Result<()> {
        progress::say(action.summary.clone());
        let entry = text::safe(&action.summary);
        let Err(error) = user.with(action.rights).act(&*action.perform) else {
            self.changes.actions.push(entry);
            return Ok(());
        };
        self.failures.insert(action.summary.clone(), with_hint(error));
        // It counts as a change, since it may have done part of its work.
        self.changes.actions.push(format!("{entry} (failed)"));
        if let Some(entry) = self.transaction.generation.actions.iter_mut().rfind(|known| **known == entry) {
            entry.push_str(" (failed)");
        }
        self.commit(&Draft::default(), &ChangeSet::default())
    }

    fn commit(&mut self, draft: &Draft, pending: &ChangeSet) -> Result<()> {
        let records = self.transaction.records(draft)?;
        let generation = &mut self.transaction.generation;
        let resolved = &self.engine.resolved;
        managed::forget(&mut generation.owned, &pending.restores);
        managed::remember(&resolved.origin, &mut generation.owned, draft, &records, &pending.edits)?;
        let lasting = pending.actions.keys().filter(|(_, summary)| !pending.builds.contains(summary.as_str()));
        generation.actions.extend(lasting.map(|(_, summary)| text::safe(summary)));
        generation.restores = None;
        let blob = text::sha256(&self.profile.record);
        let profile = ProfileRecord { name: resolved.name.clone(), hash: resolved.hash.clone(), blob: blob.clone() };
        generation.profile = Some(profile);
        // It is written with the journal, so that an apply which is cut short is finished by one that names no profile.
        let mut state_records = profile_files(self.engine, &self.profile)?;
        state_records.blobs.insert(blob, &self.profile.record);
        self.transaction.commit(draft, records, state_records)
    }

    fn finish(mut self, mut inspection: Inspection) -> Result<WorkerResponse> {
        // A rollback that was cut short is overtaken by this apply, and must not be listed as finished.
        if self.transaction.generation.restores.is_some() {
            self.commit(&Draft::default(), &ChangeSet::default())?;
        }
        self.transaction.save(profile_files(self.engine, &self.profile)?)?;
        self.changes.generation = self.transaction.finish()?;
        let snippet = shell::snippet(&inspection.cx.launch.user);
        let name = snippet.file_name().unwrap_or_default();
        if self.changes.files.iter().any(|file| file.path.ends_with(name) && !file.diff.is_empty()) {
            let note = format!("A shell that is open already gets the variables with `. {}`.", shell::SNIPPET);
            self.changes.notes.push(note);
        }
        for ProbeResult { finding, .. } in &mut inspection.results {
            let Some(fix) = finding.due_fix() else { continue };
            let failed_action = fix.changes.iter().find_map(|change| match change {
                Change::Action(action) => self.failures.get(&action.summary),
                _ => None,
            });
            finding.message += &match failed_action.or(self.failures.get(&fix.summary)) {
                Some(failure) => format!("\nThe fix failed: {failure}"),
                None => "\nThe fix was made, and did not cure it.".into(),
            };
        }
        self.changes.notes.append(&mut inspection.notes);
        Ok(WorkerResponse { changes: self.changes, ..self.engine.answer(&inspection, Nothing {}) })
    }
}
