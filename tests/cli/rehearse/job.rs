//! What the job sees beyond a command, a write and a commit: instructions, searches, the shell's environment and hooks.

use serde_json::json;

use super::{all_findings, assert_all_pass, assert_problems, ready, rehearse};
use crate::support::{Machine, Ran, throwaway};

const PACKAGE: &str = r#"{"name": "app", "devDependencies": {"tester": "1"}}"#;
const WORKSPACE_WRITE: &str = "sandbox_mode = 'workspace-write'\n";

/// A machine on which the agent is ready, with the system's node, npm and python3.
fn developers(agent: &str) -> Machine {
    let mut machine = ready(&[agent]);
    machine.link("/usr/bin/python3".as_ref());
    machine.link(&which::which("npm").unwrap());
    machine.set("SHELL", "/bin/bash");
    // Debian's /etc/profile would put the machine's own PATH in place of this one.
    machine.write("~/.bash_profile", format!("PATH={}/bin\n. ~/.bashrc\n", machine.root().display()));
    machine.write("~/.bashrc", "");
    machine.set("GEMINI_CLI_TRUST_WORKSPACE", "true");
    machine.write("~/.config/opencode/opencode.json", opencode(json!({})));
    machine
}

fn opencode(mut settings: serde_json::Value) -> String {
    settings["model"] = json!("anthropic/claude-sonnet-4-5");
    settings.to_string()
}

fn hooks(hooks: &[(&str, &str)]) -> String {
    let entry = |(event, command): &(&str, &str)| {
        (event.to_string(), json!([{"hooks": [{"type": "command", "command": command}]}]))
    };
    json!({"hooks": serde_json::Map::from_iter(hooks.iter().map(entry))}).to_string()
}

/// Asserts that nothing fails, and that each warning is of one step and holds some words, in its message or its fix.
#[track_caller]
fn assert_warns(ran: &Ran, wanted: &[(&str, &str)]) {
    let mut warnings = all_findings(ran);
    warnings.retain(|finding| finding["status"] == "warn");
    assert!(ran.status == 0 && warnings.len() == wanted.len(), "{}", ran.stdout);
    for (warning, (step, words)) in warnings.iter().zip(wanted) {
        let said = format!("{} {}", warning["message"], warning["fix"]["summary"]);
        assert!(warning["id"] == format!("rehearse.{step}") && said.contains(words), "{words}: {}", ran.stdout);
    }
}

#[test]
#[ignore = "needs root and real agents"]
fn a_sound_project_gets_no_warning_from_any_agent() {
    throwaway(|| {
        for agent in ["claude", "codex", "gemini", "opencode"] {
            let machine = developers(agent);
            machine.write(
                "AGENTS.md",
                "\u{feff}# Rules\r\n<!-- a note -->\r\nAsk @me about `@types/node`.\r\nTest <all> & more.\r\n",
            );
            machine.write("CLAUDE.md", "@AGENTS.md\n@~/mine.md\n");
            machine.write("GEMINI.md", "@./AGENTS.md\n");
            machine.write(".claude/rules/sql.md", "---\npaths: ['*.sql']\n---\nNo DROP.\n");
            machine.write(".agents/skills/ship/SKILL.md", "---\nname: ship\ndescription: Ships\n---\nShip.\n");
            machine.write(".agents/skills/README.md", "Our skills.\n");
            machine.write("package.json", PACKAGE);
            machine.write("pyproject.toml", "[project]\nname = 'app'\nrequires-python = '>=3.8'\n");
            machine.write("src/app/__init__.py", "");
            let ran = rehearse(&machine, &[]);
            assert_all_pass(&ran);
            for step in ["instructions", "search", "environment", "hooks"] {
                assert_eq!(ran.findings(&format!("rehearse.{step}")).len(), 1, "{agent}: {step}");
            }
        }
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn codex_is_seen_to_lose_instructions() {
    throwaway(|| {
        let machine = developers("codex");
        machine.write(
            "CLAUDE.md",
            (1..=1000).map(|rule| format!("Rule {rule}: keep each change small and tested.\n")).collect::<String>(),
        );
        machine.write("~/.codex/AGENTS.md", "Be brief.\n");
        machine.write("~/.codex/AGENTS.override.md", "Be long.\n");
        let wanted = [
            ("instructions", "AGENTS.override.md takes its place"),
            ("instructions", "project_doc_fallback_filenames"),
        ];
        assert_warns(&rehearse(&machine, &[]), &wanted);

        machine.sh("rm ~/.codex/AGENTS.override.md").expect(0);
        machine.write("~/.codex/config.toml", "project_doc_fallback_filenames = ['CLAUDE.md']\n");
        machine.write(".agents/skills/ship/SKILL.md", "# Ship\n");
        let wanted =
            [("instructions", "project_doc_max_bytes = 65536"), ("instructions", "does not start with front matter")];
        assert_warns(&rehearse(&machine, &[]), &wanted);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn claude_is_seen_to_lose_instructions_and_to_be_steered_by_hooks() {
    throwaway(|| {
        let machine = developers("claude");
        machine.write("CLAUDE.md", "@docs/gone.md\n@../outside.md\n");
        machine.write("../outside.md", "Never push.\n");
        machine.write(".claude/agents/judge.md", "---\nname: judge\n---\nJudge.\n");
        machine.write("CLAUDE.local.md", "CLAUDE.md");
        machine.sh("ln -s nowhere.md ~/.claude/CLAUDE.md").expect(0);
        let stop = "grep -q 'stop_hook_active\":true' || { echo write a summary >&2; exit 2; }";
        machine.write(".claude/settings.json", hooks(&[("PreToolUse", "no-such-guard"), ("Stop", stop)]));
        let ran = rehearse(&machine, &[]);
        assert_warns(
            &ran,
            &[
                ("instructions", "symlink to nowhere.md"),
                ("instructions", "imports docs/gone.md"),
                ("instructions", "../outside.md never reaches"),
                ("instructions", "holds only the name CLAUDE.md"),
                ("instructions", "judge.md: it has no description"),
                ("hooks", "no-such-guard: not found"),
                ("hooks", "1 more turn,"),
            ],
        );
        assert!(ran.stdout.contains("Stop hook feedback:"), "{}", ran.stdout);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn gemini_and_opencode_are_seen_to_lose_instructions_and_tools() {
    throwaway(|| {
        let machine = developers("gemini");
        machine.write("AGENTS.md", "Never push.\n");
        let once = "test -e ~/asked && exit; touch ~/asked; echo write a summary >&2; exit 2";
        machine.write("~/.gemini/settings.json", hooks(&[("AfterAgent", once), ("SessionStart", "no-such-guard")]));
        let wanted = [("instructions", "context.fileName"), ("hooks", "no-such-guard"), ("hooks", "write a summary")];
        assert_warns(&rehearse(&machine, &[]), &wanted);

        let machine = developers("opencode");
        machine.write("~/.config/opencode/opencode.json", opencode(json!({"instructions": ["docs/rules.md"]})));
        machine.sh("rm ../bin/rg").expect(0);
        assert_warns(&rehearse(&machine, &[]), &[("instructions", "docs/rules.md"), ("search", "ripgrep")]);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn a_shell_with_the_wrong_variables_and_habits_is_seen_from_inside() {
    throwaway(|| {
        let mut machine = developers("claude");
        machine.set("GIT_INDEX_FILE", machine.path("~/index"));
        machine.write("package.json", PACKAGE);
        machine.write(".nvmrc", "v4.9.1\n");
        machine.write(".claude/settings.json", r#"{"env": {"NODE_ENV": "production"}}"#);
        machine.write("pyproject.toml", "[project]\nname = 'app'\nrequires-python = '>=4'\n");
        machine.write("src/app/__init__.py", "");
        machine.write("~/main/src/app/__init__.py", "");
        machine.set("PYTHONPATH", machine.path("~/main/src"));
        machine.write("~/.bashrc", "alias cp='cp -iv'\n");
        let wanted = [
            "NODE_ENV=production",
            "GIT_INDEX_FILE",
            ".nvmrc asks for 4",
            "asks for >=4",
            "from ~/main/src/app",
            "cp ask first",
        ];
        assert_warns(&rehearse(&machine, &[]), &wanted.map(|words| ("environment", words)));
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn a_python_that_is_misled_or_gone_is_named() {
    throwaway(|| {
        let mut machine = developers("claude");
        machine.write("requirements.txt", "");
        machine.sh("python3 -m venv --without-pip .venv").expect(0);
        for (name, value) in [
            ("VIRTUAL_ENV", "/usr"),
            ("PYTHONPATH", "/opt/site-packages"),
            ("PYTHONOPTIMIZE", "1"),
            ("LC_ALL", "C"),
            ("PYTHONUTF8", "0"),
        ] {
            machine.set(name, value);
        }
        let wanted = ["VIRTUAL_ENV=/usr", "PYTHONPATH=", "PYTHONOPTIMIZE=1", "fails on UTF-8"];
        assert_warns(&rehearse(&machine, &[]), &wanted.map(|words| ("environment", words)));

        machine.profile("[env]\nVIRTUAL_ENV = '/usr'\nPYTHONPATH = '/opt/site-packages'\nPYTHONOPTIMIZE = '1'");
        machine.sh("ln -sf /gone/python3 .venv/bin/python").expect(0);
        assert_warns(&rehearse(&machine, &[]), &[("environment", "`python` cannot start")]);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn programs_that_are_missing_broken_or_only_a_terminals_are_named() {
    throwaway(|| {
        let mut machine = developers("claude");
        machine.write("requirements.txt", "");
        machine.write("go.mod", "module app\n");
        machine.write("Cargo.toml", "");
        machine.program("cargo", "echo 'error: no default toolchain is configured' >&2; exit 1");
        machine.sh("python3 -m venv --without-pip ~/testbed").expect(0);
        machine.write("~/.bashrc", "case $- in *i*) . ~/testbed/bin/activate; export GOFLAGS=-v; esac\n");
        // It may not run the script, so a plain shell does.
        machine.profile("run.work = 'read'\nrun.flags.claude = []");
        let wanted = ["set GOFLAGS", "put ~/testbed/bin first on PATH", "no default toolchain", "go.mod"];
        assert_warns(&rehearse(&machine, &[]), &wanted.map(|words| ("environment", words)));
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn codexs_sandbox_is_seen_to_withhold_a_cache_the_network_and_a_variable() {
    throwaway(|| {
        let mut machine = developers("codex");
        machine.profile("run.work = 'edit'");
        machine.write("package.json", PACKAGE);
        machine.set("JAVA_HOME", "/opt/java");
        // The scratch home is in /tmp, which the sandbox would let it write.
        let config = format!("{WORKSPACE_WRITE}[sandbox_workspace_write]\nexclude_slash_tmp = true\n");
        machine.write("~/.codex/config.toml", format!("{config}[shell_environment_policy]\ninherit = 'core'\n"));
        let wanted = ["JAVA_HOME", "writable_roots", "network_access"];
        assert_warns(&rehearse(&machine, &[]), &wanted.map(|words| ("environment", words)));

        machine.write("~/.codex/config.toml", config);
        machine.write("~/.npmrc", format!("cache={}\n", machine.path(".npm").display()));
        machine.write("node_modules/tester/package.json", "{}");
        assert_warns(&rehearse(&machine, &[]), &[]);
        machine.write("requirements.txt", "# Ours.\r\nnot-installed>=1\r\n");
        assert_warns(&rehearse(&machine, &[]), &[("environment", "not-installed is not installed")]);
        machine.write("go.sum", "example.com/lib v1.0.0 h1:abc=\n");
        assert_warns(&rehearse(&machine, &[]), &[("environment", "what go.sum lists")]);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn a_refusal_fails_only_where_the_run_needs_what_was_refused() {
    throwaway(|| {
        let mut machine = developers("claude");
        let flags = "run.flags.claude = ['--tools', 'Read']";
        for (work, wanted) in [
            ("run.work = 'read'", &[][..]),
            ("", &["warn rehearse.shell claude agent.permissions", "warn rehearse.write claude agent.permissions"]),
            ("run.work = 'edit'", &["fail rehearse.write claude agent.permissions"]),
        ] {
            machine.profile(&format!("{flags}\n{work}"));
            assert_problems(&rehearse(&machine, &[]), wanted);
        }
        machine.profile("run.work = 'read'");
        machine.write(".claude/settings.json", hooks(&[("PreToolUse", "python3 gone.py")]));
        let ran = rehearse(&machine, &[]);
        assert_problems(&ran, &["fail rehearse.shell claude"]);
        assert!(ran.stdout.contains("PreToolUse:Bash"), "{}", ran.stdout);

        let mut machine = developers("codex");
        machine.write("~/.codex/config.toml", "sandbox_mode = 'read-only'\n");
        machine.write("package.json", PACKAGE);
        machine.profile("run.work = 'read'");
        assert_problems(&rehearse(&machine, &[]), &[]);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn an_agent_that_may_run_only_some_commands_still_commits() {
    throwaway(|| {
        let mut machine = developers("opencode");
        machine.profile("run.work = 'commit'");
        for (allowed, wanted) in [
            (json!({"*": "ask", "git *": "allow", "echo *": "allow"}), &[][..]),
            (json!({"*": "deny", "git *": "allow"}), &["warn rehearse.shell opencode agent.permissions"]),
        ] {
            machine.write("~/.config/opencode/opencode.json", opencode(json!({"permission": {"bash": allowed}})));
            let ran = rehearse(&machine, &[]);
            assert_problems(&ran, wanted);
            assert_eq!(ran.findings("rehearse.commit")[0]["status"], "pass");
            assert_eq!(ran.findings("rehearse.environment")[0]["status"], "skip");
        }
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn a_worktree_without_the_rules_and_a_hook_that_commits_are_seen() {
    throwaway(|| {
        let mut machine = developers("claude");
        machine.write("CLAUDE.md", "Never push.\n");
        machine.sh("git commit -q --allow-empty -m first && git worktree add -q ../linked").expect(0);
        machine.write("../linked/.claude/settings.json", hooks(&[("Stop", "git add -A && git commit -qm checkpoint")]));
        machine.profile(&format!("run.work = 'edit'\nrun.workspace = '{}/linked'", machine.root().display()));
        assert_warns(
            &rehearse(&machine, &[]),
            &[("instructions", "has no CLAUDE.md"), ("hooks", "commit: checkpoint")],
        );
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn apply_cures_what_has_a_setting_and_the_real_agent_confirms_it() {
    throwaway(|| {
        let mut machine = developers("codex");
        machine.profile(&format!(
            "run.work = 'edit'\nrun.agents = ['codex']\nrun.workspace = '{}'",
            machine.path("").display()
        ));
        machine.write(
            "CLAUDE.md",
            (1..=1000).map(|rule| format!("Rule {rule}: keep each change small and tested.\n")).collect::<String>(),
        );
        machine.write("package.json", PACKAGE);
        machine.write("requirements.txt", "");
        machine.sh("python3 -m venv --without-pip ~/testbed").expect(0);
        machine.write("~/.bashrc", "case $- in *i*) . ~/testbed/bin/activate; esac\n");
        machine.write("~/.bash_profile", format!("PATH=$PATH:{}/bin\n. ~/.bashrc\n", machine.root().display()));
        machine.write(
            "~/.codex/config.toml",
            format!(
                "allow_login_shell = false\n{WORKSPACE_WRITE}[sandbox_workspace_write]\nexclude_slash_tmp = true\n"
            ),
        );
        let check = ["--offline", "--only", "rehearse", "--format", "json"];
        let wanted = [
            ("environment", "~/testbed/bin"),
            ("environment", "create ~/.npm"),
            ("environment", "network_access"),
            ("instructions", "project_doc_fallback_filenames"),
        ];
        // The second verdict is remembered, and has the same fixes.
        for _ in 0..2 {
            assert_warns(&machine.preflight(&check), &wanted);
        }
        machine.preflight(&["apply", "--offline", "--disposable", "--only", "rehearse"]).expect(0);
        assert!(machine.read("~/.codex/config.toml").contains("project_doc_max_bytes = 65536"));
        assert_warns(&rehearse(&machine, &[]), &[]);
    });
}
