//! A table or key that is given twice, as happens when an installer appends to `config.toml`.

use std::ops::Range;

use serde_json::Value;

use crate::{
    change::{
        Format,
        format::{KeyEdit, lookup, same},
    },
    text,
};

/// The most duplicates that are merged. Each costs a few readings of the file.
const MAX_MERGED: usize = 64;

pub struct Duplicate {
    pub key: Vec<String>,
    /// The line of the first definition, and of the second.
    pub lines: [usize; 2],
    /// The second definition's text, and what that parses to.
    span: Range<usize>,
    tree: Value,
}

/// `None` unless the first fault in the text is a duplicate.
pub fn first_in(text: &str) -> Option<Duplicate> {
    let fault = toml_edit::Document::parse(text).err()?.span()?.start;
    let start = text.get(..fault)?.rfind('\n').map_or(0, |end| end + 1);
    let before = &text[..start];
    let mut lines = text[start..].split_inclusive('\n');
    let line = lines.next()?;
    let (header, length) = match is_header(line) {
        true => ("", line.len() + lines.take_while(|line| !is_header(line)).map(str::len).sum::<usize>()),
        false => (before.split_inclusive('\n').rfind(|line| is_header(line)).unwrap_or_default(), line.len()),
    };
    let parse = |body: &str| Format::Toml.parse(&[header, body].concat()).ok();
    // The key is the line's own path through the tree, as far as that was there before.
    let earlier = Format::Toml.parse(before).ok()?;
    let mut inner = &parse(line)?;
    let mut key = Vec::new();
    while let Some((name, value)) = inner.as_object().filter(|table| table.len() == 1).and_then(|t| t.iter().next()) {
        if lookup(&earlier, &key)?.get(name).is_none() {
            break;
        }
        key.push(name.clone());
        inner = value;
    }
    let lines = [Format::Toml.line_of(before, &key)?, text::line_at(text.as_bytes(), start)];
    Some(Duplicate { key, lines, tree: parse(&text[start..start + length])?, span: start..start + length })
}

fn is_header(line: &str) -> bool {
    line.trim_start().starts_with('[') && Format::Toml.parse(line).is_ok()
}

/// The text with each duplicate folded into the first, and its comments left in place. `None` if two values differ.
pub fn merged(text: &str) -> Option<String> {
    let mut text = text.to_owned();
    let mut taken = Vec::new();
    while Format::Toml.parse(&text).is_err() {
        if taken.len() == MAX_MERGED {
            return None;
        }
        let Duplicate { span, tree, .. } = first_in(&text)?;
        let lines = text[span.clone()].split_inclusive('\n');
        let comments: String = lines.filter(|line| line.trim_start().starts_with('#')).collect();
        text.replace_range(span, &comments);
        taken.push(tree);
    }
    taken.iter().try_fold(text, |text, tree| {
        let present = Format::Toml.parse(&text).ok()?;
        add(text, &[], Some(&present), tree)
    })
}

fn add(text: String, key: &[String], present: Option<&Value>, value: &Value) -> Option<String> {
    match (present, value) {
        (None | Some(Value::Object(_)), Value::Object(table)) => table.iter().try_fold(text, |text, (name, value)| {
            add(text, &[key, std::slice::from_ref(name)].concat(), present.and_then(|table| table.get(name)), value)
        }),
        (None, _) => Format::Toml.edit(&text, key, KeyEdit::Set(value)).ok(),
        (Some(present), _) => same(present, value).then_some(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_both_lines_and_merges_what_agrees() {
        for (text, lines, result) in [
            ("[a.b]\nx = 1\n# begin\n[a.\"b\"]\nx = 1.0\n# end\n", [1, 4], Some("[a.b]\nx = 1\n# begin\n# end\n")),
            ("[a]\r\nx = 1\r\n[b]\r\n[a]\r\ny = 2", [1, 4], Some("[a]\r\nx = 1\r\ny = 2\r\n[b]\r\n")),
            ("[a]\nenv = { A = 1 }\n[a.env]\nB = 2\n", [2, 3], Some("[a]\nenv = { A = 1, B = 2 }\n")),
            ("[a]\n[a.e]\nx = 1\n[a]\n[a.e]\nx = 1\n", [1, 4], Some("[a]\n[a.e]\nx = 1\n")),
            ("[a]\nx = 1\n\n'x' = 1\n", [2, 4], Some("[a]\nx = 1\n\n")),
            ("x = 1\nx = 2\n", [1, 2], None),
            ("[a]\nx = 1\n[a]\nx = 1\n[[[", [1, 3], None),
        ] {
            assert_eq!(merged(text).as_deref(), result, "{text}");
            assert!(first_in(text).is_none_or(|found| found.lines == lines), "{text}");
            assert!(first_in(text).is_some() || text.ends_with('['), "{text}");
        }
        assert!(first_in("[a]\nx = \n").is_none());
    }
}
