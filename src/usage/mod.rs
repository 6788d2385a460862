//! Reads what a call really used from the agents' JSON output, or from the logs of a harness, through their trace readers.
//! Only the agents' own fields
//! count: a model that writes "429" holds nobody back.

mod history;
mod ledger;
mod logs;
mod runs;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use history::History;
pub use ledger::Ledger;
pub use logs::Logs;

use crate::{
    profile::AgentName,
    quota::{TokenCounts, UsagePart},
    text,
    trace::{Event, IndentedObjects, Json, Tokens, TraceReader, lossy},
};

/// A longer line is passed over.
const MAX_LINE: usize = 64 << 20;
/// The same for a line of plain text, which can only name a log.
const MAX_TEXT_LINE: usize = 8 << 10;

/// A provider's 429, and how long it asked for if the agent says.
#[derive(Debug, PartialEq)]
pub struct RateLimited(pub Option<Duration>);

/// What a call's output says that it used.
#[derive(Debug, Default)]
pub struct Used {
    pub parts: Vec<UsagePart>,
    /// False if no run was seen, or one was cut short, or failed and left neither a total nor a record.
    pub is_complete: bool,
    /// Whether a harness's log was not found, or could not be read.
    pub lacks_log: bool,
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
    objects: IndentedObjects,
    logs: Logs,
    /// A command may start any agents, so each agent's reader sees every record.
    agents: Vec<(Box<dyn TraceReader>, Ledger)>,
}

impl OutputUsage {
    pub fn new(count_cached: bool, logs: Logs) -> Self {
        let readers = AgentName::ALL.into_iter().map(|agent| agent.spec().usage_reader);
        let agents = readers.map(|reader| (reader(), Ledger::default())).collect();
        Self { count_cached, agents, logs, ..Self::default() }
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
        let mut used = Used { parts: Vec::new(), is_complete: true, lacks_log: false };
        let mut charge = |source: &str, tokens: Tokens| {
            let free = if self.count_cached { 0 } else { tokens.cached };
            let counts = TokenCounts::split(tokens.input.saturating_sub(free), tokens.output);
            used.parts.push(UsagePart::new(source, counts));
        };
        for (reader, ledger) in &self.agents {
            let (parts, is_complete) = ledger.parts(|session| history.of(reader.format().transcripts()?, session));
            parts.into_iter().for_each(|(source, tokens)| charge(&source, tokens));
            used.is_complete &= is_complete;
        }
        for log in self.logs.read(history.since) {
            if let Some(tokens) = log.tokens {
                charge(&log.source, tokens);
            }
            used.is_complete &= !log.is_partial;
            used.lacks_log |= log.is_missing;
        }
        used.is_complete &= !used.parts.is_empty();
        (used, limited)
    }

    fn extend(&mut self, bytes: &[u8]) {
        // Little is kept of what starts neither as JSON nor as a byte-order mark, so other output costs no memory.
        let first = self.line.trim_ascii_start().first().or(bytes.trim_ascii_start().first());
        let limit = if first.is_some_and(|first| b"{[\"\xef".contains(first)) { MAX_LINE } else { MAX_TEXT_LINE };
        self.skipping |= self.line.len() + bytes.len() > limit;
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
        let mut objects = std::mem::take(&mut self.objects);
        objects.push(0, line.strip_suffix(b"\r").unwrap_or(&line), &mut |_, piece| {
            limited = self.read(text::without_bom(&lossy(piece))).or(limited.take());
            true
        });
        self.objects = objects;
        limited
    }

    /// Reads a line, or an object that takes several.
    fn read(&mut self, text: &str) -> Option<RateLimited> {
        if !text.trim_ascii_start().starts_with(['{', '[']) {
            self.logs.read_line(text);
            return None;
        }
        let mut limited = None;
        for record in records(text) {
            let record = record.object();
            self.logs.read_record(&record);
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
