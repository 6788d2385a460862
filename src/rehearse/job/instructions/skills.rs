//! Skills and subagents that the model is never told of, because of how they are laid out.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{
    MAX_FILES,
    document::{SentText, split_front_matter},
    file_name,
};
use crate::{check::Finding, host::fs, rehearse::scenario::AgentSetup, text};

const FILE: &str = "SKILL.md";
const MAX_NAMED: usize = 3;

pub fn judge(setup: &AgentSetup, project_dirs: &[&Path], sent: &SentText) -> Option<Finding> {
    let spec = &setup.agent.spec().instructions;
    let mut places: Vec<_> = own_dirs(setup, project_dirs).map(|dir| (dir, spec.own)).collect();
    places.push((setup.job.user.home.clone(), spec.home));
    places.extend(project_dirs.iter().map(|&dir| (dir.into(), spec.project)));
    let roots = places.iter().flat_map(|(dir, names)| {
        names.split_whitespace().filter(|name| name.ends_with("skills")).map(|name| dir.join(name))
    });
    let entries = roots.unique().flat_map(|root| visible_entries(&root)).take(MAX_FILES);
    let lost: Vec<_> = entries.flat_map(|entry| lost_in(&entry, sent)).collect();
    let advice = format!("make each one skills/NAME/{FILE}, with a name and a description in its front matter");
    Some(warning(setup, "skill", &lost)?.advice(advice))
}

pub fn judge_subagents(setup: &AgentSetup, project_dirs: &[&Path], sent: &SentText) -> Option<Finding> {
    let name = setup.agent.spec().driver.expected.subagents?;
    let files = own_dirs(setup, project_dirs).unique().flat_map(|dir| visible_entries(&dir.join(name))).take(MAX_FILES);
    // A file in capitals, such as README.md, is about the others.
    let is_definition =
        |file: &PathBuf| file_name(file).strip_suffix(".md").is_some_and(|stem| stem.contains(char::is_lowercase));
    let lost: Vec<_> =
        files.filter(is_definition).filter_map(|file| Some((file.clone(), why_lost(&file, None, sent)?))).collect();
    Some(warning(setup, "subagent", &lost)?.advice("give each one a name and a description in its front matter"))
}

/// Returns the user's directories of this agent, and the project's.
fn own_dirs(setup: &AgentSetup, project_dirs: &[&Path]) -> impl Iterator<Item = PathBuf> {
    let of_project = project_dirs.iter().map(|dir| dir.join(format!(".{}", setup.agent)));
    setup.job.user_dirs.iter().cloned().chain(of_project)
}

fn warning(setup: &AgentSetup, noun: &str, lost: &[(PathBuf, &str)]) -> Option<Finding> {
    if lost.is_empty() {
        return None;
    }
    let mut lines = lost.iter().take(MAX_NAMED).map(|(file, why)| format!("{}: {why}.", setup.job.user.shorten(file)));
    Some(
        Finding::warn(format!("The model is not told of {}.", text::count(lost.len(), noun))).append(&lines.join("\n")),
    )
}

fn visible_entries(dir: &Path) -> Vec<PathBuf> {
    fs::list(dir).unwrap_or_default().into_iter().filter(|entry| !file_name(entry).starts_with('.')).sorted().collect()
}

/// Returns the lost skills in one entry of a directory of skills, each with the likely reason.
fn lost_in(entry: &Path, sent: &SentText) -> Vec<(PathBuf, &'static str)> {
    if !fs::is_visible(entry) {
        return vec![(entry.into(), "it is a symlink that leads nowhere")];
    }
    let candidates = if fs::is_visible(&entry.join(FILE)) {
        vec![(entry.join(FILE), None)]
    } else if entry.extension() == Some("md".as_ref()) {
        vec![(entry.into(), Some("it has no folder of its own"))]
    } else {
        let misplaced = |inner: PathBuf| match file_name(&inner).eq_ignore_ascii_case(FILE) {
            true => (inner, Some("its name is not in capitals")),
            false => (inner.join(FILE), Some("it is one folder too deep")),
        };
        visible_entries(entry).into_iter().map(misplaced).collect()
    };
    candidates
        .into_iter()
        .filter_map(|(file, misplaced)| Some((file.clone(), why_lost(&file, misplaced, sent)?)))
        .collect()
}

/// A skill with no flaw is passed over even if it is not listed, since every agent has ways to turn one off.
fn why_lost(file: &Path, misplaced: Option<&'static str>, sent: &SentText) -> Option<&'static str> {
    let content = String::from_utf8_lossy(&fs::read(file).ok()??).into_owned();
    let front = split_front_matter(text::without_bom(&content)).map(|(front, _)| front);
    let field = |key: &str| {
        let value = front?.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
        Some(value.trim().trim_matches(['"', '\'']))
    };
    let folder = file_name(fs::dir_of(file));
    let is_listed = |name: &str| {
        [format!("<name>{name}</name>"), format!("- {name}:"), format!("- {name} ("), format!("- {name}\n")]
            .iter()
            .any(|entry| sent.contains(entry))
    };
    let is_hidden = field("disable-model-invocation") == Some("true") || field("paths").is_some();
    if is_hidden || field("name").is_some_and(is_listed) || is_listed(&folder) {
        return None;
    }
    match front {
        // It is a README, or a skill's own reference.
        _ if misplaced.is_some() => misplaced.filter(|_| field("description").is_some()),
        None => Some("it does not start with front matter"),
        Some(_) if content.starts_with('\u{feff}') => Some("it starts with a byte order mark"),
        Some(_) if field("description").is_none() => Some("it has no description"),
        Some(_) if field("name").is_none() => Some("it has no name"),
        Some(front) if serde_norway::from_str::<serde_norway::Value>(front).is_err() => {
            Some("its front matter is not YAML")
        }
        Some(_) => None,
    }
}
