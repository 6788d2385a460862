//! The four HTTP APIs through which agents call a model: how to read their requests and replies, streamed or not, and
//! a server that speaks them.
//!
//! This module uses nothing else of the crate, so that the tests can include its source.

mod chat;
mod gemini;
mod limits;
mod messages;
mod reply;
mod request;
mod responses;
pub mod server;
mod summary;

pub use limits::{RateLimits, requested_wait, retry_after, subscription_use, time_to_reset};
pub use reply::{BYTES_PER_TOKEN, ModelCall, ModelReply};
pub use request::{Api, ModelRequest, ToolChoice, ToolDefinition, ToolKind};
pub use summary::{ReplySummary, ReportedUsage};
