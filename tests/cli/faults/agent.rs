use super::{fails, passes, warns};

faults! {
    duplicate_table: "agent.config" => |m| {
        m.codex("[mcp_servers.a]\ncommand = 'one'\n[mcp_servers.\"a\"]\ncommand = 'two'\n");
        fails().naming("line 1").naming("line 3").by_hand(|m| m.codex("[mcp_servers.a]\ncommand = 'one'"))
    };
    table_that_an_installer_appended: "agent.config" => |m| {
        m.codex("[mcp_servers.a]\ncommand = 'a'\nenv = { A = '1' }\n# >>> tool\n[mcp_servers.a]\ncommand = 'a'\n[mcp_servers.a.env]\nB = '2'\n# <<< tool\n");
        fails().naming("line 1").naming("line 5").then(|m| {
            let merged = "[mcp_servers.a]\ncommand = 'a'\nenv = { A = '1', B = \"2\" }\n# >>> tool\n# <<< tool\n";
            assert_eq!(m.read("~/.codex/config.toml"), merged);
        })
    };
    key_appended_below_a_table: "agent.config" => |m| {
        m.codex("[projects.'/src']\ntrust_level = 'trusted'\nsandbox_mode = 'workspace-write'\n");
        warns().naming("config.toml:3").disposable().then(|m| assert!(m.read("~/.codex/config.toml").starts_with("sandbox_mode")))
    };
    key_one_letter_off: "agent.config" => |m| {
        m.codex("[mcp_servers.lab]\ncommand = 'lab'\ntool_timeout_secs = 3600\n");
        warns().naming("tool_timeout_secs").disposable()
    };
    provider_with_a_built_in_name: "agent.config" => |m| {
        m.codex("[model_providers.ollama]\nname = 'Ollama'");
        fails().naming("built in").by_hand(|m| m.codex("model_provider = 'ollama'"))
    };
    torn_state_file: "agent.config" => |m| {
        m.claude("{}");
        m.write("~/.claude.json", r#"{"mcpServers": {"la"#);
        m.write("~/.claude/backups/.claude.json.backup.1", "{}");
        m.write("~/.claude/backups/.claude.json.backup.2", "{");
        fails().naming(".claude.json").by_hand(|m| {
            let finding = m.preflight(&["check", "--only", "agent.config", "--format", "json"]).findings("agent.config").remove(0);
            m.sh(finding["fix"]["summary"].as_str().unwrap().split_once(": ").unwrap().1).expect(0);
        })
    };
    state_file_that_workers_tore_before: "agent.config" => |m| {
        m.claude("{}");
        m.write("~/.claude/backups/.claude.json.corrupted.1", "{");
        warns().by_hand(|m| m.set("CLAUDE_CONFIG_DIR", m.path("~/worker-1")))
    };
    fraction_that_loses_claude_a_server: "agent.config" => |m| {
        m.claude("{}");
        m.write("~/.claude.json", r#"{"mcpServers": {"lab": {"command": "lab", "timeout": 1500.5}}}"#);
        fails().naming("timeout")
    };
    server_that_claudes_policy_leaves_out: "agent.config" => |m| {
        m.claude(r#"{"allowedMcpServers": [{"serverName": "lab"}, {"serverCommand": ["other"]}]}"#);
        m.write("~/.claude.json", r#"{"mcpServers": {"lab": {"command": "lab"}}}"#);
        fails().naming("allowedMcpServers").by_hand(|m| m.claude(r#"{"allowedMcpServers": [{"serverCommand": ["lab"]}]}"#))
    };
    server_that_codex_allows_under_another_command: "agent.config" => |m| {
        m.write(m.root().join("etc/codex/requirements.toml"), "mcp_servers.lab.identity.command = '/bin/lab'");
        m.codex("mcp_servers.lab.command = 'lab'");
        fails().naming("requirements.toml").by_hand(|m| m.codex("mcp_servers.lab.command = '/bin/lab'"))
    };
    torn_switches_that_lose_gemini_every_server: "agent.config" => |m| {
        m.gemini("{}");
        m.write("~/.gemini/mcp-server-enablement.json", "{");
        fails().naming("any server").by_hand(|m| drop(m.write("~/.gemini/mcp-server-enablement.json", "{}")))
    };
    byte_order_mark_for_gemini: "agent.config" => |m| {
        m.gemini("\u{feff}{}");
        fails().naming("byte-order mark").by_hand(|m| m.gemini("// mine\n{}"))
    };
    server_without_a_type_for_opencode: "agent.config" => |m| {
        m.opencode(r#"{"mcp": {"lab": {"command": ["lab"]}}}"#);
        fails().naming("no type")
    };
    missing_key_file_for_opencode: "agent.config" => |m| {
        m.opencode(r#"{"provider": {"lab": {"options": {"apiKey": "{file:~/key}"}}}}"#);
        fails().naming("~/key").by_hand(|m| drop(m.write("~/key", "dummy")))
    };
    server_without_a_command: "agent.config" => |m| {
        m.codex("[mcp_servers.lab.env]\nIS_SANDBOX = '1'\n");
        fails().naming("no command").by_hand(|m| m.codex(""))
    };
    command_from_a_weaker_layer: "agent.config" => |m| {
        m.write(m.root().join("etc/codex/config.toml"), "mcp_servers.lab.command = 'lab'");
        m.codex("[mcp_servers.lab]\ntool_timeout_sec = 0.5\n");
        passes()
    };
    number_for_a_string: "agent.config" => |m| {
        m.codex("[mcp_servers.lab]\ncommand = 'lab'\nenv = { IS_SANDBOX = 1 }\n");
        fails().naming("config.toml:3")
    };
    misspelt_table: "agent.config" => |m| {
        m.codex("[mcpServers.lab]\ncommand = 'lab'\n");
        warns().by_hand(|m| m.codex("[mcp_servers.lab]\ncommand = 'lab'\n"))
    };
    comment_in_strict_json: "agent.config" => |m| {
        m.claude("{\n  // mine\n  \"model\": \"opus\"\n}");
        fails().naming("line 2").by_hand(|m| m.claude("\u{feff}{\"model\": \"opus\", \"unknown\": 1}"))
    };
    one_bad_value_drops_a_file: "agent.config" => |m| {
        m.claude(r#"{"cleanupPeriodDays": "30"}"#);
        fails().naming("cleanupPeriodDays")
    };
    api_that_codex_does_not_speak: "agent.config" => |m| {
        m.codex("model_providers.lab = { name = 'lab', wire_api = 'messages' }");
        fails().naming("wire_api").by_hand(|m| m.codex("model_providers.lab = { name = 'lab', wire_api = 'responses' }"))
    };
    switch_for_a_choice: "agent.config" => |m| {
        m.codex("web_search = true");
        fails().naming("\"live\"").by_hand(|m| m.codex("web_search = 'live'"))
    };
    missing_catalogue_of_models: "agent.config" => |m| {
        m.codex("model_catalog_json = 'models.json'");
        fails().naming("~/.codex/models.json").by_hand(|m| drop(m.write("~/.codex/models.json", "{}")))
    };
    empty_file_of_instructions: "agent.config" => |m| {
        m.codex("model_instructions_file = '~/own.md'");
        m.write("~/own.md", "");
        fails().naming("~/own.md").by_hand(|m| drop(m.write("~/own.md", "Work.")))
    };
    home_that_nobody_has_made: "agent.config" => |m| {
        m.codex("");
        m.set("CODEX_HOME", m.path("~/jobs/1"));
        fails().naming("CODEX_HOME").then(|m| assert!(m.path("~/jobs/1").is_dir()))
    };
    provider_that_a_project_names: "agent.config" => |m| {
        m.codex(&format!("projects.{:?}.trust_level = 'trusted'", m.root().join("work")));
        m.write(".codex/config.toml", "model = 'x'\nmodel_provider = 'gone'");
        warns().naming(".codex/config.toml:2").by_hand(|m| drop(m.write(".codex/config.toml", "model = 'x'")))
    };
    bad_value_above_the_projects_root: "agent.config" => |m| {
        m.sh("git init -q ..; touch .top").expect(0);
        m.codex(&format!("project_root_markers = ['.top']\nprojects.{:?}.trust_level = 'trusted'", m.root()));
        m.write("../.codex/config.toml", "model = 1");
        passes()
    };
    model_that_opencodes_provider_lacks: "agent.config" => |m| {
        const PROVIDER: &str = r#""provider": {"lab": {"npm": "@ai-sdk/openai-compatible", "models": {"a/m": {}}}}"#;
        m.opencode(&format!(r#"{{"model": "lab/m", {PROVIDER}}}"#));
        fails().naming("provider.lab.models").by_hand(|m| m.opencode(&format!(r#"{{"model": "lab/a/m", {PROVIDER}}}"#)))
    };
    model_without_its_provider: "agent.config" => |m| {
        m.opencode(r#"{"model": "gpt-5.5"}"#);
        fails().naming("PROVIDER/MODEL").by_hand(|m| m.opencode(r#"{"model": "openai/gpt-5.5"}"#))
    };
    model_of_a_disabled_provider: "agent.config" => |m| {
        m.opencode(r#"{"model": "openai/gpt-5.5", "disabled_providers": ["openai"]}"#);
        fails().naming("disabled_providers").by_hand(|m| m.opencode(r#"{"model": "openai/gpt-5.5", "enabled_providers": ["openai"]}"#))
    };
    bad_value_in_claudes_managed_settings: "agent.config" => |m| {
        const MANAGED: &str = "../etc/claude-code/managed-settings.json";
        m.claude("{}");
        m.write(MANAGED, r#"{"cleanupPeriodDays": "30"}"#);
        warns().naming("ignores a setting").by_hand(|m| drop(m.write(MANAGED, r#"{"cleanupPeriodDays": 30}"#)))
    };
    #[root] system_settings_of_gemini_that_are_not_roots: "agent.config" => |m| {
        m.gemini("{}");
        m.write("../etc/gemini-cli/settings.json", "{}");
        m.as_administrator("chown 77 ../etc/gemini-cli");
        warns().naming("others than root").by_hand(|m| m.as_administrator("chown 0 ../etc/gemini-cli"))
    };
    #[root] root_without_the_variable: "claude.root-sandbox" => |m| {
        m.claude("{}");
        m.profile("imports = ['claude']");
        fails().disposable()
    };
    #[root] root_with_another_value: "claude.root-sandbox" => |m| {
        m.claude(r#"{"permissions": {"defaultMode": "bypassPermissions"}}"#);
        m.set("IS_SANDBOX", "true");
        fails().naming("\"true\"").disposable()
    };
    #[root] root_with_the_variable_in_the_project: "claude.root-sandbox" => |m| {
        m.claude("{}");
        m.write(".claude/settings.json", r#"{"env": {"IS_SANDBOX": "1"}}"#);
        warns().naming("project").disposable()
    };
    #[root] root_that_skips_no_permissions: "claude.root-sandbox" => |m| {
        m.claude("{}");
        m.profile("run.flags.claude = ['--allowedTools', 'Bash']");
        passes()
    };
}
