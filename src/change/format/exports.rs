//! preflight's shell snippet: one `export` for each variable.
//!
//! A variable's value is its text, or `true` for a secret, which the shell reads from its own file.

use std::ops::Range;

use serde_json::Value;

use super::{KeyEdit, lines};
use crate::{Result, bail, profile::stored_secret_path, text};

pub const HEADER: &str = include_str!("../../../templates/env.sh");

/// The key whose value goes in front of the PATH that the shell already has.
pub const PATH_PREFIX: &str = "PATH+";
const KEEP_PATH: &str = ":\"$PATH\"";

/// The key whose value is the link to the tools in force. Its statement stays the last, so that they come first on PATH.
pub const TOOLS_LINK: &str = "PATH+tools";
const BEFORE_LINK: &str = "preflight_tools=${PREFLIGHT_TOOLS:-";
const AFTER_LINK: &str = "}; export PATH=\"$preflight_tools/bin:$PATH\"";

fn statement(name: &str, value: &Value) -> String {
    match value.as_str().map(text::shell_word) {
        Some(link) if name == TOOLS_LINK => format!("{BEFORE_LINK}{link}{AFTER_LINK}"),
        Some(dirs) if name == PATH_PREFIX => format!("export PATH={dirs}{KEEP_PATH}"),
        Some(word) => format!("export {name}={word}"),
        None => format!("export {name}=\"$(cat {} 2>/dev/null)\"", stored_secret_path("~".as_ref(), name).display()),
    }
}

fn statements(text: &str) -> Result<Vec<(String, Value, Range<usize>)>> {
    let (mut found, mut open) = (Vec::new(), None);
    for line in lines::spans(text) {
        // A quoted value may go on for several lines.
        let span = open.take().unwrap_or(line.start)..line.end;
        if let Some(rest) = text[span.clone()].strip_prefix(BEFORE_LINK) {
            match shlex::split(rest.strip_suffix(AFTER_LINK).unwrap_or(rest)).as_deref() {
                Some([link]) => found.push((TOOLS_LINK.into(), link.as_str().into(), span)),
                Some(_) => {}
                None => open = Some(span.start),
            }
            continue;
        }
        let Some(rest) = text[span.clone()].strip_prefix("export ") else { continue };
        let prefix = rest.strip_suffix(KEEP_PATH);
        let Some(words) = shlex::split(prefix.unwrap_or(rest)) else {
            open = Some(span.start);
            continue;
        };
        let Some((name, value)) = words.first().and_then(|word| word.split_once('=')) else { continue };
        found.push(match prefix {
            Some(_) => (PATH_PREFIX.into(), value.into(), span),
            None if text[span.clone()] == statement(name, &true.into()) => (name.into(), true.into(), span),
            None => (name.into(), value.into(), span),
        });
    }
    match open {
        Some(start) => bail!("line {}: a quote is never closed", text::line_at(text.as_bytes(), start)),
        None => Ok(found),
    }
}

pub fn parse(text: &str) -> Result<Value> {
    Ok(Value::Object(statements(text)?.into_iter().map(|(name, value, _)| (name, value)).collect()))
}

pub fn edit(text: &str, name: &str, operation: KeyEdit) -> Result<String> {
    let statements = statements(text)?;
    let span_of = |name| statements.iter().rfind(|(found, ..)| found == name).map(|(.., span)| span.clone());
    Ok(match (operation, span_of(name)) {
        (KeyEdit::Set(value), Some(span)) => lines::splice(text, span, &statement(name, value)),
        (KeyEdit::Set(value), None) if let Some(Range { start, .. }) = span_of(TOOLS_LINK) => {
            lines::splice(text, start..start, &(statement(name, value) + lines::newline(text)))
        }
        (KeyEdit::Set(value), None) => {
            lines::append(if text.is_empty() { HEADER } else { text }, &statement(name, value))
        }
        (KeyEdit::Remove, Some(span)) => lines::remove(text, span),
        _ => text.into(),
    })
}
