//! What `codex exec --json` prints. It has no times, no prompts and no count of requests.

use std::time::Duration;

use jiff::{ZonedDateTime, civil};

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
    ["429 too many requests", "rate limit", "usage limit"].iter().any(|words| message.contains(words))
}

fn retry_delay(message: &str) -> Option<Duration> {
    let message = message.to_ascii_lowercase();
    if let Some((_, time)) = message.split_once("try again at ") {
        return until(time.trim_end_matches(['.', '"', '}']), &ZonedDateTime::now());
    }
    let rest = message.split_once("try again in ")?.1.split([')', ';']).next()?;
    humantime::parse_duration(rest.split(". ").next()?.trim_end_matches('.')).ok()
}

/// Returns how long it is until a subscription's limit resets. codex 0.177 gives the local time as `2:03 am`, or on
/// another day as `jan 6th, 2027 12:58 pm`.
fn until(time: &str, now: &ZonedDateTime) -> Option<Duration> {
    let reset = match time.split_once(", ") {
        Some((day, rest)) => {
            let day = day.trim_end_matches(char::is_alphabetic);
            civil::DateTime::strptime("%b %d %Y %I:%M %p", format!("{day} {rest}")).ok()?
        }
        None => now.date().to_datetime(civil::Time::strptime("%I:%M %p", time).ok()?),
    };
    // It leaves the seconds out.
    let reset =
        reset.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp().checked_add(Duration::from_secs(60)).ok()?;
    reset.duration_since(now.timestamp()).try_into().ok()
}

#[test]
fn a_reset_is_a_local_time() {
    let now = "2027-01-03T13:00:00+05:00[+05:00]".parse().unwrap();
    for (time, minutes) in
        [("2:03 pm", Some(64)), ("jan 4th, 2027 12:58 am", Some(719)), ("9:00 am", None), ("noon", None)]
    {
        assert_eq!(until(time, &now), minutes.map(Duration::from_mins), "{time}");
    }
}
