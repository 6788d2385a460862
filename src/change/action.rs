//! Changes that are not edits of files. The journal lists them, and a rollback does not undo them.

use std::sync::Arc;

use crate::{Result, host::Rights};

/// The order of work. `apply` checks again after each stage, so each sees what the earlier ones brought.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Fills the store. That puts nothing in force, so it is not journalled, and if it fails nothing else is done.
    Store,
    /// Users and system packages.
    System,
    /// What comes from a URL.
    Downloads,
    /// Every edit, and repairs of live state.
    Files,
    /// They may need a declared key or configuration.
    Clones,
    /// Packages that need a tool from an earlier stage.
    Tools,
    /// The profile's own commands, which may need anything.
    Commands,
}

#[derive(Clone)]
pub struct Action {
    /// In the imperative. Actions with the same summary are one action.
    pub summary: String,
    pub stage: Stage,
    /// Whose rights it is performed with.
    pub rights: Rights,
    pub perform: Arc<dyn Fn() -> Result<()> + Send + Sync>,
}
