//! Tool calls: which are still open, which ran into a fault, and whether a later one made up for it.

use std::collections::{HashMap, VecDeque};

use super::{
    repetition::fingerprint,
    setback::{Cure, Setback, explain, of_known_command, server_of},
    staging::Staging,
};
use crate::diagnose::{
    event::{Call, Server},
    json::Escaped,
    sign::{Sign, clip, remember},
    signature::Source,
    work::Work,
};

/// How many open calls, failures and servers are remembered. Past that, the oldest are forgotten.
const REMEMBERED: usize = 128;

#[derive(Default)]
pub struct Tools {
    pub staging: Staging,
    open: VecDeque<Open>,
    setbacks: Vec<Setback>,
    /// Failures with no known cause that nothing has made up for. The agent may yet say that they were denied.
    unexplained: VecDeque<(String, Setback)>,
    servers: HashMap<String, Server>,
    /// The model's latest output, if that was a call.
    latest: Option<(Work, String)>,
    any_call: bool,
    written: bool,
    /// Whether a tool has shown the model the words of a denial, which it may then quote.
    read_of_denial: bool,
}

pub struct Open {
    id: String,
    pub tool: String,
    pub work: Work,
    pub input: String,
    pub fingerprint: u64,
    pub line: u64,
    denied: bool,
}

impl Tools {
    pub fn open_work(&self, id: &str) -> Option<Work> {
        self.open.iter().rfind(|call| call.id == id).map(|call| call.work)
    }

    pub fn last_open(&self) -> Option<&Open> {
        self.open.back()
    }

    pub fn has_written(&self) -> bool {
        self.written
    }

    pub fn may_quote_denial(&self) -> bool {
        self.read_of_denial
    }

    pub fn replied(&mut self) {
        self.latest = None;
    }

    pub fn call(&mut self, call: &Call, line: u64) {
        if self.open.len() == REMEMBERED {
            self.open.pop_front();
        }
        if matches!(call.work, Work::Command | Work::Test | Work::Edit) {
            self.staging.called(call.input);
        }
        self.any_call = true;
        self.latest = Some((call.work, call.tool.into()));
        // A long command is often a here-document, with the command that matters after it.
        let input = if call.work.is_shell() { call.input } else { clip(call.input) };
        self.open.push_back(Open {
            id: call.id.into(),
            tool: call.tool.into(),
            work: call.work,
            input: input.into(),
            fingerprint: fingerprint(&[call.tool, call.input]),
            line,
            denied: false,
        });
    }

    pub fn close(&mut self, id: &str) -> Option<Open> {
        self.open.remove(self.open.iter().rposition(|call| call.id == id)?)
    }

    /// The turn is over. A command may be left running on purpose, but an MCP call's work is lost.
    pub fn abandon(&mut self) {
        for call in std::mem::take(&mut self.open).into_iter().filter(|call| call.work == Work::Mcp) {
            let evidence = format!("the turn ended before {} had answered", call.tool);
            self.add(Sign::new("mcp.tool-timeout", call.line, &evidence), Cure::Tool(call.tool));
        }
    }

    pub fn shown_to_model(&mut self, output: &str) {
        let mut patterns = Source::Reply.signatures().iter().filter_map(|signature| signature.unless_read.as_ref());
        self.read_of_denial = self.read_of_denial || patterns.any(|words| words.is_match(output));
    }

    pub fn succeeded(&mut self, call: Open, output: Escaped, line: u64, recovered: &mut Vec<Sign>) {
        // In `git commit | tail`, the status is that of `tail`.
        if matches!(call.work, Work::Command | Work::Test)
            && let Some(found) = of_known_command(&call, || output.ends(), line, &self.staging)
        {
            return self.add(found.sign, found.cure);
        }
        if matches!(call.work, Work::Command | Work::Test) {
            self.staging.worked(&call.input);
        }
        self.written |= call.work.changes_files();
        if call.work == Work::Mcp {
            self.note_server(server_of(&call.tool), Server::Up);
        }
        self.cure(|cure| cure.is(&call), recovered);
    }

    pub fn failed(&mut self, call: Open, output: &str, line: u64, recovered: &mut Vec<Sign>) {
        // claude-code puts a command's status on a line before its output.
        let output =
            output.strip_prefix("Exit code ").and_then(|rest| rest.split_once('\n')).map_or(output, |(_, rest)| rest);
        if call.work == Work::Mcp
            && let Some(found) = Source::Missing.find(clip(output))
        {
            return self.missing(&call.tool, Sign::matched(found, line));
        }
        if let Some(Setback { sign, cure }) = explain(&call, output.trim_start(), line, &self.staging) {
            return self.add(sign, cure);
        }
        let cure = Cure::of_refusal(call.work, &call.tool);
        let sign = Sign::new("agent.permissions", line, output);
        if call.denied {
            return self.add(sign, cure);
        }
        // A test that fails has run, and a tool that objects has been reached.
        if matches!(call.work, Work::Test | Work::Mcp) {
            self.cure(|cure| matches!(cure, Cure::Shell | Cure::Test | Cure::Server(_)) && cure.is(&call), recovered);
        }
        if self.unexplained.len() == REMEMBERED {
            self.unexplained.pop_front();
        }
        self.unexplained.push_back((call.id, Setback { sign, cure }));
    }

    pub fn denied(&mut self, id: &str, tool: &str, line: u64) {
        if let Some(call) = self.open.iter_mut().find(|call| call.id == id) {
            call.denied = true;
        } else if let Some(at) = self.unexplained.iter().position(|(call, _)| call == id) {
            self.unexplained.remove(at).into_iter().for_each(|(_, denied)| self.add(denied.sign, denied.cure));
        } else if !self.any_call {
            self.add(Sign::new("agent.permissions", line, &format!("{tool} was denied")), Cure::Tool(tool.into()));
        }
    }

    /// The model called a tool of this server, and the agent did not have it.
    pub fn missing(&mut self, server: &str, sign: Sign) {
        let server = server_of(server);
        // A model may invent a tool. That is its own fault, unless the server is known to be absent.
        let state = self.servers.get(&server).copied();
        if state != Some(Server::Up) {
            self.add(Sign { sure: state.is_some(), ..sign }, Cure::Server(server));
        }
    }

    /// Blames the cap for the model's latest output, if that was a call.
    pub fn cut(&mut self, sign: &Sign) -> bool {
        let Some((work, tool)) = self.latest.clone() else { return false };
        self.add(sign.clone(), if work == Work::Mcp { Cure::Tool(tool) } else { Cure::Change(tool) });
        true
    }

    pub fn server(&mut self, name: &str, state: Server, detail: &str, line: u64, recovered: &mut Vec<Sign>) {
        let server = server_of(name);
        self.note_server(server.clone(), state);
        let what = match state {
            Server::Up => return self.cure(|cure| matches!(cure, Cure::Server(name) if *name == server), recovered),
            Server::Starting => "was still starting when the model was called",
            Server::Down => "failed to start",
        };
        let evidence = format!("MCP server {name} {what}{}{detail}", if detail.is_empty() { "" } else { ": " });
        self.add(Sign::new("mcp.starts", line, &evidence).sure_if(state == Server::Down), Cure::Server(server));
    }

    fn note_server(&mut self, server: String, state: Server) {
        if self.servers.len() < REMEMBERED {
            self.servers.insert(server, state);
        }
    }

    fn add(&mut self, sign: Sign, cure: Cure) {
        // A harness records an error first with no step's name, and then with it.
        self.setbacks
            .retain(|old| !(old.sign.id == sign.id && matches!(&old.cure, Cure::Tool(tool) if tool.is_empty())));
        let is_new =
            self.setbacks.iter().all(|old| (old.sign.id, old.sign.sure, &old.cure) != (sign.id, sign.sure, &cure));
        if is_new && self.setbacks.iter().filter(|old| old.sign.id == sign.id).count() < REMEMBERED {
            self.setbacks.push(Setback { sign, cure });
        }
    }

    fn cure(&mut self, cures: impl Fn(&Cure) -> bool, recovered: &mut Vec<Sign>) {
        self.unexplained.retain(|(_, setback)| !cures(&setback.cure));
        for setback in self.setbacks.extract_if(.., |setback| cures(&setback.cure)) {
            remember(recovered, setback.sign);
        }
    }

    /// The faults that nothing made up for. `is_over` says whether the trace shows the turn's end.
    pub fn signs(&self, is_over: bool) -> impl Iterator<Item = Sign> {
        self.setbacks.iter().map(move |Setback { sign, cure }| {
            // A late server joins a later request, unless there is none.
            let never_offered =
                is_over && !self.any_call && matches!(cure, Cure::Server(name) if self.servers.contains_key(name));
            Sign { sure: sign.sure || never_offered, ..sign.clone() }
        })
    }
}
