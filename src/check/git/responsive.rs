//! `git status` or `git diff` takes very long, or never returns.

use std::time::Duration;

use super::{git, has_git, in_repository, ownership::may_be_refused, status};
use crate::{
    Result,
    check::{CheckId, Context, Finding, Probe, Status, settings},
    host::command::Output,
    text::human,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    if !in_repository(cx) || !has_git(cx) {
        return Ok(Vec::new());
    }
    let probe = Probe::new(cx.workspace_name(), || observe(cx))
        .explained_by_any(CheckId::FS_LATENCY)
        .explained_by(CheckId::GIT_LINKS, cx.workspace_name())
        .explained_by(CheckId::GIT_HELPERS, cx.workspace_name());
    Ok(vec![if may_be_refused(cx) { probe.explained_by(CheckId::GIT_OWNERSHIP, cx.workspace_name()) } else { probe }])
}

fn observe(cx: &Context) -> Result<Finding> {
    let git = git(cx, &cx.launch.env).timeout(cx.profile.setting(&settings::git_responsive::LIMIT)?.0);
    let diff = match git.command(&["diff", "--no-renames", "--shortstat"]) {
        Ok(command) => command.start()?,
        // Its settings are read first, and a git that cannot show those is of no use either.
        Err(error) => return Ok(Finding::of_error(Status::Fail, error).advice("try `GIT_TRACE=1 git config -l`")),
    };
    let answers = [("status", status::output(cx)?), ("diff", &diff.finish())];
    let slow = cx.profile.setting(&settings::git_responsive::SLOW)?.0;
    let worst = answers.into_iter().min_by_key(|(_, answer)| (answer.ok(), answer.took <= slow));
    let (question, answer) = worst.expect("there are two commands");
    Ok(judge(question, answer, slow))
}

fn judge(question: &str, answer: &Output, slow: Duration) -> Finding {
    let trace = format!("see where it waits: GIT_TRACE=1 git {question}");
    if answer.timed_out() {
        Finding::fail(format!("`git {question}` {}, so a harness that waits for it would hang.", answer.exit))
            .advice(trace)
    } else if status::wanted_to_fetch(answer) {
        Finding::warn(format!("It is a partial clone, and `git {question}` must first fetch from the origin."))
            .advice(format!("run `git {question}` once before the run"))
    } else if !answer.ok() {
        Finding::fail(format!("`git {question}` {}.\n{}", answer.exit, answer.stderr_tail()))
            .advice("repair the repository, or clone it again")
    } else if answer.took > slow {
        Finding::warn(format!("`git {question}` takes {}, and agents run it in every turn.", human(answer.took)))
            .advice(trace)
    } else {
        Finding::pass(format!("`git status` and `git diff` answer in {}.", human(answer.took)))
    }
}
