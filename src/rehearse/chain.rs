//! The chain: codex, one of its servers, and claude-code as that server's child.

use std::collections::BTreeMap;

use super::{explain, plan::Role, step::Step};
use crate::{
    agent::Server,
    check::{CheckId, Context, Finding, Status},
    profile::AgentName,
    text,
};

/// Starts the names of the variables that a worker is known to read.
const READ_BY_WORKERS: [&str; 6] = ["IS_SANDBOX", "CLAUDE_", "ANTHROPIC_MODEL", "GIT_", "EMAIL", "XDG_CONFIG_HOME"];

fn is_declared(server: &str, cx: &Context) -> bool {
    cx.profile.mcp.get(server).is_some_and(|declared| declared.is_for(AgentName::Codex))
}

/// Nothing says which server starts workers. It is taken to be among those that the profile names, or else any.
pub fn cast(roles: &mut BTreeMap<AgentName, Role>, cx: &Context) {
    let has_worker = roles.contains_key(&AgentName::Claude);
    let Some(codex) = roles.get_mut(&AgentName::Codex).filter(|_| has_worker) else { return };
    let any_declared = codex.servers.iter().any(|server| server.is_started() && is_declared(&server.name, cx));
    for server in codex.servers.iter_mut().filter(|server| server.is_started()) {
        server.starts_worker = !any_declared || is_declared(&server.name, cx);
    }
}

/// Reads the chain's failures beside the findings on claude-code alone, to tell whose fault they are.
pub fn attribute(findings: &mut [Finding], cx: &Context) {
    let is_chain = |finding: &Finding| finding.id == Step::Chain.id();
    let alone =
        findings.iter().filter(|finding| finding.subject == AgentName::Claude.as_str() && finding.status.blocks());
    let fails_alone: Vec<_> = alone.map(|finding| finding.id.as_str()).collect();
    let one_works = findings.iter().any(|finding| is_chain(finding) && finding.status == Status::Pass);
    for chain in findings.iter_mut().filter(|finding| is_chain(finding) && finding.status.blocks()) {
        let seen = chain.seen.clone().unwrap_or_default();
        let arrived = |name: &str| seen["variables"].as_array().is_some_and(|names| names.contains(&name.into()));
        let lost = cx.launch.env.iter().map(|(name, _)| name).filter(|name| !arrived(name));
        let lost: Vec<_> = lost.filter(|name| READ_BY_WORKERS.iter().any(|start| name.starts_with(start))).collect();
        match seen["failed_step"].as_str() {
            Some(step) if fails_alone.iter().any(|failed| *failed == step) => {
                explain::defer(chain, step);
                continue;
            }
            Some(_) if !lost.is_empty() && chain.cause != Some(CheckId::SHELL_PATH) => {
                chain.message += &format!("\nIt works on its own, but codex does not pass on {}.", text::list(lost));
                chain.cause = Some(CheckId::MCP_ENV);
            }
            _ => {}
        }
        // It is only a doubt if another server may be the one that starts workers, or if the run has none.
        let server = chain.subject.split_once('/').map_or("", |(_, server)| server);
        let has_servers = cx.agent(AgentName::Codex).servers().iter().any(Server::is_stdio);
        if !is_declared(server, cx) && (one_works || !has_servers) {
            chain.status = Status::Warn;
        }
    }
}
