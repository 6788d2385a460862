//! What `[tools]` stands for on one platform: every archive, by its hash. It holds no mirror's address.

mod conda;
mod npm;
mod pypi;

use std::collections::BTreeMap;

pub use conda::{CondaPin, CondaPins};
pub use npm::*;
pub use pypi::*;
use serde::{Deserialize, Serialize};

use super::Tools;
use crate::{Result, bail};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Closure {
    #[serde(skip_serializing_if = "CondaPins::is_empty")]
    pub conda: CondaPins,
    /// By the declared package's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub npm: BTreeMap<String, NpmTree>,
    /// By the declared package's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pypi: BTreeMap<String, PypiEnvironment>,
}

impl Closure {
    /// The tools that it was resolved for.
    pub fn declared(&self) -> Tools {
        Tools {
            conda: self.conda.declared.clone(),
            npm: self.npm.iter().map(|(name, tree)| (name.clone(), tree.range.clone())).collect(),
            pypi: self.pypi.iter().map(|(name, environment)| (name.clone(), environment.range.clone())).collect(),
            ..Tools::default()
        }
    }

    /// Whether it was resolved for exactly these tools.
    pub fn fits(&self, tools: &Tools) -> bool {
        self.declared().entries().eq(tools.entries()) && self.npm.values().all(|tree| tree.moved.is_none())
    }

    /// The pinned version of a declared package, given the name of its table.
    pub fn version(&self, table: &str, name: &str) -> Option<&str> {
        match table {
            "conda" => self.conda.packages.get(name).map(|pin| pin.version.as_str()),
            "npm" => self.npm.get(name).map(|tree| tree.version.as_str()),
            _ => self.pypi.get(name).map(|environment| environment.version.as_str()),
        }
    }

    /// Drops the pin of a declared package, so that it is chosen anew.
    pub fn forget(&mut self, name: &str) {
        self.conda.declared.remove(name);
        self.conda.packages.remove(name);
        self.npm.remove(name);
        self.pypi.remove(name);
    }

    /// Every pin is checked, since its names become paths and addresses.
    pub fn validate(&self) -> Result<()> {
        self.conda.validate()?;
        self.npm.iter().try_for_each(|(name, tree)| tree.validate(name).map_err(|error| error.at(name)))?;
        self.pypi.iter().try_for_each(|(name, environment)| environment.validate(name).map_err(|error| error.at(name)))
    }
}

fn require_sha256(hash: &str) -> Result<()> {
    if hash.len() != 64 || !hash.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
        bail!("`{hash}` is not a sha256");
    }
    Ok(())
}
