//! The record of one run: how it ended, and under what conditions. It holds no verdict on the work.

use std::ffi::OsString;

use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde::Serialize;

use super::{activity::ProcessActivity, conditions::Conditions};
use crate::{
    check::Finding,
    diagnose::Survey,
    host,
    meter::Usage,
    text::{self, secret},
};

pub const FORMAT: u32 = 1;

#[derive(Debug, Serialize)]
pub struct Receipt {
    /// The version of preflight that wrote it.
    pub preflight: &'static str,
    pub command: Vec<String>,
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
    /// Where the meter's log is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_log: Option<String>,
    /// The checks that did not pass.
    pub findings: Vec<Finding>,
    /// What `preflight diagnose` says of the traces that `--trace` names, and of the request log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diagnosis: Option<Survey>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Ending {
    pub kind: EndingKind,
    /// What `run` exited with.
    pub status: Option<u8>,
    /// Completes a sentence whose subject is the command.
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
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
            host: host::name(),
            user: None,
            workspace: None,
            started: Timestamp::now(),
            ended: None,
            ending: Ending { kind: EndingKind::Unfinished, status: None, reason: "has not been seen to end".into() },
            observed: Observations::default(),
            conditions: None,
            usage: None,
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
