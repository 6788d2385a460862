//! `[dirs]`, and the workspace.

use super::{file, owner};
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
        let expanded = launch.user.expand(path);
        probes.push(owner::probe(cx, &expanded, |owner| {
            let want = Desired::Dir { mode: dir.mode.map(|mode| mode.0) };
            let edit = Edit::declared(&expanded, want, &launch.actor);
            if owner.is_some() || !owner::is_workspace_in_roots_hands(cx, &expanded) {
                return file::probe(cx, path, Edit { owner, ..edit });
            }
            match owner::is_unclaimed(cx, &expanded) {
                _ if !launch.user_exists => Probe::judged(cx.show(&expanded), file::awaiting_user()),
                Ok(is_free) => file::probe(cx, path, Edit { owner: is_free.then(|| (&launch.user).into()), ..edit }),
                Err(error) => Probe::new(cx.show(&expanded), || Err(error)),
            }
        }));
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
