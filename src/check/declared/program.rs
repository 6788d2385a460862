//! `[programs]`, and the agents that `run.agents` names.

use std::{collections::BTreeMap, path::Path};

use semver::{Version, VersionReq};

use crate::{
    Error, Result,
    agent::find_version,
    check::{CheckId, Context, Finding, Probe},
    host::{Command, npm},
    profile::AgentName,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    static ANY: VersionReq = VersionReq::STAR;
    let agents = cx.profile.run.agents.iter().flatten().map(|agent| (agent.as_str(), &ANY));
    let wanted: BTreeMap<_, _> =
        agents.chain(cx.profile.programs.iter().map(|(name, wanted)| (name.as_str(), wanted))).collect();
    let downloads = || cx.profile.files.iter().filter(|(_, file)| file.url.is_some()).map(|(path, _)| path);
    let probe = |(name, wanted)| {
        let probe = Probe::new(name, move || observe(cx, name, wanted))
            .explained_by_any(CheckId::TOOL)
            .explained_by_any(CheckId::PACKAGE)
            .explained_by(CheckId::NPM_PROGRAM, name)
            .explained_by(CheckId::SHELL_PATH, name);
        downloads().fold(probe, |probe, path| probe.explained_by(CheckId::FILE, cx.show(&cx.launch.user.expand(path))))
    };
    Ok(wanted.into_iter().map(probe).collect())
}

fn observe(cx: &Context, name: &str, wanted: &VersionReq) -> Result<Finding> {
    let agent = AgentName::ALL.into_iter().find(|agent| agent.as_str() == name).map(|agent| cx.install(agent));
    let Some(path) = cx.launch.env.which(&cx.launch.user.expand(name).to_string_lossy(), Path::new("/")) else {
        let advice = match agent {
            Some(agent) => install_advice(cx, agent.agent),
            None => "declare its package under [tools] or [packages], or its folder in run.path".into(),
        };
        return Ok(Finding::fail("It is not on the run's PATH.").advice(advice));
    };
    if *wanted == VersionReq::STAR {
        return Ok(Finding::pass(format!("It is {}.", cx.show(&path))));
    }
    let mut version = agent.and_then(|agent| agent.version().cloned()).map_or_else(|| ask_version(cx, &path), Ok)?;
    version.pre = semver::Prerelease::EMPTY;
    Ok(match wanted.matches(&version) {
        true => Finding::pass(format!("{} is version {version}.", cx.show(&path))),
        false => Finding::fail(format!("{} is version {version}, and the profile wants {wanted}.", cx.show(&path)))
            .advice(match cx.launch.has_tool(name) {
                true => "declare a version that fits under [tools], and apply",
                false => "install a version that fits, ahead of this one on PATH",
            }),
    })
}

/// Says how to get an agent that is not on PATH: from the store, wherever the run has tools from there.
pub fn install_advice(cx: &Context, agent: AgentName) -> String {
    let package = agent.spec().npm_package;
    match cx.launch.toolset.is_some() || cx.launch.tools.is_some() {
        true => format!("declare \"{package}\" = \"latest\" under [tools.npm], and apply"),
        false => npm::install_command(package),
    }
}

fn ask_version(cx: &Context, path: &Path) -> Result<Version> {
    // No other word is tried on a program that we do not know: it could mean anything there.
    let flag = match path.file_name().and_then(|name| name.to_str()) {
        Some("go" | "openssl" | "helm" | "zig") => "version",
        Some("ssh" | "tmux") => "-V",
        _ => "--version",
    };
    let output = Command::new(path, &cx.launch.env).arg(flag).run()?;
    let said =
        [&output.stdout, &output.stderr].into_iter().find_map(|said| find_version(&String::from_utf8_lossy(said)));
    if output.ok()
        && let Some(version) = said
    {
        return Ok(version);
    }
    let message = format!("`{} {flag}` {} and gave no version.\n{}", cx.show(path), output.exit, output.stderr_tail());
    Err(Error::new(message).hint("ask for \"*\", and test the version under [commands]"))
}
