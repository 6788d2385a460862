//! `[tools]`: they are in the store, unaltered, and in force.

mod path;
mod shells;
mod updates;

use std::path::Path;

use itertools::Itertools;

use crate::{
    Result,
    change::{Edit, Fix, Stage},
    check::{Context, Finding, Probe, Status},
    host::{Rights, fs, manifest::Compare},
    profile::{Closure, Declaration},
    store::{BuildOptions, Environment, Store, Toolset},
    text,
};

/// The subject of the finding about the store.
pub const STORE: &str = "store";

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let Some(toolset) = cx.launch.toolset.as_deref() else { return Ok(Vec::new()) };
    let switch = toolset.environment().map(|environment| {
        let edit = Edit::link(&toolset.link(), &Store::link_target(&environment.id));
        Edit { rights: Rights::Caller, ..edit }
    });
    let declared = switch.clone();
    let store = Probe::new(STORE, move || observe(cx, toolset, switch)).declares(Declaration::Tools, &declared);
    let mut probes = vec![store];
    // What is amiss with the list of contents is for the probe of the store to report.
    if let Some(environment) = &cx.launch.tools
        && let Ok(Some(contents)) = environment.contents()
        && cx.launch.user_exists
    {
        probes.push(cx.as_user(|| shells::probe(cx, toolset, environment, &contents)));
        probes.extend(updates::probes(cx, &contents));
        probes.push(path::probe(cx, toolset, environment, contents));
    }
    Ok(probes)
}

fn observe(cx: &'static Context, toolset: &'static Toolset, switch: Option<Edit>) -> Result<Finding> {
    let built = match (&toolset.closure, toolset.environment(), switch) {
        (Some(closure), Some(environment), Some(switch)) if fs::exists(&environment.dir())? => {
            Some((closure, environment, switch))
        }
        _ => None,
    };
    let Some((closure, environment, switch)) = built else {
        if let Err(error) = toolset.require_libc(&cx.own_env) {
            // The fix would fail for this very reason, and so stop the apply before its first change.
            return Ok(Finding::of_error(Status::Fail, error).fix(build(cx, toolset, "build")));
        }
        return Ok(Finding::fail("The profile's tools are not in the store.").fix(build(cx, toolset, "build")));
    };
    let seen = serde_json::json!({ "environment": environment.id, "path": environment.dir() });
    let drift = environment.drift(if cx.options.verify { Compare::Contents } else { Compare::Metadata })?;
    if !drift.is_empty() {
        let files = drift.iter().map(|(path, drift)| format!("{} ({drift})", cx.show(path))).collect_vec();
        let message = format!("The tools have changed since they were built: {}.", text::some_of(&files, 3));
        let fix = match toolset.store == Store::own(&cx.own_env) {
            true => build(cx, toolset, "repair"),
            false => Fix::advice("apply as root, whose store this is"),
        };
        return Ok(Finding::fail(message).fix(fix).seen(seen));
    }
    let tools = names(toolset, Some(closure));
    if cx.options.run_provides_env || cx.is_met(&switch)? {
        return Ok(Finding::pass(format!("{tools} are in {}.", cx.show(&environment.bin()))).seen(seen));
    }
    let message = match Environment::current(&toolset.store, &cx.launch.user.name) {
        Some(_) => "The profile's tools are in the store, and others are in force.",
        None => "The profile's tools are in the store, and not in force.",
    };
    Ok(Finding::fail(message).fix(Fix::safe(format!("switch to {tools}"), [switch])).seen(seen))
}

/// The declared packages, each with its pinned version or else its requirement.
fn names(toolset: &Toolset, closure: Option<&Closure>) -> String {
    let named = toolset.tools.entries().map(|(table, name, requirement)| {
        match closure.and_then(|closure| closure.version(table, name)).unwrap_or(requirement) {
            "*" | "latest" => name.clone(),
            version => format!("{name} {version}"),
        }
    });
    text::some_of(&named.collect_vec(), 12)
}

fn build(cx: &'static Context, toolset: &'static Toolset, verb: &str) -> Fix {
    let summary = format!("{verb} {} in {}", names(toolset, toolset.closure.as_ref()), cx.show(&toolset.store.root));
    let options = BuildOptions { offline: cx.options.offline, verify: cx.options.verify };
    let stage = if awaits_route(cx) { Stage::Files } else { Stage::Store };
    Fix::perform(summary, stage, Rights::Caller, move || toolset.build(cx.fetching_env(), options).map(drop))
}

/// Whether the profile's own `[files]` may say how to reach the mirrors, and so must be written first.
fn awaits_route(cx: &Context) -> bool {
    let is_of_route = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        ["condarc", "mambarc", "npmrc", "uv.toml", "pip.conf", ".crt", ".pem"].iter().any(|end| name.ends_with(end))
    };
    let is_to_be_written = |path: &Path, file: &crate::profile::File| {
        let found = fs::read(&cx.launch.user.expand(path)).ok().flatten();
        found.is_none_or(|found| file.content.as_ref().is_some_and(|content| *content.bytes != *found))
    };
    cx.profile.files.iter().any(|(path, file)| is_of_route(path) && is_to_be_written(path, file))
}
