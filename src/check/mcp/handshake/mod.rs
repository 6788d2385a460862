//! A real MCP handshake, with a server started or reached as its agent would. No tool is called.

mod remote;
mod start;
mod stdio;

use std::{
    sync::{PoisonError, RwLock},
    time::{Duration, Instant},
};

use serde::Deserialize;
use serde_json::{Value, json};

use start::Start;

use super::fetch::Fetch;
use crate::{
    Result,
    agent::{Server, Tool, Transport},
    bail,
    check::{Cache, Context, settings},
    text::{self},
};

pub const MOST_SERVERS: usize = 1000;
const MOST_TOOLS: usize = 100_000;
/// A server gets this long even where its agent gives it less, to tell a slow one from a dead one.
const LEAST_WAIT: Duration = Duration::from_secs(5);

pub struct Handshake {
    /// From its start until its tools were listed.
    pub took: Duration,
    /// How much of that time it waited for a free core.
    pub queued: Duration,
    pub tools: Vec<Tool>,
    pub noise: Option<Noise>,
}

impl Handshake {
    /// How long it would have taken without the other work on the machine, of which the checks are a part.
    /// A short wait may overlap with others, so it is taken off only where it is much of the whole.
    pub fn own_time(&self) -> Duration {
        if self.queued * 3 > self.took { self.took.saturating_sub(self.queued) } else { self.took }
    }
}

/// A line on its standard output that was not JSON-RPC.
#[derive(Clone)]
pub struct Noise {
    pub line: String,
    /// It came between two replies.
    pub late: bool,
}

/// Why there was no handshake.
pub enum Trouble {
    /// A sentence that says why it was not tried to the end.
    Skipped(String),
    /// It did not answer this method within this time, and these were its last words.
    Silent(&'static str, Duration, String),
    /// Nothing answered at its address.
    Unreached(String),
    Broken(String),
}

/// What came of trying a server.
pub struct Attempt {
    pub result: Result<Handshake, Trouble>,
    /// It was started in an empty repository, in place of the workspace.
    pub in_scratch: bool,
}

/// Made once for all the checks.
pub fn of(cx: &Context, server: &'static Server) -> Result<&'static Attempt> {
    static ATTEMPTS: Cache<Result<Attempt>, String> = Cache::new();
    if cx.agent(server.agent).servers().len() > MOST_SERVERS {
        bail!("{} has more than the limit of {MOST_SERVERS} servers, so none was tried", server.agent);
    }
    let patience = cx.profile.setting(&settings::mcp_starts::PATIENCE)?.0;
    let wait = server.start_timeout.value.max(LEAST_WAIT).min(patience);
    let skipped = |why: &str| Err(Trouble::Skipped(why.into()));
    let attempt = || {
        let fetch = if cx.terms.offline { Fetch::of(server) } else { None };
        let result = match (&server.transport, fetch) {
            _ if !server.trusted => {
                skipped("It is this folder's own, so it is tried only once run.workspace names the folder.")
            }
            (_, Some(Fetch { command, can_stay_offline: false, .. })) => {
                skipped(&format!("{command} may download it as it starts, and this is --offline."))
            }
            (Transport::Stdio { .. }, _) => return start(cx, server, wait),
            _ if cx.terms.offline => skipped("It is reached over the network, and this is --offline."),
            (Transport::Http { url, .. }, _) if url.starts_with("ws") => {
                skipped("Servers on a WebSocket are not tried.")
            }
            (Transport::Http { url, headers } | Transport::Sse { url, headers }, _) => {
                remote::greet(cx.agent(server.agent), server, url, headers, wait)
            }
        };
        Ok(Attempt { result, in_scratch: false })
    };
    cx.try_cached(&ATTEMPTS, server.subject(), attempt)
}

fn start(cx: &Context, server: &'static Server, wait: Duration) -> Result<Attempt> {
    static TURNS: Cache<RwLock<()>, String> = Cache::new();
    let start = Start::of(cx, server)?;
    // Two agents often share a server, and it may hold a port or a lock: after a death, each tries it alone.
    let twins: Vec<_> = cx.servers().filter(|(_, other)| other.transport == server.transport).collect();
    let turns = cx.cached(&TURNS, twins.first().map_or(server, |(_, first)| first).subject(), RwLock::default);
    let alone = || {
        let _alone = turns.write().unwrap_or_else(PoisonError::into_inner);
        stdio::greet(&start, wait)
    };
    let together = turns.read().unwrap_or_else(PoisonError::into_inner);
    let first = stdio::greet(&start, wait);
    drop(together);
    let result = match first {
        Err(_) if cx.terms.offline && has_runner(server, &start) => {
            Err(Trouble::Skipped("It does not start from its runner's cache, and this is --offline.".into()))
        }
        Err(_) if start.misses_files => Err(Trouble::Skipped(
            "It needs this folder's files, so it is tried with them only once run.workspace names the folder.".into(),
        )),
        Err(Trouble::Broken(_)) if twins.len() > 1 => alone(),
        // One timing that just misses may be another program's burst.
        Ok(first) if just_misses(server, &first) => match alone() {
            Ok(second) if second.took < first.took => Ok(second),
            _ => Ok(first),
        },
        first => first,
    };
    Ok(Attempt { result, in_scratch: start.scratch.is_some() })
}

/// A runner that is not installed is a fault with or without the network.
fn has_runner(server: &Server, start: &Start) -> bool {
    Fetch::of(server).is_some_and(|fetch| start.env.which(&fetch.command, &start.folder).is_some())
}

fn just_misses(server: &Server, handshake: &Handshake) -> bool {
    let grace = server.grace.as_ref().map(|grace| grace.value);
    grace.is_some_and(|grace| (grace..grace * 3).contains(&handshake.took) && handshake.took < LEAST_WAIT)
}

/// A way to exchange messages. `method` is the request that is being waited on.
trait Channel {
    fn send(&mut self, message: &Value, method: &'static str) -> Result<(), Trouble>;

    fn receive(&mut self, method: &'static str) -> Result<Value, Trouble>;

    /// Told what the server answered to `initialize`.
    fn agreed(&mut self, hello: &Value);
}

fn converse(channel: &mut impl Channel, started: Instant) -> Result<Handshake, Trouble> {
    let client = json!({"name": "preflight", "version": env!("CARGO_PKG_VERSION")});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    let hello = ask(channel, 1, "initialize", hello)?;
    channel.agreed(&hello);
    channel.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}), "initialize")?;
    let (mut tools, mut id) = (Vec::new(), 1);
    let mut page = Some(json!({})).filter(|_| hello["capabilities"].get("tools").is_some());
    while let Some(params) = page.take() {
        id += 1;
        let listed = ask(channel, id, "tools/list", params)?;
        let more = Vec::<Tool>::deserialize(&listed["tools"]);
        tools.extend(
            more.map_err(|error| Trouble::Broken(format!("it sent a list of tools that is not one: {error}")))?,
        );
        if tools.len() > MOST_TOOLS {
            return Err(Trouble::Broken(format!("it lists more than {MOST_TOOLS} tools")));
        }
        let cursor = listed["nextCursor"].as_str().filter(|cursor| !cursor.is_empty());
        page = cursor.map(|cursor| json!({"cursor": cursor}));
    }
    Ok(Handshake { took: started.elapsed(), queued: Duration::ZERO, tools, noise: None })
}

fn ask(channel: &mut impl Channel, id: u64, method: &'static str, params: Value) -> Result<Value, Trouble> {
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
                    error => Err(Trouble::Broken(format!("it refused `{method}`: {}", words(&error)))),
                };
            }
            _ => {}
        }
    }
}

/// `None` for what is not a JSON-RPC message.
fn message_in(bytes: &[u8]) -> Option<Value> {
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
