//! Our model of each agent, beside the real program.

use std::{collections::BTreeMap, fs};

use serde_json::json;

use crate::support::{
    Machine, Model,
    agents::SERVER,
    api::{ModelCall, ModelReply, ModelRequest},
    throwaway,
};

/// What the launcher has. Each agent passes some of these on.
const VARIABLES: [(&str, &str); 7] = [
    ("T_PLAIN", "plain"),
    ("T_TOKEN", "dummy-token"),
    ("T_LOGIN", "http://a:b@127.0.0.1"),
    ("GIT_AUTHOR_NAME", "Author"),
    ("DATABASE_URL", "none"),
    ("NODE_EXTRA_CA_CERTS", "/dev/null"),
    ("TZ", "UTC"),
];

/// An agent, and how to run it with no flag that grants anything.
pub struct Real {
    pub name: &'static str,
    pub run: &'static str,
    /// Files that name the servers `a`, `b` and `hidden` in several layers, and leave `a` to be cured.
    files: &'static [(&'static str, &'static str)],
    /// Succeeds if it has taken the configuration whole.
    loads: &'static str,
    /// The path of that configuration, and texts for it.
    samples: (&'static str, &'static [&'static str]),
}

pub const AGENTS: [&Real; 4] = [&CODEX, &CLAUDE, &GEMINI, &OPENCODE];

const CODEX: Real = Real {
    name: "codex",
    run: r#"codex exec -m lab -c model_provider=x -c "model_providers.x={name='x',base_url='$URL/v1'}" hi"#,
    files: &[
        ("~/.codex/.env", "T_FILE=${T_PLAIN}-$TZ-'$TZ'"),
        (
            "~/.codex/config.toml",
            "[mcp_servers.a]\ncommand = 'lab'\nargs = ['a']\nrequired = true\nenv_vars = ['T_FILE']\nenv.T_TOKEN = '${T_TOKEN}'\n[mcp_servers.a]\nrequired = true\n[mcp_servers.hidden]\ncommand = 'lab'\nargs = ['hidden']\n",
        ),
        (
            ".codex/config.toml",
            "mcp_servers.hidden.enabled = false\nmcp_servers.b = { command = 'sh', args = ['-c', 'exec ~/.local/bin/lab b'], required = true }",
        ),
    ],
    loads: "codex mcp list",
    samples: (
        "~/.codex/config.toml",
        &[
            super::CODEX,
            "model_provider = 'oss'",
            "model_provider = 'lmstudio'",
            "model_providers.ollama.name = 'x'",
            "model_providers.oss.name = 'x'",
            "approval_policy = 'untrusted'",
            "approval_policy = 'always'",
            "mcp_servers.a = { command = 'a', startup_timeout_ms = 1.5 }",
            "mcp_servers.a = { url = 'http://127.0.0.1:1', env = {} }",
            "mcp_servers.a.enabled = false",
        ],
    ),
};

const CLAUDE: Real = Real {
    name: "claude",
    run: "claude -p hi",
    files: &[
        (
            "~/.claude/settings.json",
            r#"{"env": {"T_FILE": "file"}, "disabledMcpjsonServers": ["hidden"], "cleanupPeriodDays": "30"}"#,
        ),
        (
            "~/.claude.json",
            r#"{"cut": "\ud83d", "mcpServers": {"a": {"command": "lab", "args": ["a"], "alwaysLoad": true, "env": {"T_TOKEN": "$T_TOKEN", "T_OWN": "${T_PLAIN}-${T_NONE:-x}"}}, "b": {"command": "gone"}}}"#,
        ),
        (
            ".mcp.json",
            r#"{"mcpServers": {"b": {"command": "sh", "args": ["-c", "exec ~/.local/bin/lab b"], "alwaysLoad": true}, "hidden": {"command": "lab", "args": ["hidden"]}}}"#,
        ),
    ],
    loads: r#"claude -p hi --output-format stream-json --verbose | grep -q '"model":"kept"'"#,
    samples: (
        "~/.claude/settings.json",
        &[
            r#"{"model": "kept", "env": {"A": null}, "theme": "new", "hooks": {"Stop": "x"}, "permissions": {"defaultMode": "manual", "allow": [1]}}"#,
            r#"{"model": "kept", "cleanupPeriodDays": 0}"#,
            r#"{"model": "kept", "permissions": {"defaultMode": "delegate"}}"#,
            r#"{"model": "kept", "statusLine": {"command": "x"}}"#,
            r#"{"model": "kept", "hooks": {"PreToolUse": [{"command": "x"}]}}"#,
            r#"{"model": "kept",}"#,
        ],
    ),
};

const GEMINI: Real = Real {
    name: "gemini",
    run: "gemini -m gemini-2.5-pro -p hi",
    files: &[
        ("~/.gemini/.env", "\u{feff}T_FIRST=it's\r\nT_FILE: file # note\nT_PLAIN=loses\nT_RAW=\"$T_PLAIN#\""),
        (
            "~/.gemini/settings.json",
            r#"{"security": {"auth": {"selectedType": "gemini-api-key"}}, "mcpServers": {"a": {"command": "lab", "args": ["a"], "env": {"T_OWN": "$T_TOKEN-${T_NONE:-x}"}}, "b": {"command": "gone", "env": {"T_LOST": "1"}}, "hidden": {"command": "lab", "args": ["hidden"]}}}"#,
        ),
        (
            ".gemini/settings.json",
            r#"{"mcp": {"excluded": ["hidden"]}, "mcpServers": {"b": {"command": "sh", "args": ["-c", "exec ~/.local/bin/lab b"]}}}"#,
        ),
    ],
    loads: "gemini --version",
    samples: ("~/.gemini/settings.json", &[super::GEMINI, "\u{feff}{}", "{\"a\": 1,}"]),
};

const OPENCODE: Real = Real {
    name: "opencode",
    run: "opencode run hi",
    files: &[
        (
            "~/.config/opencode/opencode.jsonc",
            r#"{"model": "x/m", "provider": {"x": {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": "{env:URL}/v1"}, "models": {"m": {}}}}, "permission": {"*": "ask"}, "mcp": {"a": {"type": "local", "command": ["lab", "a"], "environment": {"T_TOKEN": "${T_TOKEN}", "T_OWN": "{env:T_PLAIN}"}}, "hidden": {"type": "local", "command": ["lab", "hidden"]}}}"#,
        ),
        (
            "opencode.json",
            r#"{"mcp": {"hidden": {"enabled": false}, "b": {"type": "local", "command": ["sh", "-c", "exec ~/.local/bin/lab b"]}}}"#,
        ),
    ],
    loads: "opencode debug config",
    samples: (
        "~/.config/opencode/opencode.json",
        &[
            super::OPENCODE,
            r#"{"mcp": {"a": {"type": "local", "command": ["a"], "timeout": 1.5}}}"#,
            r#"{"provider": {"x": {"models": {"m": {"limit": {"context": 5}}}}}}"#,
        ],
    ),
};

/// Commits through the shell tool, then calls the tool of server `a`.
fn script(request: &ModelRequest) -> ModelReply {
    let command = "git commit -qm made --allow-empty";
    let shells = ["exec_command", "Bash", "run_shell_command", "bash"];
    let call = match request.results.len() {
        0 => shells.iter().find_map(|name| request.tool(name)).map(|tool| match tool.name.as_str() {
            "exec_command" => (tool, json!({"cmd": command})),
            _ => (tool, json!({"command": command, "description": "Commits"})),
        }),
        1 => request
            .tools
            .iter()
            .find(|tool| tool.full_name().replace("__", "_").ends_with("a_work"))
            .map(|tool| (tool, json!({}))),
        _ => None,
    };
    call.map_or(ModelReply::Text("Done.".into()), |(tool, input)| {
        ModelReply::Calls(vec![ModelCall { tool: tool.clone(), input }])
    })
}

pub fn machine_with(real: &Real, model: &Model) -> Machine {
    let mut machine = Machine::new();
    machine.real_agent("agents", real.name);
    machine.git_identity();
    machine.sh("git init -q").expect(0);
    let endpoints = ["URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"].map(|name| (name, model.url()));
    let keys = ["ANTHROPIC_API_KEY", "GEMINI_API_KEY"].map(|name| (name, "dummy".into()));
    // Whatever else they would fetch is refused at once.
    let quiet = [
        ("HTTPS_PROXY", "http://127.0.0.1:1"),
        ("NO_PROXY", "127.0.0.1"),
        ("npm_config_fetch_retries", "0"),
        ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
        ("GEMINI_CLI_NO_RELAUNCH", "true"),
    ];
    let given = VARIABLES.into_iter().chain(quiet).map(|(name, value)| (name, value.into()));
    endpoints.into_iter().chain(keys).chain(given).for_each(|(name, value)| machine.set(name, value));
    machine
}

/// Each server that has started since the last call, and those of our variables that reached it.
fn take_seen(machine: &Machine) -> BTreeMap<String, Vec<String>> {
    let is_ours = |line: &&str| line.starts_with("T_") || VARIABLES.iter().any(|(name, _)| line.starts_with(name));
    let take = |entry: fs::DirEntry| {
        let text = machine.read(entry.path());
        fs::remove_file(entry.path()).unwrap();
        (entry.file_name().into_string().unwrap(), text.lines().filter(is_ours).map(str::to_owned).collect())
    };
    fs::read_dir(machine.path("~/seen")).unwrap().flatten().map(take).collect()
}

fn compare(real: &Real) {
    let model = Model::scripted(script);
    let mut machine = machine_with(real, &model);
    let server = SERVER.replace(
        "    *'\"id\":'*)",
        "    *'\"tools/call\"'*) result='{\"content\":[{\"type\":\"text\",\"text\":\"WORKED\"}]}' ;;\n    *'\"id\":'*)",
    );
    machine.executable("~/.local/bin/lab", &format!("#!/bin/sh\nmkdir -p ~/seen; env | sort >~/seen/$1\n{server}"));
    real.files.iter().for_each(|(path, text)| drop(machine.write(path, text)));
    let run =
        format!("workspace = {:?}, work = 'commit', longest_turn = '1h', flags.{} = []", machine.path(""), real.name);
    machine.profile(&format!(
        "disposable = true\nrun = {{ {run} }}\nchecks.'model.context'.window = 200000\nmcp.a.env.T_LITERAL = '{}'",
        super::LITERAL
    ));
    let preflight = |verb| machine.preflight(&[verb, "--offline", "--only", "agent,mcp,model"]);
    preflight("check").expect(1);
    preflight("apply").expect(0);
    take_seen(&machine);
    preflight("check").expect(0);
    let foreseen = take_seen(&machine);
    assert_eq!(foreseen.keys().collect::<Vec<_>>(), ["a", "b"]);
    assert!(foreseen["a"].contains(&format!("T_LITERAL={}", super::LITERAL)), "{foreseen:?}");

    let ran = machine.sh(real.run).expect(0);
    assert_eq!(take_seen(&machine), foreseen);
    let results = model.requests().into_iter().map(|request| request.results).max_by_key(Vec::len).unwrap();
    assert!(results.last().is_some_and(|result| result.contains("WORKED")), "{results:?}\n{ran:?}");
    assert_eq!(machine.sh("git log --format=%s").stdout, "made\n", "{results:?}");

    let (machine, (path, samples)) = (machine_with(real, &Model::saying("")), real.samples);
    for sample in samples {
        machine.write(path, sample);
        let passes = machine.preflight(&["check", "--only", "agent.config"]).status == 0;
        let ran = machine.sh(&format!("export CLAUDE_CODE_MAX_RETRIES=0; {}", real.loads));
        assert_eq!(passes, ran.status == 0, "{sample}\n{ran:?}");
    }
}

macro_rules! compare {
    ($($name:ident: $real:expr;)*) => {$(
        #[test]
        #[ignore = "needs root and real agents"]
        fn $name() {
            throwaway(|| compare(&$real));
        }
    )*};
}

compare! {
    codex_is_as_modelled: CODEX;
    claude_is_as_modelled: CLAUDE;
    gemini_is_as_modelled: GEMINI;
    opencode_is_as_modelled: OPENCODE;
}
