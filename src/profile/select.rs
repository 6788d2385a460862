//! Which profile a command uses.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Applied, LoadOptions, Resolved, Selected, UserCopy};
use crate::{
    Error, Result,
    host::{Env, fs},
};

/// What the command line says about the profile.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Selection {
    /// From `-p` or `$PREFLIGHT_PROFILE`.
    pub reference: Option<String>,
    pub vars: Map<String, Value>,
    pub loading: LoadOptions,
    /// The command was typed on another machine, in a directory that has a preflight.toml.
    pub typed_beside_profile: bool,
}

impl Selection {
    /// The profile named, or else the one last applied on this host, or else the one that root applied for this user, or
    /// else `auto`.
    pub fn resolve(&self, state: &Path) -> Result<Selected> {
        let fresh = |reference| {
            Ok(Selected { resolved: Resolved::load(reference, &self.vars, &self.loading)?, source_changed: false })
        };
        if let Some(reference) = &self.reference {
            return fresh(reference);
        }
        if let Some(selected) = Applied::under(state).read(&self.vars)? {
            return Ok(selected);
        }
        if let Some(resolved) = UserCopy::of_caller(&Env::current())? {
            if !self.vars.is_empty() {
                return Err(Error::new(
                    "--var cannot change the profile that root applied, whose variables are filled in",
                )
                .hint("name a profile with -p"));
            }
            return Ok(Selected { resolved, source_changed: false });
        }
        if self.typed_beside_profile || Self::is_beside_profile() {
            return Err(Error::new(
                "this folder has a preflight.toml, which is never used unasked, since a profile can run commands",
            )
            .hint("to use it: preflight -p ./preflight.toml\nto ignore it: preflight -p auto"));
        }
        fresh("auto")
    }

    pub fn is_beside_profile() -> bool {
        fs::is_visible(Path::new("preflight.toml"))
    }
}
