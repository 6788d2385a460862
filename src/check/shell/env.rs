//! An agent lacks a variable that steers it, or inherits one that stops it.

use std::ops::Range;

use semver::Version;

use crate::{
    Result,
    check::{Context, Finding, Probe},
    profile::AgentName,
    text,
};

/// Those that say where its configuration is, whom it talks to, and as whom.
fn steering(agent: AgentName) -> &'static [&'static str] {
    match agent {
        AgentName::Claude => &[
            "CLAUDE_CONFIG_DIR",
            "ANTHROPIC_BASE_URL",
            "ANTHROPIC_API_KEY",
            "ANTHROPIC_AUTH_TOKEN",
            "CLAUDE_CODE_OAUTH_TOKEN",
        ],
        AgentName::Codex => &["CODEX_HOME", "CODEX_API_KEY"],
        AgentName::Gemini => &["GEMINI_CLI_HOME", "GEMINI_API_KEY", "GOOGLE_API_KEY"],
        AgentName::Opencode => &["OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_CONFIG_CONTENT"],
    }
}

/// claude-code refuses to start under `CLAUDECODE=1` in these versions alone.
const REFUSES_NESTING: Range<Version> = Version::new(2, 1, 41)..Version::new(2, 1, 75);

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let is_nested = cx.launch.env.get("CLAUDECODE") == Some("1");
    let claude = cx.agents().find(|agent| is_nested && agent.name() == AgentName::Claude);
    let nesting = claude.map(|claude| Probe::new(claude.name(), || Ok(nested(cx))));
    let switch = cx.launch.actor.name().map(|user| Probe::new(user, || Ok(switched(cx))));
    Ok(nesting.into_iter().chain(switch).collect())
}

fn nested(cx: &Context) -> Finding {
    match cx.install(AgentName::Claude).version().filter(|version| REFUSES_NESTING.contains(version)) {
        Some(version) => Finding::fail(format!(
            "Version {version} would exit at once: it inherits CLAUDECODE=1, and will not run inside another session."
        ))
        .advice("start the run with `env -u CLAUDECODE`, or upgrade claude-code"),
        None => Finding::pass("This version starts inside another session."),
    }
}

fn switched(cx: &Context) -> Finding {
    let user = &cx.launch.user.name;
    let lost = cx.agents().flat_map(|agent| {
        steering(agent.name())
            .iter()
            .filter(|name| cx.own_env.non_empty(name).is_some() && agent.env().get(name).is_none())
    });
    let lost: Vec<_> = lost.collect();
    match lost.is_empty() {
        true => Finding::pass("No variable that steers an agent is lost in the change of user."),
        false => Finding::warn(format!("A run as {user} starts afresh, as under sudo, without {}.", text::list(lost)))
            .advice("declare what the run should have: keys under [secrets], the rest under [env]"),
    }
}
