//! What `opencode run --format json` prints, as of 1.19. It names no model, and shows a call only once it is over.

use jiff::Timestamp;

use crate::{
    api::retry_after,
    trace::{
        CallKind, CostSum, Escaped, Event, EventSink, FormatKind, Json, JsonObject, Severity, Tokens, TraceFormat,
        TraceReader, TraceSource, TurnEnd, Usage, with_codes,
    },
};

pub static SOURCE: TraceSource = TraceSource {
    name: "opencode",
    command: Some("opencode run --format json"),
    recognise,
    sandbox_notice: None,
    root_refusal: None,
};

static FORMAT: TraceFormat = TraceFormat {
    id: "opencode",
    title: "opencode json",
    blind_spot: Some("an MCP server that did not start, or what a subagent did"),
    kind: FormatKind::Output(None),
};

const EDITORS: [&str; 5] = ["apply_patch", "edit", "multiedit", "patch", "write"];

fn recognise(record: &JsonObject) -> Option<Box<dyn TraceReader>> {
    let has = |key| record.get(key).is_some();
    (has("type") && has("sessionID") && (has("part") || has("error"))).then(reader)
}

pub fn reader() -> Box<dyn TraceReader> {
    Box::new(OpencodeReader::default())
}

#[derive(Default)]
struct OpencodeReader {
    is_in_turn: bool,
    /// Whether the latest step, which is one request, has called a tool. Another step then follows.
    has_called: bool,
    /// Whether it asked for a permission, and nobody was there. It then ends the run.
    was_rejected: bool,
    cost: CostSum,
}

impl TraceReader for OpencodeReader {
    fn body_key(&self) -> &'static str {
        "part"
    }

    fn read(&mut self, record: &JsonObject, part: &JsonObject, sink: &mut dyn EventSink) {
        let session = record.get("sessionID").word();
        if session.is_empty() {
            return;
        }
        sink.emit(Event::Session(session));
        sink.emit(Event::Time(record.get("timestamp").number().and_then(|at| Timestamp::from_millisecond(at).ok())));
        match record.get("type").word() {
            "step_start" => {
                if !std::mem::replace(&mut self.is_in_turn, true) {
                    sink.emit(Event::Prompt(""));
                }
                self.has_called = false;
                self.was_rejected = false;
                more_is_due(session, sink);
            }
            // The words that lead up to a call may be printed after it.
            "text" if self.has_called => {}
            "text" => sink.emit(Event::Reply(&part.get("text").text())),
            "reasoning" => sink.emit(Event::Progress),
            "tool_use" => self.tool(part, sink),
            "step_finish" => self.end_step(session, part, sink),
            "error" => self.error(session, &record.get("error").object(), sink),
            _ => {}
        }
    }

    fn finish(&mut self, sink: &mut dyn EventSink) {
        self.cost.emit(sink);
    }

    fn format(&self) -> &'static TraceFormat {
        &FORMAT
    }
}

impl OpencodeReader {
    fn tool(&mut self, part: &JsonObject, sink: &mut dyn EventSink) {
        self.has_called = true;
        let (id, tool) = (part.get("callID").word(), part.get("tool").word());
        let state = part.get("state").object();
        let input = state.get("input");
        let call = |tool, kind| Event::Call { id, tool, kind, input: input.raw() };
        match tool {
            "invalid" => return invalid_call(id, input, sink),
            "bash" => sink.emit(Event::Command { id, tool, line: &input.get("command").text() }),
            _ if EDITORS.contains(&tool) => sink.emit(call(tool, CallKind::Edit)),
            // An MCP tool is named `server_tool`.
            _ if tool.contains('_') => sink.emit(call(&tool.replacen('_', "/", 1), CallKind::Mcp)),
            _ => sink.emit(call(tool, CallKind::Other)),
        }
        let mut failed = state.get("status").word() == "error";
        match tool {
            "bash" => failed |= state.get("metadata").get("exit").raw() != "0",
            // A subagent's steps are never printed.
            "task" => {
                self.cost.add_unknown();
                more_is_due(state.get("metadata").get("sessionId").word(), sink);
            }
            _ => {}
        }
        self.was_rejected |= state.get("error").word().starts_with("The user rejected permission");
        let output = state.get("error").or(state.get("output")).escaped();
        sink.emit(Event::Result { id, failed, output: Escaped(&output) });
    }

    fn end_step(&mut self, session: &str, step: &JsonObject, sink: &mut dyn EventSink) {
        let tokens = tokens_of(&step.get("tokens").object());
        sink.emit(Event::ModelCall);
        sink.emit(Event::Usage(Usage::Turn { session, tokens, total: None }));
        self.cost.add(tokens, step.get("cost").number());
        let reason = step.get("reason").word();
        if reason == "length" {
            sink.emit(Event::Truncated("the step ended with the reason length"));
        }
        let end = match reason {
            _ if self.was_rejected => TurnEnd::Concluded,
            _ if self.has_called || reason == "tool-calls" => return more_is_due(session, sink),
            "stop" | "length" => TurnEnd::Completed,
            // The reply may have broken off.
            _ => TurnEnd::Unrecorded,
        };
        self.is_in_turn = false;
        sink.emit(Event::End(end));
    }

    fn error(&mut self, session: &str, error: &JsonObject, sink: &mut dyn EventSink) {
        self.is_in_turn = false;
        let name = error.get("name");
        if name.word() == "MessageAbortedError" {
            return sink.emit(Event::End(TurnEnd::Interrupted));
        }
        let data = error.get("data").object();
        let status = data.get("statusCode");
        if status.count() == 429 {
            sink.emit(Event::RateLimited(retry_after(data.get("responseHeaders").get("retry-after").word())));
        }
        // A request that was refused has cost nothing, so no more is due.
        if status.is_some() {
            sink.emit(Event::Usage(Usage::Turn { session, tokens: Tokens::default(), total: None }));
        }
        sink.emit(Event::Error(Severity::Fatal, &with_codes(&data.get("message").text(), status, &[name])));
        sink.emit(Event::End(TurnEnd::Failed));
    }
}

/// Reads the call that opencode puts in place of one with bad arguments, or of a tool that it does not offer.
fn invalid_call(id: &str, input: Json, sink: &mut dyn EventSink) {
    let (tool, error) = (input.get("tool").word(), input.get("error").word());
    sink.emit(Event::Call { id, tool, kind: CallKind::Other, input: error });
    // A tool that is denied outright is not offered. Which editors are offered also depends on the model.
    let has_no_editor = || EDITORS.iter().all(|editor| !error.rsplit(':').next().unwrap_or(error).contains(editor));
    if error.starts_with("Model tried to call unavailable tool")
        && (tool == "bash" || EDITORS.contains(&tool) && has_no_editor())
    {
        sink.emit(Event::Denied { id, tool });
    }
    sink.emit(Event::Result { id, failed: true, output: Escaped(error) });
}

/// Notes that the session's usage is not complete until another step has ended.
fn more_is_due(session: &str, sink: &mut dyn EventSink) {
    sink.emit(Event::Usage(Usage::Message { session, id: "", tokens: Tokens::default() }));
}

/// No count includes another.
fn tokens_of(counts: &JsonObject) -> Tokens {
    let cache = counts.get("cache").object();
    let [cached, cache_write] = ["read", "write"].map(|key| cache.get(key).count());
    Tokens {
        input: counts.get("input").count().saturating_add(cached).saturating_add(cache_write),
        cached,
        cache_write,
        output: counts.get("output").count().saturating_add(counts.get("reasoning").count()),
    }
}
