//! codex's two formats: what `codex exec --json` prints, and the rollout in its home.

mod exec;
mod item;
mod rollout;
mod script;

pub use exec::ExecReader;

use crate::trace::{JsonObject, TraceReader, TraceSource};

pub static SOURCE: TraceSource = TraceSource {
    name: "codex",
    command: Some("codex exec --json"),
    recognise,
    // 0.177 prints this as it starts.
    sandbox_notice: Some("immediately rejects approval requests"),
    root_refusal: None,
};

fn recognise(record: &JsonObject) -> Option<Box<dyn TraceReader>> {
    match record.get("type").word() {
        "thread.started" | "turn.started" | "turn.completed" | "turn.failed" | "item.started" | "item.completed" => {
            Some(Box::new(ExecReader))
        }
        "session_meta" | "turn_context" | "response_item" | "event_msg" if record.get("payload").is_some() => {
            Some(Box::new(rollout::RolloutReader::default()))
        }
        _ => None,
    }
}
