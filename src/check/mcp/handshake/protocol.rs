//! The client's side of MCP, as far as the list of tools, over any transport.

use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{agent::Tool, text};

const MAX_TOOLS: usize = 100_000;

pub struct Handshake {
    /// The time from its start until its tools were listed.
    pub took: Duration,
    /// How much of that time it waited for a free core.
    pub queued: Duration,
    pub tools: Vec<Tool>,
    pub noise: Option<StrayOutput>,
}

impl Handshake {
    /// How long it would have taken without the other work on the machine, of which the checks are a part.
    /// A short wait may overlap with others, so it is taken off only where it is much of the whole.
    pub fn own_time(&self) -> Duration {
        if self.queued * 3 > self.took { self.took.saturating_sub(self.queued) } else { self.took }
    }
}

/// A line on its standard output that was not JSON-RPC.
pub struct StrayOutput {
    pub line: String,
    /// It came between two replies.
    pub late: bool,
}

/// Why there was no handshake.
pub enum HandshakeError {
    /// A sentence that says why it was not tried to the end.
    Skipped(String),
    /// It did not answer this method within this time, and this was the end of its standard error.
    TimedOut(&'static str, Duration, String),
    /// Nothing answered at its address.
    Unreachable(String),
    Failed(String),
}

/// A way to exchange messages. `method` is the request that is being waited on.
pub trait McpChannel {
    fn send(&mut self, message: &Value, method: &'static str) -> Result<(), HandshakeError>;

    fn receive(&mut self, method: &'static str) -> Result<Value, HandshakeError>;

    /// Called with what the server answered to `initialize`.
    fn initialized(&mut self, _hello: &Value) {}
}

/// Sends `initialize`, and then lists every page of tools.
pub fn initialize(channel: &mut impl McpChannel, started: Instant) -> Result<Handshake, HandshakeError> {
    let client = json!({"name": "preflight", "version": env!("CARGO_PKG_VERSION")});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    let hello = ask(channel, 1, "initialize", hello)?;
    channel.initialized(&hello);
    channel.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}), "initialize")?;
    let mut tools = Vec::new();
    let mut id = 1;
    let mut page = hello["capabilities"].get("tools").map(|_| json!({}));
    while let Some(params) = page.take() {
        id += 1;
        let listed = ask(channel, id, "tools/list", params)?;
        let more = Vec::<Tool>::deserialize(&listed["tools"]);
        tools.extend(
            more.map_err(|error| HandshakeError::Failed(format!("it sent a list of tools that is not one: {error}")))?,
        );
        if tools.len() > MAX_TOOLS {
            return Err(HandshakeError::Failed(format!("it lists more than {MAX_TOOLS} tools")));
        }
        let cursor = listed["nextCursor"].as_str().filter(|cursor| !cursor.is_empty());
        page = cursor.map(|cursor| json!({"cursor": cursor}));
    }
    Ok(Handshake { took: started.elapsed(), queued: Duration::ZERO, tools, noise: None })
}

fn ask(channel: &mut impl McpChannel, id: u64, method: &'static str, params: Value) -> Result<Value, HandshakeError> {
    channel.send(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}), method)?;
    loop {
        let mut message = channel.receive(method)?;
        match (message.get("method"), message.get("id")) {
            (Some(ping), Some(id)) if ping == "ping" => {
                channel.send(&json!({"jsonrpc": "2.0", "id": id, "result": {}}), method)?
            }
            (Some(_), Some(id)) => {
                let error = json!({"code": -32601, "message": "Method not found"});
                channel.send(&json!({"jsonrpc": "2.0", "id": id, "error": error}), method)?;
            }
            (None, Some(answered)) if *answered == id => {
                let words = |error: &Value| text::excerpt(error["message"].to_string().as_bytes(), 1);
                return match message["error"].take() {
                    Value::Null => Ok(message["result"].take()),
                    error => Err(HandshakeError::Failed(format!("it refused `{method}`: {}", words(&error)))),
                };
            }
            _ => {}
        }
    }
}

/// `None` for what is not a JSON-RPC message.
pub fn parse_message(bytes: &[u8]) -> Option<Value> {
    serde_json::from_slice(bytes).ok().filter(|message: &Value| message.get("jsonrpc").is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_wait_for_a_core_is_taken_off_a_start() {
        for (took, queued, own) in [(1200, 1100, 100), (1200, 100, 1200), (1200, 0, 1200), (100, 150, 0)] {
            let [took, queued, own] = [took, queued, own].map(Duration::from_millis);
            assert_eq!(Handshake { took, queued, tools: Vec::new(), noise: None }.own_time(), own);
        }
    }
}
