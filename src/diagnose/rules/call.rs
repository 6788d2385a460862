//! A tool call that has not yet had its result.

use crate::trace::CallKind;

pub struct OpenCall {
    pub id: String,
    pub tool: String,
    pub kind: CallKind,
    pub input: String,
    /// The [`fingerprint`] of the tool and its whole input.
    pub fingerprint: u64,
    pub line: u64,
    pub denied: bool,
}

/// Returns a checksum that tells whether two texts are the same.
pub fn fingerprint(parts: &[&str]) -> u64 {
    let mut checksum = flate2::Crc::new();
    parts.iter().for_each(|part| checksum.update(part.as_bytes()));
    u64::from(checksum.amount()) << 32 | u64::from(checksum.sum())
}
