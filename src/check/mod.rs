//! The checks: one file each, which observes the host and returns a [`Finding`] for each of its subjects.
//!
//! A check lists its subjects as [`Probe`]s, which the engine runs in parallel. Neither may change the host: a cure is
//! returned as a [`Fix`](crate::change::Fix).

mod agent;
pub mod apt;
mod auth;
mod cache;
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
pub mod settings;
mod shell;

pub(crate) use cache::Cache;
pub use context::{Context, Terms};
pub use finding::{Finding, Status};
pub use probe::{Claim, Dependency, Probe};
pub use scratch::Scratch;

use crate::Result;
pub use crate::catalogue::CheckId;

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
    pub id: CheckId,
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
    pub const fn new(id: CheckId, probes: fn(&'static Context) -> Result<Vec<Probe>>) -> Self {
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
    use crate::catalogue::Page;

    #[test]
    fn a_page_has_a_check_unless_it_names_another_command() {
        for page in Page::all() {
            let checks = Check::all().filter(|check| check.id == page.id).count();
            let is_found_elsewhere = page.front_matter::<serde_json::Value>().get("found_by").is_some();
            assert_eq!(checks, usize::from(!is_found_elsewhere), "{}", page.id);
        }
    }
}
