//! The checkout holds what an earlier run or its set-up left, which this run would trip over or take for its own work.

use std::path::Path;

use super::{combine, git_dirs, is_graded, repository_probes, some_paths, status};
use crate::{
    Result,
    check::{Context, Finding, Probe},
    host::fs,
};

/// What git keeps in its directory while a command is unfinished, that command, and how to give it up.
const UNFINISHED: [(&str, &str, &str); 7] = [
    ("rebase-merge", "rebase", "--abort"),
    ("rebase-apply/applying", "am", "--abort"),
    ("rebase-apply", "rebase", "--abort"),
    ("MERGE_HEAD", "merge", "--abort"),
    ("CHERRY_PICK_HEAD", "cherry-pick", "--abort"),
    ("REVERT_HEAD", "revert", "--abort"),
    ("BISECT_LOG", "bisect", "reset"),
];

/// Directories of installed packages, which nobody means to commit.
const INSTALLED: [&str; 3] = ["node_modules", ".venv", "venv"];

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    repository_probes(cx, observe)
}

fn observe(cx: &Context) -> Result<Finding> {
    let repository = git_dirs(cx)?;
    let changes = status::changes(cx)?.unwrap_or_default();
    let paths = |is_wanted: &dyn Fn(&status::Changed) -> bool| -> Vec<&Path> {
        changes.iter().filter(|change| is_wanted(change)).map(|change| change.path).collect()
    };
    let mut problems = Vec::new();
    if let Some((_, command, undo)) = UNFINISHED.iter().find(|(mark, ..)| fs::is_visible(&repository.own.join(mark))) {
        let message = format!("A `git {command}` is in progress, and the run's commits would become part of it.");
        problems.push(Finding::warn(message).advice(format!("finish it, or run `git {command} {undo}`")));
    }
    let conflicts = paths(&status::Changed::is_conflicted);
    if !conflicts.is_empty() {
        let message = format!("git would refuse to commit while {} has conflicts.", some_paths(&conflicts));
        problems.push(Finding::warn(message).advice("resolve the conflicts, unless that is the task"));
    }
    let workspace = fs::canonical(&cx.launch.workspace);
    let swept_in = paths(&|change| {
        if !change.is_untracked() {
            return false;
        }
        let path = repository.top.join(change.path);
        let is_installed = INSTALLED.iter().any(|name| path.ends_with(name));
        path.starts_with(&workspace) && (is_installed || fs::is_visible(&path.join(".git")))
    });
    if !swept_in.is_empty() {
        let message = format!(
            "`git add -A` would take in installed packages or another repository, which nothing ignores: {}.",
            some_paths(&swept_in)
        );
        problems.push(Finding::warn(message).advice("list them in .git/info/exclude"));
    }
    if problems.is_empty() && !changes.is_empty() && is_graded(cx)? {
        let message = format!(
            "What is not committed before the run would be graded as the model's work: {}.",
            some_paths(&paths(&|_| true))
        );
        problems.push(Finding::warn(message).advice("commit, ignore or remove those files"));
    }
    Ok(combine(problems, "Nothing that would get in the run's way is left in the checkout."))
}
