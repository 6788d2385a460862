//! Imports merge as Nix modules do: tables merge, lists of names join, and a file wins over what it imports.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde_json::Value;

use super::{Profile, parse::ProfileFile};
use crate::{Error, Result, error::ErrorContext};

pub struct Module {
    pub source: ProfileFile,
    pub value: Value,
    /// The indexes of all that it imports, directly or not.
    pub imports: BTreeSet<usize>,
}

impl Module {
    pub fn sets(&self, key: &[&str]) -> bool {
        key.iter().try_fold(&self.value, |value, part| value.get(part)).is_some()
    }
}

/// A module's index, and its value for the key at hand.
type Definition<'a> = (usize, &'a Value);

pub fn all(modules: &[Module]) -> Result<Profile> {
    let definitions: Vec<_> = modules.iter().map(|module| &module.value).enumerate().collect();
    serde_json::from_value(merge(modules, &mut Vec::new(), &definitions)?).context(|| "the imports do not fit together")
}

fn is_list_of_names(key: &[&str]) -> bool {
    matches!(
        key,
        ["run", "agents" | "prompts" | "path"]
            | ["mcp", _, "agents" | "secrets"]
            | ["repos", _, "known_hosts"]
            | ["users" | "services", _, _]
            | ["packages", "apt" | "snapshot"]
    )
}

/// Keys of one table that stand for the same thing, so that setting one overrides an import's other.
fn alternatives(table: &[&str]) -> &'static [&'static str] {
    match table {
        // `private` describes a `source` or a `template`, and goes with it.
        ["files", _] => &["content", "source", "template", "lines", "link", "secret", "url", "private"],
        ["mcp", _] => &["command", "url"],
        _ => &[],
    }
}

fn merge<'a>(modules: &[Module], key: &mut Vec<&'a str>, definitions: &[Definition<'a>]) -> Result<Value> {
    let overridden =
        |index: usize, by: &[Definition]| by.iter().any(|(other, _)| modules[*other].imports.contains(&index));
    if let [(_, only)] = definitions {
        return Ok((*only).clone());
    }
    if is_list_of_names(key) {
        let mut seen = BTreeSet::new();
        let names = definitions.iter().rev().filter_map(|(_, value)| value.as_array()).flatten();
        return Ok(names.filter(|name| seen.insert(name.as_str())).cloned().collect());
    }
    if matches!(key[..], ["files", _, "lines"]) {
        // An import's lines come first, so that the importing file's can build on them.
        let lines = definitions.iter().filter_map(|(_, value)| value.as_array()).flatten();
        return Ok(lines.unique().cloned().collect());
    }
    if matches!(key[..], ["secrets", _] | ["files", _, "secret"] | ["packages", "deb", _])
        || !definitions.iter().all(|(_, value)| value.is_object())
    {
        let winners: Vec<_> = definitions.iter().filter(|(index, _)| !overridden(*index, definitions)).collect();
        let (first, value) = winners[0];
        return match winners.iter().find(|(_, other)| other != value) {
            None => Ok((*value).clone()),
            Some((second, _)) => Err(conflict(key, &modules[*first], &modules[*second])),
        };
    }
    let alternatives = alternatives(key);
    let mut choosers = definitions.to_vec();
    choosers.retain(|(_, table)| alternatives.iter().any(|name| table.get(name).is_some()));
    // These keys only qualify a `url`, so they are dropped when a body of another kind overrides it.
    let is_of_url = |name: &str| matches!(key[..], ["files", _]) && ["sha256", "unpack", "strip"].contains(&name);
    let local: Vec<_> = choosers.iter().filter(|(_, table)| table.get("url").is_none()).copied().collect();
    let having = |names: &[&str], has: bool| {
        let tables = choosers.iter().filter(|(_, table)| names.iter().any(|name| table.get(name).is_some()) == has);
        tables.copied().collect_vec()
    };
    // Lines join, so only a body of another kind displaces them. A symlink or a folder has no use for a mode.
    let (without_lines, without_mode) = (having(&["lines"], false), having(&["link", "source"], true));
    let mut by_name = BTreeMap::<&str, Vec<Definition>>::new();
    for &(index, table) in definitions {
        for (name, value) in table.as_object().into_iter().flatten() {
            let is_displaced = match name.as_str() {
                "lines" => overridden(index, &without_lines),
                "mode" => overridden(index, &without_mode),
                name => alternatives.contains(&name) && overridden(index, &choosers),
            };
            if !(is_displaced || is_of_url(name) && overridden(index, &local)) {
                by_name.entry(name).or_default().push((index, value));
            }
        }
    }
    let mut merged = serde_json::Map::new();
    for (name, definitions) in by_name {
        key.push(name);
        merged.insert(name.into(), merge(modules, key, &definitions)?);
        key.pop();
    }
    Ok(merged.into())
}

fn conflict(key: &[&str], one: &Module, other: &Module) -> Error {
    let [one, other] = [one, other].map(|module| module.source.place(key));
    Error::new(format!("two imports set `{}` differently: {one} and {other}", key.join(".")))
        .hint("set it in the file that imports both, which wins")
}
