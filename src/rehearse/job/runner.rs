//! Starts an agent, has the scripted model make one call of it at a time, and judges how it starts and ends.

use serde_json::json;

use super::{hooks, toolbox::Toolbox};
use crate::{
    api::{ModelCall, ModelReply, server::PendingRequest},
    check::{CheckId, Finding, Status},
    host::{Command, Env},
    profile::AgentName,
    rehearse::{
        cap,
        conversation::{Conversation, EndReason},
        endpoint, explain,
        scenario::{AgentSetup, ProxiedServer, Scenario},
    },
    text::count,
};

pub struct JobRunner<'a> {
    pub scenario: &'a Scenario,
    pub setup: &'a AgentSetup,
    pub env: &'a Env,
    conversation: Conversation,
    /// The request that awaits the next step. `None` once the agent has ended.
    pub pending: Option<PendingRequest>,
    /// The text of its first request that offered tools.
    pub first_texts: Option<Vec<String>>,
    pub toolbox: Toolbox,
    pub findings: Vec<Finding>,
}

impl JobRunner<'_> {
    /// Starts `agent`, takes `steps` with it, and lets it finish.
    pub fn run(scenario: &Scenario, agent: AgentName, env: &Env, steps: impl FnOnce(&mut JobRunner)) -> Vec<Finding> {
        let setup = &scenario.agents[&agent];
        let mut env = env.clone();
        env.extend(&setup.env);
        endpoint::bypass_proxy(&mut env);
        let command = Command::new(&setup.program, &env).args(&setup.arguments).dir(&scenario.dir);
        let mut conversation = match Conversation::start(command, &[endpoint::port(agent)], scenario.timeout) {
            Ok(conversation) => conversation,
            Err(error) => {
                let cause = env.which(agent.as_str(), &scenario.dir).is_none().then_some(CheckId::SHELL_PATH);
                return vec![Finding::fail(format!("{error}.")).cause(cause).of(CheckId::REHEARSE_START, agent)];
            }
        };
        let pending = conversation.next();
        let tools = pending.as_ref().map(|pending| pending.request.tools.clone()).unwrap_or_default();
        let toolbox = Toolbox::new(&agent.spec().driver, tools);
        let first_texts = pending.as_ref().map(|pending| pending.request.texts.clone());
        let mut job =
            JobRunner { scenario, setup, env: &env, conversation, pending, first_texts, toolbox, findings: Vec::new() };
        let started = job.start();
        job.findings.push(started.of(CheckId::REHEARSE_START, agent));
        steps(&mut job);
        job.finish()
    }

    /// Takes one step if the agent is still running, and records its finding.
    pub fn step(&mut self, step: CheckId, subject: &str, take: impl FnOnce(&mut Self) -> Finding) -> Status {
        let finding = if self.pending.is_some() { take(self) } else { Finding::skip("The agent had already ended.") };
        let finding = finding.of(step, subject);
        let status = finding.status;
        self.findings.push(finding);
        status
    }

    /// Records the findings of a step that concerns the agent itself.
    pub fn record(&mut self, step: CheckId, findings: impl IntoIterator<Item = Finding>) {
        self.findings.extend(findings.into_iter().map(|finding| finding.of(step, self.setup.agent)));
    }

    /// Has the model make these calls, and returns their results as one text.
    pub fn call(&mut self, calls: impl IntoIterator<Item = ModelCall>) -> Result<String, String> {
        self.call_each(calls).map(|results| results.join("\n"))
    }

    /// Has the model make these calls in one turn, and returns their results. If the agent ends instead, the error says
    /// how.
    pub fn call_each(&mut self, calls: impl IntoIterator<Item = ModelCall>) -> Result<Vec<String>, String> {
        let calls: Vec<_> = calls.into_iter().collect();
        if calls.is_empty() {
            return Ok(Vec::new());
        }
        let earlier = self.pending.as_ref().map_or(0, |pending| pending.request.results.len());
        if let Some(pending) = self.pending.take() {
            self.conversation.answer(pending, ModelReply::Calls(calls));
        }
        self.pending = self.conversation.next();
        match &self.pending {
            Some(pending) => Ok(pending.request.results.get(earlier..).unwrap_or_default().into()),
            None => Err(self.describe_end("")),
        }
    }

    /// Says how the agent ended, and quotes its error.
    fn describe_end(&self, when: &str) -> String {
        let Some(ended) = &self.conversation.ended else { return String::new() };
        format!("{} {}{when}.\n{}", self.setup.agent, ended.how, ended.quote())
    }

    fn start(&mut self) -> Finding {
        let Some(PendingRequest { request, .. }) = &self.pending else {
            let asked = !self.conversation.requests.is_empty();
            let when = if asked { ", and never offered the model a tool" } else { ", and never called the model" };
            return Finding::fail(self.describe_end(when)).cause(asked.then_some(CheckId::AGENT_PERMISSIONS));
        };
        let mut seen = cap::on_the_wire(request);
        let asked = format!("It asked {}, with {}", request.model, cap::describe(request.output_cap));
        let has_servers = self.setup.servers.iter().any(ProxiedServer::is_started);
        if let Some(search) = self.toolbox.search(has_servers) {
            match (self.call([search]), &self.pending) {
                (Ok(found), Some(next)) => self.toolbox.learn(&next.request, &found),
                (result, _) => return failed("Its search for tools failed.", result),
            }
        }
        let names: Vec<_> = self.toolbox.tools.iter().map(|tool| tool.full_name()).collect();
        seen["tools"] = json!(names);
        let offered = count(names.len(), "tool");
        Finding::pass(format!("{asked} and {offered}.\n{}", names.join(" "))).seen(seen)
    }

    fn finish(mut self) -> Vec<Finding> {
        let agent = self.setup.agent;
        let reached_the_end = self.pending.is_some();
        let earlier_moves = hooks::head_moves(&self.setup.dir).len();
        let extra_turns = self.pending.take().and_then(|last| hooks::say_done(&mut self.conversation, last));
        let (_, ended) = self.conversation.finish();
        // Turns that never end are the failure of the last step, and no warning besides.
        let (extra_turns, endless) =
            if ended.how == EndReason::Looped { (None, extra_turns) } else { (extra_turns, None) };
        if reached_the_end {
            let moves = hooks::head_moves(&self.setup.dir);
            let mut findings =
                hooks::judge(&agent.spec().driver, extra_turns, moves.get(earlier_moves..).unwrap_or_default(), &ended);
            findings.retain(|finding| endless.is_none() || finding.status != Status::Pass);
            self.findings.extend(findings.into_iter().map(|finding| finding.of(CheckId::REHEARSE_HOOKS, agent)));
        }
        let finding = if !reached_the_end && self.findings.iter().any(|finding| finding.status.blocks()) {
            Finding::skip("The agent had already ended.")
        } else {
            let finding = ended.judge(&format!("{agent} {}, when the model had finished.", ended.how));
            finding.append(&endless.map(|turns| turns.reason).unwrap_or_default())
        };
        self.findings.push(finding.of(CheckId::REHEARSE_FINISH, agent));
        explain::failures(&mut self.findings, &ended);
        if self.setup.is_flag_assumed
            && let Some(skip) = &agent.spec().driver.skip_approvals
            && let Some(first) =
                self.findings.iter_mut().find(|it| it.status.blocks() && it.id != CheckId::REHEARSE_CHAIN)
            && let Some(cause) = first.cause
            && (matches!(cause, CheckId::AGENT_PERMISSIONS | CheckId::AGENT_CONFIG) || skip.refusal == Some(cause))
        {
            first.message += &format!("\nThe profile has no run.flags.{agent}, so {} was assumed.", skip.flag);
        }
        self.findings
    }
}

/// Returns a failure that quotes the result of a [call](JobRunner::call).
pub fn failed(message: &str, (Ok(quoted) | Err(quoted)): Result<String, String>) -> Finding {
    explain::failed_call(message, &quoted)
}

pub fn no_tool(purpose: &str) -> Finding {
    Finding::fail(format!("The model is offered no tool that {purpose}.")).cause(CheckId::AGENT_PERMISSIONS)
}
