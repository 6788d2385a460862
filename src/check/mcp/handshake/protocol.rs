//! The client's side of MCP, as far as the list of tools, over any transport.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::replies;
use crate::{
    agent::{Dialect, Tool},
    host::process::Invocation,
    text,
};

const MAX_TOOLS: usize = 100_000;
/// A server that declares no tools need not answer a request for them.
const UNDECLARED_WAIT: Duration = Duration::from_secs(1);
/// The version that has no `initialize`, and names itself in the `_meta` of each request.
pub const STATELESS: &str = "2026-07-28";
pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";

#[derive(Default)]
pub struct Handshake {
    /// The time from its start until its tools were listed.
    pub took: Duration,
    /// How much of that time it waited for a free core.
    pub queued: Duration,
    /// The tools that its agent gets.
    pub tools: Vec<Tool>,
    pub unasked: Option<UnaskedTools>,
    pub noise: Option<StrayOutput>,
    /// Those of a program, once it had listed its tools.
    pub processes: Vec<Invocation>,
}

impl Handshake {
    /// How long it would have taken without the other work on the machine, of which the checks are a part.
    /// A short wait may overlap with others, so it is taken off only where it is much of the whole.
    pub fn own_time(&self) -> Duration {
        if self.queued * 3 > self.took { self.took.saturating_sub(self.queued) } else { self.took }
    }
}

/// Tools that a server has, and that its agent never asks for.
pub struct UnaskedTools {
    pub count: usize,
    /// Completes "…, since".
    pub reason: &'static str,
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
    /// It answered a request with an error.
    Refused(String),
    Failed(String),
}

/// A way to exchange messages. `method` is the request that is being waited on.
pub trait McpChannel {
    fn send(&mut self, message: &Value, method: &'static str) -> Result<(), HandshakeError>;

    fn receive(&mut self, method: &'static str) -> Result<Value, HandshakeError>;

    /// Gives up this long from now, if that is sooner than it would.
    fn shorten_wait(&mut self, wait: Duration);

    /// Called with what the server answered to `initialize`.
    fn initialized(&mut self, _hello: &Value) {}
}

/// Greets the server in a version that it speaks, and lists its tools.
///
/// An agent that speaks both kinds of version asks for the stateless one first, and starts the server again if that
/// ends it. The other order gets the same tools with one start.
pub fn perform(channel: &mut impl McpChannel, dialect: Dialect, started: Instant) -> Result<Handshake, HandshakeError> {
    let client = json!({"name": "preflight", "version": env!("CARGO_PKG_VERSION")});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    let (greeting, params) = match ask(channel, 1, "initialize", hello) {
        Ok(greeting) => {
            accept("initialize", replies::in_greeting(&greeting, dialect))?;
            channel.initialized(&greeting);
            channel.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}), "initialize")?;
            (greeting, json!({}))
        }
        Err(refusal @ HandshakeError::Refused(_)) => {
            let params = json!({"_meta": {
                VERSION_KEY: STATELESS,
                "io.modelcontextprotocol/clientInfo": client,
                "io.modelcontextprotocol/clientCapabilities": {},
            }});
            (discover(channel, dialect, &params).unwrap_or(Err(refusal))?, params)
        }
        Err(error) => return Err(error),
    };
    let greeted = started.elapsed();
    let is_declared = greeting["capabilities"]["tools"].is_object();
    if !is_declared {
        channel.shorten_wait(UNDECLARED_WAIT);
    }
    let mut handshake = match list_tools(channel, dialect, params) {
        Err(_) if !is_declared => Handshake::default(),
        listed => listed?,
    };
    if !is_declared && dialect.checks_greeting && !handshake.tools.is_empty() {
        let count = std::mem::take(&mut handshake.tools).len();
        handshake.unasked = Some(UnaskedTools { count, reason: "it does not declare the capability `tools`" });
    }
    Ok(Handshake { took: if is_declared { started.elapsed() } else { greeted }, ..handshake })
}

/// `None` if the server does not speak the stateless version either.
fn discover(channel: &mut impl McpChannel, dialect: Dialect, params: &Value) -> Option<Result<Value, HandshakeError>> {
    let greeting = ask(channel, 2, "server/discover", params.clone()).ok()?;
    greeting["supportedVersions"].as_array()?.iter().find(|version| *version == STATELESS)?;
    if !dialect.is_stateless {
        let message = format!("it speaks only MCP {STATELESS}, which this agent does not speak to it");
        return Some(Err(HandshakeError::Failed(message)));
    }
    Some(accept("server/discover", replies::in_discovery(&greeting, dialect)).map(|()| greeting))
}

/// Asks for every page of tools, each time with `params`.
fn list_tools(channel: &mut impl McpChannel, dialect: Dialect, mut params: Value) -> Result<Handshake, HandshakeError> {
    let mut tools = Vec::new();
    let mut on_first_page = None;
    for id in 3.. {
        let mut page = ask(channel, id, "tools/list", params.clone())?;
        accept("tools/list", replies::in_page(&page, dialect))?;

        let entries = page.get_mut("tools").and_then(Value::as_array_mut);
        let more = entries.and_then(|entries| entries.drain(..).map(Tool::new).collect::<Option<Vec<_>>>());
        tools.extend(more.ok_or_else(|| HandshakeError::Failed("it sent a list of tools that is not one".into()))?);
        if tools.len() > MAX_TOOLS {
            return Err(HandshakeError::Failed(format!("it lists more than {MAX_TOOLS} tools")));
        }
        on_first_page.get_or_insert(tools.len());
        let Some(cursor) = page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) else { break };
        params["cursor"] = cursor.into();
    }
    let asked = on_first_page.filter(|_| !dialect.follows_cursor).unwrap_or(tools.len());
    let count = tools.split_off(asked).len();
    let unasked = (count > 0).then_some(UnaskedTools { count, reason: "only the first page of the list is asked for" });
    Ok(Handshake { tools, unasked, ..Handshake::default() })
}

fn accept(method: &str, flaw: Option<String>) -> Result<(), HandshakeError> {
    flaw.map_or(Ok(()), |flaw| Err(HandshakeError::Failed(format!("its answer to `{method}` {flaw}"))))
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
                    error => Err(HandshakeError::Refused(format!("it refused `{method}`: {}", words(&error)))),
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
            assert_eq!(Handshake { took, queued, ..Handshake::default() }.own_time(), own);
        }
    }
}
