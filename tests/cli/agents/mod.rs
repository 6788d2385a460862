//! The four agents' configurations, as people write them and as the real programs take them.

mod answers;
mod composed;
mod home;
mod real;

use serde_json::Value;

use crate::support::Machine;

const CODEX: &str = r#"#:schema https://developers.openai.com/codex/config-schema.json
model = "gpt-5.5"   # the usual
approval_policy = { granular = { sandbox_approval = true, rules = true, mcp_elicitations = true } }
a_key_of_a_newer_version = true

# [mcp_servers.old]
# command = "gone"

[mcp_servers.off]
command = "gone"
enabled = false

# >>> managed by another tool; do not edit >>>
[mcp_servers."wrapped"]
command = "bash"
args = ["-lc", "PATH=$PATH:{bin} exec lab --port ${PORT:-1} $EXTRA"]
startup_timeout_sec = 60.5
tool_timeout_sec = 3_600.0
required = true
env = { PASSWORD = "pa$WORD$1", PATTERN = "^a$" }
# <<< managed by another tool <<<

[mcp_servers.docs]
url = "https://mcp.example.com/mcp"
"#;

const CLAUDE: &str = r#"{"mcpServers": {
  "_comment": "managed by another tool",
  "denied": {"command": "gone", "args": ["--stdio"]},
  "wrapped": {"type": "stdio", "command": "bash", "args": ["-lc", "PATH=$PATH:{bin} exec lab ${EXTRA}"], "alwaysLoad": true},
  "docs": {"type": "streamable-http", "url": "https://mcp.example.com/mcp", "headers": {"X-Team": "${TEAM:-none}"}}
}, "numStartups": 3, "projects": {"/elsewhere": {"mcpServers": {"broken": {}}}}}"#;

const CLAUDE_SETTINGS: &str = r#"{"$schema": "x", "env": {"A": 1, "B": null}, "theme": "new", "hooks": {"Stop": "x"},
  "allowedMcpServers": [{"serverName": "wrapped"}, {"serverUrl": "https://*.example.com"}],
  "deniedMcpServers": [{"serverCommand": ["gone", "--stdio"]}]}"#;

const GEMINI: &str = r#"{
  /* managed by another tool */
  "mcp": {"excluded": ["off"]},
  "mcpServers": {
    // "old": {"command": "gone"},
    "//": "a comment that strict JSON allows",
    "off": {"command": "gone"},
    "Switched-Off": {"command": "gone"},
    "wrapped": {"command": "bash", "args": ["-lc", "PATH=$PATH:{bin} exec lab $EXTRA"], "timeout": 3600000.5},
    "docs": {"httpUrl": "https://mcp.example.com/mcp"}
  }
}"#;

const OPENCODE: &str = r#"// BEGIN another tool
{
  "$schema": "https://opencode.ai/config.json",
  "mcp": {
    // "old": {"type": "local", "command": ["gone"], "environment": {"KEY": "{file:gone}"}},
    "off": {"type": "local", "command": ["gone"], "enabled": false},
    "of-the-organisation": {"enabled": false},
    "wrapped": {"type": "local", "command": ["bash", "-lc", "PATH=$PATH:{bin} exec lab $EXTRA"], "timeout": 3600000,},
    "docs": {"type": "remote", "url": "https://mcp.example.com/mcp"},
  },
}
// END another tool
"#;

#[test]
fn configurations_as_people_write_them_raise_no_alarm() {
    for line_end in ["\n", "\r\n"] {
        let machine = Machine::new();
        machine.server("lab", "");
        let saved =
            |text: &str| text.replace("{bin}", &format!("{}/bin", machine.root().display())).replace('\n', line_end);
        machine.codex(&saved(CODEX));
        machine.claude(CLAUDE_SETTINGS);
        machine.write("~/.claude.json", saved(CLAUDE));
        machine.gemini(&saved(GEMINI));
        machine.write("~/.gemini/mcp-server-enablement.json", r#"{"switched-off": {"enabled": false}}"#);
        machine.opencode(&saved(OPENCODE));
        let ran = machine.preflight(&["check", "--offline", "--only", "agent,mcp,model", "--format", "json"]).expect(0);
        let with = |id, status: &str| {
            let findings = ran.findings(id).into_iter().filter(|finding| finding["status"] == status);
            findings.map(|finding| finding["subject"].clone()).collect::<Vec<Value>>()
        };
        assert_eq!(with("agent.config", "pass").len(), 4, "{}", ran.stdout);
        assert_eq!(
            with("mcp.starts", "pass"),
            ["claude/wrapped", "codex/wrapped", "gemini/wrapped", "opencode/wrapped"]
        );
        assert_eq!(with("mcp.starts", "skip"), ["claude/docs", "codex/docs", "gemini/docs", "opencode/docs"]);
        // As root, each server is also told of claude-code's guard.
        let garbled = |finding: &Value| {
            finding["status"] != "pass" && !finding["message"].as_str().unwrap().starts_with("IS_SANDBOX")
        };
        assert!(
            !ran.findings("mcp.env").iter().any(garbled) && !ran.stdout.contains("as it is written"),
            "{}",
            ran.stdout
        );
    }
}

#[test]
fn codex_is_started_for_its_version_only_if_a_setting_depends_on_it() {
    let mut machine = Machine::new();
    machine.profile("");
    machine.program("codex", ": >\"$HOME/asked\"; echo codex-cli 0.177.0");
    for (config, status, is_asked) in [("model = 'x'", 0, false), ("profile = 'old'", 1, true)] {
        machine.write("~/.codex/config.toml", config);
        machine.preflight(&["check", "--offline", "--only", "agent.config"]).expect(status);
        assert_eq!(machine.path("~/asked").exists(), is_asked, "{config}");
    }
}

/// Each part of it is a reference to some agent.
const LITERAL: &str = r"${HOME} $HOME ${NONE:-x} \$HOME $1 $$ {env:HOME} {file:/none} $";

#[test]
fn a_declared_variable_reaches_the_server_as_it_is_written() {
    let mut machine = Machine::new();
    machine.server("lab", "printf 'got %s\\n' \"$TEXT\" >>~/seen");
    machine.codex("");
    machine.claude("{}");
    machine.gemini("{}");
    machine.opencode("{}");
    machine.set("GEMINI_CLI_TRUST_WORKSPACE", "true");
    machine.profile(&format!("mcp.lab = {{ command = 'lab', env.TEXT = '{LITERAL}' }}"));
    machine.preflight(&["apply", "--offline", "--only", "setting,mcp.env,agent.config"]).expect(0);
    let ran = machine.preflight(&["check", "--offline", "--only", "mcp.starts", "--format", "json"]);
    assert_eq!(ran.findings("mcp.starts").len(), 4);
    let seen = machine.read("~/seen");
    assert!(seen.lines().count() >= 4 && seen.lines().all(|line| line == format!("got {LITERAL}")), "{seen}");
}
