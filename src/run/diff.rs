//! Whether two runs were made under the same conditions, so that their results may be pooled.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::receipt::FORMAT;
use crate::{
    Error, Result, bail,
    host::stored,
    text::{self, secret},
};

/// A receipt, read loosely: a condition that a later release has added still counts.
#[derive(Deserialize)]
pub struct StoredReceipt {
    ending: Map<String, Value>,
    conditions: Option<Map<String, Value>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    /// Such as `agents.NAME.output_cap`.
    pub name: String,
    pub a: Value,
    pub b: Value,
    /// The two were recorded alike, but with a secret masked, so they may or may not differ.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub masked: bool,
}

pub struct Comparison {
    pub conditions: Vec<Difference>,
    /// Differences that do not stand in the way of pooling.
    pub other: Vec<Difference>,
    /// What would have to be known to be alike, and is not.
    pub unknown: Vec<String>,
    /// Whether both runs are of an agent, whose conditions are understood. Of any other program, only what it was
    /// given is known.
    pub understood: bool,
}

impl Comparison {
    pub fn is_same(&self) -> bool {
        self.conditions.is_empty() && self.unknown.is_empty()
    }
}

impl StoredReceipt {
    pub fn read(path: &Path) -> Result<Self> {
        let hinted = |error: Error| match error.hint {
            Some(_) => error,
            None => error.hint("a receipt is what `preflight run --receipt FILE` writes"),
        };
        let Some(receipt) = stored::read::<Self>(path, FORMAT).map_err(hinted)? else {
            bail!("there is no receipt at {}", path.display())
        };
        if receipt.conditions.is_none() {
            bail!("{} records no conditions, since its run stopped before they were known", path.display());
        }
        Ok(receipt)
    }

    pub fn compare(&self, other: &Self) -> Comparison {
        let between = |part: fn(&Self) -> Value| differences(&part(self), &part(other));
        let both_name_programs = self.program().is_some() && other.program().is_some();
        let comparable = if both_name_programs { Self::all_conditions } else { Self::conditions_of_first_release };
        let gaps = [self, other].into_iter().flat_map(|run| run.program_gap().into_iter().chain(run.stated_gaps()));
        let mut unknown = gaps.sorted().dedup().collect_vec();
        // A run is like itself, whatever its receipt leaves out.
        if ["started", "host", "command"].iter().all(|&name| self.rest.get(name) == other.rest.get(name)) {
            unknown.clear();
        }
        Comparison {
            unknown,
            understood: self.agent().is_some() && other.agent().is_some(),
            conditions: between(comparable),
            other: between(Self::circumstances).into_iter().filter(|difference| !difference.masked).collect(),
        }
    }

    fn program(&self) -> Option<&Value> {
        self.conditions.as_ref()?.get("program")
    }

    fn agent(&self) -> Option<&str> {
        self.program()?["agent"].as_str()
    }

    /// What this receipt fails to say of the program that ran.
    fn program_gap(&self) -> Option<String> {
        let Some(program) = self.program() else {
            let gap = "the program that ran, with its endpoint, sandbox and limits, which 0.1.0 did not record";
            return Some(gap.into());
        };
        match self.agent() {
            Some(agent) if self.all_conditions()["agents"][agent]["version"].is_null() => {
                Some(format!("the version of {agent}"))
            }
            None if program["digest"].is_null() => Some("the program's code, which could not be read".into()),
            _ => None,
        }
    }

    /// What the run itself said that it could not record.
    fn stated_gaps(&self) -> impl Iterator<Item = String> {
        let listed = self.conditions.as_ref().and_then(|conditions| conditions.get("unknown")?.as_array());
        listed.into_iter().flatten().filter_map(Value::as_str).map(text::safe)
    }

    fn all_conditions(&self) -> Value {
        let mut conditions = self.conditions.clone().unwrap_or_default();
        conditions.remove("unknown");
        conditions.into()
    }

    /// The conditions that 0.1.0 recorded too. One that it left out is not known to differ.
    fn conditions_of_first_release(&self) -> Value {
        let mut conditions = self.conditions.clone().unwrap_or_default();
        conditions.retain(|name, _| !matches!(name.as_str(), "other_commits" | "program" | "unknown" | "variables"));
        let agents = conditions.get_mut("agents").and_then(Value::as_object_mut).into_iter().flatten();
        for agent in agents.filter_map(|(_, agent)| agent.as_object_mut()) {
            agent.retain(|name, _| {
                !matches!(name.as_str(), "digest" | "endpoint" | "instructions" | "sandbox" | "settings")
            });
        }
        conditions.into()
    }

    fn circumstances(&self) -> Value {
        let names = ["preflight", "command", "host", "user", "workspace"];
        let kept = names.into_iter().filter_map(|name| Some((name, self.rest.get(name)?.clone())));
        kept.chain(self.ending.get("reason").map(|reason| ("ending", reason.clone()))).collect()
    }
}

fn differences(a: &Value, b: &Value) -> Vec<Difference> {
    let [a, b] = [a, b].map(|value| leaves(Vec::new(), value));
    let paths: BTreeSet<_> = a.keys().chain(b.keys()).collect();
    let difference = |path: &Vec<&str>| {
        let [a, b] = [&a, &b].map(|leaves| leaves.get(path).copied().cloned().unwrap_or_default());
        // jq and JavaScript write 2.0 back as 2.
        let same = a == b || (a.is_f64() || b.is_f64()) && a.as_f64() == b.as_f64();
        let masked = same && a.to_string().contains(secret::MASK);
        // An earlier release may have recorded what this one masks.
        let [a, b] = [a, b].map(|value| secret::redact_tree(path.last().unwrap_or(&""), &value));
        (!same || masked).then(|| Difference { name: path.join("."), a, b, masked })
    };
    paths.into_iter().filter_map(difference).collect()
}

fn leaves<'a>(path: Vec<&'a str>, value: &'a Value) -> BTreeMap<Vec<&'a str>, &'a Value> {
    match value {
        Value::Object(table) => {
            table.iter().flat_map(|(key, value)| leaves([&path[..], &[key]].concat(), value)).collect()
        }
        _ => BTreeMap::from([(path, value)]),
    }
}
