//! The diagnoses of many runs.

use std::path::Path;

use serde::Serialize;

use super::diagnosis::{Cause, Diagnosis, Verdict};
use crate::catalogue::CheckId;

#[derive(Debug, Default, Serialize)]
pub struct Survey {
    pub runs: Vec<Diagnosis>,
    /// The files that are no traces, or could not be read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<Skipped>,
}

impl Survey {
    /// Records that the run was seen to make no progress, which no trace can show by itself. Of several traces that
    /// break off, nothing says which one stalled.
    pub fn confirm_stall(&mut self) {
        let stall = |run: &Diagnosis| run.suspects.iter().position(|suspect| suspect.id == CheckId::RUN_STALL);
        let mut broken_off = self.runs.iter_mut().filter_map(|run| Some((stall(run)?, run)));
        let (Some((index, run)), None) = (broken_off.next(), broken_off.next()) else { return };
        let stall = run.suspects.remove(index);
        run.blame(stall);
    }

    /// Blames the disk for each trace that is empty or breaks off, and that `is_full` says has no room to grow.
    pub fn confirm_full_disk(&mut self, is_full: impl Fn(&Path) -> bool) {
        for run in self.runs.iter_mut().filter(|run| run.verdict == Verdict::Unknown) {
            let is_cut = |suspect: &Cause| matches!(suspect.id, CheckId::RUN_STALL | CheckId::RUN_NEVER_STARTED);
            if let Some(index) = run.suspects.iter().position(is_cut)
                && is_full(Path::new(&run.path))
            {
                let evidence = "the trace ends here, and its file system is full".into();
                let cut = run.suspects.remove(index);
                run.blame(Cause { id: CheckId::FS_SPACE, evidence, ..cut });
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
