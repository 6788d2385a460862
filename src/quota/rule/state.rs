//! A quota's stored state. Every time but the stamp is relative, so no stored value can point into the far future.

use std::{num::NonZeroU64, time::Duration};

use serde::{Deserialize, Serialize, Serializer, ser::SerializeStruct};

use super::{Bucket, ByKind, Micros, Rate, TokenCounts, TokenKind};
use crate::quota::{Holder, LeaseId, Notice, Settings, holder::digest};

pub fn micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// The store's clock at the last operation.
    pub stamp: Micros,
    /// Those of the last caller to arrive.
    pub limits: Limits,
    /// Charged and not yet refilled. Above the budget, it is debt.
    pub tokens: ByKind<f64>,
    pub requests: f64,
    /// What is left of a provider's Retry-After.
    pub hold: Micros,
    pub learned: Option<Learned>,
    /// In order of admission.
    pub leases: Vec<Lease>,
    /// In order of arrival.
    pub queue: Vec<CallState>,
    /// All the debt that has not fitted under the cap.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forgiven: u64,
    /// How much longer nobody is admitted, so that running calls can rejoin a store that has lost them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recovery: Micros,
    #[serde(default, skip_serializing_if = "is_default")]
    pub since_reset: Option<Micros>,
    /// The format of the log that is being replayed, if that is an earlier one.
    #[serde(skip)]
    pub old_format: Option<u32>,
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
    /// Whether a log of format 1 is being replayed. Its writers had no cold start and no charge for unreported usage,
    /// and took every gap for silence. Under today's rule the replay would refuse calls that they went on to make.
    pub fn follows_format_1(&self) -> bool {
        self.old_format == Some(1)
    }

    /// The longest that what is owed of `bucket` may take to refill. Before format 3, requests ran up no debt.
    pub fn max_debt(&self, bucket: Bucket) -> Micros {
        if bucket == Bucket::Requests && self.old_format.is_some() { self.limits.window } else { self.limits.max_debt }
    }

    pub fn owed(&self, bucket: Bucket) -> f64 {
        match bucket {
            Bucket::Tokens(kind) => self.tokens[kind],
            Bucket::Requests => self.requests,
        }
    }

    pub fn owed_mut(&mut self, bucket: Bucket) -> &mut f64 {
        match bucket {
            Bucket::Tokens(kind) => &mut self.tokens[kind],
            Bucket::Requests => &mut self.requests,
        }
    }

    /// What is free of `bucket`, or below zero, the debt. `None` is no limit.
    pub fn available(&self, bucket: Bucket) -> Option<i64> {
        self.limits.rate(bucket).available(self.owed(bucket))
    }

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
    pub tokens: ByKind<Option<NonZeroU64>>,
    pub requests: Option<NonZeroU64>,
    pub concurrency: Option<u32>,
    pub estimate: Option<u64>,
    pub window: Micros,
    pub max_debt: Micros,
}

impl Limits {
    pub fn of(settings: &Settings) -> Self {
        Self {
            tokens: ByKind { total: settings.tokens, input: settings.input_tokens, output: settings.output_tokens },
            requests: settings.requests,
            concurrency: settings.concurrency.map(u32::from),
            estimate: settings.estimate.filter(|tokens| *tokens > 0),
            window: micros(settings.window()),
            max_debt: micros(settings.max_debt()),
        }
    }

    /// Whether any budget of tokens is set.
    pub fn counts_tokens(&self) -> bool {
        !is_default(&self.tokens)
    }

    /// Leaves out input and output where they have no budget, which keeps the state small.
    pub fn counted(&self, tokens: TokenCounts) -> TokenCounts {
        ByKind::from_fn(|kind| if kind == TokenKind::Total || self.tokens[kind].is_some() { tokens[kind] } else { 0 })
    }

    pub fn within_budget(&self, tokens: TokenCounts) -> TokenCounts {
        self.counted(ByKind::from_fn(|kind| tokens[kind].min(self.tokens[kind].map_or(u64::MAX, u64::from))))
    }

    /// The least that a call pays if it neither states its size nor reports its usage: the configured estimate, or
    /// else a quarter of each budget.
    pub fn unmetered_cost(&self) -> TokenCounts {
        if !self.counts_tokens() {
            return TokenCounts::default();
        } else if let Some(estimate) = self.estimate {
            return self.within_budget(TokenCounts::unsplit(estimate));
        }
        let quarter = ByKind::from_fn(|kind| self.tokens[kind].map_or(0, |budget| budget.get().div_ceil(4)));
        match self.tokens.total {
            Some(_) => ByKind::from_fn(|kind| quarter[kind].min(quarter.total)),
            None => TokenCounts::split(quarter.input, quarter.output),
        }
    }

    pub fn budget(&self, bucket: Bucket) -> Option<NonZeroU64> {
        match bucket {
            Bucket::Tokens(kind) => self.tokens[kind],
            Bucket::Requests => self.requests,
        }
    }

    pub fn rate(&self, bucket: Bucket) -> Rate {
        Rate::new(self.budget(bucket), self.window)
    }
}

/// The size of recent calls.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Learned {
    pub tokens: TokenCounts,
    pub age: Micros,
}

/// A call, as its caller describes it.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Call {
    pub id: LeaseId,
    pub holder: Holder,
    /// `None` leaves the estimate to the quota.
    pub tokens: Option<TokenCounts>,
    /// The leases that it may be nested in.
    pub inside: Vec<LeaseId>,
    /// How long it counts without a sign of life.
    pub ttl: Micros,
    /// How many requests it counts as, if it is one that the meter relays. Any other call counts as one.
    pub weight: Option<f64>,
}

impl Call {
    /// What it asks of `bucket`, where a call that states no size reserves `estimate`.
    pub fn size(&self, bucket: Bucket, estimate: TokenCounts) -> f64 {
        match bucket {
            Bucket::Tokens(kind) => self.tokens.unwrap_or(estimate)[kind] as f64,
            Bucket::Requests => self.weight.unwrap_or(1.0),
        }
    }
}

/// JSON leaves out a weight that is not set. A binary record goes by position, and cannot.
impl Serialize for Call {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { id, holder, tokens, inside, ttl, weight } = self;
        let writes_weight = weight.is_some() || !serializer.is_human_readable();
        let mut fields = serializer.serialize_struct("Call", 5 + usize::from(writes_weight))?;
        fields.serialize_field("id", id)?;
        fields.serialize_field("holder", holder)?;
        fields.serialize_field("tokens", tokens)?;
        fields.serialize_field("inside", inside)?;
        fields.serialize_field("ttl", ttl)?;
        if writes_weight {
            fields.serialize_field("weight", weight)?;
        }
        fields.end()
    }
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub lender: Option<LeaseId>,
    pub reserved: TokenCounts,
    /// What the reservation cost, which is less if debt was forgiven.
    pub charged: ByKind<f64>,
    /// The least that has been owed since its admission. A larger refund would return tokens that time already has.
    pub refundable: ByKind<f64>,
    /// The same two figures, for the budget of requests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests_charged: f64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests_refundable: f64,
    /// It has been charged as a call that will never report its usage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub written_off: bool,
    /// What the calls nested in it have paid for, and it need not pay again if their output passes through it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paid_inside: Vec<UsagePart>,
    /// The same for the relayed requests nested in it. They know no source, so one sum stands for them all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub relayed: TokenCounts,
}

/// The part of a call's usage that came from one source, such as an agent's session.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct UsagePart {
    /// A digest of the source's name, of 52 bits, which any reader of JSON keeps exactly.
    pub source: u64,
    pub tokens: TokenCounts,
}

impl UsagePart {
    pub fn new(source: &str, tokens: TokenCounts) -> Self {
        Self { source: digest(source) >> 12, tokens }
    }
}

impl Lease {
    pub fn id(&self) -> LeaseId {
        self.entry.call.id
    }

    pub fn charged_mut(&mut self, bucket: Bucket) -> &mut f64 {
        match bucket {
            Bucket::Tokens(kind) => &mut self.charged[kind],
            Bucket::Requests => &mut self.requests_charged,
        }
    }

    pub fn refundable_mut(&mut self, bucket: Bucket) -> &mut f64 {
        match bucket {
            Bucket::Tokens(kind) => &mut self.refundable[kind],
            Bucket::Requests => &mut self.requests_refundable,
        }
    }
}
