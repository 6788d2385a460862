//! Hooks that change a run without failing it.

use std::{collections::HashSet, path::Path};

use itertools::Itertools;

use crate::{
    agent::{
        driver::{Driver, PROMPT},
        workspace,
    },
    api::server::PendingRequest,
    check::Finding,
    host::fs,
    rehearse::conversation::{Conversation, ProgramEnd},
    text::{self, count},
};

/// The turns that an agent took after the model had said that it was done.
pub struct ExtraTurns {
    count: usize,
    /// What the model was told at the first of them.
    pub reason: String,
}

/// Answers `last`, and every request after it, by saying that the work is done.
pub fn say_done(conversation: &mut Conversation, last: PendingRequest) -> Option<ExtraTurns> {
    let known: HashSet<_> = last.request.texts.iter().cloned().collect();
    let mut extra: Option<ExtraTurns> = None;
    conversation.dismiss(last);
    while let Some(pending) = conversation.next() {
        let texts = &pending.request.texts;
        // A request without the prompt belongs to a conversation of its own, such as that of a hook which asks a model.
        if texts.iter().any(|text| text.contains(PROMPT)) {
            let reason = || texts.iter().filter(|text| !known.contains(*text) && text.trim() != "Done.").join("\n");
            extra.get_or_insert_with(|| ExtraTurns { count: 0, reason: quote(&reason()) }).count += 1;
        }
        conversation.dismiss(pending);
    }
    extra
}

/// Returns git's record of each move of HEAD.
pub fn head_moves(dir: &Path) -> String {
    workspace::head_log(dir).and_then(|log| fs::read_text(&log).ok()?).unwrap_or_default()
}

/// `late_moves` are the [`head_moves`] since the model had finished.
pub fn judge(driver: &Driver, extra: Option<ExtraTurns>, late_moves: &str, ended: &ProgramEnd) -> Vec<Finding> {
    let [stdout, stderr] = [&ended.stdout, &ended.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let problems = (driver.hook_problems)(&stdout, &stderr).into_iter().unique();
    let mut findings: Vec<_> =
        problems.map(|problem| Finding::warn(problem).advice("repair the hook, or remove it")).collect();
    if let Some(ExtraTurns { count: turns, reason }) = extra {
        let message = format!(
            "When the model had finished, it was sent back for {}, as a stop hook does. Its last answer is then not the task's.",
            count(turns, "more turn")
        );
        findings.push(Finding::warn(message).append(&reason).advice("have the hook let a headless run stop"));
    }
    if let Some((_, action)) = late_moves.lines().next().and_then(|line| line.split_once('\t')) {
        let message =
            "When the model had finished, something ran git, as a stop hook may. `git diff` will not show the work.";
        findings.push(
            Finding::warn(message)
                .append(&text::excerpt(action.as_bytes(), 1))
                .advice("turn the hook off for headless runs"),
        );
    }
    if findings.is_empty() {
        findings.push(Finding::pass("It took no turn after the model had finished, and reported no broken hook."));
    }
    findings
}

/// Returns the start of what a hook said, without the tags and the preamble that an agent may put around it.
fn quote(reason: &str) -> String {
    let reason = text::safe(reason);
    let is_tag = |line: &str| line.starts_with('<') && line.find('>') == Some(line.len() - 1);
    let lines: Vec<_> = reason.lines().map(str::trim).filter(|line| !line.is_empty() && !is_tag(line)).collect();
    let heading = lines.iter().position(|line| line.contains("hook") && line.ends_with(':'));
    lines.iter().skip(heading.unwrap_or_default()).take(3).map(|line| text::shorten(line, 240)).join("\n")
}
