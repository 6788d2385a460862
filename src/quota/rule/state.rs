//! A quota's stored state. Every time but the stamp is relative, so no stored value can point into the far future.

use std::{num::NonZeroU64, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Micros, Rate};
use crate::quota::{Holder, LeaseId, Notice, Settings, holder::digest};

pub fn micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// The store's clock at the last operation.
    pub stamp: Micros,
    /// Those of the last caller to arrive.
    pub limits: Limits,
    /// Charged and not yet refilled. Above the budget, it is debt.
    pub tokens: f64,
    pub requests: f64,
    /// What is left of a provider's Retry-After.
    pub hold: Micros,
    pub learned: Option<Learned>,
    /// In order of admission.
    pub leases: Vec<Lease>,
    /// In order of arrival.
    pub queue: Vec<CallState>,
    /// All the debt that has not fitted under the cap.
    #[serde(default)]
    pub forgiven: u64,
    /// How much longer nobody is admitted, so that running calls can rejoin a store that has lost them.
    #[serde(default)]
    pub recovery: Micros,
    #[serde(default)]
    pub since_reset: Option<Micros>,
    /// Set while a log of format 1 is replayed. Its writers had no cold start and no charge for unreported usage, and
    /// took every gap for silence. Under today's rule the replay would refuse calls that they went on to make.
    #[serde(skip)]
    pub follows_format_1: bool,
    /// The store takes this after each operation, and tells that operation's caller.
    #[serde(skip)]
    pub pending: PendingNotices,
}

/// What the rule has decided that a user must hear of.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PendingNotices {
    pub unmetered_calls: usize,
    pub unmetered_tokens: u64,
    pub forgiven: u64,
}

impl State {
    pub fn take_notices(&mut self) -> Vec<Notice> {
        let pending = std::mem::take(&mut self.pending);
        let mut notices = Vec::new();
        if pending.unmetered_calls > 0 {
            notices.push(Notice::Unmetered { calls: pending.unmetered_calls, tokens: pending.unmetered_tokens });
        }
        if pending.forgiven > 0 {
            let max_debt = Duration::from_micros(self.limits.max_debt);
            notices.push(Notice::Forgiven { tokens: pending.forgiven, max_debt });
        }
        notices
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub tokens: Option<NonZeroU64>,
    pub requests: Option<NonZeroU64>,
    pub concurrency: Option<u32>,
    pub estimate: Option<u64>,
    pub window: Micros,
    pub max_debt: Micros,
}

impl Limits {
    pub fn of(settings: &Settings) -> Self {
        Self {
            tokens: settings.tokens,
            requests: settings.requests,
            concurrency: settings.concurrency.map(u32::from),
            estimate: settings.estimate.filter(|tokens| *tokens > 0),
            window: micros(settings.window()),
            max_debt: micros(settings.max_debt()),
        }
    }

    /// The least that a call pays if it neither states its size nor reports its usage: the configured estimate, or
    /// else a quarter of the budget.
    pub fn unmetered_cost(&self) -> u64 {
        self.tokens.map_or(0, |budget| self.estimate.unwrap_or(budget.get().div_ceil(4)).min(budget.get()))
    }

    pub fn token_rate(&self) -> Rate {
        Rate::new(self.tokens, self.window)
    }

    pub fn request_rate(&self) -> Rate {
        Rate::new(self.requests, self.window)
    }
}

/// The size of recent calls.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Learned {
    pub tokens: u64,
    pub age: Micros,
}

/// A call, as its caller describes it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: LeaseId,
    pub holder: Holder,
    /// `None` leaves the estimate to the quota.
    pub tokens: Option<u64>,
    /// The leases that it may be nested in.
    pub inside: Vec<LeaseId>,
    /// How long it counts without a sign of life.
    pub ttl: Micros,
}

/// A call that waits or runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CallState {
    pub call: Call,
    pub age: Micros,
    /// Since its last sign of life.
    pub silence: Micros,
}

impl CallState {
    /// A lapsed entry holds nobody back. It is kept for a while, in case its holder was only slow.
    pub fn is_live(&self) -> bool {
        self.silence < self.call.ttl
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub entry: CallState,
    /// The lease whose slot it has borrowed.
    pub lender: Option<LeaseId>,
    pub reserved: u64,
    /// What the reservation cost, which is less if debt was forgiven.
    pub charged: f64,
    /// The least that has been owed since its admission. A larger refund would return tokens that time already has.
    pub refundable: f64,
    /// It has been charged as a call that will never report its usage.
    #[serde(default)]
    pub written_off: bool,
    /// What the calls nested in it have paid for, and it need not pay again if their output passes through it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paid_inside: Vec<UsagePart>,
}

/// The part of a call's usage that came from one source, such as an agent's session.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct UsagePart {
    /// A digest of the source's name, of 52 bits, which any reader of JSON keeps exactly.
    pub source: u64,
    pub tokens: u64,
}

impl UsagePart {
    pub fn new(source: &str, tokens: u64) -> Self {
        Self { source: digest(source) >> 12, tokens }
    }
}

impl Lease {
    pub fn id(&self) -> LeaseId {
        self.entry.call.id
    }
}
