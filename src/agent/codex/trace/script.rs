//! Code mode, in which codex's newer models call their tools from a script. Most calls are recorded as items of their
//! own; this follows what only the script's output shows.

use std::collections::HashMap;

use super::item::has_failed;
use crate::trace::{CallKind, Escaped, Event, EventSink, Json, JsonObject};

#[derive(Default)]
pub struct Scripts {
    /// A slow script hands control back to the model. Its call stays open, by cell id.
    running: HashMap<String, String>,
    /// The `wait` call in flight, and the cell that it asks about.
    waiting: Option<(String, String)>,
    /// The latest script, and how many of its commands were recorded as failed.
    source: String,
    failures: usize,
}

impl Scripts {
    pub fn start(&mut self, source: &str) -> CallKind {
        source.clone_into(&mut self.source);
        self.failures = 0;
        if source.contains("tools.mcp__") { CallKind::Mcp } else { CallKind::Other }
    }

    pub fn wait(&mut self, id: &str, cell: Json) -> CallKind {
        self.waiting = Some((id.into(), cell.raw().trim_matches('"').into()));
        CallKind::Wait
    }

    pub fn item(&mut self, item: &JsonObject) {
        self.failures += usize::from(has_failed(item));
    }

    /// Reads the output of the call `id`, and says whether that call is over.
    pub fn output(&mut self, id: &str, output: Json, escaped: &str, sink: &mut dyn EventSink) -> bool {
        let cell = self.waiting.take_if(|(call, _)| call == id).map(|(_, cell)| cell);
        if let Some(rest) = escaped.strip_prefix("Script running with cell ID ") {
            if cell.is_none() {
                self.running.insert(rest.split('\\').next().unwrap_or_default().into(), id.into());
            }
            return cell.is_some();
        }
        if let Some(script) = cell.and_then(|cell| self.running.remove(&cell)) {
            sink.emit(Event::Result { id: &script, failed: false, output: Escaped::default() });
        }
        if escaped.starts_with("Script failed") {
            // codex records no call of a tool that it does not have, but the script's error names it.
            sink.emit(Event::MissingTool(&output.items().pop().unwrap_or_default().text()));
        }
        if escaped.starts_with("Script ") {
            for block in output.items() {
                self.denied_command(&block.text(), sink);
            }
        }
        true
    }

    /// A command that the sandbox denies gets no item (0.177), so it shows only as a failure that no item records.
    fn denied_command(&mut self, printed: &str, sink: &mut dyn EventSink) {
        let Some(result) = JsonObject::parse(printed).filter(has_failed) else { return };
        if let Some(fewer) = self.failures.checked_sub(1) {
            self.failures = fewer;
            return;
        }
        sink.emit(Event::Call { id: "", tool: "shell", kind: CallKind::Command, input: &self.source });
        sink.emit(Event::Result { id: "", failed: true, output: Escaped(result.get("output").word()) });
    }
}
