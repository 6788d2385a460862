//! What a call is charged for real output of gemini-cli and opencode, and for a harness's logs.

use super::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/traces");
const ESTIMATE: i64 = 5000;

/// A machine with logs of 330 tokens each: `new.*`, whose runs start after any call, and `old.*`, from before all.
fn machine_with_logs() -> Machine {
    let machine = machine(&format!("tokens = 100000\nwindow = '9y'\nestimate = {ESTIMATE}"));
    let read = |path| std::fs::read_to_string(format!("{FIXTURES}/{path}")).unwrap();
    let (trajectory, log) = (read("mini-swe-agent-2.4.6/healthy.traj.json"), read("inspect-ai-0.3.299/healthy.json"));
    for (age, seconds, year) in [("new", "91", "2999"), ("old", "", "1999")] {
        machine.write(
            format!("{age}.traj"),
            trajectory.replace(r#""timestamp": 1"#, &format!(r#""timestamp": {seconds}"#)),
        );
        machine.write(format!("{age}.log"), log.replace(r#""2027-"#, &format!(r#""{year}-"#)));
    }
    machine
}

fn charge(machine: &Machine, command: &str) -> i64 {
    quota(machine, "reset q").expect(0);
    machine.sh(&format!("preflight quota run q -- {command}")).expect(0);
    100_000 - available(machine)
}

fn charge_script(machine: &Machine, script: &str) -> i64 {
    machine.write("script", script);
    charge(machine, "sh -e script")
}

#[test]
fn gemini_and_opencode_pay_for_what_they_print() {
    let machine = machine_with_logs();
    for (files, tokens) in [
        ("gemini-0.72.0/healthy/stream.jsonl", 330),
        ("gemini-0.72.0/json-healthy/output.json", 330),
        ("gemini-0.72.0/json-healthy/output.json gemini-0.72.0/json-cap/output.json", 330 + 602),
        ("opencode-1.19.5/healthy/stream.jsonl", 330),
        ("opencode-1.19.5/500/stream.jsonl", 110),
        ("opencode-1.19.5/killed/stream.jsonl", ESTIMATE),
        ("opencode-1.19.5/subagent/stream.jsonl", ESTIMATE),
    ] {
        assert_eq!(charge_script(&machine, &format!("cd {FIXTURES}; cat {files}")), tokens, "{files}");
    }
    charge(&machine, &format!("cat {FIXTURES}/gemini-0.72.0/429/stream.jsonl"));
    assert!(status(&machine)["hold"].as_f64().unwrap() > 0.0);
}

#[test]
fn a_harness_pays_for_the_logs_that_it_wrote_and_named() {
    let machine = machine_with_logs();
    for (script, tokens) in [
        (r#"cp new.traj a.json; echo "Saved trajectory to 'a.json'""#, 330),
        (r#"cp new.traj 'b c.traj.json'; printf "Saved trajectory to \n'b\nc.tr\naj.json'\n""#, 330),
        ("cp new.log c.json; cp new.log d.json; printf 'Log: c.json  \n\n│ Log: d.js │\n│ on │\nLog: ./c.json'", 660),
        (r#"cp new.log e.json; echo '{"event": "done", "logs": [{"location": "e.json"}]}'"#, 330),
        // A retry's log holds the samples of an earlier call.
        ("cp old.log f.json; cp new.log g.json; echo Log: f.json; echo Log: g.json", 330),
        ("cp new.log h.json; echo Log: h.json; echo Log: absent.json", ESTIMATE),
        ("cp new.log long-name.json; echo Log: long-n…", 330),
        ("cp new.log twin-1.json; cp new.log twin-2.json; echo Log: twin…", ESTIMATE),
        // `eval-set` has retried the task, and may have removed its first log.
        ("t=2027-01-04T15-07-2; cp new.log ${t}4_a_X.json; echo Log: ${t}1_a_X.json; echo Log: ${t}4_a_X.json", 330),
        ("t=2027-01-04T15-07-2; for n in 1 4; do cp new.log $t${n}_a_Y.json; echo Log: $t${n}_a_Y.json; done", 330),
        (r#"for n in 1 2; do cp new.traj i.json; echo "Saved trajectory to 'i.json'"; done"#, ESTIMATE),
    ] {
        assert_eq!(charge_script(&machine, script), tokens, "{script}");
    }
    // It prints no path if it crashes.
    machine.program("mini", "cp ../new.traj out.json");
    machine.sh("mkdir task").expect(0);
    assert_eq!(charge(&machine, "env -C task mini -t fix -o out.json"), 330);
}

#[test]
fn no_call_pays_for_a_log_that_may_be_anothers() {
    let machine = machine_with_logs();
    for script in [
        "cp new.log unnamed.json",
        "cp new.log a.json; touch -d yesterday a.json; echo Log: a.json",
        r#"cp old.traj b.json; echo "Saved trajectory to 'b.json'""#,
        r#"cp new.traj last_mini_run.traj.json; echo "Saved trajectory to 'last_mini_run.traj.json'""#,
        "/usr/bin/mkfifo c.json; echo Log: c.json",
    ] {
        assert_eq!(charge_script(&machine, script), ESTIMATE, "{script}");
    }
}
