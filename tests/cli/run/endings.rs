//! Each way for a run to end, and that nothing is left running.

use std::os::unix::process::CommandExt;

use super::*;

#[test]
fn passes_the_status_on() {
    let machine = Machine::new();
    for (script, status, kind) in [
        ("true", 0, "exited"),
        ("exit 124", 124, "exited"),
        ("kill -KILL $$", 137, "signalled"),
        ("kill -s 35 $$", 163, "signalled"),
    ] {
        run(&machine, "", script).expect(status);
        let ending = &receipt(&machine)["ending"];
        assert_eq!((&ending["kind"], &ending["status"]), (&kind.into(), &status.into()));
    }
}

#[test]
fn whatever_keeps_the_command_from_starting_is_125() {
    let machine = Machine::new();
    machine.write("plain", "touch started");
    machine.write("bad.toml", "[run\n");
    machine.write("elsewhere.toml", "run.workspace = '~/missing'");
    for arguments in [
        "-- absent",
        "-- ./absent",
        "-- ./plain",
        "-p ./bad.toml -- touch started",
        "-p ./elsewhere.toml -- touch started",
        "-H elsewhere -- touch started",
        "--receipt . -- touch started",
        "--receipt plain/receipt.json -- touch started",
    ] {
        let ran = machine.sh(&format!("preflight run --only run.exclusive {arguments}")).expect(125);
        assert!(!ran.stderr.is_empty() && !machine.path("started").exists(), "{arguments}");
    }
}

#[test]
fn the_deadline_ends_daemons_and_whatever_ignores_sigterm() {
    let machine = Machine::new();
    let script = "trap '' TERM; (setsid sleep 600 & echo $! >daemon); echo $$ >shell; while :; do sleep 600; done";
    run(&machine, "--timeout 2s --grace 200ms", script).expect(124);
    assert!(!is_alive(pid_in(&machine, "daemon")) && !is_alive(pid_in(&machine, "shell")));
    let receipt = receipt(&machine);
    assert_eq!(receipt["ending"]["kind"], "timeout");
    assert_eq!(activity(&receipt, "sh")["wait"], "child");
    assert_eq!(activity(&receipt, "sleep")["wait"], "timer");
}

#[test]
fn the_profile_sets_the_deadline_and_the_command_may_clean_up() {
    let mut machine = Machine::new();
    machine.profile("run.timeout = '2s'");
    run(&machine, "--grace 1m", "trap 'touch cleaned; exit 0' TERM; sleep 600 & wait").expect(124);
    assert!(machine.path("cleaned").exists());
}

#[test]
fn a_chain_of_forks_does_not_escape() {
    let machine = Machine::new();
    machine.program("hop", "trap '' TERM; echo >>hops; [ -e alive ] && hop &");
    machine.write("alive", "");
    run(&machine, "--timeout 1s --grace 0s", "hop; sleep 600").expect(124);
    let hops = machine.read("hops");
    std::thread::sleep(Duration::from_millis(200));
    assert_eq!(machine.read("hops"), hops);
}

#[test]
fn what_the_command_leaves_behind_is_ended_and_its_status_kept() {
    let machine = Machine::new();
    run(&machine, "", "setsid sleep 600 & echo $! >daemon; exit 3").expect(3);
    assert!(!is_alive(pid_in(&machine, "daemon")));
    assert_eq!(receipt(&machine)["processes"].as_array().unwrap().len(), 1);
}

#[test]
fn orphans_are_reaped_while_the_command_runs() {
    let script = "(true & echo $! >orphan); while [ -e /proc/$(cat orphan) ]; do sleep 0.05; done";
    run(&Machine::new(), "--timeout 1m", script).expect(0);
}

#[test]
fn signals_are_passed_on() {
    let machine = Machine::new();
    let script = format!("trap 'echo $$ >poked' USR1; trap 'exit 7' TERM; {HOLD}");
    let child = guarded(&machine, "--grace 1m", &script).spawn().unwrap();
    pid_in(&machine, "held");
    send(child.id(), Signal::SIGUSR1);
    pid_in(&machine, "poked");
    send(child.id(), Signal::SIGTERM);
    assert_eq!(status_of(child), Some(7));
    assert_eq!(receipt(&machine)["ending"]["kind"], "interrupted");
}

#[test]
fn a_command_that_ignores_a_signal_does_not_hold_run() {
    let machine = Machine::new();
    let child = guarded(&machine, "--grace 200ms", &format!("trap '' TERM; {HOLD}")).spawn().unwrap();
    let command = pid_in(&machine, "held");
    send(child.id(), Signal::SIGTERM);
    assert_eq!(status_of(child), Some(137));
    assert!(!is_alive(command));
}

#[test]
fn a_signal_that_the_caller_ignores_stays_ignored() {
    Machine::new().sh("trap '' HUP; preflight run --only run.exclusive -- sh -c 'kill -HUP $$ $PPID'").expect(0);
}

#[test]
fn a_kill_of_the_whole_group_still_ends_daemons_and_leaves_a_receipt() {
    let machine = Machine::new();
    let script = format!("setsid sleep 600 & echo $! >daemon; {HOLD}");
    let child = guarded(&machine, "", &script).process_group(0).spawn().unwrap();
    pid_in(&machine, "held");
    assert!(eventually(PATIENCE, || machine.path("~/.local/state/preflight/receipts").exists()));
    send(-(child.id() as i32), Signal::SIGKILL);
    assert_eq!(status_of(child), None);
    assert!(eventually(PATIENCE, || machine.path("~/receipt.json").exists()));
    assert!(!is_alive(pid_in(&machine, "daemon")));
}

#[test]
fn the_command_does_not_outlive_its_supervisor() {
    let machine = Machine::new();
    run(&machine, "", &format!("echo $$ >shell; kill -KILL $PPID; {HOLD}")).expect(137);
    assert!(eventually(PATIENCE, || !is_alive(pid_in(&machine, "shell"))));
}

#[test]
fn output_or_a_growing_trace_is_progress() {
    let cases = [
        ("", "echo", 0),
        ("", "echo >&2", 0),
        ("--trace log", "echo >>log", 0),
        ("--trace logs", "mkdir -p logs/day; echo >>logs/day/log", 0),
        ("--trace log", "echo >>other", 124),
    ];
    std::thread::scope(|scope| {
        for (options, step, status) in cases {
            scope.spawn(move || {
                let machine = Machine::new();
                let script = format!("for i in 1 2 3 4 5 6 7 8 9 10; do {step}; sleep 0.5; done");
                run(&machine, &format!("--stall 3s {options}"), &script).expect(status);
                assert_eq!(receipt(&machine)["ending"]["kind"], if status == 0 { "exited" } else { "stall" });
            });
        }
    });
}

/// The kernel's count is staged, since a real kill would have to reach outside the throwaway machine.
#[test]
#[ignore = "needs root"]
fn a_kill_that_the_kernel_counted_is_put_down_to_memory() {
    crate::support::throwaway(|| {
        let machine = Machine::new();
        let counters = machine.write("vmstat", "oom_kill 4\n");
        Ran::of(Command::new("mount").arg("--bind").arg(counters).arg("/proc/vmstat")).expect(0);
        run(&machine, "", "echo oom_kill 5 >vmstat; kill -KILL $$").expect(137);
        assert_eq!(receipt(&machine)["ending"]["kind"], "out-of-memory");
        // A kill that the command outlived was not the one that ended it.
        run(&machine, "", "echo oom_kill 6 >vmstat; sleep 4; kill -KILL $$").expect(137);
        let receipt = receipt(&machine);
        assert_eq!((&receipt["ending"]["kind"], &receipt["memory_kills"]), (&"signalled".into(), &1.into()));
    });
}
