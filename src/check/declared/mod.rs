//! What a profile declares. Each is a check whose fix brings it about.

pub mod command;
pub mod dir;
pub mod download;
pub mod env;
pub mod file;
mod folder;
mod lines;
mod owner;
pub mod package;
mod private;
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
use crate::{Result, host::contents, text};

/// Makes the probe of a path depend on any declared clone or archive around it, since those need an empty directory. It
/// also depends on a symlink on its way, and on a workspace that is yet to be given to the run's user, who then makes the path.
fn after_enclosing(cx: &Context, path: &Path, probe: Probe) -> Probe {
    static SOURCES: Cache<Vec<(CheckId, PathBuf)>> = Cache::new();
    let sources = cx.cached(&SOURCES, (), || {
        let archives = cx
            .profile
            .files
            .iter()
            .filter(|(_, file)| file.is_unpacked() || file.link.is_some() && file.copied.is_none())
            .map(|(path, _)| (CheckId::FILE, path));
        let is_for_user = |path: &&PathBuf| owner::is_workspace_in_roots_hands(cx, &cx.launch.user.expand(path));
        let workspace = cx.profile.dirs.keys().filter(is_for_user).map(|path| (CheckId::DIR, path));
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
