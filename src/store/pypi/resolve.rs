//! Chooses a Python and the wheels for each program.

use std::{collections::BTreeMap, io};

use itertools::Itertools;
use pep440_rs::{Version, VersionSpecifiers};
use sha2::{Digest, Sha256};

use super::{
    index::Indexes,
    settings::Settings,
    uv::{Resolution, Uv},
};
use crate::{
    Result, bail,
    error::ErrorContext,
    host::download::MAX_SIZE,
    profile::{Closure, CondaPins, PYTHON_PACKAGE, Platform, PypiEnvironment, WheelName, pypi_project, pypi_version},
    store::{Builder, conda},
};

/// The versions of Python to try, in turn.
const PYTHONS: [&str; 6] = ["3.13", "3.12", "3.14", "3.11", "3.10", "3.15"];

/// Pins each of `declared`. `conda` is the new closure's, and the pins in `kept` stay as far as they still fit.
pub fn resolve(
    builder: &Builder,
    declared: &BTreeMap<String, String>,
    platform: Platform,
    conda: &CondaPins,
    kept: &Closure,
) -> Result<BTreeMap<String, PypiEnvironment>> {
    let has_same_python = conda.declared.get(PYTHON_PACKAGE) == kept.conda.declared.get(PYTHON_PACKAGE);
    let mut pinned = kept.pypi.clone();
    pinned.retain(|name, pins| has_same_python && declared.get(name) == Some(&pins.range));
    for (name, range) in declared {
        if pinned.contains_key(name) {
            continue;
        }
        // Its extras may be what has changed.
        let same_project = || kept.pypi.iter().find(|(other, _)| pypi_project(other) == pypi_project(name));
        let earlier = kept.pypi.get(name).or_else(|| Some(same_project()?.1));
        let pythons = earlier.into_iter().chain(pinned.values()).map(|pins| &pins.python).collect();
        let pins = Resolver { builder, platform, conda, earlier, pythons }.resolve(name, range);
        pinned.insert(name.clone(), pins.map_err(|error| error.at(name))?);
    }
    Ok(pinned)
}

struct Resolver<'a> {
    builder: &'a Builder,
    platform: Platform,
    conda: &'a CondaPins,
    /// The program's pins for another range.
    earlier: Option<&'a PypiEnvironment>,
    /// The Pythons that are pinned already, and so can be shared.
    pythons: Vec<&'a CondaPins>,
}

impl Resolver<'_> {
    fn resolve(&self, name: &str, range: &str) -> Result<PypiEnvironment> {
        let (project, allowed) = (pypi_project(name), pypi_version(range)?);
        let first = self.declared_python().or_else(|| self.earlier?.python.python_minor());
        let first = first.unwrap_or_else(|| PYTHONS[0].into());
        self.builder.go_online("PyPI")?;
        let settings = Settings::read(&self.builder.env)?;
        let usual = self.python(&first)?;
        let uv = Uv::new(self.builder, &settings, &usual)?;
        let indexes = Indexes::new(self.builder, &settings, &usual)?;

        let mut minors = [first.as_str()].into_iter().chain(PYTHONS).unique().collect_vec();
        if let Some(demand) = self.requires_python(&indexes, &project, &allowed) {
            // Any recent release of that Python stands for it.
            let suits = |minor: &&str| format!("{minor}.99").parse().is_ok_and(|version| demand.contains(&version));
            if minors.iter().any(suits) {
                minors.retain(suits);
            }
        }
        let preferred = self.earlier.map(|pins| pins.packages.clone()).unwrap_or_default();
        let mut failures = Vec::new();
        for minor in minors {
            let python = match self.python(minor) {
                Ok(python) => python,
                Err(error) => {
                    failures.push(error);
                    continue;
                }
            };
            let version = &python.packages[PYTHON_PACKAGE].version;
            match uv.resolve(&format!("{name} {allowed}"), self.platform, version, &preferred)? {
                Resolution::Impossible(error) => failures.push(error),
                Resolution::Found(mut packages) => {
                    for pin in packages.values_mut().filter(|pin| pin.sha256.is_empty()) {
                        pin.sha256 = hash_of(&indexes, &pin.file).map_err(|error| error.at(&pin.file))?;
                    }
                    let Some(own) = packages.get(&project) else { bail!("uv's answer leaves it out") };
                    return Ok(PypiEnvironment { range: range.into(), version: own.version.clone(), python, packages });
                }
            }
        }
        Err(failures.swap_remove(0))
    }

    /// The minor version that `tools.conda.python` stands for.
    fn declared_python(&self) -> Option<String> {
        self.conda.declared.get(PYTHON_PACKAGE).and(self.conda.python_minor())
    }

    fn python(&self, minor: &str) -> Result<CondaPins> {
        let shared = self.pythons.iter().find(|pins| pins.python_minor().as_deref() == Some(minor));
        let like = match shared {
            Some(shared) if self.declared_python().as_deref() != Some(minor) => shared,
            _ => self.conda,
        };
        conda::resolve(self.builder, &BTreeMap::from([(PYTHON_PACKAGE.into(), minor.into())]), self.platform, like)
    }

    /// What the release that is wanted asks of Python. Left to itself, uv would ignore an upper bound, and meet a lower
    /// one by going back to an old release.
    fn requires_python(
        &self,
        indexes: &Indexes,
        project: &str,
        allowed: &VersionSpecifiers,
    ) -> Option<VersionSpecifiers> {
        let earlier: Option<Version> = self.earlier.and_then(|pins| pins.version.parse().ok());
        let releases = indexes.links(project).into_iter().filter_map(|link| {
            let version = WheelName::parse(&link.file)?.version;
            allowed.contains(&version).then_some((version, link))
        });
        let (_, wanted) = releases.max_by_key(|(version, link)| {
            (earlier.as_ref() == Some(version), !link.is_yanked, !version.any_prerelease(), version.clone())
        })?;
        wanted.requires_python?.parse().ok()
    }
}

/// For an index that tells no hashes.
fn hash_of(indexes: &Indexes, file: &str) -> Result<String> {
    indexes.locate(file)?.read(|body| {
        let mut hasher = digest_io::IoWrapper(Sha256::new());
        io::copy(&mut io::Read::take(body, MAX_SIZE), &mut hasher).context(|| "cannot read it to its end")?;
        Ok(hex::encode(hasher.0.finalize()))
    })
}
