//! `--trace` puts the diagnosis in the receipt.

use super::*;

const FAIR: &str = r#"{"type":"thread.started","thread_id":"1"}
{"type":"turn.started"}
{"type":"item.completed","item":{"id":"item_0","type":"agent_message","text":"Done."}}
{"type":"turn.completed","usage":{"input_tokens":100,"cached_input_tokens":0,"output_tokens":20}}
"#;

fn verdicts(machine: &Machine) -> Vec<String> {
    let runs = receipt(machine)["diagnosis"]["runs"].as_array().unwrap().clone();
    runs.iter().map(|run| format!("{} {}", run["path"].as_str().unwrap(), run["verdict"].as_str().unwrap())).collect()
}

#[test]
fn only_what_this_run_wrote_is_diagnosed_and_the_status_stays() {
    let machine = Machine::new();
    machine.write("logs/earlier.jsonl", FAIR);
    run(&machine, "--trace logs", "head -n 2 logs/earlier.jsonl >logs/cut.jsonl").expect(0);
    assert_eq!(verdicts(&machine), ["logs/cut.jsonl unknown"]);
    assert_eq!(receipt(&machine)["diagnosis"]["runs"][0]["suspects"][0]["id"], "run.stall");
}

#[test]
fn a_trace_that_breaks_off_is_a_stall_only_if_run_saw_one() {
    let machine = Machine::new();
    machine.write("fair", FAIR);
    for (limit, verdict) in [("--timeout 2s", "unknown"), ("--stall 2s", "infra")] {
        let ran = run(&machine, &format!("{limit} --trace t.jsonl"), "head -n 3 fair >t.jsonl; sleep 600").expect(124);
        assert_eq!(verdicts(&machine), [format!("t.jsonl {verdict}")]);
        // What `run` said is evidence for a later diagnosis too.
        machine.write("t.stderr", ran.stderr);
        assert_eq!(machine.preflight(&["diagnose", "t.jsonl", "--format=json"]).json()["runs"][0]["verdict"], verdict);
        machine.sh("rm t.stderr").expect(0);
    }
}

#[test]
fn a_stale_or_missing_trace_gives_no_verdict() {
    let machine = Machine::new();
    machine.write("earlier.jsonl", FAIR);
    run(&machine, "--trace earlier.jsonl --trace absent.jsonl", "exit 3").expect(3);
    assert_eq!(verdicts(&machine), [""; 0]);
    assert_eq!(receipt(&machine)["diagnosis"]["skipped"].as_array().unwrap().len(), 2);
}

#[test]
fn the_trace_may_be_the_commands_own_output() {
    let machine = Machine::new();
    machine.write("fair", FAIR);
    let run = "preflight run --only run.exclusive --receipt ~/receipt.json --trace out.jsonl";
    for (rest, verdict) in [("cat fair >", "fair"), ("cat fair | cat >", "fair"), ("true >", "unknown")] {
        machine.sh(&format!("{run} {rest} out.jsonl")).expect(0);
        assert_eq!(verdicts(&machine), [format!("out.jsonl {verdict}")], "{rest}");
    }
}

#[test]
fn a_relative_trace_is_found_where_the_command_starts() {
    let mut machine = Machine::new();
    machine.write("~/repo/turn", r#"{"type":"turn.started"}"#);
    machine.profile("run.workspace = '~/repo'");
    run(&machine, "--trace trace.jsonl", "cat turn >trace.jsonl").expect(0);
    let diagnosis = &receipt(&machine)["diagnosis"];
    assert_eq!(diagnosis["runs"][0]["path"], machine.path("~/repo/trace.jsonl").to_str().unwrap(), "{diagnosis:#}");
}

#[test]
#[ignore = "needs root"]
fn a_run_does_not_start_with_its_traces_or_output_on_a_full_disk() {
    crate::support::throwaway(|| {
        let mut machine = Machine::new();
        machine.as_administrator("mount -t tmpfs -o size=64k none /srv");
        let run = |machine: &Machine, options: &[&str]| {
            machine.preflight(&[&["run", "--only", "fs.space"], options, &["--", "true"]].concat())
        };
        run(&machine, &[]).expect(0);
        assert!(run(&machine, &["--trace", "/srv/new/logs"]).expect(125).stderr.contains("/srv/new/logs"));
        machine.through = Some(r#"exec "$@" >/srv/run.jsonl"#.into());
        assert!(run(&machine, &[]).expect(125).stderr.contains("/srv/run.jsonl"));
    });
}

#[test]
#[ignore = "needs root"]
fn a_trace_that_breaks_off_on_a_disk_that_has_filled_up_is_no_stall() {
    crate::support::throwaway(|| {
        let machine = Machine::new();
        machine.as_administrator("mount -t tmpfs -o size=8m none /srv");
        machine.write("fair", FAIR);
        run(&machine, "--trace /srv/t.jsonl", "head -n 3 fair >/srv/t.jsonl; cat /dev/zero >/srv/junk; true").expect(0);
        assert_eq!(verdicts(&machine), ["/srv/t.jsonl infra"]);
        assert_eq!(receipt(&machine)["diagnosis"]["runs"][0]["causes"][0]["id"], "fs.space");
    });
}
