//! The rehearsal as a part of `check`, `run` and `apply`.

use std::thread;

use serde_json::json;

use super::{CODEX_SERVER, all_findings, check, in_use, is_remembered, message, ready, rehearse};
use crate::support::{Machine, Ran, Sshd, throwaway};

/// Each finding that is neither a pass nor a skip, as "status id subject". A scratch machine's PATH is in no login shell.
fn problems(ran: &Ran) -> Vec<String> {
    let problems = all_findings(ran).into_iter().filter(|it| it["status"] != "pass" && it["status"] != "skip");
    let words =
        problems.map(|it| ["status", "id", "subject"].map(|key| it[key].as_str().unwrap().to_owned()).join(" "));
    words.filter(|words| !words.contains("shell.path")).collect()
}

fn rehearsed(ran: &Ran) -> Vec<String> {
    ran.findings("rehearse.start").iter().map(|start| start["subject"].as_str().unwrap().into()).collect()
}

fn notes(ran: &Ran) -> String {
    ran.json()["hosts"][0]["notes"].to_string()
}

#[test]
#[ignore = "needs root and real agents"]
fn a_pass_is_remembered_until_something_changes_and_a_failure_never() {
    throwaway(|| {
        let mut m = in_use(&["codex"]);
        m.write("~/.codex/config.toml", "");
        let why = |m: &Machine| message(&check(m, &[]).expect(0), "rehearse.start");
        assert!(why(&m).contains("no pass is remembered"));
        assert!(is_remembered(&check(&m, &[])));
        m.write("~/.codex/config.toml", "# mine");
        assert!(why(&m).contains("~/.codex/config.toml changed"));
        m.set("CODEX_API_KEY", "another-dummy-key");
        assert!(why(&m).contains("$CODEX_API_KEY changed"));
        m.sh("! grep -r dummy-key ~/.local/state").expect(0);
        assert!(!is_remembered(&rehearse(&m, &[]).expect(0)));

        for (edit, reason) in [
            (r#"s/"secs_since_epoch": 1/"secs_since_epoch": /"#, "more than a day old"),
            (r#"s/"Boot": "./"Boot": "x/"#, "the machine has booted"),
            ("1d", "no pass is remembered"),
        ] {
            check(&m, &[]).expect(0);
            m.sh(&format!("cd ~/.local/state/preflight/proofs; sed -i '{edit}' *.json")).expect(0);
            if reason.contains("booted") {
                m.sh("cd ~/.local/state/preflight/proofs; mv $(ls -t | head -1) ../old; rm *; mv ../old codex-0.json")
                    .expect(0);
            }
            assert!(why(&m).contains(reason), "{reason}");
        }

        m.write("~/.bash_profile", "exit 1");
        for _ in 0..2 {
            assert!(!is_remembered(&check(&m, &[]).expect(1)));
        }
        for arguments in [["--skip", "rehearse"], ["--only", "git"]] {
            assert!(rehearsed(&check(&m, &arguments)).is_empty());
        }
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn runs_that_start_together_share_one_rehearsal() {
    throwaway(|| {
        let m = in_use(&["codex"]);
        let all: Vec<_> = thread::scope(|scope| {
            let checks: Vec<_> = (0..6).map(|_| scope.spawn(|| check(&m, &[]).expect(0))).collect();
            checks.into_iter().map(|check| check.join().unwrap()).collect()
        });
        assert_eq!(all.iter().filter(|ran| !is_remembered(ran)).count(), 1);
        assert!(all.iter().all(|ran| ran.status_of("run.exclusive") == "pass"));
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn only_the_agents_in_use_decide() {
    throwaway(|| {
        let mut m = ready(&["codex", "claude"]);
        m.sh("rm -r ~/.claude").expect(0);
        assert_eq!(
            problems(&check(&m, &[]).expect(1)),
            ["fail auth.credentials claude", "fail auth.credentials codex"]
        );
        m.preflight(&["run", "--offline", "--", "true"]).expect(0);
        m.profile("");
        check(&m, &[]).expect(0);
        m.env.remove("PREFLIGHT_PROFILE");

        m.set("CODEX_API_KEY", "dummy-key");
        let ran = check(&m, &[]).expect(0);
        assert_eq!(
            (problems(&ran), rehearsed(&ran)),
            (vec!["warn auth.credentials claude".into()], vec!["codex".into()])
        );

        m.set("ANTHROPIC_API_KEY", "dummy-key");
        assert_eq!(
            problems(&check(&m, &[]).expect(1)),
            ["fail claude.root-sandbox claude", "fail rehearse.start claude"]
        );
        m.preflight(&["run", "--offline", "--", "codex", "--version"]).expect(0);
        m.preflight(&["run", "--offline", "--", "claude", "-p", "task", "--dangerously-skip-permissions"]).expect(125);

        // The rehearsal makes the fix due, and then proves it.
        assert_eq!(
            check(&m, &["apply", "--disposable", "--skip", "shell"]).expect(0).status_of("rehearse.finish"),
            "pass"
        );
        assert!(is_remembered(&check(&m, &[]).expect(0)));
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn a_run_is_rehearsed_with_its_own_flags_and_without_its_task() {
    throwaway(|| {
        let m = in_use(&["codex"]);
        let run = |words: &[&str]| {
            m.preflight(&[&["run", "--offline", "-v", "--timeout", "1ms", "--", "codex", "exec"], words].concat())
        };
        assert!(run(&["--yolo", "the first task"]).stderr.contains("no pass is remembered"));
        assert!(run(&["--yolo", "-o", "last.txt", "another"]).stderr.contains("This is remembered"));
        assert!(run(&["--no-such-flag", "the task"]).expect(125).stderr.contains("unexpected argument"));
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn a_workspace_that_nobody_vouches_for_runs_no_hook() {
    throwaway(|| {
        let mut m = in_use(&["claude"]);
        let hooks = json!({"PreToolUse": [{"hooks": [{"type": "command", "command": "exit 2"}]}]});
        m.write(".claude/settings.json", json!({"hooks": hooks}).to_string());
        assert!(notes(&check(&m, &[]).expect(0)).contains("in an empty repository"));
        assert!(is_remembered(&check(&m, &[])));
        assert_eq!(std::fs::read_dir(&m.env["TMPDIR"]).unwrap().count(), 0);
        m.preflight(&["run", "--offline", "--", "true"]).expect(125);
        m.profile("run.workspace = '.'");
        assert_eq!(check(&m, &[]).expect(1).status_of("rehearse.shell"), "fail");
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn without_namespaces_an_agent_must_print_its_version() {
    throwaway(|| {
        let mut m = in_use(&["codex"]);
        let limited = "echo 0 >/proc/sys/user/max_user_namespaces; exec /usr/bin/setpriv --bounding-set -sys_admin";
        m.through = Some(format!(r#"exec /usr/bin/unshare -Ur sh -c '{limited} "$@"' - "$@""#));
        let notes = notes(&check(&m, &[]).expect(0));
        assert!(notes.contains("The machine was not rehearsed") && notes.contains("max_user_namespaces"), "{notes}");
        m.sh("rm ../bin/node").expect(0);
        assert!(message(&check(&m, &[]).expect(1), "rehearse.start").contains("node"));
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn the_real_agent_overrules_the_model_of_it() {
    throwaway(|| {
        let mut m = in_use(&["claude"]);
        m.write("~/.claude/settings.json", "{}");
        m.profile("run.workspace = '.'\nrun.agents = ['claude']");
        assert_eq!(check(&m, &[]).expect(1).status_of("claude.root-sandbox"), "fail");
        // No check can know what a wrapper does.
        let real = std::fs::read_link(m.root().join("bin/claude")).unwrap();
        m.program("claude", &format!("IS_SANDBOX=1 exec {} \"$@\"", real.display()));
        assert_eq!(check(&m, &["--skip", "rehearse"]).expect(1).status_of("claude.root-sandbox"), "fail");
        assert_eq!(check(&m, &[]).expect(0).status_of("claude.root-sandbox"), "warn");
    });
}

#[test]
#[ignore = "needs root, sshd and real agents"]
fn a_host_is_proved_for_the_runs_user_over_ssh() {
    throwaway(|| {
        let mut m = in_use(&["codex"]);
        let real = std::fs::read_link(m.root().join("bin/codex")).unwrap();
        m.as_administrator(&format!(
            "useradd -m ann; rm -f /usr/local/bin/codex; ln -s {} /usr/local/bin; mkdir /home/ann/.codex; chown ann /home/ann/.codex",
            real.display()
        ));
        m.profile("run = { user = 'ann', agents = ['codex'] }\ngit = { name = 'Ann', email = 'ann@example.com' }");
        let sshd = Sshd::start();
        let remote = |command| {
            Ran::of(sshd.command(&m).args([command, "-H", "vm", "--only", "rehearse,git", "--format", "json"]))
        };
        assert_eq!(remote("check").expect(1).status_of("rehearse.commit"), "fail");
        assert_eq!(remote("apply").expect(0).status_of("rehearse.commit"), "pass");
        let again = remote("check").expect(0);
        assert!(is_remembered(&again), "{}", again.stdout);
        m.as_administrator(&format!("echo '{}' >/home/ann/.codex/config.toml", CODEX_SERVER));
        assert_eq!(remote("check").expect(1).status_of("rehearse.tools"), "fail");
    });
}
