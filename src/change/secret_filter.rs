//! Finds the declared secrets in what the journal is about to keep.

use std::{
    collections::BTreeSet,
    ops::Range,
    sync::{Arc, LazyLock},
};

use memchr::memmem;
use regex::Regex;
use serde_json::Value;

use super::{Part, secret_hash::SecretHash};
use crate::text::secret::spelling;

/// A shorter value, such as the `ollama` that a local server takes for a key, is known only under its own name.
/// Searching for it would find ordinary words.
pub(super) const SHORTEST: usize = 8;

/// A secret's value, and the texts that give it away.
#[derive(Default)]
pub(super) struct Spellings {
    /// Without the white space around it.
    pub value: Vec<u8>,
    /// Each of these counts wherever it stands.
    alone: BTreeSet<Vec<u8>>,
    /// The spellings of each line that other files may well have too, such as `-----END CERTIFICATE-----`. They count
    /// only in a text that has every line.
    lines: Vec<BTreeSet<String>>,
}

impl Spellings {
    pub fn of(value: &[u8]) -> Self {
        let mut spelled = Self { value: value.trim_ascii().into(), ..Self::default() };
        if spelled.value.len() < SHORTEST {
            return spelled;
        }
        spelled.alone.insert(spelled.value.clone());
        let Ok(text) = str::from_utf8(value.trim_ascii()) else { return spelled };
        let lines: Vec<_> = spelling::lines(text).filter(|line| line.len() >= SHORTEST).collect();
        let pieces = lines.iter().copied().filter(|line| looks_random(line)).chain(spelling::tokens(text));
        spelled.alone.extend(pieces.chain([text]).flat_map(spelling::spellings).map(String::into_bytes));
        if text.contains('\n') {
            spelled.lines = lines.into_iter().map(spelling::spellings).collect();
        }
        spelled
    }

    pub fn all(&self) -> impl Iterator<Item = &[u8]> {
        self.alone.iter().map(Vec::as_slice).chain(self.lines.iter().flatten().map(String::as_bytes))
    }

    fn places_in(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let is_there = |spelling: &String| memmem::find(bytes, spelling.as_bytes()).is_some();
        let has_every_line = self.lines.iter().all(|line| line.iter().any(is_there));
        let spellings = self.all().filter(|spelling| has_every_line || self.alone.contains(*spelling));
        spellings.flat_map(|found| memmem::find_iter(bytes, found).map(|start| start..start + found.len())).collect()
    }
}

/// Whether a line has a long run of letters and digits, as a key does and a heading does not.
fn looks_random(line: &str) -> bool {
    let mut runs = line.split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c));
    runs.any(|run| run.len() >= 16 && run.contains(|c: char| c.is_ascii_digit()))
}

/// The secrets that count for one file or record. [`Secrets`](super::Secrets) chooses them.
#[derive(Default)]
pub struct SecretFilter {
    pub(super) names: Arc<BTreeSet<String>>,
    pub(super) values: Vec<Arc<Spellings>>,
    pub(super) marks: Vec<SecretHash>,
}

impl SecretFilter {
    /// Where they stand, in order. Of two that overlap, the first is taken, and of two that start alike the longer.
    pub(super) fn places_in(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut places: Vec<_> = self.values.iter().flat_map(|value| value.places_in(bytes)).collect();
        places.extend(self.marks.iter().flat_map(|mark| mark.places_in(bytes)));
        places.sort_by_key(|place| (place.start, std::cmp::Reverse(place.end)));
        places.dedup_by(|next, kept| next.start < kept.end);
        places
    }

    /// The texts at those places, each once.
    pub(super) fn found_in<'a>(&self, bytes: &'a [u8]) -> BTreeSet<&'a [u8]> {
        self.places_in(bytes).into_iter().map(|place| &bytes[place]).collect()
    }

    pub fn any_in(&self, bytes: &[u8]) -> bool {
        !self.places_in(bytes).is_empty()
    }

    /// Whether a part's value holds a secret, or is a literal under a secret's name, as its earlier value would be.
    pub(super) fn covers(&self, part: &Part, value: &Value) -> bool {
        self.any_in(value.to_string().as_bytes()) || self.is_literal(part.key.last().map_or("", String::as_str), value)
    }

    fn is_literal(&self, name: &str, value: &Value) -> bool {
        // The ways in which the agents refer to a variable or a file.
        static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
            let forms = r"^(?:\$[A-Z_][A-Z0-9_]*|\$\{[A-Za-z0-9_]+(?::-)?\}|\{(?:env|file):[^}]+\})?$";
            Regex::new(forms).expect("the pattern is constant")
        });
        match value {
            Value::String(text) => self.names.contains(name) && !REFERENCE.is_match(text),
            Value::Number(_) => self.names.contains(name),
            Value::Object(table) => table.iter().any(|(name, value)| self.is_literal(name, value)),
            _ => false,
        }
    }
}
