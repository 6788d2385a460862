//! The chain: an agent, one of its MCP servers, and another agent as that server's child.

use std::collections::BTreeMap;

use super::{explain, scenario::AgentSetup};
use crate::{
    agent::driver::Chain,
    check::{CheckId, Context, Finding, Status},
    profile::AgentName,
    text,
};

/// How the names of the variables that git reads begin.
const GIT_VARIABLES: [&str; 3] = ["GIT_", "EMAIL", "XDG_CONFIG_HOME"];

fn chains() -> impl Iterator<Item = (AgentName, &'static Chain)> {
    AgentName::ALL.into_iter().filter_map(|parent| Some((parent, parent.spec().driver.chain.as_ref()?)))
}

fn is_declared(server: &str, parent: AgentName, cx: &Context) -> bool {
    cx.profile.mcp.get(server).is_some_and(|declared| declared.is_for(parent))
}

/// Chooses the servers that start a child: those that the profile names, or else all, since nothing says which do.
pub fn assign(agents: &mut BTreeMap<AgentName, AgentSetup>, cx: &Context) {
    for (parent, chain) in chains() {
        if agents.contains_key(&chain.child)
            && let Some(setup) = agents.get_mut(&parent)
        {
            let started = setup.servers.iter_mut().filter(|server| server.is_started());
            let (declared, others): (Vec<_>, _) = started.partition(|server| is_declared(&server.name, parent, cx));
            let chosen = if declared.is_empty() { others } else { declared };
            for server in chosen {
                server.child_agent = Some(chain.child);
            }
        }
    }
}

/// Compares each chain's failures with the findings on its child alone, to tell whose fault they are.
pub fn attribute(findings: &mut [Finding], cx: &Context) {
    for (parent, chain) in chains() {
        let alone = findings.iter().filter(|found| found.subject == chain.child.as_str() && found.status.blocks());
        let fails_alone: Vec<_> = alone.map(|found| found.id.as_str()).collect();
        let was_alone = findings.iter().any(|found| found.subject == chain.child.as_str());
        let prefix = format!("{parent}/");
        let is_chain = |found: &Finding| found.id == CheckId::REHEARSE_CHAIN && found.subject.starts_with(&prefix);
        let one_works = findings.iter().any(|found| is_chain(found) && found.status == Status::Pass);
        for finding in findings.iter_mut().filter(|found| is_chain(found) && found.status.blocks()) {
            let seen = finding.seen.clone().unwrap_or_default();
            let lost = lost_variables(chain, &seen["variables"], cx);
            match seen["failed_step"].as_str() {
                Some(step) if fails_alone.contains(&step) => {
                    explain::skip_after(finding, step);
                    continue;
                }
                Some(_) if !lost.is_empty() && !was_alone => {
                    finding.message += &format!("\n{parent} does not pass on {}.", text::list(lost));
                }
                Some(_) if !lost.is_empty() && finding.cause != Some(CheckId::SHELL_PATH) => {
                    let lost = text::list(lost);
                    finding.message += &format!("\nIt works on its own, but {parent} does not pass on {lost}.");
                    finding.cause = Some(CheckId::MCP_ENV);
                }
                _ => {}
            }
            // It only warns if another server may be the one that starts the child.
            if !is_declared(&finding.subject[prefix.len()..], parent, cx) && one_works {
                finding.status = Status::Warn;
            }
        }
    }
}

/// Returns the run's variables that the child reads, and whose names are not among those that `arrived`.
fn lost_variables<'a>(chain: &Chain, arrived: &serde_json::Value, cx: &'a Context) -> Vec<&'a str> {
    let is_read = |name: &str| chain.variables.iter().chain(&GIT_VARIABLES).any(|start| name.starts_with(start));
    let has_arrived = |name: &str| arrived.as_array().is_some_and(|names| names.contains(&name.into()));
    cx.launch.env.iter().map(|(name, _)| name).filter(|name| is_read(name) && !has_arrived(name)).collect()
}
