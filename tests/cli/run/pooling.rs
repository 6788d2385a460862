//! `diff` pools only runs that it knows to be alike.

use super::{receipts::differences, *};

fn with_agents() -> Machine {
    let mut machine = Machine::new();
    machine.executable("~/bin/codex", "#!/bin/sh\necho codex-cli 0.177.4\n");
    machine.executable("~/bin/claude", "#!/bin/sh\necho 2.1.358\n");
    for wrapper in ["nice", "timeout"] {
        machine.link(&which::which(wrapper).unwrap());
    }
    machine.executable("harness", "#!/bin/sh\n");
    machine.profile("run.path = ['~/bin']\nquota.q.concurrency = 4");
    machine
}

/// In each line, `RUN` stands for `preflight run` and its usual options.
fn compare(machine: &Machine, a: &str, b: &str) -> Vec<String> {
    for (line, file) in [(a, "a.json"), (b, "b.json")] {
        machine.sh(&line.replace("RUN", &format!("preflight run --only run.exclusive --receipt {file}"))).expect(0);
    }
    differences(machine, "a.json", "b.json")
}

fn verdict(machine: &Machine, a: &str, b: &str) -> String {
    machine.preflight(&["diff", a, b]).stdout.lines().last().unwrap().into()
}

#[test]
fn whatever_changes_the_agents_behaviour_is_a_condition() {
    let machine = with_agents();
    let codex = "RUN codex exec task";
    let claude = "RUN claude -p task";
    for (a, b, expected) in [
        (codex, claude, "program.agent"),
        (codex, "RUN codex exec -s danger-full-access task", "agents.codex.sandbox"),
        (codex, "RUN codex exec -c web_search=live task", "agents.codex.settings.web_search"),
        (claude, "RUN claude -p task --max-turns 5", "program.options.--max-turns"),
        (claude, "RUN claude -p task --not-known-yet", "program.options.--not-known-yet"),
        (claude, "RUN timeout 1h claude -p task", "program.limits"),
        (claude, "ANTHROPIC_BASE_URL=http://127.0.0.1:9 RUN claude -p task", "agents.claude.endpoint"),
        (claude, "RUN env ANTHROPIC_BASE_URL=http://127.0.0.1:9 claude -p task", "agents.claude.endpoint"),
        (claude, "MAX_THINKING_TOKENS=9 RUN claude -p task", "variables.MAX_THINKING_TOKENS"),
        (claude, "RUN preflight quota run q -- env A=1 nice claude --model haiku -p task", "agents.claude.model"),
        (claude, "RUN sh -c 'claude --model haiku -p task >log'", "agents.claude.model"),
        (
            "echo one >p.md; RUN claude --system-prompt-file p.md -p task",
            "echo two >p.md; RUN claude --system-prompt-file p.md -p task",
            "program.options.--system-prompt-file",
        ),
        (
            claude,
            "mkdir -p ~/.claude; echo Be brief >~/.claude/CLAUDE.md; RUN claude -p task",
            "agents.claude.settings.CLAUDE.md",
        ),
    ] {
        let found = compare(&machine, a, b);
        assert!(found.iter().any(|name| name == expected), "{b}: {found:?}");
    }
}

#[test]
fn the_task_the_key_the_queue_and_the_form_of_the_output_are_not() {
    let machine = with_agents();
    for (a, b) in [
        ("RUN codex exec -m x one", "RUN preflight quota run q -- codex e --json --model=x -o out two"),
        (
            "ANTHROPIC_API_KEY=first-dummy RUN claude -p one",
            "RUN env ANTHROPIC_API_KEY=second-dummy claude --verbose -p two",
        ),
    ] {
        assert_eq!(compare(&machine, a, b), [""; 0], "{b}");
        assert!(verdict(&machine, "a.json", "b.json").contains("can be pooled"));
        assert!(!machine.read("b.json").contains("second-dummy"));
    }
}

#[test]
fn an_endpoints_path_is_compared_and_not_shown() {
    let machine = with_agents();
    let line = |path| format!("ANTHROPIC_BASE_URL=http://me:hunter2@127.0.0.1:9/{path} RUN claude -p task");
    assert_eq!(compare(&machine, &line("first-tenant"), &line("second-tenant")), ["agents.claude.endpoint"]);
    let recorded = machine.read("b.json");
    assert!(recorded.contains("http://127.0.0.1:9/") && !recorded.contains("tenant") && !recorded.contains("hunter2"));
}

#[test]
fn a_harness_is_compared_by_its_code_and_every_word_but_its_task() {
    let machine = with_agents();
    for (a, b, expected) in [
        ("RUN ./harness opus", "RUN ./harness haiku", &["program.arguments"][..]),
        ("RUN env M=opus ./harness", "RUN env M=haiku ./harness", &["program.env"]),
        ("MODEL=opus RUN ./harness", "MODEL=haiku RUN ./harness", &["variables.MODEL"]),
        ("RUN sh harness", "echo true >>harness; RUN sh harness", &["program.digest"]),
        ("RUN --task 1 ./harness 1 --id=1 v1.1", "RUN --task 2 ./harness 2 --id=2 v1.1", &[]),
    ] {
        assert_eq!(compare(&machine, a, b), expected, "{b}");
        assert!(!verdict(&machine, "a.json", "b.json").contains("can be pooled"));
    }
}

#[test]
fn a_receipt_that_lacks_the_facts_opens_and_is_not_pooled() {
    let machine = with_agents();
    compare(&machine, "RUN claude -p one", "RUN claude -p two");
    let mut old = receipt_at(&machine, "a.json");
    old["conditions"].as_object_mut().unwrap().retain(|name, _| name != "program" && name != "variables");
    old["conditions"]["agents"]["claude"].as_object_mut().unwrap().retain(|name, _| name != "endpoint");
    machine.write("old.json", old.to_string());
    let report = machine.preflight(&["diff", "old.json", "b.json", "--format=json"]).expect(1).json();
    assert_eq!((&report["ok"], &report["conditions"]), (&false.into(), &serde_json::json!([])));
    assert_eq!(report["unknown"].as_array().unwrap().len(), 1);

    machine.executable("~/bin/claude", "#!/bin/sh\n");
    machine.sh("for r in a b; do preflight run --only run.exclusive --receipt $r.json claude; done").expect(0);
    assert!(machine.preflight(&["diff", "a.json", "b.json"]).expect(1).stdout.contains("the version of claude"));
}

#[test]
fn the_checks_judge_an_agent_with_what_its_wrappers_give_it() {
    let mut machine = with_agents();
    machine.profile("run.path = ['~/bin']\nrun.output_tokens = 32000");
    for (cap, status) in [(4096, 125), (32000, 0)] {
        let run = "CLAUDE_CODE_MAX_OUTPUT_TOKENS=8192 preflight run --only model.output-cap";
        machine.sh(&format!("{run} env CLAUDE_CODE_MAX_OUTPUT_TOKENS={cap} claude -p task")).expect(status);
    }
}
