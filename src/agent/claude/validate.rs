//! What claude-code refuses in its configuration, and what it drops without a word.

use std::{path::Path, sync::Arc, time::Duration};

use serde_json::Value;

use super::Claude;
use crate::{
    agent::{Layer, Owner, Problem, Risk, Shape, Spelling, layers::entries, problem::is_comment},
    change::Fix,
    host::fs,
    text::{self, shell_word},
};

pub const REFUSES: &str = "claude-code will not start";
pub const DROPS: &str = "claude-code will ignore a whole file, without a word";

const MODES: &[&str] = &["default", "acceptEdits", "plan", "auto", "dontAsk", "bypassPermissions", "manual"];

/// Keys that 2.1 is strict about. It passes over a bad `theme`, `effortLevel` or value under `env`.
const SETTINGS: &[(&str, Shape)] = &[
    ("$schema agent apiKeyHelper awsAuthRefresh language model outputStyle statusLine.command", Shape::Text),
    (
        "availableModels companyAnnouncements disabledMcpjsonServers enabledMcpjsonServers permissions.additionalDirectories",
        Shape::Texts,
    ),
    (
        "alwaysThinkingEnabled autoCompactEnabled autoMemoryEnabled disableAllHooks enableAllProjectMcpServers fastMode \
         includeCoAuthoredBy includeGitInstructions respectGitignore sandbox.enabled skipDangerousModePermissionPrompt \
         spinnerTipsEnabled verbose",
        Shape::Switch,
    ),
    ("enabledPlugins env modelOverrides permissions sandbox statusLine", Shape::Table),
    ("permissions.allow permissions.ask permissions.deny", Shape::List),
    ("cleanupPeriodDays", Shape::Whole),
    ("autoUpdatesChannel", Shape::OneOf(&["latest", "stable", "rc"])),
    ("permissions.defaultMode", Shape::OneOf(MODES)),
    ("permissions.disableBypassPermissionsMode", Shape::OneOf(&["disable"])),
];

const SERVER: &[(&str, Shape)] = &[
    ("", Shape::Table),
    ("env headers", Shape::Table),
    ("command url env.* headers.*", Shape::Text),
    ("type", Shape::OneOf(&["stdio", "http", "streamable-http", "sse", "ws", "sdk"])),
    ("args", Shape::Texts),
    ("timeout", Shape::Whole),
    ("alwaysLoad", Shape::Switch),
];

const TOP: Spelling = Spelling {
    known: "permissions apiKeyHelper enableAllProjectMcpServers enabledMcpjsonServers disabledMcpjsonServers sandbox",
    slips: &[("allowedTools", "permissions.allow"), ("defaultMode", "permissions.defaultMode"), ("environment", "env")],
};
const PERMISSIONS: Spelling = Spelling { known: "allow ask deny defaultMode additionalDirectories", slips: &[] };

/// How long a corrupted copy of `.claude.json` is taken for a sign that it will happen again.
const RECENT: Duration = Duration::from_secs(7 * 24 * 3600);

/// A settings file as claude-code takes it: one bad value empties all of it.
pub fn settings(layer: Layer, dropped: &mut Vec<Problem>) -> Layer {
    let layer = Arc::new(layer);
    let mut problems = Shape::misfits(SETTINGS, &layer, &[], DROPS);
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
    let (line, guards) = (&layer.tree["statusLine"], layer.tree["hooks"]["PreToolUse"].as_array());
    let untyped = (line.is_object() && line["type"].is_null()).then(|| {
        Problem::serious(DROPS, &layer.origin(&["statusLine"]), "statusLine has no type")
            .fix(layer.set(&["statusLine", "type"], "command"))
    });
    let bare = guards.is_some_and(|guards| guards.iter().any(|guard| !guard["hooks"].is_array())).then(|| {
        Problem::serious(
            DROPS,
            &layer.origin(&["hooks", "PreToolUse"]),
            "each entry of hooks.PreToolUse needs a list of hooks",
        )
    });
    untyped.into_iter().chain(bare).collect()
}

/// Why a server would vanish.
pub fn server(layer: &Arc<Layer>, name: &str) -> Vec<Problem> {
    let effect = format!("claude-code will leave out the server {name:?}, without a word");
    let (mut problems, table) = (Shape::misfits(SERVER, layer, &[name], &effect), &layer.tree[name]);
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

impl Claude {
    pub(super) fn validate(&self) -> Vec<Problem> {
        let mut problems = self.dropped.clone();
        problems.extend(self.corruption());
        problems.extend(TOP.ignored("claude-code", &self.settings, &[]));
        problems.extend(PERMISSIONS.ignored("claude-code", &self.settings, &["permissions"]));
        for layer in &self.server_layers {
            let defined = entries(&layer.tree).filter(|(name, table)| !is_comment(name, table));
            problems.extend(defined.flat_map(|(name, _)| server(layer, name)));
        }
        problems.extend(self.wanted_servers().filter_map(|server| self.unlisted(&server)));
        let strays = ["mcp.json", ".mcp.json"].map(|name| self.home.join(name)).into_iter();
        let strays = strays.filter(|path| {
            fs::is_visible(path) && self.server_layers.iter().all(|layer| layer.path.as_ref() != Some(path))
        });
        let in_settings = self.settings.get(&["mcpServers"]).map(|servers| servers.origin.to_string());
        problems.extend(strays.map(|path| self.launch.user.shorten(&path)).chain(in_settings).map(|place| Problem {
            risk: Risk::Slight,
            message: format!("claude-code does not look for servers in {place}."),
            fix: Fix::advice(format!("move them to mcpServers in {}", self.state.label)),
        }));
        problems
    }

    /// Workers that share `.claude.json` can tear it. claude-code keeps copies of it, whole and torn.
    fn corruption(&self) -> Option<Problem> {
        let copies = fs::list(&self.home.join("backups")).unwrap_or_default();
        let of_kind = |kind: &'static str| copies.iter().filter(move |copy| copy.to_string_lossy().contains(kind));
        let Some(problem) = Problem::unreadable(REFUSES, &self.state) else {
            let age = |copy: &Path| fs::metadata(copy).ok()??.modified().ok()?.elapsed().ok();
            let torn = of_kind(".json.corrupted.").filter(|copy| age(copy).is_none_or(|age| age < RECENT)).count();
            let message = format!(
                "{} was found corrupted {} this week, as happens when workers share it, and claude-code then stops.",
                self.state.label,
                text::count(torn, "time")
            );
            let advice = Fix::advice("give each worker a CLAUDE_CONFIG_DIR of its own");
            return (torn > 0).then(|| Problem::new(Risk::Slight, message, advice));
        };
        let is_whole = |copy: &Path| Layer::file(self.launch, copy, self.state.format, Owner::User).error.is_none();
        let word = |path: &Path| shell_word(&path.to_string_lossy()).into_owned();
        Some(match of_kind(".json.backup.").rfind(|copy| is_whole(copy)).zip(self.state.path.as_ref()) {
            Some((copy, path)) => {
                problem.fix(Fix::advice(format!("while no claude runs: cp {} {}", word(copy), word(path))))
            }
            None => problem,
        })
    }
}
