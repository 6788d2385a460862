//! Where the throwaway copy or the job differs from the real run, the verdict follows the real run.

use serde_json::json;

use super::{check, in_use, is_remembered, message};
use crate::support::{Machine, Ran, throwaway};

const COMMITS: &str = "run = { workspace = '.', work = 'commit', flags.claude = ['--dangerously-skip-permissions'] }";

fn with_hook(command: &str) -> Machine {
    let m = in_use(&["claude"]);
    let hooks = json!({"PreToolUse": [{"hooks": [{"type": "command", "command": command}]}]});
    m.write("~/.claude/settings.json", json!({"env": {"IS_SANDBOX": "1"}, "hooks": hooks}).to_string());
    m
}

#[test]
#[ignore = "needs root and real agents"]
fn a_run_starts_with_the_command_lines_that_people_use() {
    throwaway(|| {
        let m = in_use(&["codex", "claude"]);
        m.sh("mkdir sub").expect(0);
        for command in [
            "codex exec -C sub task",
            "claude -p task --tools ''",
            "claude -p task --permission-mode plan",
            "claude -p task --disallowedTools Bash,Write,Edit,Read",
            "claude -p task --mcp-config <(echo {})",
        ] {
            let run = format!("preflight run --offline --timeout 1ms -- {command}");
            let ran = Ran::of(m.command("bash").args(["-c", &run]));
            assert_ne!(ran.status, 125, "{command}\n{}", ran.stderr);
        }
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn conflicts_and_sparse_patterns_do_not_fail_the_commit() {
    throwaway(|| {
        let first = "mkdir src; echo 1 >src/a; git add .; git commit -qm 1";
        let conflict = "git checkout -qb side; echo 2 >src/a; git commit -qam 2; git checkout -q -
            echo 3 >src/a; git commit -qam 3; ! git merge side";
        for script in [conflict, "git sparse-checkout set --no-cone /src/"] {
            let mut m = in_use(&["claude"]);
            m.profile(COMMITS);
            m.sh(&format!("{first}; {script}")).expect(0);
            let before = m.picture();
            assert_eq!(check(&m, &["--only", "rehearse"]).expect(0).status_of("rehearse.commit"), "pass");
            assert!(before == m.picture());
        }
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn a_hook_that_needs_a_service_only_warns() {
    throwaway(|| {
        let service = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = service.local_addr().unwrap().port();
        let m = with_hook(&format!("bash -c ': </dev/tcp/127.0.0.1/{port}' || exit 2"));
        assert!(message(&check(&m, &[]).expect(0), "rehearse.shell").contains("has no network"));
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn a_full_disk_that_a_hook_writes_to_fails_in_spite_of_a_pass() {
    throwaway(|| {
        let m = with_hook("echo x >>/mnt/log || exit 2");
        m.as_administrator("mount -t tmpfs -o size=8m none /mnt");
        check(&m, &[]).expect(0);
        m.as_administrator("! cat /dev/zero >/mnt/ballast");
        let ran = check(&m, &[]).expect(1);
        assert!(is_remembered(&ran) && ran.findings("fs.space")[0]["subject"] == "/mnt", "{}", ran.stdout);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn a_checkout_of_a_second_group_does_not_fail_an_ordinary_user() {
    throwaway(|| {
        let mut m = in_use(&["claude"]);
        m.profile(COMMITS);
        m.as_administrator("groupadd dev; useradd -G dev ann; chown -R ann: ..; chgrp -R dev .");
        m.through = Some(r#"exec /usr/bin/setpriv --reuid ann --regid ann --init-groups "$@""#.into());
        let ran = check(&m, &["--only", "rehearse"]).expect(0);
        assert!(ran.status_of("rehearse.commit") == "pass" && ran.stdout.contains("only root can copy"), "{ran:?}");
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn neither_a_large_trees_files_nor_the_report_are_inputs() {
    throwaway(|| {
        let mut m = in_use(&["claude"]);
        m.profile(COMMITS);
        let report = "preflight --only rehearse --format json >report.json";
        m.sh(&format!("touch report.json; git add .; git commit -qm 1; {report}; {report}")).expect(0);
        assert!(m.read("report.json").contains("This is remembered"));

        (0..2000).for_each(|number| drop(m.write(format!("data/{number}"), "")));
        m.sh("touch -d yesterday data/*; git add .; git commit -qm 2").expect(0);
        assert_eq!(check(&m, &["--only", "rehearse"]).expect(0).status_of("rehearse.commit"), "pass");
        m.write("data/7", "edited");
        assert!(is_remembered(&check(&m, &["--only", "rehearse"])));
    });
}
