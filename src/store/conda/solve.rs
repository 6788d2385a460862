//! Chooses the conda packages that satisfy a profile.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use rattler_conda_types::{GenericVirtualPackage, MatchSpec, PackageName, ParseStrictness, RepoDataRecord};
use rattler_solve::{SolveError, SolverImpl, SolverTask, resolvo};

use super::index::Index;
use crate::{
    Error, Result,
    error::ErrorContext,
    host::parallel,
    profile::{CondaPin, CondaPins, Platform, conda_version},
    store::Builder,
    text,
};

const TIMEOUT: Duration = Duration::from_secs(120);

/// The versions of glibc to solve for, in turn, so that a lock suits as many machines as it can. The first is that of
/// Debian 10 and RHEL 8, and the second that of RHEL 9.
const GLIBC_VERSIONS: [&str; 3] = ["2.28", "2.34", "2.99"];

/// Pins `declared` and all that it depends on. The packages in `kept` stay, as far as they still fit.
pub fn resolve(
    builder: &Builder,
    declared: &BTreeMap<String, String>,
    platform: Platform,
    kept: &CondaPins,
) -> Result<CondaPins> {
    if declared.is_empty() {
        return Ok(CondaPins::default());
    } else if kept.declared == *declared && kept.packages.values().all(|pin| is_for(pin, platform)) {
        return Ok(kept.clone());
    }
    let indexes = parallel::map(&[platform.to_string(), "noarch".into()], 2, |subdir| Index::of(builder, subdir));
    let indexes: Vec<_> = indexes.into_iter().collect::<Result<_>>()?;
    let records = candidates(&indexes, declared, platform)?;
    let is_kept = |record: &&RepoDataRecord| {
        kept.packages.get(record.package_record.name.as_normalized()).is_some_and(|pin| pin.file == file_of(record))
    };
    let mut specs = Vec::new();
    for (name, requirement) in declared {
        let name = PackageName::new_unchecked(name).into();
        specs.push(MatchSpec { name, version: Some(conda_version(requirement)?), ..MatchSpec::default() });
    }
    let solve = |glibc| {
        resolvo::Solver.solve(SolverTask {
            specs: specs.clone(),
            constraints: constraints(declared),
            locked_packages: records.iter().filter(is_kept).collect(),
            virtual_packages: machine(glibc),
            timeout: Some(TIMEOUT),
            ..SolverTask::from_iter([&records])
        })
    };
    let mut solution = solve(GLIBC_VERSIONS[0]);
    for glibc in &GLIBC_VERSIONS[1..] {
        if matches!(solution, Err(SolveError::Unsolvable(_))) {
            solution = solve(glibc);
        }
    }
    let chosen = match solution {
        Ok(solution) => solution.records,
        Err(SolveError::Unsolvable(reasons)) => {
            let reasons = reasons.join("\n");
            let message =
                format!("conda-forge has no versions for {platform} that fit together:\n{}", reasons.trim_end());
            return Err(Error::new(text::shorten(&message, 4000)).hint("loosen a version under tools.conda"));
        }
        Err(other) => return Err(other).context(|| "cannot choose the conda packages"),
    };
    let packages = chosen.iter().map(|record| (record.package_record.name.as_normalized().to_owned(), pin_of(record)));
    Ok(CondaPins { declared: declared.clone(), packages: packages.collect() })
}

/// Go's usual build wants conda's own C compiler, which it does not bring, and then cannot build even `net`.
fn constraints(declared: &BTreeMap<String, String>) -> Vec<MatchSpec> {
    if !declared.contains_key("go") || declared.contains_key("go-cgo") {
        return Vec::new();
    }
    vec![MatchSpec::from_str("_go_select * nocgo", ParseStrictness::Lenient).expect("it is a spec")]
}

fn is_for(pin: &CondaPin, platform: Platform) -> bool {
    pin.file.starts_with("noarch/") || pin.file.starts_with(&format!("{platform}/"))
}

/// Every build of the declared packages that has a fitting version, and every build of all that those may depend on.
fn candidates(
    indexes: &[Arc<Index>],
    declared: &BTreeMap<String, String>,
    platform: Platform,
) -> Result<Vec<RepoDataRecord>> {
    let mut seen: BTreeSet<_> = declared.keys().cloned().collect();
    let mut pending = Vec::from_iter(seen.clone());
    let mut candidates = Vec::new();
    while let Some(name) = pending.pop() {
        let mut records = Vec::new();
        for index in indexes {
            records.extend(index.records(&name)?);
        }
        if let Some(requirement) = declared.get(&name) {
            records = fitting(records, &name, requirement, indexes, platform)?;
        }
        for dependency in records.iter().flat_map(|record| &record.package_record.depends) {
            let name = dependency_name(dependency);
            if !seen.contains(name) {
                seen.insert(name.into());
                pending.push(name.into());
            }
        }
        candidates.extend(records);
    }
    Ok(candidates)
}

/// The builds of a declared package that meet its requirement. It is an error if there are none.
fn fitting(
    records: Vec<RepoDataRecord>,
    name: &str,
    requirement: &str,
    indexes: &[Arc<Index>],
    platform: Platform,
) -> Result<Vec<RepoDataRecord>> {
    if records.is_empty() {
        let error = Error::new(format!("conda-forge has no package named `{name}` for {platform}"));
        return Err(match text::nearest(name, indexes.iter().flat_map(|index| index.names())) {
            Some(other) => error.hint(format!("did you mean `{other}`?")),
            None => error,
        });
    }
    let allowed = conda_version(requirement)?;
    let (fitting, others): (Vec<_>, Vec<_>) =
        records.into_iter().partition(|record| allowed.matches(&record.package_record.version));
    if fitting.is_empty() {
        let versions: BTreeSet<_> = others.iter().map(|record| record.package_record.version.version()).collect();
        let newest: Vec<_> = versions.iter().rev().collect();
        return Err(Error::new(format!("conda-forge has no version `{requirement}` of {name} for {platform}"))
            .hint(format!("it has {}", text::some_of(&newest, 8))));
    }
    Ok(fitting)
}

/// The package's name in a dependency such as `libgcc >=14`.
pub fn dependency_name(dependency: &str) -> &str {
    dependency.split([' ', '<', '>', '=', '!', '~', '[', ';']).next().unwrap_or_default()
}

/// The virtual packages of a machine that has nothing special.
fn machine(glibc: &str) -> Vec<GenericVirtualPackage> {
    let package = |(name, version): (&str, &str)| GenericVirtualPackage {
        name: PackageName::new_unchecked(name),
        version: version.parse().expect("it is a version"),
        build_string: "0".parse().expect("it is a build string"),
    };
    [("__unix", "0"), ("__linux", "4.18"), ("__glibc", glibc)].map(package).into()
}

fn file_of(record: &RepoDataRecord) -> String {
    format!("{}/{}", record.package_record.subdir, record.identifier)
}

fn pin_of(record: &RepoDataRecord) -> CondaPin {
    let package = &record.package_record;
    let on_glibc = package.depends.iter().filter(|dependency| dependency_name(dependency) == "__glibc");
    let versions =
        on_glibc.filter_map(|dependency| MatchSpec::from_str(dependency, ParseStrictness::Lenient).ok()?.version);
    CondaPin {
        version: package.version.to_string(),
        file: file_of(record),
        sha256: package.sha256.map(hex::encode).unwrap_or_default(),
        size: package.size.unwrap_or_default(),
        glibc: versions.map(|version| version.to_string()).reduce(|all, next| format!("{all},{next}")),
    }
}
