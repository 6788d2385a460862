//! `lines` under `[files]`: the profile owns these lines of a file, and leaves the others.

use std::{collections::HashMap, path::Path};

use itertools::Itertools;

use super::{file, owner};
use crate::{
    Result,
    change::{Desired, Edit, Fix, Format, Node, Part, format::LinePlace},
    check::{Context, Finding, Probe, Status},
    host::fs::{self, Owner},
    profile::{Declaration, Mode},
    text,
};

pub fn probe(
    cx: &'static Context,
    declared: &Path,
    lines: &'static [String],
    mode: Option<u32>,
    owner: Option<Owner>,
) -> Probe {
    let path = cx.launch.user.expand(declared);
    // The journal knows a line by its text.
    let holds_secret = |line: &String| {
        let mut secrets = cx.launch.secrets.values().map(|secret| secret.bytes().trim_ascii());
        secrets.any(|secret| secret.len() >= 8 && memchr::memmem::find(line.as_bytes(), secret).is_some())
    };
    if lines.iter().any(holds_secret) {
        let finding = Finding::fail("One of its lines holds a secret, which the journal would keep.");
        return Probe::judged(cx.show(&path), finding.advice("declare the whole file, with `secret` or `template`"));
    }
    let edits = edits(cx, &path, lines, mode, owner);
    let declarations = lines.iter().rev().map(|line| Declaration::Line(declared.into(), line.clone()));
    let declarations = declarations.zip(edits.clone()).collect_vec();
    let probe = Probe::new(cx.show(&path), move || match edits.first() {
        None => Ok(Finding::pass("No line of it is declared.")),
        Some(_) if cx.awaits_user(&path) => Ok(file::awaiting_user()),
        Some(first) => cx.launch.actor.with(first.rights).act(|| observe(cx, lines, &edits)),
    });
    declarations.into_iter().fold(probe, |probe, (declaration, edit)| probe.declares(declaration, [&edit]))
}

/// Returns an edit for each line, from the last to the first, so that each can go above the one that follows it.
/// The first edit, which may create the file, has its mode and its owner.
fn edits(cx: &Context, path: &Path, lines: &[String], mode: Option<u32>, owner: Option<Owner>) -> Vec<Edit> {
    let rights = cx.launch.actor.rights_at(path);
    let edit = |(index, line): (usize, &String)| {
        let want = Desired::Part(Part::key(Format::LastLines, &[line]), Some(true.into()));
        let edit = Edit { rights, ..Edit::new(path, want) };
        match lines.get(index + 1) {
            Some(next) => Edit { place_of_line: Some(LinePlace::Above(next.clone())), ..edit },
            None => Edit { place_of_line: Some(LinePlace::End), file_mode: mode, owner, ..edit },
        }
    };
    lines.iter().enumerate().rev().map(edit).collect()
}

fn observe(cx: &Context, lines: &[String], edits: &[Edit]) -> Result<Finding> {
    let Edit { path, file_mode, owner, .. } = &edits[0];
    let found = Node::read(path)?;
    let content = match found.text_in(Format::LastLines) {
        Ok(content) => content,
        Err(error) => return Ok(Finding::of_error(Status::Fail, error)),
    };
    let content = text::without_bom(&content);
    let places = content.lines().enumerate().map(|(place, line)| (line, place)).into_group_map();
    let shown = cx.show(path);
    let fail = |message: String, summary| Ok(Finding::fail(message).fix(Fix::safe(summary, edits.to_vec())));
    let missing = lines.iter().filter(|line| !places.contains_key(line.as_str())).collect_vec();
    if !missing.is_empty() {
        let quoted = missing.iter().map(|line| format!("`{}`", text::shorten(line, 80))).collect_vec();
        let message = match found {
            Node::Absent => "It does not exist.".into(),
            _ => format!("It lacks {}.", text::some_of(&quoted, 3)),
        };
        return fail(message, format!("add {} to {shown}", text::count(missing.len(), "line")));
    }
    if let Some((wanted, found)) = file_mode.zip(found.mode()).filter(|(wanted, found)| wanted != found) {
        return fail(format!("Its mode is {}.", Mode(found)), format!("set the mode of {shown} to {}", Mode(wanted)));
    }
    if let Some(message) = owner::mismatch(&fs::canonical(path), *owner)? {
        return fail(message, format!("change the owner of {shown}"));
    }
    if let Some(line) = out_of_order(lines, &places) {
        let message = format!("It has the declared lines, but `{}` comes too early.", text::shorten(line, 80));
        return Ok(Finding::warn(message).advice("move that line, or declare the lines in the file's order"));
    }
    file::unless_rejected(cx, path, Finding::pass("It has the declared lines."))
}

/// Returns the first of `lines` that is not found below those before it. `places` has each line's places in the file.
fn out_of_order<'a>(lines: &'a [String], places: &HashMap<&str, Vec<usize>>) -> Option<&'a String> {
    let mut from = 0;
    for line in lines {
        let Some(place) = places[line.as_str()].iter().find(|place| **place >= from) else { return Some(line) };
        from = place + 1;
    }
    None
}
