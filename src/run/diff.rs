//! Whether two runs were made under the same conditions, so that their results may be pooled.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::stored::{StoredConditions, StoredReceipt};
use crate::{
    Result, bail,
    text::{self, secret},
};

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

/// Compares the receipts at two paths.
pub fn compare(a: &Path, b: &Path) -> Result<Comparison> {
    let (a, of_a) = read(a)?;
    let (b, of_b) = read(b)?;
    let both_name_programs = of_a.program().is_some() && of_b.program().is_some();
    let comparable = |conditions: &StoredConditions| {
        let table = conditions.table.clone();
        Value::Object(if both_name_programs { table } else { as_of_first_release(table) })
    };
    let mut unknown = of_a.gaps().chain(of_b.gaps()).sorted().dedup().collect_vec();
    // A run is like itself, whatever its receipt leaves out.
    if a.identity() == b.identity() {
        unknown.clear();
    }
    let mut other = differences(&circumstances(&a), &circumstances(&b));
    other.retain(|difference| !difference.masked);
    Ok(Comparison {
        unknown,
        understood: of_a.agent().is_some() && of_b.agent().is_some(),
        conditions: differences(&comparable(&of_a), &comparable(&of_b)),
        other,
    })
}

fn read(path: &Path) -> Result<(StoredReceipt, StoredConditions)> {
    let receipt = StoredReceipt::read(path)?;
    let Some(conditions) = &receipt.conditions else {
        bail!("{} records no conditions, since its run stopped before they were known", path.display());
    };
    let conditions = StoredConditions::parse(conditions).map_err(|error| error.at(path.display()))?;
    Ok((receipt, conditions))
}

/// Keeps the conditions that 0.1.0 recorded too. One that it left out is not known to differ.
fn as_of_first_release(mut conditions: Map<String, Value>) -> Map<String, Value> {
    conditions.retain(|name, _| !matches!(name.as_str(), "other_commits" | "program" | "variables"));
    let agents = conditions.get_mut("agents").and_then(Value::as_object_mut).into_iter().flatten();
    for agent in agents.filter_map(|(_, agent)| agent.as_object_mut()) {
        agent.retain(|name, _| {
            !matches!(name.as_str(), "digest" | "endpoint" | "instructions" | "sandbox" | "settings")
        });
    }
    conditions
}

fn circumstances(receipt: &StoredReceipt) -> Value {
    let StoredReceipt { preflight, command, labels, host, user, workspace, ending, .. } = receipt;
    json!({
        "preflight": preflight, "command": command, "labels": labels, "host": host, "user": user,
        "workspace": workspace, "ending": ending.reason,
    })
}

fn differences(a: &Value, b: &Value) -> Vec<Difference> {
    let [a, b] = [a, b].map(leaves);
    let paths: BTreeSet<_> = a.keys().chain(b.keys()).collect();
    let difference = |path: &Vec<String>| {
        let [a, b] = [&a, &b].map(|leaves| leaves.get(path).unwrap_or(&Value::Null));
        let masked = a == b && is_masked(a);
        (a != b || masked).then(|| Difference { name: path.join("."), a: safe(path, a), b: safe(path, b), masked })
    };
    paths.into_iter().filter_map(difference).collect()
}

/// Each value that is neither a table nor null, by its whole key. Two runs are alike if theirs are equal.
pub type Leaves = BTreeMap<Vec<String>, Value>;

pub fn leaves(tree: &Value) -> Leaves {
    fn add(path: Vec<String>, value: &Value, leaves: &mut Leaves) {
        match value {
            Value::Object(table) => table
                .iter()
                .for_each(|(key, value)| add([&path[..], std::slice::from_ref(key)].concat(), value, leaves)),
            Value::Null => {}
            // jq and JavaScript write 2.0 back as 2.
            Value::Number(number) if number.is_f64() && number.as_f64().is_some_and(is_whole) => {
                leaves.insert(path, number.as_f64().map(|number| number as i64).into());
            }
            _ => {
                leaves.insert(path, value.clone());
            }
        }
    }
    let mut leaves = Leaves::new();
    add(Vec::new(), tree, &mut leaves);
    leaves
}

fn is_whole(number: f64) -> bool {
    number as i64 as f64 == number
}

/// Whether a value was recorded with a secret masked, so that two which look alike may differ.
pub fn is_masked(value: &Value) -> bool {
    value.to_string().contains(secret::MASK)
}

/// Returns the value at `path` as it may be shown. An earlier release may have recorded what this one masks.
pub fn safe(path: &[String], value: &Value) -> Value {
    secret::redact_tree(path.last().map_or("", String::as_str), &printable(value))
}

fn printable(value: &Value) -> Value {
    match value {
        Value::String(text) => text::printable(text).into(),
        Value::Array(items) => items.iter().map(printable).collect(),
        Value::Object(table) => table.iter().map(|(key, value)| (text::safe(key), printable(value))).collect(),
        other => other.clone(),
    }
}

/// Returns a value in a few words, on one line.
pub fn shown(value: &Value) -> String {
    let whole = match value {
        Value::Null => "none".into(),
        Value::String(text) if !text.is_empty() && !text.contains('\n') => text.clone(),
        other => other.to_string(),
    };
    text::shorten(&whole, 80).into_owned()
}
