//! A developer's own account, which works, and which nobody has prepared for a headless run.

use serde_json::{Map, json};

use crate::support::{Machine, Model, throwaway};

/// Each server's command, and what it does before it answers. One is too slow for codex's first request.
const SERVERS: [(&str, &str); 6] = [
    ("context7", ""),
    ("fetch", "sleep 1.2"),
    ("filesystem", "echo 'Running on stdio' >&2"),
    ("github", ""),
    ("memory", ""),
    ("playwright-mcp", ""),
];

fn laptop(url: &str) -> Machine {
    let mut m = Machine::new();
    ["codex", "claude", "gemini", "opencode"].iter().for_each(|name| m.real_agent("agents", name));
    m.git_identity();
    m.write("README.md", "A project.\n");
    m.sh("git init -q; git add .; git commit -qm first").expect(0);
    let workspace = m.root().join("work").display().to_string();

    let mut codex = format!(
        "approval_policy = 'on-request'\nsandbox_mode = 'workspace-write'\nopenai_base_url = '{url}/v1'\nprojects.{workspace:?}.trust_level = 'trusted'\n"
    );
    let [mut servers, mut local] = [Map::new(), Map::new()];
    for (name, first) in SERVERS {
        let program = m.server(name, first);
        codex += &format!("mcp_servers.{name}.command = {program:?}\n");
        servers.insert(name.into(), json!({"command": program}));
        local.insert(name.into(), json!({"type": "local", "command": [program]}));
    }
    m.write("~/.codex/config.toml", codex);
    m.write("~/.gemini/.env", format!("GEMINI_API_KEY=dummy-key\nGOOGLE_GEMINI_BASE_URL={url}\n"));
    let login = json!({"accessToken": "dummy-key", "refreshToken": "dummy-refresh", "expiresAt": 4_102_444_800_000_u64, "scopes": ["user:inference"]});
    let provider = json!({"anthropic": {"options": {"baseURL": format!("{url}/v1")}}});
    for (path, content) in [
        ("~/.codex/auth.json", json!({"OPENAI_API_KEY": "dummy-key"})),
        ("~/.claude.json", json!({"mcpServers": servers, "projects": {&workspace: {"hasTrustDialogAccepted": true}}})),
        ("~/.claude/.credentials.json", json!({"claudeAiOauth": login})),
        (
            "~/.claude/settings.json",
            json!({"env": {"ANTHROPIC_BASE_URL": url}, "permissions": {"defaultMode": "acceptEdits", "allow": ["Bash(git status:*)"]}}),
        ),
        (
            "~/.gemini/settings.json",
            json!({"security": {"auth": {"selectedType": "gemini-api-key"}}, "mcpServers": servers}),
        ),
        ("~/.gemini/trustedFolders.json", json!({&workspace: "TRUST_FOLDER"})),
        (
            "~/.config/opencode/opencode.json",
            json!({"model": "anthropic/claude-sonnet-4-5", "provider": provider, "mcp": local}),
        ),
        ("~/.local/share/opencode/auth.json", json!({"anthropic": {"type": "api", "key": "dummy-key"}})),
    ] {
        m.write(path, content.to_string());
    }

    m.as_administrator(
        "useradd dev; cp -P ../bin/{codex,claude,gemini,opencode,node} /usr/local/bin --remove-destination
         cp /etc/skel/.[bp]* ~; chown -hR dev: ..; chmod 755 ..",
    );
    m.env.retain(|name, _| name == "HOME");
    for (name, value) in [("PATH", "/usr/local/bin:/usr/bin:/bin"), ("SHELL", "/bin/bash"), ("NO_COLOR", "1")] {
        m.set(name, value);
    }
    m.through = Some("exec setpriv --reuid=dev --regid=dev --init-groups \"$@\"".into());
    m
}

#[test]
#[ignore = "needs root and real agents"]
fn a_working_laptop_gets_no_failure_and_one_screen() {
    throwaway(|| {
        let model = Model::saying("Done.");
        let m = laptop(&model.url());
        let shown = m.on_terminal(100, &[]);
        assert!(shown.contains(" passed in ") && !shown.contains("FAIL") && !shown.contains("????"), "{shown}");
        assert!(shown.lines().count() <= 24 && shown.lines().all(|line| line.chars().count() <= 100), "{shown}");
        assert!(shown.contains("mcp.starts  codex/fetch"), "{shown}");

        let starts = m.preflight(&["--format", "json"]).expect(0).findings("rehearse.start");
        assert_eq!(starts.len(), 4);
        assert!(starts.iter().all(|start| start["seen"]["remembered"] == true), "{starts:#?}");
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn a_failed_step_and_its_cause_are_one_entry_and_count_once() {
    throwaway(|| {
        let mut m = crate::rehearse::ready(&["claude"]);
        m.write("~/.claude/settings.json", "{}");
        m.set("ANTHROPIC_API_KEY", "dummy-key");
        m.profile("disposable = true\nrun.flags.claude = ['--dangerously-skip-permissions']");
        let only = "--only=claude.root-sandbox,rehearse.start";
        let report = m.preflight(&[only, "--format", "json"]).expect(1);
        assert_eq!([report.status_of("claude.root-sandbox"), report.status_of("rehearse.start")], ["fail", "fail"]);

        let text = m.preflight(&[only]).expect(1).stdout;
        let entries: Vec<_> = text.split("\n\n").filter(|paragraph| paragraph.starts_with("FAIL")).collect();
        let [entry] = entries[..] else { panic!("{text}") };
        let (cause, step) = entry.split_once("\n      rehearse.start  claude: ").expect(&text);
        assert!(cause.starts_with("FAIL  claude.root-sandbox") && cause.contains("fix: set env.IS_SANDBOX"), "{text}");
        assert!(step.contains("cannot be used with root"), "{text}");
        assert!(text.contains("\n1 failed, ") && text.ends_with("` fixes it.\n"), "{text}");
    });
}
