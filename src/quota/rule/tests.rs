use std::num::NonZeroU64;

use super::*;
use crate::quota::{Notice, Reason};

const SECOND: Micros = 1_000_000;

/// A state and its clock.
struct Bench {
    state: State,
    limits: Limits,
    now: Micros,
}

impl Bench {
    fn new(tokens: u64, concurrency: Option<u32>) -> Self {
        let tokens = NonZeroU64::new(tokens);
        let limits = Limits { tokens, concurrency, window: MINUTE, max_debt: 2 * MINUTE, ..Limits::default() };
        Self { state: State::default(), limits, now: 24 * HOUR }
    }

    fn apply(&mut self, operation: Operation) -> Outcome {
        self.state.apply(&operation, self.now)
    }

    fn ask_inside(&mut self, id: u64, tokens: Option<u64>, inside: &[u64]) -> Result<u64, Wait> {
        let holder = Holder { pid: 1, host: None, followed: None };
        let call =
            Call { id: LeaseId(id), holder, tokens, inside: inside.iter().copied().map(LeaseId).collect(), ttl: HOUR };
        match self.apply(Operation::Acquire { limits: self.limits, call, queue_ttl: Some(HOUR) }) {
            Outcome::Admitted { reserved } => Ok(reserved),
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
        assert_eq!(self.apply(Operation::End { id: LeaseId(id), used: Some(used) }), Outcome::DONE);
    }
}

#[test]
fn a_call_of_twelve_budgets_goes_and_later_calls_are_still_limited() {
    for reserved in [1_400_000, 30_000] {
        let mut quota = Bench::new(120_000, Some(1));
        assert_eq!(quota.wait(0, reserved), 0);
        quota.settle(0, 1_400_000);
        assert!(quota.state.estimate() <= 120_000);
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
        assert_eq!(quota.state.tokens, owed);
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
        quota.state.tokens = 0.0;
        reserved.push(quota.ask_inside(0, None, &[]).unwrap());
        quota.settle(0, used);
    }
    assert_eq!(reserved, [100, 550, 775, 400]);
    quota.state.advance(quota.now + 30 * MINUTE);
    assert_eq!(quota.state.estimate(), 250);
    quota.state.advance(quota.now + 24 * HOUR);
    assert_eq!(quota.state.estimate(), 100);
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
    quota.limits.tokens = NonZeroU64::new(10);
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
        quota.state.estimate()
    });
    assert_eq!(estimates, [63, 32, 16]);

    let mut quota = Bench::new(1000, None);
    quota.wait(0, 1);
    quota.settle(0, 900);
    assert_eq!(quota.state.estimate(), 900);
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
    assert_eq!(quota.state.tokens.round(), 260.0);
    assert_eq!(quota.state.take_notices(), [Notice::Unmetered { calls: 1, tokens: 250 }]);
    quota.settle(1, 30);
    assert_eq!(quota.state.tokens.round(), 40.0);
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
            quota.apply(Operation::End { id: LeaseId(id), used });
            spent += used.unwrap_or(reserved);
        }
        quota.limits.tokens = NonZeroU64::new(rng.choice([0, 100, 1000]).unwrap());
        quota.apply(Operation::Look(quota.limits));
        assert_eq!(quota.state.tokens as u64 + quota.state.pending.forgiven, spent);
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
