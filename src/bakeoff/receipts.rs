//! Tells a receipt from any other file by its content, and keeps what a report needs of it.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    sync::Arc,
};

use itertools::Itertools;
use jiff::Timestamp;

use super::conditions::{ConditionPool, Conditions};
use crate::{
    Error, Result,
    check::{CheckId, Status},
    diagnose::Diagnosis,
    meter::Usage,
    run::{
        Ending, EndingKind, Meters, Paths, QuotaLimits,
        stored::{StoredFinding, StoredReceipt},
    },
    trace::{JsonObject, input},
};

pub struct Receipt {
    pub path: PathBuf,
    /// Whether it was fetched from the state folder, where the user would not know it by its path.
    pub is_fetched: bool,
    /// Equal for copies of one receipt.
    pub identity: u64,
    pub host: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub ending: Ending,
    pub conditions: Option<Arc<Conditions>>,
    pub usage: Option<Usage>,
    pub meters: Meters,
    pub quota: Option<QuotaLimits>,
    pub paths: Paths,
    pub findings: Vec<StoredFinding>,
    /// What `run` made of its traces at the time.
    pub diagnoses: Vec<Diagnosis>,
    /// Whether it named traces that other runs did too, and that were not taken for its own.
    pub shares_traces: bool,
}

/// What a file turned out to be.
pub enum Found {
    Receipt(Box<Receipt>),
    /// A receipt that is torn or newer.
    Damaged(Error),
    Empty,
    /// One that cannot be read at all is left to be reported as a trace.
    Other,
}

/// How many lines of a torn receipt show what it is.
const OPENING_LINES: usize = 3;

impl Receipt {
    pub fn read(path: &Path, pool: &ConditionPool) -> Found {
        let mut parsed = None;
        let mut opening = Vec::new();
        let mut each = |_, record: &str| {
            // A comment or a Markdown fence may come before it.
            if record.ends_with('}') && is_receipt(record) {
                parsed = Some(Self::parse(record, path, pool));
                return false;
            }
            opening.push(record[..record.floor_char_boundary(80)].to_owned());
            opening.len() < OPENING_LINES && !record.ends_with('}')
        };
        let is_read = input::open(path).and_then(|input| input::records(input, &mut each)).is_ok();
        match parsed {
            Some(Ok(receipt)) => Found::Receipt(receipt.into()),
            Some(Err(error)) => Found::Damaged(error),
            None if opens_like_receipt(&opening.concat()) => {
                Found::Damaged(Error::new("the receipt is torn, or is not valid JSON"))
            }
            None if is_read && opening.is_empty() && path.extension().is_some_and(|ending| ending == "json") => {
                Found::Empty
            }
            None => Found::Other,
        }
    }

    pub fn is_unfinished(&self) -> bool {
        self.ending.kind == EndingKind::Unfinished
    }

    /// Returns where it is, or where it will be once its run has ended.
    pub fn intended_path(&self) -> &Path {
        self.paths.receipt.as_ref().filter(|_| self.is_unfinished()).unwrap_or(&self.path)
    }

    pub fn shown_path(&self) -> &Path {
        if self.is_fetched { self.intended_path() } else { &self.path }
    }

    /// Returns the traces that it names. Of an unfinished run, only the paths of `--trace` are known.
    pub fn traces(&self) -> Vec<&Path> {
        if self.is_unfinished() {
            return self.paths.traces.iter().map(PathBuf::as_path).collect();
        }
        self.diagnoses.iter().map(|trace| &trace.path).dedup().map(Path::new).collect()
    }

    fn parse(text: &str, path: &Path, pool: &ConditionPool) -> Result<Self> {
        let stored = StoredReceipt::parse(text, Path::new("the receipt"))?;
        let mut identity = DefaultHasher::new();
        stored.identity().hash(&mut identity);
        if stored.started.is_none() {
            path.hash(&mut identity);
        }
        let StoredReceipt { host, labels, started, ended, ending, usage, meters, quota, paths, mut findings, .. } =
            stored;
        findings.retain(|finding| {
            finding.status.blocks() || finding.id == CheckId::AGENT_PERMISSIONS && finding.status == Status::Warn
        });
        findings.shrink_to_fit();
        Ok(Self {
            path: path.into(),
            identity: identity.finish(),
            conditions: stored.conditions.map(|json| pool.parse(&json)).transpose()?,
            diagnoses: stored
                .diagnosis
                .map(|survey| survey.runs.into_iter().map(Into::into).collect())
                .unwrap_or_default(),
            is_fetched: false,
            shares_traces: false,
            host,
            labels,
            started,
            ended,
            ending,
            usage,
            meters,
            quota,
            paths,
            findings,
        })
    }
}

fn is_receipt(record: &str) -> bool {
    // Another program may have saved it again, with its keys in any order.
    let has_keys = |record: JsonObject| ["schema", "ending"].iter().all(|key| record.get(key).is_some());
    opens_like_receipt(record) || record.contains(r#""ending""#) && JsonObject::parse(record).is_some_and(has_keys)
}

fn opens_like_receipt(text: &str) -> bool {
    let letters = text.bytes().filter(|byte| !byte.is_ascii_whitespace() && !byte.is_ascii_digit());
    let opening = br#"{"schema":,"preflight""#;
    letters.take(opening.len()).eq(opening.iter().copied())
}
