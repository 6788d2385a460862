//! How the journal keeps a file's old content: as little of it as gives the old bytes back.
//!
//! Of a file in which keys were edited, only the bytes that the edit took out are kept, so the keys that other programs
//! have there stay out of the journal. A declared secret is cut out of whatever is kept.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use similar::{Algorithm, DiffOp};

use super::{SecretFilter, fingerprint::Digest};
use crate::text::{self, secret::MASK};

/// After this long, the comparison settles for keeping more bytes than it needs.
const DIFF_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    /// The blob that holds the bytes which were kept, if any were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blob: Option<String>,
    /// What the old content is made of, in order. Without any, it is the blob.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pieces: Vec<Piece>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Piece {
    /// These bytes of the new content.
    New(usize, usize),
    /// These bytes of the blob.
    Blob(usize, usize),
    /// The secret that has this salted hash.
    Secret(Digest),
}

/// Old content, put together again.
pub struct Restored {
    pub content: Vec<u8>,
    /// A secret in it is not at hand, and [`MASK`] stands in its place.
    pub lacks_secret: bool,
}

impl Saved {
    pub fn whole(blob: String) -> Self {
        Self { blob: Some(blob), pieces: Vec::new() }
    }

    /// Whether the old content is the blob and nothing else.
    pub fn is_whole(&self) -> bool {
        self.pieces.is_empty()
    }

    /// Returns how to rebuild `old`, and the bytes for the blob. What `old` shares with `new` is left out.
    pub fn of(old: &[u8], new: &[u8], filter: &SecretFilter, salt: &str) -> (Self, Vec<u8>) {
        let (mut pieces, mut blob, mut at) = (Vec::new(), Vec::new(), 0);
        let mut keep = |bytes: &[u8], pieces: &mut Vec<Piece>| {
            if !bytes.is_empty() {
                pieces.push(Piece::Blob(blob.len(), blob.len() + bytes.len()));
                blob.extend_from_slice(bytes);
            }
        };
        let end = (old.len()..old.len(), 0);
        for (run, start) in shared_runs(old, new).into_iter().chain([end]) {
            let (gone, mut from) = (&old[at..run.start], 0);
            for place in filter.places_in(gone) {
                keep(&gone[from..place.start], &mut pieces);
                from = place.end;
                pieces.push(Piece::Secret(Digest::of(&gone[place]).salted(salt)));
            }
            keep(&gone[from..], &mut pieces);
            if !run.is_empty() {
                pieces.push(Piece::New(start, start + run.len()));
            }
            at = run.end;
        }
        (Self { blob: (!blob.is_empty()).then(|| text::sha256(&blob)), pieces }, blob)
    }

    /// Rebuilds the old content, with those of `secrets` that it held.
    /// `None` if the pieces do not fit `blob` and `new`, which only damage can cause.
    pub fn restore(&self, blob: Vec<u8>, new: &[u8], secrets: &[&[u8]]) -> Option<Restored> {
        if self.pieces.is_empty() {
            return Some(Restored { content: blob, lacks_secret: false });
        }
        let mut restored = Restored { content: Vec::new(), lacks_secret: false };
        for piece in &self.pieces {
            let bytes = match piece {
                Piece::New(start, end) => new.get(*start..*end)?,
                Piece::Blob(start, end) => blob.get(*start..*end)?,
                Piece::Secret(digest) => {
                    let secret = secrets.iter().copied().find(|value| Digest::of(value) == *digest);
                    restored.lacks_secret |= secret.is_none();
                    secret.unwrap_or(MASK.as_bytes())
                }
            };
            restored.content.extend_from_slice(bytes);
        }
        Some(restored)
    }
}

/// A range of the old content, and where it starts in the new.
type SharedRun = (Range<usize>, usize);

/// Compares lines, and then the words of those that differ, since a whole file of JSON may be on one line.
fn shared_runs(old: &[u8], new: &[u8]) -> Vec<SharedRun> {
    let deadline = Instant::now() + DIFF_TIMEOUT;
    let mut runs: Vec<SharedRun> = Vec::new();
    let mut share = |range: Range<usize>, start| match runs.last_mut() {
        Some((last, last_start)) if last.end == range.start && *last_start + last.len() == start => {
            last.end = range.end
        }
        _ => runs.push((range, start)),
    };
    for (is_same, in_old, in_new) in compare(&lines(old), &lines(new), deadline) {
        if is_same {
            share(in_old, in_new.start);
        } else if !in_old.is_empty() && !in_new.is_empty() {
            for (run, start) in shared_words(&old[in_old.clone()], &new[in_new.clone()], deadline) {
                share(in_old.start + run.start..in_old.start + run.end, in_new.start + start);
            }
        }
    }
    runs
}

fn lines(bytes: &[u8]) -> Vec<&[u8]> {
    bytes.split_inclusive(|&byte| byte == b'\n').collect()
}

/// The words at either end that are alike are not listed, since a long line has millions.
fn shared_words(old: &[u8], new: &[u8], deadline: Instant) -> Vec<SharedRun> {
    let alike = |(one, other): &(&[u8], &[u8])| one == other;
    let head: usize = words(old).zip(words(new)).take_while(alike).map(|(word, _)| word.len()).sum();
    let (old, new) = (&old[head..], &new[head..]);
    let tail: usize = words(old).rev().zip(words(new).rev()).take_while(alike).map(|(word, _)| word.len()).sum();
    let [old_middle, new_middle] = [old, new].map(|bytes| words(&bytes[..bytes.len() - tail]).collect::<Vec<_>>());
    let mut runs = vec![(0..head, 0)];
    for (is_same, in_old, in_new) in compare(&old_middle, &new_middle, deadline) {
        if is_same {
            runs.push((head + in_old.start..head + in_old.end, head + in_new.start));
        }
    }
    runs.push((head + old.len() - tail..head + old.len(), head + new.len() - tail));
    runs
}

/// Splits into each byte that separates the entries of a table, and the runs between them.
/// An editor adds no text inside such a run.
fn words(bytes: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    let separates = |byte: &u8| matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | b',' | b'{' | b'}' | b'[' | b']');
    bytes.chunk_by(move |one, next| !separates(one) && !separates(next))
}

/// Each stretch, as whether it is the same on both sides, and its bytes in each.
fn compare(old: &[&[u8]], new: &[&[u8]], deadline: Instant) -> Vec<(bool, Range<usize>, Range<usize>)> {
    let length = |tokens: &[&[u8]]| tokens.iter().map(|token| token.len()).sum::<usize>();
    let (mut stretches, mut in_old, mut in_new) = (Vec::new(), 0..0, 0..0);
    for operation in similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(deadline)) {
        in_old = in_old.end..in_old.end + length(&old[operation.old_range()]);
        in_new = in_new.end..in_new.end + length(&new[operation.new_range()]);
        stretches.push((matches!(operation, DiffOp::Equal { .. }), in_old.clone(), in_new.clone()));
    }
    stretches
}
