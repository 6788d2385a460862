//! git's configuration, as git-config(1) gives its syntax. Includes are not followed: `git` itself says what applies.

use std::ops::Range;

use serde_json::{Value, json};

use super::{
    KeyEdit,
    lines::{self, splice},
};
use crate::{Error, Result, text};

struct Section {
    key: Vec<String>,
    header: Range<usize>,
    entries: Vec<GitEntry>,
}

struct GitEntry {
    name: String,
    value: String,
    start: usize,
    /// From the end of the name to the end of the value.
    assignment: Range<usize>,
}

fn sections(text: &str) -> Result<Vec<Section>> {
    let mut sections = Vec::<Section>::new();
    let mut at = 0;
    loop {
        at = text.len() - text[at..].trim_start().len();
        let bad = || Error::new(format!("line {}: git cannot read this line", text::line_at(text.as_bytes(), at)));
        at = match text[at..].chars().next() {
            None => return Ok(sections),
            Some('#' | ';') => lines::end_of_line(text, at),
            Some('[') => {
                let (key, end) = header(text, at).ok_or_else(bad)?;
                sections.push(Section { key, header: at..end, entries: Vec::new() });
                end
            }
            Some(_) => {
                let entry = entry(text, at).ok_or_else(bad)?;
                let end = entry.assignment.end;
                sections.last_mut().ok_or_else(bad)?.entries.push(entry);
                end
            }
        };
    }
}

fn header(text: &str, start: usize) -> Option<(Vec<String>, usize)> {
    let line = &text[start + 1..lines::end_of_line(text, start)];
    let (name, rest) = line.split_at(line.find([']', ' ', '\t'])?);
    let mut key: Vec<_> = name.to_lowercase().splitn(2, '.').map(str::to_owned).collect();
    let mut rest = rest.trim_start().chars();
    if rest.as_str().starts_with('"') {
        rest.next();
        let mut subsection = String::new();
        loop {
            match rest.next()? {
                '"' => break,
                '\\' => subsection.push(rest.next()?),
                other => subsection.push(other),
            }
        }
        key.push(subsection);
    }
    (rest.next()? == ']').then(|| (key, start + 1 + line.len() - rest.as_str().len()))
}

fn entry(text: &str, start: usize) -> Option<GitEntry> {
    let length = text[start..].find(|c: char| !c.is_ascii_alphanumeric() && c != '-').unwrap_or(text.len() - start);
    let after_name = start + length;
    let name = text[start..after_name].to_lowercase();
    let Some(rest) = text[after_name..].trim_start_matches([' ', '\t']).strip_prefix('=') else {
        let alone = length > 0 && text[after_name..lines::end_of_line(text, after_name)].trim().is_empty();
        return alone.then(|| GitEntry { name, value: "true".into(), start, assignment: after_name..after_name });
    };
    let (mut value, mut gap, mut quoted) = (String::new(), String::new(), false);
    let (mut end, mut rest) = (text.len() - rest.len(), rest.chars());
    while let Some(c) = rest.next() {
        let literal = match c {
            '\n' => break,
            '#' | ';' if !quoted => break,
            ' ' | '\t' | '\r' if !quoted => {
                if !value.is_empty() {
                    gap.push(c);
                }
                continue;
            }
            '"' => {
                quoted = !quoted;
                None
            }
            '\\' => match rest.find(|&next| next != '\r')? {
                '\n' => None,
                'n' => Some('\n'),
                't' => Some('\t'),
                'b' => Some('\u{8}'),
                escaped @ ('"' | '\\') => Some(escaped),
                _ => return None,
            },
            other => Some(other),
        };
        value.extend(gap.drain(..).chain(literal));
        end = text.len() - rest.as_str().len();
    }
    (!quoted && length > 0).then_some(GitEntry { name, value, start, assignment: after_name..end })
}

/// Every key holds the list of its values, since git lets one be given many times.
pub fn parse(text: &str) -> Result<Value> {
    let mut tree = json!({});
    for section in sections(text)? {
        let table = section
            .key
            .iter()
            .try_fold(&mut tree, |table, name| Some(table.as_object_mut()?.entry(name).or_insert(json!({}))));
        let Some(table) = table.and_then(Value::as_object_mut) else { continue };
        for GitEntry { name, value, .. } in section.entries {
            table
                .entry(name)
                .or_insert(json!([]))
                .as_array_mut()
                .into_iter()
                .for_each(|values| values.push(value.as_str().into()));
        }
    }
    Ok(tree)
}

fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

fn assignment(value: &str) -> String {
    let plain =
        !value.is_empty() && value.trim() == value && !value.contains(|c: char| c.is_control() || "#;\"\\".contains(c));
    format!(" = {}", if plain { value.into() } else { quote(value) })
}

pub fn edit(text: &str, key: &[String], operation: KeyEdit) -> Result<String> {
    let sections = sections(text)?;
    let (section_key, name) = (&key[..key.len() - 1], &key[key.len() - 1]);
    let matching = || sections.iter().filter(|section| section.key == section_key);
    let mut entries = matching().flat_map(|section| &section.entries).filter(|entry| entry.name == *name);
    let remove = |entry: &GitEntry| match text[lines::start_of_line(text, entry.start)..entry.start].trim().is_empty() {
        true => lines::remove(text, entry.start..entry.assignment.end),
        false => splice(text, entry.start..entry.assignment.end, ""),
    };
    let add = |value: &str| {
        let line = format!("\t{name}{}", assignment(value));
        if let Some(section) = matching().next_back() {
            return lines::insert_after(
                text,
                section.entries.last().map_or(section.header.end, |last| last.assignment.end),
                &line,
            );
        }
        let subsection = section_key.get(1).map(|name| format!(" {}", quote(name))).unwrap_or_default();
        lines::append(text, &format!("[{}{subsection}]{}{line}", section_key[0], lines::newline(text)))
    };
    Ok(match operation {
        KeyEdit::Set(value) => {
            let value = value.as_str().map_or(value.to_string(), str::to_owned);
            entries
                .next_back()
                .map_or_else(|| add(&value), |last| splice(text, last.assignment.clone(), &assignment(&value)))
        }
        KeyEdit::AppendItem(item) => add(item),
        KeyEdit::RemoveItem(item) => entries.rfind(|entry| entry.value == item).map_or(text.into(), remove),
        KeyEdit::Remove => match sections.iter().rfind(|section| section.key == key && section.entries.is_empty()) {
            Some(empty) => lines::remove(text, empty.header.clone()),
            None => entries.next_back().map_or(text.into(), remove),
        },
    })
}
