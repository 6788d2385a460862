//! The logs of an eval that was retried. Each holds again the samples that had succeeded, and a new attempt at the others.

use std::collections::{BTreeSet, HashMap, hash_map::Entry};

use super::{
    diagnosis::{Diagnosis, Verdict},
    reading::name,
    survey::Skipped,
};

/// Leaves one run for each sample of each task: its last attempt, with the tokens and faults of those before. Returns the
/// logs of which nothing is left.
pub fn keep_last_attempts(runs: &mut Vec<Diagnosis>) -> Vec<Skipped> {
    let samples = runs.iter().filter(|run| run.activity.task.is_some());
    let mut unused: BTreeSet<_> = samples.filter_map(|run| run.files.first()).cloned().collect();
    if unused.is_empty() {
        return Vec::new();
    }
    let mut kept: Vec<Diagnosis> = Vec::new();
    let mut attempts: HashMap<_, (usize, Vec<_>)> = HashMap::new();
    for mut run in std::mem::take(runs) {
        let Some(key) = run.activity.task.clone().zip(run.activity.sample.clone()) else {
            kept.push(run);
            continue;
        };
        match attempts.entry(key) {
            Entry::Vacant(entry) => {
                entry.insert((kept.len(), vec![run.activity.session.clone()]));
                kept.push(run);
            }
            Entry::Occupied(mut entry) => {
                let (index, sessions) = entry.get_mut();
                if sessions.contains(&run.activity.session) {
                    continue;
                }
                sessions.push(run.activity.session.clone());
                let last = &mut kept[*index];
                // A sample that never ran has no time, and so comes first.
                if run.activity.started > last.activity.started {
                    std::mem::swap(last, &mut run);
                }
                add_earlier(last, run);
            }
        }
    }
    *runs = kept;
    runs.iter().flat_map(|run| &run.files).for_each(|file| _ = unused.remove(file));
    let reason = "its samples are in another log of the same task";
    unused.iter().map(|file| Skipped { path: name(file), reason: reason.into(), matters: false }).collect()
}

fn add_earlier(last: &mut Diagnosis, mut earlier: Diagnosis) {
    if earlier.activity.started.is_none() {
        return;
    }
    earlier.name_files();
    if last.verdict == Verdict::Fair {
        last.recovered.append(&mut earlier.causes);
    }
    last.files.append(&mut earlier.files);
    // What it lacked of its own count was that attempt.
    last.activity.is_counted_in_part = false;
    last.activity.add_spending(earlier.activity);
}
