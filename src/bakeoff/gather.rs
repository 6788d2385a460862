//! Finds the receipts, and the files that may be their runs'.
//!
//! The run's user may have written a receipt, so the paths in it only choose among files that lie under the paths that were
//! given, or in the receipt's own folder and below.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashSet},
    path::{Path, PathBuf},
};

use itertools::Itertools;

use super::{
    conditions::ConditionPool,
    places::{Place, Places},
    receipts::{Found, Receipt},
};
use crate::{
    Result, bail,
    diagnose::{
        Candidates, Skipped,
        listing::{Listing, is_log, is_output},
        name,
    },
    host::{fs, parallel},
};

#[derive(Default)]
pub struct Files {
    pub candidates: Candidates,
    pub receipts: Vec<Receipt>,
    pub places: Places,
    /// The indices of the receipts whose folders were not given.
    named: Vec<usize>,
    seen: HashSet<Place>,
}

impl Files {
    pub fn gather(paths: &[PathBuf], state_dir: &Path) -> Result<Self> {
        let mut dirs = Vec::new();
        for path in paths {
            match fs::stat(path).map(|found| found.file_type()) {
                Ok(kind) if kind.is_dir() => dirs.push(fs::canonical(path)),
                Ok(kind) if kind.is_file() && path != "-" => {}
                Err(error) if path != "-" => return Err(error),
                _ => bail!("{} is neither a file nor a folder", path.display()),
            }
        }
        let candidates = Candidates { without_timelines: true, ..Candidates::find(paths, None)? };
        let mut files = Self { candidates, ..Self::default() };
        files.candidates.files.retain(|file| files.seen.insert(files.places.of(&file.path).uncompressed()));
        let pool = ConditionPool::default();
        files.take_receipts(&pool);
        files.adopt_unfinished(&dirs, state_dir, &pool);
        files.add_beside_named();
        Ok(files)
    }

    fn take_receipts(&mut self, pool: &ConditionPool) {
        let files = std::mem::take(&mut self.candidates.files);
        let found = parallel::map(&files, parallel::cores(), |file| {
            if is_output(&file.path) { Found::Other } else { Receipt::read(&file.path, pool) }
        });
        // An empty `7.json` is what an agent printed, unless that is in `7.jsonl`.
        let mut streams = HashSet::new();
        if found.iter().any(|found| matches!(found, Found::Empty)) {
            streams.extend(files.iter().filter(|file| is_log(&file.path)).map(|file| self.places.of(&file.path).run()));
        }
        for (file, found) in files.into_iter().zip(found) {
            let mut skip =
                |reason| self.candidates.skipped.push(Skipped { path: name(&file.path), reason, matters: true });
            match found {
                Found::Empty if streams.contains(&self.places.of(&file.path).run()) => {
                    skip("the receipt is empty".into())
                }
                Found::Empty | Found::Other => self.candidates.files.push(file),
                Found::Damaged(error) => skip(error.message),
                Found::Receipt(receipt) if file.named => self.add_named(*receipt),
                Found::Receipt(receipt) => self.receipts.push(*receipt),
            }
        }
    }

    fn add_named(&mut self, receipt: Receipt) {
        self.named.push(self.receipts.len());
        self.receipts.push(receipt);
    }

    /// Until a run ends, its receipt is in the state folder. Takes each that is due in one of `dirs`, or that names a
    /// file which was found, unless another receipt has taken its place.
    fn adopt_unfinished(&mut self, dirs: &[PathBuf], state_dir: &Path, pool: &ConditionPool) {
        let mut kept = Listing::of(&state_dir.join("receipts")).unwrap_or_default().files;
        kept.retain(|path| !is_output(path) && !self.seen.contains(&self.places.of(path)));
        let unfinished = parallel::map(&kept, parallel::cores(), |path| match Receipt::read(path, pool) {
            Found::Receipt(receipt) if receipt.is_unfinished() => Some(receipt),
            _ => None,
        });
        if unfinished.iter().all(Option::is_none) {
            return;
        }
        let found: HashSet<_> = self.candidates.files.iter().map(|file| self.places.of(&file.path).run()).collect();
        let mut taken = HashSet::new();
        for receipt in &self.receipts {
            taken.extend(own_places(receipt, &mut self.places).iter().map(Place::run));
        }
        for receipt in unfinished.into_iter().flatten().sorted_by_key(|receipt| Reverse(receipt.started)) {
            let own = receipt.paths.receipt.iter().chain(&receipt.paths.traces);
            let own = own.map(|path| self.places.of(path).run()).collect_vec();
            let is_due_here =
                receipt.paths.receipt.as_deref().map(fs::dir_of).is_some_and(|due| {
                    fs::is_visible(due) && dirs.iter().any(|dir| fs::canonical(due).starts_with(dir))
                });
            let is_wanted = is_due_here || own.iter().any(|run| found.contains(run));
            if is_wanted && own.first().is_some_and(|run| taken.insert(run.clone())) {
                self.seen.insert(self.places.of(&receipt.path));
                self.add_named(Receipt { is_fetched: true, ..*receipt });
            }
        }
    }

    /// Adds the files of the receipts that were given one by one.
    fn add_beside_named(&mut self) {
        let (mut dirs, mut runs) = (BTreeSet::new(), HashSet::new());
        for receipt in self.named.iter().map(|&index| &self.receipts[index]) {
            let (given_dir, own) = (receipt.path.parent().unwrap_or(Path::new("")), self.places.of(&receipt.path));
            for place in own_places(receipt, &mut self.places) {
                if let Some(below) = self.places.below(&own, &place) {
                    dirs.insert(given_dir.join(below));
                    runs.insert(place.run());
                }
            }
        }
        self.candidates.add_from(&dirs, |path| {
            let place = self.places.of(path);
            runs.contains(&place.run()) && self.seen.insert(place.uncompressed())
        });
    }
}

/// Returns where a receipt is, and each place where one of its traces may be.
fn own_places(receipt: &Receipt, places: &mut Places) -> Vec<Place> {
    let mut own = vec![places.of(&receipt.path)];
    own.extend(receipt.traces().into_iter().flat_map(|path| places.now(receipt, path)));
    own
}
