//! The declared secrets, which the journal must not hold.

use std::{collections::BTreeSet, ops::Range, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

use super::Part;
use crate::text::Secret;

/// A shorter value, such as the `ollama` that a local server takes for a key, is known only under its own name.
/// Searching for it would find ordinary words.
const SHORTEST: usize = 8;

#[derive(Clone, Default)]
pub struct Withheld {
    names: BTreeSet<String>,
    /// Each value as it is, and as a string of JSON or TOML spells it.
    spellings: BTreeSet<Vec<u8>>,
}

impl Withheld {
    /// A name counts even where its value cannot be read.
    pub fn add_names<'a>(&mut self, names: impl Iterator<Item = &'a String>) {
        self.names.extend(names.cloned());
    }

    pub fn add_values<'a>(&mut self, values: impl Iterator<Item = &'a Secret>) {
        values.for_each(|value| self.add_value(value.bytes()));
    }

    pub(super) fn add_value(&mut self, value: &[u8]) {
        let value = value.trim_ascii();
        if value.len() < SHORTEST {
            return;
        }
        if let Ok(text) = str::from_utf8(value) {
            let quoted = Value::from(text).to_string();
            self.spellings.insert(quoted.as_bytes()[1..quoted.len() - 1].into());
        }
        self.spellings.insert(value.into());
    }

    pub(super) fn spellings(&self) -> impl Iterator<Item = &[u8]> {
        self.spellings.iter().map(Vec::as_slice)
    }

    /// Where they stand, in order. Of two that overlap, the first is taken, and of two that start alike the longer.
    pub(super) fn places_in(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut places = Vec::new();
        for spelling in self.spellings() {
            places.extend(memchr::memmem::find_iter(bytes, spelling).map(|start| start..start + spelling.len()));
        }
        places.sort_by_key(|place| (place.start, std::cmp::Reverse(place.end)));
        places.dedup_by(|next, kept| next.start < kept.end);
        places
    }

    pub fn any_in(&self, bytes: &[u8]) -> bool {
        self.spellings().any(|spelling| memchr::memmem::find(bytes, spelling).is_some())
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
