//! What `gemini -o stream-json` prints. Only its usage is read.

use crate::trace::{Event, EventSink, FormatKind, JsonObject, Tokens, TraceFormat, TraceReader, Usage};

static STREAM: TraceFormat =
    TraceFormat { id: "gemini-stream", title: "gemini stream-json", blind_spot: None, kind: FormatKind::Output(None) };

pub struct GeminiReader;

impl TraceReader for GeminiReader {
    fn body_key(&self) -> &'static str {
        "stats"
    }

    fn read(&mut self, record: &JsonObject, stats: &JsonObject, sink: &mut dyn EventSink) {
        if record.get("type").word() != "result" || record.get("usage").is_some() {
            return;
        }
        // The total includes the cached tokens and the thoughts. A result counts one process, even a resumed one.
        let Some(total) = stats.get("total_tokens").number::<u64>() else { return };
        let input = stats.get("input_tokens").count().min(total);
        let tokens = Tokens { input, cached: stats.get("cached").count(), output: total - input };
        // The result names no session, but its time tells it from any other.
        let session = &format!("gemini {} {total}", record.get("timestamp").word());
        sink.emit(Event::Usage(Usage::Turn { session, tokens, total: None }));
    }

    fn format(&self) -> &'static TraceFormat {
        &STREAM
    }
}
