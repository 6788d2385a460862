//! Works out which files record the same run.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use itertools::Itertools;

use super::{candidates::Candidate, diagnosis::Diagnosis, listing::run_of, survey::Skipped, transcript};
use crate::trace::FormatKind;

/// Counts each run once, however many files record it. A file that records parts of several is added to `skipped`.
pub fn merge(mut runs: Vec<(&Candidate, Diagnosis)>, skipped: &mut Vec<Skipped>) -> Vec<Diagnosis> {
    let mut workers_dirs = HashSet::new();
    let mut traced_stderrs = HashSet::new();
    for (candidate, run) in &runs {
        if let FormatKind::Pipeline { workers_dir } = run.format.kind {
            workers_dirs.insert(candidate.path.with_file_name(workers_dir));
        }
        if !run.is_from_stderr() {
            traced_stderrs.extend(candidate.stderr.as_deref().map(Path::as_os_str));
        }
    }
    let is_part = |candidate: &Candidate, run: &Diagnosis| {
        let dir = candidate.path.parent().unwrap_or(&candidate.path);
        let shares_stderr = run.is_from_stderr()
            && candidate.stderr.as_ref().is_some_and(|path| traced_stderrs.contains(path.as_os_str()));
        let of_subagent =
            matches!(run.format.kind, FormatKind::Transcript { subagents_dir: Some(name), .. } if dir.ends_with(name));
        !candidate.named && (workers_dirs.contains(dir) || shares_stderr || of_subagent)
    };
    runs.retain(|(candidate, run)| !is_part(candidate, run));
    let transcripts = runs.extract_if(.., |(_, run)| run.format.is_transcript()).collect_vec();

    let mut streams: HashMap<_, Vec<_>> = HashMap::new();
    for (index, (_, run)) in runs.iter().enumerate().rev() {
        for session in run.activity.session.iter().chain(&run.activity.later_sessions) {
            streams.entry(session.clone()).or_default().push(index);
        }
    }
    for (candidate, transcript) in transcripts {
        match transcript.activity.session.as_ref().and_then(|session| streams.get_mut(session)?.pop()) {
            Some(index) if transcript::is_same_run(&runs[index].1, &transcript) => {
                transcript::supplement(&mut runs[index].1, transcript)
            }
            Some(index) => {
                let reason = format!("of the same session as {}, but not of the same turns", runs[index].1.path);
                skipped.push(Skipped { path: transcript.path, reason, matters: candidate.named });
            }
            None => runs.push((candidate, transcript)),
        }
    }
    let logs: Vec<_> = runs.extract_if(.., |(_, run)| run.is_from_requests()).collect();
    let names = runs
        .iter()
        .zip(0..)
        .map(|((candidate, _), index)| (run_of(&candidate.path).into_os_string(), index))
        .into_group_map();
    for (candidate, log) in logs {
        // A log does not say which of several samples made a request.
        match names.get(run_of(&candidate.path).as_os_str()).map(Vec::as_slice) {
            Some(&[index]) => transcript::add_requests(&mut runs[index].1, log),
            _ => runs.push((candidate, log)),
        }
    }
    // The candidates are in one list, so their addresses give the order in which they were found.
    runs.sort_by_cached_key(|(candidate, _)| std::ptr::from_ref(*candidate));
    runs.into_iter().map(|(_, run)| run).collect()
}
