//! The agent does not trust the workspace, and so refuses it or ignores its settings.

use super::problems::probes_for;
use crate::{
    Result,
    agent::Agent,
    check::{Context, Probe},
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let of = |agent: &dyn Agent| {
        let name = agent.name();
        let probes = probes_for(cx, name, agent.trust().problems, "It loses nothing for want of trust.");
        probes.into_iter().map(move |probe| probe.of_agent(name).in_workspace(cx))
    };
    Ok(cx.agents().flat_map(of).collect())
}
