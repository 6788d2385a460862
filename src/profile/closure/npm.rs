//! The pins of an npm package, and of all that it depends on.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use crate::{
    Result, bail,
    profile::{NpmPin, npm_range_allows},
};

/// Joins a package's place to the name of one that is installed inside it.
pub const NESTED: &str = "/node_modules/";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NpmTree {
    /// As in the profile.
    pub range: String,
    pub version: String,
    /// By *place*: the path from the outermost `node_modules`, such as `a/node_modules/b`. The declared package's place
    /// is its name. A bundled package is part of its parent's archive, and has no pin.
    pub packages: BTreeMap<String, NpmPackage>,
    /// The pin that the package had under `packages.npm`. Such a tree has no `packages` yet, and fits no profile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved: Option<NpmPin>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NpmPackage {
    /// Its name in the registry, if it is installed under an alias.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub version: String,
    pub integrity: String,
    /// Its archive's path under the registry, if that is not the usual one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The versions of node that it runs on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
}

/// The name under which the package at a place is installed.
pub fn name_at(place: &str) -> &str {
    place.rsplit_once(NESTED).map_or(place, |(_, name)| name)
}

impl NpmTree {
    /// What is known of a package that has moved from `packages.npm`, and is to keep its version.
    pub fn moved(pin: &NpmPin) -> Self {
        let (range, version) = (pin.range.clone(), pin.version.clone());
        Self { range, version, packages: BTreeMap::new(), moved: Some(pin.clone()) }
    }

    pub(super) fn validate(&self, name: &str) -> Result<()> {
        for (place, package) in &self.packages {
            package.validate(place).map_err(|error| error.at(place))?;
        }
        if let Some(pin) = &self.moved {
            return pin.validate(name);
        }
        let Some(own) = self.packages.get(name).filter(|own| own.name.is_none() && !name.contains(NESTED)) else {
            bail!("it is declared, and has no pin");
        };
        if own.version != self.version || !npm_range_allows(&self.range, &self.version) {
            bail!("`{}` cannot be a version of {name}@{}", self.version, self.range);
        }
        Ok(())
    }
}

impl NpmPackage {
    pub fn real_name<'a>(&'a self, place: &'a str) -> &'a str {
        self.name.as_deref().unwrap_or(name_at(place))
    }

    /// Its archive's path under the registry.
    pub fn path(&self, place: &str) -> String {
        let name = self.real_name(place);
        let usual = || format!("{name}/-/{}-{}.tgz", name.rsplit('/').next().unwrap_or(name), self.version);
        self.file.clone().unwrap_or_else(usual)
    }

    /// Its archive's hash, in hexadecimal. `None` if the integrity is of another kind.
    pub fn sha512(&self) -> Option<String> {
        let hash = BASE64_STANDARD.decode(self.integrity.strip_prefix("sha512-")?).ok()?;
        (hash.len() == 64).then(|| hex::encode(hash))
    }

    /// Checks all that becomes a path or an address.
    pub fn validate_names(&self, place: &str) -> Result<()> {
        if let Some(name) = place.split(NESTED).chain(self.name.as_deref()).find(|name| !is_name(name)) {
            bail!("`{name}` cannot be an npm package's name");
        } else if !is_segment(&self.version, "-.+") || nodejs_semver::Version::parse(&self.version).is_err() {
            bail!("`{}` is not a version", self.version);
        }
        // An address may spell a dot as `%2e`.
        let is_part = |part: &str| is_segment(part, "-._~@+%") && !part.to_lowercase().starts_with("%2e");
        match &self.file {
            Some(file) if !file.split('/').all(is_part) => bail!("`{file}` cannot be a path under a registry"),
            _ => Ok(()),
        }
    }

    fn validate(&self, place: &str) -> Result<()> {
        if self.sha512().is_none() {
            bail!("`{}` is not a sha512 integrity", self.integrity);
        }
        self.validate_names(place)
    }
}

fn is_name(name: &str) -> bool {
    let parts = name.strip_prefix('@').and_then(|scoped| scoped.split_once('/')).map_or([name; 2], <[_; 2]>::from);
    parts.iter().all(|part| is_segment(part, "-._~") && *part != "node_modules")
}

fn is_segment(text: &str, others: &str) -> bool {
    !text.is_empty() && !text.starts_with('.') && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}
