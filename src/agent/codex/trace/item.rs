//! The items that record tool calls. A stream and a rollout hold the same ones, with their types in different cases.

use std::borrow::Cow;

use itertools::Itertools;

use crate::trace::{CallKind, Escaped, Event, EventSink, Json, JsonObject};

pub fn start(item: &JsonObject, sink: &mut dyn EventSink) {
    let id = item.get("id").word();
    let mut call = |tool: &str, kind, input: Json| sink.emit(Event::Call { id, tool, kind, input: input.raw() });
    match item.get("type").word() {
        "command_execution" | "CommandExecution" => shell_call(id, item.get("command"), sink),
        "mcp_tool_call" | "McpToolCall" => {
            let tool = format!("{}/{}", item.get("server").word(), item.get("tool").word());
            call(&tool, CallKind::Mcp, item.get("arguments"));
        }
        "file_change" | "FileChange" => call("apply_patch", CallKind::Edit, item.get("changes")),
        "collab_tool_call" => call(item.get("tool").word(), CallKind::Wait, Json::default()),
        _ => {}
    }
}

pub fn complete(item: &JsonObject, sink: &mut dyn EventSink) {
    let id = item.get("id").word();
    // Some items are reported only once they are over.
    if sink.open_call(id).is_none() {
        start(item, sink);
    }
    let failed = matches!(item.get("status").word(), "failed" | "declined") || has_failed(item);
    let output = item.get("error").or(item.get("aggregated_output")).or(item.get("stderr"));
    let output = output.or(item.get("result").get("content"));
    sink.emit(Event::Result { id, failed, output: Escaped(&output.escaped()) });
}

pub fn has_failed(command: &JsonObject) -> bool {
    command.get("exit_code").number::<i64>().is_some_and(|code| code != 0)
}

/// `command` is a line, or the list of its words.
pub fn shell_call(id: &str, command: Json, sink: &mut dyn EventSink) {
    let line = match command.items().as_slice() {
        [] => command.text(),
        [_shell, flag, script] if matches!(flag.word(), "-lc" | "-c") => script.text(),
        words => words.iter().map(|word| word.text()).join(" ").into(),
    };
    sink.emit(Event::Command { id, tool: "shell", line: &unwrap_shell(&line) });
}

/// Returns the script in `bash -lc SCRIPT`, which is how codex shows a command, or else the line itself.
fn unwrap_shell(line: &str) -> Cow<'_, str> {
    let script = match line.split_once(' ') {
        Some((shell, rest)) if shell.ends_with("sh") => rest.strip_prefix("-lc ").or(rest.strip_prefix("-c ")),
        _ => None,
    };
    let Some(script) = script else { return line.into() };
    match script.as_bytes() {
        [quote @ (b'\'' | b'"'), inside @ .., last]
            if last == quote && memchr::memchr2(*quote, b'\\', inside).is_none() =>
        {
            script[1..script.len() - 1].into()
        }
        _ => shlex::split(script).map_or(script.into(), |words| words.join(" ").into()),
    }
}

#[test]
fn a_command_comes_out_of_its_shell() {
    assert_eq!(unwrap_shell("/bin/bash -lc 'git --no-pager log -3 2>/dev/null'"), "git --no-pager log -3 2>/dev/null");
    assert_eq!(unwrap_shell(r#"bash -lc "echo 'a' > f""#), "echo 'a' > f");
}
