//! Tool calls: which are still open, which ran into a fault, and whether a later one made up for it.

use std::collections::{HashMap, VecDeque};

use super::{
    call::{OpenCall, fingerprint},
    failure::{Recovery, ToolFailure, explain, of_known_command, server_of},
    noise::ShellNoise,
    self_inflicted::SelfInflicted,
};
use crate::{
    catalogue::CheckId,
    diagnose::{
        signature::TextOrigin,
        symptom::{Symptom, clip, remember},
    },
    trace::{CallKind, Escaped, ServerState},
};

/// How many open calls, failures and servers are remembered. Past that, the oldest are forgotten.
const MAX_TRACKED: usize = 128;

#[derive(Default)]
pub struct ToolTracker {
    pub self_inflicted: SelfInflicted,
    noise: ShellNoise,
    open: VecDeque<OpenCall>,
    failures: Vec<ToolFailure>,
    /// Failures with no known cause that nothing has made up for. The agent may yet say that they were denied.
    unexplained: VecDeque<(String, ToolFailure)>,
    servers: HashMap<String, ServerState>,
    /// The model's latest output, if that was a call.
    latest: Option<(CallKind, String)>,
    any_call: bool,
    /// Whether a call that changes files has succeeded.
    pub has_written: bool,
    /// Whether a tool has shown the model the words of a denial, which it may then quote.
    pub may_quote_denial: bool,
    /// The faults that the run got past.
    pub recovered: Vec<Symptom>,
}

impl ToolTracker {
    pub fn open_call(&self, id: &str) -> Option<CallKind> {
        self.open.iter().rfind(|call| call.id == id).map(|call| call.kind)
    }

    pub fn last_open(&self) -> Option<&OpenCall> {
        self.open.back()
    }

    pub fn replied(&mut self) {
        self.latest = None;
    }

    pub fn call(&mut self, id: &str, tool: &str, kind: CallKind, input: &str, line: u64) {
        if self.open.len() == MAX_TRACKED {
            self.open.pop_front();
        }
        if matches!(kind, CallKind::Command | CallKind::Test | CallKind::Edit) {
            self.self_inflicted.called(input);
        }
        self.any_call = true;
        self.latest = Some((kind, tool.into()));
        let fingerprint = fingerprint(&[tool, input]);
        // A long command is often a here-document, with the command that matters after it.
        let input = if kind.is_shell() { input.into() } else { clip(input).into() };
        self.open.push_back(OpenCall {
            id: id.into(),
            tool: tool.into(),
            kind,
            input,
            fingerprint,
            line,
            denied: false,
        });
    }

    pub fn close(&mut self, id: &str) -> Option<OpenCall> {
        self.open.remove(self.open.iter().rposition(|call| call.id == id)?)
    }

    /// Closes all calls, as the turn is over. A command may be left running on purpose, but an MCP call's work is lost.
    pub fn abandon(&mut self) {
        for call in std::mem::take(&mut self.open).into_iter().filter(|call| call.kind == CallKind::Mcp) {
            let evidence = format!("the turn ended before {} had answered", call.tool);
            self.add(Symptom::new(CheckId::MCP_TOOL_TIMEOUT, call.line, &evidence), Recovery::Tool(call.tool));
        }
    }

    pub fn shown_to_model(&mut self, output: &str) {
        let mut patterns = TextOrigin::Reply.signatures().iter().filter_map(|signature| signature.unless_read.as_ref());
        self.may_quote_denial = self.may_quote_denial || patterns.any(|words| words.is_match(output));
    }

    pub fn succeeded(&mut self, call: OpenCall, output: Escaped, line: u64) {
        if matches!(call.kind, CallKind::Command | CallKind::Test) {
            // In `git commit | tail`, the status is that of `tail`.
            if let Some(found) = of_known_command(&call, || output.ends(), line, &self.self_inflicted) {
                return self.add(found.symptom, found.recovery);
            }
            self.self_inflicted.worked(&call.input);
        }
        if call.kind.is_shell() {
            self.noise.succeeded(output);
        }
        self.has_written |= call.kind.changes_files();
        if call.kind == CallKind::Mcp {
            self.note_server(server_of(&call.tool), ServerState::Up);
        }
        self.recover(|recovery| recovery.is_met_by(&call));
    }

    /// Notes a call that may have failed or not. Words that would explain a failure are then only a suspect.
    pub fn returned(&mut self, call: OpenCall, output: Escaped, line: u64) {
        let is_git = call.kind == CallKind::Read && call.input.starts_with("git ");
        if is_git || matches!(call.kind, CallKind::Command | CallKind::Test) {
            let text = output.ends();
            let known =
                if is_git { None } else { of_known_command(&call, || (*text).into(), line, &self.self_inflicted) };
            if let Some(found) = known {
                return self.add(found.symptom, found.recovery);
            }
            if let Some(found) = explain(&call, self.noise.remove_from(&text).trim_start(), line, &self.self_inflicted)
            {
                return self.add(found.symptom.sure_if(false), found.recovery);
            }
        }
        self.succeeded(call, output, line);
    }

    pub fn failed(&mut self, call: OpenCall, output: &str, line: u64) {
        // An agent may put a command's status on a line before its output.
        let output =
            output.strip_prefix("Exit code ").and_then(|rest| rest.split_once('\n')).map_or(output, |(_, rest)| rest);
        if call.kind == CallKind::Mcp
            && let Some(found) = TextOrigin::Missing.find(clip(output))
        {
            return self.missing(&call.tool, Symptom::matched(found, line));
        }
        let own = if call.kind.is_shell() { self.noise.remove_from(output) } else { output.into() };
        if let Some(ToolFailure { symptom, recovery }) = explain(&call, own.trim_start(), line, &self.self_inflicted) {
            return self.add(symptom, recovery);
        }
        let recovery = Recovery::of_refusal(call.kind, &call.tool);
        let symptom = Symptom::new(CheckId::AGENT_PERMISSIONS, line, output);
        if call.denied {
            return self.add(symptom, recovery);
        }
        // A test that fails has run, and a tool that objects has been reached.
        if matches!(call.kind, CallKind::Test | CallKind::Mcp) {
            self.recover(|recovery| {
                matches!(recovery, Recovery::Shell | Recovery::Test | Recovery::Server(_)) && recovery.is_met_by(&call)
            });
        }
        if self.unexplained.len() == MAX_TRACKED {
            self.unexplained.pop_front();
        }
        self.unexplained.push_back((call.id, ToolFailure { symptom, recovery }));
    }

    pub fn denied(&mut self, id: &str, tool: &str, line: u64) {
        if let Some(call) = self.open.iter_mut().find(|call| call.id == id) {
            call.denied = true;
        } else if let Some(at) = self.unexplained.iter().position(|(call, _)| call == id)
            && let Some((_, denied)) = self.unexplained.remove(at)
        {
            self.add(denied.symptom, denied.recovery);
        } else if !self.any_call {
            let symptom = Symptom::new(CheckId::AGENT_PERMISSIONS, line, &format!("{tool} was denied"));
            self.add(symptom, Recovery::Tool(tool.into()));
        }
    }

    /// Notes that the model called a tool of this server which the agent did not have.
    pub fn missing(&mut self, server: &str, symptom: Symptom) {
        let server = server_of(server);
        // A model may invent a tool. That is its own fault, unless the server is known to be absent.
        let state = self.servers.get(&server).copied();
        if state != Some(ServerState::Up) {
            self.add(Symptom { sure: state.is_some(), ..symptom }, Recovery::Server(server));
        }
    }

    /// Blames the cap for the model's latest output, if that was a call.
    pub fn truncated(&mut self, symptom: &Symptom) -> bool {
        let Some((kind, tool)) = self.latest.clone() else { return false };
        self.add(symptom.clone(), if kind == CallKind::Mcp { Recovery::Tool(tool) } else { Recovery::Change(tool) });
        true
    }

    pub fn server(&mut self, name: &str, state: ServerState, detail: &str, line: u64) {
        let server = server_of(name);
        self.note_server(server.clone(), state);
        let what = match state {
            ServerState::Up => {
                return self.recover(|recovery| matches!(recovery, Recovery::Server(name) if *name == server));
            }
            ServerState::Starting => "was still starting when the model was called",
            ServerState::Down => "failed to start",
        };
        let evidence = format!("MCP server {name} {what}{}{detail}", if detail.is_empty() { "" } else { ": " });
        let symptom = Symptom::new(CheckId::MCP_STARTS, line, &evidence).sure_if(state == ServerState::Down);
        self.add(symptom, Recovery::Server(server));
    }

    fn note_server(&mut self, server: String, state: ServerState) {
        if self.servers.len() < MAX_TRACKED {
            self.servers.insert(server, state);
        }
    }

    fn add(&mut self, symptom: Symptom, recovery: Recovery) {
        // A harness records an error first with no step's name, and then with it.
        self.failures.retain(|old| {
            !(old.symptom.id == symptom.id && matches!(&old.recovery, Recovery::Tool(tool) if tool.is_empty()))
        });
        let is_new = self
            .failures
            .iter()
            .all(|old| (old.symptom.id, old.symptom.sure, &old.recovery) != (symptom.id, symptom.sure, &recovery));
        if is_new && self.failures.iter().filter(|old| old.symptom.id == symptom.id).count() < MAX_TRACKED {
            self.failures.push(ToolFailure { symptom, recovery });
        }
    }

    fn recover(&mut self, recovers: impl Fn(&Recovery) -> bool) {
        self.unexplained.retain(|(_, failure)| !recovers(&failure.recovery));
        for failure in self.failures.extract_if(.., |failure| recovers(&failure.recovery)) {
            remember(&mut self.recovered, failure.symptom);
        }
    }

    /// Returns the faults that nothing made up for. `is_over` says whether the trace shows the turn's end.
    pub fn symptoms(&self, is_over: bool) -> impl Iterator<Item = Symptom> {
        self.failures.iter().map(move |ToolFailure { symptom, recovery }| {
            // A late server joins a later request, unless there is none.
            let never_offered = is_over
                && !self.any_call
                && matches!(recovery, Recovery::Server(name) if self.servers.contains_key(name));
            Symptom { sure: symptom.sure || never_offered, ..symptom.clone() }
        })
    }
}
