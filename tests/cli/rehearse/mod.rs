//! `preflight rehearse`.

mod agents;
mod harness;
mod job;
mod limits;
mod model;
mod output;
mod proof;
mod real_harnesses;
mod safety;
mod sandbox;
mod scorer;
mod servers;
mod staleness;

use serde_json::Value;

use crate::support::{Machine, Ran};

const SANDBOXED: &str = r#"{"env": {"IS_SANDBOX": "1"}}"#;
const CODEX_SERVER: &str = "[mcp_servers.lab]\ncommand = \"lab\"\nrequired = true\n";

/// Real agents, a repository and an identity, on which a rehearsal passes. Only inside `throwaway`.
pub fn ready(agents: &[&str]) -> Machine {
    let mut machine = Machine::new();
    machine.set("PREFLIGHT_SYSCONFDIR", "/etc");
    agents.iter().for_each(|name| machine.real_agent("agents", name));
    machine.git_identity();
    machine.sh("git init -q").expect(0);
    machine.server("lab", "");
    machine.write("~/.claude/settings.json", SANDBOXED);
    machine
}

/// The same, with these agents in use, since they have keys.
fn in_use(agents: &[&str]) -> Machine {
    let mut machine = ready(agents);
    for name in ["CODEX_API_KEY", "ANTHROPIC_API_KEY"] {
        machine.set(name, "dummy-key");
    }
    machine
}

fn check(machine: &Machine, arguments: &[&str]) -> Ran {
    machine.preflight(&[&["--offline", "--format", "json"], arguments].concat())
}

fn is_remembered(ran: &Ran) -> bool {
    let starts = ran.findings("rehearse.start");
    !starts.is_empty() && starts.iter().all(|start| start["seen"]["remembered"] == true)
}

fn rehearse(machine: &Machine, arguments: &[&str]) -> Ran {
    machine.preflight(&[&["rehearse", "--format", "json"], arguments].concat())
}

fn all_findings(ran: &Ran) -> Vec<Value> {
    ran.json()["hosts"][0]["findings"].as_array().cloned().unwrap()
}

/// Asserts on every finding that is neither a pass nor a skip, each written "status id subject cause".
#[track_caller]
fn assert_problems(ran: &Ran, wanted: &[&str]) {
    let findings = all_findings(ran);
    let problems = findings.iter().filter(|finding| finding["status"] != "pass" && finding["status"] != "skip");
    let words = |finding: &Value| {
        ["status", "id", "subject", "cause"]
            .iter()
            .filter_map(|field| finding[field].as_str())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(problems.map(words).collect::<Vec<_>>(), wanted, "{}", ran.stdout);
    assert_eq!(ran.status, i32::from(wanted.iter().any(|problem| !problem.starts_with("warn"))));
}

#[track_caller]
fn assert_all_pass(ran: &Ran) {
    assert!(all_findings(ran).iter().all(|finding| finding["status"] == "pass") && ran.status == 0, "{}", ran.stdout);
}

/// The message of the worst finding with this id.
#[track_caller]
fn message(ran: &Ran, id: &str) -> String {
    ran.findings(id)[0]["message"].as_str().unwrap().into()
}
