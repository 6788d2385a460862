//! Why a server's program cannot run: it or its interpreter is not on the server's PATH, or node is too old for it.
//!
//! This is looked into only once a server has failed.

use std::path::{Path, PathBuf};

use crate::{
    agent::{Server, Transport, find_version},
    check::Context,
    host::{Command, Env, fs, npm::Manifest, shebang},
    profile::npm_range_allows,
};

/// Where installers and version managers put programs that only an interactive shell finds.
const INSTALL_DIRS: [&str; 12] = [
    ".local/bin",
    ".cargo/bin",
    ".bun/bin",
    ".deno/bin",
    ".npm-global/bin",
    "go/bin",
    ".nvm/versions/node/*/bin",
    ".config/nvm/versions/node/*/bin",
    ".local/share/fnm/node-versions/*/installation/bin",
    ".local/share/mise/installs/*/*/bin",
    ".asdf/installs/*/*/bin",
    ".volta/tools/image/node/*/bin",
];

/// The MCP SDK demands this, so it stands for a package whose manifest is out of reach.
const SDK_NEEDS: &str = ">=18";

pub struct StartFailure {
    /// Says what is wrong, in a sentence.
    pub message: String,
    /// A PATH with which the server would start.
    pub path: Option<String>,
}

/// With `in_scratch`, the server was kept from the workspace, so no `node` from there is asked for its version either.
pub fn find(cx: &Context, server: &Server, in_scratch: bool) -> Option<StartFailure> {
    let Transport::Stdio { command, args, dir } = &server.transport else { return None };
    let on_path = |name: &str| server.env.which(name, dir);
    let Some(program) = on_path(command) else {
        return (!command.contains('/')).then(|| missing(cx, server, format!("`{command}`"), command, None));
    };
    let interpreters = shebang::interpreters(&program);
    if let Some(name) = interpreters.iter().find(|name| on_path(name).is_none()) {
        let what = format!("{name:?}, which the first line of {} names,", cx.show(&program));
        return Some(missing(cx, server, what, name, program.parent()));
    }
    let is_node = |name: &String| Path::new(name).ends_with("node");
    let (node, script) = match interpreters.iter().find(|name| is_node(name)) {
        Some(node) => (node, program),
        None if is_node(command) => (command, dir.join(args.iter().find(|arg| !arg.starts_with('-'))?)),
        None => return None,
    };
    let program = on_path(node)?;
    if in_scratch && fs::canonical(&program).starts_with(&cx.launch.workspace) {
        return None;
    }
    too_old(cx, server, node, &program, &script)
}

pub fn missing(cx: &Context, server: &Server, what: String, name: &str, beside: Option<&Path>) -> StartFailure {
    if name.contains('/') {
        return StartFailure { message: format!("{what} does not exist."), path: None };
    }
    let found = beside.map(Path::to_owned).into_iter().chain(other_dirs(cx)).find(|dir| is_in(dir, name));
    let hint = found.as_ref().map(|dir| format!(" It is in {}.", cx.show(dir))).unwrap_or_default();
    let path = found.and_then(|found| first_on_path(server, found));
    StartFailure { message: format!("{what} is not on the PATH that it gets.{hint}"), path }
}

fn too_old(cx: &Context, server: &Server, name: &str, node: &Path, script: &Path) -> Option<StartFailure> {
    let manifest = if script.ends_with("npx") { None } else { Manifest::around(script) };
    let stated = manifest.as_ref().and_then(Manifest::node_range);
    let needs = stated.unwrap_or(SDK_NEEDS);
    let version = |node: &Path| find_version(&Command::new(node, &server.env).arg("--version").run().ok()?.text());
    let found = version(node).filter(|found| !npm_range_allows(needs, &found.to_string()))?;
    let suits = |dir: &PathBuf| {
        is_in(dir, "node")
            && version(&dir.join("node")).is_some_and(|other| npm_range_allows(needs, &other.to_string()))
    };
    let better = if name.contains('/') { None } else { other_dirs(cx).find(suits) };
    let who = if stated.is_some() { "it needs" } else { "MCP servers need" };
    Some(StartFailure {
        message: format!("It gets node {found}, from {}, and {who} {needs}.", cx.show(node)),
        path: better.and_then(|better| first_on_path(server, better)),
    })
}

/// The run's own PATH, and then the installers' directories, each with its newest version first.
fn other_dirs(cx: &Context) -> impl Iterator<Item = PathBuf> {
    let hidden = INSTALL_DIRS.into_iter().flat_map(|place| {
        let step = |dirs: Vec<PathBuf>, name| match name {
            "*" => dirs.iter().flat_map(|dir| fs::list(dir).unwrap_or_default()).collect(),
            _ => dirs.iter().map(|dir| dir.join(name)).collect(),
        };
        let mut dirs = place.split('/').fold(vec![cx.launch.user.home.clone()], step);
        dirs.sort_by_key(|dir| dir.iter().rev().find_map(|name| find_version(name.to_str()?)));
        dirs.into_iter().rev()
    });
    cx.launch.env.path().into_iter().filter(|dir| dir.is_absolute()).chain(hidden)
}

fn is_in(dir: &Path, name: &str) -> bool {
    Env::default().with("PATH", dir).which(name, dir).is_some()
}

/// Returns the server's PATH with `dir` in front.
fn first_on_path(server: &Server, dir: PathBuf) -> Option<String> {
    std::env::join_paths([dir].into_iter().chain(server.env.path())).ok()?.into_string().ok()
}
