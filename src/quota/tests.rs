use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

const COST: Cost = Cost { tokens: 300, input: 200, output: 50, requests: 2.0 };

fn open(dir: &Path) -> Quota {
    let builder = Quota::builder("q").tokens(1000).input_tokens(1000).output_tokens(1000).requests(10).concurrency(1);
    builder.window(Duration::from_secs(300_000_000)).folder(dir).on_notice(|_| {}).open().unwrap()
}

fn available(quota: &Quota) -> [i64; 4] {
    let status = quota.status().unwrap();
    [status.tokens, status.input_tokens, status.output_tokens, status.requests].map(|budget| budget.unwrap().available)
}

#[test]
fn a_cost_is_reserved_and_settled_in_every_budget() {
    let dir = tempfile::tempdir().unwrap();
    let quota = open(dir.path());
    let permit = quota.acquire(Request::costing(COST)).unwrap();
    assert_eq!(available(&quota), [700, 800, 950, 8]);
    permit.settle_cost(Cost { tokens: 100, input: 10, output: 70, requests: f64::NAN });
    assert_eq!(available(&quota), [900, 990, 930, 9]);
}

#[test]
fn a_call_that_is_not_wanted_when_its_turn_comes_pays_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let quota = open(dir.path());
    assert!(quota.wait_for_turn(&Request::costing(COST), &|| false).is_err());
    assert_eq!(available(&quota), [1000, 1000, 1000, 10]);
    assert_eq!(quota.status().unwrap().holders, []);
}

#[test]
fn a_waiter_that_is_no_longer_wanted_leaves_the_queue() {
    let dir = tempfile::tempdir().unwrap();
    let quota = open(dir.path());
    let _holder = quota.acquire(0).unwrap();
    let request = Request::costing(COST).wakeable();
    let wanted = AtomicBool::new(true);
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| quota.wait_for_turn(&request, &|| wanted.load(SeqCst)));
        while quota.status().unwrap().queue.is_empty() {
            std::thread::yield_now();
        }
        assert_eq!(Some(quota.status().unwrap().queue[0].lease), request.id);
        wanted.store(false, SeqCst);
        quota.wake(&request);
        assert!(waiter.join().unwrap().is_err());
    });
    assert_eq!(quota.status().unwrap().queue, []);
    assert_eq!(available(&quota), [1000, 1000, 1000, 9]);
}

#[test]
fn waking_a_call_cuts_its_pause_short() {
    let dir = tempfile::tempdir().unwrap();
    let quota = open(dir.path());
    let request = Request::costing(COST).wakeable();
    let pause = quota.0.store.waker(request.id.unwrap());
    let started = Instant::now();
    quota.wake(&request);
    pause(Duration::from_secs(60));
    assert!(started.elapsed() < Duration::from_secs(30));
}
