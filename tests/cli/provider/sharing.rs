//! Runs that start together ask their provider once.

use std::{process::Child, time::Duration};

use super::{KEY, Provider};
use crate::support::{Machine, binary, eventually};

fn machine(provider: &Provider) -> Machine {
    let mut m = Machine::new();
    m.set("ANTHROPIC_API_KEY", KEY);
    m.set("ANTHROPIC_BASE_URL", &provider.url);
    m.claude("{}");
    m
}

/// Starts a run in a workspace of its own, which lasts until the test makes `~/go`, or removes its machine.
fn start(m: &Machine, name: usize) -> Child {
    let workspace = m.write(format!("{name}/waiting"), "").with_file_name("");
    let script = "rm waiting; while [ -d ~ ] && [ ! -e ~/go ]; do sleep 0.05; done";
    let mut command = m.command(binary());
    command.current_dir(workspace).args(["run", "--only", "provider", "--", "sh", "-c", script]);
    command.stderr(std::process::Stdio::null()).spawn().unwrap()
}

fn await_start(m: &Machine, name: usize) {
    assert!(eventually(Duration::from_secs(60), || !m.path(format!("{name}/waiting")).exists()));
}

fn run(m: &Machine) -> i32 {
    m.preflight(&["run", "--only", "provider", "--", "true"]).status
}

#[test]
fn parallel_runs_ask_once_and_a_later_run_asks_again() {
    let provider = Provider::start();
    let m = machine(&provider);
    let runs: Vec<_> = (0..8).map(|name| start(&m, name)).collect();
    (0..8).for_each(|name| await_start(&m, name));
    m.write("~/go", "");
    runs.into_iter().for_each(|mut run| assert!(run.wait().unwrap().success()));
    assert_eq!(provider.turns().len(), 1);
    assert_eq!((run(&m), provider.turns().len()), (0, 1));
    m.sh(&format!("! grep -r {KEY} ~/.local/state/preflight")).expect(0);
}

#[test]
fn a_shared_answer_hides_no_other_key_address_or_route() {
    let (provider, other) = (Provider::start(), Provider::start());
    let mut m = machine(&provider);
    let mut first = start(&m, 0);
    await_start(&m, 0);
    let healthy = m.env.clone();
    for (name, value) in [("ANTHROPIC_API_KEY", "wrong-dummy-key"), ("HTTPS_PROXY", "socks5://127.0.0.1:9")] {
        m.set(name, value);
        assert_eq!(run(&m), 125, "{name}");
        m.env = healthy.clone();
    }
    m.set("ANTHROPIC_BASE_URL", &other.url);
    assert_eq!((run(&m), other.turns().len()), (0, 1));
    m.write("~/go", "");
    assert!(first.wait().unwrap().success());
}

#[test]
fn a_run_asks_for_itself_where_the_record_is_damaged_or_cannot_be_kept() {
    let provider = Provider::start();
    let m = machine(&provider);
    assert_eq!((run(&m), provider.turns().len()), (0, 1));
    for damage in ["for file in providers/*; do echo '{' >$file; done", "rm -r providers; : >providers"] {
        m.sh(&format!("cd ~/.local/state/preflight; {damage}")).expect(0);
        assert_eq!((run(&m), provider.turns().len()), (0, 1), "{damage}");
    }
}
