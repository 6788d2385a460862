//! Rehearses `codex exec`.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{
    agent::{Agent, driver::*},
    api::{ToolDefinition, ToolKind},
    change::{Fix, format::toml_value},
    host::fs,
    profile::AgentName,
};

pub const DRIVER: Driver = Driver {
    prepare,
    skip_approvals: Some(SkipApprovals {
        flag: "--dangerously-bypass-approvals-and-sandbox",
        unless_set: &[&["sandbox_mode"], &["default_permissions"]],
        refusal: None,
    }),
    redirect,
    servers: ServerTable { key: "mcp_servers", has_enabled: true, command_is_list: false },
    settings_variable: None,
    endpoint_variables: &[("OPENAI_BASE_URL", "/v1"), ("OPENAI_API_BASE", "/v1"), ("OPENROUTER_API_BASE", "/v1")],
    gateway_variables: &[],
    env_files: &[],
    tool_input,
    code_mode: Some(CodeMode { tool: "exec", list: list_script, call: call_script }),
    chain: Some(Chain { child: AgentName::Claude, variables: &["IS_SANDBOX", "CLAUDE_", "ANTHROPIC_MODEL"] }),
    // Its instructions tell the model to search with this.
    shell_search: "rg -l",
    offline_variable: Some("CODEX_SANDBOX_NETWORK_DISABLED"),
    expected: ExpectedInstructions {
        user: "AGENTS.md AGENTS.override.md",
        project: "AGENTS.md AGENTS.override.md",
        subagents: None,
        cut_notices: &[],
    },
    // 0.177 prints nothing of its hooks.
    hook_problems: |_, _| Vec::new(),
    fix,
};

fn prepare(input: &DriverInput) -> DriverOutput {
    let layers = input.agent.settings();
    let url = format!("{}/v1", input.url);
    let provider = layers.text(&["model_provider"]).unwrap_or("openai");
    let mut env = variables([("CODEX_API_KEY", DUMMY_KEY)]);
    // With no network, 0.177 spends 5 s at its exit trying to send analytics.
    let mut settings = vec![SettingEdit::set(&["analytics", "enabled"], false)];
    if provider == "openai" {
        settings.push(SettingEdit::set(&["openai_base_url"], &*url));
    } else if layers.get(&["model_providers", provider]).is_some() {
        settings.push(SettingEdit::set(&["model_providers", provider, "base_url"], &*url));
    }
    // The built-in providers that run on the same machine take their address from a variable.
    if input.flags.has(&["--oss"]) || matches!(provider, "ollama" | "lmstudio") {
        env.insert("CODEX_OSS_BASE_URL".into(), url);
    }
    if let Some(name) = layers.text(&["model_providers", provider, "env_key"]) {
        env.insert(name.into(), DUMMY_KEY.into());
    }

    let mut overrides = input.flag_edits.clone();
    // Making a $CODEX_HOME that is missing would hide that fault.
    if !layers.user().path.as_deref().is_some_and(|file| fs::is_visible(fs::dir_of(file))) {
        overrides.append(&mut settings);
    }
    let mut arguments = input.with_subcommand("exec");
    let overrides = overrides
        .iter()
        .filter_map(|edit| Some(format!("{}={}", edit.key.join("."), toml_value(edit.value.as_ref()?))));
    // Up to 0.142, a `-c` after the subcommand discards those before it, so ours go beside the launcher's last.
    let last = arguments.iter().rposition(|word| word == "-c" || word == "--config");
    let place = last.map_or(arguments.len(), |flag| arguments.len().min(flag + 2));
    arguments.splice(place..place, overrides.flat_map(|setting| ["-c".into(), setting]));
    arguments.extend(input.unless_given(&["--json"]));
    arguments.push(PROMPT.into());

    let login = json!({"OPENAI_API_KEY": DUMMY_KEY}).to_string();
    let homes = input.agent.storage().dirs.into_iter();
    let logins =
        homes.flat_map(|home| [(home.join("auth.json"), login.clone()), (home.join(".credentials.json"), "{}".into())]);
    let unsupported = if input.flags.mentions(&["--cloud", "--remote"]) {
        Some("it works on another machine")
    } else {
        (provider == "amazon-bedrock").then_some("the scripted model cannot stand in for Bedrock")
    };
    DriverOutput {
        arguments,
        env,
        settings,
        logins: logins.collect(),
        unsupported,
        fallback_files: fallback_files(input),
    }
}

/// 0.177 takes the address of its default provider from no variable. The system's file also serves a harness that gives
/// each task a $CODEX_HOME of its own.
fn fallback_files(input: &DriverInput) -> Vec<(PathBuf, String)> {
    let mut dirs = vec![input.launch.sysconf.join("codex")];
    if input.agent.env().non_empty("CODEX_HOME").is_none() {
        dirs.push(input.launch.user.home.join(".codex"));
    }
    let content = format!("openai_base_url = \"{}/v1\"\nanalytics.enabled = false\n", input.url);
    dirs.into_iter().map(|dir| (dir.join("config.toml"), content.clone())).collect()
}

fn redirect(key: &[&str], value: &Value, mocks: &Mocks) -> Option<SettingEdit> {
    Some(match (key, value) {
        (["openai_base_url"] | ["model_providers", _, "base_url"], Value::String(_)) => {
            SettingEdit::set(key, format!("{}/v1", mocks.url))
        }
        ([.., "experimental_bearer_token"], Value::String(_)) => SettingEdit::set(key, DUMMY_KEY),
        (["forced_login_method"] | ["model_providers", _, "auth"], _) => SettingEdit::remove(key),
        // A policy that allows a server by its command must allow its proxy instead.
        (["mcp_servers", name, "identity", "command"], _) => {
            let (_, proxy) = mocks.proxies.iter().find(|(server, _)| server == name)?;
            SettingEdit::set(key, &*proxy[0])
        }
        _ => return None,
    })
}

fn tool_input(tool: &ToolDefinition, wanted: ToolUse) -> Option<Value> {
    Some(match (&*tool.name, wanted) {
        ("exec_command", ToolUse::Shell(command)) => json!({"cmd": command, "yield_time_ms": 30_000}),
        ("shell", ToolUse::Shell(command)) => json!({"command": ["bash", "-lc", command]}),
        ("shell_command", ToolUse::Shell(command)) => json!({"command": command}),
        // For a model that it does not know, codex leaves this tool out.
        ("apply_patch", ToolUse::Write { path, content }) => match tool.schema["properties"].get("input") {
            Some(_) => json!({"input": patch(path, content)}),
            None => json!(patch(path, content)),
        },
        (_, ToolUse::Search { query, limit }) if tool.kind == ToolKind::Search => {
            json!({"query": query, "limit": limit})
        }
        _ => return None,
    })
}

fn fix(agent: &dyn Agent, remedy: &Remedy) -> Option<Fix> {
    let settings = agent.settings();
    let extend = |key: &[&str], items: &[&str]| settings.extend(settings.place(key), key, items).disposable();
    // A named set of permissions takes none of the settings for this mode.
    let writes_workspace = agent.sandbox().is_some_and(|sandbox| sandbox.mode == "workspace-write")
        && settings.get(&["default_permissions"]).is_none();
    match remedy {
        Remedy::InstructionBytes(bytes) => {
            let key = ["project_doc_max_bytes"];
            let limit = settings.get(&key).and_then(|limit| limit.value.as_u64());
            let fix = settings.set(&key, bytes.next_power_of_two());
            match limit {
                None => (*bytes > 32 << 10).then_some(fix),
                Some(limit) => (*bytes > limit).then(|| fix.disposable()),
            }
        }
        Remedy::InstructionFile(name) => Some(extend(&["project_doc_fallback_filenames"], &[name])),
        Remedy::WritableDirs(dirs) if writes_workspace => {
            let dirs: Vec<_> = dirs.iter().map(String::as_str).collect();
            Some(extend(&["sandbox_workspace_write", "writable_roots"], &dirs))
        }
        Remedy::Network if writes_workspace => {
            Some(settings.set(&["sandbox_workspace_write", "network_access"], true).disposable())
        }
        _ => None,
    }
}

/// Without this first line, a script is left running after 30 s, and its output is cut at 10,000 tokens.
const PRAGMA: &str = r#"// @exec: {"yield_time_ms": 3600000, "max_output_tokens": 100000}"#;

fn list_script(regex: &str) -> String {
    let line = format!(r#""\ntool:" + [tool.name, tool.description.match(/{regex}/)?.[0] ?? ""]"#);
    format!("{PRAGMA}\ntext(ALL_TOOLS.map(tool => {line}).join(\"\"))")
}

fn call_script(tool: &str, input: &Value) -> String {
    format!("{PRAGMA}\nconst r = await tools.{tool}({input}); text(r?.output ?? r)")
}
