//! What a profile declares. Each is a check whose fix brings it about.

pub mod command;
pub mod dir;
pub mod download;
pub mod env;
pub mod file;
pub mod package;
pub mod program;
pub mod repo;
pub mod rotation;
pub mod secret;
pub mod service;
pub mod setting;
pub mod tool;
pub mod user;

use std::path::{Path, PathBuf};

use super::{Cache, CheckId, Context, Finding, Probe};
use crate::{
    Result,
    host::{Rights, contents},
    text,
};

/// Makes the probe of a path depend on any declared clone or archive around it, since those need an empty directory. It
/// also depends on a workspace that is yet to be given to the run's user, who then makes the path.
fn after_enclosing(cx: &Context, path: &Path, probe: Probe) -> Probe {
    static SOURCES: Cache<Vec<(CheckId, PathBuf)>> = Cache::new();
    let sources = cx.cached(&SOURCES, (), || {
        let archives =
            cx.profile.files.iter().filter(|(_, file)| file.is_unpacked()).map(|(path, _)| (CheckId::FILE, path));
        let workspace = cx.profile.dirs.keys().filter(|path| is_for_user(cx, path)).map(|path| (CheckId::DIR, path));
        let sources = cx.profile.repos.keys().map(|path| (CheckId::REPO, path)).chain(archives).chain(workspace);
        sources.map(|(id, dir)| (id, cx.launch.user.expand(dir))).collect()
    });
    let around = sources.iter().filter(|(_, dir)| path != dir && path.starts_with(dir));
    around.fold(probe, |probe, (id, dir)| probe.needs(*id, cx.show(dir)))
}

/// For a directory that preflight has filled, returns `pass`, unless a file has gone or been altered since. That is
/// only a warning, since a command may do it on purpose. What the profile itself declares in there does not count.
fn unless_altered(cx: &Context, dir: &Path, pass: Finding) -> Result<Finding> {
    let declared: Vec<_> = cx.profile.files.keys().map(|path| cx.launch.user.expand(path)).collect();
    let packages: Vec<_> = cx.profile.packages.npm.keys().map(|name| dir.join("lib/node_modules").join(name)).collect();
    let mut changed = contents::changed(dir)?;
    changed.retain(|path| !declared.contains(path) && !packages.iter().any(|package| path.starts_with(package)));
    if changed.is_empty() {
        return Ok(pass);
    }
    let files = text::some_of(&changed.iter().map(|path| cx.show(path)).collect::<Vec<_>>(), 3);
    Ok(Finding::warn(format!("{} Since then, something has removed or altered {files}.", pass.message))
        .advice(format!("move {} out of the way, and apply again", cx.show(dir))))
}

/// Whether a declared directory is the workspace of another user, where only root may put it.
fn is_for_user(cx: &Context, declared: &Path) -> bool {
    let launch = cx.launch;
    let path = launch.user.expand(declared);
    let is_workspace = launch.workspace_named && path == launch.workspace;
    is_workspace && launch.actor.name().is_some() && launch.actor.rights_at(&path) == Rights::Caller
}
