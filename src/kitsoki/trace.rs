//! Kitsoki's session trace: a pipeline of states, whose steps call whole agents.
//!
//! A turn's machine events are written when the turn ends, after its agent events, and `state_path` on an agent event
//! can name a state that was never reached. So only `machine.state_entered` says how far the run got.

use crate::{
    catalogue::CheckId,
    profile::AgentName,
    trace::{
        CallKind, CostSum, Escaped, Event, EventSink, FormatKind, Json, JsonObject, Severity, Tokens, TraceFormat,
        TraceReader, TraceSource, TurnEnd, Usage,
    },
};

pub static TRACE_SOURCE: TraceSource =
    TraceSource { name: "Kitsoki", command: None, recognise, sandbox_notice: None, root_refusal: None };

static FORMAT: TraceFormat = TraceFormat {
    id: "kitsoki",
    title: "Kitsoki trace",
    blind_spot: Some("what a worker's own tools did"),
    kind: FormatKind::Pipeline { workers_dir: "transcripts" },
};

fn recognise(record: &JsonObject) -> Option<Box<dyn TraceReader>> {
    let kind = record.get("kind").word();
    let is_event = matches!(kind.split_once('.'), Some(("agent" | "oracle" | "machine" | "harness", _)));
    if kind == "session.header" || is_event && record.get("payload").is_some() {
        return Some(Box::new(KitsokiReader::default()));
    }
    None
}

#[derive(Default)]
struct KitsokiReader {
    /// Whether the state last entered is a final one.
    finished: bool,
    worker: WorkerHistory,
    /// The model of the latest call.
    model: String,
    cost: CostSum,
    /// Whether this version gives notice of its workers' processes.
    notices: bool,
    /// Whether the latest call has had no such notice yet.
    unlaunched: bool,
    /// The fault and its evidence, if the worker now running is an agent that refuses to run as root, and it is root.
    root_refusal: Option<(CheckId, &'static str)>,
}

/// The machine events repeat a worker's error later, perhaps after a retry has worked.
#[derive(Default, PartialEq)]
enum WorkerHistory {
    #[default]
    NeverFailed,
    Failed,
    Recovered,
}

impl TraceReader for KitsokiReader {
    fn body_key(&self) -> &'static str {
        "payload"
    }

    fn read(&mut self, record: &JsonObject, payload: &JsonObject, sink: &mut dyn EventSink) {
        let kind = record.get("kind").word();
        sink.emit(Event::Time(record.get("ts").time()));
        let id = record.get("call_id").word();
        // Until June 2026 an agent was called an oracle.
        match kind.strip_prefix("oracle.").or(kind.strip_prefix("agent.")).unwrap_or(kind) {
            "call.start" => {
                sink.emit(Event::ModelCall);
                self.unlaunched = self.notices;
                payload.get("model").word().clone_into(&mut self.model);
                if payload.get("prompt").is_some() {
                    sink.emit(Event::Prompt(&payload.get("prompt").text()));
                }
                let tool = Some(payload.get("agent").word()).filter(|name| !name.is_empty()).unwrap_or("a worker");
                sink.emit(Event::Call { id, tool, kind: CallKind::Worker, input: payload.get("model").word() });
            }
            "stream" => self.stream(payload, sink),
            "call.complete" | "call.error" => self.returned(id, payload, sink),
            "machine.state_entered" => {
                let state = payload.get("state").word();
                self.finished = matches!(state.rsplit('.').next(), Some("finished" | "done" | "__exit__done"));
                sink.emit(Event::Stage(state));
            }
            "harness.returned" => self.step(payload.get("namespace").word(), payload.get("error"), sink),
            "harness.error" | "machine.error" => self.step(kind, payload.get("error"), sink),
            "world.update" => {
                let error = payload.get("set").get("last_error");
                if !error.word().is_empty() {
                    self.step("", error, sink);
                }
            }
            _ => {}
        }
    }

    fn finish(&mut self, sink: &mut dyn EventSink) {
        self.cost.emit(sink);
        // Quota is reserved before the process starts, and the limiter leaves no event of its own.
        if self.unlaunched {
            let evidence = "the worker's process never started, as when the limiter holds a call";
            sink.emit(Event::Suspect { id: CheckId::QUOTA_STATE, evidence });
        }
        sink.emit(Event::End(if self.finished { TurnEnd::Concluded } else { TurnEnd::Unrecorded }));
    }

    fn format(&self) -> &'static TraceFormat {
        &FORMAT
    }
}

impl KitsokiReader {
    /// Kitsoki's own notices are stream events too, so only the providers' types show that a model ran.
    fn stream(&mut self, event: &JsonObject, sink: &mut dyn EventSink) {
        self.unlaunched = false;
        self.notices |= event.get("type").word() == "agent.process";
        match (event.get("type").word(), event.get("subtype").word()) {
            ("agent.process", "start") => {
                let agent = AgentName::ALL.into_iter().find(|name| name.as_str() == event.get("backend").word());
                let is_exposed = event.get("is_root").is_true() && !event.get("is_sandbox").is_true();
                self.root_refusal = match agent.map(|name| name.spec().trace_source) {
                    Some(source) if is_exposed => source.root_refusal,
                    _ => None,
                };
            }
            ("agent.process", "finish") if event.get("exit_code").number::<i64>().is_some_and(|code| code != 0) => {
                let is_silent = event.get("raw_event_count").count() == 0 && !event.get("error").is_some();
                match self.root_refusal {
                    Some((id, evidence)) if is_silent => sink.emit(Event::Fault { id, evidence }),
                    _ => sink.emit(Event::Error(Severity::Fatal, &event.get("error").text())),
                }
            }
            ("system", "api_retry") => sink.emit(Event::Error(Severity::Retry, &event.get("text").text())),
            // An agent may report a provider's error as a message from the model.
            ("assistant", _) if event.get("text").word().starts_with("API Error") => {
                sink.emit(Event::Error(Severity::Fatal, &event.get("text").text()));
            }
            (kind, _) if ["assistant", "item.", "tool", "thinking"].iter().any(|start| kind.starts_with(start)) => {
                sink.emit(Event::Progress);
            }
            _ => {}
        }
    }

    fn returned(&mut self, id: &str, call: &JsonObject, sink: &mut dyn EventSink) {
        self.unlaunched = false;
        let error = call.get("error");
        let failed = !error.text().is_empty();
        let meta = call.get("meta").object();
        let tokens = Tokens::of(meta.get("usage"));
        sink.emit(Event::Result { id, failed, output: Escaped(&error.escaped()) });
        let spent = tokens.is_some_and(|tokens| tokens.total() > 0);
        if let Some(tokens) = tokens
            && (spent || !failed)
        {
            sink.emit(Event::Usage(Usage::Turn { session: "", tokens, total: None }));
        }
        if spent || !failed {
            self.spent(call.get("model").word(), tokens.unwrap_or_default(), meta.get("cost_usd"), sink);
        }
        if failed {
            self.worker = WorkerHistory::Failed;
            return sink.emit(Event::Error(Severity::Fatal, &error.text()));
        }
        if self.worker == WorkerHistory::Failed {
            self.worker = WorkerHistory::Recovered;
        }
        let reply = call.get("response").get("text").or(call.get("response"));
        match reply.raw() {
            "\"\"" | "{}" if sink.model_spoke() => {}
            "\"\"" | "{}" if spent => {
                sink.emit(Event::Fault { id: CheckId::RUN_SILENT_TURN, evidence: "the worker's reply is empty" })
            }
            "\"\"" | "{}" => {
                let evidence = "the call ended with no events, no tokens and no reply";
                sink.emit(Event::Fault { id: CheckId::RUN_NEVER_STARTED, evidence });
            }
            "" if spent => sink.emit(Event::Progress),
            _ => sink.emit(Event::Reply(&reply.text())),
        }
    }

    fn spent(&mut self, model: &str, tokens: Tokens, cost: Json, sink: &mut dyn EventSink) {
        // A call that failed does not name its model again.
        let name = if model.is_empty() { &self.model } else { model };
        sink.emit(Event::Model { name, tokens });
        // The cost is claude-code's figure, which is a guess for any model but Anthropic's.
        let is_known = ["claude", "opus", "sonnet", "haiku"].iter().any(|family| name.contains(family));
        self.cost.add(tokens, cost.number().filter(|_| is_known));
    }

    /// Healthy runs have failed steps too, such as a ticket that is not found.
    fn step(&mut self, name: &str, error: Json, sink: &mut dyn EventSink) {
        let of_worker = name.starts_with("host.agent.") || name.starts_with("host.oracle.");
        let failed = !error.text().is_empty();
        if name.contains("test") {
            return;
        }
        if !of_worker {
            sink.emit(Event::Call { id: name, tool: name, kind: CallKind::Step, input: "" });
            sink.emit(Event::Result { id: name, failed, output: Escaped(&error.escaped()) });
        }
        if failed && self.worker != WorkerHistory::Recovered {
            sink.emit(Event::Error(if of_worker { Severity::Fatal } else { Severity::NonFatal }, &error.text()));
        }
    }
}
