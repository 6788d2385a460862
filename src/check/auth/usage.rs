//! Whether the run uses an agent, or the agent is merely installed.

use super::credentials::supplier;
use crate::{
    Result,
    agent::{Agent, Credential},
    check::{Context, settings},
};

pub enum Usage {
    Direct,
    /// It runs only as the child of another agent's server.
    BehindServer,
    None,
}

/// An agent is in use if the profile or the command names it or, failing those, if it has a credential.
pub fn of(cx: &Context, agent: &dyn Agent) -> Result<Usage> {
    let name = agent.name();
    let is_in_use = cx.relies_on(name)
        || cx.profile.setting(&settings::auth_credentials::FROM_HARNESS)?.contains(&name)
        || !matches!(super::account(cx, agent).credential, Credential::Missing { .. });
    Ok(if is_in_use && cx.options.command.is_none_or(|command| command == name) {
        Usage::Direct
    } else if is_in_use || supplier(cx, agent).is_some() {
        Usage::BehindServer
    } else {
        Usage::None
    })
}

/// Whether anybody has given it a setting or a server.
pub fn is_set_up(agent: &dyn Agent) -> bool {
    let mut layers = agent.settings().iter();
    !agent.servers().is_empty() || layers.any(|layer| layer.tree.as_object().is_some_and(|keys| !keys.is_empty()))
}
