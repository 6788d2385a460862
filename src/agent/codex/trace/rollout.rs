//! codex's own record of a session. It holds no retries, and at 0.142 not even the error that ended a turn.

use super::{item, script::Scripts};
use crate::{
    agent::codex::config::home,
    trace::{
        CallKind, Escaped, Event, EventSink, FormatKind, Json, JsonObject, Severity, Tokens, TraceFormat, TraceReader,
        Transcripts, TurnEnd, Usage, mcp_tool, with_codes,
    },
};

pub static ROLLOUTS: Transcripts =
    Transcripts { home, prefix: "sessions/*/*/*/rollout-*-", reader: || Box::new(RolloutReader::default()) };

static ROLLOUT: TraceFormat = TraceFormat {
    id: "codex-rollout",
    title: "codex rollout",
    blind_spot: Some("an optional MCP server that did not start"),
    kind: FormatKind::Transcript { hides_retries: true, subagents_dir: None },
};

#[derive(Default)]
pub struct RolloutReader {
    reported: Tokens,
    /// The model of the latest turn.
    model: String,
    /// Whether this version marks the start and end of a turn; 0.73 does not.
    marks_turns: bool,
    /// Whether the model has produced anything since usage was last counted.
    produced: bool,
    last: LastItem,
    /// Whether a response has been counted since the model's turn last came.
    counted: bool,
    scripts: Scripts,
}

#[derive(Default, PartialEq)]
enum LastItem {
    #[default]
    Input,
    Message,
    EmptyResponse,
}

impl TraceReader for RolloutReader {
    fn body_key(&self) -> &'static str {
        "payload"
    }

    fn read(&mut self, record: &JsonObject, payload: &JsonObject, sink: &mut dyn EventSink) {
        sink.emit(Event::Time(record.get("timestamp").time()));
        match record.get("type").word() {
            "session_meta" => sink.emit(Event::Session(payload.get("id").word())),
            "turn_context" => payload.get("model").word().clone_into(&mut self.model),
            "response_item" => self.conversation(payload, sink),
            "event_msg" => self.event(payload, sink),
            _ => {}
        }
    }

    fn finish(&mut self, sink: &mut dyn EventSink) {
        if !self.marks_turns && self.counted && self.last != LastItem::Input {
            sink.emit(Event::End(TurnEnd::Completed));
        } else if matches!(sink.turn_end(), None | Some(TurnEnd::Interrupted)) {
            // A provider that never answers and one that is being retried leave the same file.
            sink.emit(Event::End(TurnEnd::Unrecorded));
        }
    }

    fn format(&self) -> &'static TraceFormat {
        &ROLLOUT
    }
}

impl RolloutReader {
    fn conversation(&mut self, item: &JsonObject, sink: &mut dyn EventSink) {
        let text = || item.get("content").items().pop().unwrap_or_default().get("text");
        match (item.get("type").word(), item.get("role").word()) {
            ("message", "user") => {
                let text = text();
                if !["<turn_aborted>", "<environment_context>"].iter().any(|tag| text.word().starts_with(tag)) {
                    self.last = LastItem::Input;
                    self.counted = false;
                    sink.emit(Event::Prompt(&text.text()));
                }
            }
            ("message", "assistant") => {
                self.last = LastItem::Message;
                self.produced = true;
                sink.emit(Event::Reply(&text().text()));
            }
            ("reasoning" | "web_search_call" | "tool_search_call", _) => {
                self.produced |= item.get("type").word() != "reasoning";
                sink.emit(Event::Progress);
            }
            ("function_call" | "custom_tool_call", _) => {
                self.last = LastItem::Input;
                self.produced = true;
                self.call(item, sink);
            }
            ("function_call_output" | "custom_tool_call_output", _) => {
                self.last = LastItem::Input;
                self.counted = false;
                self.output(item, sink);
            }
            _ => {}
        }
    }

    fn call(&mut self, item: &JsonObject, sink: &mut dyn EventSink) {
        let id = item.get("call_id").word();
        let name = item.get("name").word();
        let input = &item.get("input").or(item.get("arguments")).text();
        let arguments = JsonObject::parse(input).unwrap_or_default();
        let mcp = match item.get("namespace").word().trim_end_matches('_') {
            "" => mcp_tool(name),
            namespace => mcp_tool(&format!("{namespace}__{name}")),
        };
        let kind = match name {
            _ if mcp.is_some() => CallKind::Mcp,
            "exec_command" | "shell_command" | "shell" => {
                return item::shell_call(id, arguments.get("cmd").or(arguments.get("command")), sink);
            }
            "apply_patch" => CallKind::Edit,
            "exec" => self.scripts.start(input),
            "wait" => self.scripts.wait(id, arguments.get("cell_id")),
            "write_stdin" | "wait_agent" => CallKind::Wait,
            _ => CallKind::Other,
        };
        sink.emit(Event::Call { id, tool: mcp.as_deref().unwrap_or(name), kind, input });
    }

    fn output(&mut self, item: &JsonObject, sink: &mut dyn EventSink) {
        let id = item.get("call_id").word();
        let Some(kind) = sink.open_call(id) else { return };
        let text = item.get("output").escaped();
        // codex writes this for a call that a signal interrupted. The call itself never ended.
        let is_aborted = |line: &str| line.trim_start_matches('n').starts_with("aborted by user");
        if header(&text).split('\\').take(2).any(is_aborted)
            || !self.scripts.output(id, item.get("output"), &text, sink)
        {
            return;
        }
        let (status, output) = split_header(&text);
        if let Some(status) = status {
            return sink.emit(Event::Result { id, failed: status != "0", output });
        }
        // Only the tools that do no work of their own, such as the plan's, report success in bare words.
        let header_is_due = output.0.len() == text.len() && !matches!(kind, CallKind::Other | CallKind::Wait);
        without_status(id, output, header_is_due, sink);
    }

    fn event(&mut self, event: &JsonObject, sink: &mut dyn EventSink) {
        match event.get("type").word() {
            "task_started" | "turn_started" => self.marks_turns = true,
            "item_completed" => {
                let item = event.get("item").object();
                self.scripts.item(&item);
                item::complete(&item, sink);
            }
            "mcp_tool_call_end" => {
                let outcome = event.get("result").object();
                let error = outcome.get("Err");
                let result = outcome.get("Ok").object();
                let failed = error.is_some() || result.get("isError").is_true();
                let output = error.or(result.get("content")).escaped();
                sink.emit(Event::Result { id: event.get("call_id").word(), failed, output: Escaped(&output) });
            }
            "token_count" => self.count(&event.get("info").object(), sink),
            "error" => sink.emit(Event::Error(Severity::NonFatal, &event.get("message").text())),
            "turn_aborted" => sink.emit(Event::End(TurnEnd::Interrupted)),
            "task_complete" | "turn_complete" => {
                let answered = self.last == LastItem::Message && event.get("last_agent_message").is_some();
                let error = event.get("error");
                if error.is_some() {
                    let message = with_codes(&error.text(), Json::default(), &[error.get("codex_error_info")]);
                    sink.emit(Event::Error(Severity::Fatal, &message));
                }
                let completed = !error.is_some() && (answered || self.last == LastItem::EmptyResponse);
                sink.emit(Event::End(if completed { TurnEnd::Completed } else { TurnEnd::Failed }));
            }
            _ => {}
        }
    }

    /// The running total is repeated whenever the rate limits change, so only a rise is a response.
    fn count(&mut self, info: &JsonObject, sink: &mut dyn EventSink) {
        let Some(total) = Tokens::of(info.get("total_token_usage")) else { return };
        sink.emit(Event::Usage(Usage::Recorded { total, last: Tokens::of(info.get("last_token_usage")) }));
        let earlier = std::mem::replace(&mut self.reported, total);
        if total.since(earlier).total() > 0 {
            sink.emit(Event::ModelCall);
            sink.emit(Event::Model { name: &self.model, tokens: total.since(earlier) });
            self.counted = true;
            if !std::mem::take(&mut self.produced) {
                self.last = LastItem::EmptyResponse;
            }
        }
    }
}

/// Emits the result of a call whose output has no exit status in a header.
fn without_status(id: &str, output: Escaped, header_is_due: bool, sink: &mut dyn EventSink) {
    /// How codex's own errors begin. Before 0.142, nothing else marks an MCP result as one.
    const ERRORS: [&str; 3] = ["tool call error", "user cancelled MCP", "user rejected MCP"];
    let is_json = output.0.starts_with(['[', '{']);
    let decoded = if is_json { output.text() } else { "".into() };
    let inner = JsonObject::parse(decoded.trim_start_matches('[')).unwrap_or_default();
    let status = inner.get("metadata").get("exit_code");
    let block = inner.get("text").word();
    let (failed, output) = if status.is_some() {
        (status.raw() != "0", Escaped(inner.get("output").word()))
    } else if ERRORS.iter().any(|start| block.starts_with(start)) {
        (true, Escaped(block))
    } else {
        sink.emit(Event::UnmarkedResult(&Escaped(block).head(4096)));
        // Plain text is codex's refusal, unless it reports a patch.
        (header_is_due && !is_json && !output.0.starts_with("Success"), output)
    };
    sink.emit(Event::Result { id, failed, output });
}

fn header(escaped: &str) -> &str {
    &escaped[..escaped.floor_char_boundary(200)]
}

/// Returns the exit status in the header that codex puts before a tool's output, and the output without it.
fn split_header(escaped: &str) -> (Option<&str>, Escaped<'_>) {
    const OUTPUT: &str = r"\nOutput:";
    let Some(end) = header(escaped).find(OUTPUT) else { return (None, Escaped(escaped)) };
    let mut lines = escaped[..end].split('\\');
    let status =
        lines.find_map(|line| line.strip_prefix("nProcess exited with code ").or(line.strip_prefix("Exit code: ")));
    let output = &escaped[end + OUTPUT.len()..];
    (status, Escaped(output.strip_prefix(r"\n").unwrap_or(output)))
}
