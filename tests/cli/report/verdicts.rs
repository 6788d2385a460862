//! How a run's ending is weighed against its traces.

use super::*;

#[test]
fn the_spoiled_runs_and_no_others_are_to_be_repeated() {
    let m = with_bakeoff();
    let spoiled = "runs/claude/timeouts.json\nruns/codex/spelling.json\nruns/gemini/changelog.json\n";
    assert_eq!(m.preflight(&["report", "--repeat", "runs"]).expect(0).stdout, spoiled);
    let found = report(&m, "runs");
    assert_eq!(
        spoiled.lines().map(|path| answer(run_at(&found, path))).collect::<Vec<_>>(),
        ["run.stall", "run.silent-turn", "auth.credentials"]
    );
    assert_eq!(run_at(&found, "runs/codex/logging.json")["recovered"][0]["id"], "provider.reachable");
}

#[test]
fn an_ending_counts_unless_an_agent_had_finished_its_turn() {
    // The kind of ending, and the answer for an agent that finished, a harness whose traces did, and a run with no trace.
    let cases = [
        ("exited", ["fair", "fair", "unknown"]),
        ("budget", ["fair", "fair", "fair"]),
        ("timeout", ["fair", "unknown", "unknown"]),
        ("interrupted", ["fair", "unknown", "unknown"]),
        ("signalled", ["fair", "unknown", "unknown"]),
        ("of-a-later-release", ["fair", "unknown", "unknown"]),
        ("stall", ["fair", "run.stall", "run.stall"]),
        ("out-of-memory", ["fair", "host.memory", "host.memory"]),
        ("meter-failed", ["fair", "meter", "meter"]),
        ("unfinished", ["unknown", "unknown", "unknown"]),
    ];
    let m = Machine::new();
    for (kind, _) in cases {
        for number in 0..3 {
            add_like(&m, "claude/logging", &format!("{kind}-{number}.json"), |receipt| {
                receipt["ending"]["kind"] = json!(kind);
                match number {
                    1 => receipt["conditions"]["program"] = json!({"name": "harness.py", "digest": "0"}),
                    2 => receipt["diagnosis"] = Value::Null,
                    _ => {}
                }
            });
        }
    }
    let found = report(&m, ".");
    for (kind, expected) in cases {
        assert_eq!(
            [0, 1, 2].map(|number| answer(run_at(&found, &format!("./{kind}-{number}.json")))),
            expected,
            "{kind}"
        );
    }
}

#[test]
fn a_run_that_was_refused_is_repeated_for_what_failed_and_cost_nothing() {
    let mut m = Machine::new();
    m.profile("programs.absent = '*'");
    m.sh("preflight run --only program --label task=7 --receipt out/7.json -- true >7.jsonl").expect(125);
    m.sh("preflight run --only run.exclusive --receipt out/8.json -- absent").expect(125);
    let found = report(&m, "out");
    let [refused, absent] = ["out/7.json", "out/8.json"].map(|path| run_at(&found, path));
    assert_eq!([answer(refused), answer(absent)], ["program", "run.never-started"]);
    assert_eq!((&refused["labels"], &found["totals"]["cost"]), (&json!({"task": "7"}), &json!(0.0)));
}

#[test]
fn a_harness_is_as_good_as_the_worst_of_its_traces() {
    let m = with_bakeoff();
    let script = |names: &str| {
        format!(
            "mkdir -p $0; for n in {names}; do cp $FIXTURES/traces/claude-2.1.358/$n/stream.jsonl $0/$n.jsonl; done"
        )
    };
    run(&m, "--receipt out/a.json --trace out/a", &script("healthy compacted").replace("$0", "out/a"));
    run(&m, "--receipt out/b.json --trace out/b", &script("healthy empty").replace("$0", "out/b"));
    let found = report(&m, "out");
    assert_eq!(each(&found["runs"], "verdict"), json!(["fair", "infra"]));
    assert_eq!(each(&found["runs"][1]["causes"], "file"), json!(["out/b/empty.jsonl"]));
    let apart = report(&m, "out/a out/b");
    assert_eq!((&apart["totals"]["runs"], &apart["totals"]["tokens"]), (&json!(4), &found["totals"]["tokens"]));
}

#[test]
fn a_harness_that_fails_after_fair_traces_needs_a_look() {
    let m = with_bakeoff();
    run(&m, "--receipt out/1.json", "cp $FIXTURES/traces/claude-2.1.358/healthy/stream.jsonl out/1.jsonl; exit 1");
    assert_eq!(report(&m, "out")["totals"]["causes"], json!([{"verdict": "unknown", "id": "failed", "runs": 1}]));
}

#[test]
fn an_agent_that_was_offered_no_tools_and_called_none_needs_a_look() {
    let m = Machine::new();
    for calls in [0, 3] {
        add_like(&m, "claude/logging", &format!("{calls}.json"), |receipt| {
            receipt["findings"] =
                json!([{"status": "warn", "id": "agent.permissions", "subject": "claude", "message": "No."}]);
            receipt["diagnosis"]["runs"][0]["tool_calls"] = json!(calls);
            receipt["diagnosis"]["runs"][1]["tool_calls"] = json!(calls);
        });
    }
    assert_eq!(each(&report(&m, ".")["runs"], "verdict"), json!(["unknown", "fair"]));
}
