//! The conditions of many runs, in little memory: most of their values are shared, and each is kept once.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, value::RawValue};

use crate::{
    Result,
    host::parallel::OnceMap,
    run::{diff, stored::StoredConditions},
};

/// One condition with one value.
pub struct Condition {
    /// Equal for equal conditions and values, and for no others.
    pub id: usize,
    /// Such as `agents.NAME.output_cap`.
    pub name: String,
    /// As it may be shown.
    pub value: Value,
    pub is_masked: bool,
}

pub struct Conditions {
    pub all: Vec<Arc<Condition>>,
    /// What may have shaped the run, and was not recorded.
    pub gaps: Vec<String>,
    /// The name of the agent that was the command.
    pub agent: Option<String>,
}

/// A whole key and its value.
type Leaf = (Vec<String>, Value);

#[derive(Default)]
pub struct ConditionPool {
    by_text: OnceMap<[u8; 32], Result<Arc<Conditions>>>,
    by_value: Mutex<HashMap<Leaf, Arc<Condition>>>,
}

impl ConditionPool {
    pub fn parse(&self, json: &RawValue) -> Result<Arc<Conditions>> {
        self.by_text.get_or_init(blake3::hash(json.get().as_bytes()).into(), || {
            let stored = StoredConditions::parse(json)?;
            let (gaps, agent) = (stored.gaps().collect(), stored.agent().map(Into::into));
            let all = diff::leaves(&stored.table.into()).into_iter().map(|leaf| self.share(leaf)).collect();
            Ok(Arc::new(Conditions { all, gaps, agent }))
        })
    }

    fn share(&self, leaf: Leaf) -> Arc<Condition> {
        let mut known = self.by_value.lock();
        let id = known.len();
        let new = |(path, value): &Leaf| {
            let name = super::run::safe_line(&path.join("."));
            Arc::new(Condition { id, name, value: diff::safe(path, value), is_masked: diff::is_masked(value) })
        };
        known.entry(leaf).or_insert_with_key(new).clone()
    }
}

impl Condition {
    /// Whether it is `name`, or is in the table of that name.
    pub fn is_in(&self, name: &str) -> bool {
        self.name.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

impl Conditions {
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.all.iter().find(|condition| condition.name == name).map(|condition| &condition.value)
    }

    /// Returns the name of the program that ran.
    pub fn program(&self) -> Option<&str> {
        self.agent.as_deref().or_else(|| self.get("program.name")?.as_str())
    }

    /// Returns a condition of the agent that was the command.
    pub fn of_agent(&self, name: &str) -> Option<&str> {
        self.get(&format!("agents.{}.{name}", self.agent.as_ref()?))?.as_str()
    }

    /// Returns the models that were on the wire, or else the one that the agent was set to use.
    pub fn models(&self) -> Vec<&str> {
        let on_wire = self.get("meter.models").and_then(Value::as_array).into_iter().flatten();
        let on_wire: Vec<_> = on_wire.filter_map(Value::as_str).collect();
        if on_wire.is_empty() { self.of_agent("model").into_iter().collect() } else { on_wire }
    }
}
