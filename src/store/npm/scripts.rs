//! Runs the install scripts of a tool's packages, with no network, no compiler and nothing of the caller's.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs::Permissions,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use itertools::Itertools;
use memchr::memmem;
use rustix::fs::FileType;

use super::{lockfile::ELSEWHERE, programs, tool::Staged};
use crate::{
    Error, Result, bail,
    host::{
        Command, Env,
        command::Output,
        fs,
        location::open_file,
        manifest::{self, Compare},
        progress,
    },
    profile::name_at,
    store::Builder,
};

const TIMEOUT: Duration = Duration::from_secs(600);

/// A program of this size is neither copied for a script, nor searched for paths afterwards. An agent's script only
/// links to such a file.
const LARGE: u64 = 16 << 20;

/// The scripts' home, which is in the tool so that its path is the same on every machine.
const HOME: &str = ".home";

/// What a compiler makes differs from one machine to the next, so this stands in for node-gyp.
const NODE_GYP: &str =
    "#!/bin/sh\necho 'it must be compiled with node-gyp, and the store compiles nothing' >&2\nexit 1\n";

/// Runs each package's scripts after those of its dependencies. An optional package whose script fails is removed.
pub fn run(staged: &Staged) -> Result<()> {
    let graph = &staged.graph;
    let all = graph.reached(staged.package, &BTreeSet::new());
    let scripted = all.iter().copied().filter(|place| !scripts_of(staged, place).is_empty()).collect_vec();
    if scripted.is_empty() {
        return Ok(());
    }
    // A script may change its own package and those that it depends on, so they must share no file with the store.
    for place in scripted.iter().flat_map(|place| graph.reached(place, &BTreeSet::new())).unique() {
        unshare(&staged.dir(place))?;
    }
    programs::link_all(staged)?;
    let home = staged.root.join(HOME);
    fs::create_private_dir(&home.join("bin"))?;
    fs::write_new(&home.join("bin/node-gyp"), NODE_GYP.as_bytes(), 0o755)?;
    let lost = run_in_order(staged, &scripted);
    require_unaltered(staged)?;
    let kept: BTreeSet<_> = graph.reached(staged.package, &lost?).into_iter().collect();
    // One that nothing needs any more stays if it holds one that is needed.
    let is_needed = |place: &str| kept.iter().any(|kept| Path::new(kept).starts_with(place));
    for place in all.into_iter().filter(|place| !is_needed(place)) {
        fs::remove_tree(&staged.dir(place))?;
    }
    fs::remove_tree(&home)?;
    settle(staged.root)
}

/// Returns the packages that are lost to a failure.
fn run_in_order<'a>(staged: &'a Staged, scripted: &[&'a str]) -> Result<BTreeSet<&'a str>> {
    let mut lost = BTreeSet::new();
    for &place in scripted {
        for (event, script) in scripts_of(staged, place) {
            if lost.contains(place) {
                break;
            }
            progress::say(format!("running the {event} script of {}", name_at(place)));
            let env =
                environment(staged, place)?.with("npm_lifecycle_event", event).with("npm_lifecycle_script", script);
            let command = Command::shell(&format!("umask 022\n{script}"), &env).dir(&staged.dir(place));
            let output = command.without_network().timeout(TIMEOUT).run()?;
            if output.ok() {
                continue;
            }
            lost.insert(place);
            lost = staged.graph.with_dependents(lost);
            // A timeout or a kill says nothing of the package, and another machine would keep it.
            if lost.contains(staged.package) || output.exit.status().is_none_or(|status| status > 128) {
                return Err(failure(place, event, &output));
            }
        }
    }
    Ok(lost)
}

fn failure(place: &str, event: &str, output: &Output) -> Error {
    let message = format!("the {event} script of {} {}\n{}", name_at(place), output.exit, output.stderr_tail());
    Error::new(message.trim_end()).hint(format!("if it needs the network or a compiler, {ELSEWHERE}"))
}

/// Each event with its command. As in npm, a `binding.gyp` with no script to build it stands for node-gyp.
fn scripts_of<'a>(staged: &'a Staged, place: &str) -> Vec<(&'static str, &'a str)> {
    let manifest = &staged.graph.0[place];
    let script = |event| manifest.entry("scripts", event).filter(|script| !script.trim().is_empty());
    let is_addon = script("preinstall").is_none()
        && manifest.flag("gypfile") != Some(false)
        && fs::is_visible(&staged.dir(place).join("binding.gyp"));
    let install = script("install").or(is_addon.then_some("node-gyp rebuild"));
    let events = [("preinstall", script("preinstall")), ("install", install), ("postinstall", script("postinstall"))];
    events.into_iter().filter_map(|(event, script)| Some((event, script?))).collect()
}

fn environment(staged: &Staged, place: &str) -> Result<Env> {
    let (dir, home, node) = (staged.dir(place), staged.root.join(HOME), staged.node.join("bin/node"));
    let around = dir.ancestors().take_while(|dir| *dir != staged.root).filter(|dir| !dir.ends_with("node_modules"));
    let bins = around.map(|dir| dir.join("node_modules/.bin"));
    let mut env =
        Builder::clean_env(&home, [home.join("bin")].into_iter().chain(bins).chain([staged.node.join("bin")]))?;
    env.extend([
        ("INIT_CWD", dir.clone()),
        ("NODE", node.clone()),
        ("npm_node_execpath", node),
        ("npm_execpath", fs::canonical(&staged.node.join("bin/npm"))),
        ("npm_package_json", dir.join("package.json")),
        ("npm_config_prefix", staged.root.into()),
        ("npm_config_globalconfig", home.join("global.npmrc")),
    ]);
    env.extend([
        ("npm_command", "install"),
        ("npm_config_global", "true"),
        ("npm_config_user_agent", "npm"),
        // These hold where the machine gives no namespace, and where a package brings a node-gyp of its own.
        ("npm_config_offline", "true"),
        ("npm_config_update_notifier", "false"),
        ("CC", "false"),
        ("CXX", "false"),
    ]);
    let manifest = &staged.graph.0[place];
    for field in ["name", "version"] {
        env.extend(manifest.text(field).map(|value| (format!("npm_package_{field}"), value)));
    }
    env.extend(manifest.table("config").map(|(key, value)| (format!("npm_package_config_{key}"), value)));
    Ok(env)
}

fn is_large_program(metadata: &std::fs::Metadata) -> bool {
    metadata.len() >= LARGE && metadata.mode() & 0o100 != 0
}

/// Replaces a package's files with copies that may be written. The packages inside it are left.
fn unshare(package: &Path) -> Result<()> {
    let mut pending = fs::list_with_types(package)?;
    pending.retain(|(path, _)| !path.ends_with("node_modules"));
    while let Some((path, kind)) = pending.pop() {
        if kind == FileType::Directory {
            pending.extend(fs::list_with_types(&path)?);
            continue;
        }
        let metadata = fs::stat(&path)?;
        if !is_large_program(&metadata) {
            let mut original = open_file(&path)?;
            fs::remove(&path)?;
            fs::copy(&mut original, &mut fs::create_new(&path, metadata.mode() & 0o555 | 0o200)?, &path)?;
        }
    }
    Ok(())
}

/// Fails if a script has reached one of the store's packages through a link. The next build unpacks it again.
fn require_unaltered(staged: &Staged) -> Result<()> {
    for (place, source) in &staged.sources {
        if let Some((path, _)) = manifest::drift(source, Compare::Metadata, None)?.first() {
            let file = path.strip_prefix(source).unwrap_or(path).display();
            bail!("an install script altered {file} of {}, which other tools may share", name_at(place));
        }
    }
    Ok(())
}

/// Makes what the scripts left fit for the tool's final place.
fn settle(root: &Path) -> Result<()> {
    let mut pending = fs::list_with_types(root)?;
    while let Some((path, kind)) = pending.pop() {
        match kind {
            FileType::Directory => pending.extend(fs::list_with_types(&path)?),
            FileType::RegularFile => settle_file(&path, root)?,
            FileType::Symlink => {
                let target = fs::read_link(&path).unwrap_or_default();
                if path.parent().is_some_and(|dir| dir.ends_with(".bin")) && !fs::is_visible(&path) {
                    fs::remove(&path)?;
                } else if let Some(moved) = relocated(target.as_os_str().as_bytes(), root) {
                    fs::remove(&path)?;
                    fs::symlink(&PathBuf::from(OsString::from_vec(moved)), &path)?;
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn settle_file(path: &Path, root: &Path) -> Result<()> {
    let metadata = fs::stat(path)?;
    if metadata.mode() & 0o222 == 0 && metadata.nlink() > 1 {
        return Ok(());
    } else if !is_large_program(&metadata)
        && let Some(bytes) = relocated(&fs::read(path)?.unwrap_or_default(), root)
    {
        fs::remove(path)?;
        return fs::write_new(path, &bytes, metadata.mode() & 0o755);
    }
    // With its old mode, a file that is shared keeps its time when the tool is sealed, and is not hashed again.
    let file = open_file(path)?.0;
    let mode = Permissions::from_mode(metadata.mode() & 0o555);
    fs::attempt("set the mode of", "a mode change", path, || file.set_permissions(mode))
}

/// Makes each path into the staging directory `tools/.NAME` lead to `tools//NAME`, if there is any. The length stays,
/// so a binary file does too.
fn relocated(bytes: &[u8], staging: &Path) -> Option<Vec<u8>> {
    let name = [b"/", staging.file_name()?.as_bytes()].concat();
    let mut moved = None;
    for at in memmem::find_iter(bytes, &name) {
        moved.get_or_insert_with(|| bytes.to_vec())[at + 1] = b'/';
    }
    moved
}
