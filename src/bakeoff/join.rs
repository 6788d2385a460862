//! Gives each receipt its traces, its standard error and its request log.
//!
//! The run's user may have written a receipt, so the paths in it only choose among files that lie under the paths that were
//! given, or in the receipt's own folder and below.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap, HashSet, hash_map::Entry},
    ffi::OsStr,
    path::{Path, PathBuf},
};

use itertools::Itertools;

use super::{
    conditions::ConditionPool,
    places::{Place, Places},
    receipts::Receipt,
};
use crate::{
    Result, bail,
    diagnose::{Candidates, Diagnosis, Skipped, listing::is_output, name},
    host::{fs, parallel},
    run::EndingKind,
};

/// The files of one run. One with no receipt has one trace.
pub struct Joined {
    pub receipt: Option<Receipt>,
    pub traces: Vec<Diagnosis>,
}

pub fn read(paths: &[PathBuf], state_dir: &Path) -> Result<(Vec<Joined>, Vec<Skipped>)> {
    for path in paths {
        if path == "-" || !fs::stat(path).map(|found| found.is_dir() || found.is_file())? {
            bail!("{} is neither a file nor a folder", path.display());
        }
    }
    let candidates = Candidates { without_timelines: true, ..Candidates::find(paths, None)? };
    let mut files = Files { candidates, ..Files::default() };
    files.candidates.files.retain(|file| files.seen.insert(files.places.of(&file.path)));
    let pool = ConditionPool::default();
    files.take_receipts(&pool);
    files.adopt_unfinished(state_dir, &pool);
    files.add_beside_named();
    Ok(files.join())
}

#[derive(Default)]
struct Files {
    candidates: Candidates,
    receipts: Vec<Receipt>,
    /// The indices of the receipts whose folders were not given.
    named: Vec<usize>,
    places: Places,
    seen: HashSet<Place>,
}

impl Files {
    fn take_receipts(&mut self, pool: &ConditionPool) {
        let files = std::mem::take(&mut self.candidates.files);
        let found = parallel::map(&files, parallel::cores(), |file| {
            if is_output(&file.path) { None } else { Receipt::read(&file.path, pool).map(|read| read.map(Box::new)) }
        });
        for (file, found) in files.into_iter().zip(found) {
            match found {
                None => self.candidates.files.push(file),
                Some(Ok(receipt)) if file.named => self.add_named(*receipt),
                Some(Ok(receipt)) => self.receipts.push(*receipt),
                Some(Err(error)) => self.candidates.skipped.push(Skipped {
                    path: name(&file.path),
                    reason: error.message,
                    matters: true,
                }),
            }
        }
    }

    fn add_named(&mut self, receipt: Receipt) {
        self.named.push(self.receipts.len());
        self.receipts.push(receipt);
    }

    /// Until a run ends, its receipt is in the state folder. Takes those that are of files which have no other.
    fn adopt_unfinished(&mut self, state_dir: &Path, pool: &ConditionPool) {
        let mut unclaimed: HashSet<_> =
            self.candidates.files.iter().map(|file| self.places.of(&file.path).run()).collect();
        for receipt in &self.receipts {
            unclaimed.remove(&self.places.of(&receipt.path).run());
        }
        if unclaimed.is_empty() {
            return;
        }
        for receipt in &self.receipts {
            for place in recorded_places(receipt, &mut self.places) {
                unclaimed.remove(&place.run());
            }
        }
        let mut kept = fs::list(&state_dir.join("receipts")).unwrap_or_default();
        kept.retain(|path| !unclaimed.is_empty() && !is_output(path));
        let unfinished = parallel::map(&kept, parallel::cores(), |path| {
            let receipt = Receipt::read(path, pool)?.ok()?;
            (receipt.ending.kind == EndingKind::Unfinished).then(|| Box::new(receipt))
        });
        for receipt in unfinished.into_iter().flatten().sorted_by_key(|receipt| Reverse(receipt.started)) {
            let own = receipt.paths.receipt.iter().chain(&receipt.paths.traces);
            let claimed = own.filter(|path| unclaimed.remove(&self.places.of(path).run())).count();
            if claimed > 0 && self.seen.insert(self.places.of(&receipt.path)) {
                self.add_named(*receipt);
            }
        }
    }

    /// Adds the files of the receipts that were given one by one.
    fn add_beside_named(&mut self) {
        let (mut dirs, mut runs) = (BTreeSet::new(), HashSet::new());
        for receipt in self.named.iter().map(|&index| &self.receipts[index]) {
            let (given_dir, own) = (receipt.path.parent().unwrap_or(Path::new("")), self.places.of(&receipt.path));
            for place in recorded_places(receipt, &mut self.places).iter().chain([&own]) {
                if let Some(below) = self.places.below(&own, place) {
                    dirs.insert(given_dir.join(below));
                    runs.insert(place.run());
                }
            }
        }
        self.candidates.add_from(&dirs, |path| {
            let place = self.places.of(path);
            runs.contains(&place.run()) && self.seen.insert(place)
        });
    }

    fn join(self) -> (Vec<Joined>, Vec<Skipped>) {
        let Self { candidates, mut receipts, mut places, .. } = self;
        let survey = candidates.diagnose();
        let mut skipped = survey.skipped;
        // A file that several runs wrote in turn is the last one's.
        receipts
            .sort_by_cached_key(|receipt| (Reverse(receipt.started), receipt.ending.kind == EndingKind::Unfinished));
        let mut traces = Traces::new(survey.runs, &mut places);
        let mut claimed = receipts.iter_mut().map(|receipt| traces.take_recorded(receipt, &mut places)).collect_vec();
        for (receipt, claimed) in receipts.iter().zip(&mut claimed) {
            claimed.extend(traces.take_named_like(receipt, &mut places));
        }

        // Of the copies of a receipt, the one that has most of its files is kept.
        let mut pairs = receipts.into_iter().zip(claimed).collect_vec();
        pairs.sort_by_cached_key(|(_, traces)| Reverse(traces.iter().map(|trace| trace.files.len()).sum::<usize>()));
        let mut originals = HashMap::new();
        let mut runs = Vec::new();
        for (receipt, traces) in pairs {
            let path = name(&receipt.path);
            match originals.entry(receipt.identity) {
                Entry::Occupied(original) => {
                    skipped.push(Skipped { path, reason: format!("a copy of {}", original.get()), matters: false })
                }
                Entry::Vacant(entry) => {
                    entry.insert(path);
                    runs.push(Joined { receipt: Some(receipt), traces });
                }
            }
        }
        runs.extend(traces.all.into_iter().flatten().map(|trace| Joined { receipt: None, traces: vec![trace] }));
        (runs, skipped)
    }
}

/// Returns the traces that a receipt names. Of an unfinished run, only those of `--trace` are known.
fn recorded(receipt: &Receipt) -> Vec<&Path> {
    if receipt.ending.kind == EndingKind::Unfinished {
        return receipt.paths.traces.iter().map(PathBuf::as_path).collect();
    }
    receipt.diagnoses.iter().map(|trace| &trace.path).dedup().map(Path::new).collect()
}

fn recorded_places(receipt: &Receipt, places: &mut Places) -> Vec<Place> {
    recorded(receipt).into_iter().flat_map(|path| places.now(receipt, path)).collect()
}

/// The diagnoses that no receipt has taken yet.
struct Traces {
    all: Vec<Option<Diagnosis>>,
    by_place: HashMap<Place, Vec<usize>>,
    by_run: HashMap<Place, Vec<usize>>,
}

impl Traces {
    fn new(all: Vec<Diagnosis>, places: &mut Places) -> Self {
        let (mut by_place, mut by_run) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (index, trace) in all.iter().enumerate() {
            by_run.entry(places.of(&trace.files[0]).run()).or_default().push(index);
            for file in &trace.files {
                by_place.entry(places.of(file).uncompressed()).or_default().push(index);
            }
        }
        Self { all: all.into_iter().map(Some).collect(), by_place, by_run }
    }

    /// Also gives each of the receipt's own diagnoses the path at which its trace is now.
    fn take_recorded(&mut self, receipt: &mut Receipt, places: &mut Places) -> Vec<Diagnosis> {
        let (mut indices, mut moved) = (Vec::new(), HashMap::new());
        for path in recorded(receipt) {
            let now = places.now(receipt, path).into_iter().find_map(|place| self.by_place.get(&place.uncompressed()));
            let Some(now) = now else { continue };
            indices.extend(now);
            moved.extend(self.all[now[0]].as_ref().map(|trace| (path.as_os_str().to_owned(), trace.path.clone())));
        }
        for stored in &mut receipt.diagnoses {
            if let Some(path) = moved.get(OsStr::new(&stored.path)) {
                stored.path.clone_from(path);
            }
        }
        self.take(&indices, receipt)
    }

    fn take_named_like(&mut self, receipt: &Receipt, places: &mut Places) -> Vec<Diagnosis> {
        let intended = receipt.paths.receipt.as_ref().filter(|_| receipt.ending.kind == EndingKind::Unfinished);
        let names = intended.into_iter().chain([&receipt.path]).map(|path| places.of(path).run());
        let indices = names.filter_map(|name| self.by_run.get(&name)).flatten().copied().collect_vec();
        self.take(&indices, receipt)
    }

    /// A trace of another session than the receipt says has been written over since.
    fn take(&mut self, indices: &[usize], receipt: &Receipt) -> Vec<Diagnosis> {
        if indices.iter().all(|&index| self.all[index].is_none()) {
            return Vec::new();
        }
        let sessions: HashSet<_> =
            receipt.diagnoses.iter().filter_map(|trace| trace.activity.session.as_ref()).collect();
        let is_own = |trace: &mut Diagnosis| {
            sessions.is_empty() || trace.activity.session.as_ref().is_none_or(|session| sessions.contains(session))
        };
        // Most runs have one, and `collect` would make room for four.
        let mut taken = Vec::with_capacity(1);
        taken.extend(indices.iter().filter_map(|&index| self.all[index].take_if(is_own)));
        taken
    }
}
