//! Where the scripted model listens, and the variables that lead programs to it.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::{api::server, host::Env, profile::AgentName};

/// Each agent has a port, since one may run below another. The sandbox has a network of its own, so all are free.
pub fn port(agent: AgentName) -> u16 {
    18700 + agent as u16
}

pub fn url(agent: AgentName) -> String {
    server::url(port(agent))
}

/// Returns each variable in which a program may look for an endpoint, with the address that it is given.
pub fn variables() -> Vec<(&'static str, String)> {
    let mut variables = vec![("PREFLIGHT_MODEL_URL", url(AgentName::ALL[0]))];
    for agent in AgentName::ALL {
        variables.extend(agent.spec().driver.endpoint_variables.iter().map(|&(name, path)| (name, url(agent) + path)));
    }
    variables
}

/// Whether a variable sends an agent to a cloud's gateway, and so must be unset.
pub fn selects_gateway(name: &str) -> bool {
    AgentName::ALL.iter().any(|agent| agent.spec().driver.gateway_variables.contains(&name))
}

/// Returns what this variable must hold, if it names an endpoint.
pub fn for_variable(name: &str) -> Option<String> {
    variables().into_iter().find(|(known, _)| *known == name).map(|(_, endpoint)| endpoint)
}

/// Returns a script or a `.env` file with the model in place of each endpoint that it sets.
pub fn in_script(script: &str) -> String {
    static ASSIGNMENT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"([A-Z_]+)( *= *["']?)https?://[^\s"';]+"#).expect("the pattern is constant"));
    let replace = |found: &Captures| match for_variable(&found[1]) {
        Some(endpoint) => format!("{}{}{endpoint}", &found[1], &found[2]),
        None => found[0].into(),
    };
    ASSIGNMENT.replace_all(script, replace).into_owned()
}

/// Keeps requests for the model from an HTTP proxy, which is there for the real provider.
pub fn bypass_proxy(env: &mut Env) {
    if env.iter().any(|(name, _)| name.to_ascii_lowercase().ends_with("_proxy")) {
        let listed = env.non_empty("no_proxy").or(env.non_empty("NO_PROXY"));
        let exempt = listed.map_or("127.0.0.1".into(), without_proxy);
        env.extend([("no_proxy", &exempt), ("NO_PROXY", &exempt)]);
    }
}

/// Adds the model's address to a value of `NO_PROXY`.
pub fn without_proxy(listed: &str) -> String {
    if listed == "*" || listed.contains("127.0.0.1") { listed.into() } else { format!("{listed},127.0.0.1") }
}
