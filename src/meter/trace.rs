//! Reads a request log as a trace, for `diagnose`.
//!
//! One log holds all of a run's conversations. Requests that offer tools are the work, and the others are asides, such as
//! a title. So once there has been work, an aside neither is a fault nor ends one.

use std::{collections::BTreeSet, time::Duration};

use super::record::{FORMAT, Outcome};
use crate::{
    catalogue::CheckId,
    trace::{
        Event, EventSink, FormatKind, JsonObject, Request, Severity, Tokens, TraceFormat, TraceReader, TraceSource,
        TurnEnd, Usage,
    },
};

pub static TRACE_SOURCE: TraceSource =
    TraceSource { name: "the meter", command: None, recognise, sandbox_notice: None, root_refusal: None };

pub static REQUESTS: TraceFormat = TraceFormat {
    id: "requests",
    title: "request log",
    blind_spot: Some("what the tools did"),
    kind: FormatKind::Requests,
};

/// With no tools and a cap this low, a reply is meant to be cut short, as a classifier's is.
const TINY_CAP: u64 = 16;

fn recognise(record: &JsonObject) -> Option<Box<dyn TraceReader>> {
    let is_known = record.get("schema").number().is_some_and(|schema: u32| schema <= FORMAT);
    let is_request = ["api", "outcome", "waited_seconds"].iter().all(|key| record.get(key).is_some());
    (is_known && is_request).then(|| Box::new(RequestsReader::default()) as _)
}

/// Says why a request log with this record is not read, if a later release wrote it.
pub fn newer_format(record: &JsonObject) -> Option<String> {
    let schema = record.get("schema").number().filter(|schema: &u32| *schema > FORMAT)?;
    Some(format!("a request log of format {schema}, from a newer preflight; this one reads up to {FORMAT}"))
}

#[derive(Default)]
struct RequestsReader {
    has_work: bool,
    has_answer: bool,
    has_called: bool,
    /// The callers whose latest reply was no use, each as its agent, host and API.
    failing: BTreeSet<String>,
    /// Those whose tool call was cut off. Words that follow do not make up for that.
    capped: BTreeSet<String>,
    last: Option<Outcome>,
    run_succeeded: Option<bool>,
}

impl TraceReader for RequestsReader {
    fn body_key(&self) -> &'static str {
        "usage"
    }

    fn read(&mut self, record: &JsonObject, usage: &JsonObject, sink: &mut dyn EventSink) {
        let Ok(outcome) = serde_json::from_str::<Outcome>(record.get("outcome").raw()) else { return };
        let [started, ended] = ["started", "ended"].map(|key| record.get(key).time());
        sink.emit(Event::Time(started));
        sink.emit(Event::Time(ended));
        let [input, cached, cache_write, output] =
            ["input", "cached", "cache_write", "output"].map(|key| usage.get(key).count());
        let tokens = Tokens { input, cached, cache_write, output };
        if let (Some(started), Some(ended)) = (started, ended) {
            let waited = Duration::try_from_secs_f64(record.get("waited_seconds").number().unwrap_or_default());
            let sent = started.checked_add(waited.unwrap_or_default()).map_or(ended, |sent| sent.min(ended));
            sink.emit(Event::Request(Request { started, sent, ended, tokens }));
        }
        if record.get("run_succeeded").is_some() {
            self.run_succeeded = Some(record.get("run_succeeded").is_true());
        }
        if matches!(outcome, Outcome::Text | Outcome::Call | Outcome::Empty | Outcome::Capped) {
            sink.emit(Event::ModelCall);
        }
        if matches!(outcome, Outcome::Text | Outcome::Call) || usage.get("input").is_some() {
            sink.emit(Event::Usage(Usage::Turn { session: "", tokens, total: None }));
            sink.emit(Event::Model { name: &record.get("model").text(), tokens });
        }
        let is_work = record.get("tools").is_true() || outcome == Outcome::Call;
        let cap = record.get("cap").number().unwrap_or(u64::MAX);
        let outcome = if outcome == Outcome::Capped && !is_work && cap <= TINY_CAP { Outcome::Text } else { outcome };
        // Agents try an account with a request for one token, and the checks try a provider with one for no model.
        let is_probe = outcome == Outcome::Error && (cap == 1 || !record.get("model").is_some());
        if is_work && !std::mem::replace(&mut self.has_work, true) {
            self.failing.clear();
            self.capped.clear();
        }
        if is_work || !self.has_work && !is_probe || outcome == Outcome::OverBudget {
            self.judge(outcome, record, usage, sink);
            self.last = Some(outcome);
        }
    }

    fn finish(&mut self, sink: &mut dyn EventSink) {
        let end = match (self.last, self.run_succeeded) {
            (Some(Outcome::OverBudget), _) => TurnEnd::Exhausted,
            (Some(Outcome::Abandoned), None | Some(false)) => return,
            (Some(Outcome::Text | Outcome::Call), Some(true)) => TurnEnd::Concluded,
            _ => TurnEnd::Unrecorded,
        };
        sink.emit(Event::End(end));
    }

    fn format(&self) -> &'static TraceFormat {
        &REQUESTS
    }
}

impl RequestsReader {
    fn judge(&mut self, outcome: Outcome, record: &JsonObject, usage: &JsonObject, sink: &mut dyn EventSink) {
        let caller = ["agent", "host", "api"].map(|key| record.get(key).word()).join(" ");
        let (host, error) = (record.get("host").word(), record.get("error").text());
        let was_failing = self.failing.contains(&caller);
        let mut fault = |id, evidence: &str| sink.emit(Event::Fault { id, evidence });
        match outcome {
            Outcome::Text | Outcome::Call => return self.answered(&caller, outcome, record, sink),
            Outcome::Unread | Outcome::Abandoned => return,
            Outcome::OverBudget => return sink.emit(Event::OverBudget),
            Outcome::Capped => {
                let cap = record
                    .get("cap")
                    .number::<u64>()
                    .map_or("the provider's cap".into(), |cap| format!("{cap} tokens"));
                fault(CheckId::MODEL_OUTPUT_CAP, &format!("the reply was cut off at {cap}"));
                if self.has_work {
                    self.capped.insert(caller.clone());
                }
            }
            // A model that has done its work sometimes has nothing to add, and spends a token or two on that.
            Outcome::Empty if self.has_called && !was_failing && usage.get("output").count() > 0 => {
                sink.emit(Event::Doubt { id: CheckId::RUN_SILENT_TURN, evidence: EMPTY });
            }
            Outcome::Empty => fault(CheckId::RUN_SILENT_TURN, EMPTY),
            Outcome::Broken => fault(CheckId::PROVIDER_REACHABLE, &error),
            Outcome::NotAdmitted => fault(CheckId::METER, &error),
            Outcome::Error => {
                let code = if error.is_empty() { String::new() } else { format!(" ({error})") };
                let words = match record.get("status").count() {
                    ..300 => format!("the reply of {host} ended in an error{code}"),
                    // The fault may well be this request's, so only the code can name one.
                    400 | 413 | 422 if self.has_answer => format!("{host} refused the request as invalid{code}"),
                    status => format!("{host} answered with status {status}{code}"),
                };
                // Words that name a better cause take this one's place.
                if !self.has_answer {
                    fault(CheckId::PROVIDER_REACHABLE, &words);
                }
                sink.emit(Event::Error(Severity::Fatal, &words));
            }
        }
        self.failing.insert(caller);
    }

    /// One caller's good reply does not end another's fault.
    fn answered(&mut self, caller: &str, outcome: Outcome, record: &JsonObject, sink: &mut dyn EventSink) {
        self.has_answer = true;
        self.failing.remove(caller);
        if outcome == Outcome::Call {
            self.has_called = true;
            self.capped.remove(caller);
        }
        let ends_faults = self.failing.is_empty() && self.capped.is_empty();
        sink.emit(Event::Answer { model: record.get("model").word(), is_call: outcome == Outcome::Call, ends_faults });
    }
}

const EMPTY: &str = "the reply holds neither text nor a tool call";
