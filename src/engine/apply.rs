//! `plan` and `apply`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Answer, Changes, Nothing, Request, Round, Session, Task, Verdict, owned, vet};
use crate::{
    Result,
    change::{
        Action, Change, Draft, Edit, Record, Stage,
        journal::{Companions, Journal, ProfileRecord, Transaction},
        shell,
    },
    check::Check,
    host::{Actor, progress},
    profile::Applied,
    text::{self, secret},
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
    actions: BTreeMap<(Stage, String), &'a Arc<dyn Action>>,
}

impl<'a> Work<'a> {
    fn of(changes: impl IntoIterator<Item = (&'a Verdict, &'a Change)>) -> Self {
        let mut work = Self::default();
        for (verdict, change) in changes {
            match change {
                Change::Restore(record) => work.restores.push(record),
                Change::Edit(edit) => work.edits.push((verdict, edit)),
                Change::Action(action) => drop(work.actions.insert((action.stage(), action.summary()), action)),
            }
        }
        work
    }

    fn draft(&self, draft: &mut Draft, journal: &Journal) -> Result<()> {
        draft.restore(&self.restores, journal)?;
        self.edits.iter().try_for_each(|(_, edit)| draft.make(edit).map(drop))
    }
}

fn due_changes<'a>(session: &'a Session, round: &'a Round) -> impl Iterator<Item = (&'a Verdict, &'a Change)> {
    let due = round.verdicts.iter().filter_map(|verdict| Some((verdict, session.due(verdict)?)));
    due.flat_map(|(verdict, fix)| fix.changes.iter().map(move |change| (verdict, change)))
}

fn shown(summary: &str) -> String {
    secret::redact(&text::printable(summary))
}

#[derive(Serialize, Deserialize)]
pub struct Plan;

impl Task for Plan {
    const NAME: &'static str = "plan";
    type Detail = Nothing;

    fn perform(self, request: Request) -> Result<Answer> {
        let session = Session::open(request)?;
        let (round, journal) = (session.inspect()?, Journal::under(&session.state));
        vet::claims(&round)?;
        let (work, mut draft) =
            (Work::of(due_changes(&session, &round)), Draft::new(&round.cx.launch.actors, &round.cx.launch.user));
        work.draft(&mut draft, &journal)?;
        // A server that this plan defines has faults of its own, which show once the agents read the draft.
        let mut seen = BTreeMap::new();
        for _ in 0..MOST_ROUNDS {
            let mut launch = session.launch()?;
            launch.drafted = draft.contents();
            if launch.drafted == seen || round.cut_short || !launch.user_exists || round.cx.agents().next().is_none() {
                break;
            }
            seen.clone_from(&launch.drafted);
            let of_agents = |check: &&Check| {
                ["setting", "agent", "mcp", "model", "claude"]
                    .iter()
                    .any(|area| crate::catalogue::covers(area, check.id))
            };
            let mut preview = Round::run(
                session.context(launch),
                Check::all().filter(of_agents).filter(|check| session.selects(check.id)),
            );
            vet::fixes(&mut preview);
            Work::of(due_changes(&session, &preview)).draft(&mut draft, &journal)?;
        }
        let mut answer = session.answer(&round, Nothing {});
        let mut notes = std::mem::take(&mut answer.changes.notes);
        notes.extend(left_alone(&draft));
        if work.actions.keys().any(|(stage, _)| *stage < Stage::Commands && *stage != Stage::Files) {
            notes.push("What these bring is checked in turn, and may call for more changes.".into());
        }
        let actions = work.actions.keys().map(|(_, summary)| shown(summary)).collect();
        Ok(Answer { changes: Changes { files: draft.diffs()?, actions, notes, ..Changes::default() }, ..answer })
    }
}

pub(super) fn left_alone(draft: &Draft) -> Vec<String> {
    draft.left_alone.iter().map(|note| format!("Left alone: {}.", text::printable(note))).collect()
}

#[derive(Serialize, Deserialize)]
pub struct Apply;

impl Task for Apply {
    const NAME: &'static str = "apply";
    const CHANGES_HOST: bool = true;
    type Detail = Nothing;

    fn perform(self, request: Request) -> Result<Answer> {
        let session = Session::open(request)?;
        let journal = Journal::under(&session.state);
        let mut transaction = journal.begin(LOCK_PATIENCE)?;
        let notes = std::mem::take(&mut transaction.notes);
        let mut applier = Applier {
            record: Applied::encode(&session.resolved.detached()),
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
    /// The profile, as it is kept for later commands that name none.
    record: Vec<u8>,
    /// By check, subject, fix and stage.
    tried: BTreeSet<(String, String, String, Stage)>,
    /// Why actions failed, by their summaries.
    failures: BTreeMap<String, String>,
    changes: Changes,
}

fn attempt(verdict: &Verdict, change: &Change) -> (String, String, String, Stage) {
    let summary = verdict.outcome.fix.as_ref().map(|fix| fix.summary.clone()).unwrap_or_default();
    (verdict.id.clone(), verdict.subject.clone(), summary, change.stage())
}

/// What must be written for later commands that name no profile to use the session's. `auto` needs no record.
fn keep_profile<'a>(session: &'a Session, record: &'a [u8]) -> Result<Companions<'a>> {
    let applied = Applied::under(&session.state);
    if session.resolved.origin == "auto" {
        return applied.remove().map(|()| Companions::default());
    }
    let large = session.resolved.profile.large_contents();
    let blobs = large.map(|content| (content.sha256().to_owned(), &*content.bytes)).collect();
    Ok(Companions { blobs, files: applied.stale_copies(record) })
}

impl Applier<'_> {
    fn inspect(&self) -> Result<Round> {
        let round = self.session.inspect_owning(&self.transaction.generation.owned)?;
        vet::claims(&round)?;
        Ok(round)
    }

    /// Makes the untried changes of the earliest stage. False if there are none.
    fn next_stage(&mut self, round: &Round) -> Result<bool> {
        let untried = due_changes(self.session, round)
            .filter(|(verdict, change)| !self.tried.contains(&attempt(verdict, change)));
        let mut changes: Vec<_> = untried.collect();
        let Some(stage) = changes.iter().map(|(_, change)| change.stage()).min() else { return Ok(false) };
        changes.retain(|(_, change)| change.stage() == stage);
        self.tried.extend(changes.iter().map(|(verdict, change)| attempt(verdict, change)));

        let (work, mut draft) = (Work::of(changes), Draft::new(&round.cx.launch.actors, &round.cx.launch.user));
        work.draft(&mut draft, self.journal)?;
        if draft.is_empty() && work.actions.is_empty() && work.restores.is_empty() {
            return Ok(true);
        }
        self.changes.files.extend(draft.diffs()?);
        self.changes.notes.extend(left_alone(&draft));
        self.commit(&draft, &work)?;
        for ((_, summary), action) in work.actions {
            self.perform(summary, &**action, &round.cx.launch.actors)?;
        }
        Ok(true)
    }

    /// The action is in the journal already, since even one that is cut off may have done part of its work.
    fn perform(&mut self, summary: String, action: &dyn Action, user: &Actor) -> Result<()> {
        progress::say(summary.clone());
        let entry = shown(&summary);
        let Err(error) = user.with(action.rights()).act(|| action.perform()) else {
            self.changes.actions.push(entry);
            return Ok(());
        };
        let why: Vec<_> = [error.message].into_iter().chain(error.hint).collect();
        self.failures.insert(summary, why.join("\n"));
        // It counts as a change, since it may have done part of its work.
        self.changes.actions.push(format!("{entry} (failed)"));
        if let Some(entry) = self.transaction.generation.actions.iter_mut().rfind(|known| **known == entry) {
            entry.push_str(" (failed)");
        }
        self.commit(&Draft::default(), &Work::default())
    }

    fn commit(&mut self, draft: &Draft, work: &Work) -> Result<()> {
        let (generation, resolved, records) =
            (&mut self.transaction.generation, &self.session.resolved, draft.records()?);
        owned::release(&mut generation.owned, &work.restores);
        owned::take(self.session, &mut generation.owned, draft, &records, &work.edits)?;
        generation.actions.extend(work.actions.keys().map(|(_, summary)| shown(summary)));
        generation.restores = None;
        let blob = text::sha256(&self.record);
        let profile = ProfileRecord { name: resolved.name.clone(), hash: resolved.hash.clone(), blob: blob.clone() };
        generation.profile = Some(profile);
        // With the journal, so that an apply which is cut short is finished by one that names no profile.
        let mut companions = keep_profile(self.session, &self.record)?;
        companions.blobs.insert(blob, &self.record);
        self.transaction.commit(draft, records, companions)
    }

    fn finish(mut self, mut round: Round) -> Result<Answer> {
        // A rollback that was cut short is overtaken by this apply, and must not be listed as finished.
        if self.transaction.generation.restores.is_some() {
            self.commit(&Draft::default(), &Work::default())?;
        }
        self.transaction.save(keep_profile(self.session, &self.record)?)?;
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
        let stubborn: Vec<_> = round.verdicts.iter().map(|verdict| self.session.is_due(verdict)).collect();
        for (verdict, _) in round.verdicts.iter_mut().zip(stubborn).filter(|(_, stubborn)| *stubborn) {
            let changes = verdict.outcome.fix.iter().flat_map(|fix| &fix.changes);
            let mut failures = changes.filter_map(|change| {
                if let Change::Action(action) = change { self.failures.get(&action.summary()) } else { None }
            });
            let why = failures.next().map_or("The fix was made, and did not cure it.".into(), |failure| {
                format!("The fix failed: {failure}")
            });
            verdict.outcome.message = format!("{}\n{why}", verdict.outcome.message.trim_end());
        }
        Ok(Answer { changes: self.changes, ..self.session.answer(&round, Nothing {}) })
    }
}
