//! The settings and variables that have no condition of their own. They may hold anything, so each is recorded as a
//! digest, which is taken after secrets are masked: a new key is no new condition.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::program::{digest, portable};
use crate::{
    agent::{Agent, Launch, Origin},
    host::Env,
    text::{self, secret},
};

/// What agents keep among their settings that does not reach a headless run, or that they write for each new folder.
const BOOKKEEPING: [&str; 7] = ["$schema", "feedbackSurveyState", "notice", "projects", "theme", "tui", "ui"];

/// Returns a digest of each top-level setting. `recorded` are the origins of the values that are conditions already.
pub fn of_agent(agent: &dyn Agent, recorded: &[Origin], launch: &Launch) -> BTreeMap<String, String> {
    let is_recorded =
        |name: &str| recorded.iter().any(|origin| matches!(origin, Origin::Key(_, key) if *key == [name]));
    let mut digests = BTreeMap::new();
    for (name, value) in agent.settings().merged.as_object().into_iter().flatten() {
        // A model that a flag overrides is of no account.
        let is_model = name == "model" && value.is_string();
        if !is_model && !is_recorded(name) && !BOOKKEEPING.contains(&name.as_str()) {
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
    const MAKERS: [&str; 8] = ["ANTHROPIC", "CLAUDE", "CODEX", "GEMINI", "LITELLM", "LLM", "OPENAI", "OPENCODE"];
    const TOPICS: [&str; 7] = ["API_BASE", "BASE_URL", "EFFORT", "GENAI", "TEMPERATURE", "THINKING", "_TOKENS"];
    // Many of claude-code's variables do not bear its name, such as DISABLE_AUTO_COMPACT and BASH_MAX_OUTPUT_LENGTH.
    const CONTROLS: &str =
        "BEDROCK BUDGET BUILTIN COMPACT DISABLE ENABLE LOCATION MAX MCP REGION SANDBOX TIMEOUT VERTEX";
    const PLACES: [&str; 8] = ["_DIR", "_FILE", "_HOME", "_ID", "_PATH", "_PID", "_PORT", "_TMPDIR"];
    if secret::is_secret_name(name) {
        return false;
    }
    let is_place = PLACES.iter().any(|ending| name.ends_with(ending));
    let is_telling = |word| MAKERS.contains(&word) || CONTROLS.split(' ').any(|control| control == word);
    let is_makers = name.split('_').any(is_telling);
    name.contains("MODEL") || TOPICS.iter().any(|topic| name.contains(topic)) || is_makers && !is_place
}
