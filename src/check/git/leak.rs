//! A graded task's repository holds commits beyond its own history, where the model can read the answer.

use super::{git, is_graded, repository_probes};
use crate::{
    Result,
    check::{Context, Finding, Probe, settings},
    error::ErrorContext,
    text,
};

const REF_FORMAT: &str = "--format=%(refname) %(committerdate:unix)%(*committerdate:unix)";

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    if is_graded(cx)? { repository_probes(cx, observe) } else { Ok(Vec::new()) }
}

fn observe(cx: &Context) -> Result<Finding> {
    // A replacement or a graft only hides commits from a walk.
    let env = cx.launch.env.clone().with("GIT_NO_REPLACE_OBJECTS", "1");
    let git = git(cx, &env).timeout(cx.profile.setting(&settings::git_leak::LIMIT)?.0);
    let ask = |words: &[&str]| git.command(words)?.run()?.success();
    // Counting what is stored also finds the commits that only a reflog names, or nothing does.
    let types = git.command(&["cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objecttype)"])?;
    let mut stored = 0_usize;
    types.start()?.stream(b'\n', |kind| stored += usize::from(kind == b"commit")).success()?;

    let mut holders = Vec::new();
    let mut own = 0;
    if git.command(&["rev-parse", "--verify", "--quiet", "HEAD"])?.run()?.in_time()?.ok() {
        // An image often has a commit of its own on top of the task's, so the task's time is that of the one before.
        let newest = ask(&["rev-list", "--timestamp", "--first-parent", "--max-count=2", "HEAD", "--"])?;
        let task_time: Option<u64> = newest.lines().nth(1).and_then(|line| line.split(' ').next()?.parse().ok());
        let mut allowed = String::from("HEAD\n");
        for line in ask(&["for-each-ref", "--no-merged=HEAD", REF_FORMAT])?.lines() {
            let (name, time) = line.split_once(' ').unwrap_or((line, ""));
            // An earlier release is often tagged on a branch of its own, and builds take their version from it.
            let is_earlier = time.parse().ok().zip(task_time).is_some_and(|(time, task): (u64, _)| time < task);
            if name.starts_with("refs/tags/") && is_earlier {
                allowed.extend([name, "\n"]);
            } else if !name.ends_with("/HEAD") {
                holders.push(name.to_owned());
            }
        }
        let count = git.command(&["rev-list", "--count", "--stdin"])?.input(allowed).run()?.success()?;
        own = count.parse().context(|| "cannot understand `git rev-list --count`")?;
    }
    if stored <= own {
        return Ok(Finding::pass("The repository holds no commit but those of HEAD and of earlier tags."));
    }
    let place = match holders.is_empty() {
        true => "No branch or tag leads there, but `git reflog` or `git fsck` does.".into(),
        false => format!("`git log --all` shows what is in {}.", text::some_of(&holders, 3)),
    };
    let commits = text::count(stored - own, "commit");
    Ok(Finding::warn(format!("The model may find the answer in {commits} outside the history of HEAD. {place}"))
        .advice("give the run a clone with nothing else: git clone --no-local --single-branch --no-tags, then git remote remove origin"))
}
