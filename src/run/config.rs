//! What the command line asks of a run.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    path::PathBuf,
};

use crate::{engine::WorkerRequest, text::Period};

pub struct RunConfig {
    /// The program and its arguments. It is never empty.
    pub command: Vec<OsString>,
    /// What the worker is asked to check.
    pub request: WorkerRequest,
    /// Overrides `run.timeout`.
    pub timeout: Option<Period>,
    pub stall: Option<Period>,
    pub grace: Period,
    /// Names to lock in place of the workspace.
    pub locks: BTreeSet<String>,
    pub null_stdin: bool,
    pub traces: Vec<PathBuf>,
    pub receipt: Option<PathBuf>,
    /// From `--condition`.
    pub declared: BTreeMap<String, String>,
    /// The words of the command that only say which task this is.
    pub tasks: Vec<String>,
    pub verbose: bool,
}
