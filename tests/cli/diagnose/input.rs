//! Traces as they really arrive, and files that are none.

use std::io::Write;

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{answer, diagnose, diagnose_all, fixture, jsonl, labelled};
use crate::support::Machine;

const FAULTY: &str = "codex-0.159.1/identity-piped/stream.jsonl";

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn the_way_a_trace_was_saved_changes_nothing() {
    for [run, expected, _] in labelled() {
        let (clean, stderr) = (fixture(&format!("{run}/stream.jsonl")), fixture(&format!("{run}/stderr.txt")));
        let text = String::from_utf8(clean.clone()).unwrap();
        if !text.starts_with('{') {
            continue;
        }
        let each_line = |change: &dyn Fn(&str) -> String| text.lines().map(change).collect::<String>().into_bytes();
        let pretty = |line: &str| format!("{:#}\n", serde_json::from_str::<Value>(line).unwrap());
        let (zipped, (front, back)) = (gzip(&clean), clean.split_at(clean.len() / 2));
        let variants = [
            ("CRLF, blank lines", each_line(&|line| format!("\r\n{line}\r\n"))),
            ("progress bars", each_line(&|line| format!("50%\r{line}\r"))),
            ("BOM", [b"\xef\xbb\xbf", &clean[..]].concat()),
            ("no last newline", clean.trim_ascii_end().to_vec()),
            ("log lines", each_line(&|line| format!("[debug] tick {{\"a\":1}}\n{line}\n"))),
            ("time stamps", each_line(&|line| format!("2027-01-01T00:00:00Z {line}\n"))),
            ("new kinds", each_line(&|line| format!("{line}\n{{\"type\":\"new\",\"item\":7,\"message\":[]}}\n"))),
            ("not UTF-8", [b"\0caf\xe9\n", &clean[..]].concat()),
            ("half a line", [&clean[..], br#"{"type":"item.completed","item":{"text":"status 429"#].concat()),
            ("laid out", each_line(&pretty)),
            ("gzip cut short", zipped[..zipped.len() - 6].to_vec()),
            ("gzip in two members", [gzip(front), gzip(back)].concat()),
        ];
        let runs: Vec<_> = variants.iter().map(|(_, bytes)| (bytes, &stderr)).collect();
        for ((variant, _), found) in variants.iter().zip(diagnose_all(&runs)) {
            assert_eq!(answer(&found), expected, "{run}, {variant}");
        }
    }
}

#[test]
fn a_huge_damaged_line_still_gives_its_evidence() {
    let text = String::from_utf8(fixture(FAULTY)).unwrap();
    let (before, after) = text.split_once("Author identity").unwrap();
    let bytes =
        [before.as_bytes(), &b"\xff\\ud83d noise\\n".repeat(200_000), b"Author identity", after.as_bytes()].concat();
    let run = diagnose(&bytes, b"");
    assert_eq!((run.causes[0].line, run.causes[0].evidence.as_str()), (5, "Author identity unknown"));
}

#[test]
fn a_record_with_nan_or_a_raw_control_character_is_read() {
    let text = String::from_utf8(fixture(FAULTY)).unwrap();
    let odd = text
        .replace("{\"type\"", "{\"cost\":\t[NaN, -Infinity],\"type\"")
        .replace("Author identity", "\t\x07\\nAuthor identity");
    let run = diagnose(odd.as_bytes(), b"");
    assert_eq!((answer(&run).as_str(), run.damaged_lines), ("git.identity", 0));
}

#[test]
fn a_run_whose_last_line_is_torn_did_not_stall() {
    let healthy = fixture("claude-2.1.358/healthy/stream.jsonl");
    assert_eq!(answer(&diagnose(&healthy[..healthy.len() - 40], b"")), "unknown");
}

#[test]
fn standard_input_pipes_and_standard_error_alone() {
    let machine = Machine::new();
    machine.write("trace", gzip(&fixture(FAULTY)));
    machine.write("a.txt", fixture("claude-2.1.358/root-refusal/stderr.txt"));
    machine.write("b.txt", "Reading additional input from stdin...\n");
    machine.write("empty", "");
    for (script, id) in [
        ("cat trace | preflight diagnose", json!("git.identity")),
        ("<trace preflight diagnose -", json!("git.identity")),
        ("cat trace | preflight diagnose /dev/stdin", json!("git.identity")),
        ("preflight diagnose a.txt", json!("claude.root-sandbox")),
        ("preflight diagnose --stderr a.txt", json!("claude.root-sandbox")),
        ("preflight diagnose empty --stderr b.txt", json!("run.stdin")),
        ("preflight diagnose --stderr b.txt", Value::Null),
    ] {
        assert_eq!(
            machine.sh(&format!("{script} --format json")).expect(0).json()["runs"][0]["causes"][0]["id"],
            id,
            "{script}"
        );
    }
}

#[test]
fn a_file_that_is_no_trace_is_named() {
    let machine = Machine::new();
    machine.write("notes.md", "Yesterday git said Author identity unknown, and we got status 429.\n");
    machine.write("package.json", "{\n  \"type\": \"module\",\n  \"description\": \"status 401\"\n}\n");
    machine.write("deep.json", "[{\"a\":".repeat(100_000));
    machine.write("trace", fixture(FAULTY));
    for file in ["notes.md", "package.json", "deep.json", "/dev/zero"] {
        let refused = machine.preflight(&["diagnose", file]).expect(2);
        assert!(refused.stderr.contains(&format!("{file}: not a trace")), "{}", refused.stderr);
        let report = machine.preflight(&["diagnose", file, "trace", "--format=json"]).expect(0).json();
        assert_eq!((report["runs"].as_array().unwrap().len(), &report["skipped"][0]["path"]), (1, &json!(file)));
    }
    assert!(machine.preflight(&["diagnose", "trace", "absent"]).expect(2).stderr.contains("absent"));
    assert!(machine.preflight(&["diagnose", "trace", "--stderr", "absent"]).expect(2).stderr.contains("absent"));
}

#[test]
fn no_report_holds_a_secret_or_an_escape() {
    let mut machine = Machine::new();
    machine.set("WORKER_API_KEY", "plain-looking-value");
    let secrets = ["plain-looking-value", "sk-ant-abcdefghijklmnopqrstuv", "0a1b2c3d4e5f", "hunter2"];
    let [ours, shaped, echoed, password] = secrets;
    let words = format!(
        "\x1b]0;x\x07\x1b[31mstatus 401 {ours} {shaped} API key provided: {echoed} http://a:{password}@b\n::error::x"
    );
    let command = json!({"type": "command_execution", "command": format!("echo {words}"), "exit_code": 1, "aggregated_output": words});
    let events = [
        json!({"type": "thread.started", "thread_id": shaped}),
        json!({"type": "item.completed", "item": command}),
        json!({"type": "turn.failed", "error": {"message": words}}),
    ];
    machine.write("runs/a\x1b[2J\n.jsonl", jsonl(&events));
    for format in ["text", "json", "junit", "github"] {
        let report = machine.preflight(&["diagnose", "runs", "--format", format]).expect(0).stdout;
        assert!(report.contains("auth.credentials"), "{report}");
        for unsafe_text in secrets.into_iter().chain(["\x1b", "\\u001b", "\x07", "\n::error::x"]) {
            assert!(!report.contains(unsafe_text), "{report}");
        }
    }
}

/// A labelled run, texts to insert into one of its files, and where to cut that file.
fn damage() -> impl Strategy<Value = ([String; 3], Vec<(Index, String)>, Index)> {
    let edits = prop::collection::vec((any::<Index>(), "[\"\\\\{}\\[\\]\n:é€9-]|null"), 0..8);
    (prop::sample::select(labelled()), edits, any::<Index>())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damage_anywhere_gives_a_consistent_answer(
        file in prop::sample::select(&["stream.jsonl", "transcript.jsonl", "stderr.txt"][..]),
        damages in prop::collection::vec(damage(), 16),
    ) {
        let mut runs = Vec::new();
        for ([run, ..], edits, end) in damages {
            let mut bytes = fixture(&format!("{run}/{file}"));
            for (at, text) in edits {
                let at = at.index(bytes.len() + 1);
                bytes.splice(at..at, text.bytes());
            }
            bytes.truncate(end.index(bytes.len() + 1));
            runs.push((bytes.clone(), bytes));
        }
        for (found, (bytes, _)) in diagnose_all(&runs).iter().zip(&runs) {
            let lines = bytes.split(|&byte| byte == b'\n').count() as u64;
            prop_assert!(!answer(found).is_empty() && found.causes.iter().all(|cause| (1..=lines).contains(&cause.line)));
        }
    }
}
