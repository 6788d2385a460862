//! `packages.apt`.

use std::{collections::BTreeSet, path::Path};

use crate::{
    Result,
    change::Fix,
    check::{
        CheckId, Context, Finding, Probe,
        apt::{
            as_root, database,
            install::{AptInstall, Pinned},
        },
    },
    host::apt::dpkg::Installed,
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
    let declared = &cx.profile.packages.apt;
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
    let is_missing = |name: &&String| installed.version(name).or_else(|| installed.provider(name)).is_none();
    let missing: BTreeSet<_> = declared.iter().filter(is_missing).collect();

    let mendable = |drifts: &[VersionMismatch]| -> BTreeSet<_> {
        drifts.iter().filter(|drift| !drift.unserved).map(|drift| drift.name.clone()).collect()
    };
    // A dependency that has moved is most often a security update, which only a throwaway machine should lose unasked.
    let exact = cx.options.disposable || cx.options.locked;
    let install = |with_dependencies: bool| {
        let packages = missing.iter().copied().cloned().chain(mendable(&drifts)).collect();
        let dependencies = if with_dependencies { mendable(&dependencies) } else { BTreeSet::new() };
        permitted(cx, AptInstall { cx, pinned: pinned.clone(), packages, dependencies }.into_fix())
    };
    let fix = std::cell::LazyCell::new(|| install(exact));

    let judge = |name: &String| match (drifts.iter().find(|drift| drift.name == name), installed.version(name)) {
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
    let mut findings: Vec<_> = declared.iter().map(|name| (name.as_str(), judge(name))).collect();
    if !dependencies.is_empty() {
        let fix = match mendable(&dependencies).is_empty() {
            true => Fix::advice(RELOCK),
            false if cx.options.locked => install(true),
            false => install(true).disposable(),
        };
        findings.push(("apt dependencies", judge_dependencies(&dependencies, cx.options.locked).fix(fix)));
    }
    let probe = |(name, finding)| Probe::judged(name, finding).explained_by_any(CheckId::APT_READY);
    Ok(findings.into_iter().map(probe).collect())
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

fn permitted(cx: &Context, fix: Fix) -> Fix {
    match cx.own_env.which("apt-get", Path::new("/")) {
        Some(_) => as_root(cx.if_online(fix)),
        None => Fix::advice(format!("{}; `apt-get` is not on PATH", fix.summary)),
    }
}
