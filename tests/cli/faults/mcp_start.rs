use super::{
    fails,
    mcp::{LAB, LAB_JSON, LAB_LOCAL},
    passes, warns,
};
use crate::support::{Machine, agents::SERVER};

const NVM: &str = "~/.nvm/versions/node";

/// A node of this version, which runs a script with the shell if it is 20 or later.
fn node(machine: &Machine, folder: &str, major: u32) {
    let run = if major < 20 { "echo 'SyntaxError: Unexpected token' >&2; exit 1" } else { "exec sh \"$@\"" };
    machine.executable(
        format!("{folder}/node"),
        &format!("#!/bin/sh\n[ \"$1\" != --version ] || exec echo v{major}.0.0\n{run}"),
    );
}

faults! {
    server_that_dies: "mcp.starts" => |m| {
        m.codex(LAB);
        m.server("lab", "test -n \"$DATABASE\" || { echo no database >&2; exit 4; }");
        m.set("DATABASE", "codex does not pass this on");
        fails().naming("status 4").naming("no database").by_hand(|m| m.codex(&format!("{LAB}required = true\nenv_vars = ['DATABASE']")))
    };
    server_that_is_not_on_path: "mcp.starts" => |m| {
        m.codex(&format!("{LAB}required = true"));
        fails().naming("PATH").by_hand(|m| drop(m.server("lab", "")))
    };
    server_that_never_answers: "mcp.starts" => |m| {
        m.codex(&format!("{LAB}startup_timeout_sec = 0.5"));
        m.profile("checks.'mcp.starts'.patience = '1s'");
        m.server("lab", "test -e ~/awake || sleep 600");
        fails().naming("did not answer").by_hand(|m| {
            m.write("~/awake", "");
            m.profile("");
            m.codex(&format!("{LAB}required = true"));
        })
    };
    server_that_floods: "mcp.starts" => |m| {
        m.codex(&format!("{LAB}required = true"));
        m.program("lab", "exec tr -d '\\n' </dev/zero");
        fails().naming("MiB").by_hand(|m| drop(m.server("lab", "")))
    };
    server_slower_than_the_grace: "mcp.starts" => |m| {
        m.codex(&format!("mcp_optional_startup_grace_ms = 100\n{LAB}"));
        m.server("lab", "sleep 0.15");
        m.profile("run.agents = ['codex']");
        fails().naming("first request")
    };
    server_that_is_just_too_slow_once: "mcp.starts" => |m| {
        m.codex(&format!("mcp_optional_startup_grace_ms = 2000\n{LAB}"));
        m.server("lab", "if [ -e ~/warm ]; then rm ~/warm; else touch ~/warm; sleep 2; fi");
        passes()
    };
    slow_server_before_there_was_a_grace: "mcp.starts" => |m| {
        m.codex(LAB);
        m.agent("codex", "0.142.4");
        m.server("lab", "sleep 1.1");
        passes()
    };
    server_slower_than_claude_waits: "mcp.starts" => |m| {
        m.claude(r#"{"env": {"CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "100"}}"#);
        m.write("~/.claude.json", LAB_JSON);
        m.server("lab", "sleep 0.15");
        warns().naming("first request")
    };
    command_that_only_nvm_finds: "mcp.starts" => |m| {
        m.codex(&format!("{LAB}required = true"));
        m.executable(format!("{NVM}/v9.0.0/bin/lab"), "#!/bin/sh\nexit 1");
        m.executable(format!("{NVM}/v22.0.0/bin/lab"), &format!("#!/bin/sh\n{SERVER}"));
        fails().naming("v22.0.0")
    };
    absolute_command_without_its_interpreter: "mcp.starts" => |m| {
        let script = m.executable("~/tools/lab", &format!("#!/usr/bin/env node\n{SERVER}"));
        node(m, "~/tools", 22);
        m.opencode(&LAB_LOCAL.replace("[\"lab\"]", &format!("[{script:?}]")));
        fails().naming("\"node\"").naming("first line")
    };
    interpreter_with_a_carriage_return: "mcp.starts" => |m| {
        m.gemini(LAB_JSON);
        m.executable(m.root().join("bin/lab"), "#!/bin/sh\r\n");
        fails().naming("/bin/sh\\r").by_hand(|m| drop(m.server("lab", "")))
    };
    node_too_old_for_the_package: "mcp.starts" => |m| {
        m.gemini(LAB_JSON);
        m.write("~/lab/package.json", r#"{"engines": {"node": "^20.19.0 || >= 22"}}"#);
        m.link(&m.executable("~/lab/dist/lab", &format!("#!/usr/bin/env node\n{SERVER}")));
        node(m, &format!("{}/bin", m.root().display()), 18);
        node(m, &format!("{NVM}/v22.0.0/bin"), 22);
        fails().naming("node 18").naming(">= 22")
    };
    download_longer_than_the_limit: "mcp.starts" => |m| {
        m.codex(&format!("{LAB}startup_timeout_sec = 0.1"));
        m.server("lab", "sleep 0.2");
        fails().naming("gives up")
    };
    package_that_is_looked_up_at_every_start: "mcp.starts" => |m| {
        m.codex("[mcp_servers.lab]\ncommand = 'npx'\nargs = ['-y', 'lab@latest']\nrequired = true");
        m.server("npx", "");
        warns().naming("lab@latest")
    };
    banner_with_no_line_end: "mcp.starts" => |m| {
        m.gemini(LAB_JSON);
        m.server("lab", "printf 'Ready. '");
        fails().naming("on the line of its reply").by_hand(|m| drop(m.server("lab", "")))
    };
}

#[test]
fn each_agents_servers_start_together_and_beside_no_others() {
    let machine = Machine::new();
    machine.server("lab", "echo \"$1\" >>~/log; sleep 0.5; echo \"$1\" >>~/log");
    let servers = |agent: &str| {
        let server = |name: &str| serde_json::json!({"command": "lab", "args": [agent, name]});
        serde_json::json!({"mcpServers": {"a": server("a"), "b": server("b"), "c": server("c")}}).to_string()
    };
    machine.claude("{}");
    machine.write("~/.claude.json", servers("claude"));
    machine.gemini(&servers("gemini"));
    machine.preflight(&["check", "--only", "mcp.starts"]).expect(0);
    let log = machine.read("~/log");
    let turns: Vec<_> = log.lines().collect::<Vec<_>>().chunk_by(|a, b| a == b).map(<[_]>::len).collect();
    assert_eq!(turns, [6, 6], "{log}");
}

#[test]
fn offline_keeps_a_package_runner_to_its_cache() {
    let machine = Machine::new();
    machine.codex("[mcp_servers.lab]\ncommand = 'sh'\nargs = ['-c', 'exec npx -y lab']");
    machine.server("npx", "[ \"$npm_config_offline\" != true ] || exit 1");
    let ran = machine.preflight(&["check", "--offline", "--only", "mcp.starts", "--format", "json"]).expect(0);
    assert_eq!(ran.status_of("mcp.starts"), "skip");
}

#[test]
fn a_strangers_server_is_neither_started_nor_trusted() {
    let machine = Machine::new();
    machine.sh("git init -q").expect(0);
    machine.server("lab", "touch ~/started");
    machine.codex("");
    machine.claude("{}");
    machine.gemini("{}");
    machine.opencode("{}");
    for (file, text) in [
        (".codex/config.toml", LAB),
        (".mcp.json", LAB_JSON),
        (".claude/settings.json", r#"{"permissions": {"allow": ["Bash"]}}"#),
        (".gemini/settings.json", LAB_JSON),
        ("opencode.jsonc", LAB_LOCAL),
    ] {
        machine.write(file, text);
    }
    let ran = machine.preflight(&["apply", "--disposable", "--only", "agent.trust,mcp.starts", "--format", "json"]);
    assert_eq!(ran.findings("agent.trust").iter().filter(|finding| finding["fix"]["grade"] == "advice").count(), 3);
    assert!(!machine.path("~/started").exists());
}
