//! What an agent's model tells the checks that go on to observe the host.

use std::path::PathBuf;

use super::{Origin, Problem, Sourced};
use crate::change::Fix;

/// A sandbox around the model's commands.
pub struct Sandbox {
    /// Its kind, such as `read-only` or `podman`, or `on` if the agent has only one.
    pub mode: String,
    /// What turns it on.
    pub origin: Origin,
    pub needs: Vec<Requirement>,
    /// Where a program is missing, the agent goes on without a sandbox.
    pub optional: bool,
    pub turn_off: Fix,
    /// The work that it forbids when it runs as it should.
    pub forbids: Option<Problem>,
}

pub enum Requirement {
    /// Any one of these, on PATH.
    Program(&'static [&'static str]),
    /// User namespaces, by way of the `bwrap` on PATH, or else the one that comes with the agent.
    Namespaces {
        bundled: Option<PathBuf>,
    },
    Landlock,
}

/// A place that an agent writes to, and makes if it is missing.
pub struct Written {
    pub path: PathBuf,
    /// It cannot run without. Otherwise it only loses its record of the run.
    pub vital: bool,
    /// For a folder under a shared one, which must be its user's own: how to put it elsewhere.
    pub relocate: Option<Fix>,
}

impl Written {
    /// A folder, and those things in it, parted by spaces, that a run under `sudo` may have left behind.
    pub(super) fn within(folder: PathBuf, names: &str, vital: bool) -> Vec<Self> {
        let inside: Vec<_> = names.split_whitespace().map(|name| folder.join(name)).collect();
        [folder].into_iter().chain(inside).map(|path| Self { path, vital, relocate: None }).collect()
    }
}

/// The model's context, in tokens, as an agent sees it.
pub struct Window {
    /// By the name that its provider knows.
    pub model: String,
    pub size: Belief,
    /// About how much its own instructions and tools take.
    pub first_request: u64,
    /// The provider's address, if it is not the maker's own.
    pub base_url: Option<String>,
}

pub enum Belief {
    /// It has the model in its own tables.
    Known,
    Told(Sourced<u64>),
    /// `None` if it assumes no limit.
    Guessed(Option<u64>),
}

impl Belief {
    pub(super) fn of(told: Option<Sourced<u64>>, knows_the_model: bool, guess: Option<u64>) -> Self {
        told.map_or(if knows_the_model { Self::Known } else { Self::Guessed(guess) }, Self::Told)
    }
}

pub struct RootGuard {
    pub variable: &'static str,
    /// The one value that opens it.
    pub key: &'static str,
    pub found: Option<Sourced<String>>,
    /// A place that holds the right value, and is not read in time.
    pub too_late: Option<Origin>,
    /// What asks to skip permissions.
    pub provoked_by: Option<Origin>,
    pub fix: Fix,
}

impl RootGuard {
    pub fn is_open(&self) -> bool {
        self.found.as_ref().is_some_and(|found| found.value == self.key)
    }
}
