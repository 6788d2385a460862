//! What opencode refuses in its configuration, and what it ignores.

use std::sync::Arc;

use serde_json::Value;

use super::{Opencode, files};
use crate::{
    agent::{
        Layer, Problem, Shape, Spelling,
        tree::{entries, strings},
    },
    change::format::{dotted, lookup},
};

const REFUSES: &str = "opencode will not start";

const SHAPES: &[(&str, Shape)] = &[
    ("mcp mcp.* provider", Shape::Table),
    ("experimental.mcp_timeout", Shape::Positive),
    ("provider.*.models.*.limit.*", Shape::Number),
    ("permission.*.*", ACTION),
];
const ACTION: Shape = Shape::OneOf(&["allow", "ask", "deny"]);

const SERVER: &[(&str, Shape)] = &[
    ("type", Shape::OneOf(&["local", "remote"])),
    ("command", Shape::Strings),
    ("url environment.* headers.*", Shape::String),
    ("enabled", Shape::Bool),
];

const TOP: Spelling =
    Spelling { known: "", mistakes: &[("mcpServers", "mcp"), ("mcp_servers", "mcp"), ("servers", "mcp")] };
const SERVER_KEYS: Spelling = Spelling {
    known: "command environment enabled headers timeout",
    mistakes: &[("env", "environment"), ("args", "the arguments in the list under command")],
};

impl Opencode {
    pub(super) fn validate(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        let servers = self.server_keys();
        for layer in self.settings.iter() {
            problems.extend(Problem::unreadable(REFUSES, layer));
            problems.extend(Shape::mismatches(SHAPES, layer, &[], REFUSES));
            problems.extend(servers.iter().flat_map(|key| server(layer, key)));
            problems.extend(self.missing_files(layer));
            problems.extend(rules(layer).chain(half_limits(layer)));
        }
        problems.extend(self.unknown_model());
        problems.extend(TOP.ignored("opencode", &self.settings, &[]));
        problems.extend(servers.iter().flat_map(|key| SERVER_KEYS.ignored("opencode", &self.settings, key)));
        problems
    }

    /// Of each of these, it says no more than "Unexpected server error".
    fn unknown_model(&self) -> Option<Problem> {
        let chosen = self.model_name().filter(|model| !model.value.is_empty() && !model.value.contains("{file:"))?;
        let refuse = |origin, cause: String| Some(Problem::serious(REFUSES, origin, cause));
        let Some((provider, model)) = chosen.value.split_once('/') else {
            return refuse(&chosen.origin, format!("the model {:?} must be written PROVIDER/MODEL", chosen.value));
        };
        for (key, is_wanted, fault) in [("disabled_providers", false, "lists"), ("enabled_providers", true, "lacks")] {
            if let Some(list) = self.settings.get(&[key])
                && strings(list.value).any(|name| name == provider) != is_wanted
            {
                return Some(Problem::serious(
                    REFUSES,
                    &list.origin,
                    format!("{key} {fault} the model's provider, {provider}"),
                ));
            }
        }
        // The models of a provider that names no package come from a catalogue.
        let own = &self.settings.merged["provider"][provider];
        if own["npm"].is_null() || !own["models"].is_object() || own["models"].get(model).is_some() {
            return None;
        }
        refuse(
            &chosen.origin,
            format!("the model {model:?} is not under {}", dotted(&["provider", provider, "models"])),
        )
    }

    /// Only a line that is all comment is passed over.
    fn missing_files(&self, layer: &Layer) -> Vec<Problem> {
        let mut problems = Vec::new();
        let lines = layer.text.lines().zip(1..).filter(|(line, _)| !line.trim_start().starts_with("//"));
        for (line, number) in lines.filter(|(line, _)| line.contains("{file:")) {
            files::expand(&files::with_variables(line, &self.launch.env), "{file:", |name| {
                let error = files::referred(self.launch, layer, name).err();
                problems.extend(error.map(|error| Problem::in_file(REFUSES, layer, format!("line {number}: {error}"))));
                String::new()
            });
        }
        problems
    }
}

/// A tool's rule is an action, where it is not a table of them.
fn rules(layer: &Arc<Layer>) -> impl Iterator<Item = Problem> {
    let plain =
        entries(&layer.tree["permission"]).filter(|(_, rule)| !rule.is_object() && !rule.to_string().contains("{env:"));
    plain.flat_map(|(tool, _)| Shape::mismatches(&[("", ACTION)], layer, &["permission", tool], REFUSES))
}

fn half_limits(layer: &Arc<Layer>) -> impl Iterator<Item = Problem> {
    entries(&layer.tree["provider"]).flat_map(move |(provider, table)| {
        let is_half = |limit: &Value| limit.is_object() && (limit["context"].is_null() || limit["output"].is_null());
        entries(&table["models"]).filter(move |(_, model)| is_half(&model["limit"])).map(move |(model, _)| {
            let key = ["provider", provider, "models", model, "limit"];
            Problem::serious(REFUSES, &layer.origin(&key), format!("{} needs both context and output", dotted(&key)))
        })
    })
}

/// A table that only switches a server on or off may stand alone, and so may a broken one that says `enabled`.
fn server(layer: &Arc<Layer>, key: &[&str]) -> Vec<Problem> {
    let Some(table) = lookup(&layer.tree, key).filter(|table| table.is_object()) else { return Vec::new() };
    let effect = match &table["enabled"] {
        Value::Bool(on) if !on || table.as_object().is_some_and(|table| table.len() == 1) => return Vec::new(),
        Value::Bool(_) => format!("opencode will pass over {}, without a word", dotted(key)),
        _ => REFUSES.into(),
    };
    let mut problems = Shape::mismatches(SERVER, layer, key, &effect);
    if !table["timeout"].is_object() {
        problems.extend(Shape::mismatches(&[("timeout", Shape::Positive)], layer, key, &effect));
    }
    let lacks = |field| Problem::serious(&effect, &layer.origin(key), format!("{} has no {field}", dotted(key)));
    let typed = |kind: &str| lacks("type").fix(layer.set(&[key, &["type"]].concat(), kind));
    problems.extend(match (table["type"].as_str(), table.get("command"), table.get("url")) {
        (None, Some(_), _) => Some(typed("local")),
        (None, None, Some(_)) => Some(typed("remote")),
        (None, None, None) => Some(lacks("type")),
        (Some("local"), None, _) => Some(lacks("command")),
        (Some("remote"), _, None) => Some(lacks("url")),
        _ => None,
    });
    problems
}
