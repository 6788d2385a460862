//! Traces that are one document or an archive: gemini's JSON, mini-swe-agent's trajectories and inspect-ai's logs.

use std::io::{self, Cursor, Read, Write};

use serde::Deserialize;
use serde_json::{Value, json};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::{Diagnosis, answer, answers, diagnose, diagnose_file, fixture, fixtures};
use crate::support::Machine;

const MIXED: &str = "inspect-ai-0.3.299/mixed.eval";
const HEALTHY_LOG: &str = "inspect-ai-0.3.299/healthy.json";

fn diagnose_bytes(bytes: impl AsRef<[u8]>) -> Vec<Diagnosis> {
    let machine = Machine::new();
    machine.write("log", bytes);
    diagnose_file(&machine.path("log"))
}

fn document(path: &str) -> Value {
    serde_json::from_slice(&fixture(path)).unwrap()
}

fn archive(entries: Vec<(&str, Box<dyn Read>)>) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, mut content) in entries {
        zip.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Zstd)).unwrap();
        io::copy(&mut content, &mut zip).unwrap();
    }
    zip.flush().unwrap();
    zip.finish().unwrap().into_inner()
}

#[test]
fn every_report_names_the_sample() {
    let machine = Machine::new();
    machine.write("log.eval", fixture(MIXED));
    let runs = diagnose_file(&machine.path("log.eval"));
    let lost: Vec<_> = runs.iter().filter(|run| run.verdict == "infra").map(|run| run.sample.as_deref()).collect();
    assert_eq!(lost, [Some("b_epoch_2"), Some("b_epoch_1")]);
    for format in ["text", "junit", "github"] {
        let report = machine.preflight(&["diagnose", "log.eval", "--format", format]).expect(0).stdout;
        assert!(report.contains("log.eval#b_epoch_2"), "{report}");
    }
}

#[test]
fn an_archive_is_read_from_a_pipe() {
    let machine = Machine::new();
    machine.write("log.eval", fixture(MIXED));
    let report = machine.sh("cat log.eval | preflight diagnose --format json").expect(0).json();
    let piped: Vec<Diagnosis> = Vec::deserialize(&report["runs"]).unwrap();
    assert_eq!(answers(&piped), answers(&diagnose_file(&fixtures().join(MIXED))));
}

#[test]
fn a_gzipped_archive_is_read() {
    let gzipped = diagnose_bytes(super::input::gzip(&fixture(MIXED)));
    assert_eq!(answers(&gzipped), answers(&diagnose_file(&fixtures().join(MIXED))));
}

#[test]
fn a_torn_archive_keeps_its_whole_samples_and_misses_the_others() {
    let whole = fixture(MIXED);
    let runs = diagnose_bytes(&whole[..whole.len() / 3]);
    assert_eq!((runs.len(), answer(&runs[0]).as_str(), answer(&runs[5]).as_str()), (6, "fair", "unknown"));
}

#[test]
fn a_torn_document_is_neither_fair_nor_the_machines_fault() {
    for path in ["mini-swe-agent-2.4.6/healthy.traj.json", HEALTHY_LOG] {
        let compact: Vec<_> = fixture(path).into_iter().filter(|byte| *byte != b'\n').collect();
        for whole in [fixture(path), compact] {
            // One at a time, since together they would be copies of one log.
            let runs: Vec<_> = (5..20).map(|part| diagnose(&whole[..whole.len() * part / 20], b"")).collect();
            assert!(runs.iter().all(|run| run.verdict == "unknown"), "{path}: {}", answers(&runs));
            assert_eq!(runs.last().unwrap().damaged_lines, 1, "{path}");
        }
    }
}

#[test]
fn a_zip_bomb_is_refused_and_another_archive_is_no_trace() {
    let machine = Machine::new();
    let header = Box::new(Cursor::new(fixture(HEALTHY_LOG)));
    let spaces = Box::new(io::repeat(b' ').take(257 << 20));
    machine.write("bomb.eval", archive(vec![("header.json", header), ("samples/a_epoch_1.json", spaces)]));
    machine.write("other.zip", archive(vec![("notes.txt", Box::new(io::empty()))]));
    for (file, words) in [("bomb.eval", "over 256 MiB"), ("other.zip", "not a trace")] {
        for script in [format!("preflight diagnose {file}"), format!("cat {file} | preflight diagnose")] {
            let refused = machine.sh(&script).expect(2);
            assert!(refused.stderr.contains(words), "{script}: {}", refused.stderr);
        }
    }
}

#[test]
fn a_log_that_lacks_samples_is_never_all_fair() {
    for (status, has_ids, expected) in [
        ("success", true, "fair, unknown"),
        ("error", true, "fair, run.never-started"),
        ("success", false, "fair"),
        ("started", false, "fair, unknown"),
        ("cancelled", false, "fair, unknown"),
    ] {
        let mut log = document(HEALTHY_LOG);
        log["status"] = status.into();
        log["eval"]["dataset"]["sample_ids"] = if has_ids { json!(["a", 7]) } else { Value::Null };
        assert_eq!(answers(&diagnose_bytes(log.to_string())), expected, "{status}");
        log["samples"] = json!([]);
        assert!(diagnose_bytes(log.to_string()).iter().all(|run| run.verdict != "fair"), "{status}");
    }
}

#[test]
fn scoring_is_no_part_of_the_turn() {
    let text = String::from_utf8(fixture(HEALTHY_LOG)).unwrap();
    let failed = text.replace(r#""value": "C""#, r#""value": "I""#).replace(r#""value": 1.0"#, r#""value": NaN"#);
    assert!(failed.contains("NaN") && failed.contains(r#""I""#));
    assert_eq!(answers(&diagnose_bytes(failed)), "fair");

    let mut log = document(HEALTHY_LOG);
    let error = "Error code: 500 - Internal server error";
    log["samples"][0]["events"].as_array_mut().unwrap().push(json!({"event": "model", "error": error}));
    assert_eq!(answers(&diagnose_bytes(log.to_string())), "fair");
    log["samples"][0]["error"] = json!({"message": error});
    assert_eq!(answers(&diagnose_bytes(log.to_string())), "unknown");
}

#[test]
fn a_sample_that_others_left_no_budget_had_no_turn() {
    let mut log = document(HEALTHY_LOG);
    log["samples"][0]["error"] = json!({"message": "Error code: 402 - this run has used its budget of 9 tokens"});
    log["samples"][0]["events"] = json!([{"event": "error"}]);
    assert_eq!(answers(&diagnose_bytes(log.to_string())), "unknown");
}

#[test]
fn a_cause_has_the_line_of_its_message() {
    let text = String::from_utf8(fixture("mini-swe-agent-2.4.6/identity.traj.json")).unwrap();
    let line = diagnose(text.as_bytes(), b"").causes[0].line;
    assert!(text.lines().nth(line as usize - 1).unwrap().contains("Author identity unknown"));
}

#[test]
fn geminis_json_is_found_among_standard_error() {
    for (run, expected) in [("json-429-recovered", "fair"), ("json-limit", "fair"), ("json-500", "provider.reachable")]
    {
        let [stdout, stderr] =
            ["output.json", "stderr.txt"].map(|file| fixture(&format!("gemini-0.72.0/{run}/{file}")));
        assert_eq!(answer(&diagnose(&[stderr, stdout].concat(), b"")), expected, "{run}");
    }
    let run = diagnose(b"", &fixture("gemini-0.72.0/json-500/stderr.txt"));
    assert_eq!(run.causes[0].file.as_deref(), Some("0.stderr"));
}

#[test]
fn words_from_a_command_with_no_exit_status_are_a_suspect() {
    let healthy = String::from_utf8(fixture("gemini-0.72.0/healthy/stream.jsonl")).unwrap();
    let full = r#""output":"sh: fix.txt: No space left on device""#;
    let run = diagnose(healthy.replace(r#""output":"committed""#, full).as_bytes(), b"");
    assert_eq!((run.verdict.as_str(), run.suspects[0].id.as_str()), ("unknown", "fs.space"));
    // `ls` only reads.
    assert_eq!(answer(&diagnose(healthy.replace(r#""output":"README""#, full).as_bytes(), b"")), "fair");
}
