//! Whole lines, put in and taken out with the file's own line ends.

use std::ops::Range;

use serde_json::Value;

use super::KeyEdit;

pub fn parse(text: &str) -> Value {
    Value::Object(text.lines().map(|line| (line.to_owned(), true.into())).collect())
}

pub fn edit(text: &str, line: &str, operation: KeyEdit, at_top: bool) -> String {
    let present = spans(text).find(|span| text[span.clone()] == *line);
    match (operation, present) {
        (KeyEdit::Remove, Some(span)) => remove(text, span),
        (KeyEdit::Set(_), None) if at_top && text.starts_with("#!") => insert_after(text, 0, line),
        (KeyEdit::Set(_), None) if at_top => prepend(text, line),
        (KeyEdit::Set(_), None) => append(text, line),
        _ => text.into(),
    }
}

/// Where a missing line goes.
#[derive(Clone, PartialEq)]
pub enum LinePlace {
    End,
    /// Above the last line with this text, or else at the end.
    Above(String),
}

/// Adds a line, which always gets a line end, since cron and others need one after the last line too.
pub fn insert_line(text: &str, line: &str, place: &LinePlace) -> String {
    let body = crate::text::without_bom(text);
    let next = match place {
        LinePlace::Above(next) => spans(body).filter(|span| body[span.clone()] == **next).last(),
        LinePlace::End => None,
    };
    let at = next.map_or(text.len(), |next| text.len() - body.len() + next.start);
    let is_open = at == text.len() && !body.is_empty() && !body.ends_with('\n');
    splice(text, at..at, &[if is_open { newline(body) } else { "" }, line, newline(body)].concat())
}

/// Each line, without its line end.
pub fn spans(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.lines().map(|line| {
        let start = line.as_ptr().addr() - text.as_ptr().addr();
        start..start + line.len()
    })
}

pub fn newline(text: &str) -> &'static str {
    if text[..end_of_line(text, 0)].len() < text.find('\n').unwrap_or(0) { "\r\n" } else { "\n" }
}

pub fn start_of_line(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |end| end + 1)
}

/// Where the line end after `at` begins, or the end of the text.
pub fn end_of_line(text: &str, at: usize) -> usize {
    text[at..].find('\n').map_or(text.len(), |end| at + end - usize::from(text[at..at + end].ends_with('\r')))
}

pub fn indentation(text: &str, at: usize) -> &str {
    let line = &text[start_of_line(text, at)..];
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

pub fn splice(text: &str, range: Range<usize>, new: &str) -> String {
    [&text[..range.start], new, &text[range.end..]].concat()
}

/// Adds a line below the one that holds `at`. A file without a last line end stays without.
pub fn insert_after(text: &str, at: usize, line: &str) -> String {
    let end = end_of_line(text, at);
    splice(text, end..end, &[newline(text), line].concat())
}

pub fn prepend(text: &str, line: &str) -> String {
    [line, newline(text), text].concat()
}

pub fn append(text: &str, line: &str) -> String {
    match text.is_empty() || text.ends_with('\n') {
        true => [text, line, newline(text)].concat(),
        false => [text, newline(text), line].concat(),
    }
}

/// Removes every line that `span` touches.
pub fn remove(text: &str, span: Range<usize>) -> String {
    let start = start_of_line(text, span.start);
    match text[span.end..].find('\n') {
        Some(end) => splice(text, start..span.end + end + 1, ""),
        None => text[..start].strip_suffix("\r\n").or(text[..start].strip_suffix('\n')).unwrap_or_default().into(),
    }
}
