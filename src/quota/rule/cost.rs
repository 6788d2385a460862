//! What a call costs: its estimate, its settlement, and what it pays if it never reports its usage.

use super::{Learned, Lease, LeaseId, MAX_CALLS, Outcome, State, UsagePart};

/// After this many windows with no news, what was learned about the size of calls no longer counts.
const MEMORY_WINDOWS: u64 = 60;

impl State {
    /// What a call that states no size reserves.
    pub fn estimate(&self) -> u64 {
        if self.must_guess() {
            return self.within_budget(self.recent_size().unwrap_or(self.limits.unmetered_cost()));
        }
        let configured = self.limits.estimate.unwrap_or(0) as f64;
        let faded = self.learned.map_or(configured, |learned| {
            learned.tokens as f64 + (configured - learned.tokens as f64) * self.staleness(learned).min(1.0)
        });
        self.within_budget(faded.round() as u64)
    }

    /// Whether nothing is known about the size of calls. Those that state none then run one at a time.
    pub fn is_cold(&self) -> bool {
        self.must_guess() && self.recent_size().is_none()
    }

    /// Whether tokens are limited, and no estimate is configured.
    pub(super) fn must_guess(&self) -> bool {
        self.limits.tokens.is_some() && self.limits.estimate.is_none() && !self.follows_format_1
    }

    fn recent_size(&self) -> Option<u64> {
        self.learned.filter(|learned| self.staleness(*learned) < 1.0).map(|learned| learned.tokens)
    }

    /// From 0 when it is new to 1 when it no longer counts.
    fn staleness(&self, learned: Learned) -> f64 {
        learned.age as f64 / self.limits.window.max(1).saturating_mul(MEMORY_WINDOWS) as f64
    }

    fn within_budget(&self, tokens: u64) -> u64 {
        self.limits.tokens.map_or(tokens, |budget| tokens.min(budget.get()))
    }

    /// Ends a call with the usage that was read from its output, less what the calls nested in it have paid of that.
    pub(super) fn settle(&mut self, id: LeaseId, parts: &[UsagePart], is_complete: bool) -> Outcome {
        let Some(lease) = self.leases.iter_mut().find(|lease| lease.id() == id) else {
            return self.end(id, None);
        };
        let mut unpaid = parts.to_vec();
        for part in &mut unpaid {
            for paid in lease.paid_inside.iter_mut().filter(|paid| paid.source == part.source) {
                let shared = paid.tokens.min(part.tokens);
                paid.tokens -= shared;
                part.tokens -= shared;
            }
        }
        unpaid.retain(|part| part.tokens > 0);
        let used = unpaid.iter().map(|part| part.tokens).fold(0, u64::saturating_add);
        // Knowing a part of the usage is never cheaper than knowing none.
        let least = lease.entry.call.tokens.unwrap_or(self.limits.unmetered_cost()).max(lease.reserved);

        let inside = lease.entry.call.inside.clone();
        if self.limits.tokens.is_some() {
            for outer in self.leases.iter_mut().filter(|outer| inside.contains(&outer.id())) {
                outer.paid_inside.extend(&unpaid);
                outer.paid_inside.truncate(MAX_CALLS);
            }
        }
        self.end(id, (is_complete || used > least).then_some(used))
    }

    pub(super) fn end(&mut self, id: LeaseId, used: Option<u64>) -> Outcome {
        self.queue.retain(|entry| entry.call.id != id);
        let Some(index) = self.leases.iter().position(|lease| lease.id() == id) else {
            return Outcome::Done { unknown: vec![id] };
        };
        let Some(used) = used else {
            self.write_off(index);
            self.remove(index);
            return Outcome::DONE;
        };
        let lease = self.remove(index);
        let excess = used as f64 - lease.charged;
        if excess < 0.0 {
            self.refund(index, &lease, -excess);
        } else {
            let charged = self.charge(excess);
            self.forgive_uncharged(excess, charged);
        }
        // A call that used nothing failed early, and says nothing about the next.
        if used > 0 {
            let size = self.within_budget(used);
            // One small call says little about the next, so even the first moves the estimate only half way down.
            let halfway = self.estimate().midpoint(size);
            let tokens = if self.is_cold() { halfway.max(size) } else { halfway };
            self.learned = Some(Learned { tokens, age: 0 });
        }
        Outcome::DONE
    }

    /// Charges the lease at `index` as a call that will never report its usage. One that stated its size pays that.
    /// Any other pays at least [`unmetered_cost`](super::Limits::unmetered_cost), however small recent calls were.
    pub(super) fn write_off(&mut self, index: usize) {
        if self.limits.tokens.is_none() || self.follows_format_1 || self.leases[index].written_off {
            return;
        }
        let mut lease = self.leases[index].clone();
        if lease.entry.call.tokens.is_none() {
            let shortfall = self.limits.unmetered_cost().saturating_sub(lease.reserved);
            let charged = self.charge(shortfall as f64);
            lease.reserved += shortfall;
            lease.charged += charged;
            // The holder may only have been slow, and may still settle.
            lease.refundable += charged;
            // Otherwise one small call would let any number of unmetered ones start together, for as long as they last.
            if let Some(learned) = &mut self.learned {
                learned.tokens = learned.tokens.max(learned.tokens.midpoint(lease.reserved));
            }
            self.pending.unmetered_calls += 1;
            self.pending.unmetered_tokens = self.pending.unmetered_tokens.saturating_add(lease.reserved);
        }
        self.forgive_uncharged(lease.reserved as f64, lease.charged);
        self.leases[index] = Lease { written_off: true, ..lease };
    }

    /// Adds to what is owed, up to the cap on debt. Returns how much of `tokens` fitted.
    pub(super) fn charge(&mut self, tokens: f64) -> f64 {
        let before = self.tokens;
        self.tokens = self.limits.token_rate().refill(before + tokens, 0, self.limits.max_debt);
        self.tokens - before
    }

    fn forgive_uncharged(&mut self, cost: f64, charged: f64) {
        if self.limits.tokens.is_some() {
            self.forgive(cost - charged);
        }
    }

    /// Records debt that did not fit under the cap. Less than a token is an error of rounding.
    pub(super) fn forgive(&mut self, tokens: f64) {
        let tokens = tokens.round() as u64;
        self.forgiven = self.forgiven.saturating_add(tokens);
        self.pending.forgiven = self.pending.forgiven.saturating_add(tokens);
    }

    /// Leaves things as if `lease`, which stood at `index`, had reserved that much less.
    fn refund(&mut self, index: usize, lease: &Lease, unused: f64) {
        let refund = unused.min(lease.refundable);
        self.tokens -= refund;
        let (earlier, later) = self.leases.split_at_mut(index);
        earlier.iter_mut().for_each(|other| other.refundable = other.refundable.min(lease.refundable - refund));
        later.iter_mut().for_each(|other| other.refundable -= refund);
    }
}
