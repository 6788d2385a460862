//! What a meter has seen so far.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::Origin;
use crate::{
    Error,
    profile::AgentName,
    trace::{Tokens, is_zero},
};

/// How many hosts of a kind are remembered.
const MAX_HOSTS: usize = 32;

#[derive(Default)]
pub struct Tally {
    /// The requests that were sent to a provider.
    pub(super) requests: u64,
    /// Those that it took on, and gave no total for.
    pub(super) unreported: u64,
    pub(super) tokens: Option<Tokens>,
    pub(super) waited: Duration,
    /// What counts against the budget: the tokens, and an estimate for each request that is unreported.
    pub(super) spent: u64,
    pub(super) queued: usize,
    pub(super) in_flight: usize,
    /// Whether a request has come, or a reply has moved, since the last look.
    pub(super) has_moved: bool,

    /// No more requests are to be sent.
    pub(super) is_draining: bool,

    /// When the budget first refused a request.
    pub over_budget: Option<Instant>,
    /// Why the quota first refused one.
    pub not_admitted: Option<Error>,
    pub(super) has_crashed: bool,
    /// Whether a client was turned from a WebSocket to HTTP.
    pub refused_websocket: bool,
    /// The agents whose requests have come.
    pub agents: BTreeSet<AgentName>,
    /// The hosts whose traffic was passed on unread.
    pub other_hosts: HostList,
    /// Those of them that were sent what looks like a request for a model.
    pub undeclared: HostList,
    /// The providers at which a client refused the run's certificate.
    pub distrusted: HostList,
}

#[derive(Default)]
pub struct HostList(pub BTreeSet<String>);

impl HostList {
    /// Returns whether it is new.
    pub(super) fn add(&mut self, origin: &Origin) -> bool {
        self.0.len() < MAX_HOSTS && self.0.insert(origin.to_string())
    }
}

/// A run's totals. Counts that were not observed are `None`, and never zero.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub requests: u64,
    input: Option<u64>,
    cached: Option<u64>,
    #[serde(skip_serializing_if = "is_zero")]
    cache_write: u64,
    output: Option<u64>,
    pub waited_seconds: f64,
    #[serde(skip_serializing_if = "is_zero")]
    pub unreported: u64,
}

impl Usage {
    pub fn tokens(&self) -> Option<Tokens> {
        Some(Tokens { input: self.input?, cached: self.cached?, cache_write: self.cache_write, output: self.output? })
    }
}

impl Tally {
    pub fn usage(&self) -> Usage {
        let all_were_refused = self.requests > 0 && self.unreported == 0;
        let tokens = self.tokens.or(all_were_refused.then(Tokens::default));
        Usage {
            requests: self.requests,
            input: tokens.map(|tokens| tokens.input),
            cached: tokens.map(|tokens| tokens.cached),
            cache_write: tokens.map_or(0, |tokens| tokens.cache_write),
            output: tokens.map(|tokens| tokens.output),
            waited_seconds: seconds(self.waited),
            unreported: self.unreported,
        }
    }

    /// Whether there has been progress since the last call. A wait for a turn counts, since it has a deadline of its
    /// own. A silent request in flight is a stall, whoever waits behind it.
    pub fn take_progress(&mut self) -> bool {
        std::mem::take(&mut self.has_moved) || self.queued > 0 && self.in_flight == 0
    }
}

/// Returns a time to the millisecond.
pub(super) fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}
