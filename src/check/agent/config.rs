//! A configuration that the agent would refuse, or drop in silence.

use super::{problems::probes_for, stray_servers};
use crate::{
    Result,
    agent::{Agent, Fails, Problem},
    change::Fix,
    check::{Context, Probe, mcp::MAX_SERVERS},
    profile::AgentName,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let used: Vec<_> = cx.agents().map(|agent| agent.name()).collect();
    let configured = |name: &AgentName| {
        let has_server =
            cx.profile.mcp.values().any(|server| server.agents.as_ref().is_some_and(|agents| agents.contains(name)));
        used.contains(name) || has_server || cx.relies_on(*name) || !cx.profile.settings_of(*name).is_empty()
    };
    let agents = AgentName::ALL.into_iter().filter(configured).filter(|&name| cx.may_start(name));
    Ok(agents.flat_map(|name| probes_for(cx, name, problems(cx, cx.agent(name)), "It loads.")).collect())
}

fn problems(cx: &Context, agent: &dyn Agent) -> Vec<Problem> {
    let mut problems = agent.problems();
    if problems.iter().all(|problem| problem.fails != Fails::Always) {
        // An agent words this best itself, but one that does not must not pass.
        let mut layers = agent.settings().iter().chain(agent.server_layers());
        problems.extend(layers.find_map(|layer| Problem::unreadable("It cannot read its settings", layer)));
    }
    problems.extend(stray_servers::problems(cx, agent));
    let servers = agent.servers().len();
    if servers > MAX_SERVERS {
        let message = format!("{} has {servers} MCP servers, and the limit is {MAX_SERVERS}.", agent.name());
        problems.push(Problem::new(Fails::Always, message, Fix::advice("keep only the servers that the run needs")));
    }
    problems
}
