//! The four HTTP APIs through which agents call a model, and a server that speaks them, streamed or not.
//!
//! This module uses nothing else of the crate, so that the tests can include its source.

mod chat;
mod gemini;
mod messages;
mod reply;
mod request;
mod responses;
pub mod server;

pub use reply::{BYTES_PER_TOKEN, ModelCall, ModelReply};
pub use request::{Api, ModelRequest, ToolChoice, ToolDefinition, ToolKind};
