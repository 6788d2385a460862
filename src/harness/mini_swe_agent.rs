//! mini-swe-agent's trajectory: one JSON document, which 2.4.6 writes anew after each step. It records no retries.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    api::{Api, ReplySummary},
    catalogue::CheckId,
    text::json::without_lone_surrogates,
    trace::{
        CallKind, CostSum, Escaped, Event, EventSink, FormatKind, Json, JsonObject, LogNotice, Severity, Tokens,
        TraceFormat, TraceReader, TraceSource, TurnEnd, Usage,
    },
};

pub static TRACE_SOURCE: TraceSource =
    TraceSource { name: "mini-swe-agent", command: None, recognise, sandbox_notice: None, root_refusal: None };

static FORMAT: TraceFormat =
    TraceFormat { id: "mini-swe-agent", title: "mini-swe-agent trajectory", blind_spot: None, kind: FormatKind::Log };

/// It prints this unless it has crashed.
pub static LOG_NOTICE: LogNotice = LogNotice { start: "Saved trajectory to", path: printed_path };

const SUBMIT: &str = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT";

fn printed_path(words: &str) -> Option<&str> {
    words.strip_prefix('\'')?.strip_suffix('\'')
}

/// Returns the trajectory that a command line asks for.
pub fn output_argument(program: &str, arguments: &[String]) -> Option<PathBuf> {
    if !matches!(program, "mini" | "mini-swe-agent") {
        return None;
    }
    let mut output = None;
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        if matches!(word.as_str(), "-o" | "--output") {
            output = words.next().map(String::as_str);
        } else if let Some(path) = word.strip_prefix("--output=") {
            output = Some(path);
        }
    }
    output.map(PathBuf::from)
}

/// Whether every run that names no output writes to this file, so that nothing shows whose it is.
pub fn is_shared(path: &Path) -> bool {
    ["last_mini_run.traj.json", "last_swebench_single_run.traj.json"].iter().any(|name| path.ends_with(name))
}

fn recognise(record: &JsonObject) -> Option<Box<dyn TraceReader>> {
    let is_trajectory = record.get("info").get("mini_version").is_some();
    is_trajectory.then(|| Box::new(TrajectoryReader::default()) as _)
}

#[derive(Default)]
struct TrajectoryReader {
    cost: CostSum,
    /// Whether any reply has held a command that could be parsed.
    has_acted: bool,
    /// Whether the latest command was the one that submits.
    has_submitted: bool,
    /// Whether the latest command was held back.
    is_held: bool,
}

impl TraceReader for TrajectoryReader {
    fn body_key(&self) -> &'static str {
        "info"
    }

    fn read(&mut self, record: &JsonObject, info: &JsonObject, sink: &mut dyn EventSink) {
        *self = Self::default();
        for message in record.get("messages").objects() {
            sink.emit(Event::At(message.start()));
            self.message(&message, info, sink);
        }
        self.cost.emit(sink);
        if info.get("mini_version").word().starts_with("1.") {
            sink.emit(Event::Unsettled("Before version 2, a trajectory does not mark commands and their results."));
        }
        sink.emit(Event::RunOver { sample: None });
    }

    fn format(&self) -> &'static TraceFormat {
        &FORMAT
    }
}

impl TrajectoryReader {
    fn message(&mut self, message: &JsonObject, info: &JsonObject, sink: &mut dyn EventSink) {
        let extra = message.get("extra").object();
        let millis = extra.get("timestamp").number::<f64>().map(|seconds| (seconds * 1000.0) as i64);
        sink.emit(Event::Time(millis.and_then(|millis| Timestamp::from_millisecond(millis).ok())));
        let role = message.get("role").word();
        if role == "exit" {
            self.exit(&extra, info, sink);
        } else if message.get("object").word() == "response" {
            // From the Responses API, the message is the response itself.
            let fields = ["model", "output", "status", "incomplete_details", "usage"];
            let mut response: Value = fields.map(|key| (key, value_of(message.get(key)))).into_iter().collect();
            response["object"] = "response".into();
            self.response(&response, &extra, sink);
        } else if extra.get("response").is_some() {
            // A reply that holds no usable command is kept only in the complaint about it.
            self.response(&value_of(extra.get("response")), &extra, sink);
        } else if extra.get("returncode").is_some() {
            let id = message.get("tool_call_id").or(message.get("call_id")).word();
            self.is_held = extra.get("exception_info").word() == "action was not executed";
            if !self.is_held {
                let failed = extra.get("returncode").raw() != "0";
                sink.emit(Event::Result { id, failed, output: Escaped(extra.get("raw_output").word()) });
            }
        } else if role == "assistant" {
            sink.emit(Event::ModelCall);
            sink.emit(Event::Reply(&message.get("content").text()));
            self.actions(&extra, sink);
        } else if role == "user" {
            sink.emit(Event::Prompt(""));
        }
    }

    fn response(&mut self, response: &Value, extra: &JsonObject, sink: &mut dyn EventSink) {
        let mut reply = ReplySummary::new(if response["object"] == "response" { Api::Responses } else { Api::Chat });
        reply.observe(response);
        sink.emit(Event::ModelCall);
        let usage = reply.usage().map(Tokens::from);
        if let Some(tokens) = usage {
            sink.emit(Event::Usage(Usage::Turn { session: "", tokens, total: None }));
        }
        let tokens = usage.unwrap_or_default();
        sink.emit(Event::Model { name: response["model"].as_str().unwrap_or_default(), tokens });
        self.cost.add(tokens, extra.get("cost").number());

        if reply.has_text || reply.has_call {
            sink.emit(Event::Progress);
        }
        let has_actions = self.actions(extra, sink);
        if reply.is_capped && !has_actions {
            // Every reply must hold a command, so this is one that was cut off, and only other work makes up for it.
            sink.emit(Event::Call { id: "", tool: "bash", kind: CallKind::Other, input: "" });
            sink.emit(Event::Result { id: "", failed: true, output: Escaped::default() });
            sink.emit(Event::Truncated(&format!("the reply was cut off at {} tokens", tokens.output)));
        } else if response.is_object() && !(reply.has_text || reply.has_call || has_actions) {
            sink.emit(Event::Fault { id: CheckId::RUN_SILENT_TURN, evidence: "the reply is empty" });
        }
    }

    /// Emits the commands that were parsed out of a reply, and returns whether there are any.
    fn actions(&mut self, extra: &JsonObject, sink: &mut dyn EventSink) -> bool {
        let actions = extra.get("actions").objects();
        for action in &actions {
            let line = &action.get("command").text();
            self.has_acted = true;
            self.has_submitted = line.contains(SUBMIT);
            sink.emit(Event::Command { id: action.get("tool_call_id").word(), tool: "bash", line });
        }
        !actions.is_empty()
    }

    fn exit(&self, extra: &JsonObject, info: &JsonObject, sink: &mut dyn EventSink) {
        let asks_first = || info.get("config").get("agent").get("mode").word() == "confirm";
        let end = match extra.get("exit_status").word() {
            "Submitted" => TurnEnd::Concluded,
            "LimitsExceeded" => TurnEnd::Exhausted,
            "RepeatedFormatError" => {
                if !self.has_acted {
                    let why = "No reply held a usable command, which may be the fault of the model or of its server.";
                    sink.emit(Event::Unsettled(why));
                }
                TurnEnd::Exhausted
            }
            "TimeExceeded" => {
                sink.emit(Event::Unsettled("The run reached its time limit, of which retries may have taken a part."));
                TurnEnd::Exhausted
            }
            // It has asked a question with nobody there: whether to run a command, whether to quit, or after a signal.
            "EOFError" if self.is_held && asks_first() => {
                let evidence = "it asked before running a command, and nobody could answer; pass --yolo";
                sink.emit(Event::Fault { id: CheckId::AGENT_PERMISSIONS, evidence });
                TurnEnd::Failed
            }
            "EOFError" if self.is_held && self.has_submitted => TurnEnd::Concluded,
            "EOFError" | "KeyboardInterrupt" => TurnEnd::Interrupted,
            status => {
                sink.emit(Event::Error(Severity::Fatal, &format!("{status}: {}", extra.get("exception_str").text())));
                TurnEnd::Failed
            }
        };
        sink.emit(Event::End(end));
    }
}

fn value_of(json: Json) -> Value {
    serde_json::from_str(&without_lone_surrogates(json.raw())).unwrap_or_default()
}
