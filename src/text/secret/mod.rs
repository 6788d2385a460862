//! Secrets: a type that cannot be printed, and the filter that keeps them out of all output.
//!
//! A secret is found in three ways. Its value is `known`, because it was declared or was seen under a telling name. Or
//! it stands under such a name right there, which `names` judges, in a table or a `command`. Or free text gives it
//! away, by one of the `shapes`.

mod command;
mod known;
mod names;
mod shapes;
pub mod spelling;
#[cfg(test)]
mod tests;

use std::ops::Range;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    known::remember,
    names::{is_path, is_secret_name},
    shapes::has_token_as_user,
};

pub const MASK: &str = "[redacted]";

/// A value with no `Display`. Making one teaches [`redact`] to hide it. It is serialised only to reach a worker.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Debug)]
#[serde(try_from = "Base64", into = "Base64")]
#[debug("{MASK}")]
pub struct Secret(Vec<u8>);

impl Secret {
    /// Its text. Only a secret under `[files]` can be anything else, and that has [`bytes`](Self::bytes) alone.
    pub fn expose(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl From<Vec<u8>> for Secret {
    fn from(bytes: Vec<u8>) -> Self {
        let secret = Self(bytes);
        remember(secret.expose());
        secret
    }
}

impl From<String> for Secret {
    fn from(value: String) -> Self {
        value.into_bytes().into()
    }
}

/// A secret on its way to a worker.
#[derive(Serialize, Deserialize)]
struct Base64(String);

impl From<Secret> for Base64 {
    fn from(secret: Secret) -> Self {
        Self(BASE64_STANDARD.encode(secret.0))
    }
}

impl TryFrom<Base64> for Secret {
    type Error = &'static str;

    fn try_from(encoded: Base64) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(encoded.0).map(Self::from).map_err(|_| "a secret was damaged on its way")
    }
}

/// Hides a variable or setting that was not declared a secret, if its name and value suggest one.
pub fn remember_if_named(name: &str, value: &str) {
    if let Some(secret) = names::secret_in(name, value) {
        known::remember_guess(secret);
    }
}

/// Hides every secret in a configuration that stands under `name`. A list of strings is read as a command's words.
pub fn remember_in_tree(name: &str, tree: &Value) {
    match tree {
        Value::String(text) => remember_if_named(name, text),
        Value::Object(table) => table.iter().for_each(|(name, value)| remember_in_tree(name, value)),
        Value::Array(items) => {
            command::secrets_in(&strings(items)).iter().for_each(|secret| known::remember_guess(secret));
            items.iter().filter(|item| !item.is_string()).for_each(|item| remember_in_tree("", item));
        }
        _ => {}
    }
}

fn strings(items: &[Value]) -> Vec<&str> {
    items.iter().filter_map(Value::as_str).collect()
}

/// Masks every remembered value, and whatever the text itself shows to be a secret. Line ends stay where they are.
pub fn redact(text: &str) -> String {
    mask(text, [known::find(text), shapes::find(text)].concat())
}

/// [`redact`] for a file of root's, in which nothing that the run's user wrote may hide a line.
pub fn redact_trusted(text: &str) -> String {
    mask(text, [known::find_trusted(text), shapes::find(text)].concat())
}

/// Masks the remembered values alone.
pub fn redact_known(text: &str) -> String {
    mask(text, known::find(text))
}

/// Masks the value of a variable, a header or a setting.
pub fn redact_named(name: &str, value: &str) -> String {
    remember_if_named(name, value);
    redact_with(value, names::secret_in(name, value).as_slice())
}

/// As [`redact_named`], for a name that the user chose to be shown, where `key` is likelier a ticket's than a secret's.
pub fn redact_label(name: &str, value: &str) -> String {
    if names::kind_of(name) == Some(names::Kind::Possible) { redact(value) } else { redact_named(name, value) }
}

/// Masks a command's words, as in `--api-key VALUE`.
pub fn redact_command(words: &[impl AsRef<str>]) -> Vec<String> {
    let words: Vec<_> = words.iter().map(AsRef::as_ref).collect();
    let secrets = command::secrets_in(&words);
    secrets.iter().for_each(|secret| known::remember_guess(secret));
    words.iter().map(|word| redact_with(word, &secrets)).collect()
}

/// Masks each value in a configuration that stands under `name`.
pub fn redact_tree(name: &str, tree: &Value) -> Value {
    match tree {
        Value::String(text) => redact_named(name, text).into(),
        Value::Number(number) if names::secret_in(name, &number.to_string()).is_some() => MASK.into(),
        Value::Object(table) => table.iter().map(|(name, value)| (name.clone(), redact_tree(name, value))).collect(),
        Value::Array(items) if items.iter().all(Value::is_string) => redact_command(&strings(items)).into(),
        Value::Array(items) => items.iter().map(|item| redact_tree("", item)).collect(),
        other => other.clone(),
    }
}

/// [`redact`], and `secrets` too, which may be too short or too common to be masked anywhere else.
fn redact_with(text: &str, secrets: &[impl AsRef<str>]) -> String {
    let given = secrets.iter().flat_map(|secret| known::whole_words(text, secret.as_ref())).collect();
    mask(text, [given, known::find(text), shapes::find(text)].concat())
}

/// Spans that overlap become one mask, so that no part of a secret shows because another was found inside it.
fn mask(text: &str, mut spans: Vec<Range<usize>>) -> String {
    spans.sort_by_key(|span| span.start);
    let mut merged: Vec<Range<usize>> = Vec::new();
    for span in spans {
        match merged.last_mut() {
            Some(last) if span.start <= last.end => last.end = last.end.max(span.end),
            _ => merged.push(span),
        }
    }
    let mut masked = String::with_capacity(text.len());
    let mut copied = 0;
    for span in merged {
        masked += &text[copied..span.start];
        for line in text[span.clone()].split_inclusive(['\r', '\n']) {
            let content = line.trim_end_matches(['\r', '\n']);
            if !content.is_empty() {
                masked += MASK;
            }
            masked += &line[content.len()..];
        }
        copied = span.end;
    }
    masked + &text[copied..]
}
