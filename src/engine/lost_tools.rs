//! Sees to it that a rollback does not switch to tools which are missing or altered, or else says so.

use std::{collections::BTreeMap, path::Path};

use crate::{
    Error, Result,
    agent::Launch,
    change::Draft,
    check::{CheckId, CheckOptions, Finding},
    host::{Env, fs, manifest::Compare},
    profile::Resolved,
    store::{BuildOptions, Environment, Store, Toolset},
};

/// Builds or repairs each lost environment that the draft switches to. `profile` is the one that comes back with it.
/// Returns a failure for each that this profile cannot bring back, since it does not pin it.
pub fn rebuild(draft: &Draft, profile: Option<&Resolved>, options: &CheckOptions) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (link, target) in draft.links() {
        let Some(environment) = Store::of_link(link).and_then(|store| Environment::linked(&store, target)) else {
            continue;
        };
        if environment.drift(Compare::Metadata)?.is_empty() {
            continue;
        }
        let built = profile.map_or(Ok(false), |profile| build(&environment, link, profile, options));
        let failed = |error: Error| {
            let advice = error.hint.as_ref().map(|hint| format!("{hint}\n")).unwrap_or_default();
            error
                .at("the tools to go back to are no longer whole in the store, and cannot be built")
                .hint(advice + "nothing was changed; try again, or go back to another generation")
        };
        if !built.map_err(failed)? {
            let dir = environment.dir();
            let message = format!("The tools of that generation are no longer whole in {}.", dir.display());
            let finding = Finding::fail(message).advice("build them again with `preflight apply`");
            findings.push(finding.of(CheckId::TOOL, link.display()));
        }
    }
    Ok(findings)
}

/// Returns false if the profile's tools are not known to be those of `environment`.
fn build(environment: &Environment, link: &Path, resolved: &Resolved, options: &CheckOptions) -> Result<bool> {
    let (own, profile) = (Env::current(), &resolved.profile);
    let user = link.file_name().unwrap_or_default().to_string_lossy();
    let Some(toolset) = Toolset::of(profile, resolved.pins.as_ref(), &own, &user)? else { return Ok(false) };
    let is_same = toolset.environment().is_some_and(|known| known.id == environment.id);
    if !is_same || fs::real_path(&toolset.store.root)? != environment.store.root {
        return Ok(false);
    }
    let launch = Launch::new(profile, &own, BTreeMap::new())?;
    let env = profile.fetching_env(&own).out_of_reach_of(&launch.actor);
    toolset.build(env, BuildOptions { offline: options.offline, ..BuildOptions::default() })?;
    Ok(true)
}
