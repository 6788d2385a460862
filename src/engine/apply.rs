//! `apply`: makes the fixes stage by stage, and checks again after each.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    panic, thread,
    time::Duration,
};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    Engine, Inspection,
    change_set::{ChangeSet, due_changes},
    lockout, managed,
    prerequisites::Prerequisites,
    secrets::StoredProfile,
    user_copy, validate,
};
use crate::{
    Error, Result,
    change::{
        Action, Change, Draft, Stage, StateRecords, Transaction,
        journal::{Journal, ProfileRecord},
        shell,
    },
    check::{CheckId, ProbeResult, remember_deliveries},
    fleet::{Changes, Nothing, Task, WorkerRequest, WorkerResponse},
    host::{Actor, progress, validator::Validator},
    profile::Applied,
    store::Store,
    text,
};

/// How long to wait for another apply or rollback.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// Follows the summary of an action that failed, in a report and in the journal.
pub const FAILED: &str = " (failed)";

/// Each fix is tried once, so this only stops checks that ask for something new in every pass.
pub(super) const MAX_PASSES: usize = 32;

fn summary_of(result: &ProbeResult) -> String {
    result.finding.fix.as_ref().map(|fix| fix.summary.clone()).unwrap_or_default()
}

fn with_hint(error: Error) -> String {
    [error.message].into_iter().chain(error.hint).join("\n")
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
            has_told_user: false,
            worked: None,
            has_later_stage: false,
            changes: Changes { notes, ..Changes::default() },
        };
        // Each command may take a pass of its own.
        let max_passes = MAX_PASSES + engine.profile.commands.len();
        let mut passes = 0;
        loop {
            let mut inspection = applier.inspect()?;
            passes += 1;
            let builds = applier.untried_builds(&inspection);
            if !builds.is_empty() {
                if let Err(error) = applier.fill_store(&builds, &inspection)? {
                    return applier.give_up(inspection, error);
                }
                continue;
            }
            if passes < max_passes && applier.next_stage(&inspection, Stage::Commands)? {
                continue;
            }
            if std::mem::take(&mut applier.has_later_stage) {
                continue;
            }
            // A rehearsal is worth its time only once the known faults are cured. It may then call for more fixes.
            engine.prove(&mut inspection)?;
            if passes >= max_passes || !applier.next_stage(&inspection, Stage::Commands)? {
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
    /// Whether the copy of the run's user says that this apply has not finished.
    has_told_user: bool,
    /// The programs whose configuration worked before the first change that might break one.
    worked: Option<Vec<Validator>>,
    changes: Changes,
    /// A later stage is known to have work, so the next inspection will not be the last, and leaves out the slow checks.
    has_later_stage: bool,
}

/// Whether a check starts the MCP servers or calls a provider. No stage's work waits for one of these.
fn is_slow(id: CheckId) -> bool {
    [CheckId::MCP_STARTS, CheckId::PROVIDER_REACHABLE, CheckId::NET_PROXY].iter().any(|other| other.area() == id.area())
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
        let is_wanted = |id| !(self.has_later_stage && is_slow(id));
        let inspection = self.engine.inspect_with(cx, &self.transaction.generation.owned, is_wanted)?;
        validate::declarations(&inspection)?;
        if !inspection.cut_short && self.engine.selects(CheckId::FILE) {
            remember_deliveries(cx)?;
        }
        Ok(inspection)
    }

    /// Takes the actions of [`Stage::Store`] that have not been tried.
    fn untried_builds<'i>(&mut self, inspection: &'i Inspection) -> Vec<&'i Action> {
        let mut builds = Vec::new();
        for (result, change) in due_changes(inspection) {
            if let Change::Action(action @ Action { stage: Stage::Store, .. }) = change
                && self.tried.insert(attempt(result, Stage::Store))
            {
                builds.push(action);
            }
        }
        builds
    }

    /// Performs the builds, and returns how they went.
    ///
    /// A build that fails must leave the last generation in force, so all else waits for it. A machine's first apply
    /// has none to keep, and installs the system's packages meanwhile, which use only one core.
    fn fill_store(&mut self, builds: &[&Action], inspection: &Inspection) -> Result<Result<()>> {
        let build = || {
            builds.iter().try_for_each(|action| {
                progress::say(action.summary.clone());
                (action.perform)()
            })
        };
        let built = if self.journal.newest()? == 0 {
            thread::scope(|scope| {
                let builder = scope.spawn(build);
                let installed = self.prepare_system(inspection);
                installed.map(|()| builder.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
            })?
        } else {
            build()
        };
        if built.is_ok() {
            self.changes.actions.splice(..0, builds.iter().map(|action| text::safe(&action.summary)));
        }
        Ok(built)
    }

    /// Does the work of the stages up to [`Stage::System`].
    fn prepare_system(&mut self, first: &Inspection) -> Result<()> {
        let mut has_worked = self.next_stage(first, Stage::System)?;
        for _ in 0..MAX_PASSES {
            has_worked = has_worked && self.next_stage(&self.inspect()?, Stage::System)?;
        }
        Ok(())
    }

    /// Answers for an apply whose tools could not be built.
    fn give_up(mut self, mut inspection: Inspection, error: Error) -> Result<WorkerResponse> {
        if self.changes.count() == 0 {
            self.changes.notes.push("Nothing was changed, since the tools come first.".into());
        } else {
            self.changes.notes.push("Only the system was prepared, since the rest waits for the tools.".into());
            self.changes.generation = self.transaction.finish()?;
            self.has_later_stage = false;
            inspection = self.inspect()?;
        }
        lockout::report_broken(&mut inspection, &self.worked.unwrap_or_default());
        for ProbeResult { finding, .. } in &mut inspection.results {
            if finding.due_fix().is_some_and(|fix| fix.changes.iter().any(|change| change.stage() == Stage::Store)) {
                finding.message = format!("The tools could not be built: {}", with_hint(error.clone()));
            }
        }
        Ok(WorkerResponse { changes: self.changes, ..self.engine.answer(&inspection, Nothing {}) })
    }

    /// Makes the untried changes of the earliest stage that has any which need not wait. Returns false if there is no
    /// such stage up to `last`.
    fn next_stage(&mut self, inspection: &Inspection, last: Stage) -> Result<bool> {
        let mut prerequisites = Prerequisites::of(inspection);
        let mut changes = due_changes(inspection).collect_vec();
        changes.retain(|(result, change)| !self.tried.contains(&attempt(result, change.stage())));
        let is_ready = |result| prerequisites.awaited_by(result).is_none();
        let ready = changes.iter().filter(|(result, _)| is_ready(result));
        let Some(stage) = ready.map(|(_, change)| change.stage()).min().filter(|stage| *stage <= last) else {
            return Ok(false);
        };
        if changes.iter().any(|(_, change)| lockout::may_break(change, inspection.cx)) {
            self.worked.get_or_insert_with(|| lockout::working(inspection.cx));
        }
        self.has_later_stage = changes.iter().any(|(_, change)| change.stage() > stage);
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
            // The action may have created them.
            self.tell_user();
            return Ok(());
        };
        self.failures.insert(action.summary.clone(), with_hint(error));
        // It counts as a change, since it may have done part of its work.
        self.changes.actions.push(format!("{entry}{FAILED}"));
        if let Some(entry) = self.transaction.generation.actions.iter_mut().rfind(|known| **known == entry) {
            entry.push_str(FAILED);
        }
        self.commit(&Draft::default(), &ChangeSet::default())
    }

    fn tell_user(&mut self) {
        self.has_told_user = self.has_told_user || user_copy::during_apply(self.engine, &self.transaction.secrets);
    }

    fn commit(&mut self, draft: &Draft, pending: &ChangeSet) -> Result<()> {
        self.tell_user();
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
        self.changes.notes.extend(user_copy::after_apply(self.engine, &self.transaction.secrets, &inspection));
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
        lockout::report_broken(&mut inspection, &self.worked.unwrap_or_default());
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
