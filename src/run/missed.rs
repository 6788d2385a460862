//! What a run's meter has missed. The run's processes are searched for agents, so that one which goes round it is named.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use itertools::Itertools;
use nix::unistd::getpid;
use parking_lot::Mutex;

use super::invocation::Invocation;
use crate::{
    check::{CheckId, Finding, Status},
    host::{Env, background::Background, process},
    meter::{Origin, Tally},
    profile::AgentName,
    text,
};

/// How often the processes are searched. No agent finishes a job sooner.
const SEARCH_INTERVAL: Duration = Duration::from_millis(200);
const ADVICE: &str = "see `preflight explain meter` for what the meter misses";

pub struct AgentSearch {
    providers: Arc<[Origin]>,
    /// The agents that were seen at work. Each has the reason why one of its processes went round the meter, if one did.
    seen: Arc<Mutex<BTreeMap<AgentName, Option<String>>>>,
}

impl AgentSearch {
    pub fn new(providers: Vec<Origin>) -> Self {
        Self { providers: providers.into(), seen: Arc::default() }
    }

    /// Searches until it is dropped.
    pub fn start(&self, command: &Invocation) {
        if let Some(agent) = command.agent().filter(|agent| agent.flags(&command.arguments).start_a_job()) {
            self.seen.lock().insert(agent, None);
        }
        let (seen, providers) = (Arc::downgrade(&self.seen), self.providers.clone());
        let search = move || {
            loop {
                std::thread::sleep(SEARCH_INTERVAL);
                let invocations = process::invocations(getpid().as_raw());
                let Some(seen) = seen.upgrade() else { return };
                for process::Invocation { args, env } in &invocations {
                    let Some(agent) = working_agent(args) else { continue };
                    let mut seen = seen.lock();
                    let reason = seen.entry(agent).or_default();
                    *reason = reason.take().or_else(|| bypass(agent, env, &providers));
                }
            }
        };
        let _ = Background::spawn(search);
    }

    /// Says what the meter has missed or could not do.
    pub fn findings(&self, tally: &Tally, saw_nothing: bool) -> Vec<Finding> {
        let listed = |hosts: &BTreeSet<String>| text::some_of(&hosts.iter().collect_vec(), 8);
        let others = match &tally.other_hosts.0 {
            hosts if hosts.is_empty() => String::new(),
            hosts => format!("Traffic to {} was passed on unread.", listed(hosts)),
        };
        let mut findings = Vec::new();
        for (agent, reason) in &*self.seen.lock() {
            let message = match reason {
                Some(reason) => format!("{agent} ran {reason}, so its usage is not known."),
                None if tally.agents.contains(agent) => continue,
                None => format!("{agent} ran, and none of its requests passed through the meter.\n{others}"),
            };
            findings.push(Finding::unknown(message).advice(ADVICE).of(CheckId::METER, agent));
        }
        if !tally.undeclared.0.is_empty() {
            let hosts = listed(&tally.undeclared.0);
            let message = format!("What look like requests for a model went to {hosts}, and were not metered.");
            let advice = "if that is a provider, declare it under [provider.NAME]";
            findings.push(Finding::warn(message).advice(advice).of(CheckId::METER, "provider"));
        }
        if saw_nothing && findings.is_empty() {
            let message =
                "No request for a model passed through the meter. If the run made any, its usage is not known.";
            findings.push(Finding::warn(message).append(&others).advice(ADVICE).of(CheckId::METER, "requests"));
        }
        if !tally.distrusted.0.is_empty() {
            let message = format!("A program of the run refused the meter as {}.", listed(&tally.distrusted.0));
            let advice = "let it speak HTTP/1.1, and take its authorities from the file in $SSL_CERT_FILE";
            findings.push(Finding::warn(message).advice(advice).of(CheckId::METER, "certificate"));
        }
        if let Some(error) = &tally.not_admitted {
            let finding = Finding::of_error(Status::Fail, error.clone().at("a request got no turn, and was refused"));
            findings.push(finding.of(CheckId::METER, "quota"));
        }
        findings.into_iter().map(Finding::masked).collect()
    }
}

/// Says why an agent that was started in `env` goes round the meter, in words that follow "it ran".
fn bypass(agent: AgentName, env: &Env, providers: &[Origin]) -> Option<String> {
    // The environment of a process that is ending, or is another user's, reads as empty.
    env.get("PATH")?;
    // Another proxy, such as a sandbox's, may well lead on to the meter.
    if ["https_proxy", "HTTPS_PROXY"].iter().all(|name| env.non_empty(name).is_none()) {
        return Some("without the meter as its proxy".into());
    }
    let spec = agent.spec();
    let variables = spec.driver.endpoint_variables.iter().filter(|(name, _)| spec.config_variables.contains(name));
    let mut named = variables.filter_map(|(name, _)| Origin::parse(env.non_empty(name)?));
    let unknown = named.find(|origin| !providers.contains(origin))?;
    Some(format!("with {unknown} as its provider, which is not declared under [provider.NAME]"))
}

/// Returns the agent that a command line runs, by itself or as node's script, if it is given work for a model.
fn working_agent(words: &[String]) -> Option<AgentName> {
    let stem = |word: &String| Path::new(word).file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let words = match words.split_first()? {
        (runtime, rest) if stem(runtime) == "node" => &rest[rest.iter().position(|word| !word.starts_with('-'))?..],
        _ => words,
    };
    let program = PathBuf::from(&words[0]);
    let is_program = |agent: &AgentName| {
        let name = agent.as_str();
        // Any project may have a script of that name.
        program.ends_with(name) || stem(&words[0]) == name && words[0].contains(agent.spec().npm_package)
    };
    AgentName::ALL.into_iter().find(is_program).filter(|agent| agent.flags(&words[1..]).start_a_job())
}
