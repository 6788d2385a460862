//! Changes that are not edits of files. The journal lists them, and a rollback does not undo them.

use std::{path::Path, sync::Arc};

use crate::{
    Result,
    host::{Rights, apt},
};

/// The order of work. `apply` checks again after each stage, so each sees what the earlier ones brought.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Fills the store. That puts nothing in force, so it is not journalled, and if it fails no later stage begins.
    Store,
    /// What apt must find in place: its sources, keys and settings.
    Sources,
    /// Users and system packages.
    System,
    /// What comes from a URL.
    Downloads,
    /// Edits, and repairs of live state.
    Files,
    /// They may need a declared key or configuration.
    Clones,
    /// Packages that need a tool from an earlier stage.
    Tools,
    /// They read the files, and a command may need one of them.
    Services,
    /// The profile's own commands, which may need anything.
    Commands,
}

impl Stage {
    /// The stage at which a declared path is made: `usual`, unless apt must find it in place.
    pub fn of_path(path: &Path, usual: Self) -> Self {
        if apt::config::is_config(path) { Self::Sources } else { usual }
    }
}

#[derive(Clone)]
pub struct Action {
    /// In the imperative. Actions with the same summary and rank are one action.
    pub summary: String,
    pub stage: Stage,
    /// Within a stage, actions are performed in the order of their ranks, and then of their summaries.
    pub rank: usize,
    /// Whose rights it is performed with.
    pub rights: Rights,
    pub perform: Arc<dyn Fn() -> Result<()> + Send + Sync>,
    /// Says whether its finding would pass now. With this, a fix that waits for it need not wait for another inspection.
    pub recheck: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

impl Action {
    pub fn new(
        summary: impl Into<String>,
        stage: Stage,
        rights: Rights,
        perform: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { summary: summary.into(), stage, rank: 0, rights, perform: Arc::new(perform), recheck: None }
    }

    /// Sorts actions into the order of work.
    pub fn position(&self) -> (Stage, usize, &str) {
        (self.stage, self.rank, &self.summary)
    }
}
