//! Judges a harness by its requests and by how it ended.

use std::collections::BTreeMap;

use super::{fault::Faults, script::Script};
use crate::{
    api::ModelRequest,
    check::{CheckId, Finding, Status},
    host::command::Exit,
    rehearse::{
        cap,
        conversation::{EndReason, ProgramEnd},
        explain,
    },
    text::{
        count,
        errors::{Message, Severity},
    },
};

/// What programs say when they reach for the network or a service's socket, of which the sandbox has neither.
const ISOLATION_ERRORS: [&str; 9] = [
    "Docker daemon",
    "Docker Engine",
    "docker.sock",
    "DockerException",
    "EAI_AGAIN",
    "ENOTFOUND",
    "name resolution",
    "Could not resolve host",
    "Network is unreachable",
];
const ISOLATED: &str = "It reached for the network or for Docker, which a rehearsal does not have.";

pub struct Outcome<'a> {
    pub subject: &'a str,
    pub requests: &'a [ModelRequest],
    pub ended: &'a ProgramEnd,
    pub script: &'a Script,
    pub faults: &'a Faults<'a>,
    /// The variable that sent its requests to a SOCKS proxy, if none arrived there.
    pub unused_proxy: Option<&'a str>,
}

impl Outcome<'_> {
    /// `need` is `run.output_tokens`.
    pub fn judge(&self, need: Option<u64>) -> Vec<Finding> {
        let subject = self.subject;
        let mut findings = vec![self.start().of(CheckId::REHEARSE_START, subject)];
        if !self.requests.is_empty() {
            let fault = self.faults.judge(self.ended).map(|found| found.of(CheckId::REHEARSE_FAULT, subject));
            let gave_up = fault.as_ref().is_some_and(|found| found.status.blocks());
            findings.extend(fault);
            let mut later = [
                self.shell().of(CheckId::REHEARSE_SHELL, subject),
                self.finish().of(CheckId::REHEARSE_FINISH, subject),
            ];
            if gave_up {
                later.iter_mut().for_each(|found| explain::skip_after(found, "rehearse.fault"));
            }
            let [shell, finish] = later;
            findings.push(shell);
            for request in working_requests(self.requests) {
                let subject = format!("{subject}/{}", request.model);
                findings.push(judge_cap(request, need).of(CheckId::REHEARSE_WRITE, subject));
            }
            findings.push(finish);
        }
        explain::failures(&mut findings, self.ended);
        findings
    }

    fn start(&self) -> Finding {
        let Some(first) = self.requests.first() else { return self.silence() };
        let made = count(self.requests.len(), "request");
        let made = format!("It made {made}, the first to {} with {}.", first.model, cap::describe(first.output_cap));
        Finding::pass(made).seen(cap::on_the_wire(first))
    }

    /// Judges a harness that never called the model. If the sandbox stopped it, that says nothing of a real run.
    fn silence(&self) -> Finding {
        let message = format!("It {}, and never called the model.", self.ended.how);
        let advice = "make it take its endpoint from $ANTHROPIC_BASE_URL, $OPENAI_BASE_URL or $PREFLIGHT_MODEL_URL, \
                      or declare its provider under [provider.NAME]";
        let quote = self.ended.quote();
        // A library that cannot use the proxy may say only that it failed to connect, or retry without a word.
        let is_unexplained = matches!(self.ended.how, EndReason::Hung(..)) || explain::blames_the_provider(&quote);
        if let Some(variable) = self.unused_proxy
            && (quote.to_ascii_lowercase().contains("socks") || (is_unexplained && !self.has_known_cause()))
        {
            let note = format!("${variable} names a SOCKS proxy, and no request reached that.");
            return Finding::fail(message).append(&quote).append(&note).cause(CheckId::NET_PROXY);
        }
        if self.was_isolated() {
            return Finding::unknown(message).append(&quote).append(ISOLATED).advice(advice);
        }
        let failure = Finding::fail(message).append(&quote);
        // An error of its own says more than a guess at its endpoint does.
        if self.has_known_cause() || (self.ended.has_printed(Severity::Error) && !explain::blames_the_provider(&quote))
        {
            return failure;
        }
        failure.advice(advice)
    }

    fn shell(&self) -> Finding {
        match &self.script.failure {
            Some(result) if mentions_isolation(result) => {
                let failure = explain::failed_call("A shell command did not run.", result);
                Finding { status: Status::Unknown, ..failure.append(ISOLATED) }
            }
            Some(result) => explain::failed_call("A shell command did not run.", result),
            None if self.script.has_worked => Finding::pass("It ran a command."),
            None if self.script.was_left_waiting() => Finding::skip("It ended before it sent the command's result."),
            None => Finding::skip("It offered the model no shell tool."),
        }
    }

    fn finish(&self) -> Finding {
        let is_early = self.script.was_left_waiting();
        let when = if is_early { ", before it had sent the result of the model's command" } else { "" };
        let message = format!("It {}{when}.", self.ended.how);
        let has_crashed = self.ended.has_printed(Severity::Crash);
        // It may well log the exception of a fault that it survives.
        let has_new_crash = has_crashed && (self.ended.ends_in_crash() || !self.faults.were_sent());
        let status = match self.ended.how {
            EndReason::Hung(..) => return self.ended.judge(&message),
            // It may only have many tasks to ask about.
            EndReason::Looped => return Finding { status: Status::Warn, ..self.ended.judge(&message) },
            EndReason::Exited(Exit::Exited(0)) if is_early && self.ended.has_printed(Severity::Error) => Status::Fail,
            // It may allow the model a single turn.
            EndReason::Exited(Exit::Exited(0)) if is_early => Status::Warn,
            EndReason::Exited(Exit::Exited(0)) if has_new_crash && !self.was_isolated() => {
                let message = "It exited with status 0, but printed an exception.";
                return Finding::fail_if(self.ended.ends_in_crash(), message).append(&self.ended.quote());
            }
            EndReason::Exited(Exit::Exited(0)) => return self.ended.judge(&message),
            // It may rightly be unhappy with a model that has not solved its task. From 126, a status is the shell's.
            EndReason::Exited(Exit::Exited(..126)) if !is_early && !has_new_crash && !self.has_known_cause() => {
                Status::Warn
            }
            EndReason::Exited(_) => Status::Fail,
        };
        let finding = Finding::new(status, message).append(&self.ended.quote());
        if status == Status::Fail && self.was_isolated() {
            return Finding { status: Status::Unknown, ..finding.append(ISOLATED) };
        }
        finding
    }

    fn has_known_cause(&self) -> bool {
        explain::in_output(&self.ended.messages()).is_some()
    }

    /// Whether it failed for want of what the sandbox lacks. Libraries log such errors and go on, so those do not excuse
    /// an exception of another kind.
    fn was_isolated(&self) -> bool {
        let has_crashed = self.ended.has_printed(Severity::Crash);
        let counts =
            |message: &Message| !has_crashed || !matches!(message.severity, Severity::Notice | Severity::Logged);
        let mut errors = self.ended.messages().into_iter().filter(counts);
        !self.has_known_cause() && errors.any(|message| mentions_isolation(&message.text))
    }
}

fn mentions_isolation(text: &str) -> bool {
    ISOLATION_ERRORS.iter().any(|words| text.contains(words))
}

/// Returns the request of each model that says most about its cap. A title or a health check has a small cap on purpose,
/// and no tools. So of requests with tools the lowest cap counts, and if there are none, the highest.
fn working_requests(requests: &[ModelRequest]) -> impl Iterator<Item = &ModelRequest> {
    let with_tools = requests.iter().any(|request| !request.tools.is_empty());
    let mut working: Vec<_> = requests.iter().filter(|request| request.tools.is_empty() != with_tools).collect();
    working.sort_by_key(|request| request.output_cap.unwrap_or(u64::MAX));
    if with_tools {
        working.reverse();
    }
    working.into_iter().map(|request| (&request.model, request)).collect::<BTreeMap<_, _>>().into_values()
}

fn judge_cap(request: &ModelRequest, need: Option<u64>) -> Finding {
    let advice = "set max_tokens where the harness makes its client, since libraries fall back to a small one";
    let finding = match cap::judge(request.output_cap, need) {
        Some(too_low) => too_low.advice(advice),
        None => Finding::pass(format!("Its requests carry {}.", cap::describe(request.output_cap))),
    };
    finding.seen(cap::on_the_wire(request))
}
