//! Evidence: how it is kept while a trace is read, and how it is made safe to show.

use itertools::Itertools;

use super::signature::SignatureMatch;
use crate::{catalogue::CheckId, text};

/// A line that shows a fault.
#[derive(Clone)]
pub struct Symptom {
    pub id: CheckId,
    pub line: u64,
    /// It is not yet masked, so it must pass through [`safe_line`] before it is shown.
    pub evidence: String,
    /// False if it fits a fair run too.
    pub sure: bool,
    pub in_stderr: bool,
}

impl Symptom {
    pub fn new(id: CheckId, line: u64, evidence: &str) -> Self {
        Self { id, line, evidence: clip(evidence).into(), sure: true, in_stderr: false }
    }

    pub fn matched(found: SignatureMatch, line: u64) -> Self {
        Self::new(found.signature.id, line, found.line).sure_if(found.signature.sure)
    }

    pub fn sure_if(self, sure: bool) -> Self {
        Self { sure: self.sure && sure, ..self }
    }
}

/// How many bytes of a text are kept. That is far more than is shown, so that a secret is whole when it is masked.
pub const MAX_EVIDENCE: usize = 1024;

pub fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_EVIDENCE)]
}

/// Returns a text as one masked line of at most `limit` characters.
pub fn safe_line(text: &str, limit: usize) -> String {
    let safe = text::safe(text);
    text::shorten(&safe.split_whitespace().join(" "), limit).into_owned()
}

/// Keeps the first symptom of each fault.
pub fn remember(symptoms: &mut Vec<Symptom>, symptom: Symptom) {
    if symptoms.iter().all(|known| known.id != symptom.id) {
        symptoms.push(symptom);
    }
}
