//! Why one tool call failed, and what would show that the fault is over.

use std::borrow::Cow;

use super::{call::OpenCall, self_inflicted::SelfInflicted};
use crate::{
    catalogue::CheckId,
    diagnose::{
        signature::{Pattern, Signature, SignatureMatch, TextOrigin},
        symptom::{Symptom, clip},
    },
    trace::CallKind,
};

pub struct ToolFailure {
    pub symptom: Symptom,
    pub recovery: Recovery,
}

impl ToolFailure {
    fn of(found: SignatureMatch, recovery: Recovery, line: u64, self_inflicted: &SelfInflicted) -> Self {
        Self { symptom: Symptom::matched(found, line).sure_if(!self_inflicted.covers(found.signature)), recovery }
    }
}

/// The success that would show a fault to be over.
#[derive(PartialEq)]
pub enum Recovery {
    /// The success of this tool. A harness's error with no step named has no recovery.
    Tool(String),
    /// The success of any tool of this server.
    Server(String),
    /// The success of a shell command like this.
    Command(&'static Pattern),
    /// The success of any shell command.
    Shell,
    /// The success of a shell command that does more than read.
    Action,
    /// The success of any run of tests.
    Test,
    /// The success of this tool, or of anything that changes files.
    Change(String),
}

impl Recovery {
    /// Returns the recovery from a call that the agent would not or could not make.
    pub fn of_refusal(kind: CallKind, tool: &str) -> Self {
        match kind {
            CallKind::Mcp | CallKind::Step | CallKind::Worker => Self::Tool(tool.into()),
            CallKind::Read | CallKind::Wait => Self::Shell,
            CallKind::Test | CallKind::Command => Self::Action,
            CallKind::Edit | CallKind::Other => Self::Change(tool.into()),
        }
    }

    pub fn is_met_by(&self, call: &OpenCall) -> bool {
        match self {
            Self::Tool(tool) => *tool == call.tool,
            Self::Server(server) => call.kind == CallKind::Mcp && *server == server_of(&call.tool),
            Self::Command(pattern) => call.kind.is_shell() && pattern.is_match(&call.input),
            Self::Shell => call.kind.is_shell(),
            Self::Action => matches!(call.kind, CallKind::Test | CallKind::Command),
            Self::Test => call.kind == CallKind::Test,
            Self::Change(tool) => call.kind.changes_files() || !call.kind.is_shell() && *tool == call.tool,
        }
    }
}

/// Returns a server's name as it is spelled in its tools' names.
pub fn server_of(tool: &str) -> String {
    tool.split('/').next().unwrap_or(tool).replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// Returns the fault, if any, behind a failed call.
pub fn explain(call: &OpenCall, output: &str, line: u64, self_inflicted: &SelfInflicted) -> Option<ToolFailure> {
    let refused = || Recovery::of_refusal(call.kind, &call.tool);
    if output.is_empty() {
        // Some formats give no reason for a failed MCP call or a failed patch.
        let id = match call.kind {
            CallKind::Mcp => CheckId::MCP_STARTS,
            CallKind::Edit => CheckId::AGENT_SANDBOX,
            _ => return None,
        };
        let symptom = Symptom::new(id, line, &format!("{} failed, and the trace does not say why", call.tool));
        return Some(ToolFailure { symptom: symptom.sure_if(false), recovery: refused() });
    }
    let failure = |found: SignatureMatch, recovery| ToolFailure::of(found, recovery, line, self_inflicted);
    let tool = || Recovery::Tool(call.tool.clone());
    if let Some(found) = TextOrigin::Refusal.find(clip(output)) {
        return Some(failure(found, refused()));
    }
    match call.kind {
        CallKind::Command | CallKind::Edit => TextOrigin::Command.find(output).map(|found| {
            let command = found.signature.command.as_ref().filter(|command| command.is_match(&call.input));
            failure(found, command.map_or_else(|| Recovery::Change(call.tool.clone()), Recovery::Command))
        }),
        // `git status` only reads, yet it is git itself that refuses a repository.
        CallKind::Read if !call.input.starts_with("git ") => None,
        CallKind::Read => of_known_command(call, || output.into(), line, self_inflicted),
        CallKind::Test => of_known_command(call, || output.into(), line, self_inflicted)
            .or_else(|| TextOrigin::Test.find(output).map(|found| failure(found, Recovery::Test))),
        CallKind::Step => TextOrigin::Relayed.find(output).map(|found| failure(found, tool())),
        CallKind::Mcp => {
            let found = TextOrigin::Mcp.find(clip(output)).or_else(|| TextOrigin::Relayed.find(output))?;
            let of_server = found.signature.id == CheckId::MCP_STARTS;
            Some(failure(found, if of_server { Recovery::Server(server_of(&call.tool)) } else { tool() }))
        }
        CallKind::Wait | CallKind::Other | CallKind::Worker => None,
    }
}

/// Looks for a fault in the output of the very command that is known to run into it.
pub fn of_known_command<'a>(
    call: &OpenCall,
    output: impl FnOnce() -> Cow<'a, str>,
    line: u64,
    self_inflicted: &SelfInflicted,
) -> Option<ToolFailure> {
    let ran =
        |signature: &'static Signature| signature.command.as_ref().filter(|command| command.is_match(&call.input));
    TextOrigin::Command.signatures().iter().copied().find_map(ran)?;
    let output = output();
    let found = TextOrigin::Command.find(&output)?;
    Some(ToolFailure::of(found, Recovery::Command(ran(found.signature)?), line, self_inflicted))
}
