//! Receipts, and `preflight diff`.

use serde_json::json;

use super::*;

pub fn in_state_folder(machine: &Machine) -> Vec<Value> {
    let pattern = machine.path("~/.local/state/preflight/receipts/*.json");
    glob::glob(pattern.to_str().unwrap()).unwrap().map(|path| receipt_at(machine, path.unwrap())).collect()
}

pub fn differences(machine: &Machine, a: &str, b: &str) -> Vec<String> {
    let ran = machine.preflight(&["diff", "--format=json", a, b]);
    let names: Vec<_> = ran.json()["conditions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|found| found["name"].as_str().unwrap().to_owned())
        .collect();
    ran.expect(if names.is_empty() { 0 } else { 1 });
    names
}

#[test]
fn each_run_leaves_one_receipt() {
    let machine = Machine::new();
    machine.sh("for i in 1 2; do preflight run --only run.exclusive true; done").expect(0);
    run(&machine, "", "true").expect(0);
    assert_eq!(in_state_folder(&machine).len(), 2);
    assert_eq!(machine.path("").read_dir().unwrap().count(), 0);
    assert_eq!(run(&machine, "--receipt /dev/stdout", "true").expect(0).json()["ending"]["kind"], "exited");
}

#[test]
fn a_run_that_is_lost_leaves_an_unfinished_receipt_and_no_stale_one() {
    let machine = Machine::new();
    run(&machine, "", "true").expect(0);
    let script = "until [ -e ~/.local/state/preflight/receipts/*.json ]; do sleep 0.05; done; kill -KILL $PPID";
    run(&machine, "--timeout 1m", script).expect(137);
    assert!(!machine.path("~/receipt.json").exists());
    assert_eq!(in_state_folder(&machine)[0]["ending"]["kind"], "unfinished");
}

#[test]
fn only_a_symlink_that_the_caller_made_is_followed() {
    let machine = Machine::new();
    machine.write("precious", "kept");
    machine.sh("ln -s real.json latest.json").expect(0);
    run(&machine, "--receipt latest.json", "ln -s precious real.json").expect(0);
    assert_eq!(receipt_at(&machine, "real.json")["ending"]["kind"], "exited");
    assert_eq!(machine.read("precious"), "kept");
}

#[test]
fn only_conditions_stand_in_the_way_of_pooling() {
    let mut machine = Machine::new();
    let commit = "git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m work";
    machine.sh(&format!("git init -q; {commit}")).expect(0);
    let usual = "--timeout 1h --condition cap=4096 --receipt";
    machine.write("job", "true");
    run(&machine, &format!("{usual} a.json"), ". ./job").expect(0);
    // The commit that counts is the one that the run started from.
    machine.write("job", format!("{commit}; exit 1"));
    run(&machine, "--timeout 60m --condition cap=4096 --receipt b.json", ". ./job").expect(1);
    assert_eq!(differences(&machine, "a.json", "b.json"), [""; 0]);
    machine.profile("env.MODE = 'fast'");
    run(&machine, "--timeout 2h --condition cap=32768 --receipt c.json", ". ./job").expect(1);
    assert_eq!(differences(&machine, "a.json", "c.json"), ["commit", "declared.cap", "profile", "timeout"]);
}

fn sample(host: &str, cap: u32) -> Value {
    json!({"schema": 1, "host": host, "ending": {"kind": "exited", "reason": "exited with status 0"},
           "conditions": {"cpus": 2.0, "agents": {"claude": {"model": "glm-5.2", "output_cap": cap}}}})
}

#[test]
fn shows_the_differences() {
    let machine = Machine::new();
    machine.write("a.json", sample("vm-1", 4096).to_string());
    machine.write("b.json", sample("vm-\x1b[31m2", 32768).to_string());
    insta::assert_snapshot!(machine.preflight(&["diff", "a.json", "b.json"]).expect(1).stdout, @r"
    Conditions
      agents.claude.output_cap  4096 → 32768

    Not conditions
      host                      vm-1 → vm-2

    The runs differ in 1 condition: do not pool their results.
    ");
}

#[test]
fn a_receipt_saved_by_another_program_is_the_same() {
    let machine = Machine::new();
    let text = format!("{:#}", sample("vm-1", 4096));
    machine.write("a.json", &text);
    machine.write("b.json", format!("\u{feff}{}", text.replace('\n', "\r\n").replace("2.0", "2")));
    assert_eq!(differences(&machine, "a.json", "b.json"), [""; 0]);
}

#[test]
fn what_is_no_receipt_is_an_error_and_never_a_match() {
    let machine = Machine::new();
    for text in [
        "",
        "[1]",
        r#"{"schema": 1, "ok": true}"#,
        r#"{"schema": 1, "ending": {}, "conditions": null}"#,
        r#"{"schema": 2, "ending": {}, "conditions": {}}"#,
        &format!(r#"{{"schema": 1, "ending": {{}}, "conditions": {}"#, r#"{"a":"#.repeat(100_000)),
    ] {
        machine.write("bad.json", text);
        assert!(machine.preflight(&["diff", "bad.json", "bad.json"]).expect(2).stderr.contains("bad.json"));
    }
    machine.preflight(&["diff", "absent.json", "."]).expect(2);
}

#[test]
fn an_agents_cap_and_an_update_in_mid_run_are_conditions() {
    let mut machine = Machine::new();
    machine.claude(r#"{"model": "glm-5.2"}"#);
    machine.set("CLAUDE_CODE_MAX_OUTPUT_TOKENS", "4096");
    machine.write("job", "true");
    run(&machine, "--receipt a.json", ". ./job").expect(0);
    let claude = &receipt_at(&machine, "a.json")["conditions"]["agents"]["claude"];
    let recorded = ["version", "version_after", "model", "output_cap"].map(|name| claude[name].clone());
    assert_eq!(json!(recorded), json!(["2.1.358", "2.1.358", "glm-5.2", 4096]));
    machine.set("CLAUDE_CODE_MAX_OUTPUT_TOKENS", "32000");
    machine.write("job", "sed -i s/358/359/ ../lib/node_modules/*/*/package.json");
    run(&machine, "--receipt b.json", ". ./job").expect(0);
    assert_eq!(differences(&machine, "a.json", "b.json"), ["agents.claude.output_cap", "agents.claude.version_after"]);
}

#[test]
fn a_workers_cap_behind_a_server_is_a_condition() {
    let machine = Machine::new();
    machine.claude("{}");
    for (receipt, cap, timeout) in [("a.json", 4096, 60), ("b.json", 8192, 3600)] {
        machine.codex(&format!(
            "[mcp_servers.lab]\ncommand = 'lab'\ntool_timeout_sec = {timeout}\nenv.CLAUDE_CODE_MAX_OUTPUT_TOKENS = '{cap}'"
        ));
        run(&machine, &format!("--receipt {receipt}"), "true").expect(0);
    }
    let expected = [
        "agents.claude.output_cap_behind.codex/lab",
        "agents.codex.settings.mcp_servers",
        "agents.codex.tool_timeouts.lab",
    ];
    assert_eq!(differences(&machine, "a.json", "b.json"), expected);
}

#[test]
fn an_agent_that_is_the_command_is_recorded_as_it_was_started() {
    let machine = Machine::new();
    machine.codex("model = 'usual'");
    machine.executable("pinned/bin/codex", "#!/bin/sh\n");
    machine.write("pinned/codex-package.json", r#"{"version": "0.150.1"}"#);
    machine.sh("preflight run --only run.exclusive --receipt ~/receipt.json pinned/bin/codex exec -m other -c model_reasoning_effort=high hi").expect(0);
    let codex = &receipt(&machine)["conditions"]["agents"]["codex"];
    assert_eq!(
        json!([codex["version"], codex["version_after"], codex["model"], codex["effort"]]),
        json!(["0.150.1", "0.150.1", "other", "high"])
    );
}

#[test]
fn the_commit_is_found_where_only_git_can_read_it() {
    let machine = Machine::new();
    machine.git_identity();
    let head = machine.sh("git init -q --object-format=sha256; git commit -q --allow-empty -m 1; git rev-parse HEAD");
    run(&machine, "", "true").expect(0);
    assert_eq!(receipt(&machine)["conditions"]["commit"], head.expect(0).stdout.trim());
}
