//! Names the check that explains a failed step, by the signatures that `diagnose` knows.

use super::{conversation::ProgramEnd, output};
use crate::{
    check::{CheckId, Finding, Status},
    diagnose::{self, TextOrigin},
    text::{
        self,
        errors::{self, Message, Severity},
    },
};

/// How many lines of a tool's result a finding quotes.
const RESULT_LINES: usize = 8;

/// Gives causes to the failures of one program, and attaches its output to them. One cause is one failure: later steps
/// that it also broke are skipped.
pub fn failures(findings: &mut [Finding], ended: &ProgramEnd) {
    let mut first_with_cause: Vec<(CheckId, CheckId)> = Vec::new();
    for finding in findings.iter_mut().filter(|finding| finding.status <= Status::Warn) {
        finding.cause = finding.cause.take().or_else(|| cause(finding, ended));
        // An agent may refuse a server's tool in the words in which it refuses its own.
        if finding.id == CheckId::REHEARSE_CALL && finding.cause == Some(CheckId::AGENT_PERMISSIONS) {
            finding.cause = Some(CheckId::MCP_APPROVAL);
        }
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
    output::attach(findings, ended);
}

/// Returns a failure that quotes the error in a tool's result, and carries all of that result.
pub fn failed_call(message: &str, result: &str) -> Finding {
    // bwrap's --disable-userns writes a sysctl, and a rehearsal keeps those read-only.
    if result.contains("/proc/sys/user/max_user_namespaces: Read-only file system") {
        return Finding::skip("The agent's own sandbox cannot start inside a rehearsal.");
    }
    let result = String::from_utf8_lossy(&output::bounded(result.as_bytes())).into_owned();
    let messages = errors::messages(result.as_bytes());
    let known = in_result(&messages);
    let mut quote = errors::quote(&messages, known.map(|(index, _)| index), RESULT_LINES);
    // A result may be JSON of a form that holds no message.
    if quote.is_empty() {
        quote = text::excerpt(result.as_bytes(), RESULT_LINES);
    }
    Finding { output: Some(result), ..Finding::fail(message).append(&quote).cause(known.map(|(_, cause)| cause)) }
}

fn cause(finding: &Finding, ended: &ProgramEnd) -> Option<CheckId> {
    // The errors that follow a rehearsed fault are not the machine's.
    if finding.id == CheckId::REHEARSE_FAULT {
        return None;
    }
    if ![CheckId::REHEARSE_START, CheckId::REHEARSE_FINISH].contains(&finding.id) {
        let (_, quoted) = finding.message.split_once('\n')?;
        return in_result(&errors::messages(quoted.as_bytes())).map(|(_, cause)| cause);
    }
    in_output(&ended.messages()).map(|(_, cause)| cause).or_else(|| {
        let diagnosis = diagnose::output(&ended.stdout, &ended.stderr);
        // Without a trace it reads the last lines as they are, source code and all.
        let causes = if diagnosis.is_from_stderr() { Vec::new() } else { diagnosis.causes };
        causes.into_iter().map(|cause| cause.id).find(|&id| can_explain(id))
    })
}

/// Returns the index of the gravest message of a program that has a known cause, and that cause.
pub fn in_output(messages: &[Message]) -> Option<(usize, CheckId)> {
    let known = messages.iter().enumerate().filter_map(|(index, message)| {
        let origins: &[_] = match message.severity {
            Severity::Notice => &[TextOrigin::Notice],
            _ => &[TextOrigin::Error, TextOrigin::Relayed],
        };
        let mut found = origins.iter().filter_map(|origin| origin.find(&message.text));
        let signature = found.find(|found| found.signature.sure && can_explain(found.signature.id))?.signature;
        Some((message.severity, index, signature.id))
    });
    // What only a log or a warning says does not explain a crash, which says why it happened.
    let has_crashed = messages.iter().any(|message| message.severity == Severity::Crash);
    let known = known.filter(|(severity, ..)| !has_crashed || !matches!(severity, Severity::Notice | Severity::Logged));
    known.max().map(|(_, index, cause)| (index, cause))
}

/// The same for a tool's result, in which the agent's own refusal counts before what a command printed.
fn in_result(messages: &[Message]) -> Option<(usize, CheckId)> {
    let origins = [TextOrigin::Refusal, TextOrigin::Mcp, TextOrigin::Command, TextOrigin::Error];
    origins.into_iter().find_map(|origin| {
        messages.iter().enumerate().find_map(|(index, message)| {
            let texts = message.text.lines().chain([message.text.as_str()]);
            let mut signatures = texts.filter_map(|text| Some(origin.find(text)?.signature));
            signatures.find(|signature| signature.sure && can_explain(signature.id)).map(|found| (index, found.id))
        })
    })
}

/// Whether `text` is the error of a client that could not use its provider.
pub fn blames_the_provider(text: &str) -> bool {
    TextOrigin::Error.find(text).is_some_and(|found| found.signature.id.is_in("provider"))
}

/// A rehearsal has no provider to blame, and the `run` ids say only how it ended, as the finding does.
fn can_explain(id: CheckId) -> bool {
    !id.is_in("provider") && !id.is_in("run")
}

/// Turns a failure into a skip, since it follows from that of `step`.
pub fn skip_after(finding: &mut Finding, step: &str) {
    let skip = Finding::skip(format!("It cannot pass while `{step}` fails.")).of(finding.id, &*finding.subject);
    *finding = Finding { output: finding.output.take(), ..skip };
}

/// Points from a failure to the page of its cause. Only that check can tell whether `apply` has a fix here.
pub fn advise(finding: Finding) -> Finding {
    match finding.cause {
        Some(cause) if finding.fix.is_none() => finding.advice(format!("see `preflight explain {cause}`")),
        _ => finding,
    }
}
