//! Many runs at once: finds them under the given paths, and works out which files belong together.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use serde::Serialize;

use super::{
    diagnosis::{Cause, Diagnosis, NO_TRACE, Verdict},
    listing::{Listing, is_log, is_stderr, run_of},
    reading::{self, name},
    transcript,
};
use crate::{
    Result,
    agent::Launch,
    catalogue::CheckId,
    error::ErrorKind,
    host::{fs, parallel},
    trace::FormatKind,
};

#[derive(Debug, Default, Serialize)]
pub struct Survey {
    pub runs: Vec<Diagnosis>,
    /// The files that are no traces, or could not be read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<Skipped>,
}

impl Survey {
    /// Completes each run whose output hides faults with the transcript in its agent's home, if that is there.
    pub fn consult_transcripts(&mut self, launch: &Launch) {
        self.runs.iter_mut().for_each(|run| transcript::consult(run, launch));
    }

    /// Records that the run was seen to make no progress, which no trace can show by itself. Of several traces that
    /// break off, nothing says which one stalled.
    pub fn confirm_stall(&mut self) {
        let stall = |run: &Diagnosis| run.suspects.iter().position(|suspect| suspect.id == CheckId::RUN_STALL);
        let mut broken_off = self.runs.iter_mut().filter_map(|run| Some((stall(run)?, run)));
        let (Some((index, run)), None) = (broken_off.next(), broken_off.next()) else { return };
        run.causes.push(run.suspects.remove(index));
        run.verdict = Verdict::Infra;
        run.summary = format!("{}.", run.causes[0].title());
    }

    /// Blames the disk for each trace that is empty or breaks off, and that `is_full` says has no room to grow.
    pub fn confirm_full_disk(&mut self, is_full: impl Fn(&Path) -> bool) {
        for run in self.runs.iter_mut().filter(|run| run.verdict == Verdict::Unknown) {
            let is_cut = |suspect: &Cause| matches!(suspect.id, CheckId::RUN_STALL | CheckId::RUN_NEVER_STARTED);
            if let Some(index) = run.suspects.iter().position(is_cut)
                && is_full(Path::new(&run.path))
            {
                let evidence = "the trace ends here, and its file system is full".into();
                run.causes.push(Cause { id: CheckId::FS_SPACE, evidence, ..run.suspects.remove(index) });
                run.verdict = Verdict::Infra;
                run.summary = format!("{}.", run.causes[0].title());
            }
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Skipped {
    pub path: String,
    pub reason: String,
    /// Whether it may be a run all the same: it was asked for by name, or could not be read.
    #[serde(skip)]
    pub matters: bool,
}

/// A file that may be the trace of a run.
struct Candidate {
    path: PathBuf,
    stderr: Option<PathBuf>,
    /// Whether the user gave this very file.
    named: bool,
}

/// Diagnoses the `wanted` traces in these files and directories, on all cores. `stderr` replaces what lies beside one.
pub fn survey(paths: &[PathBuf], stderr: Option<&Path>, wanted: impl Fn(&Path) -> bool) -> Result<Survey> {
    let mut survey = Survey::default();
    let mut candidates = Vec::new();
    let mut listings = HashMap::new();
    for path in paths {
        if path != "-" && fs::stat(path)?.is_dir() {
            walk(path, &mut candidates, &mut survey.skipped);
            continue;
        }
        let stderr = match (stderr, path.parent()) {
            (Some(stderr), _) => Some(stderr.to_owned()),
            (None, Some(dir)) if path != "-" => {
                listings.entry(dir).or_insert_with(|| Listing::of(dir).unwrap_or_default()).stderr_of(path)
            }
            (None, _) => None,
        };
        candidates.push(Candidate { path: path.clone(), stderr, named: true });
    }
    candidates.retain(|candidate| wanted(&candidate.path));
    let claimed: HashSet<_> = candidates.iter().filter_map(|candidate| candidate.stderr.clone()).collect();
    candidates
        .retain(|candidate| !claimed.contains(&candidate.path) || candidate.stderr.as_ref() == Some(&candidate.path));

    let mut runs = Vec::new();
    for (candidate, result) in candidates.iter().zip(parallel::map(&candidates, parallel::cores(), Candidate::diagnose))
    {
        let skip = |reason, matters| Skipped { path: name(&candidate.path), reason, matters };
        match result {
            Ok(found) if candidate.is_run(&found[0]) => runs.extend(found.into_iter().map(|run| (candidate, run))),
            Ok(found) if found[0].format.id == NO_TRACE.id => {
                survey.skipped.push(skip(found[0].summary.clone(), candidate.named))
            }
            Ok(_) => survey.skipped.push(skip("not a trace, nor named like standard error".into(), false)),
            Err(error) => {
                let reason = error.message.trim_start_matches(&format!("{}: ", candidate.path.display()));
                let matters = candidate.named || error.kind != ErrorKind::NotATrace;
                survey.skipped.push(skip(crate::text::printable(reason), matters));
            }
        }
    }
    survey.runs = merge(runs);
    Ok(survey)
}

impl Candidate {
    fn diagnose(&self) -> Result<Vec<Diagnosis>> {
        let mut runs = match &self.stderr {
            None if is_stderr(&self.path) => vec![reading::stderr(&self.path)?],
            stderr => reading::file(&self.path, stderr.as_deref())?,
        };
        for run in &mut runs {
            run.files = [&self.path].into_iter().chain(&self.stderr).cloned().collect();
        }
        Ok(runs)
    }

    /// A directory also holds notes and sources, which may mention any error.
    fn is_run(&self, run: &Diagnosis) -> bool {
        let is_output = self.named || self.stderr.is_some() || is_stderr(&self.path) || is_log(&self.path);
        run.format.id != NO_TRACE.id && (is_output || !run.is_from_stderr())
    }
}

fn walk(dir: &Path, candidates: &mut Vec<Candidate>, skipped: &mut Vec<Skipped>) {
    match Listing::of(dir) {
        Ok(listing) => {
            let candidate =
                |path: &PathBuf| Candidate { path: path.clone(), stderr: listing.stderr_of(path), named: false };
            candidates.extend(listing.files.iter().map(candidate));
            listing.dirs.iter().for_each(|inner| walk(inner, candidates, skipped));
        }
        Err(error) => skipped.push(Skipped { path: name(dir), reason: name(error.message.as_ref()), matters: true }),
    }
}

/// Counts each run once, however many files record it.
fn merge(found: Vec<(&Candidate, Diagnosis)>) -> Vec<Diagnosis> {
    let mut workers_dirs = HashSet::new();
    let mut traced_stderrs = HashSet::new();
    for (candidate, run) in &found {
        if let FormatKind::Pipeline { workers_dir } = run.format.kind {
            workers_dirs.insert(candidate.path.with_file_name(workers_dir));
        }
        if !run.is_from_stderr() {
            traced_stderrs.extend(&candidate.stderr);
        }
    }
    let is_part = |candidate: &Candidate, run: &Diagnosis| {
        let dir = candidate.path.parent().unwrap_or(&candidate.path);
        let shares_stderr =
            run.is_from_stderr() && candidate.stderr.as_ref().is_some_and(|path| traced_stderrs.contains(path));
        let of_subagent =
            matches!(run.format.kind, FormatKind::Transcript { subagents_dir: Some(name), .. } if dir.ends_with(name));
        !candidate.named && (workers_dirs.contains(dir) || shares_stderr || of_subagent)
    };
    let (transcripts, mut runs): (Vec<_>, Vec<_>) = found
        .into_iter()
        .filter(|(candidate, run)| !is_part(candidate, run))
        .partition(|(_, run)| run.format.is_transcript());

    let mut streams: HashMap<_, Vec<_>> = HashMap::new();
    for (index, (_, run)) in runs.iter().enumerate().rev() {
        streams.entry(run.activity.session.clone()).or_default().push(index);
    }
    streams.remove(&None);
    for (candidate, transcript) in transcripts {
        match streams.get_mut(&transcript.activity.session).and_then(Vec::pop) {
            Some(index) => transcript::supplement(&mut runs[index].1, transcript),
            None => runs.push((candidate, transcript)),
        }
    }
    let logs: Vec<_> = runs.extract_if(.., |(_, run)| matches!(run.format.kind, FormatKind::Requests)).collect();
    let names: HashMap<_, _> =
        runs.iter().zip(0..).map(|((candidate, _), index)| (run_of(&candidate.path), index)).collect();
    for (candidate, log) in logs {
        match names.get(&run_of(&candidate.path)) {
            Some(&index) => transcript::add_requests(&mut runs[index].1, log),
            None => runs.push((candidate, log)),
        }
    }
    // The candidates are in one list, so their addresses give the order in which they were found.
    runs.sort_by_key(|(candidate, _)| std::ptr::from_ref(*candidate));
    runs.into_iter().map(|(_, run)| run).collect()
}
