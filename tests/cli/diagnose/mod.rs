//! `preflight diagnose`, on real agents' traces and on runs written here event by event.

mod evidence;
mod harnesses;
mod input;
mod kitsoki;
mod real;
mod reports;
mod rules;

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::Machine;

/// A run in the JSON report.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Diagnosis {
    verdict: String,
    causes: Vec<Cause>,
    suspects: Vec<Cause>,
    recovered: Vec<Cause>,
    sample: Option<String>,
    session: Option<String>,
    stage: Option<String>,
    tokens: Value,
    cost: Option<f64>,
    damaged_lines: u64,
}

#[derive(Debug, Deserialize)]
struct Cause {
    id: String,
    file: Option<String>,
    line: u64,
    evidence: String,
}

/// Diagnoses runs from their standard output and error, as `0.jsonl`, `0.stderr` and so on. One that is skipped as no
/// trace is `unknown`.
fn diagnose_all(runs: &[(impl AsRef<[u8]>, impl AsRef<[u8]>)]) -> Vec<Diagnosis> {
    let machine = Machine::new();
    // A report needs at least one run.
    machine.write("empty", "");
    let names: Vec<_> = (0..runs.len()).map(|index| format!("{index}.jsonl")).collect();
    for (name, (stdout, stderr)) in names.iter().zip(runs) {
        machine.write(name, stdout);
        machine.write(name.replace("jsonl", "stderr"), stderr);
    }
    let report = machine.sh(&format!("preflight diagnose --format=json empty {}", names.join(" "))).expect(0).json();
    let find = |list: &str, name: &String| report[list].as_array()?.iter().find(|entry| entry["path"] == *name);
    let diagnosis = |name| match find("runs", name) {
        Some(run) => Diagnosis::deserialize(run).unwrap(),
        None => {
            assert!(find("skipped", name).unwrap()["reason"].as_str().unwrap().starts_with("not a trace"));
            Diagnosis { verdict: "unknown".into(), ..Diagnosis::default() }
        }
    };
    names.iter().map(diagnosis).collect()
}

fn diagnose(stdout: &[u8], stderr: &[u8]) -> Diagnosis {
    diagnose_all(&[(stdout, stderr)]).remove(0)
}

fn fixtures() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/traces")
}

/// Empty if there is no such file.
fn fixture(path: &str) -> Vec<u8> {
    fs::read(fixtures().join(path)).unwrap_or_default()
}

/// Diagnoses every run in one file.
fn diagnose_file(path: &Path) -> Vec<Diagnosis> {
    let report = Machine::new().preflight(&["diagnose", "--format=json", path.to_str().unwrap()]).expect(0).json();
    Vec::deserialize(&report["runs"]).unwrap()
}

/// Each run that has a stream, with the answers expected from that and from its transcript.
fn labelled() -> Vec<[String; 3]> {
    rows::<3>("expected.tsv").into_iter().filter(|[run, ..]| fixtures().join(run).is_dir()).collect()
}

/// Each file that is one document or an archive, with the answers expected for its runs.
fn labelled_files() -> Vec<(String, String)> {
    let files = rows::<3>("expected.tsv").into_iter().filter(|[path, ..]| !fixtures().join(path).is_dir());
    files.map(|[path, answers, _]| (path, answers)).collect()
}

fn rows<const N: usize>(file: &str) -> Vec<[String; N]> {
    let table = String::from_utf8(fixture(file)).unwrap();
    let row = |row: &str| row.split('\t').map(str::to_owned).collect::<Vec<_>>().try_into().unwrap();
    table.lines().skip(1).map(row).collect()
}

/// The causes' ids, or else the verdict.
fn answer(run: &Diagnosis) -> String {
    assert_eq!(run.verdict == "infra", !run.causes.is_empty());
    if run.causes.is_empty() {
        return run.verdict.clone();
    }
    run.causes.iter().map(|cause| cause.id.as_str()).collect::<Vec<_>>().join(" ")
}

fn answers(runs: &[Diagnosis]) -> String {
    runs.iter().map(answer).collect::<Vec<_>>().join(", ")
}

fn jsonl(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

fn diagnosed(records: &[Value]) -> Diagnosis {
    diagnose(jsonl(records).as_bytes(), b"")
}

#[test]
fn real_runs_get_their_labels() {
    let runs = labelled();
    assert!(runs.len() > 40);
    for [run, from_stream, from_transcript] in runs {
        let file = |name| fixture(&format!("{run}/{name}"));
        assert_eq!(answer(&diagnose(&file("stream.jsonl"), &file("stderr.txt"))), from_stream, "{run}");
        if from_transcript != "-" {
            let found = diagnose(&file("transcript.jsonl"), b"");
            assert_eq!((answer(&found), found.damaged_lines), (from_transcript, 0), "{run}");
        }
    }
}

#[test]
fn real_documents_and_archives_get_their_labels() {
    let files = labelled_files();
    assert!(files.len() > 40);
    for (path, expected) in files {
        assert_eq!(answers(&diagnose_file(&fixtures().join(&path))), expected, "{path}");
    }
}

#[test]
fn tokens_are_those_that_were_served() {
    for [path, served @ ..] in rows::<4>("served.tsv") {
        let runs = diagnose_file(&fixtures().join(&path));
        let sum = |kind| runs.iter().filter_map(|run| run.tokens[kind].as_u64()).sum::<u64>().to_string();
        assert_eq!(["input", "cached", "output"].map(sum), served, "{path}");
    }
}

#[test]
fn a_cost_is_given_only_where_the_price_was_known() {
    let micro_dollars = |run: &Diagnosis| run.cost.map(|dollars| (dollars * 1e6).round() as u64);
    for (path, cost) in [
        ("claude-1.0.123/failing-test/stream.jsonl", Some(1824)),
        ("claude-2.1.358/healthy/transcript.jsonl", Some(1280)),
        ("opencode-1.19.5/limit/stream.jsonl", Some(300)),
        ("opencode-1.19.5/healthy/stream.jsonl", None),
        ("mini-swe-agent-2.4.6/priced.traj.json", Some(650)),
        ("mini-swe-agent-2.4.6/healthy.traj.json", None),
        ("inspect-ai-0.3.299/priced.eval", Some(360)),
        ("inspect-ai-0.3.299/healthy.eval", None),
    ] {
        assert_eq!(micro_dollars(&diagnose_file(&fixtures().join(path))[0]), cost, "{path}");
    }
    let result = |model: &str, basis: Value, total: f64, recent: Option<f64>| {
        let table = |dollars| json!({model: {"inputTokens": 5, "costUSD": dollars, "costBasis": basis}});
        json!({"type": "result", "subtype": "success", "total_cost_usd": total, "modelUsage": table(total),
               "model_usage_since_last_result": recent.map(table)})
    };
    let old = |model, total| result(model, Value::Null, total, None);
    for (records, cost) in [
        (vec![old("claude-x", 1.0), old("claude-x", 3.0)], Some(3.0)),
        (vec![old("glm-5.2", 1.0)], None),
        (vec![result("glm-5.2", json!("unknown"), 1.0, Some(1.0))], None),
        // A resumed session's total includes its earlier runs.
        (vec![result("claude-x", json!("list"), 9.0, Some(2.0))], Some(2.0)),
    ] {
        assert_eq!(diagnosed(&records).cost, cost, "{records:?}");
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
        let tokens = diagnose(&fixture(file), b"").tokens;
        assert_eq!(tokens, json!({"input": input, "cached": cached, "output": output}), "{file}");
    }
}

#[test]
fn tokens_are_counted_as_the_limiter_counts_them() {
    let message = |id: usize| json!({"type": "assistant", "message": {"id": id.to_string(), "content": [], "usage": {"input_tokens": 2}}});
    let interleaved = [message(1), message(2), message(1)];
    assert_eq!(diagnosed(&interleaved).tokens["input"], 4);
    let many: Vec<_> = (0..25_000).flat_map(|id| [message(id), message(id)]).collect();
    assert_eq!(diagnosed(&many).tokens["input"], 50_000);
    let by_model = json!({"main": {"inputTokens": 5}, "of-subagent": {"inputTokens": 4}});
    let result = json!({"type": "result", "subtype": "success", "usage": {"input_tokens": 5}, "modelUsage": by_model});
    assert_eq!(diagnosed(&[result]).tokens["input"], 9);
}
