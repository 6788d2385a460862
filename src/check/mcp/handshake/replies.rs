//! The replies for which an agent drops a server. Each flaw completes "its answer to METHOD …".

use serde_json::Value;

use crate::{agent::Dialect, text};

/// Every version that opens with `initialize`.
const VERSIONS: [&str; 5] = ["2024-10-07", "2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];

const REQUIRED_STRINGS: [&str; 3] = ["protocolVersion", "serverInfo.name", "serverInfo.version"];

/// Many serialisers write null for what is absent, and the protocol's schema allows it nowhere.
const OPTIONAL: &str = "instructions serverInfo.title serverInfo.description serverInfo.websiteUrl serverInfo.icons \
    capabilities.experimental capabilities.logging capabilities.completions capabilities.tools capabilities.prompts \
    capabilities.resources capabilities.tools.listChanged capabilities.prompts.listChanged \
    capabilities.resources.listChanged capabilities.resources.subscribe";

/// The flaw in the result of `initialize`.
pub fn in_greeting(result: &Value, dialect: Dialect) -> Option<String> {
    let field = |key: &str| key.split('.').try_fold(result, |value, name| value.get(name));
    if let Some(key) = REQUIRED_STRINGS.into_iter().find(|key| !field(key).is_some_and(Value::is_string)) {
        return Some(format!("has no {key}"));
    }
    if !result["capabilities"].is_object() {
        return Some("has no capabilities".into());
    }
    if !dialect.checks_greeting {
        return None;
    }
    let version = result["protocolVersion"].as_str()?;
    if !VERSIONS.contains(&version) {
        return Some(format!("has the unknown protocolVersion {:?}", text::excerpt(version.as_bytes(), 1)));
    }
    let null = OPTIONAL.split_whitespace().find(|key| field(key).is_some_and(Value::is_null))?;
    Some(format!("has null for {null}"))
}

/// The flaw in the result of `server/discover`.
pub fn in_discovery(result: &Value, dialect: Dialect) -> Option<String> {
    let missing = ["ttlMs", "cacheScope"].into_iter().find(|key| result[key].is_null())?;
    dialect.needs_cache_hints.then(|| format!("has no {missing}"))
}

/// The flaw in a page of tools. Those of single tools are for each agent's `tool_status`.
pub fn in_page(result: &Value, dialect: Dialect) -> Option<String> {
    let is_refused = result.get("nextCursor").is_some_and(Value::is_null) && !dialect.takes_null_cursor;
    is_refused.then(|| "has null for nextCursor".into())
}
