//! Rehearses `claude -p`.

use serde_json::{Value, json};

use crate::{
    agent::{Agent, driver::*},
    api::ToolDefinition,
    catalogue::CheckId,
    change::Fix,
};

pub const DRIVER: Driver = Driver {
    prepare,
    skip_approvals: Some(SkipApprovals {
        flag: "--dangerously-skip-permissions",
        unless_set: &[&["permissions", "defaultMode"]],
        refusal: Some(CheckId::CLAUDE_ROOT_SANDBOX),
    }),
    redirect,
    servers: ServerTable { key: "mcpServers", has_enabled: false, command_is_list: false },
    settings_variable: None,
    endpoint_variables: &[("ANTHROPIC_BASE_URL", ""), ("ANTHROPIC_API_URL", ""), ("ANTHROPIC_API_BASE", "")],
    gateway_variables: &super::account::CLOUDS,
    env_files: &[],
    tool_input,
    code_mode: None,
    chain: None,
    // Its shell has a `grep` of its own, which took the place of the Grep tool.
    shell_search: "grep -rl",
    offline_variable: None,
    expected: ExpectedInstructions {
        user: "CLAUDE.md rules",
        project: "CLAUDE.md CLAUDE.local.md .claude/CLAUDE.md .claude/rules",
        subagents: Some("agents"),
        cut_notices: &["hook success: <persisted-output>", "WARNING: MEMORY.md is"],
    },
    hook_problems: super::hooks::problems,
    fix,
};

fn prepare(input: &DriverInput) -> DriverOutput {
    // The prompt comes first, since several flags take every word that follows them.
    let mut arguments = [vec!["-p".into(), PROMPT.into()], input.arguments.clone()].concat();
    arguments.extend(input.unless_given(&["--output-format", "stream-json", "--verbose"]));
    let streams = input.flags.value(&["--output-format"]).is_none_or(|format| format == "stream-json");
    if streams && input.install.version().is_none_or(|version| *version >= super::hooks::REPORTED_SINCE) {
        arguments.extend(input.unless_given(&["--include-hook-events"]));
    }
    let logins = input.agent.storage().dirs.into_iter().map(|home| (home.join(".credentials.json"), "{}".into()));
    DriverOutput {
        arguments,
        env: variables([("ANTHROPIC_BASE_URL", input.url), ("ANTHROPIC_API_KEY", DUMMY_KEY)]),
        logins: logins.collect(),
        unsupported: outside_judge(input),
        ..DriverOutput::default()
    }
}

/// Says so if its calls are allowed by something that the scripted model cannot stand in for.
fn outside_judge(input: &DriverInput) -> Option<&'static str> {
    if input.flags.mentions(&["--permission-prompt-tool"]) {
        return Some("a server decides its permissions");
    }
    let (env, settings) = (input.agent.env(), input.agent.settings());
    let mode = input.flags.value(&["--permission-mode"]).or(settings.text(&["permissions", "defaultMode"]));
    // With this variable, 2.1.358 leaves the judging to the provider. Behind the user's own gateway that is a real fault.
    let is_remote = env.non_empty("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC").is_some()
        && env.non_empty("ANTHROPIC_BASE_URL").is_none();
    let is_auto = mode == Some("auto") && !input.flags.has(&["--dangerously-skip-permissions"]);
    (is_auto && is_remote).then_some("Anthropic's servers judge its calls in auto mode")
}

fn redirect(key: &[&str], value: &Value, mocks: &Mocks) -> Option<SettingEdit> {
    Some(match (key, value) {
        ([.., "primaryApiKey"], Value::String(_)) => SettingEdit::set(key, DUMMY_KEY),
        (["apiKeyHelper"], Value::String(_)) => SettingEdit::set(key, format!("echo {DUMMY_KEY}")),
        (["forceLoginMethod" | "forceLoginOrgUUID"], _) => SettingEdit::remove(key),
        // A policy that allows servers by their commands must allow their proxies too.
        (["allowedMcpServers"], Value::Array(rules)) if rules.iter().any(|rule| rule["serverCommand"].is_array()) => {
            let proxies = mocks.proxies.iter().map(|(_, command)| json!({"serverCommand": command}));
            SettingEdit::set(key, Vec::from_iter(rules.iter().cloned().chain(proxies)))
        }
        _ => return None,
    })
}

fn tool_input(tool: &ToolDefinition, wanted: ToolUse) -> Option<Value> {
    Some(match (&*tool.name, wanted) {
        ("Bash", ToolUse::Shell(command)) => json!({"command": command}),
        ("Write", ToolUse::Write { path, content }) => json!({"file_path": path, "content": content}),
        ("Read", ToolUse::Read(path)) => json!({"file_path": path}),
        ("Grep", ToolUse::Grep { dir, word }) => json!({"pattern": word, "path": dir}),
        ("Glob", ToolUse::Glob { dir, pattern }) => json!({"pattern": pattern, "path": dir}),
        ("ToolSearch", ToolUse::Search { query, limit }) => json!({"query": query, "max_results": limit}),
        _ => return None,
    })
}

fn fix(agent: &dyn Agent, remedy: &Remedy) -> Option<Fix> {
    let Remedy::WritableDirs(dirs) = remedy else { return None };
    agent.sandbox()?;
    let dirs: Vec<_> = dirs.iter().map(String::as_str).collect();
    Some(agent.settings().user().add(&["sandbox", "filesystem", "allowWrite"], &dirs).disposable())
}
