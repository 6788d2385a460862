//! The real agents, on machines with one fault each and with none.

use serde_json::json;

use super::{CODEX_SERVER, SANDBOXED, assert_all_pass, assert_problems, message, ready, rehearse};
use crate::support::{Machine, Sshd, assert_same, throwaway, tools};

#[test]
#[ignore = "needs root and real agents"]
fn a_cured_machine_passes_and_is_left_as_it_was() {
    throwaway(|| {
        let mut machine = ready(&["codex", "claude"]);
        machine.write("~/.codex/config.toml", CODEX_SERVER);
        machine.write("~/.claude/settings.json", "{}");
        machine.no_git_identity();
        machine.profile("imports = [\"bakeoff\"]\n");
        machine.preflight(&["apply", "--offline", "--only", "claude,mcp,git,model"]).expect(0);
        let before = machine.stamps();
        let ran = rehearse(&machine, &[]);
        assert_all_pass(&ran);
        assert_same(&before, &machine.stamps(), "after a rehearsal");
        assert_eq!(ran.findings("rehearse.commit").len(), 2);
        let chain = &ran.findings("rehearse.chain")[0];
        assert_eq!(chain["seen"]["variables"], json!(["HOME", "IS_SANDBOX", "PATH", "TMPDIR"]));
        let claude = &ran.findings("rehearse.start")[0]["seen"];
        assert!(
            claude["output_cap"].as_u64() >= Some(32_000)
                && claude["tools"].as_array().unwrap().contains(&json!("Bash"))
        );
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn the_root_guard_fails_the_start() {
    throwaway(|| {
        let machine = ready(&["codex", "claude"]);
        machine.write("~/.claude/settings.json", "{}");
        assert_problems(&rehearse(&machine, &[]), &["fail rehearse.start claude claude.root-sandbox"]);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn a_variable_that_codex_drops_fails_the_chain() {
    throwaway(|| {
        let mut machine = ready(&["codex", "claude"]);
        machine.write("~/.claude/settings.json", "{}");
        machine.write("~/.codex/config.toml", CODEX_SERVER);
        machine.set("IS_SANDBOX", "1");
        assert_problems(&rehearse(&machine, &[]), &["fail rehearse.chain codex/lab mcp.env"]);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn no_identity_fails_the_commit_and_the_repositorys_own_is_enough() {
    throwaway(|| {
        let machine = ready(&["codex", "claude"]);
        machine.no_git_identity();
        let wanted = ["fail rehearse.commit claude git.identity", "fail rehearse.commit codex git.identity"];
        assert_problems(&rehearse(&machine, &[]), &wanted);
        machine.write("~/identity", "[user]\nname = A\nemail = a@example.com\n");
        machine.sh("git config --global includeIf.gitdir:work/.path ~/identity").expect(0);
        machine.executable(".git/hooks/pre-commit", "#!/bin/sh\nexit 1\n");
        assert_all_pass(&rehearse(&machine, &[]));
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn a_small_cap_fails_the_long_write() {
    throwaway(|| {
        let mut machine = ready(&["claude"]);
        machine.set("CLAUDE_CODE_MAX_OUTPUT_TOKENS", "4096");
        let ran = rehearse(&machine, &[]);
        assert_problems(&ran, &["fail rehearse.write claude model.output-cap"]);
        assert_eq!(ran.findings("rehearse.start")[0]["seen"]["output_cap"], 4096);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn faults_that_no_check_covers_fail_in_the_agents_own_words() {
    let hook = |event: &str, command: &str| {
        let hooks = json!({event: [{"matcher": "Write", "hooks": [{"type": "command", "command": command}]}]});
        SANDBOXED.replace("}}", &format!("}}, \"hooks\": {hooks}}}"))
    };
    throwaway(|| {
        for (agent, file, content, step, words) in [
            ("claude", "~/.claude/settings.json", &*hook("PreToolUse", "echo frozen >&2; exit 2"), "write", "frozen"),
            ("codex", "~/.bash_profile", "echo 'a terminal is required'; exit 1", "shell", "a terminal is required"),
            ("codex", "~/profile.toml", "run.flags.codex = ['--no-such-flag']", "start", "--no-such-flag"),
            ("codex", ".git/info/attributes", "* working-tree-encoding=UTF-16", "commit", "BOM is required"),
        ] {
            let mut machine = ready(&[agent]);
            machine.profile("");
            machine.write(file, content);
            machine.preflight(&["--offline", "--skip", "auth,shell,rehearse"]).expect(0);
            let ran = rehearse(&machine, &[]);
            // The profile does not say that the run must write or commit.
            let status = if matches!(step, "write" | "commit") { "warn" } else { "fail" };
            assert_problems(&ran, &[&format!("{status} rehearse.{step} {agent}")]);
            assert!(message(&ran, &format!("rehearse.{step}")).contains(words), "{}", ran.stdout);
        }
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn the_launchers_flags_decide_what_is_allowed() {
    throwaway(|| {
        let mut machine = ready(&["codex", "claude"]);
        machine.profile("run.work = 'commit'\n[run.flags]\nclaude = ['--allowedTools', 'Bash(git:*)']\ncodex = ['-s', 'workspace-write']");
        let wanted = ["fail rehearse.write claude agent.permissions", "fail rehearse.commit codex agent.sandbox"];
        assert_problems(&rehearse(&machine, &[]), &wanted);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn every_way_that_codex_offers_tools_is_followed() {
    throwaway(|| {
        for (folder, model) in [("agents", "gpt-5.5"), ("agents", "glm-5.2"), ("codex-0.142.4", "gpt-5.5")] {
            let mut machine = ready(&[]);
            machine.real_agent(folder, "codex");
            machine.write("~/.codex/config.toml", format!("model = \"{model}\"\n{CODEX_SERVER}"));
            machine.profile("run.output_tokens = 64000");
            assert_all_pass(&rehearse(&machine, &[]));
        }
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn a_user_is_rehearsed_as_that_user_by_themselves_or_by_root() {
    throwaway(|| {
        let mut machine = ready(&["codex", "claude"]);
        machine.write("~/.codex/config.toml", CODEX_SERVER);
        machine.write("~/.claude/settings.json", "{}");
        let (root, home) = (machine.root().display().to_string(), machine.path("~"));
        machine.profile(&format!("[run]\nuser = 'agent'\nworkspace = '{root}/work'\npath = ['{root}/bin']"));
        let make = format!("useradd -s /bin/bash -d {} agent; chown -Rh agent: {root}", home.display());
        machine.sh(&format!("PATH=/usr/sbin:/usr/bin; {make}")).expect(0);
        assert_all_pass(&rehearse(&machine, &[]));
        let as_agent = "/usr/bin/setpriv --reuid agent --regid agent --init-groups";
        assert_all_pass(&machine.sh(&format!("{as_agent} preflight rehearse --format json")));
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn gemini_and_opencode_do_the_same_job() {
    throwaway(|| {
        let mut machine = ready(&["gemini", "opencode"]);
        machine.write("~/.gemini/settings.json", "// Mine.\n{\"mcpServers\": {\"lab\": {\"command\": \"lab\"}}}");
        let opencode = |cap: u64| {
            let models = json!({"glm-5.2": {"limit": {"context": 200_000, "output": cap}}});
            let options = json!({"baseURL": "http://127.0.0.1:9/v1", "apiKey": "{env:GATE_KEY}"});
            let gate = json!({"npm": "@ai-sdk/openai-compatible", "options": options, "models": models});
            let lab = json!({"type": "local", "command": ["lab"]});
            json!({"model": "gate/glm-5.2", "provider": {"gate": gate}, "mcp": {"lab": lab}}).to_string()
        };
        machine.write("~/.config/opencode/opencode.json", opencode(4096));
        let wanted = ["fail rehearse.start gemini agent.trust", "fail rehearse.write opencode model.output-cap"];
        assert_problems(&rehearse(&machine, &["--timeout", "100s"]), &wanted);

        machine.write("~/.config/opencode/opencode.json", opencode(32_000));
        machine.set("GEMINI_CLI_TRUST_WORKSPACE", "true");
        let ran = rehearse(&machine, &["--timeout", "100s"]);
        assert_all_pass(&ran);
        assert_eq!(ran.findings("rehearse.call").len(), 2);
    });
}

#[test]
#[ignore = "needs root, sshd and real agents"]
fn a_host_is_rehearsed_over_ssh() {
    throwaway(|| {
        let (sshd, mut machine) = (Sshd::start(), Machine::new());
        machine.profile(&format!("[run]\nagents = ['codex']\npath = [{:?}]", tools().join("agents/bin")));
        sshd.sh("git config --global user.useConfigOnly true").expect(0);
        let ran = sshd.preflight(&machine, &["rehearse", "--format", "json"]);
        assert_problems(&ran, &["fail rehearse.commit codex git.identity"]);
        sshd.sh("test ! -e .git && test ! -e .codex").expect(0);
    });
}
