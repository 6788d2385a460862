//! Compares what the providers got from a bare run and from a metered one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use regex::Regex;
use serde_json::{Value, json, value::RawValue};
use similar::TextDiff;

use super::upstream::{Request, Traffic};

/// Makes every change to a bare run's traffic that the meter is allowed to cause. The docs must list each of these.
fn apply_permitted_differences(bare: &mut Traffic) {
    // claude-code 2.1.358 does not open a connection ahead of its first turn when it has a proxy.
    bare.side_requests.retain(|request| request.path() != "/api/hello");
    for turn in &mut bare.turns {
        // Only with no proxy and no extra authority does claude-code compress a turn, padded with random blanks.
        if turn.header("content-encoding") == Some("gzip") {
            turn.headers.retain(|(name, _)| name != "Content-Encoding");
            turn.body = turn.body.trim_end().into();
        }
        // Under a Google login, gemini-cli 0.72 does not keep a connection through a proxy open.
        if turn.host == "cloudcode-pa.googleapis.com" {
            let (_, value) = turn.headers.iter_mut().find(|(name, _)| name == "Connection").unwrap();
            *value = "close".into();
        }
    }
    // The meter refuses codex's WebSocket itself, so the provider never sees the attempt.
    bare.side_requests.retain(|request| request.header("upgrade").is_none());
}

/// Ids and times, which differ between two bare runs too. Each pair matches what comes before a value, and the value.
const VARYING_VALUES: &[(&str, &str)] = &[
    ("", "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
    // The other values vary in length.
    ("(?i:content-length): ", r"\d+"),
    // claude-code makes up an id for a new home, and its checksum covers the other ids.
    (r#"device_id\\":\\""#, "[0-9a-f]{64}"),
    ("cch=", "[0-9a-f]{5}"),
    ("x-claude-code-prev-tool-durations: Bash=", r"\d+"),
    // These are codex's.
    (r#"(turn_started_at_unix_ms|create_time)\\?":"#, r"[\d.]+"),
    ("Wall time ", r"[\d.]+"),
    // These are gemini-cli's.
    ("run_shell_command_", r"\d{13}"),
    ("Process Group PGID: ", r"\d+"),
    // This is opencode's session.
    (r"\bses_", "[0-9A-Za-z]{26}"),
];

/// Requests that an agent makes in the background, and so only if it runs for long enough.
const BACKGROUND_PATHS: &[&str] = &["/backend-api/plugins/export/curated"];

fn normalise(text: &str) -> String {
    static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        VARYING_VALUES.iter().map(|(before, value)| Regex::new(&format!("({before}){value}")).unwrap()).collect()
    });
    PATTERNS.iter().fold(text.to_owned(), |text, pattern| pattern.replace_all(&text, "${1}*").into_owned())
}

/// Sorts the one object that codex writes in a random order, and leaves the rest of the body as it is.
fn sort_client_metadata(body: &str) -> String {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(body).unwrap();
    let Some(metadata) = fields.get("client_metadata") else { return body.into() };
    let sorted: BTreeMap<String, Value> = serde_json::from_str(metadata.get()).unwrap();
    body.replace(metadata.get(), &json!(sorted).to_string())
}

fn route(request: &Request) -> String {
    format!("{} {}{}\n", request.method, request.host, request.target)
}

fn describe_turn(request: &Request) -> String {
    let headers: String = request.headers.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
    format!("{}{headers}\n{}\n", route(request), sort_client_metadata(&request.body))
}

/// Returns each turn in full, and then the set of other routes.
fn describe(traffic: &Traffic) -> String {
    let mut turns = traffic.turns.clone();
    // opencode asks for a title, with no tools, while its first turn is under way.
    turns.sort_by_cached_key(|turn| turn.json().get("tools").is_some());
    let side_requests = traffic.side_requests.iter().filter(|request| !BACKGROUND_PATHS.contains(&request.path()));
    let side_routes: BTreeSet<_> = side_requests.map(route).collect();
    let text: String = turns.iter().map(describe_turn).chain(side_routes).collect();
    // A body is one long line, of which a diff would say little.
    normalise(&text).replace(",\"", ",\n\"").replace("\\n", "\\n\n")
}

#[track_caller]
pub fn assert_same_traffic(mut bare: Traffic, metered: &Traffic) {
    apply_permitted_differences(&mut bare);
    let (bare, metered) = (describe(&bare), describe(metered));
    assert!(bare == metered, "{}", TextDiff::from_lines(&bare, &metered).unified_diff().header("bare", "metered"));
}
