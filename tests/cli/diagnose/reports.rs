//! Which files of a folder make a run, and what is printed.

use serde_json::{Value, json};

use super::{fixture, fixtures, jsonl, kitsoki::Trace, labelled, labelled_files};
use crate::support::Machine;

/// Each run's path, and its first cause or else its verdict.
fn runs(report: &Value) -> Vec<(&str, &str)> {
    let runs = report["runs"].as_array().unwrap().iter();
    runs.map(|run| {
        (run["path"].as_str().unwrap(), run["causes"][0]["id"].as_str().or(run["verdict"].as_str()).unwrap())
    })
    .collect()
}

#[test]
fn a_stream_its_stderr_and_its_transcript_are_one_run() {
    let report =
        Machine::new().preflight(&["diagnose", "--format=json", fixtures().to_str().unwrap()]).expect(0).json();
    assert_eq!(report["schema"], 1);
    let (found, labelled) = (runs(&report), labelled());
    let in_files: usize = labelled_files().iter().map(|(_, answers)| answers.split(", ").count()).sum();
    assert_eq!(found.len(), labelled.len() + in_files);
    for [run, from_stream, from_transcript] in labelled {
        let is_cause = |answer: &str| answer.contains('.');
        let adds = is_cause(&from_transcript) || from_stream == "fair" && from_transcript == "unknown";
        let expected = if !is_cause(&from_stream) && adds { from_transcript } else { from_stream };
        let path = fixtures().join(run).join("stream.jsonl");
        assert!(found.contains(&(path.to_str().unwrap(), &expected)), "{}", path.display());
    }
}

fn sweep() -> Machine {
    let machine = Machine::new();
    let healthy = fixture("claude-2.1.358/healthy/stream.jsonl");
    machine.write("runs/a-1.jsonl", &healthy);
    machine.write("runs/a-1.stderr.txt", "Error: status 429\n");
    machine.write("runs/a-2.json", "");
    machine.write("runs/a-2.err", fixture("claude-2.1.358/root-refusal/stderr.txt"));
    machine.write("runs/a-3.stderr", fixture("codex-0.177.4/not-a-git-repo/stderr.txt"));
    machine.write("runs/a-4.jsonl", fixture("claude-2.1.358/bash-timeout-killed/stream.jsonl"));
    machine
        .write("runs/b/session.jsonl", jsonl(&Trace::new().call().enters("bf.implementing").call().call().start().0));
    machine.write("runs/b/transcripts/1.jsonl", &healthy);
    machine.write("runs/notes.txt", "Author identity unknown\n");
    machine.write("runs/.git/a.jsonl", &healthy);
    std::os::unix::fs::symlink(".", machine.path("runs/again")).unwrap();
    nix::unistd::mkfifo(&machine.path("runs/pipe.jsonl"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    machine
}

#[test]
fn a_folder_holds_runs_among_other_things() {
    let report = sweep().preflight(&["diagnose", "runs", "--format=json"]).expect(0).json();
    let expected = [
        ("runs/a-1.jsonl", "fair"),
        ("runs/a-2.json", "claude.root-sandbox"),
        ("runs/a-3.stderr", "agent.trust"),
        ("runs/a-4.jsonl", "unknown"),
        ("runs/b/session.jsonl", "unknown"),
    ];
    assert_eq!(runs(&report), expected);
    assert_eq!(report["runs"][1]["causes"][0]["file"], json!("runs/a-2.err"));
    assert_eq!(report["skipped"][0]["path"], json!("runs/notes.txt"));
}

#[test]
fn the_reports_read_well() {
    let machine = sweep();
    let printed = |arguments: &[&str]| machine.preflight(&[&["diagnose"], arguments].concat()).expect(0).stdout;
    insta::assert_snapshot!("one_run", printed(&["runs/b/session.jsonl"]));
    insta::assert_snapshot!("folder", printed(&["runs"]));
    let annotations = printed(&["runs", "--format=github"]);
    assert_eq!((annotations.matches("::error ").count(), annotations.matches("::warning ").count()), (4, 0));
    let junit = printed(&["runs", "--format=junit"]);
    assert_eq!(["<testcase ", "<failure ", "<error "].map(|tag| junit.matches(tag).count()), [5, 2, 2]);
}
