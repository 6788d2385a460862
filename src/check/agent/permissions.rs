//! The agent's own tools need a permission, and a headless run has nobody to ask.

use super::problems::{probes_for, unread_rules};
use crate::{
    Result,
    agent::Agent,
    check::{CheckId, Context, Probe},
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let of = |agent: &dyn Agent| {
        let name = agent.name();
        let permissions = agent.permissions();
        let probes = match permissions.refusal {
            None if permissions.has_unread_rules => vec![Probe::judged(name, unread_rules(agent))],
            refusal => probes_for(cx, name, refusal, "Nothing that the run is known to need is refused."),
        };
        probes.into_iter().map(move |probe| probe.of_agent(name).explained_by(CheckId::AGENT_TRUST, name))
    };
    Ok(cx.agents().flat_map(of).collect())
}
