//! `generations` and `rollback`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    apply::LOCK_TIMEOUT,
    lost_tools,
    secrets::{add_declared, add_readable},
    services, user_copy,
};
use crate::{
    Error, Result,
    change::{
        Draft, Record, Secrets, StateRecords,
        journal::{Generation, Journal, ProfileRecord},
    },
    fleet::{Changes, Nothing, Supplied, Task, WorkerRequest, WorkerResponse},
    host::{Env, stored::Stored},
    profile::{Applied, Resolved},
    text,
};

#[derive(Serialize, Deserialize)]
pub struct Generations;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct GenerationList {
    /// The oldest first, without generation 0.
    pub generations: Vec<GenerationSummary>,
    /// Generations 1 to this one have been removed by `gc`.
    #[serde(default)]
    pub pruned_through: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GenerationSummary {
    pub number: u32,
    pub time: Timestamp,
    pub profile: Option<String>,
    pub hash: Option<String>,
    /// For a rollback, the generation that it went back to.
    pub restores: Option<u32>,
    /// False if it was cut short.
    pub finished: bool,
    /// Why its record cannot be read. Nothing else is known of it then, but its number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub damaged: Option<String>,
    pub files: Vec<PathBuf>,
    pub actions: Vec<String>,
}

impl Task for Generations {
    const NAME: &'static str = "generations";
    type Detail = GenerationList;

    fn perform(self, _: WorkerRequest) -> Result<WorkerResponse<GenerationList>> {
        let journal = Journal::under(&Env::current().state_dir());
        let entry = |number| {
            let finished = journal.is_finished(number)?;
            let (generation, damaged) = match journal.find(number)? {
                Stored::Whole(generation) => (generation, None),
                Stored::Damaged(error) => (Generation::default(), Some(error.message)),
                Stored::Missing => (Generation::default(), None),
            };
            let (profile, hash) = generation.profile.map(|profile| (profile.name, profile.hash)).unzip();
            let files: BTreeSet<_> = generation.files.into_iter().map(|record| record.path).collect();
            let Generation { time, restores, actions, .. } = generation;
            let files = files.into_iter().collect();
            Ok(GenerationSummary { number, time, profile, hash, restores, finished, damaged, files, actions })
        };
        let generations = journal.numbers()?.into_iter().map(entry).collect::<Result<_>>()?;
        Ok(WorkerResponse::new(GenerationList { generations, pruned_through: journal.pruned_through()? }))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Rollback {
    /// `None` finishes a rollback that was cut short, and otherwise goes back one.
    pub to: Option<u32>,
}

impl Task for Rollback {
    const NAME: &'static str = "rollback";
    const CHANGES_HOST: bool = true;
    type Detail = Nothing;

    fn perform(self, request: WorkerRequest) -> Result<WorkerResponse> {
        // The diff may show what a secret replaced, or was replaced by.
        super::remember_secrets(&Default::default())?;
        let state = Env::current().state_dir();
        let journal = Journal::under(&state).with_secrets(self.secrets(&request, &state)?);
        let mut transaction = journal.begin(LOCK_TIMEOUT)?;
        let unfinished = transaction.generation.restores;
        if unfinished.is_none() {
            transaction.abandon()?;
        }
        let newest = transaction.generation.number - 1;
        let pruned_through = journal.pruned_through()?;
        let target = match self.to.or(unfinished) {
            Some(target) if target <= newest => target,
            Some(target) => {
                let message = format!("there is no generation {target} to go back to");
                return Err(Error::new(message).hint("`preflight generations` lists them"));
            }
            None => restored_apply(&journal, newest)?
                .checked_sub(1)
                .ok_or_else(|| Error::new("there is nothing to roll back: the host is as it was found"))?,
        };
        if (1..=pruned_through).contains(&target) {
            let message = format!("generation {target} has been removed by gc");
            return Err(Error::new(message).hint("name 0, or another that `preflight generations` lists"));
        }

        // What an unfinished rollback has done is taken back in the draft, so that this one starts where that one did.
        let mut draft = Draft::default();
        transaction.generation.files.iter().rev().try_for_each(|record| draft.undo(record, &journal))?;
        draft.left_alone.clear();
        let mut not_undone = Vec::new();
        let mut undo = |files: Vec<Record>, mut actions: Vec<String>| {
            actions.retain(|action| !not_undone.contains(action));
            not_undone.splice(..0, actions);
            files.iter().rev().try_for_each(|record| draft.undo(record, &journal))
        };
        for number in (target.max(pruned_through) + 1..=newest).rev() {
            let generation = journal.generation(number)?;
            undo(generation.files, generation.actions)?;
        }
        if target == 0 {
            let fold = journal.whole_fold()?;
            undo(fold.files, fold.actions)?;
        }
        let mut notes = draft.notes(&transaction.secrets);
        notes.extend(not_undone.iter().map(|action| format!("Not undone: {action}.")));

        let applied = Applied::under(&state);

        let (profile, record) = profile_at(&journal, target, &mut notes)?.unzip();
        let outgoing = applied.as_recorded().unwrap_or_default();
        let restored = record.as_deref().and_then(Applied::decode);
        let mut findings = lost_tools::rebuild(&draft, restored.as_ref(), &request.options)?;
        let mut changes = Changes { files: draft.diffs(&transaction.secrets)?, notes, ..Changes::default() };
        let moves = restored_apply(&journal, newest)? != restored_apply(&journal, target)?;
        if moves || unfinished.is_some() || !draft.is_empty() {
            let mut state_records = StateRecords::default();
            if let Some(record) = &record {
                state_records.blobs.insert(text::sha256(record), record);
                state_records.files = applied.stale_copies(record);
            }
            transaction.generation.restores = Some(target);
            transaction.generation.profile = profile;
            transaction.generation.owned = journal.latest(target)?.generation.owned;
            transaction.generation.owned.iter_mut().for_each(|owned| draft.note_later_secret(&mut owned.record));
            let records = transaction.records(&draft)?;
            transaction.commit(&draft, records, state_records)?;
        }
        if record.is_none() {
            applied.remove()?;
        }
        let [outgoing, restored] = [outgoing, restored].map(|resolved| resolved.unwrap_or_default().profile);
        let undone = &transaction.generation.files;
        findings.extend(services::follow_rollback(&outgoing, &restored, undone, &mut changes.actions));
        changes.generation = transaction.finish()?;
        changes.notes.extend(user_copy::after_rollback(&journal, target, &outgoing, &transaction.secrets));
        Ok(WorkerResponse { findings, changes, ..WorkerResponse::new(Nothing {}) })
    }
}

impl Rollback {
    /// The secrets of the profiles on either side of the rollback, as far as they can be read.
    fn secrets(&self, request: &WorkerRequest, state: &Path) -> Result<Secrets> {
        let journal = Journal::under(state);
        let env = Env::current();
        let mut secrets = Secrets::default();
        if let Some(Supplied { resolved, secrets: values }) = &request.supplied {
            add_declared(&mut secrets, &resolved.on_this_host(), values, &env);
        }
        let newest = journal.newest()?;
        let mut profiles: Vec<_> = Applied::under(state).as_recorded().unwrap_or_default().into_iter().collect();
        for number in BTreeSet::from([newest, newest.saturating_sub(1), self.to.unwrap_or(0)]) {
            if let Stored::Whole(Generation { profile: Some(profile), .. }) = journal.find(number)?
                && let Ok(record) = journal.blob(&profile.blob)
            {
                profiles.extend(Applied::decode(&record));
            }
        }
        profiles.dedup_by(|one, other| one.profile == other.profile && one.sent == other.sent);
        for resolved in profiles {
            add_readable(&mut secrets, &resolved, &env);
        }
        Ok(secrets)
    }
}

/// The profile that a generation left in force, with its record. If that is lost, the record says so, and no other
/// profile is taken for it.
fn profile_at(journal: &Journal, number: u32, notes: &mut Vec<String>) -> Result<Option<(ProfileRecord, Vec<u8>)>> {
    let mut profile = ProfileRecord::default();
    if let Stored::Whole(generation) = journal.find(number)? {
        let Some(known) = generation.profile else { return Ok(None) };
        if let Ok(record) = journal.blob(&known.blob) {
            return Ok(Some((known, record)));
        }
        profile = known;
    }
    let reason = format!("the profile of generation {number} was lost with a damaged record");
    notes.push(format!("{} Name one with -p until the next apply.", text::sentence(&reason)));
    let record = Applied::encode_omitted(Resolved::default(), BTreeMap::new(), &reason);
    Ok(Some((ProfileRecord { blob: text::sha256(&record), ..profile }, record)))
}

/// Follows rollbacks to the apply that they restored, so that each plain `rollback` goes one further back.
pub(super) fn restored_apply(journal: &Journal, mut number: u32) -> Result<u32> {
    while let Stored::Whole(Generation { restores: Some(earlier), .. }) = journal.find(number)?
        && earlier < number
        && journal.is_finished(number)?
    {
        number = earlier;
    }
    if let Stored::Whole(fold) = journal.fold()? {
        while let Some(&earlier) = fold.rollbacks.get(&number).filter(|earlier| **earlier < number) {
            number = earlier;
        }
    }
    Ok(number)
}
