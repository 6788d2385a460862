//! `diff` pools only runs that it knows to be alike.

use super::{receipts::differences, *};

pub fn with_agents() -> Machine {
    let mut machine = Machine::new();
    for (agent, version) in [("codex", "0.177.4"), ("claude", "2.1.358"), ("opencode", "1.19.5")] {
        machine.agent(agent, version);
        let program = machine.sh(&format!("command -v {agent}")).stdout;
        std::fs::write(program.trim(), format!("#!/bin/sh\necho {version}\n")).unwrap();
    }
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
        (claude, "DISABLE_AUTO_COMPACT=1 RUN claude -p task", "variables.DISABLE_AUTO_COMPACT"),
        (claude, "RUN env BASH_MAX_OUTPUT_LENGTH=9 claude -p task", "variables.BASH_MAX_OUTPUT_LENGTH"),
        (claude, "MCP_TIMEOUT=9 RUN claude -p task", "variables.MCP_TIMEOUT"),
        (
            "echo export PATH=$PATH >~/.profile; RUN sh -lc 'exec claude -p task > log 2>&1'",
            "echo export ANTHROPIC_MODEL=haiku >>~/.profile; RUN sh -lc 'exec claude -p task > log 2>&1'",
            "agents.claude.model",
        ),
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
            "agents.claude.instructions.user/CLAUDE.md",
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
        ("RUN timeout -k 1 60 codex exec one", "RUN timeout --kill-after=1s 1m codex exec two"),
        (
            "RUN codex exec one",
            r#"mkdir ~/.claude; echo '{"model": "x"}' >~/.claude/settings.json; RUN codex exec two"#,
        ),
        ("RUN codex exec one", "mkdir -p ~/.codex/skills/.system; touch ~/.codex/skills/.system/a; RUN codex exec two"),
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
fn every_file_that_instructs_the_agent_is_a_condition() {
    let machine = with_agents();
    machine.sh("git init -q; mkdir sub").expect(0);
    machine.write("~/.claude/CLAUDE.md", "See @notes/first.md.");
    machine.write("~/.claude/notes/first.md", "@../CLAUDE.md @~/second.md");
    machine.write("~/.codex/config.toml", "model_instructions_file = 'base.md'");
    machine.write("~/.config/opencode/opencode.json", r#"{"instructions": ["docs/**/*.md"]}"#);
    for (agent, file, name) in [
        ("claude", "~/second.md", "user/CLAUDE.md"),
        ("claude", "~/.claude/rules/deep/a.md", "user/rules"),
        ("claude", "~/.claude/skills/a/SKILL.md", "user/skills"),
        ("claude", "CLAUDE.local.md", "project/CLAUDE.local.md"),
        ("claude", "../CLAUDE.md", "project/CLAUDE.md"),
        ("claude", "sub/.claude/settings.json", "project/.claude/settings.json"),
        ("codex", "~/.codex/base.md", "model_instructions_file"),
        ("codex", "~/.codex/rules/default.rules", "user/rules"),
        ("codex", "sub/.codex/settings.json", "project/.codex/settings.json"),
        ("codex", "sub/AGENTS.md", "project/AGENTS.md"),
        ("opencode", "sub/docs/a/b.md", "instructions"),
    ] {
        let file = machine.path(file);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        let workspace = machine.path("");
        machine.write("~/named.toml", format!("run.workspace = '{}'", workspace.display()));
        let line = |text| format!("echo '{text}' >{}; RUN -p ~/named.toml env -C sub {agent}", file.display());
        assert_eq!(compare(&machine, &line("{}"), &line("{ }")), [format!("agents.{agent}.instructions.{name}")]);
    }
}

#[test]
fn what_cannot_be_recorded_keeps_runs_from_being_pooled() {
    let machine = with_agents();
    let real = machine.sh("command -v codex").stdout.trim().to_owned();
    machine.executable("plain/codex", &format!("#!/bin/sh\n# Forwards.\nexec {real} \"$@\"\n"));
    assert_eq!(compare(&machine, "RUN codex exec one", "RUN plain/codex exec two"), [""; 0]);

    machine.write("~/.codex/config.toml", "model = 'configured'");
    machine.executable("shim/codex", "#!/bin/sh\necho 0.177.4\n");
    assert!(compare(&machine, "RUN codex exec", "RUN shim/codex exec").contains(&"agents.codex.digest".into()));
    assert!(receipt_at(&machine, "b.json")["conditions"]["agents"]["codex"]["model"].is_null());

    machine.write("~/.claude/rules/huge.md", "");
    let huge = std::fs::File::options().write(true).open(machine.path("~/.claude/rules/huge.md"));
    huge.unwrap().set_len(1 << 30).unwrap();
    for (command, gap) in [("shim/codex", "wrapper"), ("codex --worktree", "worktree"), ("claude", "instructions")] {
        machine.sh(&format!("for r in a b; do preflight run --only run.exclusive --receipt $r.json {command}; done"));
        let report = machine.preflight(&["diff", "a.json", "b.json", "--format=json"]).expect(1).json();
        assert!(report["unknown"][0].as_str().unwrap().contains(gap), "{report}");
    }
}

#[test]
fn every_repository_that_the_run_works_in_has_its_commit_recorded() {
    let mut machine = with_agents();
    machine.git_identity();
    let commit = |folder| format!("git -C {folder} commit -q --allow-empty -m $$");
    machine.sh(&format!("set -e; for r in app lib; do git init -q ~/src/$r; {}; done", commit("~/src/$r"))).expect(0);
    machine.sh("cd ~/src/app; git -c protocol.file.allow=always submodule -q add ../lib inner").expect(0);
    for (workspace, folder, changed, expected) in [
        ("~/src", "~/src/lib", "~/src/lib", "commit"),
        ("~/src", "~/src", "~/src/lib", "other_commits.lib"),
        ("~/src/app", "~/src/app/inner", "~/src/app/inner", "commit"),
        ("~/src/app", "~/src/app/inner", "~/src/app", "other_commits.{workspace}"),
        ("~/src/app", "~/src/app", "~/src/app/inner", "other_commits.inner"),
    ] {
        machine.profile(&format!("run.workspace = '{workspace}'"));
        let run = |receipt| format!("cd {folder}; preflight run --only run.exclusive --receipt ~/{receipt} claude");
        machine.sh(&format!("{}; {}; {}", run("a.json"), commit(changed), run("b.json"))).expect(0);
        let [a, b] = ["~/a.json", "~/b.json"].map(|receipt| machine.path(receipt).display().to_string());
        assert_eq!(differences(&machine, &a, &b), [expected], "{folder}");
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
