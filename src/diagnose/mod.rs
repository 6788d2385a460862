//! Was it the model or the machine? Reads an agent's trace and says whether the model had a fair turn.
//!
//! `candidates` finds the runs, `reading` gives each record to the reader of its format, and `rules` judges the events with
//! the signatures from the pages in `checks/`. Nothing holds more than a line of the trace.

mod candidates;
mod diagnosis;
pub mod listing;
mod merge;
mod reading;
mod retries;
mod rules;
mod signature;
mod sources;
mod stored;
mod survey;
mod symptom;
mod timeline;
mod transcript;

pub use candidates::{Candidates, survey};
pub use diagnosis::{Cause, Diagnosis, RunActivity, TimelineEntry, Verdict};
pub use reading::{name, output, saved, stderr};
pub use retries::keep_last_attempts;
pub use signature::TextOrigin;
pub use sources::recording_hint;
pub use stored::StoredDiagnosis;
pub use survey::{Skipped, Survey};
pub use transcript::{add_requests, consult_transcripts, supplement};
