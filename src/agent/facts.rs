//! What an [`Agent`](super::Agent) answers. A value that a check may have to change comes with its fix.

use std::{path::PathBuf, time::Duration};

use derive_more::Display;

use super::{Origin, Problem, Sourced};
use crate::change::Fix;

/// Makes the fix that gives a setting a new value.
pub type Setter<'a, T> = Box<dyn Fn(T) -> Fix + Send + Sync + 'a>;

#[derive(Default)]
pub struct Trust {
    /// The user has told the agent to trust the workspace, and so to run that directory's code.
    pub granted: bool,
    /// What it would refuse or ignore because it does not trust the workspace.
    pub problems: Vec<Problem>,
}

#[derive(Default)]
pub struct Permissions {
    /// What keeps its own tools from running commands or editing files.
    pub refusal: Option<Problem>,
    /// What it allows depends on policies that preflight does not read.
    pub has_unread_rules: bool,
    pub root_guard: Option<RootGuard>,
}

/// The ways in which a run may get other programs than those that were checked. Each holds the fix that stops it.
pub struct Drift {
    /// The agent may update itself.
    pub auto_update: Option<Fix>,
    /// It runs commands in a login shell, which makes a PATH of its own.
    pub login_shell: Option<Fix>,
}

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
    /// The work that it forbids even when it starts.
    pub forbids: Option<Problem>,
}

pub enum Requirement {
    /// Any one of these, on PATH.
    Program(&'static [&'static str]),
    /// User namespaces, by way of the `bwrap` on PATH, or else the one that comes with the agent.
    Namespaces {
        bundled: Option<PathBuf>,
        /// It cannot do without a `/proc` of its own.
        mounts_proc: bool,
    },
    Landlock,
}

/// Where an agent writes while it runs.
pub struct Storage<'a> {
    pub dirs: Vec<PathBuf>,
    pub databases: Option<Databases<'a>>,
}

/// Where it keeps SQLite databases.
pub struct Databases<'a> {
    pub dir: PathBuf,
    pub move_to: Setter<'a, PathBuf>,
}

/// A path that an agent writes to, and creates if it is missing.
pub struct StatePath {
    pub path: PathBuf,
    /// The agent fails if it cannot write there. Otherwise it only loses its record of the run.
    pub required: bool,
    /// For a directory that lies in a shared one and must belong to the user, the fix that puts it elsewhere.
    pub relocate: Option<Fix>,
}

impl StatePath {
    /// A directory, and the entries in it that a run under `sudo` may have left behind.
    pub(super) fn within(dir: PathBuf, entries: &[&str], required: bool) -> Vec<Self> {
        let inside: Vec<_> = entries.iter().map(|name| dir.join(name)).collect();
        [dir].into_iter().chain(inside).map(|path| Self { path, required, relocate: None }).collect()
    }
}

/// The model that an agent is told to use.
pub struct Model<'a> {
    /// `None` if the agent is left to choose.
    pub name: Option<Sourced<String>>,
    /// How hard the model is told to reason, if it is told.
    pub effort: Option<Sourced<String>>,
    /// `None` if the agent is left to choose a model, or has no setting for the size of its context.
    pub window: Option<Window<'a>>,
}

/// The model's context, in tokens, as an agent sees it.
pub struct Window<'a> {
    /// The model's name, as its provider knows it.
    pub model: String,
    pub size: WindowSource,
    pub set_size: Setter<'a, u64>,
    /// About how many tokens the agent's own instructions and tools take.
    pub first_request: u64,
    /// The provider's address, if it is not the maker's own.
    pub base_url: Option<String>,
}

/// How an agent comes by the size of the context.
pub enum WindowSource {
    /// It has the model in its own tables.
    Known,
    Configured(Sourced<u64>),
    /// It does not know the model. `None` if it assumes no limit.
    Assumed(Option<u64>),
}

impl WindowSource {
    pub(super) fn of(configured: Option<Sourced<u64>>, knows_the_model: bool, assumed: Option<u64>) -> Self {
        match configured {
            Some(size) => Self::Configured(size),
            None if knows_the_model => Self::Known,
            None => Self::Assumed(assumed),
        }
    }
}

/// The most tokens that a request lets the model write.
pub struct OutputCap<'a> {
    pub tokens: Sourced<u64>,
    pub raise: RaiseCap<'a>,
}

type RaiseCap<'a> = Box<dyn Fn(u64, Export) -> Fix + 'a>;

/// Gives a variable a value in the environment that an agent is started in, be that a shell's or a server's.
pub type Export<'a> = &'a dyn Fn(&str, &str) -> Fix;

pub struct Timer<'a> {
    pub kind: TimerKind,
    pub limit: Sourced<Duration>,
    pub raise: Setter<'a, Duration>,
}

impl<'a> Timer<'a> {
    pub(super) fn new(
        kind: TimerKind,
        limit: Sourced<Duration>,
        raise: impl Fn(Duration) -> Fix + Send + Sync + 'a,
    ) -> Self {
        Self { kind, limit, raise: Box::new(raise) }
    }
}

#[derive(Clone, Copy, PartialEq, Display)]
pub enum TimerKind {
    /// Until the provider's first byte.
    #[display("API request")]
    Request,
    /// Between two pieces of a streamed reply.
    #[display("stream idle")]
    StreamIdle,
    /// One shell command.
    #[display("shell command")]
    Command,
}

/// A variable that an agent demands before it skips permissions as root.
pub struct RootGuard {
    pub variable: &'static str,
    /// The only value that it accepts.
    pub value: &'static str,
    pub found: Option<Sourced<String>>,
    /// A place that holds the right value, but is read after the guard has run.
    pub too_late: Option<Origin>,
    /// What asks to skip permissions.
    pub bypass: Option<Origin>,
    pub fix: Fix,
}

impl RootGuard {
    pub fn is_satisfied(&self) -> bool {
        self.found.as_ref().is_some_and(|found| found.value == self.value)
    }
}
