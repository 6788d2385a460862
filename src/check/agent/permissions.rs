//! The agent's own tools need a permission, and a headless run has nobody to ask.

use crate::{
    Result,
    agent::Agent,
    check::{CheckId, Context, Probe},
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let of = |agent: &dyn Agent| {
        let (name, otherwise) = (agent.name(), "Nothing that the run is known to need is refused.");
        let probes = match agent.refusal() {
            None if agent.has_unread_rules() => vec![Probe::judged(name, super::unread_rules(agent))],
            refusal => super::findings(cx, name, refusal, otherwise),
        };
        probes.into_iter().map(move |probe| probe.of_agent(name).explained_by(CheckId::AGENT_TRUST, name))
    };
    Ok(cx.agents().flat_map(of).collect())
}
