//! Many runs at once: finds them under the given paths, and works out which files belong together.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsStr,
    path::{Path, PathBuf},
};

use serde::Serialize;

use super::{Diagnosis, Format, Verdict, name, transcript::supplement};
use crate::{
    Result,
    host::{fs, parallel},
};

#[derive(Debug, Default, Serialize)]
pub struct Survey {
    pub runs: Vec<Diagnosis>,
    /// The files that are no traces, or could not be read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<Skipped>,
}

impl Survey {
    /// Takes in that the run was seen to make no progress, which no trace can show by itself. Of several traces that
    /// break off, nothing says which one stalled.
    pub fn confirm_stall(&mut self) {
        let stall = |run: &Diagnosis| run.suspects.iter().position(|suspect| suspect.id == "run.stall");
        let mut broken_off = self.runs.iter_mut().filter_map(|run| Some((stall(run)?, run)));
        let (Some((index, run)), None) = (broken_off.next(), broken_off.next()) else { return };
        run.causes.push(run.suspects.remove(index));
        run.verdict = Verdict::Infra;
        run.summary = format!("{}.", run.causes[0].title());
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

struct Job {
    path: PathBuf,
    stderr: Option<PathBuf>,
    /// Whether the user gave this very file.
    named: bool,
}

/// Names that say nothing of the run, so that a plain `stderr.txt` beside them is theirs.
const PLAIN_NAMES: [&str; 9] =
    ["events", "out", "output", "result", "rollout", "stdout", "stream", "trace", "transcript"];

/// Diagnoses every run in these files and folders, on all cores. `stderr` replaces what lies beside a file.
pub fn survey(paths: &[PathBuf], stderr: Option<&Path>) -> Result<Survey> {
    survey_only(paths, stderr, |_| true)
}

/// As [`survey`], but reads only the traces that are `wanted`.
pub fn survey_only(paths: &[PathBuf], stderr: Option<&Path>, wanted: impl Fn(&Path) -> bool) -> Result<Survey> {
    let (mut survey, mut jobs) = (Survey::default(), Vec::new());
    let mut listings = HashMap::new();
    for path in paths {
        if path != "-" && fs::stat(path)?.is_dir() {
            walk(path, &mut jobs, &mut survey.skipped);
            continue;
        }
        let beside = || {
            let folder = path.parent().filter(|_| path != "-")?;
            listings.entry(folder).or_insert_with(|| Listing::of(folder).unwrap_or_default()).stderr_of(path)
        };
        jobs.push(Job { path: path.clone(), stderr: stderr.map(Path::to_owned).or_else(beside), named: true });
    }
    jobs.retain(|job| wanted(&job.path));
    let claimed: HashSet<_> = jobs.iter().filter_map(|job| job.stderr.clone()).collect();
    jobs.retain(|job| !claimed.contains(&job.path) || job.stderr.as_ref() == Some(&job.path));

    let mut runs = Vec::new();
    for (job, result) in jobs.iter().zip(parallel::map(&jobs, parallel::cores(), Job::diagnose)) {
        let skip = |reason, matters| Skipped { path: name(&job.path), reason, matters };
        match result {
            Ok(run) if job.is_run(&run) => runs.push((job, run)),
            Ok(run) if run.format == Format::None => survey.skipped.push(skip(run.summary, job.named)),
            Ok(_) => survey.skipped.push(skip("not a trace, nor named like standard error".into(), false)),
            Err(error) => {
                let reason = error.message.trim_start_matches(&format!("{}: ", job.path.display()));
                let matters = job.named || !reason.starts_with("not a trace");
                survey.skipped.push(skip(crate::text::printable(reason), matters));
            }
        }
    }
    survey.runs = merge(runs);
    Ok(survey)
}

impl Job {
    fn diagnose(&self) -> Result<Diagnosis> {
        match &self.stderr {
            None if is_stderr(&self.path) => super::stderr(&self.path),
            stderr => super::file(&self.path, stderr.as_deref()),
        }
    }

    /// A folder also holds notes and sources, which may mention any error.
    fn is_run(&self, run: &Diagnosis) -> bool {
        let is_output = || {
            let (_, extensions) = split(&self.path);
            self.stderr.is_some() || is_stderr(&self.path) || extensions.iter().any(|e| matches!(*e, "jsonl" | "log"))
        };
        run.format != Format::None && (run.format != Format::Stderr || self.named || is_output())
    }
}

fn walk(folder: &Path, jobs: &mut Vec<Job>, skipped: &mut Vec<Skipped>) {
    match Listing::of(folder) {
        Ok(listing) => {
            let job = |path: &PathBuf| Job { path: path.clone(), stderr: listing.stderr_of(path), named: false };
            jobs.extend(listing.files.iter().map(job));
            listing.folders.iter().for_each(|inner| walk(inner, jobs, skipped));
        }
        Err(error) => skipped.push(Skipped { path: name(folder), reason: name(error.message.as_ref()), matters: true }),
    }
}

#[derive(Default)]
struct Listing {
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
    /// Files named like standard error, by the name of their run.
    stderrs: HashMap<String, PathBuf>,
    json_files: usize,
}

impl Listing {
    /// Leaves out pipes and devices, which may never end, and links to folders, which may lead in a circle.
    fn of(folder: &Path) -> Result<Self> {
        let mut listing = Self::default();
        let place = if folder == "" { Path::new(".") } else { folder };
        for (path, kind) in fs::list_with_types(place)? {
            let name = path.file_name().unwrap_or_default();
            let path = folder.join(name);
            if kind.is_dir() && !matches!(name.to_str(), Some(".git" | "node_modules")) {
                listing.folders.push(path);
            } else if kind.is_file()
                || kind.is_symlink() && fs::metadata(&path).is_ok_and(|m| m.is_some_and(|m| m.is_file()))
            {
                if is_stderr(&path) {
                    listing.stderrs.insert(split(&path).0.into(), path.clone());
                }
                listing.json_files += usize::from(is_json(&path));
                listing.files.push(path);
            }
        }
        Ok(listing)
    }

    fn stderr_of(&self, path: &Path) -> Option<PathBuf> {
        if self.stderrs.is_empty() || is_stderr(path) {
            return None;
        }
        let (run, extensions) = split(path);
        let is_output = extensions.iter().any(|e| matches!(*e, "stdout" | "out")) || is_json(path);
        let is_the_run = run.is_empty() || PLAIN_NAMES.contains(&run) || self.json_files == 1 && is_json(path);
        self.stderrs.get(run).filter(|_| is_output).or(self.stderrs.get("").filter(|_| is_the_run)).cloned()
    }
}

/// The name of a file's run, and the words after it that say what kind of file it is: `a-1.stderr.txt` is of `a-1`.
fn split(path: &Path) -> (&str, Vec<&str>) {
    const KINDS: [&str; 10] = ["err", "gz", "json", "jsonl", "log", "ndjson", "out", "stderr", "stdout", "txt"];
    let (mut run, mut kinds) = (path.file_name().and_then(OsStr::to_str).unwrap_or_default(), Vec::new());
    loop {
        let (before, word) = run.rsplit_once(['.', '-', '_']).unwrap_or(("", run));
        if !KINDS.contains(&word) {
            return (run, kinds);
        }
        kinds.push(word);
        run = before;
    }
}

fn is_stderr(path: &Path) -> bool {
    split(path).1.iter().any(|kind| matches!(*kind, "stderr" | "err")) && !is_json(path)
}

fn is_json(path: &Path) -> bool {
    split(path).1.iter().find(|kind| **kind != "gz").is_some_and(|kind| kind.contains("json"))
}

/// Counts each run once, however many files record it.
fn merge(found: Vec<(&Job, Diagnosis)>) -> Vec<Diagnosis> {
    let pipelines: HashSet<_> = found
        .iter()
        .filter(|(_, run)| run.format == Format::Kitsoki)
        .filter_map(|(job, _)| job.path.parent())
        .collect();
    let traced: HashSet<_> = found
        .iter()
        .filter(|(_, run)| run.format != Format::Stderr)
        .filter_map(|(job, _)| job.stderr.as_ref())
        .collect();
    let is_part = |job: &Job, run: &Diagnosis| {
        let Some(folder) = job.path.parent().filter(|_| !job.named) else { return false };
        let of_pipeline =
            folder.ends_with("transcripts") && folder.parent().is_some_and(|above| pipelines.contains(above));
        let shares_stderr =
            run.format == Format::Stderr && job.stderr.as_ref().is_some_and(|path| traced.contains(path));
        of_pipeline || shares_stderr || folder.ends_with("subagents") && run.format == Format::ClaudeTranscript
    };
    let (transcripts, mut runs): (Vec<_>, Vec<_>) =
        found.into_iter().filter(|(job, run)| !is_part(job, run)).partition(|(_, run)| run.format.is_transcript());

    let mut streams: HashMap<_, Vec<_>> = HashMap::new();
    for (index, (_, run)) in runs.iter().enumerate().rev() {
        streams.entry(run.activity.session.clone()).or_default().push(index);
    }
    streams.remove(&None);
    for (job, transcript) in transcripts {
        match streams.get_mut(&transcript.activity.session).and_then(Vec::pop) {
            Some(index) => supplement(&mut runs[index].1, transcript),
            None => runs.push((job, transcript)),
        }
    }
    runs.sort_by_key(|(job, _)| std::ptr::from_ref(*job));
    runs.into_iter().map(|(_, run)| run).collect()
}
