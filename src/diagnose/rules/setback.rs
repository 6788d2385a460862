//! Why one tool call failed, and what would show that the fault is over.

use std::borrow::Cow;

use super::{staging::Staging, tools::Open};
use crate::diagnose::{
    sign::{Sign, clip},
    signature::{Match, Pattern, Signature, Source},
    work::Work,
};

pub struct Setback {
    pub sign: Sign,
    pub cure: Cure,
}

impl Setback {
    fn of(found: Match, cure: Cure, line: u64, staging: &Staging) -> Self {
        Self { sign: Sign::matched(found, line).sure_if(!staging.doubts(found.signature)), cure }
    }
}

/// The success that would show a fault to be over.
#[derive(PartialEq)]
pub enum Cure {
    /// Of this tool. A harness's error with no step named is cured by none.
    Tool(String),
    /// Of any tool of this server.
    Server(String),
    /// Of a shell command like this.
    Command(&'static Pattern),
    /// Of any shell command.
    Shell,
    /// Of a shell command that does more than look.
    Action,
    /// Of any run of tests.
    Test,
    /// Of this tool, or of anything that changes files.
    Change(String),
}

impl Cure {
    /// For a call that the agent would not or could not make.
    pub fn of_refusal(work: Work, tool: &str) -> Self {
        match work {
            Work::Mcp | Work::Step | Work::Worker => Self::Tool(tool.into()),
            Work::Look | Work::Wait => Self::Shell,
            Work::Test | Work::Command => Self::Action,
            Work::Edit | Work::Other => Self::Change(tool.into()),
        }
    }

    pub fn is(&self, call: &Open) -> bool {
        match self {
            Self::Tool(tool) => *tool == call.tool,
            Self::Server(server) => call.work == Work::Mcp && *server == server_of(&call.tool),
            Self::Command(pattern) => call.work.is_shell() && pattern.is_match(&call.input),
            Self::Shell => call.work.is_shell(),
            Self::Action => matches!(call.work, Work::Test | Work::Command),
            Self::Test => call.work == Work::Test,
            Self::Change(tool) => call.work.changes_files() || !call.work.is_shell() && *tool == call.tool,
        }
    }
}

/// A server's name as it is spelled in its tools' names.
pub fn server_of(tool: &str) -> String {
    tool.split('/').next().unwrap_or(tool).replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// The fault, if any, behind a failed call.
pub fn explain(call: &Open, output: &str, line: u64, staging: &Staging) -> Option<Setback> {
    if output.is_empty() {
        // codex 0.50 gives no reason for a failed MCP call, and no version gives one for a failed patch.
        let id = match call.work {
            Work::Mcp => "mcp.starts",
            Work::Edit => "agent.sandbox",
            _ => return None,
        };
        let sign = Sign::new(id, line, &format!("{} failed, and the trace does not say why", call.tool));
        return Some(Setback { sign: sign.sure_if(false), cure: Cure::of_refusal(call.work, &call.tool) });
    }
    let setback = |found: Match, cure| Setback::of(found, cure, line, staging);
    let tool = || Cure::Tool(call.tool.clone());
    if let Some(found) = Source::Refusal.find(clip(output)) {
        return Some(setback(found, Cure::of_refusal(call.work, &call.tool)));
    }
    match call.work {
        Work::Command | Work::Edit => Source::Command.find(output).map(|found| {
            let command = found.signature.command.as_ref().filter(|command| command.is_match(&call.input));
            setback(found, command.map_or_else(|| Cure::Change(call.tool.clone()), Cure::Command))
        }),
        // `git status` only looks, yet it is git itself that refuses a repository.
        Work::Look if !call.input.starts_with("git ") => None,
        Work::Look => of_known_command(call, || output.into(), line, staging),
        Work::Test => of_known_command(call, || output.into(), line, staging)
            .or_else(|| Source::Test.find(output).map(|found| setback(found, Cure::Test))),
        Work::Step => Source::Relayed.find(output).map(|found| setback(found, tool())),
        Work::Mcp => {
            let server = server_of(&call.tool);
            let found = Source::Mcp.find(clip(output)).or_else(|| Source::Relayed.find(output))?;
            Some(setback(found, if found.signature.id == "mcp.starts" { Cure::Server(server) } else { tool() }))
        }
        Work::Wait | Work::Other | Work::Worker => None,
    }
}

/// A fault in the output of the very command that is known to run into it.
pub fn of_known_command<'a>(
    call: &Open,
    output: impl FnOnce() -> Cow<'a, str>,
    line: u64,
    staging: &Staging,
) -> Option<Setback> {
    let ran =
        |signature: &'static Signature| signature.command.as_ref().filter(|command| command.is_match(&call.input));
    Source::Command.signatures().iter().copied().find_map(ran)?;
    let output = output();
    let found = Source::Command.find(&output)?;
    Some(Setback::of(found, Cure::Command(ran(found.signature)?), line, staging))
}
