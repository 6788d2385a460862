//! Any program that calls a model: it is told that the work is done, and its requests are judged.

use std::collections::BTreeMap;

use super::{
    cap,
    conversation::{Conversation, EndReason, ProgramEnd},
    endpoint, explain,
    scenario::Scenario,
};
use crate::{
    agent::driver::DUMMY_KEY,
    api::ModelRequest,
    check::{CheckId, Finding, Status},
    host::{Command, Env},
    profile::AgentName,
    text::count,
};

pub fn rehearse(scenario: &Scenario, words: &[String], env: &Env) -> Vec<Finding> {
    let Some((program, arguments)) = words.split_first() else { return Vec::new() };
    let subject = program.rsplit('/').next().unwrap_or(program);
    // The harness may start any agent, and each is configured for a port of its own.
    let ports = AgentName::ALL.map(endpoint::port);
    let mut env = env.clone();
    env.extend(scenario.agents.values().flat_map(|setup| &setup.env));
    env.extend(endpoint::variables());
    let keys = AgentName::ALL.into_iter().filter_map(|agent| agent.spec().key_variables.first());
    env.extend(keys.chain(&["OPENAI_API_KEY"]).map(|name| (name, DUMMY_KEY)));
    endpoint::bypass_proxy(&mut env);
    let command = Command::new(program, &env).args(arguments).dir(&scenario.dir);
    let (requests, ended) = match Conversation::start(command, &ports, scenario.timeout) {
        Ok(conversation) => conversation.finish(),
        Err(error) => return vec![Finding::fail(format!("{error}.")).of(CheckId::REHEARSE_START, subject)],
    };
    let Some(first) = requests.first() else {
        let mut findings = vec![judge_silence(&ended).of(CheckId::REHEARSE_START, subject)];
        explain::failures(&mut findings, &ended);
        return findings;
    };
    let made = count(requests.len(), "request");
    let made = format!("It made {made}, the first to {} with {}.", first.model, cap::describe(first.output_cap));
    let mut findings = vec![Finding::pass(made).seen(cap::on_the_wire(first)).of(CheckId::REHEARSE_START, subject)];
    for request in working_requests(&requests) {
        findings.push(judge_cap(request, scenario).of(CheckId::REHEARSE_WRITE, format!("{subject}/{}", request.model)));
    }
    let mut finish = ended.judge(&format!("It {}.", ended.how));
    // A harness may rightly be unhappy with a model that only says "Done.", or have many tasks to ask about.
    if finish.status == Status::Fail && !matches!(ended.how, EndReason::Hung(..)) {
        finish.status = Status::Warn;
    }
    findings.push(finish.of(CheckId::REHEARSE_FINISH, subject));
    explain::failures(&mut findings, &ended);
    // A bad exit only warns, unless the harness printed the signature of a known fault.
    if matches!(ended.how, EndReason::Exited(_))
        && let Some(finish) = findings.last_mut()
        && finish.cause.is_some()
    {
        finish.status = Status::Fail;
    }
    findings
}

/// What programs say when they reach for the network or a service's socket, of which the sandbox has neither.
const ISOLATION_ERRORS: [&str; 8] = [
    "Docker daemon",
    "docker.sock",
    "DockerException",
    "EAI_AGAIN",
    "ENOTFOUND",
    "name resolution",
    "Could not resolve host",
    "Network is unreachable",
];

/// Judges a harness that never called the model. If the sandbox stopped it, that says nothing of a real run.
fn judge_silence(ended: &ProgramEnd) -> Finding {
    let mut message = format!("It {}, and never called the model.\n{}", ended.how, ended.quote());
    let said = [&ended.stderr, &ended.stdout].map(|output| String::from_utf8_lossy(output)).concat();
    let mut status = Status::Fail;
    if ISOLATION_ERRORS.iter().any(|words| said.contains(words)) {
        status = Status::Unknown;
        message += "\nIt reached for the network or for Docker, which a rehearsal does not have.";
    }
    let advice = "make it take its endpoint from $ANTHROPIC_BASE_URL, $OPENAI_BASE_URL or $PREFLIGHT_MODEL_URL";
    Finding::new(status, message).advice(advice)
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

fn judge_cap(request: &ModelRequest, scenario: &Scenario) -> Finding {
    let advice = "set max_tokens where the harness makes its client, since libraries fall back to a small one";
    let finding = match cap::judge(request.output_cap, scenario.output_tokens) {
        Some(too_low) => too_low.advice(advice),
        None => Finding::pass(format!("Its requests carry {}.", cap::describe(request.output_cap))),
    };
    finding.seen(cap::on_the_wire(request))
}
