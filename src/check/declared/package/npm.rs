//! `packages.npm`.

use std::{collections::BTreeMap, path::Path};

use crate::{
    Error, Result, bail,
    change::{Fix, Stage},
    check::{Cache, Context, Finding, Probe, Status, apt::as_root, declared::unless_altered},
    error::ErrorContext,
    host::{Rights, fs, npm::Npm},
    profile::{NODE_PACKAGE, NpmPin, npm_range_allows},
    store::{Environment, Store, Toolset},
    text,
};

struct DeclaredPackage {
    name: &'static str,
    range: &'static str,
    pin: Option<&'static NpmPin>,
}

pub fn probes(cx: &'static Context) -> impl Iterator<Item = Probe> {
    static FINDINGS: Cache<Result<BTreeMap<&str, Finding>>> = Cache::new();
    cx.profile.packages.npm.keys().map(move |name| {
        Probe::new(name, move || Ok(cx.try_cached(&FINDINGS, (), || judge_all(cx))?[name.as_str()].clone()))
    })
}

/// Judges all the packages together, since one install mends them all.
fn judge_all(cx: &'static Context) -> Result<BTreeMap<&'static str, Finding>> {
    let actor = &cx.launch.actor;
    // The machine's own npm is of no account if the store's is about to come before it.
    let awaits_store = cx.profile.store_tools().conda.contains_key(NODE_PACKAGE) && !cx.launch.has_tool("npm");
    let npm = if awaits_store { None } else { actor.act(|| Npm::find(&cx.launch.env))? };
    let mut findings = BTreeMap::new();
    let mut packages = Vec::new();
    for (name, range) in &cx.profile.packages.npm {
        let wanted = DeclaredPackage { name, range, pin: cx.pins.and_then(|pins| pins.of_npm(name, range)) };
        let finding = match &npm {
            Some(npm) => actor.act(|| match judge(&wanted, npm.version(name)?, &cx.show(&npm.dir())) {
                pass if pass.status == Status::Pass && npm.has_placeholder(name)? => {
                    Ok(Finding::fail("Its program is only a placeholder, since its install script was not run."))
                }
                pass if pass.status == Status::Pass => unless_altered(cx, &npm.dir().join(name), pass),
                failure => Ok(failure),
            })?,
            None => Finding::fail("It is not installed, and npm is not on the run's PATH."),
        };
        if finding.status.blocks() {
            packages.push(wanted);
        }
        findings.insert(name.as_str(), finding);
    }
    if !packages.is_empty() {
        let named = |it: &DeclaredPackage| format!("{}@{}", it.name, it.pin.map_or(it.range, |pin| &pin.version));
        let summary = format!("install {} with npm", text::list(packages.iter().map(named)));
        // `installer` decides whether root's rights are used.
        let install = Fix::perform(summary, Stage::Tools, Rights::Caller, move || install(cx, &packages));
        let fix = match npm.map(|npm| installer(cx, npm)) {
            Some(Err(error)) => Fix::advice(format!("{}; {error}", install.summary)),
            Some(Ok(_)) if cx.launch.user_exists => cx.if_online(install),
            Some(Ok(_)) => as_root(cx.if_online(install)),
            None if ["npm", "nodejs"].iter().any(|name| cx.profile.packages.for_apt().contains(*name)) => {
                as_root(cx.if_online(install))
            }
            None if awaits_store => cx.if_online(install),
            None if cx.profile.files.values().any(|file| file.url.is_some()) => cx.if_online(install),
            None => Fix::advice(
                "declare it under [tools.npm] instead, or npm in packages.apt, or node's folder in run.path",
            ),
        };
        for finding in findings.values_mut().filter(|finding| finding.status.blocks()) {
            finding.fix = Some(fix.clone());
        }
    }
    Ok(findings)
}

fn judge(wanted: &DeclaredPackage, found: Option<String>, dir: &str) -> Finding {
    match (found, wanted.pin) {
        (None, _) => Finding::fail(format!("It is not installed in {dir}, or not whole.")),
        (Some(found), Some(pin)) if found != pin.version => {
            Finding::fail(format!("It is version {found}, and the lock pins {}.", pin.version))
        }
        (Some(found), _) if !npm_range_allows(wanted.range, &found) => {
            Finding::fail(format!("It is version {found}, and the profile wants {}.", wanted.range))
        }
        (Some(found), _) => Finding::pass(format!("Version {found} is installed.")),
    }
}

enum Installer {
    User(Npm),
    /// The machine's own directory is closed to the run's user.
    Root(Npm),
}

/// Chooses who installs. `npm` is the run's. Root takes over only where its own npm has the same directory. Root's
/// environment comes from root and the profile alone, and nothing that the user controls, neither a program nor an
/// npmrc, may decide what it does.
fn installer(cx: &Context, npm: Npm) -> Result<Installer> {
    let launch = cx.launch;
    let user = &launch.actor;
    if user.act(|| Ok(fs::may_write_under(&npm.dir())))? {
        return Ok(Installer::User(npm));
    }
    let mut env = cx.own_env.clone().with("PATH", "/usr/local/bin:/usr/bin:/bin");
    env.extend(cx.profile.env.iter().filter(|(name, _)| name.as_str() != "HOME"));
    let declared = cx.profile.run.path.iter().map(|dir| launch.user.expand(dir));
    // The run's own environment may be one that the user chose.
    let in_force = || Environment::current(&Store::of_root(&cx.own_env), &launch.user.name);
    let tools = launch.toolset.as_deref().map_or_else(in_force, Toolset::environment);
    if let Some(tools) = &tools {
        tools.lend_authorities(&mut env);
    }
    let path = std::env::join_paths(tools.iter().map(Environment::bin).chain(declared).chain(env.path()))
        .context(|| "run.path")?;
    let env = env.with("PATH", path).out_of_reach_of(user);
    let programs = ["npm", "node"].map(|name| env.which(name, Path::new("/")));
    let own = if programs.iter().flatten().any(|program| user.controls(program)) { None } else { Npm::find(&env)? };
    let is_roots = |own: &Npm| {
        let parts = [own.dir(), own.prefix.join("bin"), own.prefix.join("etc/npmrc")];
        fs::may_write_under(&own.dir()) && !parts.iter().any(|part| user.controls(part))
    };
    match own {
        Some(own) if own.prefix == npm.prefix && is_roots(&own) => Ok(Installer::Root(own)),
        _ => Err(Error::new(format!(
            "{} may not write in {}, so set NPM_CONFIG_PREFIX under [env], or apply as root with an npm and a node that only root can change",
            launch.user.name,
            npm.dir().display()
        ))),
    }
}

fn install(cx: &Context, packages: &[DeclaredPackage]) -> Result<()> {
    let launch = cx.launch;
    let npm = match launch.actor.act(|| Npm::find(&launch.env))? {
        Some(npm) if launch.user_exists => npm,
        _ => bail!("the run's user has no npm yet"),
    };
    match installer(cx, npm)? {
        Installer::User(npm) => launch.actor.act(|| install_with(&npm, packages, &launch.temp_dir())),
        Installer::Root(npm) => install_with(&npm, packages, &cx.own_env.temp_dir()),
    }
}

fn install_with(npm: &Npm, packages: &[DeclaredPackage], temp_dir: &Path) -> Result<()> {
    let scratch =
        tempfile::Builder::new().prefix("preflight-npm.").tempdir_in(temp_dir).context(|| "cannot prepare npm")?;
    let mut sources = BTreeMap::new();
    for (index, DeclaredPackage { name, range, pin }) in packages.iter().enumerate() {
        let source = match pin {
            Some(pin) => fetch_pinned(npm, name, pin, &scratch.path().join(index.to_string()))?,
            None => format!("{name}@{range}"),
        };
        sources.insert((*name).to_owned(), source);
    }
    let times: Option<Vec<_>> = packages.iter().map(|wanted| Some(wanted.pin?.time)).collect();
    npm.install(&sources, times.and_then(|times| times.into_iter().max()))
}

/// Fetches the pinned archive, checks its integrity, and returns its path.
fn fetch_pinned(npm: &Npm, name: &str, pin: &NpmPin, dir: &Path) -> Result<String> {
    let archive = npm.fetch(name, &pin.version, dir)?;
    let NpmPin { version, integrity: pinned, .. } = pin;
    let found = archive.integrity;
    if found != *pinned {
        let message = format!("{name} {version} is served with the integrity {found}, and the lock pins {pinned}");
        let hint = "nothing was installed; a published version never changes, so look at the registry";
        return Err(Error::new(message).hint(hint));
    }
    Ok(archive.path.display().to_string())
}
