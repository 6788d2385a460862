//! The pins of a program from PyPI, and of all that it depends on.

use serde::{Deserialize, Serialize};

use crate::{Result, bail};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PypiEnvironment {
    /// As in the profile.
    pub range: String,
    pub version: String,
}

impl PypiEnvironment {
    pub(super) fn validate(&self, _name: &str) -> Result<()> {
        bail!("tools.pypi is not supported yet")
    }
}
