//! Rehearses `gemini -p`.

use serde_json::{Value, json};

use crate::{
    agent::{Agent, Owner, Requirement, driver::*, tree::strings},
    api::ToolDefinition,
    change::Fix,
};

const ENDPOINT: &str = "GOOGLE_GEMINI_BASE_URL";

pub const DRIVER: Driver = Driver {
    prepare,
    skip_approvals: Some(SkipApprovals {
        flag: "--yolo",
        unless_set: &[&["general", "defaultApprovalMode"]],
        refusal: None,
    }),
    redirect,
    servers: ServerTable { key: "mcpServers", has_enabled: false, command_is_list: false },
    settings_variable: None,
    endpoint_variables: &[(ENDPOINT, ""), ("GEMINI_API_BASE", "")],
    gateway_variables: &["GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_GCA"],
    env_files: &[".gemini/.env"],
    tool_input,
    code_mode: None,
    chain: None,
    shell_search: "grep -rl",
    offline_variable: None,
    expected: ExpectedInstructions { user: "GEMINI.md", project: "GEMINI.md", subagents: None, cut_notices: &[] },
    hook_problems,
    fix,
};

fn prepare(input: &DriverInput) -> DriverOutput {
    let mut settings = Vec::new();
    // With an endpoint set, 0.72 no longer works out the kind of login. If the user set one, that is a real fault.
    if input.agent.env().non_empty(ENDPOINT).is_none() {
        settings.push(SettingEdit::set(&["security", "auth", "selectedType"], "gemini-api-key"));
    }
    let mut arguments = input.arguments.clone();
    if !input.flags.mentions(&["-o"]) {
        arguments.extend(input.unless_given(&["--output-format", "stream-json"]));
    }
    arguments.extend(["-p".into(), PROMPT.into()]);
    let logins = input.agent.storage().dirs.into_iter().flat_map(|home| {
        [(home.join("oauth_creds.json"), "{}".into()), (home.join("mcp-oauth-tokens.json"), "[]".into())]
    });
    // It would start node a second time, only to give itself a larger heap.
    let env = variables([(ENDPOINT, input.url), ("GEMINI_API_KEY", DUMMY_KEY), ("GEMINI_CLI_NO_RELAUNCH", "true")]);
    let is_bwrap = |need: &Requirement| matches!(need, Requirement::Namespaces { .. });
    let in_container = input.agent.sandbox().is_some_and(|sandbox| !sandbox.needs.iter().any(is_bwrap));
    // In an ordinary user's namespace no file is root's, so it would skip the administrator's.
    let is_managed = input.agent.settings().iter().any(|layer| layer.owner == Owner::Administrator && layer.exists());
    let unsupported = if in_container {
        Some("its sandbox is a container, which would be outside the enclosure")
    } else if is_managed && !nix::unistd::getresuid().is_ok_and(|ids| ids.saved.is_root()) {
        Some("it takes the administrator's settings only in a rehearsal that root starts")
    } else {
        None
    };
    DriverOutput { arguments, env, settings, logins: logins.collect(), unsupported, ..DriverOutput::default() }
}

fn redirect(key: &[&str], value: &Value, _: &Mocks) -> Option<SettingEdit> {
    let is_login_type = matches!(key, ["security", "auth", "selectedType" | "enforcedType"]) && value.is_string();
    is_login_type.then(|| SettingEdit::set(key, "gemini-api-key"))
}

fn tool_input(tool: &ToolDefinition, wanted: ToolUse) -> Option<Value> {
    Some(match (&*tool.name, wanted) {
        ("run_shell_command", ToolUse::Shell(command)) => json!({"command": command}),
        ("write_file", ToolUse::Write { path, content }) => json!({"file_path": path, "content": content}),
        ("read_file", ToolUse::Read(path)) => json!({"file_path": path}),
        ("grep_search", ToolUse::Grep { dir, word }) => json!({"pattern": word, "dir_path": dir}),
        ("glob", ToolUse::Glob { dir, pattern }) => json!({"pattern": pattern, "dir_path": dir}),
        _ => return None,
    })
}

/// 0.72 names a hook that failed, and does not say why.
fn hook_problems(_: &str, stderr: &str) -> Vec<String> {
    let problem = |line: &str| {
        let (hooks, rest) = line.strip_prefix("Hook(s) [")?.rsplit_once("] failed for event ")?;
        // At the end of a turn, a refusal to stop is reported in the same words.
        let event = rest.split('.').next().filter(|event| *event != "AfterAgent")?;
        Some(format!(
            "Its {event} hook fails, unless it only lacked the network, and the run goes on without it: {hooks}"
        ))
    };
    stderr.lines().filter_map(problem).collect()
}

fn fix(agent: &dyn Agent, remedy: &Remedy) -> Option<Fix> {
    let Remedy::InstructionFile(name) = remedy else { return None };
    let key = ["context", "fileName"];
    let mut names: Vec<_> = match agent.settings().get(&key) {
        Some(set) => strings(set.value).chain(set.value.as_str()).collect(),
        None => vec!["GEMINI.md"],
    };
    if names.contains(&name.as_str()) {
        return None;
    }
    names.push(name);
    Some(agent.settings().set(&key, names).disposable())
}
