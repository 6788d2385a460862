//! `infra` needs evidence against the machine, and `fair` needs a trace that could have shown it.

use serde_json::{Value, json};

use super::{answer, diagnose, diagnose_all, fixture, labelled};
use crate::support::Machine;

const RETRIED: &str =
    "Attempt 1 failed with status 503. Retrying with backoff... ApiError: busy\n    at f (a.js:1)\n  status: 503\n";
const OTHER_FORMAT: &str = "{\"type\":\"init\",\"model\":\"m\"}\n{\"type\":\"result\",\"status\":\"success\"}\n";

#[test]
fn a_healthy_run_that_is_cut_short_anywhere_is_not_the_machines_fault() {
    let healthy: Vec<_> = labelled().into_iter().filter(|[run, ..]| run.contains("healthy")).collect();
    assert!(healthy.len() >= 2);
    for [run, ..] in healthy {
        for file in ["stream.jsonl", "transcript.jsonl"] {
            let bytes = fixture(&format!("{run}/{file}"));
            let line_ends = bytes.iter().enumerate().filter(|(_, byte)| **byte == b'\n').map(|(at, _)| at + 1);
            let cuts: Vec<_> =
                line_ends.flat_map(|end| [end, end.saturating_sub(9)]).map(|end| (&bytes[..end], "")).collect();
            for (found, (cut, _)) in diagnose_all(&cuts).iter().zip(&cuts) {
                let end = cut.len();
                assert_ne!(found.verdict, "infra", "{run}/{file} to byte {end}: {:?}", found.causes);
            }
        }
    }
}

#[test]
fn an_error_that_may_have_been_got_past_is_only_a_suspect() {
    let busy = "{\"type\":\"turn.started\"}\n{\"type\":\"item.completed\",\"item\":{\"type\":\"reasoning\"}}\n";
    for (stdout, stderr, expected) in [
        (OTHER_FORMAT, RETRIED, "unknown"),
        (OTHER_FORMAT, "Error: status 401\n", "unknown"),
        ("The fix is committed.\n", "Error: status 401\n", "unknown"),
        ("Error: status 503\nThe fix is committed.\n", "", "unknown"),
        ("API Error: 503 Service Unavailable\n", "", "provider.reachable"),
        ("", RETRIED, "unknown"),
        ("", "Loaded cached credentials.\n", "unknown"),
        ("", "Error: status 503\n", "provider.reachable"),
        ("", "TypeError: x is not a function\n    at f (a.js:1)\n", "run.never-started"),
        (busy, "Error: status 429\n", "unknown"),
        (&format!("Error: status 401\n{busy}"), "", "unknown"),
        (&format!("{busy}Error: status 429\n"), "", "provider.rate-limit"),
        (busy, "Error: No space left on device\n", "fs.space"),
    ] {
        let found = diagnose(stdout.as_bytes(), stderr.as_bytes());
        assert_eq!(answer(&found), expected, "{stdout:?} {stderr:?}");
        assert_eq!(found.suspects.is_empty(), expected != "unknown", "{stdout:?} {stderr:?}");
    }
}

fn first_run(machine: &Machine, arguments: &[&str]) -> Value {
    machine.preflight(&[&["diagnose", "--format=json"], arguments].concat()).expect(0).json()["runs"][0].clone()
}

#[test]
fn standard_error_alone_proves_only_what_it_ends_with() {
    let machine = Machine::new();
    for (text, verdict) in
        [(RETRIED, "unknown"), ("Error: status 429\nDone.\n", "unknown"), ("Error: status 429\n", "infra")]
    {
        machine.write("log", text);
        assert_eq!(first_run(&machine, &["--stderr", "log"])["verdict"], verdict, "{text}");
    }
}

#[test]
fn the_rollout_in_codexs_home_settles_what_the_stream_hides() {
    let sandboxed = fixture("codex-0.177.4/codemode-git-readonly/stderr.txt");
    for (run, copies, expected) in [
        ("codemode-git-readonly", 0, "unknown"),
        ("codemode-git-readonly", 1, "infra"),
        ("codemode-healthy", 1, "fair"),
        // As if the session had been resumed, so that the rollout is not this run's alone.
        ("codemode-git-readonly", 2, "unknown"),
    ] {
        let machine = Machine::new();
        let file = |name| fixture(&format!("codex-0.177.4/{run}/{name}.jsonl"));
        machine.write("a.jsonl", file("stream"));
        machine.write("a.stderr", &sandboxed);
        let session = diagnose(&file("stream"), b"").session.unwrap();
        let rollout = format!("~/.codex/sessions/2027/01/01/rollout-2027-01-01T00-00-00-{session}.jsonl");
        machine.write(rollout, file("transcript").repeat(copies));
        assert_eq!(first_run(&machine, &["a.jsonl"])["verdict"], json!(expected), "{run}, {copies}");
    }
}

#[test]
fn a_pipe_in_place_of_the_rollout_is_not_waited_for() {
    let machine = Machine::new();
    let stream = fixture("codex-0.177.4/codemode-healthy/stream.jsonl");
    machine.write("a.jsonl", &stream);
    let dir = machine.path("~/.codex/sessions/2027/01/01");
    std::fs::create_dir_all(&dir).unwrap();
    let session = diagnose(&stream, b"").session.unwrap();
    nix::unistd::mkfifo(&dir.join(format!("rollout-T-{session}.jsonl")), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_eq!(first_run(&machine, &["a.jsonl"])["verdict"], "fair");
}

#[test]
fn a_relative_home_is_found_from_the_workspace() {
    let mut machine = Machine::new();
    let file = |name| fixture(&format!("codex-0.177.4/codemode-git-readonly/{name}.jsonl"));
    machine.write("a.jsonl", file("stream"));
    let session = diagnose(&file("stream"), b"").session.unwrap();
    machine.write(format!("repo/moved/sessions/2027/01/01/rollout-T-{session}.jsonl"), file("transcript"));
    machine.set("CODEX_HOME", "moved");
    assert_ne!(first_run(&machine, &["a.jsonl"])["verdict"], "infra");
    machine.profile(&format!("run.workspace = '{}'", machine.path("repo").display()));
    assert_eq!(first_run(&machine, &["a.jsonl"])["verdict"], "infra");
}
