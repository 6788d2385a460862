//! What a profile declares. Each is a check whose fix brings it about.

mod command;
mod dir;
mod download;
mod env;
mod file;
mod package;
mod program;
mod repo;
mod secret;
mod setting;
mod user;

use std::path::Path;

use super::{Check, Context, Probe};

pub const CHECKS: &[Check] = &[
    Check::new("command", command::probes),
    Check::new("program", program::probes),
    Check::new("package", package::probes).of_machine(),
    Check::new("repo", repo::probes).of_machine(),
    Check::new("user", user::probes).of_machine(),
    Check::new("file", file::probes).of_machine(),
    Check::new("dir", dir::probes).of_machine(),
    Check::new("env", env::probes),
    Check::new("secret", secret::probes),
    Check::new("setting", setting::probes),
];

/// What lies in a clone or an unpacked archive waits for it, since neither goes into a folder that holds anything.
/// What lies in a workspace that is yet to be given to the run's user waits too, and is then made by that user.
fn within_sources(cx: &Context, path: &Path, probe: Probe) -> Probe {
    let sources = cx.once("sources", || {
        let archives = cx.profile.files.iter().filter(|(_, file)| file.is_unpacked()).map(|(path, _)| ("file", path));
        let workspace = cx.profile.dirs.keys().filter(|path| dir::is_for_user(cx, path)).map(|path| ("dir", path));
        let sources = cx.profile.repos.keys().map(|path| ("repo", path)).chain(archives).chain(workspace);
        sources.map(|(id, folder)| (id, cx.launch.user.expand(folder))).collect::<Vec<_>>()
    });
    let around = sources.iter().filter(|(_, folder)| path != folder && path.starts_with(folder));
    around.fold(probe, |probe, (id, folder)| probe.needs(id, cx.show(folder)))
}
