//! What `codex exec --json` prints. It has no times, no prompts and no count of requests.

use std::time::Duration;

use super::{item, rollout::ROLLOUTS};
use crate::trace::{
    Event, EventSink, FormatKind, JsonObject, Severity, Tokens, TraceFormat, TraceReader, TurnEnd, Usage,
};

static EXEC: TraceFormat = TraceFormat {
    id: "codex-exec",
    title: "codex exec --json",
    blind_spot: Some("an optional MCP server that did not start, or some denied commands"),
    kind: FormatKind::Output(Some(&ROLLOUTS)),
};

pub struct ExecReader;

impl TraceReader for ExecReader {
    fn body_key(&self) -> &'static str {
        "item"
    }

    fn read(&mut self, record: &JsonObject, item: &JsonObject, sink: &mut dyn EventSink) {
        match (record.get("type").word(), item.get("type").word()) {
            ("thread.started", _) => {
                let session = record.get("thread_id").word();
                sink.emit(Event::Session(session));
                sink.emit(Event::Usage(Usage::RunStarted { session }));
            }
            ("turn.started", _) => {
                sink.emit(Event::MayHideDenials);
                sink.emit(Event::Usage(Usage::TurnStarted));
                sink.emit(Event::Prompt(""));
            }
            ("item.completed", "agent_message" | "assistant_message") => {
                sink.emit(Event::Reply(&item.get("text").text()))
            }
            ("item.completed", "error") => sink.emit(Event::Error(Severity::Warning, &item.get("message").text())),
            ("item.completed", "reasoning" | "todo_list" | "web_search") => sink.emit(Event::Progress),
            ("item.started", _) => item::start(item, sink),
            ("item.completed", _) => item::complete(item, sink),
            ("error", _) => {
                let message = record.get("message").text();
                // codex is about to try again, so a refusal that names no time may well be over already.
                if is_rate_limit(&message)
                    && let Some(delay) = retry_delay(&message)
                {
                    sink.emit(Event::RateLimited(Some(delay)));
                }
                sink.emit(Event::Error(Severity::Retry, &message));
            }
            ("turn.failed", _) => {
                let message = record.get("error").text();
                if is_rate_limit(&message) {
                    sink.emit(Event::RateLimited(retry_delay(&message)));
                }
                sink.emit(Event::Usage(Usage::RunEnded { total: None }));
                sink.emit(Event::Error(Severity::Fatal, &message));
                sink.emit(Event::End(TurnEnd::Failed));
            }
            ("turn.completed", _) => {
                // This is a running total for the thread, also when it is resumed.
                sink.emit(Event::Usage(Usage::RunEnded { total: Tokens::of(record.get("usage")) }));
                sink.emit(Event::End(TurnEnd::Completed));
            }
            _ => {}
        }
    }

    fn format(&self) -> &'static TraceFormat {
        &EXEC
    }
}

/// OpenAI also refuses inside the stream, with no status: "Rate limit reached for … Please try again in 14.036s. …".
fn is_rate_limit(message: &str) -> bool {
    let message = message.to_ascii_lowercase();
    message.contains("429 too many requests") || message.contains("rate limit")
}

fn retry_delay(message: &str) -> Option<Duration> {
    let message = message.to_ascii_lowercase();
    let rest = message.split_once("try again in ")?.1.split([')', ';']).next()?;
    humantime::parse_duration(rest.split(". ").next()?.trim_end_matches('.')).ok()
}
