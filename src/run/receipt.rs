//! The record of one run: how it ended, and under what conditions. It holds no verdict on the work.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    num::NonZeroU64,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::{activity::ProcessActivity, conditions::Conditions};
use crate::{
    check::Finding,
    diagnose::Survey,
    host,
    meter::Usage,
    profile::Profile,
    text::{self, Period, secret},
};

pub const FORMAT: u32 = 1;

#[derive(Debug, Serialize)]
pub struct Receipt {
    /// The version of preflight that wrote it.
    pub preflight: &'static str,
    pub command: Vec<String>,
    /// From `--label`.
    pub labels: BTreeMap<String, String>,
    pub host: String,
    pub user: Option<String>,
    pub workspace: Option<String>,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub ending: Ending,
    #[serde(flatten)]
    pub observed: Observations,
    /// Missing if the checks could not be run.
    pub conditions: Option<Conditions>,
    /// What the meter counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(skip_serializing_if = "Meters::is_empty")]
    pub meters: Meters,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<QuotaLimits>,
    pub paths: Paths,
    /// Where the meter's log is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_log: Option<String>,
    /// The checks that did not pass.
    pub findings: Vec<Finding>,
    /// What `preflight diagnose` says of the traces that `--trace` names, and of the request log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diagnosis: Option<Survey>,
}

/// The ids of the meters that the run's requests were led through, by which a report counts its tokens once.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Meters {
    pub own: Option<String>,
    /// Those of the runs around it, the nearest first.
    pub outer: Vec<String>,
}

impl Meters {
    fn is_empty(&self) -> bool {
        self.own.is_none() && self.outer.is_empty()
    }
}

/// Where the run's files were meant to go, so that they can be found again once their folder has moved.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Paths {
    /// The folder from which the relative paths in `diagnosis` start.
    pub dir: PathBuf,
    /// From `--receipt`.
    pub receipt: Option<PathBuf>,
    /// From `--trace`.
    pub traces: Vec<PathBuf>,
}

impl Paths {
    pub fn of(receipt: Option<&Path>, traces: &[PathBuf]) -> Self {
        let whole = |path: &Path| text::safe(&std::path::absolute(path).unwrap_or_default().to_string_lossy()).into();
        let traces = traces.iter().map(|trace| whole(trace)).collect();
        Self { dir: whole(Path::new(".")), receipt: receipt.map(whole), traces }
    }
}

/// The budgets of the quota that paced the run, for each window.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QuotaLimits {
    pub name: String,
    pub window: Period,
    pub tokens: Option<NonZeroU64>,
    pub input_tokens: Option<NonZeroU64>,
    pub output_tokens: Option<NonZeroU64>,
    pub count_cached: bool,
}

impl QuotaLimits {
    pub fn of(name: &str, profile: &Profile) -> Option<Self> {
        let settings = profile.quota.get(name)?;
        Some(Self {
            name: name.into(),
            window: Period(settings.window()),
            tokens: settings.tokens,
            input_tokens: settings.input_tokens,
            output_tokens: settings.output_tokens,
            count_cached: settings.count_cached.unwrap_or(true),
        })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ending {
    pub kind: EndingKind,
    /// What `run` exited with.
    pub status: Option<u8>,
    /// Completes a sentence whose subject is the command.
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EndingKind {
    Exited,
    Signalled,
    OutOfMemory,
    /// `run` was asked to stop.
    Interrupted,
    Timeout,
    Stall,
    /// A request was refused, because the run had used the tokens that `--budget` allows.
    Budget,
    /// The meter died, so no more requests could be made.
    MeterFailed,
    NotReady,
    Locked,
    NotStarted,
    /// It is still going, or `run` died with it, as when the machine is lost.
    Unfinished,
    /// One that a later release has added.
    #[serde(other)]
    Other,
}

impl EndingKind {
    /// Whether the command was cut short.
    pub fn is_forced(self) -> bool {
        matches!(
            self,
            Self::Timeout | Self::Stall | Self::Budget | Self::MeterFailed | Self::Interrupted | Self::OutOfMemory
        )
    }
}

impl Ending {
    pub const DEADLINE: u8 = 124;
    pub const NOT_STARTED: u8 = 125;
    /// The status of a command that was killed.
    pub const KILLED: u8 = 128 + Signal::SIGKILL as u8;

    pub fn of_dead_meter(cause: &str) -> Self {
        Self::new(EndingKind::MeterFailed, Self::KILLED, format!("was ended, because its meter {cause}"))
    }

    pub fn new(kind: EndingKind, status: u8, reason: impl Into<String>) -> Self {
        Self { kind, status: Some(status), reason: reason.into() }
    }
}

/// What the supervisor saw.
#[derive(Debug, Default, Serialize)]
pub struct Observations {
    /// What each process was doing before `run` ended it.
    pub processes: Vec<ProcessActivity>,
    /// The processes that could not be killed.
    pub survivors: Vec<ProcessActivity>,
    /// Processes that the kernel killed for memory, in the run's control group.
    pub memory_kills: u64,
    pub waited_on_stdin: bool,
}

impl Receipt {
    pub fn begin() -> Self {
        Self {
            preflight: env!("CARGO_PKG_VERSION"),
            command: Vec::new(),
            labels: BTreeMap::new(),
            host: host::name(),
            user: None,
            workspace: None,
            started: Timestamp::now(),
            ended: None,
            ending: Ending { kind: EndingKind::Unfinished, status: None, reason: "has not been seen to end".into() },
            observed: Observations::default(),
            conditions: None,
            usage: None,
            meters: Meters::default(),
            quota: None,
            paths: Paths::default(),
            request_log: None,
            findings: Vec::new(),
            diagnosis: None,
        }
    }
}

/// Returns the command line as a receipt holds it, with its secrets masked.
pub fn recorded(command: &[OsString]) -> Vec<String> {
    let words: Vec<_> = command.iter().map(|word| text::printable(&word.to_string_lossy())).collect();
    secret::redact_command(&words)
}

/// Returns labels as a receipt holds them, with their secrets masked.
pub fn masked_labels<'a>(labels: impl IntoIterator<Item = (&'a String, &'a String)>) -> BTreeMap<String, String> {
    let mask =
        |(name, value): (&String, &String)| (text::safe(name), secret::redact_label(name, &text::printable(value)));
    labels.into_iter().map(mask).collect()
}
