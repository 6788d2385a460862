//! Folds old generations into the one record that a rollback to 0 needs, and finds the blobs that nothing needs then.
//!
//! `generations/1-N.json` takes the place of generations 1 to N. Its name alone says so, and it appears in one rename,
//! so a crash leaves either the generations or their fold in force, and at worst some files that nothing reads.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    Record,
    journal::{FORMAT, Generation, Journal, format_of},
};
use crate::{
    Error, Result,
    host::{
        fs,
        stored::{self, Stored},
    },
};

/// What is left of the generations that were pruned.
#[derive(Default, Serialize, Deserialize)]
pub struct Fold {
    /// The oldest first.
    pub files: Vec<Record>,
    /// What was done and cannot be undone.
    pub actions: Vec<String>,
    /// For each finished rollback, the generation that it went back to.
    pub rollbacks: BTreeMap<u32, u32>,
    /// A generation whose record was missing, so that there is no way back to 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing: Option<u32>,
}

impl Fold {
    fn add(&mut self, generation: Generation, is_finished: bool) {
        if let (Some(target), true) = (generation.restores, is_finished) {
            self.rollbacks.insert(generation.number, target);
        }
        self.actions.retain(|action| !generation.actions.contains(action));
        self.actions.extend(generation.actions);
        self.files.extend(generation.files);
    }
}

/// Returns records whose undo has the same effect, with each unbroken series of changes to a whole path made one.
fn merged(records: impl IntoIterator<Item = Record>) -> Vec<Record> {
    let mut merged: Vec<Record> = Vec::new();
    let mut latest: HashMap<PathBuf, usize> = HashMap::new();
    for record in records {
        if !latest.get(&record.path).is_some_and(|&index| merged[index].absorb(&record)) {
            latest.insert(record.path.clone(), merged.len());
            merged.push(record);
        }
    }
    merged
}

/// The last generation that a fold of this name holds.
pub(super) fn folded_through(path: &Path) -> Option<u32> {
    path.file_name()?.to_str()?.strip_prefix("1-")?.strip_suffix(".json")?.parse().ok()
}

/// The journal as it will be once it is pruned. It holds only while the journal's lock is held.
pub struct Pruning {
    /// The generations that go.
    pub pruned: Vec<u32>,
    /// Those that stay and can be read, the oldest first.
    pub kept: Vec<Generation>,
    /// For each record that stays and cannot be read, what the user should know.
    pub damaged: Vec<String>,
    fold: Fold,
    through: u32,
}

impl Journal {
    fn fold_path(&self, through: u32) -> PathBuf {
        self.state.join(format!("generations/1-{through}.json"))
    }

    /// What is left of the pruned generations.
    pub fn fold(&self) -> Result<Stored<Fold>> {
        match self.pruned_through()? {
            0 => Ok(Stored::Whole(Fold::default())),
            through => stored::read_state(&self.fold_path(through), FORMAT),
        }
    }

    /// As [`fold`](Self::fold), but fails unless it leads all the way back to 0.
    pub fn whole_fold(&self) -> Result<Fold> {
        let cause = match self.fold()? {
            Stored::Whole(Fold { missing: Some(number), .. }) => {
                Error::new(format!("the record of generation {number} is missing"))
            }
            Stored::Whole(fold) => return Ok(fold),
            Stored::Missing => Error::new("the record of the generations that gc removed is missing"),
            Stored::Damaged(error) => error,
        };
        Err(cause
            .hint("without it, a rollback goes no further back than the oldest that `preflight generations` lists"))
    }

    /// Works out how to keep only the last `keep` generations, and those that they rest on. It writes nothing.
    pub fn plan_pruning(&self, keep: usize) -> Result<Pruning> {
        let through = self.pruned_through()?;
        let mut plan =
            Pruning { pruned: Vec::new(), kept: Vec::new(), damaged: Vec::new(), fold: Fold::default(), through };
        match self.fold()? {
            Stored::Whole(fold) => plan.fold = fold,
            Stored::Missing => plan.fold.missing = Some(through),
            Stored::Damaged(error) => plan.damaged.push(format!("The way back to 0 is damaged: {error}.")),
        }
        let oldest_kept = self.oldest_to_keep(keep)?;
        for number in self.numbers()? {
            match self.find(number)? {
                // A damaged record may yet be mended, so nothing is folded over it.
                Stored::Whole(generation) if number < oldest_kept && plan.damaged.is_empty() => {
                    if number > plan.through + 1 {
                        plan.fold = Fold { missing: Some(number - 1), files: Vec::new(), ..plan.fold };
                    }
                    plan.fold.add(generation, self.is_finished(number)?);
                    plan.pruned.push(number);
                    plan.through = number;
                }
                Stored::Whole(generation) => plan.kept.push(generation),
                Stored::Damaged(error) => plan.damaged.push(format!("Generation {number} is damaged: {error}.")),
                Stored::Missing => {}
            }
        }
        plan.fold.files = if plan.fold.missing.is_some() { Vec::new() } else { merged(plan.fold.files) };
        Ok(plan)
    }

    fn oldest_to_keep(&self, keep: usize) -> Result<u32> {
        let mut oldest = u32::MAX;
        for (index, number) in self.numbers()?.into_iter().rev().enumerate() {
            if index >= keep.max(1) && number < oldest {
                break;
            }
            oldest = oldest.min(number);
            match self.find(number)? {
                // A rollback that was cut short has yet to reach its target, and may own what its predecessor did.
                Stored::Whole(Generation { restores: Some(target), .. }) if !self.is_finished(number)? => {
                    oldest = oldest.min(if target == 0 { number - 1 } else { target });
                }
                // What profiles own is then taken from the one before it.
                Stored::Damaged(_) => oldest = oldest.min(number - 1),
                _ => {}
            }
        }
        Ok(oldest)
    }

    /// The files of `generations/` that a pruning makes useless, with any that an earlier one left behind.
    pub fn files_to_prune(&self, plan: &Pruning) -> Result<Vec<PathBuf>> {
        let mut files = fs::list(&self.state.join("generations"))?;
        files.retain(|file| {
            fs::is_staging(file)
                || folded_through(file).is_some_and(|through| through < plan.through)
                || Self::number_of(file).is_some_and(|number| number <= plan.through)
        });
        Ok(files)
    }

    /// Puts the fold in force, and only then removes what it replaces.
    pub fn prune(&self, plan: &Pruning) -> Result<()> {
        if !plan.pruned.is_empty() {
            fs::replace(
                &self.fold_path(plan.through),
                &stored::encode(&plan.fold, format_of(&plan.fold.files)),
                Some(0o600),
            )?;
        }
        self.files_to_prune(plan)?.iter().try_for_each(|file| fs::remove(file))
    }
}

impl Pruning {
    /// The blobs of replaced content that a rollback, or a declaration that is dropped, may still read.
    pub fn blobs(&self) -> BTreeSet<String> {
        let changes = self.kept.iter().flat_map(|generation| &generation.files);
        let records = self.fold.files.iter().chain(changes).chain(self.owned());
        records.filter_map(|record| record.saved()?.blob).collect()
    }

    fn owned(&self) -> impl Iterator<Item = &Record> {
        self.kept.iter().flat_map(|generation| &generation.owned).map(|owned| &owned.record)
    }

    /// Each symlink that a rollback, or a declaration that is dropped, may still bring back, as its path and its target.
    pub fn links(&self) -> BTreeSet<(PathBuf, PathBuf)> {
        let before = |record: &Record| Some((record.path.clone(), record.before.link_target()?.to_owned()));
        let after = |record: &Record| Some((record.path.clone(), record.after.link_target()?.to_owned()));
        let [oldest, newer] = [self.kept.get(..1), self.kept.get(1..)]
            .map(|kept| kept.unwrap_or_default().iter().flat_map(|generation| &generation.files));
        // A rollback that undoes the oldest generation goes on to 0, and stops at no link on the way.
        let way_to_0 = merged(self.fold.files.iter().chain(oldest.clone()).filter(|it| it.is_link()).cloned());
        let mut links: BTreeSet<_> = way_to_0.iter().chain(newer.clone()).filter_map(before).collect();
        links.extend(oldest.chain(newer).filter_map(after));
        // A dropped declaration puts back the earlier link only where its own is found.
        loop {
            let is_found = |record: &&Record| {
                after(record).is_some_and(|link| links.contains(&link) || fs::read_link(&link.0) == Some(link.1))
            };
            let earlier = self.owned().filter(is_found).filter_map(before).find(|link| !links.contains(link));
            let Some(earlier) = earlier else { return links };
            links.insert(earlier);
        }
    }
}
