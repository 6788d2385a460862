//! One model of a trace, whoever wrote it. [`input`] cuts a file into records, and a [`TraceReader`] turns them into
//! [`Event`]s for `diagnose` or `quota run`. The readers are in the directories of the agents and harnesses.

mod cost;
mod event;
mod format;
mod indented;
pub mod input;
mod json;
mod tokens;
pub mod torn;
mod transcripts;

pub use cost::CostSum;
pub use event::{CallKind, Event, EventSink, Request, ServerState, Severity, TurnEnd, Usage, mcp_tool, with_codes};
pub use format::{FormatKind, LogNotice, TraceFormat, TraceReader, TraceSource};
pub use indented::IndentedObjects;
pub use json::{Escaped, Json, JsonObject, lossy};
pub use tokens::{Tokens, is_zero};
pub use transcripts::Transcripts;
