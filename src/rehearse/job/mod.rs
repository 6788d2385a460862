//! The tiny job that each agent is put through. Each step is one finding, judged by its effect on the machine.

mod servers;
mod toolbox;

use std::path::PathBuf;

use serde_json::json;
use toolbox::Toolbox;

use super::{
    cap,
    conversation::{Conversation, How},
    endpoint, explain,
    plan::{Plan, Role},
};
use crate::{
    Result,
    api::{BYTES_PER_TOKEN, ModelCall, ModelReply, server::PendingRequest},
    check::{CheckId, Finding, Status},
    host::{Command, Env, command::Ending, fs},
    profile::AgentName,
    text::count,
};

/// Starts the name of each file that the job writes.
pub const FILE_PREFIX: &str = "preflight-rehearsal";

struct Job<'a> {
    plan: &'a Plan,
    role: &'a Role,
    env: &'a Env,
    talk: Conversation,
    /// The request that awaits the next step. `None` once the agent has ended.
    turn: Option<PendingRequest>,
    toolbox: Toolbox,
    file: PathBuf,
    findings: Vec<Finding>,
}

pub fn whole(plan: &Plan, agent: AgentName, env: &Env) -> Result<Vec<Finding>> {
    perform(plan, agent, env, |job| {
        job.try_servers();
        job.work();
        job.try_workers();
    })
}

/// Runs in a probe, whose environment `agent` then inherits as a real server's worker would.
pub fn as_worker(plan: &Plan, agent: AgentName, env: &Env) -> Result<Vec<Finding>> {
    // It must end first, so that a hang is seen to be its own.
    perform(&Plan { timeout: plan.timeout / 2, ..plan.clone() }, agent, env, |job| job.work())
}

fn perform(plan: &Plan, agent: AgentName, env: &Env, steps: impl FnOnce(&mut Job)) -> Result<Vec<Finding>> {
    let (role, mut env) = (&plan.roles[&agent], env.clone());
    env.extend(&role.env);
    endpoint::bypass_proxy(&mut env);
    let command = Command::new(agent.as_str(), &env).args(&role.arguments).folder(&plan.folder);
    let mut talk = match Conversation::start(command, &[endpoint::port(agent)], plan.timeout) {
        Ok(talk) => talk,
        Err(error) => {
            let cause = env.which(agent.as_str(), &plan.folder).is_none().then_some(CheckId::SHELL_PATH);
            return Ok(vec![
                Finding::fail(format!("{error}.")).cause(cause).of(CheckId::REHEARSE_START, agent.as_str()),
            ]);
        }
    };
    let turn = talk.next();
    let tools = turn.as_ref().map(|turn| turn.request.tools.clone()).unwrap_or_default();
    let toolbox = Toolbox::new(&agent.spec().driver, tools);
    let file = role.folder.join(format!("{FILE_PREFIX}-{}.txt", std::process::id()));
    let mut job = Job { plan, role, env: &env, talk, turn, toolbox, file, findings: Vec::new() };
    let started = job.start();
    job.findings.push(started.of(CheckId::REHEARSE_START, agent.as_str()));
    steps(&mut job);
    Ok(job.finish())
}

impl Job<'_> {
    fn step(&mut self, step: CheckId, subject: &str, take: impl FnOnce(&mut Self) -> Finding) -> Status {
        let outcome = if self.turn.is_some() { take(self) } else { Finding::skip("The agent had already ended.") };
        let finding = outcome.of(step, subject);
        let status = finding.status;
        self.findings.push(finding);
        status
    }

    /// Has the model make these calls, and returns their results, or what the agent did instead of sending any.
    fn call(&mut self, calls: impl IntoIterator<Item = ModelCall>) -> Result<String, String> {
        let earlier = self.turn.as_ref().map_or(0, |turn| turn.request.results.len());
        if let Some(turn) = self.turn.take() {
            self.talk.answer(turn, ModelReply::Calls(calls.into_iter().collect()));
        }
        self.turn = self.talk.next();
        match &self.turn {
            Some(turn) => Ok(turn.request.results.get(earlier..).unwrap_or_default().join("\n")),
            None => Err(self.ending("")),
        }
    }

    /// How the agent ended, and its last words.
    fn ending(&self, when: &str) -> String {
        let told =
            self.talk.ended().map(|ended| format!("{} {}{when}.\n{}", self.role.agent, ended.how, ended.last_words()));
        told.unwrap_or_default()
    }

    fn start(&mut self) -> Finding {
        let Some(PendingRequest { request, .. }) = &self.turn else {
            let asked = !self.talk.requests.is_empty();
            let when = if asked { ", and never offered the model a tool" } else { ", and never called the model" };
            return Finding::fail(self.ending(when));
        };
        let mut seen = cap::on_the_wire(request);
        let (model, cap) = (request.model.clone(), cap::describe(request.output_cap));
        if let Some(search) = self.toolbox.search() {
            match (self.call([search]), &self.turn) {
                (Ok(found), Some(next)) => self.toolbox.learn(&next.request, &found),
                (words, _) => return Finding::fail("Its search for tools failed.").append(&quote(words)),
            }
        }
        let names: Vec<_> = self.toolbox.tools.iter().map(|tool| tool.full_name()).collect();
        seen["tools"] = json!(names);
        let offered = count(names.len(), "tool");
        Finding::pass(format!("It asked {model}, with {cap} and {offered}.\n{}", names.join(" "))).seen(seen)
    }

    fn work(&mut self) {
        let agent = self.role.agent.as_str();
        let shell = self.step(CheckId::REHEARSE_SHELL, agent, Self::run_command);
        self.step(CheckId::REHEARSE_WRITE, agent, Self::write_long_file);
        self.step(CheckId::REHEARSE_COMMIT, agent, |job| match shell {
            Status::Pass => job.commit(),
            _ => Finding::skip("It cannot run a command."),
        });
    }

    fn run_command(&mut self) -> Finding {
        // Only a shell turns these three spaces into one; a refusal that repeats the command does not.
        let Some(call) = self.toolbox.shell("echo shell   works") else { return no_tool("runs a command") };
        match self.call([call]) {
            Ok(result) if result.contains("shell works") => Finding::pass("It ran a command."),
            words => Finding::fail("A shell command did not run.").append(&quote(words)),
        }
    }

    fn write_long_file(&mut self) -> Finding {
        let need = cap::Need(self.plan.output_tokens);
        let sent = self.turn.as_ref().and_then(|turn| turn.request.output_cap);
        let content = long_text(need.longest_call());
        let Some(call) = self.toolbox.write(&self.file, &content) else { return no_tool("writes a file") };
        let tokens = call.tokens();
        let words = self.call([call]);
        let written = fs::read_text(&self.file).ok().flatten().is_some_and(|found| found.trim() == content.trim());
        match need.judge(sent) {
            Some(too_low) if written || too_low.status == Status::Fail => too_low,
            _ if written => Finding::pass(format!("It wrote a file in one call of {tokens} tokens.")),
            _ => Finding::fail(format!("A file was not written in {}.", self.role.folder.display()))
                .append(&quote(words)),
        }
    }

    fn commit(&mut self) -> Finding {
        // A failed write need not hide how a commit would go.
        if !fs::is_visible(&self.file) && fs::replace(&self.file, b"rehearsal\n", None).is_err() {
            return Finding::skip("There is nothing to commit.");
        }
        let name = self.file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let command = format!("git add -f {name} && git commit -q -m 'chore: rehearse a commit'");
        let words = self.call(self.toolbox.shell(&command));
        let found = Command::new("git", self.env).args(["cat-file", "-e", &format!("HEAD:./{name}")]);
        match found.folder(&self.role.folder).run().is_ok_and(|found| found.ok()) {
            true => Finding::pass("It made a commit."),
            false => Finding::fail("The work was not committed.").append(&quote(words)),
        }
    }

    fn finish(mut self) -> Vec<Finding> {
        let (agent, reached_the_end) = (self.role.agent, self.turn.is_some());
        if let Some(turn) = self.turn.take() {
            self.talk.dismiss(turn);
        }
        let (_, ended) = self.talk.finish();
        let told = format!("{agent} {}, when the model had finished.\n{}", ended.how, ended.last_words());
        let outcome = match ended.how {
            _ if !reached_the_end && self.findings.iter().any(|finding| finding.status.blocks()) => {
                Finding::skip("The agent had already ended.")
            }
            How::Itself(Ending::Exited(0)) => Finding::pass("It exited with status 0."),
            How::Itself(_) => Finding::fail(told),
            How::Hung(..) => Finding::fail(told).cause(CheckId::RUN_STALL),
            How::Looped => Finding::fail(told).cause(CheckId::RUN_LOOP),
        };
        self.findings.push(outcome.of(CheckId::REHEARSE_FINISH, agent.as_str()));
        explain::failures(&mut self.findings, &ended);
        if let Some(first) =
            self.findings.iter_mut().find(|finding| finding.status.blocks() && finding.id != CheckId::REHEARSE_CHAIN)
            && let Some(flag) = &self.role.assumed_flag
            && matches!(
                first.cause,
                Some(CheckId::CLAUDE_ROOT_SANDBOX | CheckId::AGENT_PERMISSIONS | CheckId::AGENT_CONFIG)
            )
        {
            first.message += &format!("\nThe profile has no run.flags.{agent}, so {flag} was assumed.");
        }
        self.findings
    }
}

/// Shortens a tool's result, or what the agent said as it ended.
fn quote((Ok(words) | Err(words)): Result<String, String>) -> String {
    crate::text::excerpt(words.as_bytes(), 16)
}

fn no_tool(purpose: &str) -> Finding {
    Finding::fail(format!("The model is offered no tool that {purpose}.")).cause(CheckId::AGENT_PERMISSIONS)
}

/// Text that stays within `tokens` once it is wrapped in any tool's call.
fn long_text(tokens: u64) -> String {
    const LINE: &str = "A long report, as a model would write it at the end of a task, in a single call of one tool.\n";
    // Each line gains an escape and a patch's sign.
    LINE.repeat((tokens.saturating_sub(200) as usize * BYTES_PER_TOKEN / (LINE.len() + 3)).max(1))
}
