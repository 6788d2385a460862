//! One profile file, and errors that point into it.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::de::DeserializeOwned;
use toml_edit::{Document, Item};

use crate::{
    Error, Result,
    text::{self, secret},
};

/// A profile's text, and its name in messages.
pub struct ProfileFile {
    pub label: String,
    pub text: String,
    /// The text before its strings were filled, which has the same lines.
    pub written: Option<String>,
}

impl ProfileFile {
    pub fn new(label: String, text: String) -> Self {
        Self { label, text, written: None }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml_edit::de::from_str(&self.text)
            .map_err(|error| self.error(error.span().unwrap_or_default(), reword(error.message())))
    }

    /// Where `key` is written, or else the nearest of its parents.
    fn span(&self, key: &[&str]) -> Range<usize> {
        let Ok(document) = Document::parse(self.text.as_str()) else { return 0..0 };
        let mut item: &Item = document.as_item();
        let mut span = 0..0;
        for part in key {
            if let Some(entry) = item.as_array().and_then(|entries| entries.get(part.parse().ok()?)) {
                return entry.span().unwrap_or(span);
            }
            let Some((key, next)) = item.as_table_like().and_then(|table| table.get_key_value(part)) else { break };
            span = key.span().unwrap_or(span);
            item = next;
        }
        span
    }

    /// The keys of a table at the top level, in the order in which they are written.
    pub fn keys_in(&self, table: &str) -> Vec<String> {
        let Ok(document) = Document::parse(self.text.as_str()) else { return Vec::new() };
        let entries = document.get(table).and_then(Item::as_table_like).into_iter().flat_map(|table| table.iter());
        entries.map(|(key, _)| key.to_owned()).collect()
    }

    /// `FILE:LINE`.
    pub fn place(&self, key: &[&str]) -> String {
        self.place_of(self.span(key).start)
    }

    pub fn place_of(&self, offset: usize) -> String {
        format!("{}:{}", self.label, text::line_at(self.text.as_bytes(), offset))
    }

    pub fn error_at(&self, key: &[&str], error: Error) -> Error {
        self.error(self.span(key), error)
    }

    fn error(&self, span: Range<usize>, error: Error) -> Error {
        let start = self.text[..span.start].rfind('\n').map_or(0, |end| end + 1);
        let line = self.text[start..].lines().next().unwrap_or_default();
        let number = text::line_at(self.text.as_bytes(), start);
        let place = format!("{}:{number}", self.label);
        // The commonest mistake here is a secret's value where its source belongs, and serde's message repeats it.
        let table = self.text[..start].lines().rev().find(|line| line.trim_start().starts_with('['));
        let heading = if line.trim_start().starts_with('[') { line } else { table.unwrap_or(line) };
        let is_files_secret = line.split([' ', '.', '{', ',', '=']).any(|word| word == "secret");
        if is_files_secret || heading.trim_start_matches([' ', '[', '"', '\'']).starts_with("secrets") {
            return Error::new(format!(
                "{place}: a secret is written NAME = {{ env = \"VARIABLE\" }} or NAME = {{ file = \"PATH\" }}"
            ))
            .hint("a profile says where to read a secret, and never holds its value");
        }
        // A private key may have been pasted in place of a public one.
        let section = self.text[..start + line.len()].rsplit("\n[").next().unwrap_or_default();
        if section.contains("authorized_keys") || line.len() > 400 || text::printable(&secret::redact(line)) != line {
            // Neither the line nor a value quoted from it can be shown.
            let unquoted: Vec<_> = error.message.split('"').step_by(2).collect();
            return Error { message: unquoted.join("…"), ..error }.at(place);
        }
        let error = match self.written.is_none() && line.contains("{{") && error.hint.is_none() {
            true => error.hint("braces are filled only in a file that starts with `interpolate = true`"),
            false => error,
        };
        // A variable's value may be a secret, so a line is shown as it is written.
        let written = self.written.as_ref().and_then(|written| written.lines().nth(number - 1));
        let (line, mark) = match written.filter(|written| *written != line) {
            Some(written) if text::safe(written) != written => return error.at(place),
            Some(written) => (written, written.len() - written.trim_start().len()..written.len()),
            None => (line, (span.start - start).min(line.len())..(span.end - start).min(line.len())),
        };
        let snippet =
            Snippet::source(line).line_start(number).path(&self.label).annotation(AnnotationKind::Primary.span(mark));
        let report = [Level::ERROR.no_name().primary_title(&error.message).element(snippet)];
        Error { message: Renderer::plain().render(&report), ..error }
    }
}

/// Rewords serde's error for an unknown key, to suggest the nearest known key in place of listing them all.
fn reword(message: &str) -> Error {
    let Some(rest) = message.strip_prefix("unknown field `") else { return Error::new(message.trim()) };
    let mut names = rest.split('`').step_by(2);
    let unknown = names.next().unwrap_or_default();
    let known: Vec<_> = names.filter(|name| !name.is_empty()).collect();
    let hint = match text::nearest(unknown, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("the keys here are {}", text::list(&known)),
    };
    Error::new(format!("unknown key `{unknown}`")).hint(hint)
}
