//! A quota as it stands.

use std::time::Duration;

use serde::{Serialize, Serializer};

use super::{
    LeaseId,
    rule::{Bucket, CallState, State, TokenCounts, TokenKind},
};

/// A quota at one moment. As JSON, its times are in seconds.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The quota's name.
    pub name: String,
    /// The time in which an empty budget refills.
    #[serde(serialize_with = "seconds")]
    pub window: Duration,
    /// `None` if input and output together are not limited.
    pub tokens: Option<Budget>,
    /// `None` if input has no limit of its own.
    pub input_tokens: Option<Budget>,
    /// `None` if output has no limit of its own.
    pub output_tokens: Option<Budget>,
    /// `None` if requests are not limited.
    pub requests: Option<Budget>,
    /// The slots for calls in flight, or `None` if they are not limited.
    pub concurrency: Option<Budget>,
    /// What a call that states no size would reserve.
    pub estimate: u64,
    /// Whether calls that state no size run one at a time, because no real usage has been seen.
    pub cold: bool,
    /// The tokens of debt that have not fitted under `max_debt`, since the state was new or reset.
    pub forgiven: u64,
    /// What is left of a provider's Retry-After.
    #[serde(serialize_with = "seconds")]
    pub hold: Duration,
    /// The calls in flight, the oldest first.
    pub holders: Vec<Caller>,
    /// The calls that wait, in order.
    pub queue: Vec<Caller>,
}

/// One limit, and how much of it is free.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Budget {
    /// As configured.
    pub limit: u64,
    /// Below zero, the debt.
    pub available: i64,
}

/// A call that runs or waits.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Caller {
    /// What `quota settle` takes.
    #[serde(serialize_with = "text")]
    pub lease: LeaseId,
    /// The process that it belongs to.
    pub pid: i32,
    /// That process's host, if the quota is shared between machines.
    pub host: Option<String>,
    /// What it has reserved, or will.
    pub tokens: u64,
    /// How long it has run, or waited.
    #[serde(serialize_with = "seconds")]
    pub age: Duration,
    /// Whether it has borrowed the slot of a call around it.
    pub nested: bool,
}

fn seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_secs_f64())
}

fn text<S: Serializer>(lease: &LeaseId, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(lease)
}

impl Status {
    pub(super) fn of(name: &str, state: &State) -> Self {
        let limits = state.limits;
        let estimate = state.estimate();
        let caller = |entry: &CallState, tokens: TokenCounts, nested| Caller {
            lease: entry.call.id,
            pid: entry.call.holder.pid,
            host: entry.call.holder.host.clone(),
            tokens: tokens.total,
            age: Duration::from_micros(entry.age),
            nested,
        };
        let budget = |bucket| Some(Budget { limit: limits.budget(bucket)?.get(), available: state.available(bucket)? });
        let slots =
            |limit: u32| Budget { limit: limit.into(), available: i64::from(limit) - state.in_flight().count() as i64 };
        Self {
            name: name.into(),
            window: Duration::from_micros(limits.window),
            tokens: budget(Bucket::Tokens(TokenKind::Total)),
            input_tokens: budget(Bucket::Tokens(TokenKind::Input)),
            output_tokens: budget(Bucket::Tokens(TokenKind::Output)),
            requests: budget(Bucket::Requests),
            concurrency: limits.concurrency.map(slots),
            estimate: estimate.total,
            cold: state.is_cold(),
            forgiven: state.forgiven,
            hold: Duration::from_micros(state.hold),
            holders: (state.leases.iter().filter(|lease| lease.entry.is_live()))
                .map(|lease| caller(&lease.entry, lease.reserved, lease.lender.is_some()))
                .collect(),
            queue: (state.queue.iter().filter(|entry| entry.is_live()))
                .map(|entry| caller(entry, entry.call.tokens.unwrap_or(estimate), false))
                .collect(),
        }
    }
}
