//! Rehearses `gemini -p`.

use serde_json::{Value, json};

use crate::{
    agent::{
        Agent, Layers, Owner, Requirement,
        driver::*,
        tree::{entries, strings},
    },
    api::ToolDefinition,
    change::Fix,
};

const ENDPOINT: &str = "GOOGLE_GEMINI_BASE_URL";
const LOGIN_TYPES: [[&str; 3]; 2] = [["security", "auth", "selectedType"], ["security", "auth", "enforcedType"]];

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
    // In an ordinary user's namespace no file is root's, so it would skip the administrator's.
    let is_root = nix::unistd::getresuid().is_ok_and(|ids| ids.saved.is_root());
    let managed = if is_root { Some(Vec::new()) } else { as_users_own(input.agent.settings()) };
    let lacks_managed = managed.is_none();
    let mut settings = managed.unwrap_or_default();
    // With an endpoint set, 0.72 no longer works out the kind of login. If the user set one, that is a real fault.
    if input.agent.env().non_empty(ENDPOINT).is_none() {
        settings.push(SettingEdit::set(&LOGIN_TYPES[0], "gemini-api-key"));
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

    let unsupported = if in_container {
        Some("its sandbox is a container, which would be outside the enclosure")
    } else if lacks_managed {
        Some("it takes these settings of the administrator's only in a rehearsal that root starts")
    } else {
        None
    };
    DriverOutput { arguments, env, settings, logins: logins.collect(), unsupported, ..DriverOutput::default() }
}

/// Returns the edits that copy the administrator's settings to the user's file. `None` if they would not do the same there:
/// servers would get no proxy, `admin` counts nowhere else, and a project's settings would override them.
fn as_users_own(settings: &Layers) -> Option<Vec<SettingEdit>> {
    let of = |owner| settings.iter().filter(move |layer| layer.owner == owner);
    let mut edits = Vec::new();
    for (name, _) in of(Owner::Administrator).flat_map(|layer| entries(&layer.tree)) {
        if ["mcpServers", "admin"].contains(&name) || of(Owner::Project).any(|layer| layer.tree.get(name).is_some()) {
            return None;
        }
        edits.push(SettingEdit::set(&[name], settings.merged[name].clone()));
    }
    let logins = LOGIN_TYPES.iter().filter(|key| settings.text(*key).is_some());
    edits.extend(logins.map(|key| SettingEdit::set(key, "gemini-api-key")));
    Some(edits)
}

fn redirect(key: &[&str], value: &Value, _: &Mocks) -> Option<SettingEdit> {
    let is_login_type = LOGIN_TYPES.iter().any(|known| known == key) && value.is_string();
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
