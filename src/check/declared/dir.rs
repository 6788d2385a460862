//! `[dirs]`, and the workspace.

use super::{file, is_for_user};
use crate::{
    Result,
    change::{Desired, Edit},
    check::{Context, Finding, Probe},
    host::fs,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let Context { profile, launch, .. } = cx;
    let mut probes = Vec::new();
    for (path, dir) in &profile.dirs {
        let want = Desired::Dir { mode: dir.mode.map(|mode| mode.0) };
        let edit = Edit::declared(launch.user.expand(path), want, &launch.actor);
        probes.push(file::probe(cx, path, Edit { for_user: is_for_user(cx, path), ..edit }));
    }
    let is_declared =
        profile.dirs.keys().chain(profile.repos.keys()).any(|path| launch.user.expand(path) == launch.workspace);
    if launch.workspace_named && launch.user_exists && !is_declared {
        probes.push(Probe::new(cx.workspace_name(), || {
            Ok(match launch.actor.act(|| fs::metadata(&launch.workspace))? {
                Some(found) if found.is_dir() => Finding::pass("The workspace exists."),
                _ => Finding::fail("The workspace is not a folder that exists.")
                    .advice("correct run.workspace, or declare it under [repos] or [dirs]"),
            })
        }));
    }
    Ok(probes)
}
