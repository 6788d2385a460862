//! `preflight run` and `preflight diff`.

mod admission;
mod endings;
mod lock;
mod pooling;
mod receipts;
mod streams;
mod stuck;
mod traces;
mod workspace;

use std::{
    path::Path,
    process::{Child, Command},
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

use crate::support::{Machine, Ran, binary, eventually, process::Process};

const PATIENCE: Duration = Duration::from_secs(60);
/// A script that goes on until the test makes the file `go`, or removes its machine.
const HOLD: &str = "echo $$ >held; while [ -e held ] && [ ! -e go ]; do sleep 0.05; done";

/// `preflight run` on a shell script, with the one check that these tests are about.
fn guarded(machine: &Machine, options: &str, script: &str) -> Command {
    let mut command = machine.command(binary());
    command.args(["run", "--only", "run.exclusive"]).args(options.split_whitespace());
    if !options.contains("--receipt") {
        command.arg("--receipt").arg(machine.path("~/receipt.json"));
    }
    command.args(["--", "sh", "-c", script]);
    command
}

fn run(machine: &Machine, options: &str, script: &str) -> Ran {
    Ran::of(&mut guarded(machine, options, script))
}

fn receipt_at(machine: &Machine, path: impl AsRef<Path>) -> Value {
    serde_json::from_str(&machine.read(path)).unwrap()
}

fn receipt(machine: &Machine) -> Value {
    receipt_at(machine, "~/receipt.json")
}

/// What the receipt says that the process of this name was doing.
#[track_caller]
fn activity(receipt: &Value, name: &str) -> Value {
    let found = receipt["processes"].as_array().unwrap().iter().find(|process| process["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {receipt:#}")).clone()
}

/// Waits for a script to write a process id to `file`.
#[track_caller]
fn pid_in(machine: &Machine, file: &str) -> i32 {
    let read = || std::fs::read_to_string(machine.path(file)).ok()?.strip_suffix('\n')?.parse().ok();
    assert!(eventually(PATIENCE, || read().is_some()), "{file} was never written");
    read().unwrap()
}

fn is_alive(pid: i32) -> bool {
    Process::find(pid).is_some_and(|process| process.state != 'Z')
}

fn send(pid: impl TryInto<i32>, signal: Signal) {
    kill(Pid::from_raw(pid.try_into().ok().unwrap()), signal).unwrap();
}

#[track_caller]
fn status_of(mut child: Child) -> Option<i32> {
    let finished = eventually(PATIENCE, || child.try_wait().unwrap().is_some());
    let _ = child.kill();
    let status = child.wait().unwrap();
    assert!(finished, "`run` did not finish");
    status.code()
}
