//! `packages.apt` and `[packages.deb]`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use super::source::after_sources;
use crate::{
    Result,
    change::Fix,
    check::{
        CheckId, Context, Finding, Probe, Status,
        apt::{
            as_root, database, inputs,
            install::{AptInstall, Pinned},
        },
    },
    host::{
        apt::{config, deb::InstalledDebs, dpkg::Installed, verify::Verifier},
        parallel,
    },
    text,
};

/// A package that is installed at another version than its pin.
struct VersionMismatch<'a> {
    name: &'a String,
    found: &'a str,
    pinned: &'a str,
    /// An earlier apply could not get the pinned version. `--locked` tries again.
    unserved: bool,
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let mut declared = cx.profile.packages.for_apt();
    if !config::has_authorities() && database(cx)?.is_some() && inputs::has_https_source(cx)? {
        declared.insert(config::AUTHORITIES_PACKAGE.into());
    }
    if declared.is_empty() {
        return Ok(Vec::new());
    }
    let Some(database) = database(cx)? else {
        let finding = Finding::fail("This machine has no dpkg.").advice("name what the run needs under [programs]");
        return Ok(vec![Probe::judged("apt", finding)]);
    };
    let installed = database.installed();
    let pinned = Pinned::for_host(cx, &installed)?;
    let (drifts, dependencies): (Vec<_>, Vec<_>) =
        drifts(cx, &installed, &pinned).into_iter().partition(|drift| declared.contains(drift.name));
    let missing: BTreeSet<_> = declared.iter().filter(|name| provider(cx, &installed, name).is_none()).collect();
    let mut faults = of_deb_files(cx, &installed)?;
    if cx.options.verify {
        let mut intact: Vec<_> = declared.iter().filter(|name| !faults.contains_key(*name)).collect();
        intact.retain(|name| !drifts.iter().any(|drift| drift.name == *name && !drift.unserved));
        faults.extend(of_installed_files(cx, &installed, &intact)?);
    }
    let is_curable = |finding: &Finding| finding.status == Status::Fail && finding.fix.is_none();
    let curable = faults.iter().filter(|(_, finding)| is_curable(finding));
    let again: BTreeSet<_> =
        curable.filter_map(|(name, _)| provider(cx, &installed, name)).map(str::to_owned).collect();

    let mendable = |drifts: &[VersionMismatch]| -> BTreeSet<_> {
        drifts.iter().filter(|drift| !drift.unserved).map(|drift| drift.name.clone()).collect()
    };
    // A dependency that has moved is most often a security update, which only a throwaway machine should lose unasked.
    let exact = cx.options.disposable || cx.options.locked;
    let install = |with_dependencies: bool| {
        let absent = missing.iter().copied().filter(|name| !faults.contains_key(*name));
        let packages = absent.chain(&again).cloned().chain(mendable(&drifts)).collect();
        let dependencies = if with_dependencies { mendable(&dependencies) } else { BTreeSet::new() };
        permitted(
            cx,
            AptInstall { cx, pinned: pinned.clone(), packages, dependencies, again: again.clone() }.into_fix(),
        )
    };
    let fix = std::cell::LazyCell::new(|| install(exact));

    let judge_version = |name: &String| match (drifts.iter().find(|drift| drift.name == name), installed.version(name))
    {
        (Some(VersionMismatch { found, pinned, unserved: true, .. }), _) => {
            Finding::warn(format!("It is version {found}: apt could not install {pinned}, which the lock pins."))
                .advice(RELOCK)
        }
        (Some(VersionMismatch { found, pinned, .. }), _) => {
            Finding::fail(format!("It is version {found}, and the lock pins {pinned}.")).fix(fix.clone())
        }
        (None, Some(version)) => Finding::pass(format!("Version {version} is installed.")),
        (None, None) if missing.contains(name) => Finding::fail("It is not installed.").fix(fix.clone()),
        (None, None) => Finding::pass(format!("{} provides it.", installed.provider(name).unwrap_or_default())),
    };
    let judge = |name: &String| match faults.get(name) {
        Some(fault) if is_curable(fault) => fault.clone().fix(fix.clone()),
        Some(fault) => fault.clone(),
        None => judge_version(name),
    };
    let mut findings: Vec<_> = declared.iter().map(|name| (name.as_str(), judge(name))).collect();
    if !dependencies.is_empty() {
        let fix = match mendable(&dependencies).is_empty() {
            true => Fix::advice(RELOCK),
            false if cx.options.locked => install(true),
            false => install(true).disposable(),
        };
        findings.push(("apt dependencies", judge_dependencies(&dependencies, cx.options.locked).fix(fix)));
    }
    let probe = |(name, finding)| after_sources(cx, Probe::judged(name, finding).explained_by_any(CheckId::APT_READY));
    Ok(findings.into_iter().map(probe).collect())
}

/// The installed package that a declared name stands for. No other will do for one that comes as a file.
fn provider<'a>(cx: &Context, installed: &Installed<'a>, name: &'a str) -> Option<&'a str> {
    match installed.version(name) {
        Some(_) => Some(name),
        None if cx.profile.packages.deb.contains_key(name) => None,
        None => installed.provider(name),
    }
}

/// A failure for each package under `[packages.deb]` whose file is not known, or is not the one that was installed.
fn of_deb_files(cx: &Context, installed: &Installed) -> Result<BTreeMap<String, Finding>> {
    let mut faults = BTreeMap::new();
    if cx.profile.packages.deb.is_empty() {
        return Ok(faults);
    }
    let record = InstalledDebs::read(&cx.own_env)?;
    for (name, deb) in &cx.profile.packages.deb {
        let known = record.packages.get(name);
        let fault = match (inputs::deb_sha256(cx, deb), installed.version(name)) {
            (Err(error), _) => Finding::of_error(Status::Fail, error),
            (Ok(_), None) => continue,
            (Ok(sha256), Some(version)) if known.is_some_and(|it| it.sha256 == sha256 && it.version == version) => {
                continue;
            }
            (Ok(_), Some(version)) => {
                Finding::fail(format!("Version {version} is installed, and not from the declared file."))
            }
        };
        faults.insert(name.clone(), fault);
    }
    Ok(faults)
}

/// A finding for each of these packages that is installed, and whose files dpkg does not find intact.
fn of_installed_files(cx: &Context, installed: &Installed, names: &[&String]) -> Result<Vec<(String, Finding)>> {
    let verifier = Verifier::new(&cx.own_env, cx.profile.files.keys().map(|path| cx.launch.user.expand(path)))?;
    let verify = |name: &&String| {
        let finding = match verifier.altered(&installed.full_name(provider(cx, installed, name)?)?) {
            Ok(paths) if paths.is_empty() => return None,
            Ok(paths) => {
                let paths: Vec<_> = paths.iter().map(|path| path.display()).collect();
                Finding::fail(format!("Something has removed or altered {}.", text::some_of(&paths, 3)))
            }
            Err(error) => Finding::of_error(Status::Unknown, error),
        };
        Some((name.to_string(), finding))
    };
    Ok(parallel::map(names, parallel::cores(), verify).into_iter().flatten().collect())
}

const RELOCK: &str =
    "run `preflight lock --update`, or name a mirror in packages.snapshot; `apply --locked` says what is in the way";

fn drifts<'a>(cx: &Context, installed: &Installed<'a>, pinned: &'a Pinned) -> Vec<VersionMismatch<'a>> {
    let unserved = std::cell::LazyCell::new(|| pinned.unserved(cx));
    let drift = |(name, pinned): (&'a String, &'a String)| {
        let found = installed.version(name).filter(|found| found != pinned)?;
        Some(VersionMismatch {
            name,
            found,
            pinned,
            unserved: !cx.options.locked && unserved.get(name) == Some(pinned),
        })
    };
    pinned.versions.iter().filter_map(drift).collect()
}

fn judge_dependencies(drifts: &[VersionMismatch], locked: bool) -> Finding {
    let describe =
        |VersionMismatch { name, found, pinned, .. }: &VersionMismatch| format!("{name} ({found}, not {pinned})");
    let drifts: Vec<_> = drifts.iter().map(describe).collect();
    Finding::fail_if(locked, format!("This machine differs from the lock in {}.", text::some_of(&drifts, 5)))
}

pub(super) fn permitted(cx: &Context, fix: Fix) -> Fix {
    match cx.own_env.which("apt-get", Path::new("/")) {
        Some(_) => as_root(cx.if_online(fix)),
        None => Fix::advice(format!("{}; `apt-get` is not on PATH", fix.summary)),
    }
}
