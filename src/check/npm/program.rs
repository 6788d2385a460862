//! A program that npm installed cannot start: its install script was not run, or node is not of a version that it takes.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use semver::Version;

use crate::{
    Error, Result,
    agent::find_version,
    check::{Cache, CheckId, Context, Finding, Probe},
    host::{
        Command, forwarder, fs,
        npm::{self, Manifest},
        shebang,
    },
    profile::npm_range_allows,
    store::Store,
    text,
};

struct Program {
    path: PathBuf,
    /// The profile names it, so the run does not do without it.
    is_needed: bool,
    /// The variables with which it may be asked for its version.
    version_env: &'static [(&'static str, &'static str)],
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let mut programs = BTreeMap::new();
    for name in cx.profile.programs.keys() {
        if let Some(path) = cx.launch.env.which(&cx.launch.user.expand(name).to_string_lossy(), Path::new("/")) {
            programs.insert(name.as_str(), Program { path, is_needed: true, version_env: &[] });
        }
    }
    for name in cx.agents().map(|agent| agent.name()) {
        let Some(path) = cx.install(name).program.clone() else { continue };
        let is_needed = cx.relies_on(name) || programs.contains_key(name.as_str());
        programs.insert(name.as_str(), Program { path, is_needed, version_env: name.spec().version_env });
    }
    let mut probes = Vec::new();
    for (name, program) in programs {
        let file = fs::canonical(&forwarder::target(&program.path).unwrap_or_else(|| program.path.clone()));
        if file.iter().any(|dir| dir == "node_modules")
            && let Some(manifest) = Manifest::around(&file)
        {
            let package = manifest.name.clone();
            let probe = Probe::new(name, move || observe(cx, &program, &file, &manifest));
            probes.push(probe.explained_by(CheckId::PACKAGE, package).explained_by_any(CheckId::TOOL));
        }
    }
    Ok(probes)
}

fn observe(cx: &Context, program: &Program, file: &Path, manifest: &Manifest) -> Result<Finding> {
    if manifest.is_placeholder(file) {
        let message = format!(
            "It cannot start: {} is only a placeholder, since the install script of {} was not run.",
            cx.show(&program.path),
            manifest.name
        );
        let advice = match is_from_store(&program.path) {
            true => format!("declare another version of {} under [tools.npm]", manifest.name),
            false => format!("{} --ignore-scripts=false", npm::install_command(&manifest.name)),
        };
        return Ok(Finding::fail_if(program.is_needed, message).advice(advice));
    }
    let interpreter = shebang::interpreters(file).into_iter().find(|name| Path::new(name).ends_with("node"));
    let Some(interpreter) = interpreter else {
        return Ok(Finding::pass("It is installed, and does not start with node."));
    };
    let Some(node) = cx.launch.env.which(&interpreter, Path::new("/")) else {
        let message = format!("It cannot start: it is a script for `{interpreter}`, which is not found.");
        let advice = "install node, or put its folder in run.path";
        return Ok(Finding::fail_if(program.is_needed, message).advice(advice));
    };
    let Some(range) = manifest.node_range() else { return Ok(Finding::pass("It takes any version of node.")) };
    let version = node_version(cx, &node)?;
    if npm_range_allows(range, &version.to_string()) {
        return Ok(Finding::pass(format!("It takes node {range}, and gets {version}.")));
    }
    // Many packages ask for more than they need, so the program has the last word.
    let mut env = cx.launch.env.clone();
    env.extend(program.version_env.iter().copied());
    let answer = Command::new(&program.path, &env).arg("--version").run()?;
    let facts = format!("it takes node {range}, and gets {version} from {}.", cx.show(&node));
    let stderr = String::from_utf8_lossy(&answer.stderr);
    let thrown = stderr.lines().find(|line| line.split([':', ' ']).next().is_some_and(|word| word.ends_with("Error")));
    let finding = match thrown {
        Some(error) if !answer.ok() => {
            Finding::fail_if(program.is_needed, format!("It cannot start: {facts}")).append(&text::shorten(error, 200))
        }
        _ => Finding::warn(format!("It may break: {facts}")),
    };
    Ok(finding.advice(match is_from_store(&node) {
        true => format!("set tools.conda.nodejs to a version that fits {range}"),
        false => format!("install a node that fits {range}, and put its folder in run.path"),
    }))
}

fn is_from_store(program: &Path) -> bool {
    Store::is_bin(fs::dir_of(program))
}

fn node_version(cx: &Context, node: &Path) -> Result<&'static Version> {
    static VERSIONS: Cache<Result<Version>, PathBuf> = Cache::new();
    cx.try_cached(&VERSIONS, node.to_owned(), || {
        if let Some(version) = version_in_header(node) {
            return Ok(version);
        }
        let said = Command::new(node, &cx.launch.env).arg("--version").run()?.success()?;
        find_version(&said).ok_or_else(|| Error::new(format!("`{} --version` gave no version", cx.show(node))))
    })
}

/// node's own builds come with a header that states their version, which is far quicker to read than node is to start.
fn version_in_header(node: &Path) -> Option<Version> {
    let real = fs::canonical(node);
    let prefix =
        real.ancestors().nth(2).filter(|_| real.ends_with("bin/node") && shebang::interpreters(&real).is_empty())?;
    let header = fs::read_text(&prefix.join("include/node/node_version.h")).ok()??;
    let number = |part: &str| {
        let start = format!("#define NODE_{part}_VERSION ");
        header.lines().find_map(|line| line.strip_prefix(&start)?.trim().parse().ok())
    };
    Some(Version::new(number("MAJOR")?, number("MINOR")?, number("PATCH")?))
}
