//! One sample of an inspect-ai log, read from its events. Its `messages` have no stop reasons, errors or times.

use std::{borrow::Cow, collections::HashMap, time::Duration};

use crate::{
    catalogue::CheckId,
    trace::{CallKind, CostSum, Escaped, Event, EventSink, Json, JsonObject, Severity, Tokens, TurnEnd, Usage},
};

const EMPTY: &str = "the reply holds neither text nor a tool call";

pub fn read(sample: &JsonObject, sink: &mut dyn EventSink) {
    sink.emit(Event::At(sample.start()));
    sink.emit(Event::Time(sample.get("started_at").time()));
    sink.emit(Event::Session(sample.get("uuid").word()));
    sink.emit(Event::Prompt(""));
    // The usage is that of its last attempt.
    if !sample.get("error_retries").items().is_empty() {
        sink.emit(Event::Uncounted);
    }
    let attachments = sample.get("attachments").object().entries().collect();
    let mut reader = SampleReader { attachments, has_called: false, was_empty: false };
    let events = sample.get("events").objects();
    // What a scorer does, with models of its own, is no part of the turn.
    let turn = &events[..events.iter().position(starts_scoring).unwrap_or(events.len())];
    for event in turn {
        sink.emit(Event::At(event.start()));
        sink.emit(Event::Time(event.get("timestamp").time()));
        match event.get("event").word() {
            "model" => reader.model(event, sink),
            "tool" => reader.tool(event, sink),
            _ => {}
        }
    }
    usage(sample.get("model_usage"), sink);
    if events.is_empty() {
        sink.emit(Event::Unsettled("The sample was logged without its events."));
    }
    let error = sample.get("error");
    let is_scorers = turn.len() < events.len() && turn.iter().all(|event| event.get("event").word() != "error");
    if error.is_some() && !is_scorers {
        return fail(&error.text(), sink);
    }
    if error.is_some() {
        sink.emit(Event::Unsettled("The model's turn came to an end, but the sample failed while it was scored."));
    }
    end(&sample.get("limit").object(), sink);
}

fn starts_scoring(event: &JsonObject) -> bool {
    matches!(event.get("event").word(), "span_begin" | "step")
        && matches!(event.get("type").word(), "scorers" | "scorer")
}

/// Emits a table of usage by model.
pub fn usage(table: Json, sink: &mut dyn EventSink) {
    let mut cost = CostSum::default();
    for (name, counts) in table.object().entries() {
        let counts = counts.object();
        let tokens = tokens(&counts);
        sink.emit(Event::Usage(Usage::Turn { session: "", tokens, total: None }));
        sink.emit(Event::Model { name, tokens });
        cost.add(tokens, counts.get("total_cost").number());
    }
    cost.emit(sink);
}

/// Adds up such a table.
pub fn total(table: Json) -> Tokens {
    table.object().values().map(|counts| tokens(&counts.object())).fold(Tokens::default(), |a, b| a + b)
}

/// No count of input includes another.
fn tokens(counts: &JsonObject) -> Tokens {
    let count = |key| counts.get(key).count();
    let (cached, cache_write) = (count("input_tokens_cache_read"), count("input_tokens_cache_write"));
    let input = count("input_tokens").saturating_add(cached).saturating_add(cache_write);
    // Some providers count reasoning only in the total.
    let output = count("output_tokens").max(count("total_tokens").saturating_sub(input));
    Tokens { input, cached, cache_write, output }
}

fn fail(error: &str, sink: &mut dyn EventSink) {
    if error.starts_with("CancelledError") {
        return sink.emit(Event::End(TurnEnd::Interrupted));
    }
    sink.emit(Event::Error(Severity::Fatal, error));
    sink.emit(Event::End(TurnEnd::Failed));
}

fn end(limit: &JsonObject, sink: &mut dyn EventSink) {
    let end = match limit.get("type").word() {
        "" => TurnEnd::Concluded,
        // Unlike the limit on working time, the clock also runs while a provider is silent.
        "time" | "operator" => TurnEnd::Interrupted,
        "context" => {
            sink.emit(Event::Fault { id: CheckId::MODEL_CONTEXT, evidence: "the sample reached its context limit" });
            TurnEnd::Failed
        }
        _ => TurnEnd::Exhausted,
    };
    sink.emit(Event::End(end));
}

struct SampleReader<'a> {
    /// The long texts of events, by their hashes.
    attachments: HashMap<&'a str, Json<'a>>,
    has_called: bool,
    /// Whether the latest reply was empty.
    was_empty: bool,
}

impl<'a> SampleReader<'a> {
    fn resolve(&self, value: Json<'a>) -> Json<'a> {
        let attached = value.word().strip_prefix("attachment://").and_then(|hash| self.attachments.get(hash));
        attached.copied().unwrap_or(value)
    }

    /// Returns the text, still escaped, of a string or of the text blocks in a list.
    fn text(&self, content: Json<'a>) -> Cow<'a, str> {
        let blocks = content.objects();
        if blocks.is_empty() {
            return self.resolve(content).word().into();
        }
        blocks.iter().map(|block| self.resolve(block.get("text")).word()).collect::<String>().into()
    }

    fn model(&mut self, event: &JsonObject<'a>, sink: &mut dyn EventSink) {
        sink.emit(Event::Time(event.get("completed").time()));
        if event.get("error").is_some() || event.get("pending").is_true() {
            let error = self.resolve(event.get("error")).text();
            // A limit or a signal cancels the request that is open.
            if !error.is_empty() && !error.to_lowercase().contains("cancelled") {
                sink.emit(Event::Error(Severity::Retry, &error));
            }
            return;
        }
        let output = event.get("output").object();
        sink.emit(Event::ModelCall);
        if let Some(time) = output.get("time").number().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
            sink.emit(Event::ModelTime(time));
        }
        let choice = output.get("choices").objects().into_iter().next().unwrap_or_default();
        let message = choice.get("message").object();
        let text = self.text(message.get("content"));
        let text = Escaped(&text).text();
        let reason = choice.get("stop_reason").word();
        if reason == "model_length" {
            // The provider's error stands in for the reply.
            return sink.emit(Event::Fault { id: CheckId::MODEL_CONTEXT, evidence: &text });
        }
        sink.emit(Event::Reply(&text));
        let calls = message.get("tool_calls").objects();
        calls.iter().for_each(|call| self.call(call, sink));
        self.has_called |= !calls.is_empty();

        let is_empty = calls.is_empty() && text.trim().is_empty();
        let was_empty = std::mem::replace(&mut self.was_empty, is_empty);
        let written = || output.get("usage").get("output_tokens").count();
        match reason {
            "max_tokens" => sink.emit(Event::Truncated(&format!("the reply was cut off at {} tokens", written()))),
            // That is the model's own answer.
            "content_filter" => sink.emit(Event::Progress),
            _ if !is_empty => {}
            // A model that has done its work sometimes has nothing to add, and spends a token or two on that.
            _ if self.has_called && !was_empty && written() > 0 => {
                sink.emit(Event::Doubt { id: CheckId::RUN_SILENT_TURN, evidence: EMPTY })
            }
            _ => sink.emit(Event::Fault { id: CheckId::RUN_SILENT_TURN, evidence: EMPTY }),
        }
    }

    fn call(&self, call: &JsonObject<'a>, sink: &mut dyn EventSink) {
        let (id, tool) = (call.get("id").word(), call.get("function").word());
        let input = call.get("arguments");
        let arguments = input.object();
        let command = self.resolve(arguments.get("command").or(arguments.get("cmd")));
        let kind = match tool {
            "bash" if command.is_some() => return sink.emit(Event::Command { id, tool, line: &command.text() }),
            "python" => CallKind::Command,
            "text_editor" if command.word() != "view" => CallKind::Edit,
            // It both types and polls.
            "bash_session" => CallKind::Wait,
            _ => CallKind::Other,
        };
        sink.emit(Event::Call { id, tool, kind, input: input.raw() });
    }

    fn tool(&self, event: &JsonObject<'a>, sink: &mut dyn EventSink) {
        let id = event.get("id").word();
        if event.get("pending").is_true() {
            return;
        }
        sink.emit(Event::Time(event.get("completed").time()));
        let error = event.get("error").object();
        let message = self.resolve(error.get("message"));
        match error.get("type").word() {
            // A command's result has no exit status.
            "" if !event.get("failed").is_true() => {
                return sink.emit(Event::Returned { id, output: Escaped(&self.text(event.get("result"))) });
            }
            "approval" => sink.emit(Event::Denied { id, tool: event.get("function").word() }),
            "sandbox_unavailable" => {
                sink.emit(Event::Suspect { id: CheckId::AGENT_SANDBOX, evidence: &message.text() })
            }
            _ => {}
        }
        sink.emit(Event::Result { id, failed: true, output: Escaped(message.word()) });
    }
}
