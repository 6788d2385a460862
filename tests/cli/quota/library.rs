//! `preflight::quota`, which shares its quotas with the command.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use preflight::quota::{Builder, Error, Quota, Reason, Request};

use super::*;

pub fn builder(machine: &Machine) -> Builder {
    Quota::builder("q").folder(machine.path(STATE).parent().unwrap()).on_notice(|_| {})
}

fn at_once() -> Request {
    Request::estimated().max_wait(Duration::ZERO)
}

/// Eight threads on one handle, which has two slots.
pub fn threads_share(quota: &Quota) {
    let running = AtomicUsize::new(0);
    let work = || {
        for _ in 0..50 {
            let permit = quota.acquire(10).unwrap();
            assert!(running.fetch_add(1, SeqCst) < 2);
            std::thread::yield_now();
            running.fetch_sub(1, SeqCst);
            permit.settle(1).unwrap();
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(work))));
    assert_eq!(quota.status().unwrap().tokens.unwrap().available, 600);
}

pub const AGES: Duration = Duration::from_secs(300_000_000);

#[test]
fn threads_share_the_local_store() {
    let machine = Machine::new();
    threads_share(&builder(&machine).concurrency(2).tokens(1000).window(AGES).open().unwrap());
}

#[test]
fn a_permit_holds_the_slot_until_it_is_dropped() {
    let machine = machine("concurrency = 1");
    let library = builder(&machine).concurrency(1).open().unwrap();
    let permit = library.acquire(at_once()).unwrap();
    let Err(Error::TimedOut { wait, .. }) = library.acquire(at_once()) else { panic!() };
    assert!(matches!(wait.reason, Reason::Slots { .. }));
    quota(&machine, "run q --max-wait 0s -- true").expect(124);
    drop(library.acquire(at_once().inside(&permit)).unwrap());
    Ran::of(permit.share_with(&mut machine.command(binary())).args([
        "quota",
        "run",
        "q",
        "--max-wait=0s",
        "--",
        "true",
    ]))
    .expect(0);
    drop(permit);
    quota(&machine, "run q --max-wait 0s -- true").expect(0);
}

#[test]
fn a_handle_outlives_the_removal_of_its_folder() {
    let machine = machine("concurrency = 1");
    let library = builder(&machine).concurrency(1).open().unwrap();
    drop(library.acquire(at_once()).unwrap());
    std::fs::remove_dir_all(machine.path("~/.local")).unwrap();
    let _permit = library.acquire(at_once()).unwrap();
    quota(&machine, "run q --max-wait 0s -- true").expect(124);
}

#[test]
fn a_future_that_is_dropped_gives_up_its_place() {
    let machine = machine("concurrency = 1");
    let library = builder(&machine).concurrency(1).open().unwrap();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let permit = library.acquire_async(5).await.unwrap();
        let (cancelled, kept) = (library.acquire_async(5), library.acquire_async(5));
        await_calls(&machine, 1, 2);
        drop(cancelled);
        await_calls(&machine, 1, 1);
        permit.settle_async(5).await.unwrap();
        assert_eq!(kept.await.unwrap().reserved(), 5);
    });
}

#[test]
fn a_limit_of_zero_is_not_taken_for_none() {
    assert!(builder(&Machine::new()).concurrency(1).tokens(0).open().is_err());
}

#[test]
#[ignore = "needs root"]
fn a_hung_disk_ends_the_wait_and_leaves_no_lease() {
    crate::support::throwaway(|| {
        let machine = Machine::new();
        let mut disk = crate::support::Disk::mount(machine.path("~"));
        let library = builder(&machine).concurrency(1).open().unwrap();
        library.reset().unwrap();
        disk.freeze();
        for _ in 0..2 {
            assert!(library.acquire(at_once()).unwrap_err().to_string().contains("does not answer"));
        }
        disk.thaw();
        drop(library.acquire(at_once()).unwrap());
    });
}
