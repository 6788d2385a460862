//! A receipt as any release wrote it, for `diff` and `report`.

use std::{collections::BTreeMap, path::Path};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use super::receipt::{Ending, FORMAT, Meters, Paths, QuotaLimits};
use crate::{
    Error, Result, bail,
    check::{CheckId, Status},
    diagnose::StoredDiagnosis,
    host::{fs, stored},
    meter::Usage,
    text,
};

#[derive(Deserialize)]
pub struct StoredReceipt {
    schema: u32,
    pub preflight: Option<String>,
    #[serde(default)]
    pub command: Vec<String>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    pub host: Option<String>,
    pub user: Option<String>,
    pub workspace: Option<String>,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub ending: Ending,
    /// Many receipts have the same, so they are [parsed](StoredConditions::parse) apart.
    pub conditions: Option<Box<RawValue>>,
    pub usage: Option<Usage>,
    #[serde(default)]
    pub meters: Meters,
    pub quota: Option<QuotaLimits>,
    #[serde(default)]
    pub paths: Paths,
    #[serde(default)]
    pub findings: Vec<StoredFinding>,
    pub diagnosis: Option<StoredSurvey>,
}

#[derive(Deserialize)]
pub struct StoredFinding {
    pub status: Status,
    pub id: CheckId,
    #[serde(default)]
    pub subject: String,
    pub message: String,
}

#[derive(Deserialize)]
pub struct StoredSurvey {
    pub runs: Vec<StoredDiagnosis>,
}

impl StoredReceipt {
    pub fn read(path: &Path) -> Result<Self> {
        let hinted = |error: Error| match error.hint {
            Some(_) => error,
            None => error.hint("a receipt is what `preflight run --receipt FILE` writes"),
        };
        let Some(text) = fs::read_text(path).map_err(hinted)? else {
            bail!("there is no receipt at {}", path.display())
        };
        Self::parse(&text, path).map_err(hinted)
    }

    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        match serde_json::from_str::<Self>(text) {
            Ok(receipt) if receipt.schema <= FORMAT => Ok(receipt),
            // This takes a second pass, to tell a newer receipt from a damaged one.
            _ => stored::parse(text, path, FORMAT),
        }
    }

    /// Returns what tells this run from every other.
    pub fn identity(&self) -> (Option<Timestamp>, &Option<String>, &[String]) {
        (self.started, &self.host, &self.command)
    }
}

/// A run's conditions, read loosely: one that a later release has added still counts.
#[derive(Clone, Default)]
pub struct StoredConditions {
    pub table: Map<String, Value>,
    /// What the run itself said that it could not record.
    stated_gaps: Vec<String>,
}

impl StoredConditions {
    pub fn parse(json: &RawValue) -> Result<Self> {
        let Ok(mut table) = serde_json::from_str::<Map<String, Value>>(json.get()) else {
            bail!("its conditions are not a table of plain values")
        };
        let listed = table.remove("unknown").unwrap_or_default();
        let stated_gaps = listed.as_array().into_iter().flatten().filter_map(Value::as_str).map(text::safe).collect();
        Ok(Self { table, stated_gaps })
    }

    pub fn program(&self) -> Option<&Value> {
        self.table.get("program")
    }

    /// Returns the name of the agent that was the command.
    pub fn agent(&self) -> Option<&str> {
        self.program()?["agent"].as_str()
    }

    /// Returns a condition of the agent that was the command.
    pub fn of_agent(&self, name: &str) -> Option<&str> {
        self.table.get("agents")?[self.agent()?][name].as_str()
    }

    /// Returns what may have shaped the run, and was not recorded.
    pub fn gaps(&self) -> impl Iterator<Item = String> {
        self.program_gap().into_iter().chain(self.stated_gaps.iter().cloned())
    }

    fn program_gap(&self) -> Option<String> {
        let Some(program) = self.program() else {
            let gap = "the program that ran, with its endpoint, sandbox and limits, which 0.1.0 did not record";
            return Some(gap.into());
        };
        match self.agent() {
            Some(agent) if self.of_agent("version").is_none() => Some(text::safe(&format!("the version of {agent}"))),
            None if program["digest"].is_null() => Some("the program's code, which could not be read".into()),
            _ => None,
        }
    }
}
