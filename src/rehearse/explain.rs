//! Names the check that explains a failed step, by the signatures that `diagnose` knows.

use super::conversation::ProgramEnd;
use crate::{
    catalogue::Grade,
    check::{CheckId, Finding, Status},
    diagnose::{self, TextOrigin},
};

/// Gives causes to the failures of one program. One cause is one failure: later steps that it also broke are skipped.
pub fn failures(findings: &mut [Finding], ended: &ProgramEnd) {
    let mut first_with_cause: Vec<(CheckId, CheckId)> = Vec::new();
    for finding in findings.iter_mut().filter(|finding| finding.status <= Status::Warn) {
        finding.cause = finding.cause.take().or_else(|| cause(finding, ended));
        // Each server is a subject of its own, and may share a fault with another.
        if finding.subject.contains('/') {
            continue;
        }
        let Some(cause) = finding.cause else { continue };
        match first_with_cause.iter().find(|(earlier, _)| *earlier == cause) {
            Some((_, step)) => skip_after(finding, step.as_str()),
            None if finding.status.blocks() => first_with_cause.push((cause, finding.id)),
            None => {}
        }
    }
}

fn cause(finding: &Finding, ended: &ProgramEnd) -> Option<CheckId> {
    if [CheckId::REHEARSE_START, CheckId::REHEARSE_FINISH].contains(&finding.id) {
        let mut diagnosis = diagnose::output(&ended.stdout, &ended.stderr);
        // Without a trace, an error is only a suspect since the run may have gone well. This one did not.
        if diagnosis.is_from_stderr() {
            diagnosis.causes.append(&mut diagnosis.suspects);
        }
        let mut causes = diagnosis.causes.into_iter().map(|cause| cause.id);
        // The other `run` ids say only how it ended, as the finding does.
        let named = causes.find(|id| !id.is_in("run"));
        return named.or_else(|| Some(TextOrigin::Error.find(&finding.message)?.signature.id));
    }
    let sources = [TextOrigin::Refusal, TextOrigin::Mcp, TextOrigin::Command, TextOrigin::Error];
    let mut matches = sources
        .into_iter()
        .flat_map(|source| finding.message.lines().skip(1).filter_map(move |line| source.find(line)));
    matches.find(|found| found.signature.sure).map(|found| found.signature.id)
}

/// Turns a failure into a skip, since it follows from that of `step`.
pub fn skip_after(finding: &mut Finding, step: &str) {
    let message = format!("It cannot pass while `{step}` fails.");
    *finding = Finding::skip(message).of(finding.id, &*finding.subject);
}

/// Points from a failure to the check that can cure it.
pub fn advise(finding: Finding) -> Finding {
    if finding.fix.is_some() {
        return finding;
    }
    let Some(page) = finding.cause.and_then(CheckId::page) else { return finding };
    finding.advice(match page.summary().grade {
        Grade::Advice => format!("see `preflight explain {}`", page.id),
        _ => {
            format!("see `preflight explain {0}`, and `preflight plan --only {0}` for a change that cures it", page.id)
        }
    })
}
