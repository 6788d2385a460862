//! The pins of a program from PyPI, and of all that it depends on.

use std::collections::BTreeMap;

use pep440_rs::Version;
use serde::{Deserialize, Serialize};

use super::{CondaPins, require_sha256};
use crate::{
    Result, bail,
    profile::{PYTHON_PACKAGE, provision::is_word, pypi_project, pypi_version},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PypiEnvironment {
    /// As in the profile.
    pub range: String,
    pub version: String,
    /// The Python that runs it, from conda-forge.
    pub python: CondaPins,
    /// The package and all that it depends on, by their normalised names.
    pub packages: BTreeMap<String, WheelPin>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WheelPin {
    pub version: String,
    /// Such as `idna-3.7-py3-none-any.whl`.
    pub file: String,
    pub sha256: String,
    /// Not every index tells it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
}

impl PypiEnvironment {
    pub(super) fn validate(&self, name: &str) -> Result<()> {
        self.python.validate()?;
        if !self.python.declared.keys().eq([PYTHON_PACKAGE]) {
            bail!("it has no pin for Python");
        }
        for (name, pin) in &self.packages {
            pin.validate(name).map_err(|error| error.at(name))?;
        }
        let Some(own) = self.packages.get(&pypi_project(name)) else { bail!("it is declared, and has no wheel") };
        let allowed = pypi_version(&self.range)?;
        if own.version != self.version || !self.version.parse().is_ok_and(|version| allowed.contains(&version)) {
            bail!("`{}` cannot be its version, given `{}` and {}", self.version, self.range, own.file);
        }
        Ok(())
    }
}

impl WheelPin {
    fn validate(&self, name: &str) -> Result<()> {
        let is_its_own = WheelName::parse(&self.file)
            .is_some_and(|wheel| wheel.project == name && self.version.parse() == Ok(wheel.version));
        if !is_its_own {
            bail!("`{}` cannot be the wheel of version {}", self.file, self.version);
        }
        require_sha256(&self.sha256)
    }
}

/// What the name of a wheel's file says.
pub struct WheelName<'a> {
    /// It is normalised.
    pub project: String,
    pub version: Version,
    /// The tags of its Python, its ABI and its platform. Each may be several, with dots between them.
    pub tags: [&'a str; 3],
}

impl<'a> WheelName<'a> {
    pub fn parse(file: &'a str) -> Option<Self> {
        let stem = file.strip_suffix(".whl").filter(|stem| is_word(stem, "-._+!"))?;
        let ([project, version, python, abi, platform] | [project, version, _, python, abi, platform]) =
            stem.split('-').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(Self { project: pypi_project(project), version: version.parse().ok()?, tags: [python, abi, platform] })
    }
}
