//! The request log: a line of JSON for each request for a model. It holds no prompt, reply or key.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use hyper::{HeaderMap, header::HeaderValue};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Result,
    api::Api,
    host::{fs, stdio::say},
    profile::AgentName,
    trace::Tokens,
};

pub const FORMAT: u32 = 1;

#[derive(Clone, Serialize)]
pub struct Record {
    pub(super) schema: u32,
    pub(super) started: Timestamp,
    pub ended: Timestamp,
    /// Which agent sent it, by its `User-Agent`.
    pub(super) agent: Option<AgentName>,
    pub host: String,
    pub(super) api: Api,
    pub model: Option<String>,
    /// The output cap that it asked for.
    pub cap: Option<u64>,
    /// Whether it offered the model any tools.
    pub(super) tools: bool,
    /// The provider's.
    pub status: Option<u16>,
    pub(super) outcome: Outcome,
    /// The API's own word for why the reply ended.
    pub(super) stop: Option<String>,
    /// The provider's code for an error, or the meter's own words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) error: Option<String>,
    pub(super) usage: Option<Tokens>,
    pub(super) waited_seconds: f64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) subscription: BTreeMap<&'static str, f64>,
    /// In a run's last record: whether the command exited with 0. No request shows that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_succeeded: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// The model answered in words alone.
    Text,
    /// It called a tool.
    Call,
    /// It did neither.
    Empty,
    /// The output cap ended its reply.
    Capped,
    /// The reply could not be read.
    Unread,
    /// The provider answered with an error.
    Error,
    /// The provider could not be reached, or its reply broke off.
    Broken,
    /// The client hung up, or the meter was stopped.
    Abandoned,
    OverBudget,
    /// The wait for a turn ran out, or the quota's store failed.
    NotAdmitted,
}

/// The header that tells a meter's own refusal from a provider's, for a meter inside it.
const REFUSAL: &str = "preflight-refusal";

impl Outcome {
    pub(super) fn mark_refusal(self, headers: &mut HeaderMap) {
        let cause = if self == Self::OverBudget { "budget" } else { "quota" };
        headers.insert(REFUSAL, HeaderValue::from_static(cause));
    }

    pub(super) fn of_refusal(headers: &HeaderMap) -> Option<Self> {
        headers.get(REFUSAL).map(|cause| if cause == "budget" { Self::OverBudget } else { Self::NotAdmitted })
    }
}

impl Record {
    pub fn line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).expect("a record is plain data");
        line.push(b'\n');
        line
    }
}

/// A log that is written as the requests end.
pub struct LogFile {
    path: PathBuf,
    file: File,
    has_failed: AtomicBool,
}

impl LogFile {
    /// Opens it to append to, and makes it for its owner alone if it is missing.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), file: fs::append(path, 0o600)?, has_failed: AtomicBool::new(false) })
    }

    /// A failure stops no request, and is said once until a write works again.
    pub fn append(&self, record: &Record) {
        // The write that failed may have left part of a line.
        let had_failed = self.has_failed.load(Ordering::Relaxed);
        let start: &[u8] = if had_failed { b"\n" } else { b"" };
        let written = (&self.file).write_all(&[start, &record.line()].concat());
        self.has_failed.store(written.is_err(), Ordering::Relaxed);
        if let Err(error) = written
            && !had_failed
        {
            say(&format!("cannot write {}, so it will lack requests: {error}", self.path.display()));
        }
    }
}
