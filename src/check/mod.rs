//! The checks: one file each, which observes the host and then judges in a pure function.
//!
//! A check lists its subjects as [`Probe`]s, which the engine runs in parallel. Neither may change the host: a cure is
//! returned as a [`Fix`](crate::change::Fix).

mod agent;
pub mod apt;
mod auth;
mod claude;
mod context;
mod declared;
mod docker;
mod finding;
pub mod fs;
mod git;
mod host;
pub mod mcp;
mod model;
mod net;
mod probe;
mod process;
mod prompt;
mod provider;
mod quota;
pub mod run;
pub mod scorer;
mod scratch;
mod shell;

pub use context::{Context, Terms};
pub use finding::{Finding, FixSummary, Status};
pub use probe::{Claim, Dependency, Outcome, Probe};
pub use scratch::Scratch;

use crate::Result;

/// Those that wait on other programs come first, so that the rest are done meanwhile.
const AREAS: &[&[Check]] = &[
    mcp::CHECKS,
    provider::CHECKS,
    net::CHECKS,
    docker::CHECKS,
    shell::CHECKS,
    git::CHECKS,
    host::CHECKS,
    declared::CHECKS,
    fs::CHECKS,
    process::CHECKS,
    apt::CHECKS,
    agent::CHECKS,
    auth::CHECKS,
    claude::CHECKS,
    model::CHECKS,
    run::CHECKS,
    prompt::CHECKS,
    quota::CHECKS,
    scorer::CHECKS,
];

pub struct Check {
    /// The name of its page in `checks/`.
    pub id: &'static str,
    pub probes: fn(&'static Context) -> Result<Vec<Probe>>,
    pub scope: Scope,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// It runs with the rights of the run's user, once that user exists.
    User,
    /// It runs with the rights of whoever runs preflight.
    Machine,
}

impl Check {
    pub const fn new(id: &'static str, probes: fn(&'static Context) -> Result<Vec<Probe>>) -> Self {
        Self { id, probes, scope: Scope::User }
    }

    pub const fn of_machine(self) -> Self {
        Self { scope: Scope::Machine, ..self }
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        AREAS.iter().copied().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_check_has_a_page() {
        Check::all().for_each(|check| assert!(crate::catalogue::Page::find(check.id).is_ok(), "{}", check.id));
    }
}
