//! Recognises the tools of a harness that we know nothing else about: its shell, and the one that ends a task.

use serde_json::{Value, json};

use crate::{
    agent::driver::ToolUse,
    api::{Api, ModelCall, ModelRequest, ToolDefinition, ToolKind},
    profile::AgentName,
    rehearse::example,
};

/// In lower case, as agents, harnesses and frameworks name them.
const SHELLS: [&str; 16] = [
    "bash",
    "exec_command",
    "shell_command",
    "shell",
    "run_shell_command",
    "run_shell",
    "run_bash",
    "run_command",
    "run_terminal_cmd",
    "execute_bash",
    "execute_shell",
    "execute_command",
    "bash_tool",
    "shell_tool",
    "terminal",
    "sh",
];
const COMMAND_PARAMETERS: [&str; 6] = ["command", "cmd", "commands", "script", "code", "input"];
const FINISHERS: [&str; 12] = [
    "submit",
    "submit_answer",
    "submit_solution",
    "finish",
    "final_answer",
    "final_result",
    "structuredoutput",
    "attempt_completion",
    "task_complete",
    "task_done",
    "done",
    "terminate",
];

/// Returns the call that runs `command`, if the request offers a shell.
pub fn shell(request: &ModelRequest, command: &str) -> Option<ModelCall> {
    // The shell that is built into Responses has no schema, and takes an item that the scripted model cannot send.
    let is_built_in = |tool: &ToolDefinition| {
        request.api == Api::Responses && tool.kind == ToolKind::Function && tool.schema.is_null()
    };
    let known = SHELLS.iter().filter_map(|name| named(request, name)).filter(|tool| !is_built_in(tool));
    let mut shells = known.chain(request.tools.iter().filter(|tool| looks_like_a_shell(tool)));
    let direct = shells.find_map(|tool| Some(ModelCall { tool: tool.clone(), input: shell_input(tool, command)? }));
    direct.or_else(|| shell_in_code_mode(request, command))
}

/// Returns the call that hands in the work, if the request offers a tool for that.
pub fn finisher(request: &ModelRequest) -> Option<ModelCall> {
    let by_name = FINISHERS.iter().find_map(|name| named(request, name));
    // inspect-ai lets a task rename its tool.
    let by_description = || request.tools.iter().find(|tool| tool.description.starts_with("Submit an answer"));
    by_name.or_else(by_description).map(any_call)
}

/// Returns a call with whatever the tool's schema requires.
pub fn any_call(tool: &ToolDefinition) -> ModelCall {
    let input = if tool.kind == ToolKind::Custom { json!("Done.") } else { example::of(&tool.schema) };
    ModelCall { tool: tool.clone(), input }
}

fn named<'a>(request: &'a ModelRequest, name: &str) -> Option<&'a ToolDefinition> {
    request.tools.iter().find(|tool| tool.name.eq_ignore_ascii_case(name))
}

/// An editor has a `command` too, from a list. An MCP server's tool is not the harness's own, and runs nothing here.
fn looks_like_a_shell(tool: &ToolDefinition) -> bool {
    let name = tool.full_name().to_ascii_lowercase();
    let is_shell_word =
        |word| ["bash", "cmd", "command", "exec", "execute", "run", "shell", "terminal"].contains(&word);
    let command = ["command", "cmd"].into_iter().find_map(|name| tool.schema["properties"].get(name));
    !name.starts_with("mcp")
        && name.split(['_', '-']).any(is_shell_word)
        && command.is_some_and(|it| it.get("enum").is_none())
}

fn shell_input(tool: &ToolDefinition, command: &str) -> Option<Value> {
    if tool.kind == ToolKind::Custom {
        return Some(json!(command));
    }
    // The shell that is built into Messages has no schema.
    let Some(properties) = tool.schema["properties"].as_object() else { return Some(json!({"command": command})) };
    let name = match COMMAND_PARAMETERS.into_iter().find(|name| properties.contains_key(*name)) {
        Some(name) => name,
        None if properties.len() == 1 => properties.keys().next()?,
        None => return None,
    };
    let is_list = properties[name]["type"].as_str().is_some_and(|kind| kind.eq_ignore_ascii_case("array"));
    let mut input = example::of(&tool.schema).as_object()?.clone();
    let value = match (is_list, name) {
        (false, _) => json!(command),
        (true, "commands") => json!([command]),
        (true, _) => json!(["sh", "-c", command]),
    };
    input.insert(name.into(), value);
    Some(input.into())
}

/// An agent in code mode names its other tools only in the description of the one that runs scripts.
fn shell_in_code_mode(request: &ModelRequest, command: &str) -> Option<ModelCall> {
    AgentName::ALL.into_iter().find_map(|agent| {
        let driver = &agent.spec().driver;
        let mode = driver.code_mode.as_ref()?;
        let runner = named(request, mode.tool).filter(|tool| tool.kind == ToolKind::Custom)?;
        SHELLS.into_iter().filter(|name| runner.description.contains(name)).find_map(|name| {
            let inner = ToolDefinition { name: name.into(), ..ToolDefinition::default() };
            let input = (driver.tool_input)(&inner, ToolUse::Shell(command))?;
            Some(ModelCall { tool: runner.clone(), input: (mode.call)(name, &input).into() })
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_of_another_name_is_known_by_its_parameter() {
        let tool = |name: &str, command| {
            let schema = json!({"properties": {"command": command}});
            looks_like_a_shell(&ToolDefinition { name: name.into(), schema, ..ToolDefinition::default() })
        };
        assert!(tool("run_cmd", json!({})) && tool("sandbox-exec", json!({})));
        assert!(!tool("mcp__lab__run", json!({})) && !tool("memory", json!({})));
        assert!(!tool("run_editor", json!({"enum": ["view"]})));
    }

    #[test]
    fn a_command_goes_where_the_schema_wants_it() {
        let (text, list) = (json!({"type": "string"}), json!({"type": "ARRAY"}));
        for (schema, wanted) in [
            (Value::Null, Some(json!({"command": "ls"}))),
            (
                json!({"properties": {"why": text, "cmd": text}, "required": ["why"]}),
                Some(json!({"why": "x", "cmd": "ls"})),
            ),
            (json!({"properties": {"command": list}}), Some(json!({"command": ["sh", "-c", "ls"]}))),
            (json!({"properties": {"commands": list}}), Some(json!({"commands": ["ls"]}))),
            (json!({"properties": {"line": text}}), Some(json!({"line": "ls"}))),
            (json!({"properties": {"action": text, "keys": text}}), None),
        ] {
            assert_eq!(shell_input(&ToolDefinition { schema, ..ToolDefinition::default() }, "ls"), wanted);
        }
    }
}
