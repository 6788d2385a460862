//! The rule, as a pure state machine: the same operations at the same times give the same state on any machine.
//!
//! Clients of one Redis each replay a shared log through it, so a change to the rule needs a new
//! [`FORMAT`](super::store::FORMAT), and a log of an earlier format must still be replayed as its writers did. See
//! [`State::old_format`].

mod admission;
mod budget;
mod cost;
mod rate;
#[cfg(test)]
mod simulation;
mod state;
#[cfg(test)]
mod tests;

pub use budget::{Bucket, ByKind, TokenCounts, TokenKind};
pub use rate::Micros;
use rate::Rate;
use serde::{Deserialize, Serialize};
pub use state::{Call, CallState, Learned, Lease, Limits, State, UsagePart, micros};

use super::{Holder, LeaseId, Wait};

const MINUTE: Micros = 60_000_000;
/// The cap on a Retry-After, and on how long an entry counts without a sign of life.
pub const HOUR: Micros = 60 * MINUTE;
/// How long a lapsed entry can still be renewed or settled.
const GRACE: Micros = 10 * MINUTE;
/// A longer gap between two operations means that the quota was not in use.
const MAX_OUTAGE: Micros = 10 * MINUTE;
/// The most calls that may wait or run at once.
pub const MAX_CALLS: usize = 10_000;

/// Each can be repeated without harm, as it is when a connection breaks before the answer. They are stored by
/// position, so the order of the variants and of all their fields is part of the format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Operation {
    /// Admits the call, or else keeps its place in the queue for the time in `queue_ttl`.
    Acquire {
        limits: Limits,
        call: Call,
        queue_ttl: Option<Micros>,
    },
    /// Ends a lease or a wait. Without `used`, the reservation stands.
    End {
        id: LeaseId,
        used: Option<TokenCounts>,
    },
    Renew(Vec<LeaseId>),
    Hold(Micros),
    /// Reads the state, for `status`. Stores answer it from a copy. Only logs of format 1 contain it.
    Look(Limits),
    Reset,
    /// `Acquire`, from a call that first asked `age` ago and should have a place in the queue. If it has none, the store
    /// has lost data or was out of reach, and the calls that still run get time to rejoin.
    Retry {
        limits: Limits,
        call: Call,
        queue_ttl: Option<Micros>,
        age: Micros,
    },
    /// Gives a call that has run for `age` the lease that the store has lost, whatever the limits say.
    Rejoin {
        limits: Limits,
        call: Call,
        reserved: TokenCounts,
        age: Micros,
    },
    /// `End`, with the usage that was read from the call's output, which may include that of calls nested in it.
    Settle {
        id: LeaseId,
        parts: Vec<UsagePart>,
        is_complete: bool,
    },
    /// `End`, with what a relayed request took of every budget.
    SettleCost {
        id: LeaseId,
        tokens: TokenCounts,
        requests: f64,
    },
}

impl Operation {
    /// Ends a wait, or the lease of a call that was never made, at no cost.
    pub fn cancel(id: LeaseId) -> Self {
        Self::SettleCost { id, tokens: TokenCounts::default(), requests: 0.0 }
    }

    /// The call that it brings to the quota.
    pub fn call(&self) -> Option<&Call> {
        match self {
            Self::Acquire { call, .. } | Self::Retry { call, .. } | Self::Rejoin { call, .. } => Some(call),
            _ => None,
        }
    }

    /// The lease or the wait that it ends.
    pub fn ended(&self) -> Option<LeaseId> {
        match self {
            Self::End { id, .. } | Self::Settle { id, .. } | Self::SettleCost { id, .. } => Some(*id),
            _ => None,
        }
    }

    /// Its caller's limits.
    fn limits(&self) -> Option<Limits> {
        match self {
            Self::Acquire { limits, .. } | Self::Retry { limits, .. } | Self::Rejoin { limits, .. } => Some(*limits),
            Self::Look(limits) => Some(*limits),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    Admitted {
        reserved: TokenCounts,
    },
    Wait(Wait),
    /// The queue is at [`MAX_CALLS`].
    QueueFull,
    /// The leases named that the quota does not know.
    Done {
        unknown: Vec<LeaseId>,
    },
    Seen(Box<State>),
}

impl Outcome {
    pub const DONE: Self = Self::Done { unknown: Vec::new() };
}

/// What a store can tell about a holder.
pub enum Liveness {
    Alive,
    /// Dead, but another process may still settle for it.
    Lapsed,
    Gone,
    Unknown,
}

impl State {
    pub fn apply(&mut self, operation: &Operation, now: Micros) -> Outcome {
        self.adopt_limits(operation);
        self.advance(now);
        if operation.limits().is_some() {
            for index in 0..self.leases.len() {
                if !self.leases[index].entry.is_live() {
                    self.write_off(index);
                }
            }
        }
        match operation {
            Operation::Acquire { call, queue_ttl, .. } => self.acquire(call, *queue_ttl),
            Operation::Retry { call, queue_ttl, age, .. } => self.retry(call, *queue_ttl, *age),
            Operation::Rejoin { call, reserved, age, .. } => self.rejoin(call, *reserved, *age),
            Operation::End { id, used } => self.end(*id, *used),
            Operation::Settle { id, parts, is_complete } => self.settle(*id, parts, *is_complete),
            Operation::SettleCost { id, tokens, requests } => self.settle_cost(*id, *tokens, *requests),
            Operation::Renew(ids) => {
                Outcome::Done { unknown: ids.iter().copied().filter(|id| !self.renew(*id)).collect() }
            }
            Operation::Hold(time) => {
                self.hold = self.hold.max(*time).min(HOUR);
                Outcome::DONE
            }
            Operation::Look(_) => Outcome::Seen(Box::new(self.clone())),
            Operation::Reset => {
                let Self { limits, old_format, .. } = *self;
                *self = Self { stamp: now, limits, since_reset: Some(0), old_format, ..Self::default() };
                Outcome::DONE
            }
        }
    }

    /// Answers a look from a copy of the state that will not be stored.
    pub fn look(mut self, limits: Limits, now: Micros) -> Outcome {
        self.set_limits(limits);
        self.old_format = None;
        // Looks leave no mark in the store, so however many are made, they see one gap. All of it must count as
        // silence, or a dead holder would be shown until the next call.
        self.pass_time(now, 0);
        self.apply(&Operation::Look(limits), now)
    }

    /// A changed budget applies from the last operation on, so what the old one left is never waited out.
    pub fn adopt_limits(&mut self, operation: &Operation) {
        if let Some(limits) = operation.limits() {
            self.set_limits(limits);
        }
    }

    pub fn set_limits(&mut self, limits: Limits) {
        if let Some(learned) = &mut self.learned {
            // Nothing was learned for a budget that is new, so it starts from the total.
            for kind in TokenKind::ALL {
                if self.limits.tokens[kind].is_none() && limits.tokens[kind].is_some() {
                    learned.tokens[kind] = learned.tokens.total;
                }
            }
        }
        self.limits = limits;
    }

    /// Lets time pass, and brings every value within its bounds. A clock that went back counts as no time.
    pub fn advance(&mut self, now: Micros) {
        self.pass_time(now, MAX_OUTAGE);
    }

    fn pass_time(&mut self, now: Micros, longest_outage: Micros) {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.stamp, now));
        let limits = self.limits;
        // Only lowered limits leave more owed than the cap allows.
        self.forgive(ByKind::from_fn(|kind| {
            self.tokens[kind] - limits.rate(Bucket::Tokens(kind)).refill(self.tokens[kind], 0, limits.max_debt)
        }));
        for bucket in Bucket::ALL {
            let owed = limits.rate(bucket).refill(self.owed(bucket), elapsed, self.max_debt(bucket));
            *self.owed_mut(bucket) = owed;
            for lease in &mut self.leases {
                let refundable = lease.refundable_mut(bucket);
                *refundable = refundable.min(owed).max(0.0);
            }
        }
        self.hold = self.hold.min(HOUR).saturating_sub(elapsed);
        self.recovery = self.recovery.min(HOUR).saturating_sub(elapsed);
        self.since_reset = self.since_reset.map(|time| time.saturating_add(elapsed));

        let keep = |entry: &mut CallState, silence: Micros| {
            entry.call.ttl = entry.call.ttl.min(HOUR);
            // One step takes only a little of the grace, so that a clock's jump forgets nobody.
            let most = entry.silence.max(entry.call.ttl).saturating_add(GRACE / 10);
            entry.silence = entry.silence.saturating_add(silence).min(most);
            entry.age = entry.age.saturating_add(elapsed);
            entry.silence < entry.call.ttl + GRACE
        };
        self.queue.retain_mut(|entry| keep(entry, elapsed));
        // While nobody at all was heard, it may have been the store that was away. So one gap cannot end a lease.
        let may_be_outage = elapsed <= longest_outage && !self.follows_format_1();
        self.leases.retain_mut(|lease| {
            let silence = if may_be_outage { elapsed.min(lease.entry.call.ttl / 2) } else { elapsed };
            keep(&mut lease.entry, silence)
        });

        // A quota does not turn cold merely because its calls are long.
        let is_busy = self.must_guess() && self.leases.iter().any(|lease| lease.entry.is_live());
        if !is_busy && let Some(learned) = &mut self.learned {
            learned.age = learned.age.saturating_add(elapsed);
        }
    }

    /// Updates each call by whether its holder is alive. A waiter is not renewed by that, since it may be stopped.
    pub fn sweep(&mut self, mut look: impl FnMut(LeaseId, &Holder) -> Liveness) {
        self.queue
            .retain(|entry| matches!(look(entry.call.id, &entry.call.holder), Liveness::Alive | Liveness::Unknown));
        for index in (0..self.leases.len()).rev() {
            let entry = &mut self.leases[index].entry;
            match look(entry.call.id, &entry.call.holder) {
                Liveness::Alive => entry.silence = 0,
                Liveness::Lapsed => entry.silence = entry.silence.max(entry.call.ttl),
                Liveness::Gone => {
                    self.write_off(index);
                    self.remove(index);
                }
                Liveness::Unknown => {}
            }
        }
    }

    fn renew(&mut self, id: LeaseId) -> bool {
        self.leases.iter_mut().find(|lease| lease.id() == id).map(|lease| lease.entry.silence = 0).is_some()
    }

    fn remove(&mut self, index: usize) -> Lease {
        let lease = self.leases.remove(index);
        for borrower in self.leases.iter_mut().filter(|other| other.lender == Some(lease.id())) {
            borrower.lender = lease.lender;
        }
        lease
    }
}
