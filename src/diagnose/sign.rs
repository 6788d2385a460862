//! Evidence: how it is kept while a trace is read, and how it is made safe to show.

use super::signature::Match;
use crate::text;

/// A sign of a fault.
#[derive(Clone)]
pub struct Sign {
    pub id: &'static str,
    pub line: u64,
    /// Not yet safe to show.
    pub evidence: String,
    /// If not, it fits a fair run too.
    pub sure: bool,
    pub in_stderr: bool,
}

impl Sign {
    pub fn new(id: &'static str, line: u64, evidence: &str) -> Self {
        Self { id, line, evidence: clip(evidence).into(), sure: true, in_stderr: false }
    }

    pub fn matched(found: Match, line: u64) -> Self {
        Self::new(found.signature.id, line, found.line).sure_if(found.signature.sure)
    }

    pub fn sure_if(self, sure: bool) -> Self {
        Self { sure: self.sure && sure, ..self }
    }
}

/// As much of a text as is worth keeping. It is far more than is shown, so that a secret is whole when it is masked.
pub const CLIP: usize = 1024;

pub fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(CLIP)]
}

/// One safe line.
pub fn shown(text: &str, limit: usize) -> String {
    let safe = text::safe(text);
    text::shorten(&safe.split_whitespace().collect::<Vec<_>>().join(" "), limit).into_owned()
}

/// Keeps the first sign of each fault.
pub fn remember(signs: &mut Vec<Sign>, sign: Sign) {
    if signs.iter().all(|known| known.id != sign.id) {
        signs.push(sign);
    }
}
