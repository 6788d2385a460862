//! Tells a receipt from any other file by its content, and keeps what a report needs of it.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    sync::Arc,
};

use jiff::Timestamp;

use super::conditions::{ConditionPool, Conditions};
use crate::{
    Error, Result,
    diagnose::Diagnosis,
    meter::Usage,
    run::{
        Ending, Paths, QuotaLimits,
        stored::{StoredFinding, StoredReceipt},
    },
    trace::{JsonObject, input},
};

pub struct Receipt {
    pub path: PathBuf,
    /// Equal for copies of one receipt.
    pub identity: u64,
    pub labels: BTreeMap<String, String>,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub ending: Ending,
    pub conditions: Option<Arc<Conditions>>,
    pub usage: Option<Usage>,
    pub quota: Option<QuotaLimits>,
    pub paths: Paths,
    pub findings: Vec<StoredFinding>,
    /// What `run` made of its traces at the time.
    pub diagnoses: Vec<Diagnosis>,
}

/// How many lines of a torn receipt show what it is.
const OPENING_LINES: usize = 3;

impl Receipt {
    /// Returns `None` if the file is no receipt. One that cannot be read at all is left to be reported as a trace.
    pub fn read(path: &Path, pool: &ConditionPool) -> Option<Result<Self>> {
        let mut found = None;
        let mut opening = Vec::new();
        let _ = input::records(input::open(path).ok()?, &mut |_, record| {
            if opening.is_empty() && record.ends_with('}') && is_receipt(record) {
                found = Some(Self::parse(record, path, pool));
                return false;
            }
            opening.push(record[..record.floor_char_boundary(80)].to_owned());
            opening.len() < OPENING_LINES && !record.ends_with('}')
        });
        let torn = || Err(Error::new("the receipt is torn, or is not valid JSON"));
        found.or_else(|| opens_like_receipt(&opening.concat()).then(torn))
    }

    fn parse(text: &str, path: &Path, pool: &ConditionPool) -> Result<Self> {
        let stored = StoredReceipt::parse(text, Path::new("the receipt"))?;
        let mut identity = DefaultHasher::new();
        stored.identity().hash(&mut identity);
        if stored.started.is_none() {
            path.hash(&mut identity);
        }
        let StoredReceipt { labels, started, ended, ending, usage, quota, paths, mut findings, .. } = stored;
        findings.retain(|finding| finding.status.blocks());
        findings.shrink_to_fit();
        Ok(Self {
            path: path.into(),
            identity: identity.finish(),
            conditions: stored.conditions.map(|json| pool.parse(&json)).transpose()?,
            diagnoses: stored
                .diagnosis
                .map(|survey| survey.runs.into_iter().map(Into::into).collect())
                .unwrap_or_default(),
            labels,
            started,
            ended,
            ending,
            usage,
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
