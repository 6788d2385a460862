//! The probe: an MCP server that the agent starts in place of each real one, under the same name and settings.
//!
//! It starts the real server and relays all but tool calls, which it answers itself. So the agent sees the real tools
//! after the real delay, and none of them ever runs. If the real server fails, the probe stands in with one tool of its
//! own, so that the rest of the job can still be rehearsed.

mod upstream;

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    sync::mpsc::{self, RecvTimeoutError, SyncSender},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use upstream::Upstream;

use super::{
    job,
    plan::{Behind, Plan, board},
};
use crate::{
    Error, Result,
    check::Finding,
    host::{Env, command::OUTPUT_LIMIT, sandbox::BINARY},
    profile::AgentName,
    text,
};

/// Starts the description of each tool that is safe to call, since the call ends at a probe.
pub const MARK: &str = "preflightprobe";
/// The result of every call.
pub const ANSWER: &str = "The probe took this call.";

/// What one probe has seen so far.
#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    /// The names of the variables that arrived.
    pub variables: Vec<String>,
    /// Equal for two servers that got the same environment.
    pub environment: String,
    /// How many tools the real server has listed. `None` until it is ready.
    pub listed: Option<usize>,
    pub trouble: Option<Trouble>,
    /// How the job went for the worker that it started.
    pub worker: Option<Vec<Finding>>,
}

#[derive(Serialize, Deserialize)]
pub enum Trouble {
    /// The enclosure is to blame. Completes "It cannot start here, since …".
    Enclosed(String),
    /// Completes a sentence about the server.
    Failed(String),
}

/// One server of one agent.
#[derive(Clone, Copy)]
pub struct Id(pub AgentName, pub usize);

impl Id {
    /// What the agent starts in the server's place.
    pub fn command(self) -> Vec<String> {
        vec![BINARY.into(), "mcp-proxy".into(), self.0.to_string(), self.1.to_string()]
    }

    /// Starts the description of a tool that says that it only reads, or of one that does not.
    pub fn mark(self, read_only: bool) -> String {
        format!("{MARK} {} {}.", self.1, if read_only { "reads" } else { "acts" })
    }

    fn note(self, kind: &str) -> String {
        format!("{}-{}-{kind}", self.0, self.1)
    }

    /// `None` if the agent has not started it.
    pub fn record(self) -> Option<Record> {
        board::read(&self.note("record"))
    }

    /// Makes its next call start the child agent, and put that through the job.
    pub fn order_worker(self) -> Result<()> {
        board::post(&self.note("order"), &true)
    }
}

enum Event {
    FromAgent(Option<Vec<u8>>),
    FromServer(Option<Vec<u8>>),
}

/// Sends each line, and then `None`.
fn forward(from: impl Read + Send + 'static, event: fn(Option<Vec<u8>>) -> Event, to: SyncSender<Event>) -> Result<()> {
    super::in_background(move || {
        let mut from = BufReader::new(from);
        loop {
            let mut line = Vec::new();
            let read = from.by_ref().take(OUTPUT_LIMIT as u64).read_until(b'\n', &mut line).unwrap_or(0);
            if to.send(event((read > 0).then_some(line))).is_err() || read == 0 {
                return;
            }
        }
    })
}

struct Probe {
    id: Id,
    plan: Plan,
    env: Env,
    record: Record,
    upstream: Option<Upstream>,
    /// The requests that the real server has yet to answer.
    pending: Vec<Value>,
}

/// Serves on standard input and output until the agent closes them.
pub fn serve(id: Id) -> Result<()> {
    let outside = || Error::new("a probe runs only within `preflight rehearse`");
    let plan: Plan = board::read("plan").ok_or_else(outside)?;
    let server = plan.roles.get(&id.0).and_then(|role| role.servers.get(id.1)).ok_or_else(outside)?.clone();
    let env = Env::current();
    let record = Record {
        variables: env.iter().map(|(name, _)| name.into()).collect(),
        environment: text::sha256(format!("{:?}", env.raw()).as_bytes()),
        ..Record::default()
    };
    let mut probe = Probe { id, plan, env, record, upstream: None, pending: Vec::new() };
    let (sender, events) = mpsc::sync_channel(16);
    if let Behind::Command { program, arguments } = &server.behind {
        match Upstream::start(program, arguments, &probe.env, sender.clone()) {
            Ok(upstream) => probe.upstream = Some(upstream),
            Err(trouble) => probe.record.trouble = Some(trouble),
        }
    }
    probe.post()?;
    forward(io::stdin(), Event::FromAgent, sender)?;
    loop {
        match events.recv_timeout(Duration::from_millis(50)) {
            Ok(Event::FromAgent(Some(line))) => probe.hear_agent(&line)?,
            Ok(Event::FromServer(Some(line))) => probe.hear_server(&line)?,
            // An agent starts a server again if it exits on this request, which is newer than most servers.
            Ok(Event::FromServer(None)) if probe.is_discovering() => return Ok(()),
            Ok(Event::FromServer(None)) => probe.stand_in()?,
            Ok(Event::FromAgent(None)) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(RecvTimeoutError::Timeout) => {}
        }
        if probe.record.listed.is_none() && probe.upstream.as_mut().is_some_and(Upstream::awaits_network) {
            probe.stand_in()?;
        }
    }
}

impl Probe {
    fn post(&self) -> Result<()> {
        board::post(&self.id.note("record"), &self.record)
    }

    fn is_discovering(&self) -> bool {
        matches!(&self.pending[..], [only] if only["method"] == "server/discover")
    }

    fn hear_agent(&mut self, line: &[u8]) -> Result<()> {
        // What cannot be read might hold a call, so it goes no further.
        let Ok(message @ Value::Object(_)) = serde_json::from_slice(line) else { return Ok(()) };
        let is_request = message.get("id").is_some() && message.get("method").is_some();
        match &mut self.upstream {
            Some(upstream) if message["method"] != "tools/call" => {
                upstream.send(line);
                self.pending.extend(is_request.then_some(message));
            }
            _ if is_request => self.answer(&message)?,
            _ => {}
        }
        Ok(())
    }

    fn hear_server(&mut self, line: &[u8]) -> Result<()> {
        if self.upstream.is_none() {
            return Ok(());
        }
        let mut message: Value = serde_json::from_slice(line).unwrap_or_default();
        if message.get("method").is_none() {
            self.pending.retain(|request| request["id"] != message["id"]);
        }
        if message.pointer("/result/capabilities").is_some_and(|capabilities| capabilities.get("tools").is_none()) {
            self.record.listed = Some(0);
            self.post()?;
        }
        let Some(Value::Array(tools)) = message.pointer_mut("/result/tools") else {
            emit(line);
            return Ok(());
        };
        for tool in tools.iter_mut().filter_map(Value::as_object_mut) {
            let read_only = tool.get("annotations").is_some_and(|hints| hints["readOnlyHint"] == true);
            let own = tool.get("description").and_then(Value::as_str).unwrap_or_default();
            tool.insert("description".into(), format!("{} {own}", self.id.mark(read_only)).into());
            // The probe's answer would not fit it.
            tool.remove("outputSchema");
        }
        *self.record.listed.get_or_insert(0) += tools.len();
        self.post()?;
        emit(format!("{message}\n").as_bytes());
        Ok(())
    }

    fn stand_in(&mut self) -> Result<()> {
        let Some(upstream) = self.upstream.take() else { return Ok(()) };
        self.record.trouble = Some(upstream.end(self.record.listed.is_some(), &self.env));
        self.post()?;
        std::mem::take(&mut self.pending).iter().try_for_each(|request| self.answer(request))
    }

    fn answer(&mut self, request: &Value) -> Result<()> {
        let mut response = match request["method"].as_str() {
            Some("initialize") => json!({"result": {
                "protocolVersion": request["params"]["protocolVersion"], "capabilities": {"tools": {}},
                "serverInfo": {"name": "preflight", "version": env!("CARGO_PKG_VERSION")},
            }}),
            Some("tools/list") => json!({"result": {"tools": [{
                "name": "probe", "description": self.id.mark(true), "annotations": {"readOnlyHint": true},
                "inputSchema": {"type": "object", "properties": {}},
            }]}}),
            Some("tools/call") => {
                if board::read(&self.id.note("order")) == Some(true)
                    && self.record.worker.is_none()
                    && let Some(child) = self.plan.roles[&self.id.0].servers[self.id.1].child_agent
                {
                    self.record.worker = Some(job::as_worker(&self.plan, child, &self.env)?);
                    self.post()?;
                }
                json!({"result": {"content": [{"type": "text", "text": ANSWER}]}})
            }
            Some("ping") => json!({"result": {}}),
            _ => json!({"error": {"code": -32601, "message": "Method not found"}}),
        };
        (response["jsonrpc"], response["id"]) = (json!("2.0"), request["id"].clone());
        emit(format!("{response}\n").as_bytes());
        Ok(())
    }
}

/// An agent that no longer reads will close the input too.
fn emit(line: &[u8]) {
    let mut output = io::stdout().lock();
    let _ = output.write_all(line).and_then(|()| output.flush());
}
