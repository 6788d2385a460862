use std::num::NonZeroU64;

use super::*;
use crate::quota::{Notice, Reason};

const SECOND: Micros = 1_000_000;

/// Zero is no limit.
fn budgets(total: u64, input: u64, output: u64) -> ByKind<Option<NonZeroU64>> {
    ByKind { total: NonZeroU64::new(total), input: NonZeroU64::new(input), output: NonZeroU64::new(output) }
}

/// A state and its clock.
struct Bench {
    state: State,
    limits: Limits,
    now: Micros,
}

impl Bench {
    fn new(tokens: u64, concurrency: Option<u32>) -> Self {
        let tokens = budgets(tokens, 0, 0);
        let limits = Limits { tokens, concurrency, window: MINUTE, max_debt: 2 * MINUTE, ..Limits::default() };
        Self { state: State::default(), limits, now: 24 * HOUR }
    }

    fn apply(&mut self, operation: Operation) -> Outcome {
        self.state.apply(&operation, self.now)
    }

    fn ask_inside(&mut self, id: u64, tokens: Option<u64>, inside: &[u64]) -> Result<u64, Wait> {
        self.acquire(id, tokens.map(ByKind::only_total), None, inside)
    }

    fn relay(&mut self, id: u64, tokens: TokenCounts, weight: f64, inside: &[u64]) -> Result<u64, Wait> {
        self.acquire(id, Some(tokens), Some(weight), inside)
    }

    fn acquire(
        &mut self,
        id: u64,
        tokens: Option<TokenCounts>,
        weight: Option<f64>,
        inside: &[u64],
    ) -> Result<u64, Wait> {
        let holder = Holder { pid: 1, host: None, followed: None };
        let inside = inside.iter().copied().map(LeaseId).collect();
        let call = Call { id: LeaseId(id), holder, tokens, inside, ttl: HOUR, weight };
        match self.apply(Operation::Acquire { limits: self.limits, call, queue_ttl: Some(HOUR) }) {
            Outcome::Admitted { reserved } => Ok(reserved.total),
            Outcome::Wait(wait) => Err(wait),
            other => panic!("{other:?}"),
        }
    }

    fn ask(&mut self, id: u64, tokens: u64) -> Result<u64, Wait> {
        self.ask_inside(id, Some(tokens), &[])
    }

    /// Waits as long as it is told to, and returns that time in seconds.
    fn wait(&mut self, id: u64, tokens: u64) -> u64 {
        let started = self.now;
        while let Err(wait) = self.ask(id, tokens) {
            self.now += micros(wait.expected.unwrap());
        }
        (self.now - started + SECOND / 2) / SECOND
    }

    fn settle(&mut self, id: u64, used: u64) {
        assert_eq!(
            self.apply(Operation::End { id: LeaseId(id), used: Some(TokenCounts::unsplit(used)) }),
            Outcome::DONE
        );
    }

    fn settle_cost(&mut self, id: u64, tokens: TokenCounts, requests: f64) {
        assert_eq!(self.apply(Operation::SettleCost { id: LeaseId(id), tokens, requests }), Outcome::DONE);
    }
}

#[test]
fn a_call_of_twelve_budgets_goes_and_later_calls_are_still_limited() {
    for reserved in [1_400_000, 30_000] {
        let mut quota = Bench::new(120_000, Some(1));
        assert_eq!(quota.wait(0, reserved), 0);
        quota.settle(0, 1_400_000);
        assert!(quota.state.estimate().total <= 120_000);
        let waits = [120_000, 30_000, 30_000, 1_400_000, 0].map(|tokens| {
            let waited = quota.wait(1, tokens);
            quota.settle(1, tokens);
            waited
        });
        assert_eq!(waits, [120, 15, 15, 60, 60]);
    }
}

#[test]
fn the_cap_on_debt_can_be_raised() {
    let mut quota = Bench::new(120_000, None);
    quota.limits.max_debt = HOUR;
    quota.wait(0, 1_400_000);
    assert_eq!(quota.wait(1, 120_000), 700);
}

#[test]
fn settling_refunds_or_charges_the_difference() {
    for (reserved, used, owed) in
        [(900, 100, 100.0), (100, 900, 900.0), (900, 0, 0.0), (u64::MAX, 500, 500.0), (0, u64::MAX, 2000.0)]
    {
        let mut quota = Bench::new(1000, None);
        quota.wait(0, reserved);
        quota.settle(0, used);
        assert_eq!(quota.state.tokens.total, owed);
    }
}

#[test]
fn tokens_that_time_has_returned_are_not_refunded_again() {
    let mut quota = Bench::new(1000, None);
    quota.wait(0, 1000);
    quota.wait(1, 1000);
    quota.settle(0, 0);
    assert_eq!(quota.wait(2, 1000), 60);
}

#[test]
fn a_small_call_does_not_pass_a_large_one() {
    let mut quota = Bench::new(1000, None);
    quota.wait(0, 500);
    assert!(quota.ask(1, 5000).is_err());
    assert_eq!(quota.ask(2, 1).unwrap_err().ahead, 1);
    quota.now += 30 * SECOND;
    assert!(quota.ask(2, 1).is_err());
    assert_eq!(quota.state.next_up(), Some(LeaseId(1)));
    assert!(quota.ask(1, 5000).is_ok());
}

#[test]
fn requests_are_limited_too() {
    let mut quota = Bench::new(0, None);
    quota.limits.requests = NonZeroU64::new(2);
    assert_eq!([0, 1, 2, 3].map(|id| quota.wait(id, u64::MAX)), [0, 0, 30, 30]);
}

#[test]
fn the_estimate_follows_real_usage_and_fades() {
    let mut quota = Bench::new(1000, None);
    quota.limits.estimate = Some(100);
    let mut reserved = Vec::new();
    for used in [u64::MAX, u64::MAX, 25, 400] {
        quota.state.tokens.total = 0.0;
        reserved.push(quota.ask_inside(0, None, &[]).unwrap());
        quota.settle(0, used);
    }
    assert_eq!(reserved, [100, 550, 775, 400]);
    quota.state.advance(quota.now + 30 * MINUTE);
    assert_eq!(quota.state.estimate().total, 250);
    quota.state.advance(quota.now + 24 * HOUR);
    assert_eq!(quota.state.estimate().total, 100);
}

#[test]
fn a_hold_stops_everyone_for_at_most_an_hour() {
    let mut quota = Bench::new(1000, None);
    quota.apply(Operation::Hold(20 * SECOND));
    quota.apply(Operation::Hold(SECOND));
    assert_eq!(quota.ask(0, 0).unwrap_err().reason, Reason::RateLimited);
    assert_eq!(quota.wait(0, 0), 20);
    quota.apply(Operation::Hold(Micros::MAX));
    assert_eq!(quota.wait(1, 0), 3600);
}

#[test]
fn a_slot_is_lent_to_one_nested_call_at_a_time() {
    let mut quota = Bench::new(0, Some(1));
    quota.ask(0, 0).unwrap();
    quota.ask(9, 0).unwrap_err();
    quota.ask_inside(1, None, &[0]).unwrap();
    quota.ask_inside(2, None, &[0]).unwrap_err();
    quota.ask_inside(3, None, &[0, 1]).unwrap();
    quota.settle(1, 0);
    quota.ask_inside(2, None, &[0]).unwrap_err();
    quota.settle(0, 0);
    quota.ask(9, 0).unwrap_err();
    quota.settle(3, 0);
    quota.ask(9, 0).unwrap();
}

#[test]
fn a_renewed_lease_lasts_and_a_silent_one_lapses() {
    let mut quota = Bench::new(0, Some(1));
    quota.ask(0, 0).unwrap();
    for _ in 0..48 {
        quota.now += HOUR / 2;
        assert_eq!(quota.apply(Operation::Renew(vec![LeaseId(0)])), Outcome::DONE);
        quota.ask(1, 0).unwrap_err();
    }
    quota.now += HOUR;
    quota.ask(1, 0).unwrap();
    quota.settle(0, 0);
}

#[test]
fn a_changed_budget_or_clock_leaves_a_bounded_wait() {
    let mut quota = Bench::new(1_000_000, None);
    quota.wait(0, 1_000_000);
    quota.limits.tokens.total = NonZeroU64::new(10);
    assert_eq!(quota.wait(1, 10), 120);
    quota.now = 0;
    assert_eq!(quota.wait(2, 10), 60);
    quota.now = Micros::MAX / 2;
    assert_eq!([3, 4].map(|id| quota.wait(id, 10)), [0, 60]);
}

#[test]
fn a_cold_quota_runs_one_call_of_unknown_size_and_those_nested_in_it() {
    let mut quota = Bench::new(1000, None);
    assert_eq!(quota.ask_inside(0, None, &[]), Ok(250));
    assert_eq!(quota.ask_inside(1, None, &[]).unwrap_err().reason, Reason::Cold);
    assert_eq!(quota.ask(2, 10), Ok(10));
    assert_eq!(quota.ask_inside(3, None, &[0]), Ok(250));
    quota.settle(3, 0);
    assert_eq!(quota.ask_inside(1, None, &[]).unwrap_err().reason, Reason::Cold);
    quota.settle(0, 90);
    assert_eq!([1, 4].map(|id| quota.ask_inside(id, None, &[])), [Ok(170), Ok(170)]);
}

#[test]
fn small_calls_lower_the_estimate_by_steps_and_a_large_first_one_sets_it() {
    let mut quota = Bench::new(1000, None);
    quota.wait(0, 1);
    quota.settle(0, 1);
    assert_eq!((1..=20).filter(|id| quota.ask_inside(*id, None, &[]).is_ok()).count(), 7);
    let estimates = [1, 2, 3].map(|id| {
        quota.settle(id, 1);
        quota.state.estimate().total
    });
    assert_eq!(estimates, [63, 32, 16]);

    let mut quota = Bench::new(1000, None);
    quota.wait(0, 1);
    quota.settle(0, 900);
    assert_eq!(quota.state.estimate().total, 900);
}

#[test]
fn a_quota_turns_cold_again_when_it_is_idle_and_not_while_calls_run() {
    let mut quota = Bench::new(1000, None);
    quota.wait(0, 1);
    quota.wait(1, 1);
    quota.settle(0, 90);
    for _ in 0..10 {
        quota.now += HOUR / 2;
        quota.apply(Operation::Renew(vec![LeaseId(1)]));
    }
    assert!(!quota.state.is_cold());
    quota.settle(1, 0);
    quota.state.advance(quota.now + HOUR);
    assert!(quota.state.is_cold());
}

#[test]
fn calls_that_report_nothing_come_to_reserve_what_they_pay() {
    let mut quota = Bench::new(1000, None);
    quota.wait(0, 10);
    quota.settle(0, 10);
    let reserved = [1, 2, 3].map(|id| {
        let reserved = quota.ask_inside(id, None, &[]).unwrap();
        quota.apply(Operation::End { id: LeaseId(id), used: None });
        reserved
    });
    assert_eq!(reserved, [130, 190, 220]);
}

#[test]
fn a_lapsed_call_pays_once_and_can_still_settle() {
    let mut quota = Bench::new(1000, None);
    quota.limits.window = Micros::MAX / 4;
    quota.limits.max_debt = Micros::MAX / 2;
    quota.wait(0, 10);
    quota.settle(0, 10);
    quota.ask_inside(1, None, &[]).unwrap();
    quota.now += HOUR;
    for _ in 0..2 {
        quota.apply(Operation::Look(quota.limits));
    }
    assert_eq!(quota.state.tokens.total.round(), 260.0);
    assert_eq!(quota.state.take_notices(), [Notice::Unmetered { calls: 1, tokens: 250 }]);
    quota.settle(1, 30);
    assert_eq!(quota.state.tokens.total.round(), 40.0);
}

#[test]
fn every_token_spent_is_owed_or_reported_as_forgiven() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let mut quota = Bench::new(1000, None);
        let calls: Vec<_> = (0..6).map(|id| (id, rng.u64(..300) << rng.u32(..5))).collect();
        let mut spent = 0;
        for (id, reserved) in calls.into_iter().filter(|(id, size)| quota.ask(*id, *size).is_ok()).collect::<Vec<_>>() {
            let used = rng.bool().then(|| reserved + rng.u64(..2000));
            quota.apply(Operation::End { id: LeaseId(id), used: used.map(TokenCounts::unsplit) });
            spent += used.unwrap_or(reserved);
        }
        quota.limits.tokens.total = NonZeroU64::new(rng.choice([0, 100, 1000]).unwrap());
        quota.apply(Operation::Look(quota.limits));
        assert_eq!(quota.state.tokens.total as u64 + quota.state.pending.forgiven, spent);
        assert_eq!(quota.state.forgiven, quota.state.pending.forgiven);
    }
}

#[test]
fn one_gap_in_which_nobody_was_heard_ends_no_lease() {
    let mut quota = Bench::new(0, Some(1));
    quota.ask(0, 0).unwrap();
    quota.state.leases[0].entry.call.ttl = 10 * SECOND;
    quota.now += 5 * MINUTE;
    quota.ask(1, 0).unwrap_err();
    quota.now += 5 * SECOND;
    quota.ask(1, 0).unwrap();
}

#[test]
fn the_wait_names_the_budget_that_takes_longest() {
    let mut quota = Bench::new(0, None);
    quota.limits.tokens = budgets(0, 1000, 100);
    quota.relay(0, TokenCounts::split(700, 40), 1.0, &[]).unwrap();
    for (input, output, reason, seconds) in [
        (800, 70, Reason::InputTokens { needed: 800, available: 300 }, 30),
        (400, 5000, Reason::OutputTokens { needed: 100, available: 60 }, 24),
    ] {
        let wait = quota.relay(1, TokenCounts::split(input, output), 1.0, &[]).unwrap_err();
        assert_eq!((wait.reason, wait.expected.unwrap().as_secs()), (reason, seconds));
    }
    quota.now += 25 * SECOND;
    quota.relay(1, TokenCounts::split(400, 5000), 1.0, &[]).unwrap();
    quota.settle_cost(1, TokenCounts::split(400, 5000), 1.0);
    assert_eq!((quota.state.tokens.output, quota.state.forgiven), (200.0, 4800));
}

#[test]
fn each_budget_learns_its_own_size_and_a_new_one_starts_from_the_total() {
    let mut quota = Bench::new(1000, None);
    quota.wait(0, 0);
    quota.settle(0, 400);
    quota.limits.tokens = budgets(0, 1000, 100);
    quota.ask_inside(1, None, &[]).unwrap();
    assert_eq!(quota.state.leases[0].reserved, ByKind { total: 400, input: 400, output: 100 });
    quota.apply(Operation::End { id: LeaseId(1), used: Some(TokenCounts::split(600, 20)) });
    assert_eq!(quota.state.estimate(), ByKind { total: 510, input: 500, output: 60 });
}

#[test]
fn a_request_counts_for_its_weight() {
    let none = TokenCounts::default();
    let mut quota = Bench::new(0, None);
    quota.limits.requests = NonZeroU64::new(4);
    quota.relay(0, none, 2.5, &[]).unwrap();
    quota.settle_cost(0, none, 1.5);
    assert_eq!(quota.state.requests, 1.5);
    quota.relay(1, none, 1.0, &[]).unwrap();
    quota.settle_cost(1, none, 2.5);

    let wait = quota.relay(2, none, 100.0, &[]).unwrap_err();
    assert_eq!((wait.reason, wait.expected.map(micros)), (Reason::Requests, Some(MINUTE)));
    quota.now += MINUTE;
    quota.relay(2, none, 100.0, &[]).unwrap();
    quota.settle_cost(2, none, 100.0);
    assert_eq!(quota.wait(3, 0), 75);
}

#[test]
fn a_call_does_not_pay_again_for_the_requests_relayed_inside_it() {
    let seen = |input, output, is_complete| {
        let parts = vec![UsagePart::new("session", TokenCounts::split(input, output))];
        Operation::Settle { id: LeaseId(0), parts, is_complete }
    };
    for (end, input, output) in [
        (seen(300, 30, true), 300.0, 30.0),
        (seen(350, 20, true), 350.0, 30.0),
        (seen(100, 10, false), 300.0, 30.0),
        (Operation::Settle { id: LeaseId(0), parts: Vec::new(), is_complete: false }, 300.0, 30.0),
        (Operation::End { id: LeaseId(0), used: None }, 300.0, 30.0),
    ] {
        let mut quota = Bench::new(0, Some(1));
        quota.limits.tokens = budgets(0, 1000, 1000);
        quota.ask_inside(0, None, &[]).unwrap();
        for id in 1..=10 {
            quota.relay(id, TokenCounts::split(50, 50), 1.0, &[0]).unwrap();
            quota.settle_cost(id, TokenCounts::split(30, 3), 1.0);
        }
        assert_eq!(quota.state.leases[0].paid_inside, []);
        quota.apply(end.clone());
        assert_eq!((quota.state.tokens.input, quota.state.tokens.output), (input, output), "{end:?}");
        assert_eq!(quota.state.take_notices(), []);
    }
}

#[test]
fn a_reservation_makes_way_for_relayed_requests_and_is_due_again_if_they_pay_nothing() {
    for (stated, due) in [(Some(1500), 1500.0), (None, 250.0)] {
        let mut quota = Bench::new(1000, Some(1));
        quota.ask_inside(0, stated, &[]).unwrap();
        quota.relay(1, ByKind::only_total(1000), 1.0, &[0]).unwrap();
        quota.apply(Operation::cancel(LeaseId(1)));
        assert_eq!(quota.state.tokens.total, 0.0);
        quota.apply(Operation::Settle { id: LeaseId(0), parts: Vec::new(), is_complete: false });
        assert_eq!(quota.state.tokens.total, due);
    }
}
