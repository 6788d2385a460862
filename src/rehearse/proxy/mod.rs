//! The MCP proxy, which the agent starts in place of each real server, under the same name and settings. Users know it
//! as the probe.
//!
//! It starts the real server and relays all but tool calls, which it answers itself. So the agent sees the real tools
//! after the real delay, and none of them ever runs. If the real server fails, the proxy stands in with one tool of its
//! own, so that the rest of the job can still be rehearsed.

mod lines;
mod upstream;

use std::{
    io::{self, Write},
    sync::mpsc::{self, RecvTimeoutError},
    time::Duration,
};

use lines::{Incoming, forward};
use nix::unistd::{Pid, getpgid, getppid, setpgid};
use serde_json::{Value, json};
use upstream::Upstream;

use super::{
    job,
    mailbox::{self, CALL_RESULT, ProxyId, ProxyStatus, UpstreamFailure},
    scenario::{Backend, Scenario},
};
use crate::{Error, Result, check::mcp::VERSION_KEY, host::Env, text};

struct McpProxy {
    id: ProxyId,
    scenario: Scenario,
    env: Env,
    status: ProxyStatus,
    upstream: Option<Upstream>,
    /// The requests that the real server has yet to answer.
    pending: Vec<Value>,
    /// The agent speaks MCP 2026-07-28, and so can do without `initialize`.
    has_discovered: bool,
}

/// Serves on standard input and output until the agent closes them.
pub fn serve(id: ProxyId) -> Result<()> {
    let outside = || Error::new("a probe runs only within `preflight rehearse`");
    let scenario: Scenario = mailbox::read("scenario").ok_or_else(outside)?;
    let server = scenario.agents.get(&id.0).and_then(|setup| setup.servers.get(id.1)).ok_or_else(outside)?.clone();
    let env = Env::current();
    let status = ProxyStatus {
        variables: env.iter().map(|(name, _)| name.into()).collect(),
        env_hash: text::sha256(format!("{:?}", env.raw()).as_bytes()),
        ..ProxyStatus::default()
    };
    let mut proxy = McpProxy { id, scenario, env, status, upstream: None, pending: Vec::new(), has_discovered: false };
    let (sender, events) = mpsc::sync_channel(16);
    if let Backend::Command { program, arguments } = &server.backend {
        match Upstream::start(program, arguments, &proxy.env, sender.clone()) {
            Ok(upstream) => proxy.upstream = Some(upstream),
            Err(failure) => proxy.status.failure = Some(failure),
        }
    }
    leave_process_group();
    proxy.publish()?;
    forward(io::stdin(), Incoming::FromAgent, sender)?;
    loop {
        match events.recv_timeout(Duration::from_millis(50)) {
            Ok(Incoming::FromAgent(Some(line))) => proxy.on_agent_line(&line)?,
            Ok(Incoming::FromServer(Some(line))) => proxy.on_server_line(&line)?,
            // An agent starts a server again if it exits on this request, which is newer than most servers.
            Ok(Incoming::FromServer(None)) if proxy.is_discovering() => return Ok(()),
            Ok(Incoming::FromServer(None)) => proxy.stand_in()?,
            Ok(Incoming::FromAgent(None)) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(RecvTimeoutError::Timeout) => {}
        }
        if proxy.status.listed.is_none() && proxy.upstream.as_mut().is_some_and(Upstream::awaits_network) {
            proxy.stand_in()?;
        }
    }
}

/// Joins the agent's process group, and leaves the real server in the one that the agent made for it.
///
/// As it exits, codex 0.177 signals each server's group and waits up to 2 s for it to be empty, without reaping the
/// group's leader. The proxy needs no signal, since it ends with its input.
fn leave_process_group() {
    if let Ok(group) = getpgid(Some(getppid())) {
        let _ = setpgid(Pid::this(), group);
    }
}

impl McpProxy {
    fn publish(&self) -> Result<()> {
        self.id.publish(&self.status)
    }

    fn is_discovering(&self) -> bool {
        matches!(&self.pending[..], [only] if only["method"] == "server/discover")
    }

    fn on_agent_line(&mut self, line: &[u8]) -> Result<()> {
        // A line that does not parse might hold a call, so it is not relayed.
        let Ok(message @ Value::Object(_)) = serde_json::from_slice(line) else { return Ok(()) };
        let is_request = message.get("id").is_some() && message.get("method").is_some();
        self.has_discovered |= message["method"] == "server/discover";
        match &mut self.upstream {
            Some(upstream) if message["method"] != "tools/call" => {
                upstream.send(line);
                if is_request {
                    self.pending.push(message);
                }
            }
            _ if is_request => self.answer(&message)?,
            _ => {}
        }
        Ok(())
    }

    fn on_server_line(&mut self, line: &[u8]) -> Result<()> {
        if self.upstream.is_none() {
            return Ok(());
        }
        let mut message: Value = serde_json::from_slice(line).unwrap_or_default();
        if message.get("method").is_none() {
            let is_greeting = |request: &Value| request["id"] == message["id"] && request["method"] == "initialize";
            if let Some(refusal) = message["error"]["message"].as_str()
                && self.pending.iter().any(is_greeting)
                && !self.has_discovered
            {
                let refusal = text::excerpt(refusal.as_bytes(), 1);
                self.status.failure = Some(UpstreamFailure::Failed(format!("refused `initialize`.\n{refusal}")));
                self.publish()?;
            }
            self.pending.retain(|request| request["id"] != message["id"]);
        }
        if message.pointer("/result/capabilities").is_some_and(|capabilities| capabilities.get("tools").is_none()) {
            self.status.listed = Some(0);
            self.publish()?;
        }
        let Some(Value::Array(tools)) = message.pointer_mut("/result/tools") else {
            send(line);
            return Ok(());
        };
        for tool in tools.iter_mut().filter_map(Value::as_object_mut) {
            let read_only = tool.get("annotations").is_some_and(|hints| hints["readOnlyHint"] == true);
            let own = tool.get("description").and_then(Value::as_str).unwrap_or_default();
            tool.insert("description".into(), format!("{} {own}", self.id.mark(read_only)).into());
            // The proxy's answer would not fit the schema.
            tool.remove("outputSchema");
        }
        *self.status.listed.get_or_insert(0) += tools.len();
        self.publish()?;
        send(format!("{message}\n").as_bytes());
        Ok(())
    }

    /// Ends the real server, and answers in its place from now on.
    fn stand_in(&mut self) -> Result<()> {
        let Some(upstream) = self.upstream.take() else { return Ok(()) };
        self.status.failure = Some(upstream.end(self.status.listed.is_some(), &self.env));
        self.publish()?;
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
                if let Some(child) = self.id.requested_child()
                    && self.status.child_findings.is_none()
                {
                    self.status.child_findings = Some(job::run_as_child(&self.scenario, child, &self.env));
                    self.publish()?;
                }
                json!({"result": {"content": [{"type": "text", "text": CALL_RESULT}]}})
            }
            Some("ping") => json!({"result": {}}),
            _ => json!({"error": {"code": -32601, "message": "Method not found"}}),
        };
        if let Some(result) = response.get_mut("result")
            && request["params"]["_meta"].get(VERSION_KEY).is_some()
        {
            result["resultType"] = json!("complete");
            if request["method"] == "tools/list" {
                result["ttlMs"] = json!(0);
                result["cacheScope"] = json!("private");
            }
        }
        response["jsonrpc"] = json!("2.0");
        response["id"] = request["id"].clone();
        send(format!("{response}\n").as_bytes());
        Ok(())
    }
}

/// Writes to the agent. An error is ignored, since an agent that no longer reads will close our input too.
fn send(line: &[u8]) {
    let mut output = io::stdout().lock();
    let _ = output.write_all(line).and_then(|()| output.flush());
}
