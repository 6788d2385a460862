//! `check`, `plan` and `apply`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    Changes, Nothing, Round, Session, Task, Verdict, WorkerRequest, WorkerResponse, owned, vet, withheld::Kept,
};
use crate::{
    Error, Result,
    change::{
        Action, Change, Companions, Draft, Edit, Record, Stage, Transaction,
        journal::{Journal, ProfileRecord},
        shell,
    },
    check::{Check, CheckId},
    host::{Actor, progress},
    profile::Applied,
    text,
};

/// How long to wait for another apply or rollback.
pub(super) const LOCK_PATIENCE: Duration = Duration::from_secs(60);

/// Each fix is tried once, so this only stops checks that ask for something new in every round.
const MOST_ROUNDS: usize = 16;

/// The changes of some verdicts, by kind.
#[derive(Default)]
struct Work<'a> {
    restores: Vec<&'a Record>,
    edits: Vec<(&'a Verdict, &'a Edit)>,
    /// By stage and summary.
    actions: BTreeMap<(Stage, String), &'a Action>,
}

impl<'a> Work<'a> {
    fn of(changes: impl IntoIterator<Item = (&'a Verdict, &'a Change)>) -> Self {
        let mut work = Self::default();
        for (verdict, change) in changes {
            match change {
                Change::Restore(record) => work.restores.push(record),
                Change::Edit(edit) => work.edits.push((verdict, edit)),
                Change::Action(action) => drop(work.actions.insert((action.stage, action.summary.clone()), action)),
            }
        }
        work
    }

    /// An edit that its file does not allow is dropped from the work, and returned with the reason. One that only
    /// another edit stands in the way of is an error, since the profile then contradicts itself.
    fn draft(&mut self, draft: &mut Draft, journal: &Journal) -> Result<Vec<(&'a Verdict, Error)>> {
        draft.restore(&self.restores, journal)?;
        let mut failures = Vec::new();
        for (verdict, edit) in std::mem::take(&mut self.edits) {
            match draft.make(edit) {
                Ok(_) => self.edits.push((verdict, edit)),
                Err(error) if draft.blank().make(edit).is_ok() => return Err(error),
                Err(error) => failures.push((verdict, error)),
            }
        }
        Ok(failures)
    }
}

fn summary_of(verdict: &Verdict) -> String {
    verdict.finding.fix.as_ref().map(|fix| fix.summary.clone()).unwrap_or_default()
}

fn with_hint(error: Error) -> String {
    [error.message].into_iter().chain(error.hint).collect::<Vec<_>>().join("\n")
}

fn due_changes(round: &Round) -> impl Iterator<Item = (&Verdict, &Change)> {
    let due = round.verdicts.iter().filter_map(|verdict| Some((verdict, verdict.finding.due_fix()?)));
    due.flat_map(|(verdict, fix)| fix.changes.iter().map(move |change| (verdict, change)))
}

/// Whether a check is in an area that judges the agents' settings, which a plan's own edits may change.
fn reads_agents_settings(id: CheckId) -> bool {
    let one_of_each = [
        CheckId::SETTING,
        CheckId::AGENT_CONFIG,
        CheckId::MCP_STARTS,
        CheckId::MODEL_CONTEXT,
        CheckId::CLAUDE_ROOT_SANDBOX,
    ];
    one_of_each.iter().any(|other| other.area() == id.area())
}

/// `preflight check`.
#[derive(Serialize, Deserialize)]
pub struct Inspect;

impl Task for Inspect {
    const NAME: &'static str = "check";
    type Detail = Nothing;

    fn perform(self, request: WorkerRequest) -> Result<WorkerResponse> {
        let session = Session::open(request)?;
        Ok(session.answer(&session.inspect()?, Nothing {}))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Plan;

impl Task for Plan {
    const NAME: &'static str = "plan";
    type Detail = Nothing;

    fn perform(self, request: WorkerRequest) -> Result<WorkerResponse> {
        let session = Session::open(request)?;
        let (round, journal) = (session.inspect()?, session.journal());
        vet::claims(&round)?;
        let (mut work, mut draft) =
            (Work::of(due_changes(&round)), Draft::new(&round.cx.launch.actor, &round.cx.launch.user));
        let failures = work.draft(&mut draft, &journal)?;
        // A server that this plan defines has faults of its own, which show once the agents read the draft.
        let mut seen = BTreeMap::new();
        for _ in 0..MOST_ROUNDS {
            let mut launch = session.launch()?;
            launch.drafted = draft.contents();
            if launch.drafted == seen || round.cut_short || !launch.user_exists || round.cx.agents().next().is_none() {
                break;
            }
            seen.clone_from(&launch.drafted);
            let mut preview = session.run_checks(launch, Check::all().filter(|check| reads_agents_settings(check.id)));
            vet::fixes(&mut preview);
            Work::of(due_changes(&preview)).draft(&mut draft, &journal)?;
        }
        let mut answer = session.answer(&round, Nothing {});
        let mut notes = std::mem::take(&mut answer.changes.notes);
        let secrets = journal.secrets();
        notes.extend(draft.notes(&secrets));
        for (verdict, error) in failures {
            notes.push(text::safe(&format!(
                "The fix of `{} {}` would fail: {error}.",
                verdict.finding.id, verdict.finding.subject
            )));
        }
        if work.actions.keys().any(|(stage, _)| *stage < Stage::Commands && *stage != Stage::Files) {
            notes.push("What these bring is checked in turn, and may call for more changes.".into());
        }
        let actions = work.actions.keys().map(|(_, summary)| text::safe(summary)).collect();
        Ok(WorkerResponse {
            changes: Changes { files: draft.diffs(&secrets)?, actions, notes, ..Changes::default() },
            ..answer
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Apply;

impl Task for Apply {
    const NAME: &'static str = "apply";
    const CHANGES_HOST: bool = true;
    type Detail = Nothing;

    fn perform(self, request: WorkerRequest) -> Result<WorkerResponse> {
        let session = Session::open(request)?;
        let journal = session.journal();
        let mut transaction = journal.begin(LOCK_PATIENCE)?;
        let notes = std::mem::take(&mut transaction.notes);
        let mut applier = Applier {
            profile: Kept::of(&session.resolved, &transaction.secrets),
            session: &session,
            journal: &journal,
            transaction,
            tried: BTreeSet::new(),
            failures: BTreeMap::new(),
            changes: Changes { notes, ..Changes::default() },
        };
        let mut round = applier.inspect()?;
        for _ in 0..MOST_ROUNDS {
            if !applier.next_stage(&round)? {
                break;
            }
            round = applier.inspect()?;
        }
        applier.finish(round)
    }
}

struct Applier<'a> {
    session: &'a Session,
    journal: &'a Journal,
    transaction: Transaction<'a>,
    profile: Kept,
    /// By check, subject, fix and stage.
    tried: BTreeSet<(CheckId, String, String, Stage)>,
    /// Why actions, and fixes whose edits could not be made, failed, by their summaries.
    failures: BTreeMap<String, String>,
    changes: Changes,
}

fn attempt(verdict: &Verdict, change: &Change) -> (CheckId, String, String, Stage) {
    (verdict.finding.id, verdict.finding.subject.clone(), summary_of(verdict), change.stage())
}

/// What must be written for later commands that name no profile to use the session's. `auto` needs no record.
fn keep_profile<'a>(session: &'a Session, kept: &'a Kept) -> Result<Companions<'a>> {
    let applied = Applied::under(&session.state);
    if session.resolved.origin == "auto" {
        return applied.remove().map(|()| Companions::default());
    }
    let mut companions = Companions { files: applied.stale_copies(&kept.record), ..Companions::default() };
    if kept.is_whole {
        let large = session.resolved.profile.large_contents();
        companions.blobs.extend(large.map(|content| (content.sha256().to_owned(), &*content.bytes)));
    }
    Ok(companions)
}

impl Applier<'_> {
    fn inspect(&self) -> Result<Round> {
        let round = self.session.inspect_owning(&self.transaction.generation.owned)?;
        vet::claims(&round)?;
        Ok(round)
    }

    /// Makes the untried changes of the earliest stage. False if there are none.
    fn next_stage(&mut self, round: &Round) -> Result<bool> {
        let untried = due_changes(round).filter(|(verdict, change)| !self.tried.contains(&attempt(verdict, change)));
        let mut changes: Vec<_> = untried.collect();
        let Some(stage) = changes.iter().map(|(_, change)| change.stage()).min() else { return Ok(false) };
        changes.retain(|(_, change)| change.stage() == stage);
        self.tried.extend(changes.iter().map(|(verdict, change)| attempt(verdict, change)));

        let (mut work, mut draft) = (Work::of(changes), Draft::new(&round.cx.launch.actor, &round.cx.launch.user));
        for (verdict, error) in work.draft(&mut draft, self.journal)? {
            self.failures.insert(summary_of(verdict), with_hint(error));
        }
        if draft.is_empty() && work.actions.is_empty() && work.restores.is_empty() {
            return Ok(true);
        }
        self.changes.files.extend(draft.diffs(&self.transaction.secrets)?);
        self.changes.notes.extend(draft.notes(&self.transaction.secrets));
        self.commit(&draft, &work)?;
        for action in work.actions.values() {
            self.perform(action, &round.cx.launch.actor)?;
        }
        Ok(true)
    }

    /// The action is in the journal already, since even one that is cut off may have done part of its work.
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
        self.commit(&Draft::default(), &Work::default())
    }

    fn commit(&mut self, draft: &Draft, work: &Work) -> Result<()> {
        let records = self.transaction.records(draft)?;
        let generation = &mut self.transaction.generation;
        let resolved = &self.session.resolved;
        owned::release(&mut generation.owned, &work.restores);
        owned::take(self.session, &mut generation.owned, draft, &records, &work.edits)?;
        generation.actions.extend(work.actions.keys().map(|(_, summary)| text::safe(summary)));
        generation.restores = None;
        let blob = text::sha256(&self.profile.record);
        let profile = ProfileRecord { name: resolved.name.clone(), hash: resolved.hash.clone(), blob: blob.clone() };
        generation.profile = Some(profile);
        // With the journal, so that an apply which is cut short is finished by one that names no profile.
        let mut companions = keep_profile(self.session, &self.profile)?;
        companions.blobs.insert(blob, &self.profile.record);
        self.transaction.commit(draft, records, companions)
    }

    fn finish(mut self, mut round: Round) -> Result<WorkerResponse> {
        // A rollback that was cut short is overtaken by this apply, and must not be listed as finished.
        if self.transaction.generation.restores.is_some() {
            self.commit(&Draft::default(), &Work::default())?;
        }
        self.transaction.save(keep_profile(self.session, &self.profile)?)?;
        self.changes.generation = self.transaction.finish()?;
        let snippet = shell::snippet(&round.cx.launch.user);
        if self
            .changes
            .files
            .iter()
            .any(|file| file.path.ends_with(snippet.file_name().unwrap_or_default()) && !file.diff.is_empty())
        {
            self.changes
                .notes
                .push(format!("A shell that is open already gets the variables with `. {}`.", shell::SNIPPET));
        }
        for Verdict { finding, .. } in &mut round.verdicts {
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
        Ok(WorkerResponse { changes: self.changes, ..self.session.answer(&round, Nothing {}) })
    }
}
