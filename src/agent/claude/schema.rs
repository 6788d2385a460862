//! What claude-code demands of a settings file and of a server. It drops either one whole if that is not met.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    agent::{
        Fails, Layer, Owner, Problem, Shape,
        tree::{entries, items},
    },
    change::Fix,
};

pub const REFUSES: &str = "claude-code will not start";
pub const DROPS: &str = "claude-code will ignore a whole file, without a word";

const MODES: &[&str] = &["default", "acceptEdits", "plan", "auto", "dontAsk", "bypassPermissions", "manual"];

/// Keys that 2.1 is strict about. It passes over a bad `theme`, `effortLevel` or value under `env`.
const SETTINGS: &[(&str, Shape)] = &[
    ("$schema agent apiKeyHelper awsAuthRefresh language model outputStyle statusLine.command", Shape::String),
    (
        "availableModels companyAnnouncements disabledMcpjsonServers enabledMcpjsonServers permissions.additionalDirectories",
        Shape::Strings,
    ),
    (
        "alwaysThinkingEnabled autoCompactEnabled autoMemoryEnabled disableAllHooks enableAllProjectMcpServers fastMode \
         includeCoAuthoredBy includeGitInstructions respectGitignore sandbox.enabled skipDangerousModePermissionPrompt \
         spinnerTipsEnabled verbose",
        Shape::Bool,
    ),
    ("enabledPlugins env modelOverrides permissions sandbox statusLine", Shape::Table),
    ("permissions.allow permissions.ask permissions.deny", Shape::List),
    ("cleanupPeriodDays", Shape::Positive),
    ("autoUpdatesChannel", Shape::OneOf(&["latest", "stable", "rc"])),
    ("permissions.defaultMode", Shape::OneOf(MODES)),
    ("permissions.disableBypassPermissionsMode", Shape::OneOf(&["disable"])),
];

const SERVER: &[(&str, Shape)] = &[
    ("", Shape::Table),
    ("env headers", Shape::Table),
    ("command url env.* headers.*", Shape::String),
    ("type", Shape::OneOf(&["stdio", "http", "streamable-http", "sse", "ws", "sdk"])),
    ("args", Shape::Strings),
    ("timeout", Shape::Positive),
    ("alwaysLoad", Shape::Bool),
];

/// A settings file as claude-code takes it: one bad value empties all of it, unless it is the administrator's.
pub fn accept(layer: Layer, dropped: &mut Vec<Problem>) -> Layer {
    let layer = Arc::new(layer);
    if layer.owner == Owner::Administrator && layer.error.is_none() {
        let ignored = Shape::mismatches(SETTINGS, &layer, &[], "claude-code ignores a setting");
        dropped.extend(ignored.into_iter().map(|problem| Problem { fails: Fails::Never, ..problem }));
        return Arc::unwrap_or_clone(layer);
    }
    let mut problems = Shape::mismatches(SETTINGS, &layer, &[], DROPS);
    problems.extend(incomplete(&layer));
    let tolerated = matches!(layer.owner, Owner::User | Owner::Project);
    problems.extend(Problem::unreadable(if tolerated { DROPS } else { REFUSES }, &layer));
    let mut layer = Arc::unwrap_or_clone(layer);
    if !problems.is_empty() {
        layer.tree = Value::Null;
    }
    dropped.extend(problems);
    layer
}

/// Tables that lack a key. A broken hook is passed over, unless it is one that guards the tools.
fn incomplete(layer: &Arc<Layer>) -> Vec<Problem> {
    let line = &layer.tree["statusLine"];
    let mut problems = Vec::new();
    if line.is_object() && line["type"].is_null() {
        let problem = Problem::serious(DROPS, &layer.origin(&["statusLine"]), "statusLine has no type");
        problems.push(problem.fix(layer.set(&["statusLine", "type"], "command")));
    }
    if items(&layer.tree["hooks"]["PreToolUse"]).any(|guard| !guard["hooks"].is_array()) {
        let cause = "each entry of hooks.PreToolUse needs a list of hooks";
        problems.push(Problem::serious(DROPS, &layer.origin(&["hooks", "PreToolUse"]), cause));
    }
    problems
}

/// A file of servers that has them outside a table `mcpServers`. Other programs read `.mcp.json` in other forms, so that
/// may be meant.
pub fn misplaced_servers(file: &Layer) -> Option<Problem> {
    if file.tree["mcpServers"].is_object() {
        return None;
    }
    let (key, _) = entries(&file.tree).find(|(_, value)| value.is_object() || value.is_array())?;
    let label = &file.label;
    let message = format!("claude-code takes no server from {key:?} in {label}: it reads only a table \"mcpServers\".");
    let advice = format!("write {label} as {{\"mcpServers\": {{\"NAME\": {{…}}}}}}");
    Some(Problem::new(Fails::Never, message, Fix::advice(advice)))
}

/// Why claude-code would leave a server out.
pub fn server_problems(layer: &Arc<Layer>, name: &str) -> Vec<Problem> {
    let effect = format!("claude-code will leave out the server {name:?}, without a word");
    let table = &layer.tree[name];
    let mut problems = Shape::mismatches(SERVER, layer, &[name], &effect);
    let problem = |cause| Problem::serious(&effect, &layer.origin(&[name]), cause);
    match (table.get("command"), table.get("url"), table["type"].as_str()) {
        _ if !table.is_object() => {}
        (None, Some(_), None) => {
            problems.push(problem("it has a url and no type").fix(layer.set(&[name, "type"], "http")))
        }
        (None, _, None | Some("stdio")) => problems.push(problem("it has no command")),
        (_, None, Some("http" | "streamable-http" | "sse" | "ws")) => problems.push(problem("it has no url")),
        _ => {}
    }
    problems
}
