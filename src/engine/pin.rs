//! `lock`: finds the exact versions that a profile stands for today. It puts nothing in force on the host.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Engine;
use crate::{
    Error, Result,
    agent::Launch,
    check::{Context, apt::resolve::resolve, location},
    error::ErrorContext,
    fleet::{Task, WorkerRequest, WorkerResponse},
    host::{Actor, User, apt::dpkg::Database, clone::Cloner, credentials, download, npm::Npm, parallel, progress},
    profile::{AptPins, Closure, NODE_PACKAGE, NpmPin, Pins, Platform, Repo, RepoPin, Tools},
    store::{self, BuildOptions, Builder, Environment, Store},
};

const DOWNLOADS_AT_ONCE: usize = 8;

#[derive(Serialize, Deserialize)]
pub struct Pin {
    /// The earlier pins. Those that still fit the profile stay as they are.
    pub kept: Pins,
    /// This is one of the profile's hosts: pin apt's packages, for its platform.
    pub apt: bool,
    /// Pin what needs no host: the tools, downloads, npm's packages and repositories. Otherwise, where there are tools, the
    /// response only names this host's platform, with an empty closure.
    pub others: bool,
    /// The platforms of the hosts in -H, for which the tools are pinned in place of this machine's.
    pub host_platforms: BTreeSet<Platform>,
}

impl Task for Pin {
    const NAME: &'static str = "lock";
    type Detail = Pins;

    fn perform(self, request: WorkerRequest) -> Result<WorkerResponse<Pins>> {
        let mut engine = Engine::open(request)?;
        let mut pins = Pins::default();
        // The profile's proxy is for its hosts, and may be out of reach of the machine that directs them.
        if self.apt {
            engine.env = engine.profile.fetching_env(&engine.env);
        }
        if let Some(user) = engine.profile.run.user.as_deref().and_then(User::named)
            && credentials::can_become(user.uid)
        {
            engine.env = engine.env.out_of_reach_of(&Actor::of(&user)?);
        }
        if self.apt && !engine.profile.packages.for_apt().is_empty() {
            self.pin_apt(&engine, &mut pins)?;
        }
        if self.others {
            pins.tools = self.pin_tools(&engine)?;
            self.pin_downloads(&engine, engine.profile.downloads(), &mut pins)?;
            let needs_npm =
                engine.profile.packages.npm.iter().any(|(name, range)| self.kept.of_npm(name, range).is_none());
            let needs_git = engine.profile.repos.iter().any(|(path, repo)| self.kept.of_repo(path, repo).is_none());
            let resolvers = [(needs_npm, "npm", NODE_PACKAGE), (needs_git, "git", "git")];
            let is_lacking = |(is_needed, program, package): (bool, &str, &str)| {
                is_needed
                    && engine.env.which(program, Path::new("/")).is_none()
                    && engine.profile.store_tools().conda.contains_key(package)
            };
            let _builder =
                if resolvers.into_iter().any(is_lacking) { Some(use_conda_tools(&mut engine, &pins)?) } else { None };
            for (name, range) in &engine.profile.packages.npm {
                let pin = self.kept.of_npm(name, range).cloned().map_or_else(|| pin_npm(&engine, name, range), Ok);
                pins.npm.insert(name.clone(), pin.map_err(|error| error.at(name))?);
            }
            for (path, repo) in &engine.profile.repos {
                let resolve = || {
                    go_online(&engine, repo.url())?;
                    let commit = resolve_repo(&engine, repo)?;
                    Ok(RepoPin { url: repo.url().into(), rev: repo.rev.clone(), commit })
                };
                let pin: Result<_> = self.kept.of_repo(path, repo).cloned().map_or_else(resolve, Ok);
                pins.repos.insert(path.clone(), pin.map_err(|error| error.at(path.display()))?);
            }
        } else if !engine.profile.store_tools().is_empty() {
            pins.tools.insert(Platform::current()?, Closure::default());
        }
        Ok(WorkerResponse::new(pins))
    }
}

impl Pin {
    fn pin_tools(&self, engine: &Engine) -> Result<BTreeMap<Platform, Closure>> {
        let tools = engine.profile.store_tools();
        let mut pins = BTreeMap::new();
        if tools.is_empty() {
            return Ok(pins);
        }
        let mut platforms = tools.platforms.clone();
        if platforms.is_empty() {
            platforms = self.kept.tools.keys().chain(&self.host_platforms).copied().collect();
            if self.host_platforms.is_empty() {
                platforms.insert(Platform::current()?);
            }
        }
        let options = BuildOptions { offline: engine.request.options.offline, verify: false };
        let builder = LazyCell::new(|| Builder::new(Store::own(&engine.env), engine.env.clone(), options));
        for platform in platforms {
            let mut closure = self.kept.of_tools(&tools, platform);
            if !closure.fits(&tools) {
                let builder = builder.as_ref().map_err(Error::clone)?;
                closure = store::resolve(builder, &tools, platform, &closure)?;
            }
            pins.insert(platform, closure);
        }
        Ok(pins)
    }

    fn pin_downloads(&self, engine: &Engine, urls: BTreeSet<&str>, pins: &mut Pins) -> Result<()> {
        let tally = progress::Tally::new("hashing the downloads,");
        let pin = |url: &&str| {
            if let Some(kept) = self.kept.downloads.get(*url) {
                return Ok((url.to_string(), kept.clone()));
            } else if !url.starts_with("file:") {
                go_online(engine, url)?;
            }
            Ok((url.to_string(), download::sha256_at(&location(url, &engine.env)?, &tally)?))
        };
        let urls: Vec<_> = urls.into_iter().filter(|url| !pins.downloads.contains_key(*url)).collect();
        pins.downloads.extend(parallel::map(&urls, DOWNLOADS_AT_ONCE, pin).into_iter().collect::<Result<Vec<_>>>()?);
        Ok(())
    }

    fn pin_apt(&self, engine: &Engine, pins: &mut Pins) -> Result<()> {
        let profile = engine.profile;
        let database = Database::read(&engine.env)?.ok_or_else(|| {
            Error::new("this machine has no dpkg, so it cannot pin apt packages")
                .hint("name a machine of the kind that the profile is for, with -H")
        })?;
        let installed = database.installed();
        let platform = installed.platform(&engine.env.sysconf())?.name;
        let kept = self.kept.apt.get(&platform);
        // It leaves out the run's user, who need not exist yet.
        let mut inputs = profile.apt_inputs();
        let has_same_downloads = inputs.downloads().iter().all(|url| self.kept.downloads.contains_key(*url));
        if let Some(kept) = kept.filter(|kept| has_same_downloads && kept.fit(profile)) {
            pins.apt.insert(platform, kept.clone());
            return Ok(());
        }
        go_online(engine, "apt's mirrors")?;
        self.pin_downloads(engine, inputs.downloads(), pins)?;
        inputs.packages = profile.packages.clone();
        let inputs = Box::leak(Box::new(inputs));
        let launch = Launch::new(inputs, &engine.env, engine.secrets.clone())?;
        let (downloads, options) = (Box::leak(Box::new(pins.clone())), engine.request.options.clone());
        let cx = Context::new(inputs, Some(downloads), launch, options, engine.env.clone(), engine.env.temp_dir());
        let versions = resolve(cx, installed.architecture, kept)?;
        let (sources, debs) = (profile.apt_sources_hash(), profile.debs_hash());
        pins.apt
            .insert(platform, AptPins { time: now(), declared: profile.packages.for_apt(), versions, sources, debs });
        Ok(())
    }
}

/// Puts the programs of the profile's conda packages on PATH, from the caller's own store. They stay in the store for
/// as long as the builder lives.
fn use_conda_tools(engine: &mut Engine, pins: &Pins) -> Result<Builder> {
    let options = BuildOptions { offline: engine.request.options.offline, verify: false };
    let builder = Builder::new(Store::own(&engine.env), engine.env.clone(), options)?;
    let tools = Tools { conda: engine.profile.store_tools().conda, ..Tools::default() };
    let platform = Platform::current()?;
    let closure = match pins.tools.get(&platform) {
        Some(pinned) => Closure { conda: pinned.conda.clone(), ..Closure::default() },
        None => store::resolve(&builder, &tools, platform, &Closure::default())?,
    };
    let environment = Environment::build(&builder, &closure)?;
    let path = std::env::join_paths([environment.bin()].into_iter().chain(engine.env.path()));
    engine.env.set("PATH", path.context(|| "the store's path cannot go on PATH")?);
    environment.lend_authorities(&mut engine.env);
    Ok(builder)
}

/// Returns the commit that a repository's `rev` means now.
fn resolve_repo(engine: &Engine, repo: &Repo) -> Result<String> {
    let git = Cloner::for_declared(&engine.env);
    // The key of one server need be declared only once, as it is for the host.
    let known_hosts: BTreeSet<_> = engine.profile.repos.values().flat_map(|repo| repo.known_hosts.clone()).collect();
    if known_hosts.is_empty() {
        return git.resolve(repo.url(), repo.rev.as_deref());
    }
    let scratch = tempfile::tempdir_in(engine.env.temp_dir()).context(|| "cannot prepare ssh")?;
    git.knowing_hosts(&known_hosts, scratch.path())?.resolve(repo.url(), repo.rev.as_deref())
}

fn pin_npm(engine: &Engine, name: &str, range: &str) -> Result<NpmPin> {
    go_online(engine, "npm's registry")?;
    let npm = Npm::find(&engine.env)?.ok_or_else(|| {
        Error::new("`npm` is not on PATH").hint("lock on a machine that has it, and name the bare one with -H")
    })?;
    let scratch = tempfile::tempdir_in(engine.env.temp_dir()).context(|| "cannot prepare npm")?;
    let archive = npm.fetch(name, range, scratch.path())?;
    Ok(NpmPin { range: range.into(), version: archive.version, integrity: archive.integrity, time: now() })
}

/// Says whom it is about to ask, or fails under `--offline`.
fn go_online(engine: &Engine, whom: &str) -> Result<()> {
    if engine.request.options.offline {
        return Err(Error::new(format!("pinning it means asking {whom}")).hint("leave out --offline"));
    }
    progress::say(format!("asking {whom}"));
    Ok(())
}

fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}
