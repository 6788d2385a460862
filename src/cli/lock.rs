//! `preflight lock`

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::Path,
    process::ExitCode,
    time::Instant,
};

use itertools::Itertools;
use similar::TextDiff;

use super::{Options, hosts};
use crate::{
    Error, Result,
    change::FileDiff,
    engine::Pin,
    fleet::{self, Fleet, HostResult, LOCAL, ProfileName, Supplied, WorkerRequest, WorkerResponse},
    host::fs,
    profile::{ImportedCommit, Lock, Pins, RepoPin, Resolved},
    report::Effect,
    store,
    text::{self, count},
};

#[derive(clap::Args)]
pub struct Args {
    /// Move every pin, or only these: `apt`, a tool, an npm package, a repository's path, a download's URL, or an import
    #[arg(long, value_name = "NAME", num_args = 0..)]
    update: Option<Vec<String>>,
}

impl Args {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        if options.locked {
            return Err(
                Error::new("--locked forbids what `lock` does").hint("to test the lock: preflight check --locked")
            );
        }
        let started = Instant::now();
        let mut request = options.request()?;
        request.selection.loading.update = self.update.clone();
        let targets = Target::all(request, options)?;
        self.require_known_names(&targets)?;
        // Nothing is written until every host has answered.
        let mut answers = Vec::new();
        for target in &targets {
            answers.push(target.ask(&self.pins_to_keep(target.resolved()), options)?);
        }
        if answers.iter().flatten().any(|host| !host.response.as_ref().is_ok_and(WorkerResponse::is_ready)) {
            let hosts = answers.into_iter().flatten().collect();
            return hosts::print_report(&hosts::new_report(hosts, Effect::Applied, started, options), options);
        }
        let mut results = Vec::new();
        for (target, answers) in targets.iter().zip(answers) {
            let responses = answers.into_iter().filter_map(|host| host.response.ok()).collect();
            let response = target.lock(self.pins_to_keep(target.resolved()), responses)?;
            let host = match targets.len() {
                1 => LOCAL.into(),
                _ => text::some_of(&Vec::from_iter(target.fleet.hosts.iter().map(|(host, _)| &host.destination)), 5),
            };
            results.push(HostResult { host, response: Ok(response) });
        }
        hosts::print_report(&hosts::new_report(results, Effect::Locked, started, options), options)
    }

    /// A bare `--update` and the names of imports have had their effect when the profile was loaded.
    fn pins_to_keep(&self, resolved: &Resolved) -> Pins {
        let mut kept = resolved.pins.clone().unwrap_or_default();
        for name in self.update.iter().flatten() {
            if name == "apt" {
                kept.apt.clear();
            }
            if resolved.profile.store_tools().entries().any(|(_, tool, _)| tool == name) {
                kept.tools.values_mut().for_each(|closure| closure.forget(name));
            }
            kept.npm.remove(name);
            kept.downloads.remove(name);
            kept.repos.remove(Path::new(name));
        }
        kept
    }

    fn require_known_names(&self, targets: &[Target]) -> Result<()> {
        let mut known = vec!["apt".to_owned()];
        for Resolved { profile, commits, for_lock, .. } in targets.iter().map(Target::resolved) {
            known.extend(profile.store_tools().entries().map(|(_, name, _)| name.clone()));
            known.extend(profile.packages.npm.keys().cloned());
            known.extend(profile.repos.keys().map(|path| path.display().to_string()));
            known.extend(profile.downloads().into_iter().map(str::to_owned));
            known.extend(commits.iter().map(|import| &import.url).chain(&for_lock.updated_imports).cloned());
        }
        let is_known = |name: &String| known.iter().any(|known| Path::new(known) == Path::new(name));
        let Some(name) = self.update.iter().flatten().find(|name| !is_known(name)) else { return Ok(()) };
        Err(Error::new(format!("there is nothing named `{name}` to update"))
            .hint(format!("there are {}", text::list(known.iter().unique().map(text::shell_word)))))
    }
}

/// One entry of one lock, and the hosts that it is for.
struct Target {
    /// Each of its requests has a profile, and all have the same things to pin. For this machine, it has no hosts.
    fleet: Fleet,
}

impl Target {
    fn all(mut request: WorkerRequest, options: &Options) -> Result<Vec<Self>> {
        let unnamed = |whom: &str| {
            Error::new(format!("`lock` needs a profile{whom}"))
                .hint("name it, as in: preflight lock -p ./preflight.toml")
        };
        let Some(Fleet { requests, hosts }) = options.hosts.fleet(&request)? else {
            let reference = request.selection.reference.as_ref().ok_or_else(|| unnamed(""))?;
            request.supplied = Some(Supplied::load(reference, &request.selection)?);
            return Ok(vec![Self { fleet: Fleet { requests: vec![request], hosts: Vec::new() } }]);
        };
        let mut targets = Vec::new();
        let mut places = HashMap::new();
        // Where each request is in its target.
        let mut moved = HashMap::new();
        for (host, index) in hosts {
            let Some(Supplied { resolved, .. }) = &requests[index].supplied else {
                return Err(unnamed(&format!(" for {}", host.destination)));
            };
            let place = *places.entry((&resolved.origin, &resolved.for_lock.entry)).or_insert(targets.len());
            if place == targets.len() {
                targets.push(Self { fleet: Fleet { requests: Vec::new(), hosts: Vec::new() } });
            }
            let fleet = &mut targets[place].fleet;
            let index = *moved.entry(index).or_insert_with(|| {
                fleet.requests.push(requests[index].clone());
                fleet.requests.len() - 1
            });
            fleet.hosts.push((host, index));
        }
        Ok(targets)
    }

    fn resolved(&self) -> &Resolved {
        &self.fleet.requests[0].supplied.as_ref().expect("a target has its profile").resolved
    }

    /// Has the hosts pin their part. Where there are none, this machine pins everything.
    fn ask(&self, kept: &Pins, options: &Options) -> Result<Vec<HostResult<Pins>>> {
        let here = self.fleet.hosts.is_empty();
        let task = Pin { kept: kept.clone(), apt: true, others: here, host_platforms: BTreeSet::new() };
        if here {
            return Ok(vec![HostResult::local(fleet::local(&self.fleet.requests[0], &task)?)]);
        }
        fleet::remote(&self.fleet, options.hosts.ssh.clone(), &task)
    }

    /// Pins here what needs no host, and writes the entry.
    fn lock(&self, kept: Pins, mut responses: Vec<WorkerResponse<Pins>>) -> Result<WorkerResponse<Pins>> {
        let resolved = self.resolved();
        let path = resolved.lock_path();
        let mut host_platforms = BTreeSet::new();
        if let Some((host, _)) = self.fleet.hosts.first() {
            for response in &mut responses {
                host_platforms.extend(std::mem::take(&mut response.detail.tools).into_keys());
            }
            let rest = Pin { kept, apt: false, others: true, host_platforms: host_platforms.clone() };
            // The profile's template files may need a host's variables.
            let mut request = self.fleet.requests[0].clone();
            request.selection.vars = host.vars.clone().into_iter().chain(request.selection.vars).collect();
            responses.push(fleet::local(&request, &rest)?);
        }
        // Another `lock` may have written since the profile was loaded, so the file is read again under the guard.
        let guard = Lock::guard(&path)?;
        let lock = Lock::read(&path)?;

        let mut pins = Pins::default();
        if let Some(earlier) = lock.profiles.get(&resolved.for_lock.entry)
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

        pins.imports = import_pins(resolved, &lock);

        let name = ProfileName { name: resolved.name.clone(), hash: resolved.hash.clone(), source_changed: false };
        let mut response = WorkerResponse { profile: Some(name), ..WorkerResponse::new(pins.clone()) };
        response.changes.files.extend(write(&path, lock, resolved, &pins)?);
        drop(guard);
        let behind = pins.apt.iter().filter(|(_, pins)| !pins.fit(&resolved.profile));
        response.changes.notes = behind
            .map(|(platform, _)| format!("The pins for {platform} are stale: lock again with such a machine in -H."))
            .collect();
        for platform in host_platforms.iter().filter(|platform| !pins.tools.contains_key(platform)) {
            response.changes.notes.push(format!("tools.platforms leaves out {platform}, which a host in -H has."));
        }
        if pins == Pins::default() {
            response.changes.notes.push("It declares no tool, package, repository or import to pin.".into());
        }
        Ok(response)
    }
}

/// The commits that the profile was loaded from, and those that other values of its variables may import.
fn import_pins(resolved: &Resolved, lock: &Lock) -> Vec<RepoPin> {
    let earlier = lock.profiles.get(&resolved.name).filter(|_| resolved.for_lock.has_variable_imports);
    let now =
        resolved.commits.iter().cloned().map(|ImportedCommit { url, rev, commit, .. }| RepoPin { url, rev, commit });
    let all = earlier.into_iter().flat_map(|pins| pins.imports.clone()).chain(now);
    BTreeMap::from_iter(all.map(|pin| ((pin.url.clone(), pin.rev.clone()), pin))).into_values().collect()
}

/// Replaces one profile's part of the lock, and describes that if it changed anything.
fn write(path: &Path, mut lock: Lock, resolved: &Resolved, pins: &Pins) -> Result<Option<FileDiff>> {
    let before = lock.encode();
    let profile = &resolved.name;
    // The imports are needed before the entry is known, so they are always under the profile's name.
    let entry = Pins { imports: Vec::new(), ..pins.clone() };
    let earlier = lock.profiles.insert(resolved.for_lock.entry.clone(), entry);
    lock.profiles.entry(profile.clone()).or_default().imports = pins.imports.clone();
    lock.profiles.retain(|_, pins| *pins != Pins::default());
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
    let others = [
        (pins.npm.len(), "npm package"),
        (pins.repos.len(), "commit"),
        (pins.downloads.len(), "download"),
        (pins.imports.len(), "import"),
    ];
    let others = others.into_iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(number, noun));
    let [before, after] = [&before, &after].map(|bytes| String::from_utf8_lossy(bytes));
    let diff = earlier.map(|_| TextDiff::from_lines(&*before, &*after).unified_diff().context_radius(2).to_string());
    let summary = match *pins == Pins::default() {
        true => format!("no longer pins {profile}"),
        false => format!("pins {}", text::list(tools.chain(apt).chain(others))),
    };
    Ok(Some(FileDiff { path: path.into(), summary, diff: diff.unwrap_or_default() }))
}
