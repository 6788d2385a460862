//! The steps that concern MCP servers: their tools are offered, a call gets through, and a worker can run behind one.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use serde_json::json;

use super::{Job, quote};
use crate::{
    api::ToolDefinition,
    check::{CheckId, Finding, Status},
    profile::AgentName,
    rehearse::{
        plan::{Behind, Server},
        probe::{ANSWER, Id, Record, Trouble},
    },
    text::count,
};

/// How many of a server's tools are tried in search of one that the launcher allows.
const MOST_TRIED: usize = 64;
const SLOWEST_START: Duration = Duration::from_secs(5);
/// So many names fit on the line that is always shown.
const FEW_VARIABLES: usize = 12;

impl<'a> Job<'a> {
    fn servers(&self) -> impl Iterator<Item = (Id, &'a Server, String)> + use<'a> {
        let agent = self.role.agent;
        let servers = self.role.servers.iter().enumerate();
        servers.map(move |(index, server)| (Id(agent, index), server, format!("{agent}/{}", server.name)))
    }

    /// Those that change something if there are any, since an agent may let the others through unasked.
    fn tools_to_try(&self, id: Id) -> Vec<ToolDefinition> {
        let acting = self.toolbox.marked(&id.mark(false));
        if acting.is_empty() { self.toolbox.marked(&id.mark(true)) } else { acting }
    }

    pub(super) fn try_servers(&mut self) {
        // Only when a slow server has got somewhere is it known whether it was late or needs the network.
        let is_starting = |record: Record| record.listed.is_none() && record.trouble.is_none();
        let (started, slowest) = (Instant::now(), SLOWEST_START.min(self.plan.timeout / 4));
        for (id, ..) in self.servers().filter(|(_, server, _)| matches!(server.behind, Behind::Command { .. })) {
            while self.turn.is_some() && started.elapsed() < slowest && id.record().is_some_and(is_starting) {
                std::thread::sleep(Duration::from_millis(20));
            }
        }
        for (id, server, subject) in self.servers() {
            let offered = self.step(CheckId::REHEARSE_TOOLS, &subject, |job| job.judge_offer(id, server));
            self.step(CheckId::REHEARSE_CALL, &subject, |job| match job.tools_to_try(id) {
                tools if offered != Status::Pass || tools.is_empty() => Finding::skip("It has no tool to call."),
                tools => match job.reach(&tools) {
                    Ok(tool) => Finding::pass(format!("A call of {tool} reached the probe in front of it.")),
                    Err(_) if server.behind == Behind::Nothing => Finding::skip("The run has no MCP server."),
                    Err(words) => Finding::fail("A call of its tools got no answer.").append(&quote(Err(words))),
                },
            });
        }
    }

    fn judge_offer(&self, id: Id, server: &Server) -> Finding {
        let offered = [false, true].map(|read_only| self.toolbox.marked(&id.mark(read_only))).concat();
        let record = id.record();
        let seen = json!({
            "tools": offered.iter().map(ToolDefinition::full_name).collect::<Vec<_>>(),
            "variables": record.as_ref().map(|record| &record.variables),
        });
        let fail = |message: String| Finding::fail(message).cause(CheckId::MCP_STARTS);
        let outcome = match (&server.behind, record) {
            (Behind::Skipped(why), _) => return Finding::skip(format!("It was left out, since {why}.")),
            (_, Some(Record { trouble: Some(Trouble::Enclosed(why)), .. })) => {
                return Finding::skip(format!("It cannot start in a rehearsal, since {why}."));
            }
            (_, Some(Record { trouble: Some(Trouble::Failed(how)), .. })) => fail(format!("The server {how}")),
            (_, Some(Record { variables, .. })) if !offered.is_empty() => {
                let (tools, arrived) = (count(offered.len(), "tool"), count(variables.len(), "variable"));
                let separator = if variables.len() <= FEW_VARIABLES { ": " } else { ".\n" };
                Finding::pass(format!("It offered {tools}, and got {arrived}{separator}{}", variables.join(" ")))
            }
            (Behind::Nothing, _) => Finding::skip("The run has no MCP server, and the agent did not take one of ours."),
            (_, Some(Record { listed: Some(0), .. })) => Finding::pass("It has no tools."),
            (_, Some(Record { listed: Some(listed), .. })) => fail(format!(
                "The model was offered none of its {}: they came too late, or a setting leaves them out.",
                count(listed, "tool")
            )),
            (_, Some(_)) => fail("It had not answered when the model was first asked, so it offered no tools.".into()),
            (_, None) => fail(format!("{} did not start it, so the model gets none of its tools.", id.0)),
        };
        outcome.seen(seen)
    }

    /// Names the first tool whose call reaches the probe, or else quotes the first refusal.
    fn reach(&mut self, tools: &[ToolDefinition]) -> Result<String, String> {
        let mut first_refusal = None;
        for tool in tools.iter().take(MOST_TRIED) {
            match self.call([self.toolbox.call(tool, json!({}))]) {
                Ok(result) if result.contains(ANSWER) => {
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

    /// Servers that get the same environment would give the same result, so only the first of them starts a worker.
    pub(super) fn try_workers(&mut self) {
        let mut tried = BTreeMap::<String, Finding>::new();
        for (id, server, subject) in self.servers() {
            let Some(child) = server.child_agent else { continue };
            let refused = self
                .findings
                .iter()
                .any(|f| f.id == CheckId::REHEARSE_CALL && f.subject == subject && f.status.blocks());
            self.step(CheckId::REHEARSE_CHAIN, &subject, |job| match id.record() {
                Some(record) if !refused && !job.tools_to_try(id).is_empty() => {
                    tried.entry(record.environment).or_insert_with(|| job.start_worker(id, child)).clone()
                }
                _ => Finding::skip("No call reaches the server."),
            });
        }
    }

    fn start_worker(&mut self, id: Id, child: AgentName) -> Finding {
        let reached =
            id.order_worker().map_err(|error| error.message).and_then(|()| self.reach(&self.tools_to_try(id)));
        let record = id.record().unwrap_or_default();
        let steps = record.worker.unwrap_or_default();
        let outcome = match (steps.iter().find(|step| step.status.blocks()), reached) {
            (Some(failed), _) => {
                let message = format!("{child} fails as this server's child, at `{}`. {}", failed.id, failed.message);
                Finding::fail(message).cause(failed.cause)
            }
            (None, Ok(_)) => Finding::pass(format!("{child} ran as this server's child, and made a commit.")),
            (None, Err(_)) if record.trouble.is_some() => Finding::skip("No call reaches the server."),
            (None, Err(words)) => {
                Finding::fail(format!("The call in which {child} worked got no answer.")).append(&quote(Err(words)))
            }
        };
        let failed = steps.iter().find(|step| step.status.blocks()).map(|step| &step.id);
        outcome.seen(json!({"variables": record.variables, "failed_step": failed}))
    }
}
