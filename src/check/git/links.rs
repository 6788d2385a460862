//! The repository refers to a path that is not there, as when only a part of it was mounted, copied or moved.
//!
//! git refuses to say anything about most such repositories, so its files are read, as gitrepository-layout(5) has them.

use std::path::{Path, PathBuf};

use super::{combine, config::GitConfig, in_repository, run_git, top};
use crate::{
    Result,
    agent::workspace::WorkTree,
    check::{Context, Finding, Probe},
    host::fs,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    if !in_repository(cx) {
        return Ok(Vec::new());
    }
    Ok(vec![Probe::new(cx.workspace_name(), || observe(cx)).in_workspace(cx)])
}

fn observe(cx: &Context) -> Result<Finding> {
    let top = top(cx);
    if let Some(target) = missing_git_dir(&top) {
        let is_worktree = fs::dir_of(&target).ends_with("worktrees");
        let message = format!(
            "Every git command would stop with \"not a git repository\": {} is a {}, and its .git points to {}, which is not there.",
            cx.show(&top),
            if is_worktree { "linked worktree" } else { "checkout whose repository is kept elsewhere" },
            cx.show(&target)
        );
        return Ok(Finding::fail(message).advice(match is_worktree {
            true => "mount the main repository at the same path, or run `git worktree repair` in it if it has moved",
            false => "mount that repository at the same path, or work in a clone",
        }));
    }
    let mut problems = Vec::new();
    if let Some(tree) = WorkTree::around(&top) {
        problems.extend(missing_alternate(cx, &tree));
        problems.extend(missing_worktrees(cx, &tree));
    }
    // Why git cannot show its settings is for `git.responsive` to say.
    if let Ok(config) = GitConfig::of(cx) {
        problems.extend(missing_remote(cx, config));
    }
    Ok(combine(problems, "The paths that the repository refers to are there."))
}

/// Returns where the `.git` file of the work tree `top` points, if nothing is there.
pub(super) fn missing_git_dir(top: &Path) -> Option<PathBuf> {
    let target = top.join(first_line(&top.join(".git"))?.strip_prefix("gitdir: ")?);
    is_absent(&target).then_some(target)
}

fn missing_alternate(cx: &Context, tree: &WorkTree) -> Option<Finding> {
    let objects = tree.common.join("objects");
    let list = objects.join("info/alternates");
    let text = fs::read_text(&list).ok()??;
    let lenders = text.lines().filter(|line| !line.is_empty() && !line.starts_with(['#', '"']));
    let lender = lenders.map(|line| objects.join(line)).find(|lender| is_absent(lender))?;
    let has_head = run_git(cx, &cx.launch.env, &["rev-parse", "--verify", "HEAD^{tree}"]).is_ok_and(|it| it.ok());
    let message = format!(
        "git {}: it borrows objects from {}, which is not there ({}).",
        if has_head { "may not find older commits and files" } else { "cannot read the current commit" },
        cx.show(&lender),
        cx.show(&list)
    );
    Some(Finding::fail_if(!has_head, message).advice("mount that folder at the same path, or clone with --dissociate"))
}

/// Finds the worktrees that the repository lists at a path where they are not. A lock says that this is meant.
fn missing_worktrees(cx: &Context, tree: &WorkTree) -> Vec<Finding> {
    let mut problems = Vec::new();
    for entry in fs::list(&tree.common.join("worktrees")).unwrap_or_default() {
        let Some(listed) = first_line(&entry.join("gitdir")).map(|link| entry.join(link)) else { continue };
        if !is_absent(&listed) || fs::is_visible(&entry.join("locked")) {
            continue;
        }
        let place = cx.show(fs::dir_of(&listed));
        let head = first_line(&entry.join("HEAD")).unwrap_or_default();
        if entry == tree.own {
            let message = format!(
                "The repository lists this worktree at {place}, so `git worktree prune` or `git gc` may cut it off."
            );
            problems.push(Finding::warn(message).advice("run `git worktree repair` here, or `git worktree lock`"));
        } else if problems.is_empty()
            && let Some(branch) = head.strip_prefix("ref: refs/heads/")
        {
            let message =
                format!("git would refuse to check out {branch}: the worktree {place} holds it, and is not there.");
            problems.push(
                Finding::warn(message).advice("run `git worktree prune` if it is gone, or else `git worktree lock`"),
            );
        }
    }
    problems
}

fn missing_remote(cx: &Context, config: &GitConfig) -> Option<Finding> {
    let url = &config.get("remote.origin.url")?.value;
    let path = url.strip_prefix("file://").unwrap_or(url);
    let is_rewritten = config.matching("url.", ".insteadof").any(|rule| url.starts_with(&rule.value));
    // git also tries the name with `.git` at its end.
    let is_gone = [path.to_owned(), format!("{path}.git")].iter().all(|path| is_absent(Path::new(path)));
    if !path.starts_with('/') || path.contains('%') || is_rewritten || !is_gone {
        return None;
    }
    let message =
        format!("A fetch or a push would fail: the origin is {}, which is not there.", cx.show(Path::new(path)));
    Some(Finding::warn(message).advice("run `git remote set-url origin URL`, or `git remote remove origin`"))
}

fn first_line(file: &Path) -> Option<String> {
    Some(fs::read_text(file).ok()??.lines().next()?.trim_end().to_owned())
}

/// A path that may not be looked at is not absent.
fn is_absent(path: &Path) -> bool {
    fs::exists(path) == Ok(false)
}
