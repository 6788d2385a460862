//! The pins of a set of conda packages.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::require_sha256;
use crate::{
    Result, bail,
    profile::{PYTHON_PACKAGE, conda_version, provision::is_word},
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CondaPins {
    /// As in the profile.
    pub declared: BTreeMap<String, String>,
    /// The declared packages, and all that they depend on.
    pub packages: BTreeMap<String, CondaPin>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CondaPin {
    pub version: String,
    /// Its path in the channel, such as `linux-64/jq-1.8.1-h73b1eb8_0.conda`.
    pub file: String,
    pub sha256: String,
    pub size: u64,
    /// The versions of glibc that it runs on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub glibc: Option<String>,
}

impl CondaPins {
    pub fn is_empty(&self) -> bool {
        self.packages.is_empty()
    }

    /// The version of its Python, such as `3.13`.
    pub fn python_minor(&self) -> Option<String> {
        Some(self.packages.get(PYTHON_PACKAGE)?.version.split('.').take(2).join("."))
    }

    pub(super) fn validate(&self) -> Result<()> {
        for (name, pin) in &self.packages {
            pin.validate(name).map_err(|error| error.at(name))?;
        }
        for (name, requirement) in &self.declared {
            let Some(pin) = self.packages.get(name) else { bail!("{name} is declared, and has no pin") };
            let allowed = conda_version(requirement)?;
            if !pin.version.parse().is_ok_and(|version| allowed.matches(&version)) {
                bail!("`{}` cannot be a version of {name} {requirement}", pin.version);
            }
        }
        Ok(())
    }
}

impl CondaPin {
    fn validate(&self, name: &str) -> Result<()> {
        let is_file = |file: &str| {
            file.starts_with(&format!("{name}-{}-", self.version))
                && is_word(file.trim_start_matches('_'), "-._+!=")
                && (file.ends_with(".conda") || file.ends_with(".tar.bz2"))
        };
        if !self.file.split_once('/').is_some_and(|(subdir, file)| is_word(subdir, "-") && is_file(file)) {
            bail!("`{}` cannot be the file of version {}", self.file, self.version);
        }
        self.glibc.as_deref().map(conda_version).transpose()?;
        require_sha256(&self.sha256)
    }
}
