//! The settings and variables that have no condition of their own. They may hold anything, so each is recorded as a
//! digest, which is taken after secrets are masked: a new key is no new condition.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::program::{digest, portable};
use crate::{
    agent::{Agent, Launch, Origin},
    host::Env,
    profile::AgentName,
    text::{self, secret},
};

/// The settings that serve an editor or a terminal, and so do not reach a headless run.
const INTERACTIVE: [&str; 4] = ["$schema", "theme", "tui", "ui"];

/// Returns a digest of each top-level setting. `recorded` are the origins of the values that are conditions already.
pub fn of_agent(agent: &dyn Agent, recorded: &[Origin], launch: &Launch) -> BTreeMap<String, String> {
    let is_recorded =
        |name: &str| recorded.iter().any(|origin| matches!(origin, Origin::Key(_, key) if *key == [name]));
    let mut digests = BTreeMap::new();
    for (name, value) in agent.settings().merged.as_object().into_iter().flatten() {
        // The model is recorded as it is resolved, since a flag may override this setting.
        let is_model = name == "model" && value.is_string();
        let is_ignored = INTERACTIVE.iter().chain(agent.name().spec().bookkeeping).any(|ignored| ignored == name);
        if !is_model && !is_ignored && !is_recorded(name) {
            digests.insert(text::safe(name), digest_of_setting(name, value, launch));
        }
    }
    let servers = agent.server_layers().iter().map(|layer| &layer.tree);
    let servers: Value =
        servers.filter(|tree| tree.as_object().is_some_and(|table| !table.is_empty())).cloned().collect();
    if servers.get(0).is_some() {
        digests.insert("servers".into(), digest_of_setting("servers", &servers, launch));
    }
    digests
}

fn digest_of_setting(name: &str, value: &Value, launch: &Launch) -> String {
    let mut masked = secret::redact_tree(name, value);
    masked.sort_all_objects();
    digest(portable(&masked.to_string(), launch).as_bytes())
}

/// Returns a digest of each variable that an agent or a provider's library may read, but for those in `recorded`.
pub fn variables(env: &Env, recorded: &BTreeSet<String>, launch: &Launch) -> BTreeMap<String, String> {
    let chosen = env.iter().filter(|(name, _)| shapes_a_run(name) && !recorded.contains(*name));
    let of = |value| digest(portable(&secret::redact(value), launch).as_bytes());
    chosen.map(|(name, value)| (text::safe(name), of(value))).collect()
}

fn shapes_a_run(name: &str) -> bool {
    const LIBRARIES: [&str; 4] = ["ANTHROPIC", "LITELLM", "LLM", "OPENAI"];
    const TOPICS: [&str; 7] = ["API_BASE", "BASE_URL", "EFFORT", "GENAI", "TEMPERATURE", "THINKING", "_TOKENS"];
    // Many of an agent's variables do not bear its name, such as DISABLE_AUTO_COMPACT and BASH_MAX_OUTPUT_LENGTH.
    const CONTROLS: &str =
        "BEDROCK BUDGET BUILTIN COMPACT DISABLE ENABLE LOCATION MAX MCP REGION SANDBOX TIMEOUT VERTEX";
    const PLACES: [&str; 8] = ["_DIR", "_FILE", "_HOME", "_ID", "_PATH", "_PID", "_PORT", "_TMPDIR"];
    if secret::is_secret_name(name) {
        return false;
    }
    let is_place = PLACES.iter().any(|ending| name.ends_with(ending));
    let is_agent = |word| AgentName::ALL.iter().any(|agent| agent.as_str().to_uppercase() == word);
    let is_control = |word| CONTROLS.split(' ').any(|control| control == word);
    let has_telling_word = name.split('_').any(|word| is_agent(word) || LIBRARIES.contains(&word) || is_control(word));
    name.contains("MODEL") || TOPICS.iter().any(|topic| name.contains(topic)) || has_telling_word && !is_place
}
