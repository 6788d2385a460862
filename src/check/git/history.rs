//! The clone lacks commits, branches or old files that ordinary git commands read.

use super::{combine, config::GitConfig, fetching, git, git_dirs, is_graded, repository_probes, run_git, status};
use crate::{
    Result,
    check::{Context, Finding, Probe, settings},
    host::fs,
};

const ORIGIN_HEAD: &str = "refs/remotes/origin/HEAD";

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    repository_probes(cx, observe)
}

fn observe(cx: &'static Context) -> Result<Finding> {
    let needed = cx.profile.setting(&settings::git_history::NEEDED)?;
    let config = GitConfig::of(cx)?;
    let mut problems = Vec::from_iter(partial(cx, config, needed)?);
    // A graded task's history is cut on purpose, and a fetch would bring the answer back.
    if needed || !is_graded(cx)? {
        problems.extend(shallow(cx, needed)?);
        problems.extend(no_default_branch(cx, config, needed)?);
    }
    Ok(combine(problems, "No history that the run needs is seen to be missing."))
}

fn shallow(cx: &'static Context, needed: bool) -> Result<Option<Finding>> {
    let repository = git_dirs(cx)?;
    if !fs::exists(&repository.common.join("shallow"))? {
        return Ok(None);
    }
    let message = "It is a shallow clone, so `git log` and `git blame` stop short, and a diff or a rebase against another \
                   branch may find no merge base.";
    let command = "git fetch --unshallow";
    Ok(Some(if needed {
        Finding::fail(message).fix(fetching(cx, command, |git| git.unshallow(&repository.top)))
    } else {
        Finding::warn(message).advice(format!("run `{command}`"))
    }))
}

fn partial(cx: &Context, config: &GitConfig, needed: bool) -> Result<Option<Finding>> {
    let promisor = config.matching("remote.", ".promisor").find(|entry| entry.flag() == Some(true));
    let legacy = config.get("extensions.partialclone").map(|entry| entry.value.as_str());
    let Some(remote) = promisor.and_then(|entry| entry.subsection()).or(legacy) else { return Ok(None) };
    // The walk ends at the first object that is missing, and the oldest commits are the likeliest to lack one.
    let walk = ["rev-list", "--objects", "--quiet", "--all", "--max-count=1000", "--reverse"];
    let output = git(cx, &cx.launch.env).command(&walk)?.run()?.in_time()?;
    if !status::wanted_to_fetch(&output) && !output.stderr_tail().contains("missing") {
        return output.success().map(|_| None);
    }
    let message = format!(
        "It is a partial clone, so `git log -p`, `git blame` and a checkout of another commit fail wherever the agent \
         cannot fetch from {remote}."
    );
    Ok(Some(Finding::fail_if(needed, message).advice("clone it without --filter")))
}

/// A repository that was never cloned has no `origin/HEAD` either, so that alone is no fault.
fn no_default_branch(cx: &Context, config: &GitConfig, needed: bool) -> Result<Option<Finding>> {
    let Some(refspec) = config.get("remote.origin.fetch") else { return Ok(None) };
    let ask = |words: &[&str]| run_git(cx, &cx.launch.env, words);
    let exists = |name: &str| ask(&["rev-parse", "--verify", "--quiet", name]).map(|answer| answer.ok());
    if exists(ORIGIN_HEAD)? {
        return Ok(None);
    }
    let target = ask(&["symbolic-ref", "--quiet", ORIGIN_HEAD])?;
    if target.ok() {
        let message =
            format!("origin/HEAD points to {}, which is not there, so a diff against it fails.", target.text());
        return Ok(Some(
            Finding::fail_if(needed, message).advice("run `git fetch && git remote set-head origin --auto`"),
        ));
    }
    if refspec.value.contains('*') || exists("refs/remotes/origin/main")? || exists("refs/remotes/origin/master")? {
        return Ok(None);
    }
    let message = "It is a single-branch clone without the origin's default branch, so a diff against that one fails, \
                   even after `git fetch`.";
    Ok(Some(Finding::fail_if(needed, message).advice("run `git remote set-branches origin '*' && git fetch`")))
}
