//! `check`, `plan` and `apply`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    time::Duration,
};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Engine, Inspection, managed, prerequisites::Prerequisites, secrets::StoredProfile, user_copy, validate};
use crate::{
    Error, Result,
    change::{
        Action, Change, Draft, Edit, Record, Stage, StateRecords, Transaction,
        journal::{Journal, ProfileRecord},
        shell,
    },
    check::{Check, CheckId, ProbeResult, remember_deliveries},
    fleet::{Changes, Nothing, Task, WorkerRequest, WorkerResponse},
    host::{Actor, progress},
    profile::{AgentName, Applied},
    store::Store,
    text,
};

/// How long to wait for another apply or rollback.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// Each fix is tried once, so this only stops checks that ask for something new in every pass.
const MAX_PASSES: usize = 32;

/// The changes of some fixes, by kind.
#[derive(Default)]
struct ChangeSet<'a> {
    restores: Vec<&'a Record>,
    edits: Vec<(&'a ProbeResult, &'a Edit)>,
    /// In the order of work, each with the results that ask for it.
    actions: BTreeMap<(Stage, usize, &'a str), (&'a Action, Vec<&'a ProbeResult>)>,
}

impl<'a> ChangeSet<'a> {
    fn of(changes: impl IntoIterator<Item = (&'a ProbeResult, &'a Change)>) -> Self {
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
        let mut draft = Draft::new(&inspection.cx.launch.actor);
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
        notes.extend(engine.left_in_place());
        notes.extend(engine.plan_install());
        for (result, error) in failures {
            notes.push(text::safe(&format!("The fix of `{}` would fail: {error}.", result.finding.label())));
        }
        if pending.actions.keys().any(|(stage, ..)| *stage < Stage::Services && *stage != Stage::Files) {
            notes.push("What these bring is checked in turn, and may call for more changes.".into());
        }
        let actions = pending.actions.keys().map(|(.., summary)| text::safe(summary)).collect();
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
        let mut notes = [std::mem::take(&mut transaction.notes), engine.left_in_place()].concat();
        notes.extend(engine.install());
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

fn attempt(result: &ProbeResult, stage: Stage) -> (CheckId, String, String, Stage) {
    (result.finding.id, result.finding.subject.clone(), summary_of(result), stage)
}

/// What must be written for later commands that name no profile to use this one. `auto` needs no record.
fn profile_files<'a>(engine: &'a Engine, saved: &'a StoredProfile) -> Result<StateRecords<'a>> {
    let applied = Applied::under(&engine.state);
    // A user who applies the copy that root has left them goes on following root's applies.
    if engine.resolved.withheld.is_some() {
        return Ok(StateRecords::default());
    }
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
        if !inspection.cut_short && self.engine.selects(CheckId::FILE) {
            remember_deliveries(cx)?;
        }
        Ok(inspection)
    }

    /// Performs the untried actions of [`Stage::Store`]. Returns false if there are none.
    fn fill_store(&mut self, inspection: &Inspection) -> Result<bool> {
        let mut has_acted = false;
        for (result, change) in due_changes(inspection) {
            if let Change::Action(action @ Action { stage: Stage::Store, .. }) = change
                && self.tried.insert(attempt(result, Stage::Store))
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

    /// Makes the untried changes of the earliest stage that has any which need not wait. Returns false if there is none.
    fn next_stage(&mut self, inspection: &Inspection) -> Result<bool> {
        let mut prerequisites = Prerequisites::of(inspection);
        let mut changes = due_changes(inspection).collect_vec();
        changes.retain(|(result, change)| !self.tried.contains(&attempt(result, change.stage())));
        let is_ready = |result| prerequisites.awaited_by(result).is_none();
        let ready = changes.iter().filter(|(result, _)| is_ready(result));
        let Some(stage) = ready.map(|(_, change)| change.stage()).min() else { return Ok(false) };
        // What an action waits for may yet be cured by one before it.
        changes.retain(|(result, change)| {
            change.stage() == stage && (matches!(change, Change::Action(_)) || is_ready(result))
        });
        let ready = changes.iter().filter(|(result, _)| is_ready(result));
        self.tried.extend(ready.map(|(result, _)| attempt(result, stage)));

        let mut pending = ChangeSet::of(changes);
        let mut draft = Draft::new(&inspection.cx.launch.actor);
        for (result, error) in pending.draft(&mut draft, self.journal)? {
            self.failures.insert(summary_of(result), with_hint(error));
        }
        if !(draft.is_empty() && pending.restores.is_empty()) {
            self.changes.files.extend(draft.diffs(&self.transaction.secrets)?);
            self.changes.notes.extend(draft.notes(&self.transaction.secrets));
            self.commit(&draft, &pending)?;
        }
        let mut has_acted = false;
        for (action, results) in pending.actions.values() {
            if results.iter().all(|result| prerequisites.awaited_by(result).is_some()) {
                continue;
            }
            let is_cured = || action.recheck.as_ref().is_some_and(|recheck| recheck());
            // An earlier action may have done this one's work too.
            if !(has_acted && is_cured()) {
                has_acted = true;
                self.tried.extend(results.iter().map(|result| attempt(result, stage)));
                self.perform(action, results[0].finding.id, &inspection.cx.launch.actor)?;
                if !is_cured() {
                    continue;
                }
            }
            results.iter().for_each(|result| prerequisites.mark_cured(result));
        }
        Ok(true)
    }

    /// Performs an action of `check`. It is journalled first, since even one that is cut off may do part of its work.
    fn perform(&mut self, action: &Action, check: CheckId, user: &Actor) -> Result<()> {
        let entry = text::safe(&action.summary);
        // What only fills the store, or fetches and tries a source, leaves nothing for a rollback to list.
        if check != CheckId::TOOL && (check, action.stage) != (CheckId::PACKAGE, Stage::Sources) {
            self.transaction.generation.actions.push(entry.clone());
        }
        self.commit(&Draft::default(), &ChangeSet::default())?;
        progress::say(action.summary.clone());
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

        generation.restores = None;
        let blob = text::sha256(&self.profile.record);
        let profile = ProfileRecord { name: resolved.name.clone(), hash: resolved.hash.clone(), blob: blob.clone() };
        generation.profile = resolved.withheld.is_none().then_some(profile);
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
        self.changes.notes.extend(user_copy::after_apply(self.engine, &self.transaction.secrets));
        let snippet = shell::snippet(&inspection.cx.launch.user);
        let name = snippet.file_name().unwrap_or_default();
        if self.changes.files.iter().any(|file| file.path.ends_with(name) && !file.diff.is_empty()) {
            let note = format!("A shell that is open already gets the variables with `. {}`.", shell::SNIPPET);
            self.changes.notes.push(note);
        }
        let prerequisites = Prerequisites::of(&inspection);
        let outcomes = inspection.results.iter().map(|result| self.outcome(result, &prerequisites)).collect_vec();
        for (result, outcome) in inspection.results.iter_mut().zip(outcomes) {
            result.finding.message.extend(outcome.map(|outcome| format!("\n{outcome}")));
        }
        self.changes.notes.append(&mut inspection.notes);
        Ok(WorkerResponse { changes: self.changes, ..self.engine.answer(&inspection, Nothing {}) })
    }

    /// Says what became of a fix that is still due after the apply.
    fn outcome<'r>(&self, result: &'r ProbeResult, prerequisites: &Prerequisites<'r>) -> Option<String> {
        let fix = result.finding.due_fix()?;
        let failed_action = fix.changes.iter().find_map(|change| match change {
            Change::Action(action) => self.failures.get(&action.summary),
            _ => None,
        });
        if let Some(failure) = failed_action.or(self.failures.get(&fix.summary)) {
            return Some(format!("The fix failed: {failure}"));
        }
        let was_tried = fix.changes.iter().any(|change| self.tried.contains(&attempt(result, change.stage())));
        Some(match prerequisites.awaited_by(result) {
            Some(awaited) if !was_tried => format!("The fix was not made, since `{awaited}` must pass first."),
            _ => "The fix was made, and did not cure it.".into(),
        })
    }
}
