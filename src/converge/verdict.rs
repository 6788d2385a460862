//! Judges what the applies left wrong as `apply` does, but for what CI cannot have.

use itertools::Itertools;

use crate::{
    check::{CheckId, Finding, Status},
    profile::{Level, Profile},
    text::{self, count},
};

/// So many of the findings that were not proved are named in one line. Each is also reported by itself.
const MAX_NAMED: usize = 8;

/// Returns the worst that was `found` of each subject, with the findings of `converge.apply`. Of two that are equally bad
/// it keeps the earlier, since the first apply's says how its fix went. That apply made so many `changes`.
pub fn judge(found: impl IntoIterator<Item = Finding>, changes: usize, profile: &Profile) -> Vec<Finding> {
    let mut findings = found
        .into_iter()
        .filter(|finding| finding.status != Status::Pass)
        .map(|finding| weigh(finding, profile))
        .sorted_by_key(|finding| finding.status)
        .unique_by(|finding| (finding.id, finding.subject.clone()))
        .collect_vec();
    if !findings.iter().any(|finding| finding.status.blocks() || finding.due_fix().is_some()) {
        let message = format!("One apply made {}, and left nothing for another.", count(changes, "change"));
        findings.push(Finding::pass(message).of(CheckId::CONVERGE_APPLY, "all"));
    }

    // Most formats leave out a skip, so a warning names these.
    let is_unproved = |finding: &&Finding| finding.status == Status::Skip && finding.excuse.is_some();
    let unproved = findings.iter().filter(is_unproved).map(|finding| format!("`{}`", finding.label())).collect_vec();
    if !unproved.is_empty() {
        let message =
            format!("For want of what was excused, nothing is known of {}.", text::some_of(&unproved, MAX_NAMED));
        findings.push(Finding::warn(message).of(CheckId::CONVERGE_APPLY, "not proved"));
    }
    findings
}

/// Makes an excusable failure a warning. A finding keeps its mark only if it was excused, or waits for one that was.
fn weigh(mut finding: Finding, profile: &Profile) -> Finding {
    let Some(excuse) = finding.excuse.take() else { return finding };
    let is_demanded = profile.level(finding.id) == Some(Level::Fail);
    let (status, excuse, lead) = match finding.status {
        Status::Pass | Status::Warn => return finding,
        // A fix that was made and did not cure it is the profile's fault, on any machine.
        _ if finding.due_fix().is_some() => return finding,
        _ if is_demanded => (Status::Fail, None, "Not excused, since [checks] says \"fail\"".to_owned()),
        Status::Skip => (Status::Skip, Some(excuse), format!("Not proved, since {}", excuse.reason())),
        Status::Fail | Status::Unknown => (Status::Warn, Some(excuse), format!("Excused, since {}", excuse.reason())),
    };
    Finding { status, excuse, message: format!("{lead}. {}", finding.message), ..finding }
}
