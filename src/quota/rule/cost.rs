//! What a call costs: its estimate, its settlement, and what it pays if it never reports its usage.

use super::{Bucket, ByKind, Call, Learned, LeaseId, MAX_CALLS, Outcome, State, TokenCounts, TokenKind, UsagePart};

/// After this many windows with no news, what was learned about the size of calls no longer counts.
const MEMORY_WINDOWS: u64 = 60;

impl State {
    /// What a call that states no size reserves.
    pub fn estimate(&self) -> TokenCounts {
        if self.must_guess() {
            return self.limits.within_budget(self.recent_size().unwrap_or_else(|| self.limits.unmetered_cost()));
        }
        let configured = self.limits.estimate.unwrap_or(0) as f64;
        self.limits.within_budget(ByKind::from_fn(|kind| {
            let faded = self.learned.map_or(configured, |learned| {
                let size = learned.tokens[kind] as f64;
                size + (configured - size) * self.staleness(learned).min(1.0)
            });
            faded.round() as u64
        }))
    }

    /// Whether nothing is known about the size of calls. Those that state none then run one at a time.
    pub fn is_cold(&self) -> bool {
        self.must_guess() && self.recent_size().is_none()
    }

    /// Whether tokens are limited, and no estimate is configured.
    pub(super) fn must_guess(&self) -> bool {
        self.limits.counts_tokens() && self.limits.estimate.is_none() && !self.follows_format_1()
    }

    fn recent_size(&self) -> Option<TokenCounts> {
        self.learned.filter(|learned| self.staleness(*learned) < 1.0).map(|learned| learned.tokens)
    }

    /// From 0 when it is new to 1 when it no longer counts.
    fn staleness(&self, learned: Learned) -> f64 {
        learned.age as f64 / self.limits.window.max(1).saturating_mul(MEMORY_WINDOWS) as f64
    }

    /// Ends a call with the usage that was read from its output, less what the calls nested in it have paid of that.
    pub(super) fn settle(&mut self, id: LeaseId, parts: &[UsagePart], is_complete: bool) -> Outcome {
        let Some(lease) = self.leases.iter_mut().find(|lease| lease.id() == id) else {
            return self.end(id, None);
        };
        let mut unpaid = parts.to_vec();
        let mut relayed = lease.relayed;
        for part in &mut unpaid {
            part.tokens = self.limits.counted(part.tokens);
            for paid in lease.paid_inside.iter_mut().filter(|paid| paid.source == part.source) {
                part.tokens.offset(&mut paid.tokens);
            }
            part.tokens.offset(&mut relayed);
        }
        unpaid.retain(|part| !part.tokens.is_zero());
        let used = unpaid.iter().map(|part| part.tokens).fold(TokenCounts::default(), TokenCounts::saturating_add);
        // Relayed requests have reported their usage, whatever the output leaves out.
        let is_complete = is_complete || !lease.relayed.is_zero();
        // Knowing a part of the usage is never cheaper than knowing none.
        let least = lease.entry.call.tokens.unwrap_or(self.limits.unmetered_cost()).max_each(lease.reserved);

        let inside = lease.entry.call.inside.clone();
        if self.limits.counts_tokens() {
            for outer in self.leases.iter_mut().filter(|outer| inside.contains(&outer.id())) {
                outer.paid_inside.extend(&unpaid);
                outer.paid_inside.truncate(MAX_CALLS);
            }
        }
        if is_complete {
            return self.end(id, Some(used));
        }
        let due = used.max_each(least);
        self.end(id, (due != least).then_some(due))
    }

    /// Ends a call with what it took of every budget. The calls around it need not pay for those tokens again.
    pub(super) fn settle_cost(&mut self, id: LeaseId, tokens: TokenCounts, requests: f64) -> Outcome {
        if let Some(index) = self.leases.iter().position(|lease| lease.id() == id) {
            self.adjust(index, Bucket::Requests, requests);
            if self.limits.counts_tokens() {
                let inside = self.leases[index].entry.call.inside.clone();
                for outer in self.leases.iter_mut().filter(|outer| inside.contains(&outer.id())) {
                    outer.relayed = outer.relayed.saturating_add(self.limits.counted(tokens));
                }
            }
        }
        self.end(id, Some(tokens))
    }

    /// Refunds the reservations around a relayed request. They stand for the tokens that such requests now reserve
    /// themselves, and would otherwise keep them waiting.
    pub(super) fn release_outer_reservations(&mut self, call: &Call) {
        for index in 0..self.leases.len() {
            let outer = &self.leases[index];
            if call.inside.contains(&outer.id()) && !outer.reserved.is_zero() && !outer.written_off {
                self.adjust_tokens(index, TokenCounts::default());
                self.leases[index].reserved = TokenCounts::default();
            }
        }
    }

    pub(super) fn end(&mut self, id: LeaseId, used: Option<TokenCounts>) -> Outcome {
        self.queue.retain(|entry| entry.call.id != id);
        let Some(index) = self.leases.iter().position(|lease| lease.id() == id) else {
            return Outcome::Done { unknown: vec![id] };
        };
        match used {
            Some(used) => {
                self.adjust_tokens(index, used);
                self.learn(used);
            }
            None => self.write_off(index),
        }
        self.remove(index);
        Outcome::DONE
    }

    fn learn(&mut self, used: TokenCounts) {
        let size = self.limits.within_budget(used);
        // A call that used nothing failed early, and says nothing about the next.
        if size.is_zero() {
            return;
        }
        // One small call says little about the next, so even the first moves the estimate only half way down.
        let estimate = self.estimate();
        let halfway = ByKind::from_fn(|kind| estimate[kind].midpoint(size[kind]));
        let tokens = if self.is_cold() { halfway.max_each(size) } else { halfway };
        self.learned = Some(Learned { tokens, age: 0 });
    }

    /// Charges the lease at `index` as a call that will never report its usage. One that stated its size pays that.
    /// Any other pays at least [`unmetered_cost`](super::Limits::unmetered_cost), however small recent calls were.
    /// Neither holds for a call whose relayed requests have paid.
    pub(super) fn write_off(&mut self, index: usize) {
        let lease = &self.leases[index];
        if !self.limits.counts_tokens() || self.follows_format_1() || lease.written_off || !lease.relayed.is_zero() {
            return;
        }
        let stated = lease.entry.call.tokens;
        let shortfall = stated.unwrap_or(self.limits.unmetered_cost()).saturating_sub(lease.reserved);
        let charged = ByKind::from_fn(|kind| self.charge(Bucket::Tokens(kind), shortfall[kind] as f64));
        let lease = &mut self.leases[index];
        lease.written_off = true;
        lease.reserved = lease.reserved.saturating_add(shortfall);
        for kind in TokenKind::ALL {
            lease.charged[kind] += charged[kind];
            // The holder may only have been slow, and may still settle.
            lease.refundable[kind] += charged[kind];
        }
        let paid = lease.reserved;
        let uncharged = ByKind::from_fn(|kind| paid[kind] as f64 - lease.charged[kind]);
        self.forgive_uncharged(uncharged);
        if stated.is_none() {
            // Otherwise one small call would let any number of unmetered ones start together, for as long as they last.
            if let Some(Learned { tokens, .. }) = &mut self.learned {
                *tokens = tokens.max_each(ByKind::from_fn(|kind| tokens[kind].midpoint(paid[kind])));
            }
            self.pending.unmetered_calls += 1;
            self.pending.unmetered_tokens = self.pending.unmetered_tokens.saturating_add(paid.total);
        }
    }

    /// Adds to what is owed, up to the cap on debt. Returns how much of `amount` fitted.
    pub(super) fn charge(&mut self, bucket: Bucket, amount: f64) -> f64 {
        let before = self.owed(bucket);
        let after = self.limits.rate(bucket).refill(before + amount, 0, self.max_debt(bucket));
        *self.owed_mut(bucket) = after;
        after - before
    }

    fn adjust_tokens(&mut self, index: usize, used: TokenCounts) {
        let uncharged = ByKind::from_fn(|kind| self.adjust(index, Bucket::Tokens(kind), used[kind] as f64));
        self.forgive_uncharged(uncharged);
    }

    /// Charges or refunds the lease at `index`, so that it has paid `cost`. Returns what did not fit under the cap.
    fn adjust(&mut self, index: usize, bucket: Bucket, cost: f64) -> f64 {
        let excess = cost - std::mem::replace(self.leases[index].charged_mut(bucket), cost);
        if excess < 0.0 {
            self.refund(index, bucket, -excess);
            return 0.0;
        }
        excess - self.charge(bucket, excess)
    }

    /// Leaves things as if the lease at `index` had reserved that much less.
    fn refund(&mut self, index: usize, bucket: Bucket, unused: f64) {
        let refundable = *self.leases[index].refundable_mut(bucket);
        let refund = unused.min(refundable);
        *self.owed_mut(bucket) -= refund;
        for (place, lease) in self.leases.iter_mut().enumerate() {
            let other = lease.refundable_mut(bucket);
            *other = if place < index { other.min(refundable - refund) } else { *other - refund };
        }
    }

    fn forgive_uncharged(&mut self, uncharged: ByKind<f64>) {
        self.forgive(ByKind::from_fn(|kind| if self.limits.tokens[kind].is_some() { uncharged[kind] } else { 0.0 }));
    }

    /// Records debt that did not fit under the cap. The budgets count the same tokens, so only the largest figure
    /// counts. Less than a token is an error of rounding.
    pub(super) fn forgive(&mut self, debt: ByKind<f64>) {
        let tokens = debt.total.max(debt.input).max(debt.output).round() as u64;
        self.forgiven = self.forgiven.saturating_add(tokens);
        self.pending.forgiven = self.pending.forgiven.saturating_add(tokens);
    }
}
