//! Traces that several receipts name. `run` takes every file that changes under `--trace` for its own, so runs that share a
//! folder, or append to one file, record each other's work.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use itertools::Itertools;
use jiff::Timestamp;

use super::{
    places::{Place, Places},
    receipts::Receipt,
};
use crate::diagnose::listing::run_name;

/// One receipt's record of a file.
struct Claim<'a> {
    index: usize,
    receipt: &'a Receipt,
    path: &'a Path,
    /// How many files that receipt names.
    among: usize,
}

impl Claim<'_> {
    fn session(&self) -> Option<&String> {
        let trace = self.receipt.diagnoses.iter().find(|trace| self.path.as_os_str() == trace.path.as_str())?;
        trace.activity.session.as_ref()
    }

    /// The higher it is, the likelier that this run wrote the file.
    fn strength(&self) -> (bool, bool, isize) {
        let has_its_name = run_name(self.path) == run_name(self.receipt.intended_path());
        let names_it = self.receipt.paths.traces.iter().any(|trace| trace.file_name() == self.path.file_name());
        (has_its_name, names_it, -(self.among as isize))
    }
}

/// Takes out of each receipt the traces that are another run's, or that cannot be told to be its own. Returns the places
/// of those that are no one run's.
pub fn settle(receipts: &mut [Receipt], places: &mut Places) -> HashSet<Place> {
    let mut claims: HashMap<_, Vec<_>> = HashMap::new();
    for (index, receipt) in receipts.iter().enumerate() {
        let paths = receipt.traces();
        for &path in &paths {
            let place = places.now(receipt, path).swap_remove(0).uncompressed();
            claims.entry((&receipt.host, place)).or_default().push(Claim { index, receipt, path, among: paths.len() });
        }
    }
    let mut unowned = HashSet::new();
    let mut lost: HashMap<usize, HashSet<PathBuf>> = HashMap::new();
    for ((_, place), claims) in claims.into_iter().filter(|(_, claims)| claims.len() > 1) {
        let rivals = rivals(claims);
        let strongest = rivals.iter().max_set_by_key(|claim| claim.strength());
        let owner = strongest.iter().exactly_one().ok().map(|claim| claim.index);
        // The first of the runs that append to a file in turn has seen only its own part.
        let first = rivals.first().filter(|first| rivals[1..].iter().all(|claim| !overlaps(first, claim)));
        if owner.is_none() && !rivals.is_empty() {
            unowned.insert(place);
        }
        for claim in rivals.iter().filter(|claim| Some(claim.index) != owner.or(first.map(|first| first.index))) {
            lost.entry(claim.index).or_default().insert(claim.path.into());
        }
    }
    for (index, paths) in lost {
        let receipt = &mut receipts[index];
        receipt.diagnoses.retain(|trace| !paths.contains(Path::new(&trace.path)));
        receipt.paths.traces.retain(|trace| !paths.contains(trace));
        receipt.shares_traces = true;
    }
    unowned
}

/// Returns the claims that conflict, in order of time: those of runs that were going at once, or that saw one session.
/// The others wrote the file anew, each in its turn.
fn rivals(mut claims: Vec<Claim>) -> Vec<Claim> {
    claims.sort_by_key(|claim| (claim.receipt.started, claim.receipt.identity));
    claims.dedup_by_key(|claim| claim.receipt.identity);
    let sessions = claims.iter().filter_map(Claim::session).counts();
    let mut is_rival = claims.iter().map(|claim| claim.session().is_some_and(|id| sessions[id] > 1)).collect_vec();
    let mut longest = 0;
    for next in 1..claims.len() {
        if overlaps(&claims[longest], &claims[next]) {
            (is_rival[longest], is_rival[next]) = (true, true);
        }
        if end(&claims[next]) > end(&claims[longest]) {
            longest = next;
        }
    }
    claims.into_iter().zip(is_rival).filter_map(|(claim, is_rival)| is_rival.then_some(claim)).collect()
}

/// A run that was lost is not known to have lasted.
fn end(claim: &Claim) -> Option<Timestamp> {
    claim.receipt.ended.or(claim.receipt.started)
}

fn overlaps(earlier: &Claim, later: &Claim) -> bool {
    later.receipt.started < end(earlier)
}
