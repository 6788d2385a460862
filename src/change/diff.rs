//! A draft, as a person reads it.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use similar::{DiffableStr, TextDiff};

use super::{Draft, Format, Node, Part, SecretFilter, Secrets, entry::Entry};
use crate::{
    Result,
    host::{Actor, fs::Owner},
    text::{self, secret},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileDiff {
    pub path: PathBuf,
    /// Such as "new file, mode 0644"; empty for a plain edit.
    pub summary: String,
    /// Lines that start with `+`, `-`, a space or `@@`.
    pub diff: String,
}

impl Draft {
    pub fn diffs(&self, secrets: &Secrets) -> Result<Vec<FileDiff>> {
        let secrets = secrets.during(self);
        secrets.trusted().into_values().for_each(remember);
        for (path, entry) in self.changed() {
            remember_secrets_in(entry, &secrets.filter_for_file(self, path))?;
        }
        let mut labels = BTreeMap::new();
        let describe = |(path, entry): (&PathBuf, &Entry)| {
            let diff = if entry.whole {
                of_content(entry)
            } else {
                entry.actor.act(|| of_parts(entry)).map_err(|error| error.at(path.display()))?
            };
            Ok(FileDiff {
                path: path.clone(),
                summary: summary(entry, &mut labels),
                diff: redact(entry, &text::printable(&diff)),
            })
        };
        self.changed().map(describe).collect()
    }

    /// What the user must know besides the diffs: what an undo had to leave, and where it could not fill in a secret.
    pub fn notes(&self, secrets: &Secrets) -> Vec<String> {
        let mut notes: Vec<_> = self.left_alone.iter().map(|note| format!("Left alone: {note}.")).collect();
        let masks = |node: &Node| memchr::memmem::find_iter(node.bytes().unwrap_or_default(), secret::MASK).count();
        for (path, entry) in &self.entries {
            let shown = path.display();
            // A generation that wrote the mask can be gone back to, like any other.
            let gains_mask = secrets.was_cut_from(path, entry) && masks(&entry.new) > masks(&entry.old);
            if gains_mask || (entry.intended.is_some() && masks(&entry.new) > 0) {
                let mask = secret::MASK;
                notes.push(format!("Incomplete: {shown} has {mask} in place of a secret that is no longer at hand."));
            } else if entry.intended.is_some() {
                notes.push(format!("Left alone: {shown} held only a secret, which is no longer at hand."));
            }
        }
        notes.iter().map(|note| text::printable(note)).collect()
    }
}

fn remember(secret: &[u8]) {
    secret::remember(str::from_utf8(secret).unwrap_or_default());
}

/// Has masking learn what the journal withholds. It is done as the file's actor, so that masking knows whose it is.
fn remember_secrets_in(entry: &Entry, filter: &SecretFilter) -> Result<()> {
    entry.actor.act(|| {
        let [old, new] = [&entry.old, &entry.new].map(|node| node.bytes().unwrap_or_default());
        if entry.secret {
            remember(old);
        }
        for bytes in [old, new] {
            filter.found_in(bytes).into_iter().for_each(remember);
        }
        Ok(())
    })
}

fn redact(entry: &Entry, text: &str) -> String {
    if entry.actor == Actor::Caller { secret::redact_trusted(text) } else { secret::redact(text) }
}

fn summary(entry: &Entry, labels: &mut BTreeMap<Owner, String>) -> String {
    let mut label = |owner: Owner| labels.entry(owner).or_insert_with(|| owner.label()).clone();
    let of_owner = match (entry.old_owner, entry.new_owner()) {
        (Some(old), Some(new)) if old != new => format!("owner {} becomes {}", label(old), label(new)),
        (None, Some(new)) => format!("owner {}", label(new)),
        _ => String::new(),
    };
    [summary_of_node(entry), of_owner].iter().filter(|part| !part.is_empty()).join(", ")
}

fn summary_of_node(entry: &Entry) -> String {
    match (&entry.old, &entry.new) {
        (_, Node::Absent) => "removed".into(),
        (Node::Link { .. }, Node::Link { .. }) => "symlink".into(),
        (_, Node::Link { .. }) => "new symlink".into(),
        (Node::Absent | Node::Link { .. }, Node::Dir { mode }) => format!("new folder, mode {mode:04o}"),
        (Node::Absent | Node::Link { .. }, Node::File { mode, .. }) => format!("new file, mode {mode:04o}"),
        (old, new) => match old.mode().zip(new.mode()).filter(|(old, new)| old != new) {
            Some((old, new)) => format!("mode {old:04o} becomes {new:04o}"),
            None => String::new(),
        },
    }
}

/// Only our keys are shown. The lines around them are the user's, and may hold secrets.
fn of_parts(entry: &Entry) -> Result<String> {
    let line = |sign: char, part: &Part, value: &Value| {
        let name = part.key.last().map_or("", String::as_str);
        format!("{sign} {}\n", part.with(&secret::redact_tree(name, value)))
    };
    let mut changes = entry.part_records()?;
    if entry.format() == Some(Format::LastLines) {
        // Lines are shown in the file's order, with those that go before those that come.
        let [old, new] = [&entry.old, &entry.new].map(|node| node.text_in(Format::LastLines).unwrap_or_default());
        changes.sort_by_cached_key(|change| {
            let text = text::without_bom(if change.after.is_some() { &new } else { &old });
            (change.after.is_some(), text.lines().position(|line| line == change.part.key[0]))
        });
    }
    let lines = changes.into_iter().flat_map(|change| {
        [('-', change.before), ('+', change.after)]
            .map(|(sign, value)| value.map(|value| line(sign, &change.part, &value)))
    });
    Ok(lines.flatten().collect())
}

fn of_content(entry: &Entry) -> String {
    const MAX_LINES: usize = 200;
    let (old, new) = match (&entry.old, &entry.new) {
        (Node::Link { .. }, _) | (_, Node::Link { .. }) => return of_link('-', &entry.old) + &of_link('+', &entry.new),
        (Node::Dir { .. }, _) | (_, Node::Dir { .. } | Node::Absent) => return String::new(),
        _ if entry.secret => return "@@ a secret, not shown\n".into(),
        (old, new) => match (old.text(), new.text()) {
            (Ok(old), Ok(new)) if old.len().max(new.len()) <= 1 << 20 => (old, new),
            _ => return "@@ binary or large, not shown\n".into(),
        },
    };
    let [old_lines, new_lines] =
        [(old, &entry.old), (new, &entry.new)].map(|(text, node)| shown_lines(&redact(entry, text), node));
    let context = if is_private(&entry.old) || is_private(&entry.new) { 0 } else { 2 };
    let diff = TextDiff::configure().timeout(Duration::from_millis(200)).diff_lines(old, new);
    let mut lines = Vec::new();
    for hunk in diff.unified_diff().context_radius(context).iter_hunks() {
        if !old.is_empty() {
            lines.push(format!("{}\n", hunk.header()));
        }
        for change in hunk.iter_changes() {
            let line = match change.old_index() {
                Some(index) => old_lines.get(index),
                None => change.new_index().and_then(|index| new_lines.get(index)),
            };
            lines.push(format!("{} {}\n", change.tag(), line.map_or(secret::MASK, String::as_str)));
        }
    }
    if lines.len() > MAX_LINES {
        let more = lines.split_off(MAX_LINES).len();
        lines.push(format!("@@ and {more} more lines\n"));
    }
    lines.concat()
}

/// One side of a symlink's diff.
fn of_link(sign: char, node: &Node) -> String {
    let Node::Link { target } = node else { return String::new() };
    target.to_string_lossy().lines().map(|line| format!("{sign} {line}\n")).collect()
}

fn is_private(node: &Node) -> bool {
    node.mode().is_some_and(|mode| mode & 0o044 == 0)
}

/// The lines of one side of a diff, masked. What a file keeps from other users is kept from the log too, so a private
/// file has none. The text is masked whole, since a line from the middle of a private key does not look like one.
fn shown_lines(masked: &str, node: &Node) -> Vec<String> {
    if is_private(node) {
        return Vec::new();
    }
    masked.tokenize_lines().iter().map(|line| line.trim_end_matches(['\r', '\n']).to_owned()).collect()
}
