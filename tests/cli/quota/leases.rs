//! A lease ends with its holder, and no sooner.

use super::*;
use crate::support::{
    process::{self, Process},
    throwaway,
};

fn example(name: &str) -> String {
    format!("{}/examples/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// A call whose command is a launcher, with an agent and a daemon below it. The next call, which is waiting, fails if it
/// is let in while any of the three runs.
fn launcher_and_waiter(machine: &Machine) -> (Job, Job) {
    machine.write("agent", "trap '' TERM; echo $$ >>pids; exec sleep 600");
    let holder = Job::call(machine, "echo $$ >pids; (setsid sh agent &); sh agent & wait");
    assert!(eventually(SOON, || machine.path("pids").exists() && machine.read("pids").lines().count() == 3));
    let waiter = Job::call(
        machine,
        r#"for pid in $(cat pids); do ! grep -qs "^State:.[^ZX]" /proc/$pid/status || exit 1; done"#,
    );
    await_calls(machine, 1, 1);
    (holder, waiter)
}

fn pids(machine: &Machine) -> Vec<i32> {
    machine.read("pids").lines().map(|pid| pid.parse().unwrap()).collect()
}

#[test]
fn a_call_that_is_cut_short_ends_its_whole_tree_before_its_slot_is_free() {
    let ways: [fn(&Job, &Machine); 5] = [
        |call, _| call.signal(Signal::SIGKILL),
        |call, _| call.signal_group(Signal::SIGKILL),
        |call, _| call.signal(Signal::SIGTERM),
        |call, _| process::signal(call.supervisor(), Signal::SIGKILL),
        |_, machine| process::signal(pids(machine)[0], Signal::SIGKILL),
    ];
    for (number, cut_short) in ways.into_iter().enumerate() {
        let machine = machine("concurrency = 1");
        let (holder, mut waiter) = launcher_and_waiter(&machine);
        cut_short(&holder, &machine);
        assert_eq!(waiter.finish(), Some(0), "way {number}");
    }
}

#[test]
fn what_outlives_both_processes_of_a_call_keeps_its_slot() {
    let machine = machine("concurrency = 1");
    let (holder, mut waiter) = launcher_and_waiter(&machine);
    holder.signal(Signal::SIGSTOP);
    process::signal(holder.supervisor(), Signal::SIGKILL);
    holder.signal(Signal::SIGKILL);
    let pids = pids(&machine);
    assert!(eventually(SOON, || !Process::find(pids[0]).is_some_and(|launcher| launcher.is_running())));
    let holders = status(&machine)["holders"].take();
    pids[1..].iter().for_each(|pid| process::signal(*pid, Signal::SIGKILL));
    assert_eq!(holders[0]["pid"], holder.pid());
    assert_eq!(waiter.finish(), Some(0));
}

#[test]
fn a_lease_follows_its_caller_or_the_pid_given() {
    let machine = machine("concurrency = 1\ntokens = 1000\nwindow = '30d'");
    let caller = Job::start(&machine, "preflight quota acquire q --tokens 0; exec sleep 600");
    await_calls(&machine, 1, 0);
    assert_eq!(status(&machine)["holders"][0]["pid"], caller.pid());
    quota(&machine, "acquire q --max-wait 0s").expect(124);
    drop(caller);

    let other = Job::start(&machine, "exec sleep 600");
    let acquire = format!("acquire q --max-wait 0s --tokens 10 --pid {}", other.pid());
    let lease = quota(&machine, &acquire).expect(0).stdout;
    other.signal(Signal::SIGKILL);
    await_calls(&machine, 0, 0);
    quota(&machine, &acquire).expect(2);
    let settle = format!("settle q {} --tokens 300", lease.trim());
    quota(&machine, &settle).expect(0);
    quota(&machine, &settle).expect(2);
    assert_eq!(available(&machine), 700);
}

#[test]
fn a_lease_outlasts_a_subshell_that_only_hands_it_up() {
    let machine = machine("concurrency = 1");
    machine.link(&which::which("timeout").unwrap());
    let script = r#"
        is_held() { preflight quota status q | grep -q "pid $1,"; preflight quota settle q "$lease"; }
        lease=$(preflight quota acquire q 2>log; true); is_held $$
        lease=$(preflight quota acquire q | cat); is_held $$
        lease=$(timeout 60 preflight quota acquire q); is_held $$
        call() { lease=$(preflight quota acquire q | cat); is_held "$(sh -c 'echo $PPID')"; }
        answer=$(set -e; call)
        call & wait $!"#;
    for shell in ["sh", "bash"] {
        Ran::of(machine.command(shell).args(["-ec", script])).expect(0);
    }
}

#[test]
fn a_call_of_many_hours_keeps_its_slot() {
    let machine = machine("concurrency = 2");
    quota(&machine, "acquire q").expect(0);
    let _running = Job::call(&machine, "exec sleep 600");
    await_calls(&machine, 2, 0);
    let mut record: Value = serde_json::from_str(&machine.read(STATE)).unwrap();
    for lease in record["state"]["leases"].as_array_mut().unwrap() {
        lease["entry"]["silence"] = lease["entry"]["call"]["ttl"].clone();
    }
    machine.write(STATE, record.to_string());
    quota(&machine, "run q --max-wait 0s -- true").expect(124);
}

#[test]
fn a_stopped_waiter_is_passed_and_goes_when_it_wakes() {
    let machine = machine("concurrency = 1");
    let holder = Job::call(&machine, "exec sleep 600");
    await_calls(&machine, 1, 0);
    let mut stopped = Job::call(&machine, "true");
    await_calls(&machine, 1, 1);
    // Stopped with the lock, it would be another test.
    while {
        stopped.signal_group(Signal::SIGSTOP);
        quota(&machine, "status q").status != 0
    } {
        stopped.signal_group(Signal::SIGCONT);
    }
    drop(holder);
    quota(&machine, "run q -- true").expect(0);
    stopped.signal_group(Signal::SIGCONT);
    assert_eq!(stopped.finish(), Some(0));
}

#[test]
fn a_nested_call_borrows_the_slot_around_it() {
    let machine = machine("concurrency = 1");
    let script = r#"
        run="$(command -v preflight) quota run q --max-wait 0s --"
        $run $run $run echo deep
        $run env -u PREFLIGHT_QUOTA_LEASE $run echo stripped
        lease=$(preflight quota acquire q --pid $$)
        PREFLIGHT_QUOTA_LEASE=$lease $run echo exported
        $run true || echo $?"#;
    assert_eq!(machine.sh(script).expect(0).stdout, "deep\nstripped\nexported\n124\n");
}

#[test]
fn the_shell_example_settles() {
    let machine = machine("tokens = 100000\nwindow = '9y'\nconcurrency = 1");
    machine.sh(&format!("sh '{}' q", example("quota.sh"))).expect(0);
    assert_eq!(available(&machine), 100_000 - 1234);
}

#[test]
#[ignore = "needs Python"]
fn the_python_example_settles() {
    let machine = machine("tokens = 100000\nwindow = '9y'\nconcurrency = 1");
    Ran::of(machine.command("/usr/bin/python3").args([&example("quota.py"), "q"])).expect(0);
    assert_eq!(available(&machine), 100_000 - 1234);
}

#[test]
#[ignore = "needs root"]
fn a_reused_pid_fools_nothing() {
    throwaway(|| {
        let machine = machine("concurrency = 1");
        let first = Job::start(&machine, "exec sleep 600");
        let pid = first.pid();
        quota(&machine, &format!("acquire q --pid {pid}")).expect(0);
        // A process's start is known to a hundredth of a second.
        std::thread::sleep(Duration::from_millis(20));
        drop(first);
        std::fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string()).unwrap();
        let second = Job::start(&machine, "exec sleep 600");
        assert_eq!(second.pid(), pid);
        quota(&machine, "run q --max-wait 0s -- true").expect(0);
    });
}

#[test]
#[ignore = "needs root"]
fn containers_that_share_the_folder_share_the_slots() {
    throwaway(|| {
        let machine = machine("concurrency = 1");
        machine.link(&which::which("unshare").unwrap());
        let inside = Job::start(&machine, "exec unshare -pf --mount-proc preflight quota run q -- sleep 600");
        await_calls(&machine, 1, 0);
        quota(&machine, "run q --max-wait 0s -- true").expect(124);
        drop(inside);
        quota(&machine, "run q --max-wait 30s -- true").expect(0);
    });
}
