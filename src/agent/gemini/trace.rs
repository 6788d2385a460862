//! What `gemini -o stream-json` and `gemini -o json` print, as of 0.72. Neither has a stop reason or an exit status.

use std::time::Duration;

use crate::{
    catalogue::CheckId,
    trace::{
        CallKind, Escaped, Event, EventSink, FormatKind, Json, JsonObject, Severity, Tokens, TraceFormat, TraceReader,
        TraceSource, TurnEnd, Usage, with_codes,
    },
};

pub static SOURCE: TraceSource = TraceSource {
    name: "gemini-cli",
    command: Some("gemini -o stream-json"),
    recognise,
    sandbox_notice: None,
    root_refusal: None,
};

static STREAM: TraceFormat = TraceFormat {
    id: "gemini-stream",
    title: "gemini stream-json",
    blind_spot: Some("text that was cut off at the cap, or a withheld tool that the model did not call"),
    kind: FormatKind::Output(None),
};
static JSON: TraceFormat = TraceFormat {
    id: "gemini-json",
    title: "gemini json",
    blind_spot: Some("what the tools did, text that was cut off at the cap, or an empty reply after earlier text"),
    kind: FormatKind::Output(None),
};

const SHELL: &str = "run_shell_command";
const EDITORS: [&str; 2] = ["write_file", "replace"];
/// How much of a reply is kept.
const MAX_REPLY: usize = 64 << 10;

fn recognise(record: &JsonObject) -> Option<Box<dyn TraceReader>> {
    let has = |key| record.get(key).is_some();
    let is_known = match record.get("type").word() {
        "init" => has("session_id") && has("model"),
        "message" => has("timestamp") && has("role") && record.get("content").raw().starts_with('"'),
        "tool_use" | "tool_result" => has("tool_id"),
        "result" => has("stats") && has("status"),
        "" => is_summary(record),
        _ => false,
    };
    is_known.then(reader)
}

/// Whether it is the one object that `-o json` prints. After an error it goes to standard error, and has no `stats`.
fn is_summary(record: &JsonObject) -> bool {
    let has = |key| record.get(key).is_some();
    has("response") && record.get("stats").get("models").is_some()
        || has("session_id") && record.get("error").get("type").is_some()
}

pub fn reader() -> Box<dyn TraceReader> {
    Box::new(GeminiReader::default())
}

#[derive(Default)]
struct GeminiReader {
    is_summary: bool,
    /// The pieces so far of the reply that is being streamed.
    reply: String,
}

impl TraceReader for GeminiReader {
    fn body_key(&self) -> &'static str {
        // No record has a bulky object.
        ""
    }

    fn read(&mut self, record: &JsonObject, _: &JsonObject, sink: &mut dyn EventSink) {
        let kind = record.get("type").word();
        let is_piece = kind == "message" && record.get("role").word() == "assistant";
        if !is_piece {
            self.end_reply(sink);
        }
        sink.emit(Event::Time(record.get("timestamp").time()));
        match kind {
            "init" => sink.emit(Event::Session(record.get("session_id").word())),
            "message" if !is_piece => sink.emit(Event::Prompt(&record.get("content").text())),
            "message" if self.reply.len() < MAX_REPLY => self.reply += &record.get("content").text(),
            "tool_use" => {
                call(record.get("tool_id").word(), record.get("tool_name").word(), record.get("parameters"), sink)
            }
            "tool_result" => tool_result(record, sink),
            "error" => notice(&record.get("message").text(), record.get("severity").word() == "error", sink),
            "result" if record.get("stats").is_some() => result(record, sink),
            "" if is_summary(record) => {
                self.is_summary = true;
                summary(record, sink);
            }
            _ => {}
        }
    }

    fn finish(&mut self, sink: &mut dyn EventSink) {
        self.end_reply(sink);
    }

    fn format(&self) -> &'static TraceFormat {
        if self.is_summary { &JSON } else { &STREAM }
    }
}

impl GeminiReader {
    fn end_reply(&mut self, sink: &mut dyn EventSink) {
        if !self.reply.is_empty() {
            sink.emit(Event::Reply(&self.reply));
            self.reply.clear();
        }
    }
}

fn call(id: &str, tool: &str, parameters: Json, sink: &mut dyn EventSink) {
    let input = parameters.raw();
    if tool == SHELL {
        sink.emit(Event::Command { id, tool, line: &parameters.get("command").text() });
    } else if let Some(name) = tool.strip_prefix("mcp_") {
        sink.emit(Event::Call { id, tool: &name.replacen('_', "/", 1), kind: CallKind::Mcp, input });
    } else {
        let kind = match tool {
            _ if EDITORS.contains(&tool) => CallKind::Edit,
            "read_background_output" | "list_background_processes" => CallKind::Wait,
            _ => CallKind::Other,
        };
        sink.emit(Event::Call { id, tool, kind, input });
    }
}

fn tool_result(record: &JsonObject, sink: &mut dyn EventSink) {
    let id = record.get("tool_id").word();
    let error = record.get("error").object();
    let output = error.get("message").or(record.get("output")).escaped();
    let output = Escaped(&output);
    if record.get("status").word() != "error" {
        // A command is a success whatever its exit status.
        return sink.emit(Event::Returned { id, output });
    }
    let is_denied = match error.get("type").word() {
        "policy_violation" => true,
        // With nobody to approve them, the tools that change things are left out.
        "tool_not_registered" => sink.open_call(id).is_some_and(|kind| kind.is_shell() || kind == CallKind::Edit),
        _ => false,
    };
    if is_denied {
        sink.emit(Event::Denied { id, tool: "" });
    }
    sink.emit(Event::Result { id, failed: true, output });
}

fn notice(message: &str, is_error: bool, sink: &mut dyn EventSink) {
    if message.starts_with("Loop detected") {
        sink.emit(Event::Doubt { id: CheckId::RUN_LOOP, evidence: message });
    } else if message.starts_with("Maximum session turns exceeded") {
        sink.emit(Event::End(TurnEnd::Exhausted));
    } else {
        sink.emit(Event::Error(if is_error { Severity::Fatal } else { Severity::Warning }, message));
    }
}

/// Reads the record that ends a stream.
fn result(record: &JsonObject, sink: &mut dyn EventSink) {
    let stats = record.get("stats").object();
    let tokens_of = |counts: &JsonObject| split(counts, "total_tokens", "input_tokens");
    if stats.get("total_tokens").number::<f64>().is_some() {
        // A result counts one process, even a resumed one. It names no session, but its time tells it from any other.
        let tokens = tokens_of(&stats);
        let session = &format!("gemini {} {}", record.get("timestamp").word(), tokens.total());
        sink.emit(Event::Usage(Usage::Turn { session, tokens, total: None }));
    }
    for (name, counts) in stats.get("models").object().entries() {
        model(name, tokens_of(&counts.object()), sink);
    }
    if record.get("status").word() == "error" {
        fail(record.get("error"), sink);
    } else if sink.turn_end().is_none() {
        sink.emit(Event::End(TurnEnd::Completed));
    }
}

fn summary(record: &JsonObject, sink: &mut dyn EventSink) {
    let session = record.get("session_id").word();
    sink.emit(Event::Session(session));
    sink.emit(Event::Prompt(""));
    let stats = record.get("stats").object();
    for (name, metrics) in stats.get("models").object().entries() {
        let metrics = metrics.object();
        let tokens = split(&metrics.get("tokens").object(), "total", "prompt");
        let millis = metrics.get("api").get("totalLatencyMs").count();
        // A resumed session keeps its id, but counts from zero.
        let session = &format!("gemini {session} {name} {millis} {}", tokens.total());
        sink.emit(Event::Usage(Usage::Turn { session, tokens, total: None }));
        sink.emit(Event::ModelTime(Duration::from_millis(millis)));
        model(name, tokens, sink);
    }
    let mut may_have_written = false;
    for (tool, counts) in stats.get("tools").get("byName").object().entries() {
        let has_worked = counts.get("success").count() > 0;
        may_have_written |= has_worked && (tool == SHELL || EDITORS.contains(&tool));
        // The shell fails only if it is not run at all.
        if !has_worked && (tool == SHELL || counts.get("decisions").get("reject").count() > 0) {
            sink.emit(Event::Denied { id: "", tool });
        }
    }
    let response = record.get("response").text();
    sink.emit(Event::Reply(&response));
    for warning in record.get("warnings").items() {
        notice(&warning.text(), false, sink);
    }
    if record.get("error").is_some() {
        // A failed run's object says nothing of what came before the error.
        if !record.get("stats").is_some() {
            sink.emit(Event::Uncounted);
        }
        return fail(record.get("error"), sink);
    }
    if response.trim().is_empty() && may_have_written {
        let evidence = "the response is empty, after calls that may have done the work";
        sink.emit(Event::Doubt { id: CheckId::RUN_SILENT_TURN, evidence });
    }
    if sink.turn_end().is_none() {
        sink.emit(Event::End(TurnEnd::Completed));
    }
}

/// The total includes the thoughts, which the count of output leaves out.
fn split(counts: &JsonObject, total_key: &str, input_key: &str) -> Tokens {
    let total = counts.get(total_key).count();
    let input = counts.get(input_key).count().min(total);
    Tokens { input, cached: counts.get("cached").count(), cache_write: 0, output: total - input }
}

/// A model whose every request failed is listed too.
fn model(name: &str, tokens: Tokens, sink: &mut dyn EventSink) {
    if tokens.total() > 0 {
        sink.emit(Event::Model { name, tokens });
    }
}

/// Ends a run that failed. `error` is absent if an `error` record has already said why.
fn fail(error: Json, sink: &mut dyn EventSink) {
    let fields = error.object();
    let end = match fields.get("type").word() {
        "FatalTurnLimitedError" => {
            sink.emit(Event::Progress);
            TurnEnd::Exhausted
        }
        "FatalCancellationError" => TurnEnd::Interrupted,
        _ => TurnEnd::Failed,
    };
    if end == TurnEnd::Failed && error.is_some() {
        // The code is the provider's status, or else gemini's own exit status.
        let code = fields.get("code");
        let status = if code.count() >= 400 { code } else { Json::default() };
        let message = with_codes(&error.text(), status, &[]);
        // The stream drops the status, and adds this advice to a 429.
        if status.count() == 429 || message.contains("Please wait and try again later") {
            sink.emit(Event::RateLimited(None));
        }
        sink.emit(Event::Error(Severity::Fatal, &message));
    }
    sink.emit(Event::End(end));
}
