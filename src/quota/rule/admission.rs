//! Who goes next: the first to arrive of those that have a slot, once the budget allows.

use std::time::Duration;

use super::{Bucket, ByKind, Call, CallState, HOUR, Lease, MAX_CALLS, Micros, Outcome, State, TokenCounts, TokenKind};
use crate::quota::{LeaseId, Reason, Wait};

enum Slot {
    Free,
    /// A lease lends its slot to one nested call at a time.
    Borrowed(LeaseId),
}

/// What is left for a call that borrows no slot.
#[derive(Clone, Copy)]
struct Capacity {
    has_slot: bool,
    /// False while the quota is cold and a call of unknown size runs.
    takes_unsized: bool,
}

impl State {
    pub(super) fn acquire(&mut self, call: &Call, queue_ttl: Option<Micros>) -> Outcome {
        if let Some(lease) = self.leases.iter().find(|lease| lease.id() == call.id) {
            return Outcome::Admitted { reserved: lease.reserved };
        }
        let place = self.queue.iter().position(|entry| entry.call.id == call.id);
        if place.is_none() && self.queue.len() + self.leases.len() >= MAX_CALLS {
            self.queue.retain(CallState::is_live);
            self.leases.retain(|lease| lease.entry.is_live());
            if self.queue.len() + self.leases.len() >= MAX_CALLS {
                return Outcome::QueueFull;
            }
        }
        if call.weight.is_some() {
            self.release_outer_reservations(call);
        }
        let age = place.map_or(0, |place| self.queue.remove(place).age);
        let place = place.unwrap_or(self.queue.len());
        match self.judge(call, place) {
            Ok(slot) => self.admit(call, slot, call.tokens.unwrap_or_else(|| self.estimate())),
            Err(wait) => {
                if let Some(ttl) = queue_ttl {
                    self.queue.insert(place, CallState { call: Call { ttl, ..call.clone() }, age, silence: 0 });
                }
                Outcome::Wait(wait)
            }
        }
    }

    pub(super) fn retry(&mut self, call: &Call, queue_ttl: Option<Micros>, age: Micros) -> Outcome {
        // It may have been admitted already, by an attempt whose answer it never got.
        let is_known = self.renew(call.id) || self.queue.iter().any(|entry| entry.call.id == call.id);
        if !is_known && !self.was_reset_within(age) {
            // Holders renew four times in a lease's time.
            self.recovery = self.recovery.max(call.ttl.min(HOUR) / 3);
        }
        self.acquire(call, queue_ttl)
    }

    pub(super) fn rejoin(&mut self, call: &Call, reserved: TokenCounts, age: Micros) -> Outcome {
        if self.renew(call.id) {
            return Outcome::Admitted { reserved };
        } else if self.was_reset_within(age) {
            return Outcome::Done { unknown: vec![call.id] };
        }
        let slot = self.slot_for(call, self.capacity()).unwrap_or(Slot::Free);
        self.admit(call, slot, reserved)
    }

    fn was_reset_within(&self, time: Micros) -> bool {
        self.since_reset.is_some_and(|since| since <= time)
    }

    /// The waiter whose turn it is.
    pub fn next_up(&self) -> Option<LeaseId> {
        let capacity = self.capacity();
        let ready = |entry: &&CallState| entry.is_live() && self.slot_for(&entry.call, capacity).is_some();
        self.queue.iter().find(ready).map(|entry| entry.call.id)
    }

    /// The live leases that take a slot of their own.
    pub fn in_flight(&self) -> impl Iterator<Item = &Lease> {
        let live = self.leases.iter().enumerate().filter(|(_, lease)| lease.entry.is_live());
        live.filter_map(|(index, lease)| {
            let lends = |id| self.leases[..index].iter().any(|other| other.id() == id && other.entry.is_live());
            (!lease.lender.is_some_and(lends)).then_some(lease)
        })
    }

    fn capacity(&self) -> Capacity {
        let is_unsized = |lease: &Lease| lease.entry.is_live() && lease.entry.call.tokens.is_none();
        Capacity {
            has_slot: self.limits.concurrency.is_none_or(|limit| self.in_flight().count() < limit as usize),
            takes_unsized: !self.is_cold() || !self.leases.iter().any(is_unsized),
        }
    }

    fn slot_for(&self, call: &Call, capacity: Capacity) -> Option<Slot> {
        let live = || self.leases.iter().filter(|lease| lease.entry.is_live());
        let innermost =
            if call.inside.is_empty() { None } else { live().rfind(|lease| call.inside.contains(&lease.id())) };
        match innermost.map(Lease::id) {
            Some(parent) if live().all(|lease| lease.lender != Some(parent)) => Some(Slot::Borrowed(parent)),
            _ if capacity.has_slot && (capacity.takes_unsized || call.tokens.is_some()) => Some(Slot::Free),
            _ => None,
        }
    }

    /// Whether `call`, with `place` entries before it, may go now.
    fn judge(&self, call: &Call, place: usize) -> Result<Slot, Wait> {
        let capacity = self.capacity();
        let estimate = self.estimate();
        let slot = self.slot_for(call, capacity);
        // A nested call passes those that wait for a slot, since they may be waiting for its parent's. In the
        // same way, a call that states its size passes those that wait for a cold quota to learn theirs.
        let competes =
            |entry: &&CallState| entry.is_live() && (slot.is_none() || self.slot_for(&entry.call, capacity).is_some());
        let need = |call: &Call, bucket| self.limits.rate(bucket).needed(call.size(bucket, estimate));
        let earlier: Vec<_> = self.queue[..place].iter().filter(competes).collect();
        let ahead = earlier.len();
        let delay_for = |bucket| {
            let needed_ahead: f64 = earlier.iter().map(|entry| need(&entry.call, bucket)).sum();
            self.limits.rate(bucket).delay(self.owed(bucket) + needed_ahead, need(call, bucket))
        };
        let delays = Bucket::ALL.into_iter().map(|bucket| (bucket, delay_for(bucket)));
        let (scarcest, for_budget) = delays.max_by_key(|(_, delay)| *delay).expect("there are four budgets");

        let delay = self.hold.max(self.recovery).max(for_budget);
        let reason = match slot {
            None if capacity.has_slot => Reason::Cold,
            None => Reason::Slots { holders: self.in_flight().map(|lease| lease.entry.call.holder.clone()).collect() },
            Some(slot) if delay == 0 && ahead == 0 => return Ok(slot),
            Some(_) if delay == 0 => Reason::Turn,
            Some(_) if delay == self.hold => Reason::RateLimited,
            Some(_) if delay == self.recovery => Reason::Recovering,
            Some(_) => self.shortage(scarcest, need(call, scarcest) as u64),
        };
        let known = !matches!(reason, Reason::Slots { .. } | Reason::Cold | Reason::Turn);
        Err(Wait { reason, ahead, expected: known.then_some(Duration::from_micros(delay)) })
    }

    fn shortage(&self, bucket: Bucket, needed: u64) -> Reason {
        let available = self.available(bucket).unwrap_or(0);
        match bucket {
            Bucket::Tokens(TokenKind::Total) => Reason::Tokens { needed, available },
            Bucket::Tokens(TokenKind::Input) => Reason::InputTokens { needed, available },
            Bucket::Tokens(TokenKind::Output) => Reason::OutputTokens { needed, available },
            Bucket::Requests => Reason::Requests,
        }
    }

    fn admit(&mut self, call: &Call, slot: Slot, reserved: TokenCounts) -> Outcome {
        let charged = ByKind::from_fn(|kind| self.charge(Bucket::Tokens(kind), reserved[kind] as f64));
        let requests_charged = self.charge(Bucket::Requests, call.size(Bucket::Requests, reserved));
        self.leases.push(Lease {
            entry: CallState { call: call.clone(), age: 0, silence: 0 },
            lender: match slot {
                Slot::Free => None,
                Slot::Borrowed(lender) => Some(lender),
            },
            reserved,
            charged,
            refundable: self.tokens,
            requests_charged,
            requests_refundable: self.requests,
            written_off: false,
            paid_inside: Vec::new(),
            relayed: TokenCounts::default(),
        });
        Outcome::Admitted { reserved }
    }
}
