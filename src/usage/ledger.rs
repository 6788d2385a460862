//! Adds up one agent's reports of usage, for the limiter and for `diagnose` alike.

use std::{cmp::max_by_key, collections::HashMap, ops::Add};

use super::{history::SessionHistory, runs::Runs};
use crate::trace::{Tokens, Usage};

/// How many messages of a turn are told apart. Those before them are too old to be repeated.
const MAX_MESSAGES: usize = 10_000;

#[derive(Default)]
pub struct Ledger {
    runs: Runs,
    sessions: HashMap<String, SessionUsage>,
    /// A transcript's latest running total, and the sum of that total's rises.
    last_recorded: Tokens,
    recorded: Option<Tokens>,
}

/// The usage of a session whose records name it.
#[derive(Default)]
struct SessionUsage {
    /// The sum of the figures for each turn.
    turns: Tokens,
    /// The running total, where `turns` may leave out subagents.
    total: Option<Tokens>,
    /// The messages since the last turn was summed up: the latest by id, and the sum of the others.
    messages: HashMap<String, Tokens>,
    older_messages: Tokens,
}

impl Ledger {
    pub fn add(&mut self, usage: Usage) {
        match usage {
            Usage::RunStarted { session } => self.runs.start(session),
            Usage::TurnStarted => self.runs.start_turn(),
            Usage::RunEnded { total } => self.runs.end(total),
            Usage::Message { session, id, tokens } => {
                let session = self.sessions.entry(session.into()).or_default();
                if session.messages.len() == MAX_MESSAGES && !session.messages.contains_key(id) {
                    session.older_messages = session.unsummed();
                    session.messages.clear();
                }
                session.messages.insert(id.into(), tokens);
            }
            Usage::Turn { session, tokens, total } => {
                let session = self.sessions.entry(session.into()).or_default();
                *session = SessionUsage { turns: session.turns + tokens, total, ..SessionUsage::default() };
            }
            Usage::Recorded { total, .. } => {
                self.recorded = Some(self.recorded.unwrap_or_default() + total.since(self.last_recorded));
                self.last_recorded = total;
            }
        }
    }

    /// Returns the usage that is known, by the name of its source, and whether that is all of it. `history` tells
    /// which share of a session's running total is this call's.
    pub fn parts(&self, history: impl Fn(&str) -> Option<SessionHistory>) -> (Vec<(String, Tokens)>, bool) {
        let (mut parts, mut is_complete) = self.runs.parts(&history);
        for (id, session) in &self.sessions {
            let turns = session.total.map_or(session.turns, |total| match history(id) {
                Some(SessionHistory { before: Some(before), .. }) => larger(total.since(before), session.turns),
                Some(SessionHistory { has_past: true, .. }) => session.turns,
                _ => total,
            });
            parts.push((id.clone(), turns + session.unsummed()));
            is_complete &= session.messages.is_empty();
        }
        (parts, is_complete)
    }

    /// Whether every run and turn has given its total.
    pub fn is_complete(&self) -> bool {
        self.parts(|_| None).1
    }

    /// Whether `session` has had messages since its last turn was summed up.
    pub fn has_open_turn(&self, session: &str) -> bool {
        self.sessions.get(session).is_some_and(|session| !session.messages.is_empty())
    }

    /// Whether [`total`](Self::total) may include earlier runs of a session.
    pub fn has_running_total(&self) -> bool {
        let exceeds_turns = |session: &SessionUsage| session.total.is_some_and(|total| total != session.turns);
        self.runs.has_total() || self.sessions.values().any(exceeds_turns)
    }

    /// Returns all that one trace reports. A transcript's totals leave out a run that was killed, and its messages
    /// leave out subagents.
    pub fn total(&self) -> Option<Tokens> {
        let reported = self.parts(|_| None).0.into_iter().map(|(_, tokens)| tokens).reduce(Tokens::add);
        reported.into_iter().chain(self.recorded).reduce(larger)
    }
}

impl SessionUsage {
    fn unsummed(&self) -> Tokens {
        self.messages.values().copied().fold(self.older_messages, Tokens::add)
    }
}

fn larger(first: Tokens, second: Tokens) -> Tokens {
    max_by_key(first, second, |tokens| tokens.total())
}
