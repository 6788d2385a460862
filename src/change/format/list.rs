//! Entries between brackets, separated by commas: the arrays and objects of JSON, and TOML's arrays and inline tables.

use std::ops::Range;

use super::lines::{self, splice};

pub struct List<'a> {
    pub text: &'a str,
    /// From the opening bracket to just past the closing one.
    pub span: Range<usize>,
    /// Where each entry ends, in order.
    pub ends: Vec<usize>,
}

impl List<'_> {
    fn close(&self) -> usize {
        self.span.end - 1
    }

    /// The first byte from `at` that is neither space nor comment.
    fn skip_trivia(&self, mut at: usize) -> usize {
        loop {
            at = self.text.len() - self.text[at..].trim_start().len();
            let rest = &self.text[at..];
            let end = if rest.starts_with("/*") {
                "*/"
            } else if rest.starts_with('#') || rest.starts_with("//") {
                "\n"
            } else {
                return at;
            };
            at += rest.find(end).map_or(rest.len(), |found| found + end.len());
        }
    }

    fn comma_after(&self, index: usize) -> Option<usize> {
        Some(self.skip_trivia(self.ends[index])).filter(|&at| self.text[at..].starts_with(','))
    }

    fn start(&self, index: usize) -> usize {
        self.skip_trivia(
            index.checked_sub(1).and_then(|previous| self.comma_after(previous)).unwrap_or(self.span.start) + 1,
        )
    }

    fn begins_a_line(&self, at: usize) -> bool {
        self.text[lines::start_of_line(self.text, at)..at].trim().is_empty()
    }

    /// The indentation of its entries, if they stand on lines of their own.
    pub fn indentation(&self) -> Option<&str> {
        let last = self.start(self.ends.len().checked_sub(1)?);
        (self.begins_a_line(last) && self.begins_a_line(self.close())).then(|| lines::indentation(self.text, last))
    }

    /// Adds an entry at the end, laid out like the last one.
    pub fn append(&self, entry: &str) -> String {
        let Some(&end) = self.ends.last() else {
            let inside = &self.text[self.span.start + 1..self.close()];
            let (at, before, after) = match inside.trim_start_matches(' ') {
                "" if &self.text[self.span.clone()] == "{}" => (self.close(), " ", " "),
                comment if comment.starts_with(['#', '/']) => (self.close() - comment.len(), "", " "),
                _ => (self.span.start + 1, "", ""),
            };
            return splice(self.text, at..at, &[before, entry, after].concat());
        };
        let Some(indentation) = self.indentation() else { return splice(self.text, end..end, &format!(", {entry}")) };
        let (before, after) = if self.comma_after(self.ends.len() - 1).is_some() { ("", ",") } else { (",", "") };
        let closing_line = lines::start_of_line(self.text, self.close());
        let line = [indentation, entry, after, lines::newline(self.text)].concat();
        splice(&splice(self.text, closing_line..closing_line, &line), end..end, before)
    }

    pub fn remove(&self, index: usize) -> String {
        let text = self.text;
        let (start, end) = (self.start(index), self.ends[index]);
        let own_comma = self.comma_after(index);
        let is_filler = |range: Range<usize>| text[range].chars().all(|c| c.is_whitespace() || c == ',');
        if self.ends.len() == 1 && is_filler(self.span.start + 1..start) && is_filler(end..self.close()) {
            return splice(text, self.span.start + 1..self.close(), "");
        }
        let cut = start..own_comma.map_or(end, |comma| comma + 1);
        let rest_of_line = &text[cut.end..lines::end_of_line(text, cut.end)];
        let previous = index.checked_sub(1);
        let without = if self.begins_a_line(start) && rest_of_line.trim().is_empty() {
            lines::remove(text, cut)
        } else if let Some(previous) = previous.filter(|&previous| is_filler(self.ends[previous]..start)) {
            return splice(text, self.ends[previous]..end, "");
        } else {
            splice(text, start..cut.end + rest_of_line.len() - rest_of_line.trim_start().len(), "")
        };
        match previous.and_then(|previous| self.comma_after(previous)) {
            Some(comma) if own_comma.is_none() => splice(&without, comma..comma + 1, ""),
            _ => without,
        }
    }
}
