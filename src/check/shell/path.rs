//! A program is found under one way of starting a run, and not under another.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use itertools::Itertools;

use super::programs::{Lookup, Mismatch, lookups, mismatches, needed};
use crate::{
    Result,
    agent::Agent,
    change::{Desired, Edit, Fix, Format, format::PATH_PREFIX, shell},
    check::{
        CheckId, Context, Finding, Probe, Status,
        settings::{self, Launcher},
    },
    host::{Actor, forwarder, fs},
    profile::AgentName,
    store::{Environment, Store},
    text,
};

/// What a model reaches for first, and what a prepared environment most often replaces.
const TOOLS: [&str; 12] =
    ["python", "python3", "pytest", "uv", "node", "npm", "cargo", "go", "java", "ruby", "make", "git"];

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let mut probes = Vec::new();
    if cx.profile.run.agents.is_none() && cx.agents().next().is_none() && Launcher::Terminal.is_present(cx) {
        probes.push(Probe::new("agents", || hidden_agents(cx)));
    }
    if cx.launch.actor != Actor::Caller {
        probes.extend(unguarded_forwarders(cx)?);
    }
    if needed(cx).is_empty() {
        return Ok(probes);
    }
    // `preflight run` gives the command its PATH, so other launchers matter there only if the profile names them.
    if !cx.options.run_provides_env || cx.profile.states(&settings::shell_path::LAUNCHERS) {
        probes.push(
            Probe::new("launchers", || launchers(cx)).explained_by_any(CheckId::ENV).explained_by_any(CheckId::TOOL),
        );
    }
    for agent in cx.agents() {
        if let Some(fix) = agent.drift().login_shell
            && Launcher::Login.is_present(cx)
        {
            let subject = format!("{}'s commands", agent.name());
            let probe = Probe::new(subject, move || commands_of(cx, agent, fix));
            probes.push(probe.of_agent(agent.name()).explained_by_any(CheckId::TOOL));
        }
    }
    for program in needed(cx) {
        let finding = unstartable(cx, program)?;
        let probe = finding.map(|finding| Probe::judged(program, finding));
        probes.extend(probe.map(|probe| probe.explained_by_any(CheckId::PACKAGE).explained_by_any(CheckId::TOOL)));
    }
    Ok(probes)
}

/// The first shell that can start `program`, with the directories of its PATH that the run lacks for that.
fn found_elsewhere(cx: &Context, program: &str) -> Option<(Launcher, Vec<PathBuf>)> {
    [Launcher::Login, Launcher::Terminal].into_iter().find_map(|launcher| {
        let lookups = lookups(launcher.env(cx).ok()?, program);
        let lacking = lookups.iter().filter(|lookup| Lookup::on(&cx.launch.env, &lookup.name).file.is_none());
        let dirs: Vec<_> = lacking.filter_map(|lookup| lookup.dir().map(Path::to_owned)).collect();
        (lookups.iter().all(|lookup| lookup.file.is_some()) && !dirs.is_empty()).then_some((launcher, dirs))
    })
}

/// The finding on a program that the run cannot start. One that no shell finds is left to the check that asks for it.
fn unstartable(cx: &Context, program: &str) -> Result<Option<Finding>> {
    let lookups = lookups(&cx.launch.env, program);
    let Some(missing) = lookups.iter().find(|lookup| lookup.file.is_none()) else { return Ok(None) };
    let name = missing.name.escape_debug();
    let problem = match &lookups[0].file {
        Some(script) => {
            format!("{} cannot start: its first line asks for `{name}`, which is not found", cx.show(script))
        }
        None => format!("`{name}` is not on the run's PATH"),
    };
    let is_agent = AgentName::ALL.iter().any(|agent| agent.as_str() == program);
    Ok(match found_elsewhere(cx, program) {
        Some((launcher, dirs)) => Some(
            Finding::fail(format!("{problem}. It is in {}, but only {launcher}.", cx.show(&dirs[0])))
                .fix(prepend_to_path(cx, dirs)?),
        ),
        None if lookups[0].file.is_some() && (is_agent || cx.profile.programs.contains_key(program)) => {
            Some(Finding::fail(format!("{problem}.")).advice(match missing.name.ends_with('\r') {
                true => "save the script with LF line ends".into(),
                false => format!("install {name}, or name its folder in run.path"),
            }))
        }
        None => None,
    })
}

/// Looks for agents that only other shells find. With none on the run's PATH, none is checked and the host looks ready.
fn hidden_agents(cx: &Context) -> Result<Finding> {
    let found = AgentName::ALL.into_iter().filter_map(|agent| Some((agent, found_elsewhere(cx, agent.as_str())?)));
    let found: Vec<_> = found.collect();
    let Some((_, (launcher, _))) = found.first() else {
        return Ok(match Launcher::Terminal.env(cx) {
            Ok(_) => Finding::pass("No shell finds an agent."),
            Err(error) => Finding::of_error(Status::Warn, error),
        });
    };
    let agents = text::list(found.iter().map(|(agent, _)| agent));

    let message = format!("No agent is on the run's PATH, so none was checked. You would find {agents} {launcher}.");
    Ok(Finding::warn(message).fix(prepend_to_path(cx, found.into_iter().flat_map(|(_, (_, dirs))| dirs))?))
}

/// Gives one finding for all launchers, since one misplaced directory is usually missing under each.
fn launchers(cx: &Context) -> Result<Finding> {
    let stated = cx.profile.states(&settings::shell_path::LAUNCHERS);
    let mut launchers = cx.profile.setting(&settings::shell_path::LAUNCHERS)?;
    launchers.retain(|launcher| stated || launcher.is_present(cx));
    let mut differing = Vec::new();
    for &launcher in &launchers {
        match launcher.env(cx) {
            Ok(there) => {
                let mut found = mismatches(needed(cx).iter().map(String::as_str), &cx.launch.env, there);
                // `tool` sees to the shells, and no service finds the store unless it is told to.
                found.retain(|mismatch| stated || !is_of_store(mismatch));
                differing.push((launcher, found));
            }
            Err(error) => return Ok(Finding::of_error(if stated { Status::Fail } else { Status::Warn }, error)),
        }
    }
    differing.retain(|(_, mismatches)| !mismatches.is_empty());
    if differing.is_empty() {
        let places = text::list(launchers);
        return Ok(Finding::pass(format!("The run's programs are the same {places}.")));
    }
    let mut sentences = differing.chunk_by(|a, b| a.1 == b.1).map(|alike| {
        let places = text::list(alike.iter().map(|(launcher, _)| launcher));
        text::sentence(&format!("{places}, {}", describe(cx, &alike[0].1)))
    });
    let finding = Finding::fail_if(stated, sentences.join("\n"));
    if let Some(link) = &cx.launch.tools_link
        && differing.iter().flat_map(|(_, mismatches)| mismatches).any(is_of_store)
    {
        let bin = link.join("bin");
        return Ok(
            finding.advice(format!("start it there with `preflight run`, or put {} first on PATH", bin.display()))
        );
    }
    // The shells come first, since their fix is safe. What is left for services shows in the next round.
    let of_shells =
        differing.iter().filter(|(launcher, _)| launcher.reads_snippet(cx)).flat_map(|(_, mismatches)| mismatches);
    let mut dirs: Vec<_> = of_shells.map(|mismatch| fs::dir_of(&mismatch.here).to_owned()).collect();
    let order = cx.launch.env.path();
    dirs.sort_by_key(|dir| order.iter().position(|listed| listed == dir));
    let fix = if dirs.is_empty() { forward(cx, &differing[0].1) } else { prepend_to_path(cx, dirs)? };
    Ok(finding.fix(fix))
}

fn is_of_store(mismatch: &Mismatch) -> bool {
    Store::is_bin(fs::dir_of(&mismatch.here))
}

/// Compares the run's tools with those of the login shell in which an agent runs its commands.
fn commands_of(cx: &Context, agent: &dyn Agent, fix: Fix) -> Result<Finding> {
    let there = match Launcher::Login.start(cx, agent.env()) {
        Ok(there) => there,
        Err(error) => return Ok(Finding::of_error(Status::Warn, error).fix(fix)),
    };
    let contents = cx.launch.tools.as_ref().map_or(Ok(None), Environment::contents)?.unwrap_or_default();
    let declared = cx.profile.programs.keys().chain(contents.programs.keys()).map(String::as_str);
    let mismatches = mismatches(declared.chain(TOOLS), agent.env(), &there);
    if mismatches.is_empty() {
        return Ok(Finding::pass("Their login shell finds the same tools as the run."));
    }
    let message = format!("They run in a login shell, where {}.", describe(cx, &mismatches));
    let is_declared = |mismatch: &Mismatch| cx.profile.programs.contains_key(&mismatch.name) || is_of_store(mismatch);
    Ok(Finding::fail_if(mismatches.iter().any(is_declared), message).fix(fix))
}

fn describe(cx: &Context, mismatches: &[Mismatch]) -> String {
    let mut missing = BTreeMap::<_, Vec<_>>::new();
    let mut clauses = Vec::new();
    for Mismatch { name, here, there } in mismatches {
        match there {
            Some(there) => clauses.push(format!("`{name}` is {} in place of {}", cx.show(there), cx.show(here))),
            None => missing.entry(fs::dir_of(here)).or_default().push(format!("`{name}`")),
        }
    }
    let lacks =
        |(dir, names): (&&Path, &Vec<_>)| format!("PATH lacks {}, which has {}", cx.show(dir), text::some_of(names, 4));
    text::some_of(&missing.iter().map(lacks).chain(clauses).collect::<Vec<_>>(), 3)
}

/// Puts directories at the front of PATH for the user's shells and `preflight run`, behind those that are there
/// already.
pub fn prepend_to_path(cx: &Context, dirs: impl IntoIterator<Item = PathBuf>) -> Result<Fix> {
    let user = &cx.launch.user;
    let exports = Format::Exports.parse(&fs::read_text(&shell::snippet(user))?.unwrap_or_default())?;
    let mut all: Vec<_> = exports[PATH_PREFIX].as_str().into_iter().flat_map(std::env::split_paths).collect();
    // To put one of the system's directories first would hide all that the user has installed over it.
    let system = Launcher::Service.env(cx)?.path();
    let dirs: Vec<_> = dirs.into_iter().filter(|dir| !system.contains(dir)).collect();
    // The store's directories come and go with generations, so only `tool` puts one on PATH.
    if dirs.iter().any(|dir| Store::is_bin(dir)) {
        return Ok(Fix::advice("declare its package under this profile's [tools], and apply"));
    }
    if dirs.is_empty() {
        return Ok(Fix::advice("start it by its full path, or set PATH where the run is started"));
    }
    for dir in dirs {
        if !all.contains(&dir) {
            all.push(dir);
        }
    }
    let shown = text::list(all.iter().map(|dir| cx.show(dir)));
    if !cx.profile.run.path.is_empty() {
        return Ok(Fix::advice(format!("have run.path list {shown}")));
    }
    let joined = all.iter().map(|dir| dir.to_string_lossy()).join(":");
    let edits = [shell::export(user, PATH_PREFIX, joined)].into_iter().chain(shell::hooks(user));
    Ok(Fix::safe(format!("put {shown} first on PATH in {}", shell::SNIPPET), edits))
}

/// Puts scripts on the system's PATH that start these programs. No program that is there already is hidden or replaced.
fn forward(cx: &Context, mismatches: &[Mismatch]) -> Fix {
    let dir = cx.launch.system_dir(forwarder::DIR);
    let is_taken = |path: PathBuf| fs::exists(&path) != Ok(false) || path.is_symlink();
    let is_barred = |it: &Mismatch| it.there.is_some() || is_of_store(it) || is_taken(dir.join(&it.name));
    if mismatches.iter().any(is_barred) {
        return Fix::advice("set PATH in the unit or the crontab, or start the run with `preflight run` and run.path");
    }
    let script = |mismatch: &Mismatch| forwarding(cx, dir.join(&mismatch.name), &mismatch.here);
    let names = text::list(mismatches.iter().map(|mismatch| &mismatch.name));
    Fix::safe(format!("forward {names} from {}", dir.display()), mismatches.iter().map(script)).disposable()
}

fn forwarding(cx: &Context, path: PathBuf, program: &Path) -> Edit {
    let user = &cx.launch.actor;
    let want = Desired::File { content: forwarder::script(program, user).into_bytes().into(), mode: Some(0o755) };
    Edit::declared(path, want, user)
}

/// Reports forwarding scripts that let any user start a program which the run's user can change. They were made before
/// the program became that user's, or by a release that made no guard.
fn unguarded_forwarders(cx: &Context) -> Result<Vec<Probe>> {
    let user = &cx.launch.user.name;
    let dir = cx.launch.system_dir(forwarder::DIR);
    let probe = |(path, program): (PathBuf, PathBuf)| {
        let message = format!("For anybody, root included, it starts {}, which {user} can change.", cx.show(&program));
        let summary = format!("have {} start it for {user} alone", path.display());
        let fix = Fix::safe(summary, [forwarding(cx, path.clone(), &program)]);
        Probe::judged(path.display(), Finding::fail(message).fix(fix))
    };
    Ok(forwarder::unguarded(&dir, &cx.launch.actor)?.into_iter().map(probe).collect())
}
