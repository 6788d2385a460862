//! `preflight lock`

use std::{collections::BTreeSet, path::Path, process::ExitCode};

use similar::TextDiff;

use super::{Options, hosts, print};
use crate::{
    Error, Result,
    change::FileDiff,
    engine::Pin,
    fleet::{self, HostResult, ProfileName, WorkerResponse},
    host::fs,
    profile::{Closure, Lock, Pins, Profile, Resolved},
    report::{Effect, Report},
    store,
    text::{self, count},
};

#[derive(clap::Args)]
pub struct Args {
    /// Move every pin to today's version, or only these: `apt`, a tool, an npm package, a repository's path, or a download's URL
    #[arg(long, value_name = "NAME", num_args = 0..)]
    update: Option<Vec<String>>,
}

impl Args {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        let selection = options.selection();
        let Some(reference) = &selection.reference else {
            return Err(Error::new("`lock` needs a profile").hint("name it, as in: preflight lock -p ./preflight.toml"));
        };
        if options.locked {
            return Err(
                Error::new("--locked forbids what `lock` does").hint("to test the lock: preflight check --locked")
            );
        }
        let resolved = Resolved::load(reference, &selection.vars)?;
        let path = resolved.lock_path();
        let kept = self.pins_to_keep(&resolved.pins.clone().unwrap_or_default(), &resolved.profile)?;
        let here = !options.is_remote();

        let on_hosts = Pin { kept: kept.clone(), apt: true, others: here, host_platforms: BTreeSet::new() };
        let report = hosts::perform(&on_hosts, Effect::Applied, options)?;
        if report.status() != 0 {
            return hosts::print_report(&report, options);
        }
        let mut responses: Vec<_> = report.hosts.into_iter().filter_map(|host| host.response.ok()).collect();
        let mut host_platforms = BTreeSet::new();
        if !here {
            for response in &mut responses {
                host_platforms.extend(std::mem::take(&mut response.detail.tools).into_keys());
            }
            let rest = Pin { kept, apt: false, others: true, host_platforms: host_platforms.clone() };
            responses.push(fleet::local(&options.request()?, &rest)?);
        }
        // Another `lock` may have written since the profile was loaded, so the file is read again under the guard.
        let guard = Lock::guard(&path)?;
        let lock = Lock::read(&path)?;

        let mut pins = Pins::default();
        if let Some(earlier) = lock.profiles.get(&resolved.name)
            && !resolved.profile.packages.for_apt().is_empty()
        {
            // The platforms that were not reached this time keep what they had.
            pins.apt = earlier.apt.clone();
        }
        for WorkerResponse { detail, .. } in responses {
            pins.apt.extend(detail.apt);
            pins.npm.extend(detail.npm);
            pins.repos.extend(detail.repos);
            pins.tools.extend(detail.tools);
            pins.downloads.extend(detail.downloads);
        }

        let name = ProfileName { name: resolved.name.clone(), hash: resolved.hash.clone(), source_changed: false };
        let mut response = WorkerResponse { profile: Some(name), ..WorkerResponse::new(pins.clone()) };
        response.changes.files.extend(write(&path, lock, &resolved.name, &pins)?);
        drop(guard);
        let behind = pins.apt.iter().filter(|(_, pins)| !pins.fit(&resolved.profile));
        response.changes.notes = behind
            .map(|(platform, _)| format!("The pins for {platform} are stale: lock again with such a machine in -H."))
            .collect();
        for platform in host_platforms.iter().filter(|platform| !pins.tools.contains_key(platform)) {
            response.changes.notes.push(format!("tools.platforms leaves out {platform}, which a host in -H has."));
        }
        if pins == Pins::default() {
            response.changes.notes.push("It declares no tool, package or repository to pin.".into());
        }
        let report = Report { hosts: vec![HostResult::local(response)], ..report };
        print(&report.render(options.format, super::width())).map(|()| ExitCode::SUCCESS)
    }

    fn pins_to_keep(&self, old: &Pins, profile: &Profile) -> Result<Pins> {
        let mut kept = old.clone();
        if self.update.as_ref().is_some_and(Vec::is_empty) {
            let tools = old.tools.keys().map(|platform| (*platform, Closure::default())).collect();
            kept = Pins { tools, ..Pins::default() };
        }
        let tools = profile.store_tools();
        for name in self.update.iter().flatten() {
            if name == "apt" {
                kept.apt.clear();
            } else if tools.entries().any(|(_, tool, _)| tool == name) {
                kept.tools.values_mut().for_each(|closure| closure.forget(name));
                kept.npm.remove(name);
            } else if profile.downloads().contains(name.as_str()) {
                kept.downloads.remove(name);
            } else if profile.packages.npm.contains_key(name) || profile.repos.contains_key(Path::new(name)) {
                kept.npm.remove(name);
                kept.repos.remove(Path::new(name));
            } else {
                let repos = profile.repos.keys().map(text::shell_word);
                let names = ["apt".into()]
                    .into_iter()
                    .chain(tools.entries().map(|(_, name, _)| name.clone()))
                    .chain(profile.packages.npm.keys().cloned())
                    .chain(repos)
                    .chain(profile.downloads().into_iter().map(text::shell_word));
                return Err(Error::new(format!("there is nothing named `{name}` to update"))
                    .hint(format!("there are {}", text::list(names))));
            }
        }
        Ok(kept)
    }
}

/// Replaces one profile's part of the lock, and describes that if it changed anything.
fn write(path: &Path, mut lock: Lock, profile: &str, pins: &Pins) -> Result<Option<FileDiff>> {
    let before = lock.encode();
    let earlier = match *pins == Pins::default() {
        true => lock.profiles.remove(profile),
        false => lock.profiles.insert(profile.into(), pins.clone()),
    };
    let after = lock.encode();
    if after == before {
        return Ok(None);
    }
    fs::replace(path, &after, None)?;
    let apt =
        pins.apt.iter().map(|(platform, pins)| format!("{} for {platform}", count(pins.versions.len(), "apt package")));
    let tools = pins.tools.iter().map(|(platform, closure)| {
        let archives = store::all_recipes(closure).iter().map(|recipe| recipe.archives().len()).sum();
        format!("{} of tools for {platform}", count(archives, "archive"))
    });
    let others = [(pins.npm.len(), "npm package"), (pins.repos.len(), "commit"), (pins.downloads.len(), "download")];
    let others = others.into_iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(number, noun));
    let [before, after] = [&before, &after].map(|bytes| String::from_utf8_lossy(bytes));
    let diff = earlier.map(|_| TextDiff::from_lines(&*before, &*after).unified_diff().context_radius(2).to_string());
    let summary = match *pins == Pins::default() {
        true => format!("no longer pins {profile}"),
        false => format!("pins {}", text::list(tools.chain(apt).chain(others))),
    };
    Ok(Some(FileDiff { path: path.into(), summary, diff: diff.unwrap_or_default() }))
}
