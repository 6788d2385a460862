use super::{fails, passes, warns};

pub const LAB: &str = "[mcp_servers.lab] # the worker\ncommand = \"lab\"\n";
pub const LAB_JSON: &str = r#"{"mcpServers": {"lab": {"command": "lab"}}}"#;
pub const LAB_LOCAL: &str = "{\n  // mine\n  \"mcp\": {\"lab\": {\"type\": \"local\", \"command\": [\"lab\"],},},\n}\n";

faults! {
    default_timeout_under_a_long_turn: "mcp.tool-timeout" => |m| {
        m.codex(LAB);
        m.profile("run.longest_turn = '1h'");
        fails().naming("5m").then(|m| assert_eq!(m.read("~/.codex/config.toml"), format!("{LAB}tool_timeout_sec = 3600\n")))
    };
    default_timeout_of_an_old_version: "mcp.tool-timeout" => |m| {
        m.codex(LAB);
        m.agent("codex", "0.121.0");
        m.profile("run.longest_turn = '3m'");
        fails().naming("2m")
    };
    default_timeout_with_no_word_of_long_turns: "mcp.tool-timeout" => |m| {
        m.codex(LAB);
        m.opencode(LAB_LOCAL);
        passes()
    };
    timeout_in_seconds_where_milliseconds_are_meant: "mcp.tool-timeout" => |m| {
        m.opencode(&LAB_LOCAL.replace("// mine", r#""experimental": {"mcp_timeout": 300},"#));
        warns().naming("300ms")
    };
    timeout_in_the_launchers_profile: "mcp.tool-timeout" => |m| {
        m.codex(&format!("{LAB}tool_timeout_sec = 3600"));
        m.write("~/.codex/ci.config.toml", "mcp_servers.lab.tool_timeout_sec = 90.5");
        m.profile("run = { longest_turn = '1h', flags.codex = ['-p', 'ci'] }");
        fails().naming("ci.config.toml:1")
    };
    timeout_in_a_file_that_the_launcher_ignores: "mcp.tool-timeout" => |m| {
        m.codex(&format!("{LAB}tool_timeout_sec = 3600"));
        let profile = "[run]\nlongest_turn = '1h'\nflags.codex = ['--ignore-user-config', '-c', 'mcp_servers.lab.command=lab'";
        m.profile(&format!("{profile}]"));
        fails().by_hand(move |m| m.profile(&format!("{profile}, '-cmcp_servers.lab.tool_timeout_sec=3600']")))
    };
    timeout_of_a_trusted_projects_server: "mcp.tool-timeout" => |m| {
        m.codex(&format!("projects.{:?}.trust_level = 'trusted'", m.root().join("work")));
        m.write(".codex/config.toml", LAB);
        m.profile("run.longest_turn = '1h'");
        fails().disposable().then(|m| assert!(!m.read("~/.codex/config.toml").contains("mcp_servers")))
    };
    idle_limit_of_claude: "mcp.tool-timeout" => |m| {
        m.claude(r#"{"env": {"MCP_TOOL_TIMEOUT": "2400000"}}"#);
        m.write("~/.claude.json", LAB_JSON);
        m.profile("run.longest_turn = '1h'");
        fails().naming("30m")
    };
    default_timeout_of_gemini: "mcp.tool-timeout" => |m| {
        m.gemini(LAB_JSON);
        m.profile("run.longest_turn = '1h'");
        fails().naming("10m")
    };
    default_timeout_of_opencode: "mcp.tool-timeout" => |m| {
        m.opencode(LAB_LOCAL);
        m.profile("run.longest_turn = '1h'");
        fails().naming("1m").then(|m| assert!(m.read("~/.config/opencode/opencode.json").contains("// mine")))
    };
    variables_that_gemini_withholds: "mcp.env" => |m| {
        m.gemini(LAB_JSON);
        m.set("WORKER_KEY", "hush-hush-value");
        m.profile("env.GIT_AUTHOR_NAME = 'A'\nsecrets.WORKER_KEY.env = 'WORKER_KEY'\nmcp.lab.secrets = ['WORKER_KEY']");
        fails().naming("GIT_AUTHOR_NAME").naming("WORKER_KEY")
    };
    reference_that_opencode_does_not_expand: "mcp.env" => |m| {
        m.opencode(r#"{"mcp": {"lab": {"type": "local", "command": ["lab"], "environment": {"TOKEN": "${TOKEN}"}}}}"#);
        m.set("TOKEN", "hush-hush-value");
        fails().naming("${TOKEN}")
    };
    variables_that_codex_drops: "mcp.env" => |m| {
        m.codex(&format!("{LAB}env = {{ KEPT = \"yes\" }}\nenv_vars = [\"OTHER\"]\n"));
        m.set("WORKER_KEY", "hush-hush-value");
        m.profile("env.LOG = 'info'\nsecrets.WORKER_KEY.env = 'WORKER_KEY'\nmcp.lab.secrets = ['WORKER_KEY']");
        fails().naming("LOG").naming("WORKER_KEY").then(|m| {
            let expected = format!("{LAB}env = {{ KEPT = \"yes\", LOG = \"info\" }}\nenv_vars = [\"OTHER\", \"WORKER_KEY\"]\n");
            assert_eq!(m.read("~/.codex/config.toml"), expected);
        })
    };
    reference_that_codex_does_not_expand: "mcp.env" => |m| {
        m.codex(&format!("{LAB}env.TOKEN = \"${{TOKEN}}\"\nenv.LOG = \"info\"\n"));
        m.set("TOKEN", "hush-hush-value");
        fails().naming("${TOKEN}")
    };
    reference_that_claude_cannot_expand: "mcp.env" => |m| {
        m.claude("{}");
        m.write("~/.claude.json", r#"{"mcpServers": {"lab": {"command": "lab", "env": {"A": "${UNSET}", "B": "${ALSO:-x}"}}}}"#);
        fails().naming("UNSET").by_hand(|m| m.set("UNSET", "now set"))
    };
    secret_that_claude_scrubs: "mcp.env" => |m| {
        m.claude(r#"{"env": {"CLAUDE_CODE_SUBPROCESS_ENV_SCRUB": "1"}}"#);
        m.write("~/.claude.json", LAB_JSON);
        m.set("ANTHROPIC_API_KEY", "hush-hush-value");
        m.profile("secrets.ANTHROPIC_API_KEY.env = 'ANTHROPIC_API_KEY'\nmcp.lab.secrets = ['ANTHROPIC_API_KEY']");
        fails().naming("ANTHROPIC_API_KEY does not arrive").by_hand(|m| m.claude("{}"))
    };
    reference_that_claude_scrubs: "mcp.env" => |m| {
        m.claude(r#"{"env": {"CLAUDE_CODE_SUBPROCESS_ENV_SCRUB": "1"}}"#);
        let config = |variable: &str| format!(r#"{{"mcpServers": {{"lab": {{"command": "lab", "env": {{"A": "${{{variable}}}"}}}}}}}}"#);
        m.write("~/.claude.json", config("MY_TOKEN"));
        m.set("MY_TOKEN", "hush-hush-value");
        m.set("GH_TOKEN", "hush-hush-value");
        fails().naming("MY_TOKEN arrives empty").by_hand(move |m| drop(m.write("~/.claude.json", config("GH_TOKEN"))))
    };
    reference_in_an_argument: "mcp.env" => |m| {
        m.codex(&format!("{LAB}args = ['--root', '$HOME/src']"));
        warns().naming("$HOME/src").by_hand(|m| m.codex(&format!("{LAB}args = ['--root', '/src']")))
    };
    variable_that_gemini_will_not_set: "mcp.env" => |m| {
        m.gemini(r#"{"mcpServers": {"lab": {"command": "lab", "env": {"PYTHONPATH": "/src"}}}}"#);
        fails().naming("PYTHONPATH").by_hand(|m| m.set("PYTHONPATH", "/src"))
    };
    variable_that_gemini_drops_on_github: "mcp.env" => |m| {
        m.gemini(LAB_JSON);
        m.set("GITHUB_SHA", "0123abc");
        m.profile("env.LOG = 'info'\nmcp.lab = {}");
        fails().naming("LOG")
    };
    #[root] sandbox_variable_behind_codex: "mcp.env" => |m| {
        m.codex(LAB);
        m.claude("{}");
        m.set("IS_SANDBOX", "1");
        fails().naming("IS_SANDBOX").disposable()
    };
    tool_that_codex_asks_about: "mcp.approval" => |m| {
        m.codex(LAB);
        m.server("lab", "");
        m.profile("run.flags.codex = ['-s', 'workspace-write']");
        fails().naming("work").disposable()
    };
    tool_under_the_bypass_flag: "mcp.approval" => |m| {
        m.codex(LAB);
        m.server("lab", "");
        m.profile("run.flags.codex = ['--dangerously-bypass-approvals-and-sandbox']");
        passes()
    };
    tool_that_gemini_asks_about: "mcp.approval" => |m| {
        m.gemini(LAB_JSON);
        m.server("lab", "");
        warns().disposable()
    };
    tool_that_opencode_asks_about: "mcp.approval" => |m| {
        m.opencode(&LAB_LOCAL.replace("// mine", r#""permission": {"lab_work": "allow", "*": "ask"},"#));
        m.server("lab", "");
        warns().disposable()
    };
    tool_that_claude_asks_about: "mcp.approval" => |m| {
        m.claude(r#"{"permissions": {"allow": ["Bash"]}}"#);
        m.write("~/.claude.json", LAB_JSON);
        m.server("lab", "");
        warns().disposable()
    };
}
