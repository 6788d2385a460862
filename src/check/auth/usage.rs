//! Whether the run uses an agent, or the agent is merely installed.

use serde_json::{Value, json};

use super::credentials::supplier;
use crate::{
    Result,
    agent::{Agent, Credential, UpdateSwitch},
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

/// Whether anybody has given it a server, or a setting other than the one that `apply` gives to an agent from the store.
pub fn is_set_up(agent: &dyn Agent) -> bool {
    let is_ours = |tree: &Value| match agent.name().spec().update_switch {
        UpdateSwitch::Setting(key) => *tree == key.iter().rfold(json!(false), |value, &name| json!({ name: value })),
        UpdateSwitch::Variables(_) => false,
    };
    let mut trees = agent.settings().iter().map(|layer| &layer.tree).filter(|tree| !is_ours(tree));
    !agent.servers().is_empty() || trees.any(|tree| tree.as_object().is_some_and(|keys| !keys.is_empty()))
}
