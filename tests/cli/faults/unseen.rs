//! What a check could not observe is never a pass.

use super::{mcp::LAB, repository::repository};
use crate::{
    provision::fixtures::hold_dpkg_lock,
    support::{Machine, Ran, throwaway},
};

fn check(m: &Machine, only: &str) -> Ran {
    m.preflight(&["--only", only, "--format", "json"])
}

#[test]
fn checks_that_need_a_missing_user_are_unknown_or_wait_for_it() {
    let mut m = Machine::new();
    m.profile("run.user = 'pf-nobody-has-this-name'");
    let alone = check(&m, "git,mcp.env").expect(1);
    assert_eq!(["git.identity", "mcp.env"].map(|id| alone.status_of(id)), ["unknown", "unknown"]);
    let together = check(&m, "git,user").expect(1);
    assert_eq!(["git.identity", "user"].map(|id| together.status_of(id)), ["skip", "fail"]);
}

#[test]
fn a_pattern_of_prompts_that_is_none_is_unknown() {
    let mut m = Machine::new();
    m.profile("run.prompts = ['tasks/[']");
    for id in ["prompt.size", "prompt.paths"] {
        assert_eq!(check(&m, id).expect(1).status_of(id), "unknown");
    }
}

#[test]
fn a_git_that_gives_no_answer_is_one_finding_that_blocks() {
    let m = Machine::new();
    repository(&m);
    m.program("git", "kill -KILL $$");
    assert_eq!(check(&m, "git.ownership").expect(1).status_of("git.ownership"), "unknown");
    let together = check(&m, "git").expect(1);
    assert_eq!(["git.responsive", "git.ownership"].map(|id| together.status_of(id)), ["fail", "skip"]);
}

#[test]
fn an_inherited_ignored_sigchld_loses_no_exit_status() {
    let mut m = Machine::new();
    m.profile("commands.own.check = 'true'");
    m.through = Some(r#"exec env --ignore-signal=CHLD "$@""#.into());
    assert_eq!(check(&m, "command").expect(0).status_of("command"), "pass");
}

#[test]
fn servers_past_the_limit_are_refused_and_none_is_started() {
    let m = Machine::new();
    m.server("lab", "touch ~/started");
    m.codex(&(0..1001).map(|number| format!("mcp_servers.s{number}.command = 'lab'\n")).collect::<String>());
    assert_eq!(check(&m, "agent.config,mcp.starts").expect(1).status_of("agent.config"), "fail");
    assert_eq!(check(&m, "mcp.starts").expect(1).status_of("mcp.starts"), "unknown");
    assert!(!m.path("~/started").exists());
}

#[test]
fn gemini_policies_that_are_not_read_are_not_a_pass() {
    let m = Machine::new();
    m.gemini(super::mcp::LAB_JSON);
    m.server("lab", "");
    m.write("~/.gemini/policies/own.toml", "");
    let ran = check(&m, "agent.permissions,mcp.approval");
    assert_eq!(["agent.permissions", "mcp.approval"].map(|id| ran.status_of(id)), ["skip", "skip"]);
}

#[test]
#[ignore = "needs root"]
fn tables_of_the_kernel_that_cannot_be_read_are_unknown() {
    throwaway(|| {
        let m = Machine::new();
        m.codex(LAB);
        m.as_administrator(
            "mount -t proc none /mnt; mount -t tmpfs none /proc; ln -s /mnt/* /proc; rm /proc/self; mkdir /proc/self
             ln -s /mnt/self/* /proc/self; rm /proc/self/mountinfo",
        );
        let ran = check(&m, "fs.shared,host").expect(1);
        for id in ["fs.shared", "host.memory", "host.cpu", "host.limits"] {
            assert_eq!(ran.status_of(id), "unknown", "{id}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_plain_user_sees_the_lock_of_dpkg_that_only_root_can_open() {
    throwaway(|| {
        let mut m = Machine::new();
        m.program("dpkg", "");
        let lock = hold_dpkg_lock("/var/lib/dpkg".as_ref());
        m.as_administrator("chmod 640 /var/lib/dpkg/lock-frontend; chown -hR 54321 ..");
        m.through = Some("exec /usr/bin/setpriv --reuid=54321 --regid=54321 --clear-groups \"$@\"".into());
        assert_eq!(check(&m, "apt.ready").status_of("apt.ready"), "warn");
        drop(lock);
        assert_eq!(check(&m, "apt.ready").status_of("apt.ready"), "pass");
    });
}

#[test]
#[ignore = "needs root"]
fn a_file_that_the_run_may_not_read_is_not_taken_for_missing() {
    throwaway(|| {
        let mut m = Machine::new();
        m.claude("{}");
        m.write("~/.claude/.credentials.json", r#"{"claudeAiOauth": {"accessToken": "dummy"}}"#);
        m.write("../etc/claude-code/managed-settings.d/a.json", "{}");
        m.write("task.md", "Fix it.");
        m.profile("run.prompts = ['task.md']");
        m.as_administrator("chmod 755 ..; chmod 700 ../etc/claude-code/*.d ~/.claude/.credentials.json task.md");
        m.as_administrator("cp ../bin/preflight /usr/local/bin/");
        m.through = Some(
            r#"shift; exec /usr/bin/setpriv --reuid 4001 --regid 4001 --clear-groups /usr/local/bin/preflight "$@""#
                .into(),
        );
        for id in ["agent.config", "auth.credentials", "prompt.paths"] {
            let finding = &check(&m, id).findings(id)[0];
            assert!(finding["message"].as_str().unwrap().contains("Permission denied"), "{finding}");
        }
        assert_eq!(check(&m, "prompt.paths").status_of("prompt.paths"), "unknown");
    });
}
