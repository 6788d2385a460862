//! The types that an agent demands of its settings.

use std::sync::Arc;

use derive_more::Display;
use serde_json::Value;

use super::{Layer, Problem, tree::entries};
use crate::{
    change::format::{dotted, lookup},
    text,
};

/// How many values that break one rule are reported at once. Finding each one's line reads the file again.
const MAX_REPORTED: usize = 20;

/// What an agent demands of a value.
#[derive(Clone, Copy, Display)]
pub enum Shape {
    #[display("a string")]
    String,
    #[display("a list of strings")]
    Strings,
    #[display("a number, zero or more")]
    Number,
    #[display("a whole number, one or more")]
    Positive,
    /// Zero or more, with no fraction written.
    #[display("a whole number")]
    Unsigned,
    #[display("true or false")]
    Bool,
    #[display("a list")]
    List,
    #[display("a table")]
    Table,
    #[display("one of {}", text::list(_0.iter().map(|word| format!("{word:?}"))))]
    OneOf(&'static [&'static str]),
}

impl Shape {
    fn fits(self, value: &Value) -> bool {
        match self {
            Self::String => value.is_string(),
            Self::Strings => value.as_array().is_some_and(|items| items.iter().all(Value::is_string)),
            Self::Number => value.as_f64().is_some_and(|number| number >= 0.0),
            Self::Positive => value.as_f64().is_some_and(|number| number >= 1.0 && number.fract() == 0.0),
            Self::Unsigned => value.is_u64(),
            Self::Bool => value.is_boolean(),
            Self::List => value.is_array(),
            Self::Table => value.is_object(),
            Self::OneOf(words) => value.as_str().is_some_and(|word| words.contains(&word)),
        }
    }

    /// The value that was plainly meant, where only the quotes, the brackets or a fraction are wrong.
    fn meant(self, value: &Value) -> Option<Value> {
        let requoted = match (self, value) {
            (Self::Positive | Self::Unsigned, Value::Number(number)) => {
                (number.as_f64().filter(|n| *n > 0.0)?.ceil() as u64).into()
            }
            (Self::Strings | Self::List, Value::String(text)) if !text.contains([' ', ',', '[']) => {
                [text.as_str()].into()
            }
            (_, Value::String(text)) => serde_json::from_str(text).ok()?,
            (_, Value::Number(_) | Value::Bool(_)) => value.to_string().into(),
            _ => return None,
        };
        self.fits(&requoted).then_some(requoted)
    }

    /// Each value under `within` that breaks a rule. A rule has dotted keys, separated by spaces, in which `*` stands
    /// for every name.
    pub fn mismatches(rules: &[(&str, Self)], layer: &Arc<Layer>, within: &[&str], effect: &str) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (pattern, shape) in rules.iter().flat_map(|&(keys, shape)| keys.split(' ').map(move |key| (key, shape))) {
            let mut found: Vec<_> = lookup(&layer.tree, within).map(|top| (within.to_vec(), top)).into_iter().collect();
            for wanted in pattern.split('.').filter(|name| !name.is_empty()) {
                found = found.iter().flat_map(|(key, value)| children(key, value, wanted)).collect();
            }
            for (key, value) in found.into_iter().filter(|(_, value)| !shape.fits(value)).take(MAX_REPORTED) {
                let problem =
                    Problem::serious(effect, &layer.origin(&key), format!("{} must be {shape}", dotted(&key)));
                problems.push(match shape.meant(value) {
                    Some(meant) => problem.fix(layer.set(&key, meant)),
                    None => problem,
                });
            }
        }
        problems
    }
}

fn children<'a>(key: &[&'a str], table: &'a Value, wanted: &str) -> Vec<(Vec<&'a str>, &'a Value)> {
    let found = entries(table).filter(|(name, _)| wanted == "*" || *name == wanted);
    found.map(|(name, value)| ([key, &[name]].concat(), value)).collect()
}
