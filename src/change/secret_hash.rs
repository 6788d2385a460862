//! How the journal finds a secret in a file when it no longer has the value.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::fingerprint::Digest;

/// The base of the rolling hash. Any large odd number serves.
const BASE: u64 = 0x9e37_79b9_7f4a_7c15;

/// Enough to find some bytes again, and not enough to give them back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SecretHash {
    #[serde(flatten)]
    digest: Digest,
    length: usize,
    /// Part of a rolling hash, so that a search need not take the SHA-256 at every offset.
    checksum: u16,
}

impl SecretHash {
    pub fn of(bytes: &[u8], salt: &str) -> Self {
        Self { digest: Digest::of(bytes).salted(salt), length: bytes.len(), checksum: checksum(hash(bytes)) }
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_of(&self, bytes: &[u8]) -> bool {
        bytes.len() == self.length && Digest::of(bytes) == self.digest
    }

    /// Where the marked bytes stand in `bytes`, by the Rabin-Karp algorithm.
    pub fn places_in(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let Some(first) = bytes.get(..self.length) else { return Vec::new() };
        let weight = first.iter().fold(BASE, |weight, _| weight.wrapping_mul(BASE));
        let mut rolling = hash(first);
        let mut places = Vec::new();
        for start in 0..=bytes.len() - self.length {
            let end = start + self.length;
            if checksum(rolling) == self.checksum && self.is_of(&bytes[start..end]) {
                places.push(start..end);
            }
            if let Some(&next) = bytes.get(end) {
                rolling = push(rolling, next).wrapping_sub(weight.wrapping_mul(bytes[start].into()));
            }
        }
        places
    }
}

fn push(hash: u64, byte: u8) -> u64 {
    hash.wrapping_add(byte.into()).wrapping_mul(BASE)
}

fn hash(bytes: &[u8]) -> u64 {
    bytes.iter().copied().fold(0, push)
}

fn checksum(hash: u64) -> u16 {
    (hash >> 48) as u16
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_mark_finds_what_a_search_for_the_value_would(value in "[aé]{1,4}", text in "[aé]{0,12}") {
            let (value, text) = (value.as_bytes(), text.as_bytes());
            let starts = (0..text.len()).filter(|&start| text[start..].starts_with(value));
            let expected: Vec<_> = starts.map(|start| start..start + value.len()).collect();
            prop_assert_eq!(SecretHash::of(value, "salt").places_in(text), expected);
        }
    }
}
