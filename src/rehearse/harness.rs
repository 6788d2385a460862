//! Any program that calls a model: it is told that the work is done, and its requests are judged.

use std::collections::BTreeMap;

use super::{
    cap::{self, Need},
    conversation::{Conversation, Ended, How},
    endpoint, explain,
    plan::Plan,
};
use crate::{
    agent::driver::DUMMY_KEY,
    api::ModelRequest,
    check::{CheckId, Finding, Status},
    host::{Command, Env, command::Ending},
    profile::AgentName,
    text::count,
};

pub fn rehearse(plan: &Plan, words: &[String], env: &Env) -> Vec<Finding> {
    let Some((program, arguments)) = words.split_first() else { return Vec::new() };
    let subject = program.rsplit('/').next().unwrap_or(program);
    // The harness may start any agent, and each is configured for a port of its own.
    let (ports, mut env) = (AgentName::ALL.map(endpoint::port), env.clone());
    env.extend(plan.roles.values().flat_map(|role| &role.env));
    env.extend(endpoint::variables());
    let keys = AgentName::ALL.into_iter().filter_map(|agent| agent.spec().key_variables.first());
    env.extend(keys.chain(&["OPENAI_API_KEY"]).map(|name| (name, DUMMY_KEY)));
    endpoint::bypass_proxy(&mut env);
    let command = Command::new(program, &env).args(arguments).folder(&plan.folder);
    let (requests, ended) = match Conversation::start(command, &ports, plan.timeout) {
        Ok(talk) => talk.finish(),
        Err(error) => return vec![Finding::fail(format!("{error}.")).of(CheckId::REHEARSE_START, subject)],
    };
    let mut findings = Vec::new();
    if let Some(first) = requests.first() {
        let made = format!(
            "It made {}, the first to {} with {}.",
            count(requests.len(), "request"),
            first.model,
            cap::describe(first.output_cap)
        );
        findings.push(Finding::pass(made).seen(cap::on_the_wire(first)).of(CheckId::REHEARSE_START, subject));
        findings.extend(working_requests(&requests).map(|request| judge_cap(request, plan, subject)));
        findings.push(judge_ending(&ended).of(CheckId::REHEARSE_FINISH, subject));
    } else {
        findings.push(judge_silence(&ended, subject));
    }
    explain::failures(&mut findings, &ended);
    if requests.is_empty() {
        return findings;
    }
    // An exit with the words of a known fault is more than unhappiness with the scripted model.
    if let (How::Itself(_), Some(last)) = (&ended.how, findings.last_mut().filter(|last| last.cause.is_some())) {
        last.status = Status::Fail;
    }
    findings
}

/// What programs say when they reach for the network or a service's socket, of which the sandbox has neither.
const CUT_OFF: [&str; 8] = [
    "Docker daemon",
    "docker.sock",
    "DockerException",
    "EAI_AGAIN",
    "ENOTFOUND",
    "name resolution",
    "Could not resolve host",
    "Network is unreachable",
];

/// A harness that never called the model. If the sandbox stopped it, that says nothing of a real run.
fn judge_silence(ended: &Ended, subject: &str) -> Finding {
    let mut message = format!("It {}, and never called the model.\n{}", ended.how, ended.last_words());
    let said = [&ended.stderr, &ended.stdout].map(|output| String::from_utf8_lossy(output)).concat();
    let mut status = Status::Fail;
    if CUT_OFF.iter().any(|words| said.contains(words)) {
        status = Status::Unknown;
        message += "\nIt reached for the network or for Docker, which a rehearsal does not have.";
    }
    let advice = "make it take its endpoint from $ANTHROPIC_BASE_URL, $OPENAI_BASE_URL or $PREFLIGHT_MODEL_URL";
    Finding::new(status, message).of(CheckId::REHEARSE_START, subject).advice(advice)
}

/// For each model, the request that says most about its cap. A title or a health check has a small cap on purpose, and
/// no tools. So of requests with tools the lowest cap counts, and if there are none, the highest.
fn working_requests(requests: &[ModelRequest]) -> impl Iterator<Item = &ModelRequest> {
    let with_tools = requests.iter().any(|request| !request.tools.is_empty());
    let mut working: Vec<_> = requests.iter().filter(|request| request.tools.is_empty() != with_tools).collect();
    working.sort_by_key(|request| request.output_cap.unwrap_or(u64::MAX));
    if with_tools {
        working.reverse();
    }
    working.into_iter().map(|request| (&request.model, request)).collect::<BTreeMap<_, _>>().into_values()
}

fn judge_cap(request: &ModelRequest, plan: &Plan, subject: &str) -> Finding {
    let enough = || Finding::pass(format!("Its requests carry {}.", cap::describe(request.output_cap)));
    let outcome = Need(plan.output_tokens).judge(request.output_cap).unwrap_or_else(enough);
    let finding =
        outcome.seen(cap::on_the_wire(request)).of(CheckId::REHEARSE_WRITE, format!("{subject}/{}", request.model));
    match finding.status {
        Status::Pass => finding,
        _ => finding
            .advice("set max_tokens where the harness makes its client, since libraries fall back to a small one"),
    }
}

/// A harness may rightly be unhappy with a model that only says "Done.", or have many tasks to ask about.
fn judge_ending(ended: &Ended) -> Finding {
    let told = format!("It {}.\n{}", ended.how, ended.last_words());
    match ended.how {
        How::Itself(Ending::Exited(0)) => Finding::pass("It exited with status 0."),
        How::Itself(_) => Finding::warn(told),
        How::Looped => Finding::warn(told).cause(CheckId::RUN_LOOP),
        How::Hung(..) => Finding::fail(told).cause(CheckId::RUN_STALL),
    }
}
