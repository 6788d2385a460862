//! `preflight report`, on the receipts of a real bake-off and of runs that are staged here.

mod example;
mod files;
mod formats;
mod groups;
mod page;
mod retries;
mod sums;
mod verdicts;

use serde_json::{Value, json};

use crate::support::Machine;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// Has the six runs of `tests/fixtures/bakeoff` in `runs/`, far from where they were made.
fn with_bakeoff() -> Machine {
    let mut m = Machine::new();
    m.set("FIXTURES", FIXTURES);
    m.sh(r#"cp -r "$FIXTURES/bakeoff" runs; rm runs/README.md"#).expect(0);
    m
}

#[track_caller]
fn report(m: &Machine, words: &str) -> Value {
    m.sh(&format!("preflight report --format json {words}")).expect(0).json()
}

#[track_caller]
fn run_at<'a>(report: &'a Value, path: &str) -> &'a Value {
    let found = report["runs"].as_array().unwrap().iter().find(|run| run["path"] == path);
    found.unwrap_or_else(|| panic!("no {path} in {report:#}"))
}

/// Returns one field of each entry in a list.
fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

/// Returns a run's first cause, or else its verdict.
fn answer(run: &Value) -> &str {
    run["causes"][0]["id"].as_str().or(run["verdict"].as_str()).unwrap()
}

fn edit(m: &Machine, path: &str, change: impl FnOnce(&mut Value)) {
    let mut receipt = serde_json::from_str(&m.read(path)).unwrap();
    change(&mut receipt);
    m.write(path, format!("{receipt:#}"));
}

/// Makes a run of the fixture, such as `codex/logging`, into another that has only a receipt.
fn add_like(m: &Machine, run: &str, path: &str, change: impl FnOnce(&mut Value)) {
    m.write(path, std::fs::read(format!("{FIXTURES}/bakeoff/{run}.json")).unwrap());
    edit(m, path, |receipt| {
        receipt["host"] = json!(path);
        change(receipt);
    });
}

/// Runs a script under `preflight run`, and returns its status.
fn run(m: &Machine, options: &str, script: &str) -> i32 {
    let words = ["run", "--only", "run.exclusive"].into_iter().chain(options.split_whitespace());
    m.preflight(&words.chain(["--", "sh", "-c", script]).collect::<Vec<_>>()).status
}
