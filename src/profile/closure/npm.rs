//! The pins of an npm package, and of all that it depends on.

use serde::{Deserialize, Serialize};

use crate::{Result, bail};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NpmTree {
    /// As in the profile.
    pub range: String,
    pub version: String,
}

impl NpmTree {
    pub(super) fn validate(&self, _name: &str) -> Result<()> {
        bail!("tools.npm is not supported yet")
    }
}
