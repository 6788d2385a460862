//! Changes that are not edits of files. The journal lists them, and a rollback does not undo them.

use std::{path::PathBuf, time::Duration};

use crate::{
    Result,
    host::{Command, Env, Rights},
};

/// The order of work. `apply` checks again after each stage, so each sees what the earlier ones brought.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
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

pub trait Action: Send + Sync {
    /// In the imperative. Actions with the same summary are one action.
    fn summary(&self) -> String;

    fn stage(&self) -> Stage;

    /// Whose rights it is performed with.
    fn rights(&self) -> Rights {
        Rights::User
    }

    fn perform(&self) -> Result<()>;
}

pub struct RunCommand {
    pub script: String,
    pub env: Env,
    pub folder: PathBuf,
    pub timeout: Duration,
}

impl Action for RunCommand {
    fn summary(&self) -> String {
        format!("run `{}`", self.script.trim())
    }

    fn stage(&self) -> Stage {
        Stage::Commands
    }

    fn perform(&self) -> Result<()> {
        Command::shell(&self.script, &self.env)
            .folder(&self.folder)
            .timeout(self.timeout)
            .spare_daemons()
            .run()?
            .success()
            .map(drop)
    }
}
