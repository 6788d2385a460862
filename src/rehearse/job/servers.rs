//! The steps that concern MCP servers: their tools are offered, a call gets through, and an agent can run behind one.

use std::{collections::BTreeMap, time::Duration};

use serde_json::json;

use super::runner::{JobRunner, failed};
use crate::{
    api::ToolDefinition,
    check::{CheckId, Finding, Status},
    host::background::poll_until,
    profile::AgentName,
    rehearse::{
        mailbox::{CALL_RESULT, ProxyId, ProxyStatus, UpstreamFailure},
        scenario::{Backend, ProxiedServer},
    },
    text::count,
};

/// How many of a server's tools are tried in search of one that the launcher allows.
const MAX_TOOLS_TRIED: usize = 64;
const START_TIMEOUT: Duration = Duration::from_secs(5);
/// How many variables' names fit on the line that is always shown.
const FEW_VARIABLES: usize = 12;

impl<'a> JobRunner<'a> {
    fn servers(&self) -> impl Iterator<Item = (ProxyId, &'a ProxiedServer, String)> + use<'a> {
        let agent = self.setup.agent;
        let servers = self.setup.servers.iter().enumerate();
        servers.map(move |(index, server)| (ProxyId(agent, index), server, format!("{agent}/{}", server.name)))
    }

    /// Returns the tools that change something if there are any, since an agent may let the others through unasked.
    fn tools_to_try(&self, id: ProxyId) -> Vec<ToolDefinition> {
        let acting = self.toolbox.marked(&id.mark(false));
        if acting.is_empty() { self.toolbox.marked(&id.mark(true)) } else { acting }
    }

    pub fn try_servers(&mut self) {
        // Waiting for a slow server shows whether it was only late, or needs the network.
        let is_starting = |status: ProxyStatus| status.listed.is_none() && status.failure.is_none();
        let is_awaited = |(id, ..): (ProxyId, _, _)| id.status().is_some_and(is_starting);
        let timeout = START_TIMEOUT.min(self.scenario.timeout / 4);
        poll_until(timeout, || self.pending.is_none() || !self.servers().any(is_awaited));
        for (id, server, subject) in self.servers() {
            let offered = self.step(CheckId::REHEARSE_TOOLS, &subject, |job| job.judge_offer(id, server));
            self.step(CheckId::REHEARSE_CALL, &subject, |job| match job.tools_to_try(id) {
                tools if offered != Status::Pass || tools.is_empty() => Finding::skip("It has no tool to call."),
                tools => match job.reach(&tools) {
                    Ok(tool) => Finding::pass(format!("A call of {tool} reached the probe in front of it.")),
                    Err(result) => failed("A call of its tools got no answer.", Err(result)),
                },
            });
        }
    }

    fn judge_offer(&self, id: ProxyId, server: &ProxiedServer) -> Finding {
        let offered = [false, true].map(|read_only| self.toolbox.marked(&id.mark(read_only))).concat();
        let status = id.status();
        let is_running = status.as_ref().is_some_and(|status| status.failure.is_none());
        let seen = json!({
            "running": is_running,
            "listed": status.as_ref().and_then(|status| status.listed),
            "tools": offered.iter().map(ToolDefinition::full_name).collect::<Vec<_>>(),
            "variables": status.as_ref().map(|status| &status.variables),
        });
        let fail = |message: String| Finding::fail(message).cause(CheckId::MCP_STARTS);
        let finding = match (&server.backend, status) {
            (Backend::Skipped(why), _) => return Finding::skip(format!("It was left out, since {why}.")),
            (_, Some(ProxyStatus { failure: Some(UpstreamFailure::Sandboxed(why)), .. })) => {
                return Finding::skip(format!("It cannot start in a rehearsal, since {why}."));
            }
            (_, Some(ProxyStatus { failure: Some(UpstreamFailure::Failed(how)), .. })) => {
                fail(format!("The server {how}"))
            }
            (_, Some(ProxyStatus { variables, .. })) if !offered.is_empty() => {
                let tools = count(offered.len(), "tool");
                let arrived = count(variables.len(), "variable");
                let separator = if variables.len() <= FEW_VARIABLES { ": " } else { ".\n" };
                Finding::pass(format!("It offered {tools}, and got {arrived}{separator}{}", variables.join(" ")))
            }
            (_, Some(ProxyStatus { listed: Some(0), .. })) => Finding::pass("It has no tools."),
            (_, Some(ProxyStatus { listed: Some(listed), .. })) => fail(format!(
                "The model was offered none of its tools ({listed}): they came too late, or a setting leaves them out."
            )),
            (_, Some(_)) => fail("It had not answered when the model was first asked, so it offered no tools.".into()),
            (_, None) => fail(format!("{} did not start it, so the model gets none of its tools.", id.0)),
        };
        finding.seen(seen)
    }

    /// Names the first tool whose call reaches the proxy, or else quotes the first refusal.
    fn reach(&mut self, tools: &[ToolDefinition]) -> Result<String, String> {
        let mut first_refusal = None;
        for tool in tools.iter().take(MAX_TOOLS_TRIED) {
            match self.call([self.toolbox.call(tool, json!({}))]) {
                Ok(result) if result.contains(CALL_RESULT) => {
                    // Later calls go straight to the one that works.
                    self.toolbox.tools.retain(|other| other == tool || !tools.contains(other));
                    return Ok(tool.full_name());
                }
                Ok(refusal) => first_refusal.get_or_insert(refusal),
                Err(ending) => return Err(ending),
            };
        }
        Err(first_refusal.unwrap_or_default())
    }

    /// Servers that get the same environment would give the same result, so only the first of them starts a child.
    pub fn try_children(&mut self) {
        let mut tried = BTreeMap::<String, Finding>::new();
        for (id, server, subject) in self.servers() {
            let Some(child) = server.child_agent else { continue };
            let mut calls = self.findings.iter().filter(|finding| finding.id == CheckId::REHEARSE_CALL);
            let refused = calls.any(|call| call.subject == subject && call.status.blocks());
            self.step(CheckId::REHEARSE_CHAIN, &subject, |job| match id.status() {
                Some(status) if !refused && !job.tools_to_try(id).is_empty() => {
                    tried.entry(status.env_hash).or_insert_with(|| job.start_child(id, child)).clone()
                }
                _ => Finding::skip("No call reaches the server."),
            });
        }
    }

    fn start_child(&mut self, id: ProxyId, child: AgentName) -> Finding {
        let reached =
            id.request_child(child).map_err(|error| error.message).and_then(|()| self.reach(&self.tools_to_try(id)));
        let status = id.status().unwrap_or_default();
        let steps = status.child_findings.unwrap_or_default();
        let failed_step = steps.iter().find(|step| step.status.blocks());
        let finding = match (failed_step, reached) {
            (Some(step), _) => {
                let message = format!("{child} fails as this server's child, at `{}`. {}", step.id, step.message);
                let output = steps.iter().find_map(|step| step.output.clone());
                Finding { output, ..Finding::fail(message).cause(step.cause) }
            }
            (None, Ok(_)) => Finding::pass(format!("{child} ran as this server's child, and made a commit.")),
            (None, Err(_)) if status.failure.is_some() => Finding::skip("No call reaches the server."),
            (None, Err(result)) => failed(&format!("The call in which {child} worked got no answer."), Err(result)),
        };
        finding.seen(json!({"variables": status.variables, "failed_step": failed_step.map(|step| step.id)}))
    }
}
