//! `[tools]`: programs that go into the store.

use std::collections::{BTreeMap, BTreeSet};

use derive_more::Display;
use itertools::Itertools;
use pep440_rs::VersionSpecifiers;
use rattler_conda_types::{ParseStrictness, VersionSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Profile, provision::is_word};
use crate::{Error, Result, bail, error::ErrorContext};

/// Programs that go into the store, which needs no root.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tools {
    /// Packages from conda-forge, each with a version such as "22", ">=1.7" or "*".
    pub conda: BTreeMap<String, String>,
    /// Packages from npm, each with a version range or a tag. The store's node runs them.
    pub npm: BTreeMap<String, String>,
    /// Programs from PyPI, each with a version such as "2", ">=2.1" or "*", and an environment of its own.
    pub pypi: BTreeMap<String, String>,
    /// What `lock` pins for. Default: this machine's platform, or those of the hosts in -H.
    pub platforms: BTreeSet<Platform>,
}

/// A kind of machine, by conda's name for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display)]
pub enum Platform {
    #[serde(rename = "linux-64")]
    #[display("linux-64")]
    X86_64,
    #[serde(rename = "linux-aarch64")]
    #[display("linux-aarch64")]
    Aarch64,
}

impl Platform {
    pub fn current() -> Result<Self> {
        match std::env::consts::ARCH {
            "x86_64" => Ok(Self::X86_64),
            "aarch64" => Ok(Self::Aarch64),
            other => Err(Error::new(format!("the store has no tools for {other}")).hint("use [packages]")),
        }
    }
}

/// The conda package that runs those from npm.
pub const NODE_PACKAGE: &str = "nodejs";

/// The variable that names the environment of a run or a shell. Start-up files prefer it to the tools in force.
pub const TOOLS_VARIABLE: &str = "PREFLIGHT_TOOLS";

/// Ubuntu's AppArmor lets only the system's copy of this package make namespaces.
const BWRAP_PACKAGE: &str = "bubblewrap";

/// The conda package that runs those from PyPI.
pub const PYTHON_PACKAGE: &str = "python";

impl Tools {
    pub fn is_empty(&self) -> bool {
        self.conda.is_empty() && self.npm.is_empty() && self.pypi.is_empty()
    }

    /// Each package's name and requirement, with the name of its table.
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, &String, &String)> {
        let tables = [("conda", &self.conda), ("npm", &self.npm), ("pypi", &self.pypi)];
        tables.into_iter().flat_map(|(table, entries)| entries.iter().map(move |(name, range)| (table, name, range)))
    }
}

impl Profile {
    /// What the store is to hold: `[tools]`, with a node for npm's packages, and without those that `packages.npm`
    /// installs in its own way. apt's bubblewrap replaces conda's too.
    pub fn store_tools(&self) -> Tools {
        let mut tools = self.tools.clone();
        if !tools.npm.is_empty() {
            tools.conda.entry(NODE_PACKAGE.into()).or_insert_with(|| "*".into());
        }
        tools.npm.retain(|name, _| !self.packages.npm.contains_key(name));
        if self.packages.apt.contains(BWRAP_PACKAGE) {
            tools.conda.remove(BWRAP_PACKAGE);
        }
        tools
    }
}

/// Reads a conda package's version. A bare `22` means any 22.x, as it does to npm.
pub fn conda_version(requirement: &str) -> Result<VersionSpec> {
    let spelt = match requirement.trim() {
        "latest" => "*".into(),
        bare if is_word(bare, "._") && bare.starts_with(|c: char| c.is_ascii_digit()) => format!("{bare}.*"),
        other if other.starts_with(|c: char| c.is_ascii_digit() || "<>=!~*(".contains(c)) => other.into(),
        _ => {
            return Err(Error::new(format!("`{requirement}` is not a version"))
                .hint(r#"write it as "22", "22.12.0", ">=20,<23" or "*""#));
        }
    };
    VersionSpec::from_str(&spelt, ParseStrictness::Lenient).context(|| format!("`{requirement}` is not a version"))
}

pub(super) fn conda_package(name: &str, requirement: &str) -> Result<()> {
    if !is_word(name.trim_start_matches('_'), "-._") || name.contains(|c: char| c.is_ascii_uppercase()) {
        bail!("`{name}` cannot be a conda package's name");
    }
    conda_version(requirement).map(drop)
}

/// The normalised name of the project in a name or a requirement, such as `a-b` in `A_b[extra] >=1`.
pub fn pypi_project(name: &str) -> String {
    let name = name.split(['[', ' ']).next().unwrap_or_default().to_ascii_lowercase();
    name.split(['-', '_', '.']).filter(|word| !word.is_empty()).join("-")
}

/// Reads a PyPI package's version. A bare `2` or `2.1` means any release that starts so, and `2.1.3` that one.
pub fn pypi_version(requirement: &str) -> Result<VersionSpecifiers> {
    let is_prefix = |bare: &str| bare.split('.').count() < 3 && bare.chars().all(|c| c.is_ascii_digit() || c == '.');
    let spelt = match requirement.trim() {
        "*" | "latest" => return Ok(VersionSpecifiers::empty()),
        bare if is_prefix(bare) => format!("=={bare}.*"),
        bare if bare.starts_with(|c: char| c.is_ascii_digit()) => format!("=={bare}"),
        other => other.into(),
    };
    spelt.parse().map_err(|_| {
        Error::new(format!("`{requirement}` is not a version")).hint(r#"write it as "2", "2.1.3", ">=2.1,<3" or "*""#)
    })
}

pub(super) fn pypi_package(name: &str, requirement: &str) -> Result<()> {
    let is_name = |word: &str| is_word(word, "-._") && word.ends_with(|c: char| c.is_ascii_alphanumeric());
    let is_valid = match name.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
        Some((project, extras)) => is_name(project) && extras.split(',').all(|extra| is_name(extra.trim_matches(' '))),
        None => is_name(name),
    };
    // uv takes the name of an archive for a path.
    let endings = ["whl", "zip", "tar", "tgz", "tbz", "txz", "tlz", "gz", "bz2", "xz", "lz", "lzma", "zst"];
    let ending = name.split('[').next().and_then(|project| project.rsplit_once('.'));
    if !is_valid || ending.is_some_and(|(_, ending)| endings.contains(&ending)) {
        bail!("`{name}` cannot be a PyPI package's name");
    }
    pypi_version(requirement).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_pypi_version_is_a_prefix_until_it_has_three_parts() {
        for (requirement, spelt) in [
            ("2", "==2.*"),
            ("2.1", "==2.1.*"),
            ("2.1.3", "==2.1.3"),
            ("2.0rc1", "==2.0rc1"),
            ("~=2.1", "~=2.1"),
            ("*", ""),
        ] {
            assert_eq!(pypi_version(requirement).unwrap().to_string(), spelt);
        }
    }

    #[test]
    fn a_bare_conda_version_is_a_prefix() {
        for (requirement, version, allowed) in [
            ("22", "22.12.0", true),
            ("22", "220.1", false),
            ("1.26", "1.26.3", true),
            ("1.26", "1.27.0", false),
            ("==1.7", "1.7.1", false),
            (">=20,<23", "22.1", true),
            ("latest", "1", true),
        ] {
            let matches = conda_version(requirement).unwrap().matches(&version.parse().unwrap());
            assert_eq!(matches, allowed, "{version} in {requirement}");
        }
        for requirement in ["", "^22", "newest", ">=", "1 2 3"] {
            assert!(conda_version(requirement).is_err(), "{requirement}");
        }
    }
}
