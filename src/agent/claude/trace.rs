//! claude-code's `stream-json`, its `json` and its transcripts, which are the same messages in different envelopes.

use std::time::{Duration, UNIX_EPOCH};

use serde::de::IgnoredAny;

use super::{
    config::home,
    spending::{Spending, all_models},
};
use crate::{
    catalogue::CheckId,
    trace::{
        CallKind, Escaped, Event, EventSink, FormatKind, Json, JsonObject, ServerState, Severity, Tokens, TraceFormat,
        TraceReader, TraceSource, Transcripts, TurnEnd, Usage, mcp_tool, with_codes,
    },
};

pub static SOURCE: TraceSource = TraceSource {
    name: "claude-code",
    command: Some("claude -p --output-format stream-json --verbose"),
    recognise,
    sandbox_notice: None,
    root_refusal: Some((
        CheckId::CLAUDE_ROOT_SANDBOX,
        "claude ran as root without IS_SANDBOX, and exited with no output",
    )),
};

static STREAM: TraceFormat =
    TraceFormat { id: "claude-stream", title: "claude stream-json", blind_spot: None, kind: OUTPUT };
static JSON: TraceFormat =
    TraceFormat { id: "claude-json", title: "claude json", blind_spot: Some("a tool that failed"), kind: OUTPUT };
static TRANSCRIPT: TraceFormat = TraceFormat {
    id: "claude-transcript",
    title: "claude transcript",
    blind_spot: None,
    kind: FormatKind::Transcript { hides_retries: false, subagents_dir: Some("subagents") },
};
const OUTPUT: FormatKind =
    FormatKind::Output(Some(&Transcripts { home, prefix: "projects/*/", reader: transcript_reader }));

fn recognise(record: &JsonObject) -> Option<Box<dyn TraceReader>> {
    let has = |key| record.get(key).is_some();
    match record.get("type").word() {
        "user" | "assistant" | "system" | "attachment" | "queue-operation" if has("sessionId") => {
            Some(transcript_reader())
        }
        "system" | "result" if has("subtype") || has("session_id") => Some(output_reader()),
        "user" | "assistant" if record.get("message").get("content").is_some() => Some(output_reader()),
        _ => None,
    }
}

pub fn output_reader() -> Box<dyn TraceReader> {
    Box::new(ClaudeReader::default())
}

fn transcript_reader() -> Box<dyn TraceReader> {
    Box::new(ClaudeReader { transcript: true, ..ClaudeReader::default() })
}

#[derive(Default)]
struct ClaudeReader {
    transcript: bool,
    /// Whether there has been anything but a `result`.
    streamed: bool,
    /// The id of the latest message. Each of its blocks is a record of its own.
    message: String,
    /// The `max_tokens` of the latest request.
    cap: Option<u64>,
    /// Whether the last thing said was the model's text.
    model_spoke_last: bool,
    /// Servers that the transcript last listed as starting or failed.
    absent: Vec<String>,
    /// When the subscription's limit that has been reached resets, in seconds since 1970.
    limit_resets: Option<u64>,
    spending: Spending,
}

const STOPPED_AT_CAP: &str = "the response stopped with the reason max_tokens";

impl TraceReader for ClaudeReader {
    fn body_key(&self) -> &'static str {
        "message"
    }

    fn read(&mut self, record: &JsonObject, message: &JsonObject, sink: &mut dyn EventSink) {
        let kind = record.get("type").word();
        sink.emit(Event::Session(record.get(if self.transcript { "sessionId" } else { "session_id" }).word()));
        sink.emit(Event::Time(record.get("timestamp").or(record.get("written_at")).time()));
        self.streamed |= matches!(kind, "system" | "assistant" | "user");
        if kind == "rate_limit_event" {
            let limit = record.get("rate_limit_info");
            self.limit_resets = limit.get("resetsAt").number().filter(|_| limit.get("status").word() == "rejected");
        }
        let status = record.get("error_status").or(record.get("api_error_status"));
        if matches!(kind, "result" | "system") && status.number() == Some(429) {
            let millis = record.get("retry_delay_ms").number::<f64>();
            let delay = millis.and_then(|millis| Duration::try_from_secs_f64(millis / 1000.0).ok());
            let until_reset = || Duration::from_secs(self.limit_resets?).checked_sub(UNIX_EPOCH.elapsed().ok()?);
            sink.emit(Event::RateLimited(delay.or_else(until_reset)));
        }
        match kind {
            "assistant" => self.assistant(record, message, sink),
            "user" => self.user(record, message, sink),
            "system" => system(record, sink),
            "result" => self.result(record, sink),
            "attachment" => self.attachment(&record.get("attachment").object(), sink),
            // Each run ends its part of a transcript with this record, which has no time.
            "cost-state" => {
                self.spending.cost_state(record);
                if let Some(total) = all_models(record.get("modelUsage")) {
                    sink.emit(Event::Usage(Usage::Recorded { total, last: None }));
                }
            }
            "api-request" => self.cap = record.get("params").get("max_tokens").number(),
            "stream_event" if record.get("event").get("delta").get("stop_reason").word() == "max_tokens" => {
                sink.emit(Event::Truncated(STOPPED_AT_CAP))
            }
            _ => {}
        }
    }

    fn finish(&mut self, sink: &mut dyn EventSink) {
        self.spending.emit(sink);
        // Before requests were recorded, a transcript often had no stop reasons, and nothing for an empty response.
        if self.transcript && self.cap.is_none() && sink.turn_end().is_none() {
            sink.emit(Event::End(if self.model_spoke_last { TurnEnd::Completed } else { TurnEnd::Unrecorded }));
        }
    }

    fn format(&self) -> &'static TraceFormat {
        match (self.transcript, self.streamed) {
            (true, _) => &TRANSCRIPT,
            (false, true) => &STREAM,
            (false, false) => &JSON,
        }
    }
}

impl ClaudeReader {
    fn assistant(&mut self, record: &JsonObject, message: &JsonObject, sink: &mut dyn EventSink) {
        let of_subagent = record.get("parent_tool_use_id").is_some();
        if message.get("model").word() == "<synthetic>" {
            let text = message.get("content").text();
            if !of_subagent && text != "No response requested." {
                let status = record.get("api_error_status").or(record.get("apiErrorStatus"));
                let codes = [record.get("api_error").or(record.get("apiError")), record.get("error")];
                sink.emit(Event::Error(Severity::Fatal, &with_codes(&text, status, &codes)));
                sink.emit(Event::End(TurnEnd::Failed));
            }
            return;
        }
        let id = message.get("id").word();
        if id != self.message || id.is_empty() {
            id.clone_into(&mut self.message);
            sink.emit(Event::ModelCall);
            self.spending.answered_by(message.get("model").word());
        }
        let usage = Tokens::of(message.get("usage"));
        if let Some(tokens) = usage
            && !id.is_empty()
        {
            sink.emit(Event::Usage(Usage::Message { session: record.get("session_id").word(), id, tokens }));
        }
        for block in message.get("content").items() {
            let block = block.object();
            self.model_spoke_last = block.get("type").word() == "text";
            match block.get("type").word() {
                "text" if block.get("text").word() == "(no content)" => {}
                "text" if !of_subagent => sink.emit(Event::Reply(&block.get("text").text())),
                "tool_use" => call(&block, message, sink),
                _ => sink.emit(Event::Progress),
            }
        }
        let output = usage.unwrap_or_default().output;
        match message.get("stop_reason").word() {
            // A gateway may report any stop reason, but it cannot hide a count that equals the cap.
            _ if self.cap == Some(output) => {
                sink.emit(Event::Truncated(&format!("the response stopped at the cap of {output} tokens")))
            }
            "max_tokens" => sink.emit(Event::Truncated(STOPPED_AT_CAP)),
            _ => {}
        }
        if self.transcript && matches!(message.get("stop_reason").word(), "end_turn" | "stop_sequence") {
            sink.emit(Event::End(TurnEnd::Completed));
        }
    }

    fn user(&mut self, record: &JsonObject, message: &JsonObject, sink: &mut dyn EventSink) {
        let content = message.get("content");
        let mut said = |text: &str, sink: &mut dyn EventSink| {
            // Slash commands and their output are recorded in tags, and no answer is due.
            let is_local = text.starts_with("<command-") || text.starts_with("<local-command-");
            if text.starts_with("[Request interrupted") {
                sink.emit(Event::End(TurnEnd::Interrupted));
            } else if text.starts_with("[Your previous response had no visible output") {
                let evidence = "the response had no visible output, and the model was asked again";
                sink.emit(Event::Fault { id: CheckId::RUN_SILENT_TURN, evidence });
            } else if !(text.is_empty() || is_local || record.get("parent_tool_use_id").is_some()) {
                self.model_spoke_last &= record.get("isMeta").is_true();
                sink.emit(Event::Prompt(text));
            }
        };
        said(&Escaped(content.word()).text(), sink);
        for block in content.items() {
            let block = block.object();
            let id = block.get("tool_use_id").word();
            match block.get("type").word() {
                "text" => said(&block.get("text").text(), sink),
                "tool_result" => {
                    let failed = block.get("is_error").is_true();
                    sink.emit(Event::Result { id, failed, output: Escaped(&block.get("content").escaped()) });
                    if record.get("toolDenialKind").is_some() {
                        sink.emit(Event::Denied { id, tool: "" });
                    }
                }
                _ => {}
            }
        }
    }

    fn attachment(&mut self, attachment: &JsonObject, sink: &mut dyn EventSink) {
        if attachment.get("type").word() == "max_turns_reached" {
            sink.emit(Event::End(TurnEnd::Exhausted));
        }
        let pending = attachment.get("pendingMcpServers");
        let failed = attachment.get("failedMcpServers");
        if !pending.is_some() && !failed.is_some() {
            return;
        }
        let starting = pending.items().into_iter().map(|name| (name, ServerState::Starting, Json::default()));
        let failed =
            failed.items().into_iter().map(|server| (server.get("name"), ServerState::Down, server.get("error")));
        let absent: Vec<_> = starting.chain(failed).collect();
        for name in std::mem::replace(&mut self.absent, absent.iter().map(|(name, ..)| name.word().into()).collect()) {
            if !self.absent.contains(&name) {
                sink.emit(Event::Server { name: &name, state: ServerState::Up, detail: "" });
            }
        }
        for (name, state, detail) in absent {
            sink.emit(Event::Server { name: name.word(), state, detail: &detail.text() });
        }
    }

    /// Reads the record that ends a turn. Its `subtype` is `success` even after a 401.
    fn result(&mut self, record: &JsonObject, sink: &mut dyn EventSink) {
        self.spending.result(record);
        let usage = Tokens::of(record.get("usage"));
        // Only `stream-json` has a figure for the turn that counts its subagents.
        let recent = record.get("model_usage_since_last_result");
        let total = all_models(record.get("modelUsage"));
        if let Some(tokens) = all_models(recent).or(usage).or(total) {
            let total = if recent.is_some() { None } else { total };
            sink.emit(Event::Usage(Usage::Turn { session: record.get("session_id").word(), tokens, total }));
        }
        let subtype = record.get("subtype").word();
        let reason = record.get("terminal_reason").word();
        let ending = match subtype {
            "error_max_turns" | "error_max_budget_usd" | "error_max_structured_output_retries" => TurnEnd::Exhausted,
            _ if reason.starts_with("aborted") => TurnEnd::Interrupted,
            // Up to 2.1.59 at least, an empty response ends in this "error".
            "error_during_execution"
                if !record.get("is_error").is_true()
                    && usage.is_some_and(|tokens| tokens.output > 0)
                    && !sink.model_spoke()
                    && sink.turn_end().is_none() =>
            {
                TurnEnd::Completed
            }
            _ if record.get("is_error").is_true() || subtype.starts_with("error") => TurnEnd::Failed,
            _ if record.get("structured_output").is_some() || reason.contains("hook") => TurnEnd::Concluded,
            _ => TurnEnd::Completed,
        };
        if ending == TurnEnd::Failed && sink.turn_end() != Some(TurnEnd::Failed) {
            let words = record.get("result").or(record.get("errors"));
            let codes = [record.get("startup_failure_reason"), record.get("terminal_reason")];
            let error = with_codes(&words.text(), record.get("api_error_status"), &codes);
            sink.emit(Event::Error(Severity::Fatal, &error));
        } else if !self.streamed {
            let reply = record.get("result").text();
            sink.emit(if ending == TurnEnd::Completed { Event::Reply(&reply) } else { Event::Progress });
        }
        if record.get("stop_reason").word() == "max_tokens" {
            sink.emit(Event::Truncated(STOPPED_AT_CAP));
        }
        for denial in record.get("permission_denials").items() {
            sink.emit(Event::Denied { id: denial.get("tool_use_id").word(), tool: denial.get("tool_name").word() });
        }
        sink.emit(Event::End(ending));
    }
}

fn call(block: &JsonObject, message: &JsonObject, sink: &mut dyn EventSink) {
    let id = block.get("id").word();
    let name = block.get("name").word();
    let arguments = block.get("input").object();
    let mcp = mcp_tool(name);
    let tool = mcp.as_deref().unwrap_or(name);
    let call = |kind, input| Event::Call { id, tool, kind, input };
    let input = block.get("input").raw();
    let line = arguments.get("command").text();
    sink.emit(match name {
        "Bash" if line.is_empty() => call(CallKind::Command, ""),
        "Bash" => Event::Command { id, tool, line: &line },
        "Write" | "Edit" | "MultiEdit" | "NotebookEdit" => call(CallKind::Edit, input),
        "BashOutput" | "TaskOutput" | "Monitor" => call(CallKind::Wait, input),
        _ if mcp.is_some() => call(CallKind::Mcp, input),
        _ => call(CallKind::Other, input),
    });

    // The stream has no stop reasons. Arguments that are good JSON as far as they go were cut off, not mistyped.
    let unparsed = arguments.get("__unparsedToolInput").get("raw");
    let breaks_off = || serde_json::from_str::<IgnoredAny>(&unparsed.text()).is_err_and(|error| error.is_eof());
    if unparsed.is_some() && !message.get("stop_reason").is_some() && breaks_off() {
        sink.emit(Event::Truncated(&format!("the arguments of {tool} break off in the middle")));
    }
}

fn system(record: &JsonObject, sink: &mut dyn EventSink) {
    match record.get("subtype").word() {
        "init" => {
            sink.emit(Event::Prompt(""));
            for server in record.get("mcp_servers").items() {
                let state = match server.get("status").word() {
                    "connected" => ServerState::Up,
                    "pending" => ServerState::Starting,
                    "failed" => ServerState::Down,
                    _ => continue,
                };
                sink.emit(Event::Server { name: server.get("name").word(), state, detail: "" });
            }
        }
        "api_retry" => {
            let error = with_codes("a request failed", record.get("error_status"), &[record.get("error")]);
            sink.emit(Event::Error(Severity::Retry, &error));
        }
        "api_error" => {
            let error = record.get("error");
            sink.emit(Event::Error(Severity::Retry, &with_codes(&error.text(), error.get("status"), &[])));
        }
        "permission_denied" => {
            sink.emit(Event::Denied { id: record.get("tool_use_id").word(), tool: record.get("tool_name").word() })
        }
        _ => {}
    }
}
