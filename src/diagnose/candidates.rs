//! The files that may be traces: finds them under the given paths, and diagnoses them all.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    path::{Path, PathBuf},
};

use super::{
    diagnosis::{Diagnosis, NO_TRACE},
    listing::{Listing, is_log, is_request_log, is_stderr},
    merge::merge,
    reading::{self, name},
    retries::keep_last_attempts,
    survey::{Skipped, Survey},
};
use crate::{
    Result,
    error::ErrorKind,
    host::{fs, parallel},
    meter,
    trace::{JsonObject, input},
};

/// A file that may be the trace of a run.
pub struct Candidate {
    pub path: PathBuf,
    pub(super) stderr: Option<PathBuf>,
    /// Whether the user gave this very file.
    pub named: bool,
}

#[derive(Default)]
pub struct Candidates {
    pub files: Vec<Candidate>,
    pub skipped: Vec<Skipped>,
    /// Whether to drop each run's timeline, which takes most of its memory.
    pub without_timelines: bool,
}

/// Diagnoses the `wanted` traces in these files and directories, on all cores. `stderr` replaces what lies beside one.
pub fn survey(paths: &[PathBuf], stderr: Option<&Path>, wanted: impl Fn(&Path) -> bool) -> Result<Survey> {
    let mut candidates = Candidates::find(paths, stderr)?;
    candidates.files.retain(|candidate| wanted(&candidate.path));
    let mut survey = candidates.diagnose();
    survey.skipped.extend(keep_last_attempts(&mut survey.runs));
    Ok(survey)
}

impl Candidates {
    pub fn find(paths: &[PathBuf], stderr: Option<&Path>) -> Result<Self> {
        let mut found = Self::default();
        let mut listings = HashMap::new();
        let (mut dirs, mut links) = (HashSet::new(), Vec::new());
        for path in paths {
            if path != "-" && fs::stat(path)?.is_dir() {
                found.walk(path, &mut links);
                dirs.insert(fs::canonical(path));
                continue;
            }
            let stderr = match (stderr, path.parent()) {
                (Some(stderr), _) => Some(stderr.to_owned()),
                (None, Some(dir)) if path != "-" => {
                    listings.entry(dir).or_insert_with(|| Listing::of(dir).unwrap_or_default()).stderr_of(path)
                }
                (None, _) => None,
            };
            found.files.push(Candidate { path: path.clone(), stderr, named: true });
        }
        for link in links.iter().filter(|link| !fs::canonical(link).ancestors().any(|dir| dirs.contains(dir))) {
            let reason = "a link to a folder, which is followed only if it is named".into();
            found.skipped.push(Skipped { path: name(link), reason, matters: true });
        }
        Ok(found)
    }

    fn walk(&mut self, dir: &Path, links: &mut Vec<PathBuf>) {
        match Listing::of(dir) {
            Ok(listing) => {
                self.add_listed(&listing, |_| true);
                listing.dirs.iter().for_each(|inner| self.walk(inner, links));
                links.extend(listing.links);
            }
            Err(error) => {
                self.skipped.push(Skipped { path: name(dir), reason: name(error.message.as_ref()), matters: true })
            }
        }
    }

    /// Adds the `wanted` files that lie directly in these directories.
    pub fn add_from(&mut self, dirs: &BTreeSet<PathBuf>, mut wanted: impl FnMut(&Path) -> bool) {
        for dir in dirs {
            self.add_listed(&Listing::of(dir).unwrap_or_default(), &mut wanted);
        }
    }

    fn add_listed(&mut self, listing: &Listing, mut wanted: impl FnMut(&Path) -> bool) {
        for path in listing.files.iter().filter(|path| wanted(path)) {
            self.files.push(Candidate { path: path.clone(), stderr: listing.stderr_of(path), named: false });
        }
    }

    pub fn diagnose(self) -> Survey {
        let Self { mut files, mut skipped, without_timelines } = self;
        let claimed: HashSet<_> = files.iter().filter_map(|candidate| candidate.stderr.clone()).collect();
        files.retain(|file| !claimed.contains(&file.path) || file.stderr.as_ref() == Some(&file.path));
        let results = parallel::map(&files, parallel::cores(), |file| file.diagnose(without_timelines));

        let mut runs = Vec::new();
        for (candidate, result) in files.iter().zip(results) {
            let mut skip = |reason, matters| skipped.push(Skipped { path: name(&candidate.path), reason, matters });
            match result {
                Ok(found) if candidate.is_run(&found[0]) => runs.extend(found.into_iter().map(|run| (candidate, run))),
                Ok(found) if found[0].format.id == NO_TRACE.id => match candidate.newer_format() {
                    Some(reason) => skip(reason, true),
                    None => skip(found[0].summary.clone(), candidate.named),
                },
                Ok(_) => skip("not a trace, nor named like standard error".into(), false),
                Err(error) => {
                    let reason = error.message.trim_start_matches(&format!("{}: ", candidate.path.display()));
                    skip(crate::text::printable(reason), candidate.named || error.kind != ErrorKind::NotATrace);
                }
            }
        }
        Survey { runs: merge(runs, &mut skipped), skipped }
    }
}

impl Candidate {
    fn diagnose(&self, without_timelines: bool) -> Result<Vec<Diagnosis>> {
        let mut runs = match &self.stderr {
            None if is_stderr(&self.path) => vec![reading::stderr(&self.path)?],
            stderr => reading::file(&self.path, stderr.as_deref())?,
        };
        for run in &mut runs {
            run.files = [&self.path].into_iter().chain(&self.stderr).cloned().collect();
            if without_timelines {
                run.activity.timeline = Vec::new();
            }
        }
        runs.shrink_to_fit();
        Ok(runs)
    }

    /// A directory also holds notes and sources, which may mention any error.
    fn is_run(&self, run: &Diagnosis) -> bool {
        let is_output = self.named || self.stderr.is_some() || is_stderr(&self.path) || is_log(&self.path);
        run.format.id != NO_TRACE.id && (is_output || !run.is_from_stderr())
    }

    fn newer_format(&self) -> Option<String> {
        if !is_request_log(&self.path) {
            return None;
        }
        let mut reason = None;
        let _ = input::records(input::open(&self.path).ok()?, &mut |_, line| {
            reason = JsonObject::parse(line).and_then(|record| meter::newer_format(&record));
            false
        });
        reason
    }
}
