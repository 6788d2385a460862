//! Any program that calls a model. The `script` has it run one command and finish, after any `fault`. Its `providers`
//! lead to the scripted model, and the `verdict` says how it went.

mod fault;
mod providers;
mod script;
mod socks;
mod tools;
mod verdict;

pub use fault::Fault;
use std::time::Duration;

use fault::Faults;
use providers::Providers;
use script::Script;
use serde::{Deserialize, Serialize};
use socks::SocksProxy;

use super::{conversation::Conversation, endpoint, repository, sandbox::SandboxSetup, scenario::Scenario};
use crate::{
    Result,
    agent::driver::DUMMY_KEY,
    check::{CheckId, Context, Finding},
    host::{Command, Env, fs, progress},
    profile::AgentName,
};

#[derive(Serialize, Deserialize)]
pub struct Harness {
    program: Program,
    faults: Vec<Fault>,
    providers: Providers,
    socks: Option<SocksProxy>,
}

#[derive(Serialize, Deserialize)]
enum Program {
    Command(Vec<String>),
    Agent(AgentName),
}

/// Rehearses the command `words`. If there is none, each of the run's agents meets the `faults` in its place.
pub fn all(cx: &'static Context, timeout: Duration, words: Vec<String>, faults: &[Fault]) -> Result<Vec<Finding>> {
    let harness =
        |program, socks| Harness { program, faults: faults.into(), providers: Providers::of(cx.profile), socks };
    let sandbox = SandboxSetup::new(cx, timeout)?;
    let mut findings = Vec::new();
    if words.is_empty() {
        for agent in cx.agents() {
            progress::say(format!("rehearsing {}", agent.name()));
            findings.extend(sandbox.harness(harness(Program::Agent(agent.name()), None))?);
        }
    } else {
        findings = sandbox.with_every_agent()?.harness(harness(Program::Command(words), SocksProxy::of(cx)))?;
    }
    super::output::keep(&mut findings, &cx.state);
    Ok(findings)
}

/// Runs in the sandbox.
pub fn rehearse(scenario: &Scenario, harness: &Harness, env: &Env) -> Vec<Finding> {
    let mut env = env.clone();
    let mut words = match &harness.program {
        Program::Command(words) => {
            lead_to_the_model(scenario, &mut env);
            words.clone()
        }
        Program::Agent(name) => {
            let setup = &scenario.agents[name];
            if let Some(unsupported) = &setup.unsupported {
                let finding = Finding::unknown(format!("It cannot be rehearsed, since {unsupported}."));
                return vec![finding.of(CheckId::REHEARSE_START, name)];
            }
            repository::ensure(&setup.dir, &env);
            env.extend(&setup.env);
            [vec![setup.program.to_string_lossy().into_owned()], setup.arguments.clone()].concat()
        }
    };
    let subject = words[0].rsplit('/').next().unwrap_or_default().to_owned();
    let socks = match harness.socks.as_ref().map(|proxy| proxy.stand_in(&mut env)).transpose() {
        Ok(socks) => socks,
        Err(error) => return vec![Finding::unknown(format!("{error}.")).of(CheckId::REHEARSE_START, subject)],
    };
    let mut model = endpoint::url(AgentName::ALL[0]);
    if socks.is_some() {
        model = socks::through_the_proxy(&model);
    }
    harness.providers.redirect(&model, &mut words, &mut env, &scenario.dir);
    endpoint::bypass_proxy(&mut env);
    // The harness may start any agent, and each is configured for a port of its own.
    let mut ports = Vec::from(AgentName::ALL.map(endpoint::port));
    ports.extend(harness.providers.local_ports(&ports));
    let command = Command::new(&words[0], &env).args(&words[1..]).dir(&scenario.dir);
    let mut conversation = match Conversation::start(command, &ports, scenario.timeout) {
        Ok(conversation) => conversation,
        Err(error) => return vec![Finding::fail(format!("{error}.")).of(CheckId::REHEARSE_START, subject)],
    };
    let mut script = Script::default();
    let mut faults = Faults::new(&harness.faults);
    while let Some(pending) = conversation.next_request() {
        if let Some(pending) = faults.inject(pending, &mut conversation) {
            script.answer(pending, &mut conversation);
        }
    }
    let (requests, ended) = conversation.finish();
    let unused_proxy = socks.filter(|socks| !socks.was_used()).map(|socks| &*socks.proxy.variable);
    verdict::Outcome {
        subject: &subject,
        requests: &requests,
        ended: &ended,
        script: &script,
        faults: &faults,
        unused_proxy,
    }
    .judge(scenario.output_tokens)
}

/// Gives the harness, and any agent that it starts with arguments of its own, the model's address and a dummy key.
fn lead_to_the_model(scenario: &Scenario, env: &mut Env) {
    env.extend(scenario.agents.values().flat_map(|setup| &setup.env));
    env.extend(endpoint::variables());
    let keys = AgentName::ALL.into_iter().filter_map(|agent| agent.spec().key_variables.first());
    env.extend(keys.chain(&["OPENAI_API_KEY"]).map(|name| (name, DUMMY_KEY)));
    for (path, content) in scenario.agents.values().flat_map(|setup| &setup.fallback_files) {
        // One may exist already, or be in a folder that only root can write to.
        let _ = fs::create_dirs(fs::dir_of(path), 0o755).and_then(|()| fs::write_new(path, content.as_bytes(), 0o644));
    }
}
