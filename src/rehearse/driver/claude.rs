//! `claude -p`.

use serde_json::json;

use super::{Brief, Direction, OWN_PROBE, variables};
use crate::{
    host::fs,
    rehearse::{job::PROMPT, plan::DUMMY_KEY},
};

pub(super) fn direct(brief: &Brief) -> Direction {
    // The prompt comes first, since several flags take every word that follows them.
    let mut arguments = [vec!["-p".into(), PROMPT.into()], brief.words.clone()].concat();
    arguments.extend(brief.unless_given(&["--output-format", "stream-json", "--verbose"]));
    // Under this file, claude-code exits if it is given a server.
    let is_managed = fs::is_visible(&brief.launch.sysconf.join("claude-code/managed-mcp.json"));
    if let Some(probe) = brief.probe_table().filter(|_| !is_managed) {
        let servers = json!({"mcpServers": {OWN_PROBE: probe}}).to_string();
        arguments.extend(["--mcp-config".into(), servers, "--allowedTools".into(), format!("mcp__{OWN_PROBE}")]);
    }
    let logins = brief.agent.state_folders().into_iter().map(|home| (home.join(".credentials.json"), "{}".into()));
    Direction {
        arguments,
        env: variables([("ANTHROPIC_BASE_URL", &brief.url), ("ANTHROPIC_API_KEY", DUMMY_KEY)]),
        logins: logins.collect(),
        ..Direction::default()
    }
}
