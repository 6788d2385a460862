//! The checks: one file each, which observes the host and returns a [`Finding`] for each of its subjects.
//!
//! A check lists its subjects as [`Probe`]s, which the engine runs in parallel. Neither may change the host: a cure is
//! returned as a [`Fix`](crate::change::Fix).

mod agent;
pub mod apt;
pub mod auth;
mod context;
mod declared;
mod docker;
mod excuse;
mod finding;
pub mod fs;
mod git;
mod host;
pub mod mcp;
mod model;
mod net;
mod npm;
mod probe;
mod process;
mod prompt;
mod provider;
mod quota;
mod registry;
pub mod run;
pub mod scorer;
mod scratch;
pub mod settings;
mod shell;

pub use context::{Cache, CheckOptions, Context};
pub use declared::{download::location, program::install_advice, rotation::remember_deliveries, service};
pub use excuse::Excuse;
pub use finding::{Finding, Status};
pub use probe::{DeclaredEdit, Dependency, Prerequisite, Probe, ProbeResult};
pub use registry::{Check, Scope};
pub use scratch::Scratch;
pub use shell::path::prepend_to_path;

pub use crate::catalogue::CheckId;
