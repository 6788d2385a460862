//! `gc`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::apply::LOCK_TIMEOUT;
use crate::{
    Result, bail,
    change::{Pruning, journal::Journal},
    fleet::{Changes, Task, WorkerRequest, WorkerResponse},
    host::{Env, checkouts::Checkouts, fs, progress, stored::Blobs, sweep::Sweep},
    profile::{Applied, Resolved},
    store::{Collected, Collector, Environment, Store},
    text,
};

#[derive(clap::Args, Serialize, Deserialize)]
pub struct Gc {
    /// How many of the last generations to keep
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    pub keep: u32,
    /// Only list what would be removed
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct GcOutcome {
    pub dry_run: bool,
    pub removed: Removed,
    /// A file that something which stays shares by a hard link does not count.
    pub freed_bytes: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Removed {
    pub generations: Vec<u32>,
    pub blobs: Vec<String>,
    /// The commits that were fetched for imports from git.
    pub imports: Vec<String>,
    #[serde(flatten)]
    pub store: Collected,
}

impl Task for Gc {
    const NAME: &'static str = "gc";
    type Detail = GcOutcome;

    fn perform(self, _: WorkerRequest) -> Result<WorkerResponse<GcOutcome>> {
        let env = Env::current();
        let (state, store) = (env.state_dir(), Store::own(&env));
        let journal = Journal::under(&state);
        // An apply takes the two locks in the same order.
        let _lock = if self.dry_run && !fs::exists(&state)? { None } else { Some(journal.lock(LOCK_TIMEOUT)?) };
        let collector = Collector::lock(store.clone())?;
        let plan = journal.plan_pruning(self.keep as usize)?;
        let mut notes = plan.damaged.clone();
        let (blobs, profiles) = unused_blobs(&state, &journal, &plan).unwrap_or_else(|error| {
            notes.push(format!("Every blob stays: {error}."));
            Default::default()
        });

        progress::say("removing what nothing needs");
        let mut sweep = Sweep::new(self.dry_run);
        journal.files_to_prune(&plan)?.iter().for_each(|file| sweep.count(file));
        if !self.dry_run {
            journal.prune(&plan)?;
        }
        let mut removed = Removed { generations: plan.pruned.clone(), ..Removed::default() };
        for blob in blobs {
            sweep.remove(&blob)?;
            removed.blobs.push(blob.file_name().unwrap_or_default().display().to_string());
        }
        let commits = profiles.iter().flat_map(|profile| &profile.commits);
        let wanted = commits.map(|import| Checkouts::name(&import.url, &import.commit)).collect();
        match Checkouts::collect(&state, &wanted, &mut sweep)? {
            Some(names) => removed.imports = names,
            None => notes.push("The imports from git stay, since a profile is being loaded.".into()),
        }
        if let Some(collector) = collector {
            let mut plans = vec![plan];
            for other in store.journals()?.iter().filter(|other| fs::canonical(other) != fs::canonical(&state)) {
                plans.push(Journal::under(other).plan_pruning(u32::MAX as usize)?);
            }
            let mut wanted = BTreeSet::new();
            for (_, target) in plans.iter().flat_map(Pruning::links) {
                wanted.extend(Environment::linked(&store, &target).map(|environment| environment.id));
            }
            removed.store = collector.collect(&wanted, &mut sweep, &mut notes)?;
        }
        let changes = Changes { notes: notes.iter().map(|note| text::safe(note)).collect(), ..Changes::default() };
        let outcome = GcOutcome { dry_run: self.dry_run, removed, freed_bytes: sweep.freed_bytes };
        Ok(WorkerResponse { changes, ..WorkerResponse::new(outcome) })
    }
}

/// Also returns the profiles that stay. An error means that some record cannot say which blobs it needs.
fn unused_blobs(state: &Path, journal: &Journal, plan: &Pruning) -> Result<(Vec<PathBuf>, Vec<Resolved>)> {
    if !plan.damaged.is_empty() {
        bail!("a damaged record may need any of them");
    }
    let mut needed = plan.blobs();
    let mut profiles = Vec::from_iter(Applied::under(state).as_recorded()?);
    let records = plan.kept.iter().filter_map(|generation| Some(&generation.profile.as_ref()?.blob));
    for blob in records.collect::<BTreeSet<_>>() {
        needed.insert(blob.clone());
        if fs::exists(&Blobs::under(state).path(blob))? {
            let Some(profile) = Applied::decode(&journal.blob(blob)?) else {
                bail!("the profile in blob {blob} cannot be understood")
            };
            profiles.push(profile);
        }
    }
    needed.extend(profiles.iter().flat_map(|recorded| recorded.profile.detached_contents()));
    Ok((Blobs::under(state).all_but(&needed)?, profiles))
}
