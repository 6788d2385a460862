//! Supervises a run: checks first, then the command under a lock, a deadline and a watchdog, then a receipt.

mod activity;
mod commits;
mod conditions;
mod course;
mod destination;
pub mod diff;
pub(crate) mod errand;
mod filing;
pub(crate) mod front;
mod instructions;
pub(crate) mod invocation;
mod launch;
mod lock;
mod memory;
mod output;
mod program;
mod progress;
mod provenance;
mod readiness;
mod receipt;
mod settings;
pub(crate) mod signals;
mod stdin;
mod supervise;
mod traces;
pub(crate) mod tree;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    path::PathBuf,
};

pub use errand::{Stream, show};
pub use readiness::Assess;
pub use receipt::Ending;
pub use stdin::IdleInput;

use crate::{
    Result,
    engine::{Answer, Request},
    text::Period,
};

/// What the command line asks for.
pub struct Plan {
    /// Never empty.
    pub command: Vec<OsString>,
    /// For the checks.
    pub request: Request,
    /// In place of the profile's.
    pub timeout: Option<Period>,
    pub stall: Option<Period>,
    pub grace: Period,
    /// Names to lock in place of the workspace.
    pub locks: BTreeSet<String>,
    pub null_stdin: bool,
    pub traces: Vec<PathBuf>,
    pub receipt: Option<PathBuf>,
    pub declared: BTreeMap<String, String>,
    /// The words of the command that only say which task this is.
    pub tasks: Vec<String>,
    pub verbose: bool,
}

/// Carries out the plan, and returns the status to exit with. `report` is given the checks' answer before the command
/// starts, or in its place. There must be no other thread yet.
pub fn run(plan: Plan, report: &dyn Fn(Answer)) -> Result<u8> {
    front::split(|front| course::follow(plan, front, report))
}
