//! Adds up one agent's reports of usage.

use std::{collections::HashMap, ops::Add, time::Duration};

use super::{history::SessionHistory, runs::Runs};
use crate::trace::{Event, EventSink, Tokens, Usage};

/// A provider's 429, and how long it asked for if the agent says.
#[derive(Debug, PartialEq)]
pub struct RateLimited(pub Option<Duration>);

#[derive(Default)]
pub struct Ledger {
    pub runs: Runs,
    pub sessions: HashMap<String, SessionUsage>,
    /// The latest 429 that has not been taken.
    pub rate_limited: Option<RateLimited>,
}

/// The usage of a session whose records name it.
#[derive(Default)]
pub struct SessionUsage {
    /// The sum of the figures for each turn.
    turns: Tokens,
    /// The running total, where `turns` may leave out subagents.
    total: Option<Tokens>,
    /// The messages since the last turn was summed up, by id.
    messages: HashMap<String, Tokens>,
}

impl EventSink for Ledger {
    fn emit(&mut self, event: Event) {
        match event {
            Event::RateLimited(delay) => self.rate_limited = Some(RateLimited(delay)),
            Event::Usage(Usage::RunStarted { session }) => self.runs.start(session),
            Event::Usage(Usage::TurnStarted) => self.runs.start_turn(),
            Event::Usage(Usage::RunEnded { total }) => self.runs.end(total),
            Event::Usage(Usage::Message { session, id, tokens }) => {
                self.sessions.entry(session.into()).or_default().messages.insert(id.into(), tokens);
            }
            Event::Usage(Usage::Turn { session, tokens, total }) => {
                let session = self.sessions.entry(session.into()).or_default();
                *session = SessionUsage { turns: session.turns + tokens, total, messages: HashMap::new() };
            }
            _ => {}
        }
    }
}

impl SessionUsage {
    pub fn is_complete(&self) -> bool {
        self.messages.is_empty()
    }

    /// Returns this call's share. `history` is asked only if a running total must be divided.
    pub fn used(&self, history: impl FnOnce() -> Option<SessionHistory>) -> Tokens {
        let turns = self.total.map_or(self.turns, |total| match history() {
            Some(SessionHistory { before: Some(before), .. }) => {
                std::cmp::max_by_key(total.since(before), self.turns, |tokens| tokens.total())
            }
            Some(SessionHistory { has_past: true, .. }) => self.turns,
            _ => total,
        });
        self.messages.values().copied().fold(turns, Tokens::add)
    }
}
