//! `preflight diagnose`, on real agents' traces and on runs written here event by event.

mod evidence;
mod input;
mod kitsoki;
mod reports;
mod rules;

use std::{fs, path::PathBuf};

use preflight::diagnose::{self, Diagnosis, Verdict};
use serde_json::Value;

fn fixtures() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/traces")
}

/// Empty if there is no such file.
fn fixture(path: &str) -> Vec<u8> {
    fs::read(fixtures().join(path)).unwrap_or_default()
}

/// Each run, with the answers expected from its stream and from its transcript.
fn labelled() -> Vec<[String; 3]> {
    let table = String::from_utf8(fixture("expected.tsv")).unwrap();
    let row = |row: &str| row.split('\t').map(str::to_owned).collect::<Vec<_>>().try_into().unwrap();
    table.lines().skip(1).map(row).collect()
}

/// The causes' ids, or else the verdict.
fn answer(run: &Diagnosis) -> String {
    assert_eq!(run.verdict == Verdict::Infra, !run.causes.is_empty());
    if run.causes.is_empty() {
        return run.verdict.as_str().into();
    }
    run.causes.iter().map(|cause| cause.id.as_str()).collect::<Vec<_>>().join(" ")
}

fn jsonl(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

fn diagnosed(records: &[Value]) -> Diagnosis {
    diagnose::output(jsonl(records).as_bytes(), b"")
}

#[test]
fn real_runs_get_their_labels() {
    let runs = labelled();
    assert!(runs.len() > 40);
    for [run, from_stream, from_transcript] in runs {
        let file = |name| fixture(&format!("{run}/{name}"));
        assert_eq!(answer(&diagnose::output(&file("stream.jsonl"), &file("stderr.txt"))), from_stream, "{run}");
        if from_transcript != "-" {
            let found = diagnose::output(&file("transcript.jsonl"), b"");
            assert_eq!((answer(&found), found.activity.damaged_lines), (from_transcript, 0), "{run}");
        }
    }
}

#[test]
fn tokens_are_counted_once() {
    for (file, input, cached, output) in [
        ("claude-2.1.358/healthy/stream.jsonl", 200, 0, 24),
        ("claude-2.1.358/healthy/transcript.jsonl", 200, 0, 24),
        ("codex-0.142.4/mcp-default-timeout/stream.jsonl", 240, 40, 60),
        ("codex-0.142.4/mcp-default-timeout/transcript.jsonl", 240, 40, 60),
        ("codex-0.50.0/failing-test/transcript.jsonl", 360, 60, 90),
        ("codex-0.159.1/resume/stream.jsonl", 240, 40, 60),
    ] {
        let tokens = diagnose::output(&fixture(file), b"").activity.tokens;
        assert_eq!(tokens, Some(diagnose::Tokens { input, cached, output }), "{file}");
    }
}
