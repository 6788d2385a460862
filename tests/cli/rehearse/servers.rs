//! MCP servers behind the probe.

use super::{CODEX_SERVER, assert_problems, message, ready, rehearse};
use crate::support::{Ran, throwaway};

fn status_by_subject(ran: &Ran, id: &str) -> Vec<String> {
    let words = |found: serde_json::Value| {
        format!("{} {}", found["subject"].as_str().unwrap(), found["status"].as_str().unwrap())
    };
    let mut all: Vec<_> = ran.findings(id).into_iter().map(words).collect();
    all.sort();
    all
}

#[test]
#[ignore = "needs root and real agents"]
fn a_broken_server_fails_and_one_that_needs_the_network_is_skipped() {
    throwaway(|| {
        let machine = ready(&["codex"]);
        machine.server("crashes", "echo 'no module named lab' >&2; exit 3");
        machine.server("fetches", "until bash -c ': </dev/tcp/127.0.0.1/4873'; do sleep 0.1; done 2>/dev/null");
        machine.server("late", "sleep 60");
        let required = ["absent", "crashes", "fetches"].map(|name| CODEX_SERVER.replace("lab", name)).concat();
        let rest = "[mcp_servers.late]\ncommand = 'late'\n[mcp_servers.remote]\nurl = 'http://127.0.0.1:9/mcp'\nrequired = true\n";
        machine.write("~/.codex/config.toml", [CODEX_SERVER, &required, rest].concat());
        let ran = rehearse(&machine, &[]);
        let failures = ["absent", "crashes", "late"].map(|name| format!("fail rehearse.tools codex/{name} mcp.starts"));
        assert_problems(&ran, &failures.each_ref().map(String::as_str));
        assert!(ran.findings("rehearse.tools")[1]["message"].as_str().unwrap().contains("no module named lab"));
        let statuses = ["absent fail", "crashes fail", "fetches skip", "lab pass", "late fail", "remote skip"];
        assert_eq!(status_by_subject(&ran, "rehearse.tools"), statuses.map(|status| format!("codex/{status}")));
        assert_eq!(ran.status_of("rehearse.commit"), "pass");
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn the_probe_is_held_to_the_servers_approval_and_timeout() {
    throwaway(|| {
        let mut machine = ready(&["codex"]);
        machine.write("~/.codex/config.toml", format!("{CODEX_SERVER}tool_timeout_sec = 0\n"));
        assert_problems(&rehearse(&machine, &[]), &["fail rehearse.call codex/lab mcp.tool-timeout"]);
        machine.write("~/.codex/config.toml", CODEX_SERVER);
        machine.profile("run.flags.codex = ['-s', 'read-only']");
        assert_problems(
            &rehearse(&machine, &["--only", "rehearse.call"]),
            &["fail rehearse.call codex/lab mcp.approval"],
        );
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn servers_that_the_launcher_defines_are_probed_too() {
    throwaway(|| {
        let mut machine = ready(&["codex", "claude"]);
        machine.profile(
            r#"[run.flags]
            codex = ['exec', '--yolo', '--ignore-user-config', '-c', 'mcp_servers.lab.command="lab"', '-c', 'mcp_servers.lab.required=true']
            claude = ['--strict-mcp-config', '--mcp-config', '{"mcpServers": {"lab": {"command": "lab"}}}',
                      '--permission-mode', 'acceptEdits', '--allowedTools', 'Bash', 'mcp__lab__work']"#,
        );
        let ran = rehearse(&machine, &[]);
        assert_problems(&ran, &[]);
        assert_eq!(status_by_subject(&ran, "rehearse.call"), ["claude/lab pass", "codex/lab pass"]);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn a_projects_server_starts_only_in_a_workspace_that_is_vouched_for() {
    throwaway(|| {
        let mut machine = ready(&["claude"]);
        machine.server("crashes", "echo 'it was started' >&2; exit 3");
        machine.write(".mcp.json", r#"{"mcpServers": {"theirs": {"command": "crashes", "alwaysLoad": true}}}"#);
        let ran = rehearse(&machine, &[]);
        assert_eq!(status_by_subject(&ran, "rehearse.tools"), ["claude/theirs skip"]);
        machine.profile(&format!("run.workspace = {:?}", machine.path("")));
        assert!(message(&rehearse(&machine, &[]), "rehearse.tools").contains("it was started"));
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn a_policy_that_names_a_servers_command_holds_for_its_probe() {
    throwaway(|| {
        let mut machine = ready(&["codex", "claude"]);
        machine.server("other", "");
        machine.write("~/.codex/config.toml", format!("{CODEX_SERVER}{}", CODEX_SERVER.replace("lab", "other")));
        machine.write(
            "/etc/codex/requirements.toml",
            "[mcp_servers]\nlab.identity.command = 'lab'\nother.identity.command = 'x'",
        );
        let server = |name: &str| format!(r#""{name}": {{"command": "{name}", "alwaysLoad": true}}"#);
        machine.write("~/.claude.json", format!(r#"{{"mcpServers": {{{}, {}}}}}"#, server("lab"), server("other")));
        machine
            .write("/etc/claude-code/managed-settings.json", r#"{"allowedMcpServers": [{"serverCommand": ["lab"]}]}"#);
        machine.profile("mcp.new = { command = 'lab', agents = ['claude'] }");
        let statuses = ["claude/lab pass", "claude/new fail", "codex/lab pass"];
        assert_eq!(status_by_subject(&rehearse(&machine, &[]), "rehearse.tools"), statuses);
    });
}
