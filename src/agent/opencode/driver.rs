//! Rehearses `opencode run`.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::{agent::driver::*, api::ToolDefinition, change::Format, host::fs};

pub const DRIVER: Driver = Driver {
    prepare,
    skip_approvals: None,
    redirect,
    servers: ServerTable { key: "mcp", has_enabled: true, command_is_list: true },
    // It overrides every file but the administrator's.
    settings_variable: Some(("OPENCODE_CONFIG_CONTENT", Format::Jsonc)),
    endpoint_variables: &[],
    gateway_variables: &[],
    env_files: &[],
    tool_input,
    code_mode: None,
    chain: None,
    shell_search: "grep -rl",
    offline_variable: None,
    expected: ExpectedInstructions { user: "AGENTS.md", project: "AGENTS.md", subagents: None, cut_notices: &[] },
    hook_problems: |_, _| Vec::new(),
    fix: |_, _| None,
};

/// Providers that a key in the environment is enough to turn on.
const BY_KEY: [(&str, &str); 4] = [
    ("ANTHROPIC_API_KEY", "anthropic"),
    ("GEMINI_API_KEY", "google"),
    ("OPENAI_API_KEY", "openai"),
    ("OPENROUTER_API_KEY", "openrouter"),
];

fn prepare(input: &DriverInput) -> DriverOutput {
    let env = &input.launch.env;
    let data = env.xdg("DATA", &input.launch.user.home, ".local/share").join("opencode");
    let stored = fs::read(&data.join("auth.json")).ok().flatten().unwrap_or_default();
    let stored: Map<String, Value> = serde_json::from_slice(&stored).unwrap_or_default();
    let model = input.agent.model().name.map(|model| model.value).unwrap_or_default();

    // Naming a provider turns it on, so only those are named that it could have chosen anyway.
    let mut providers: BTreeSet<_> = input.agent.settings().names(&["provider"]).collect();
    providers.extend(stored.keys().map(String::as_str).chain(model.split_once('/').map(|(provider, _)| provider)));
    providers.extend(BY_KEY.iter().filter(|(name, _)| env.non_empty(name).is_some()).map(|(_, provider)| provider));
    let option = |provider, name, value: &str| SettingEdit::set(&["provider", provider, "options", name], value);
    let mut settings: Vec<_> = providers.iter().map(|provider| option(provider, "apiKey", DUMMY_KEY)).collect();
    // Its own provider needs no key, and offers other models when it has one.
    providers.insert("opencode");
    settings.extend(providers.iter().map(|provider| option(provider, "baseURL", &format!("{}/v1", input.url))));

    let mut arguments = input.with_subcommand("run");
    arguments.extend(input.unless_given(&["--format", "json"]));
    arguments.extend(["--".into(), PROMPT.into()]);
    let logins: Map<_, _> =
        stored.keys().map(|name| (name.clone(), json!({"type": "api", "key": DUMMY_KEY}))).collect();
    DriverOutput {
        arguments,
        // Before it loads a plugin it installs a package, and with no network it would retry that for over a minute.
        env: variables([("npm_config_fetch_retries", "0")]),
        settings,
        logins: vec![(data.join("auth.json"), json!(logins).to_string()), (data.join("mcp-auth.json"), "{}".into())],
        unsupported: input.flags.mentions(&["--attach"]).then_some("it attaches to a running server"),
        ..DriverOutput::default()
    }
}

fn redirect(key: &[&str], value: &Value, mocks: &Mocks) -> Option<SettingEdit> {
    let is_endpoint = key.ends_with(&["options", "baseURL"]) && value.is_string();
    is_endpoint.then(|| SettingEdit::set(key, format!("{}/v1", mocks.url)))
}

fn tool_input(tool: &ToolDefinition, wanted: ToolUse) -> Option<Value> {
    Some(match (&*tool.name, wanted) {
        ("bash", ToolUse::Shell(command)) => json!({"command": command}),
        ("write", ToolUse::Write { path, content }) => json!({"filePath": path, "content": content}),
        ("apply_patch", ToolUse::Write { path, content }) => json!({"patchText": patch(path, content)}),
        ("read", ToolUse::Read(path)) => json!({"filePath": path}),
        ("grep", ToolUse::Grep { dir, word }) => json!({"pattern": word, "path": dir}),
        ("glob", ToolUse::Glob { dir, pattern }) => json!({"pattern": pattern, "path": dir}),
        _ => return None,
    })
}
