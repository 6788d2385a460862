//! Reads what a call really used from the agents' JSON output, through their trace readers. Only the agents' own fields
//! count: a model that writes "429" holds nobody back.

mod history;
mod ledger;
mod runs;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use history::History;
pub use ledger::Ledger;

use crate::{
    profile::AgentName,
    quota::{TokenCounts, UsagePart},
    text,
    trace::{Event, Json, TraceReader},
};

/// A longer line is passed over.
const MAX_LINE: usize = 64 << 20;

/// A provider's 429, and how long it asked for if the agent says.
#[derive(Debug, PartialEq)]
pub struct RateLimited(pub Option<Duration>);

/// What a call's output says that it used.
#[derive(Debug, Default)]
pub struct Used {
    pub parts: Vec<UsagePart>,
    /// False if no run was seen, or one was cut short, or failed and left neither a total nor a record.
    pub is_complete: bool,
}

impl Used {
    pub fn tokens(&self) -> u64 {
        self.parts.iter().map(|part| part.tokens.total).fold(0, u64::saturating_add)
    }
}

#[derive(Default)]
pub struct OutputUsage {
    count_cached: bool,
    line: Vec<u8>,
    skipping: bool,
    /// A command may start any agents, so each agent's reader sees every record.
    agents: Vec<(Box<dyn TraceReader>, Ledger)>,
}

impl OutputUsage {
    pub fn new(count_cached: bool) -> Self {
        let readers = AgentName::ALL.into_iter().filter_map(|agent| agent.spec().usage_reader);
        let agents = readers.map(|reader| (reader(), Ledger::default())).collect();
        Self { count_cached, line: Vec::new(), skipping: false, agents }
    }

    /// Takes the next piece of output, cut anywhere. Returns the last 429 in the lines that it completes.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Option<RateLimited> {
        let mut limited = None;
        while let Some(end) = memchr::memchr(b'\n', bytes) {
            self.extend(&bytes[..end]);
            limited = self.end_line().or(limited);
            bytes = &bytes[end + 1..];
        }
        self.extend(bytes);
        limited
    }

    pub fn finish(mut self, history: &History) -> (Used, Option<RateLimited>) {
        let limited = self.end_line();
        let mut used = Used { parts: Vec::new(), is_complete: true };
        for (reader, ledger) in &self.agents {
            let (parts, is_complete) = ledger.parts(|session| history.of(reader.format().transcripts()?, session));
            for (source, tokens) in parts {
                let free = if self.count_cached { 0 } else { tokens.cached };
                let counts = TokenCounts::split(tokens.input.saturating_sub(free), tokens.output);
                used.parts.push(UsagePart::new(&source, counts));
            }
            used.is_complete &= is_complete;
        }
        used.is_complete &= !used.parts.is_empty();
        (used, limited)
    }

    fn extend(&mut self, bytes: &[u8]) {
        // What starts neither as JSON nor as a byte-order mark is not kept, so other output costs no memory.
        let first = bytes.trim_ascii_start().first();
        let is_other = self.line.is_empty() && first.is_some_and(|first| !b"{[\xef".contains(first));
        self.skipping |= is_other || self.line.len() + bytes.len() > MAX_LINE;
        if !self.skipping {
            self.line.extend_from_slice(bytes);
        }
    }

    fn end_line(&mut self) -> Option<RateLimited> {
        let line = std::mem::take(&mut self.line);
        if std::mem::take(&mut self.skipping) {
            return None;
        }
        let mut limited = None;
        for record in records(text::without_bom(&String::from_utf8_lossy(&line))) {
            let record = record.object();
            for (reader, ledger) in &mut self.agents {
                let mut note = |event: Event| match event {
                    Event::Usage(usage) => ledger.add(usage),
                    Event::RateLimited(delay) => limited = Some(RateLimited(delay)),
                    _ => {}
                };
                reader.read(&record, &record.get(reader.body_key()).object(), &mut note);
            }
        }
        limited
    }
}

/// Returns the record on a line, or the records in a list.
fn records(line: &str) -> Vec<Json<'_>> {
    // A pipe takes a long line in pieces, and another run's short line can land between two of them.
    let spliced = || serde_json::from_str(&line[line.rfind(r#"{"type":""#)?..]).ok();
    match serde_json::from_str::<Json>(line).ok().or_else(spliced) {
        Some(list) if list.raw().starts_with('[') => list.items(),
        record => record.into_iter().collect(),
    }
}
