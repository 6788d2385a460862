//! TOML. It reads 1.1 and writes 1.0, which older programs need.
//!
//! `toml_edit` only finds the places: printing its document again would change line ends and regroup dotted keys.

use std::ops::Range;

use itertools::Itertools;
use serde_json::Value;
use toml_edit::{Document, Item, TableLike};

use super::{
    KeyEdit,
    lines::{self, splice},
    list::List,
};
use crate::{Error, Result, bail, text};

fn document(text: &str) -> Result<Document<&str>> {
    Document::parse(text).map_err(|error| {
        let line = text::line_at(text.as_bytes(), error.span().map_or(0, |span| span.start));
        Error::new(format!("line {line}: {}", error.message().trim().replace('\n', "; ")))
    })
}

pub fn parse(text: &str) -> Result<Value> {
    Ok(table_meaning(document(text)?.as_table()))
}

fn table_meaning(table: &dyn TableLike) -> Value {
    let meaning = |item: &Item| match item {
        Item::Value(value) => value_meaning(value),
        Item::Table(table) => table_meaning(table),
        Item::ArrayOfTables(tables) => tables.iter().map(|table| table_meaning(table)).collect(),
        Item::None => Value::Null,
    };
    Value::Object(table.iter().map(|(name, item)| (name.to_owned(), meaning(item))).collect())
}

fn value_meaning(value: &toml_edit::Value) -> Value {
    use toml_edit::Value::*;
    match value {
        String(text) => text.value().as_str().into(),
        Integer(number) => (*number.value()).into(),
        Float(number) if number.value().is_finite() => (*number.value()).into(),
        Float(number) => number.value().to_string().into(),
        Boolean(flag) => (*flag.value()).into(),
        Datetime(time) => time.value().to_string().into(),
        Array(items) => items.iter().map(value_meaning).collect(),
        InlineTable(table) => table_meaning(table),
    }
}

pub fn render(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(render).join(", ")),
        Value::Object(table) if !table.is_empty() => {
            format!("{{ {} }}", table.iter().map(|(name, value)| entry(&[name], value)).join(", "))
        }
        // JSON's escapes are TOML's too, but TOML has one more character that needs it.
        scalar => scalar.to_string().replace('\u{7f}', r"\u007f"),
    }
}

pub fn render_key(key: &[impl AsRef<str>]) -> String {
    let bare =
        |name: &str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-');
    let mut names =
        key.iter().map(AsRef::as_ref).map(|name| if bare(name) { name.to_owned() } else { render(&name.into()) });
    names.join(".")
}

fn entry(key: &[impl AsRef<str>], value: &Value) -> String {
    format!("{} = {}", render_key(key), render(value))
}

/// The root, then the item at each of `key`'s names for as long as there is one.
fn trail<'a>(root: &'a Item, key: &[String]) -> Vec<&'a Item> {
    let mut names = key.iter();
    std::iter::successors(Some(root), |item| item.as_table_like()?.get(names.next()?)).collect()
}

pub fn offset_of(text: &str, key: &[String]) -> Option<usize> {
    trail(document(text).ok()?.as_item(), key).iter().rev().find_map(|item| Some(item.span()?.start))
}

/// Whether a table has a header or braces of its own, and is not merely implied by a longer key.
fn is_written(item: &Item) -> bool {
    match item {
        Item::Table(table) => !table.is_dotted() && !table.is_implicit(),
        _ => item.as_inline_table().is_some_and(|table| !table.is_dotted()),
    }
}

fn is_after_children(table: &Item) -> bool {
    let children = table.as_table().into_iter().flat_map(|table| table.iter()).filter(|(_, child)| child.is_table());
    children.filter_map(|(_, child)| child.span()).any(|child| child.start < span(table).start)
}

fn is_dotted(item: &Item) -> bool {
    item.as_table_like().is_some_and(TableLike::is_dotted)
}

fn span(item: &Item) -> Range<usize> {
    item.span().expect("a parsed document has the span of all that is written in it")
}

/// Where each value written directly in `table` ends, in order.
fn ends(table: &Item) -> Vec<usize> {
    let values = table.as_table_like().map(TableLike::get_values).unwrap_or_default();
    values.iter().filter_map(|(_, value)| Some(value.span()?.end)).sorted().collect()
}

pub fn edit(text: &str, key: &[String], operation: KeyEdit) -> Result<String> {
    let document = document(text)?;
    let trail = trail(document.as_item(), key);
    let Some(&found) = trail.get(key.len()) else {
        return match operation {
            KeyEdit::Set(value) => insert(text, &trail, key, value),
            KeyEdit::AppendItem(item) => insert(text, &trail, key, &[item].into()),
            KeyEdit::Remove | KeyEdit::RemoveItem(_) => Ok(text.into()),
        };
    };
    let list = |array: &toml_edit::Array| List {
        text,
        span: span(found),
        ends: array.iter().filter_map(|item| Some(item.span()?.end)).collect(),
    };
    match (operation, found.as_array()) {
        (KeyEdit::AppendItem(item), Some(array)) => Ok(list(array).append(&render(&item.into()))),
        (KeyEdit::RemoveItem(item), Some(array)) => Ok(array
            .iter()
            .position(|held| held.as_str() == Some(item))
            .map_or(text.into(), |index| list(array).remove(index))),
        (KeyEdit::AppendItem(_) | KeyEdit::RemoveItem(_), None) => bail!("{} is not a list", render_key(key)),
        (KeyEdit::Remove, _) if found.as_table().is_some_and(|table| table.is_empty()) => {
            Ok(remove_header(text, span(found).start))
        }
        _ if !found.is_value() || is_dotted(found) => {
            bail!("{} is a table, and cannot be replaced whole", render_key(key))
        }
        (KeyEdit::Set(value), _) => Ok(splice(text, span(found), &render(value))),
        (KeyEdit::Remove, _) => Ok(match trail[..key.len()].iter().rfind(|table| is_written(table)) {
            Some(table) if table.is_inline_table() => {
                let list = List { text, span: span(table), ends: ends(table) };
                list.remove(list.ends.partition_point(|&end| end < span(found).end))
            }
            // A header that was added for this value alone: its table is there without it, through those below.
            Some(table)
                if table
                    .as_table()
                    .is_some_and(|own| own.len() > 1 && ends(table).len() == 1 && is_after_children(table)) =>
            {
                remove_header(&lines::remove(text, span(found)), span(table).start)
            }
            _ => lines::remove(text, span(found)),
        }),
    }
}

fn insert(text: &str, trail: &[&Item], key: &[String], value: &Value) -> Result<String> {
    let depth = trail.len() - 1;
    let deepest = trail[depth];
    if !deepest.is_table_like() {
        bail!("{} is not a table", render_key(&key[..depth]));
    }
    let (parent, name) = key.split_at(key.len() - 1);
    let has_own_section = depth == parent.len() && (depth == 0 || is_written(deepest));
    if deepest.is_table() && !is_dotted(deepest) && !has_own_section {
        let spaced = if text.is_empty() { String::new() } else { lines::append(text, "") };
        let section = format!("[{}]{}{}", render_key(parent), lines::newline(text), entry(name, value));
        return Ok(match text.is_empty() || text.ends_with('\n') {
            true => lines::append(&spaced, &section),
            false => [&spaced, lines::newline(text), &section].concat(),
        });
    }
    let anchor = trail.iter().rposition(|table| is_written(table)).unwrap_or(0);
    let table = trail[anchor];
    let entry = entry(&key[anchor..], value);
    Ok(match ends(table).last() {
        _ if table.is_inline_table() => List { text, span: span(table), ends: ends(table) }.append(&entry),
        Some(&end) => lines::insert_after(text, end, &entry),
        None if anchor > 0 => lines::insert_after(text, span(table).start, &entry),
        // An editor's directive counts only on the first line.
        None if text.starts_with("#:") => lines::insert_after(text, 0, &entry),
        None => lines::prepend(text, &entry),
    })
}

/// Removes an empty table's header, with the blank line that [`insert`] puts above one.
fn remove_header(text: &str, header: usize) -> String {
    let above = lines::start_of_line(text, header).checked_sub(1).map(|end| lines::start_of_line(text, end));
    lines::remove(text, above.filter(|&above| text[above..header].trim().is_empty()).unwrap_or(header)..header)
}
