//! Many runs as one whole: which must be repeated, which may be pooled, what they cost and where the time went.
//!
//! `gather` picks the receipts out of the files, `join` gives each its traces, `verdict` weighs those against how the
//! run ended, and `groups` sorts the runs by their conditions. `resumed` and `nesting` see that no token counts twice.
//! None of it judges the work.

mod conditions;
mod cost;
mod gather;
mod groups;
mod join;
mod nesting;
mod places;
mod receipts;
mod resumed;
mod run;
mod shared;
mod time;
mod totals;
mod verdict;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

pub use groups::{Group, Pooling};
pub use run::Run;
use serde::Serialize;
pub use time::Span;
pub use totals::{CauseCount, Totals};

use crate::{
    Result,
    agent::Launch,
    diagnose::{self, Skipped, Verdict},
    host::parallel,
    profile::Price,
};

#[derive(Serialize)]
pub struct Bakeoff {
    pub runs: Vec<Run>,
    pub groups: Vec<Group>,
    pub totals: Totals,
    /// The conditions that did not part runs into groups.
    pub ignored: Vec<String>,
    /// The files that are part of no run, each with the reason.
    pub skipped: Vec<Skipped>,
}

pub struct Settings<'a> {
    pub prices: &'a BTreeMap<String, Price>,
    /// The conditions that do not part runs into groups.
    pub ignored: &'a [String],
    /// Where the receipts of unfinished runs are.
    pub state_dir: &'a Path,
    /// Says in whose home to look for transcripts.
    pub launch: Option<&'a Launch>,
}

impl Bakeoff {
    /// Reads the receipts and traces in these files and directories, on all cores.
    pub fn read(paths: &[PathBuf], settings: &Settings) -> Result<Self> {
        let (mut joined, mut skipped) = join::join(gather::Files::gather(paths, settings.state_dir)?);
        if let Some(launch) = settings.launch {
            // `run` has consulted them already for the diagnosis in a receipt.
            let unconsulted =
                joined.iter_mut().filter(|run| run.receipt.as_ref().is_none_or(|it| it.diagnoses.is_empty()));
            launch.actor.act(|| {
                diagnose::consult_transcripts(unconsulted.flat_map(|run| &mut run.traces), launch);
                Ok(())
            })?;
        }
        resumed::count_once(&mut joined);
        let mut runs = parallel::map_owned(joined, parallel::cores(), Run::of);
        skipped.extend(nesting::count_once(&mut runs));
        runs.iter_mut().for_each(|run| cost::apply_prices(run, settings.prices));
        runs.sort_by_cached_key(|run| in_counting_order(&run.path));
        let groups = groups::assign(&mut runs, settings.ignored)?;
        skipped.sort_by(|a, b| b.matters.cmp(&a.matters).then_with(|| a.path.cmp(&b.path)));
        for file in &mut skipped {
            (file.path, file.reason) = (run::safe_line(&file.path), run::safe_line(&file.reason));
        }
        Ok(Self {
            totals: Totals::of(&runs),
            runs,
            groups,
            ignored: settings.ignored.iter().map(|name| run::safe_line(name)).collect(),
            skipped,
        })
    }

    pub fn with_verdict(&self, verdict: Verdict) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(move |run| run.verdict == verdict)
    }
}

/// Returns a key by which `task-9` comes before `task-10`.
fn in_counting_order(name: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(name.len() + 8);
    for part in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()) {
        if part[0].is_ascii_digit() {
            key.extend([b'0', part.len().min(255) as u8]);
        }
        key.extend(part);
    }
    key
}
