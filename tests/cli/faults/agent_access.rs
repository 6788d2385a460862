//! Trust, permissions and sandboxes.

use nix::libc;

use super::{fails, mcp::LAB, passes, warns};
use crate::support::{Machine, tools};

const MANAGED: &str = "../etc/claude-code/managed-settings.json";
const AUTO: &str = r#"{"permissions": {"defaultMode": "auto"}}"#;
const ALLOW: &str = r#"{"permissions": {"allow": ["Bash", "Edit", "Write"]}}"#;

/// A profile for a run in the workspace, a repository, that must commit.
fn must_commit(machine: &mut Machine, agent: &str, flags: &str) {
    machine.sh("git init -q").expect(0);
    let workspace = machine.path("");
    machine.profile(&format!("run = {{ workspace = {workspace:?}, work = 'commit', flags.{agent} = [{flags}] }}"));
}

/// Makes one system call fail for this thread and its children, as a container's filter or an older kernel does.
fn forbid(call: libc::c_long, error: i32) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | error as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: 4, filter: steps.as_mut_ptr() };
    // SAFETY: the kernel copies the filter before the call returns.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) }, 0);
}

faults! {
    codex_outside_a_repository: "agent.trust" => |m| {
        m.codex("");
        m.profile("run.flags.codex = ['-s', 'danger-full-access']");
        fails().naming("git repository").by_hand(|m| drop(m.sh("git init -q").expect(0)))
    };
    project_that_codex_does_not_trust: "agent.trust" => |m| {
        m.codex(&format!("projects.{:?}.trust_level = 'trusted'", m.root()));
        m.write(".codex/config.toml", LAB);
        must_commit(m, "codex", "'--yolo'");
        fails().naming(".codex/config.toml").disposable()
    };
    worktree_of_a_trusted_checkout: "agent.trust" => |m| {
        m.git_identity();
        m.sh("git init -q ../main; git -C ../main commit -qm first --allow-empty; git -C ../main worktree add -q ../work").expect(0);
        m.codex(&format!("projects.{:?}.trust_level = 'trusted'", m.root().join("main")));
        m.write(".codex/config.toml", LAB);
        passes()
    };
    folder_that_gemini_does_not_trust: "agent.trust" => |m| {
        m.gemini("{}");
        m.profile("imports = ['gemini']");
        fails().naming("55").disposable()
    };
    folder_under_one_that_gemini_trusts: "agent.trust" => |m| {
        m.gemini("{}");
        m.write("~/.gemini/trustedFolders.json", format!("{{{:?}: \"TRUST_PARENT\"}}", m.root().join("other")));
        m.profile("imports = ['gemini']");
        passes()
    };
    rules_that_claude_does_not_trust: "agent.trust" => |m| {
        m.claude("{}");
        m.write(".claude/settings.json", r#"{"permissions": {"allow": ["Bash"]}}"#);
        warns().naming("permissions.allow").disposable()
    };
    claude_with_nobody_to_ask: "agent.permissions" => |m| {
        m.claude("{}");
        must_commit(m, "claude", "'--permission-mode', 'acceptEdits'");
        fails().naming("Bash").disposable()
    };
    bypass_that_the_administrator_forbids: "agent.permissions" => |m| {
        m.claude("{}");
        m.write(MANAGED, r#"{"permissions": {"disableBypassPermissionsMode": "disable"}}"#);
        m.profile("run.flags.claude = ['--dangerously-skip-permissions']");
        fails().naming("managed-settings.json").disposable()
    };
    bypass_that_only_the_project_asks_for: "agent.permissions" => |m| {
        m.claude("{}");
        m.write(".claude/settings.json", r#"{"permissions": {"defaultMode": "bypassPermissions"}}"#);
        warns().naming("project").disposable()
    };
    ask_rule_under_the_bypass_flag: "agent.permissions" => |m| {
        m.claude(r#"{"permissions": {"ask": ["Bash"]}}"#);
        m.profile("run.flags.claude = ['--dangerously-skip-permissions']");
        fails().naming("permissions.ask").by_hand(|m| m.claude(r#"{"permissions": {"ask": ["Bash(git push *)"]}}"#))
    };
    auto_mode_that_only_the_project_asks_for: "agent.permissions" => |m| {
        m.claude("{}");
        m.write(".claude/settings.json", AUTO);
        must_commit(m, "claude", "");
        fails().naming("a project cannot").disposable()
    };
    auto_mode_for_a_model_that_has_none: "agent.permissions" => |m| {
        m.claude(AUTO);
        must_commit(m, "claude", "'--model', 'claude-haiku-4-5'");
        fails().naming("claude-haiku-4-5").disposable()
    };
    auto_mode_that_is_disabled: "agent.permissions" => |m| {
        m.claude(AUTO);
        m.write(MANAGED, r#"{"permissions": {"disableAutoMode": "disable"}}"#);
        must_commit(m, "claude", "");
        fails().naming("managed-settings.json").disposable()
    };
    rules_that_the_administrator_voids: "agent.permissions" => |m| {
        m.claude(ALLOW);
        m.write(MANAGED, r#"{"allowManagedPermissionRulesOnly": true}"#);
        must_commit(m, "claude", "");
        fails().naming("managed-settings.json").by_hand(|m| drop(m.write("../etc/claude-code/managed-settings.d/a.json", ALLOW)))
    };
    bypass_under_a_scrubbed_environment: "agent.permissions" => |m| {
        m.claude("{}");
        m.set("CLAUDE_CODE_SUBPROCESS_ENV_SCRUB", "1");
        must_commit(m, "claude", "'--dangerously-skip-permissions'");
        fails().naming("ENV_SCRUB").disposable()
    };
    scrubbing_that_only_the_project_asks_for: "agent.permissions" => |m| {
        m.claude("{}");
        m.write(".claude/settings.json", r#"{"env": {"CLAUDE_CODE_SUBPROCESS_ENV_SCRUB": "1"}}"#);
        must_commit(m, "claude", "'--dangerously-skip-permissions'");
        passes()
    };
    sandbox_that_still_asks: "agent.permissions" => |m| {
        m.claude(r#"{"sandbox": {"enabled": true, "autoAllowBashIfSandboxed": false}}"#);
        ["bwrap", "socat"].iter().for_each(|name| drop(m.program(name, "")));
        must_commit(m, "claude", "'--permission-mode', 'acceptEdits'");
        fails().naming("Bash").disposable()
    };
    local_rules_at_the_top_of_the_repository: "agent.permissions" => |m| {
        m.claude("{}");
        m.sh("git init -q ..").expect(0);
        m.write("../.claude/settings.local.json", ALLOW);
        m.profile("run = { work = 'commit', flags.claude = [] }");
        passes()
    };
    gemini_without_yolo: "agent.permissions" => |m| {
        m.gemini("{}");
        must_commit(m, "gemini", "'--skip-trust'");
        // 0.72 calls `tools.allowed` deprecated at every start.
        fails().naming("run_shell_command").disposable().then(|m| assert_eq!(m.read("~/.gemini/settings.json"), "{}"))
    };
    opencode_that_only_plans: "agent.permissions" => |m| {
        m.opencode(r#"{"default_agent": "plan"}"#);
        must_commit(m, "opencode", "");
        fails().naming("opencode.json:1").by_hand(|m| must_commit(m, "opencode", "'--agent', 'build'"))
    };
    opencode_told_to_ask: "agent.permissions" => |m| {
        m.opencode(r#"{"permission": {"*": "ask", "edit": "allow"}}"#);
        must_commit(m, "opencode", "");
        fails().naming("bash").disposable()
    };
    run_that_only_reads: "agent.permissions" => |m| {
        m.claude("{}");
        m.profile("run = { work = 'read', flags.claude = [] }");
        passes()
    };
    sandbox_of_claude_without_its_programs: "agent.sandbox" => |m| {
        m.claude(r#"{"sandbox": {"enabled": true}}"#);
        m.program("bwrap", "");
        warns().naming("socat").by_hand(|m| drop(m.program("socat", "")))
    };
    sandbox_of_gemini_without_docker: "agent.sandbox" => |m| {
        m.gemini(r#"{"tools": {"sandbox": true}}"#);
        m.profile("imports = ['gemini']");
        fails().naming("docker or podman").by_hand(|m| m.set("GEMINI_SANDBOX", "false"))
    };
    bwrap_that_apparmor_stops: "agent.sandbox" => |m| {
        m.codex("");
        m.program("bwrap", "echo 'bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted' >&2; exit 1");
        m.profile("run.flags.codex = []");
        fails().naming("RTM_NEWADDR").disposable()
    };
    read_only_by_default: "agent.sandbox" => |m| {
        m.codex("");
        m.program("bwrap", "");
        must_commit(m, "codex", "");
        fails().naming("read-only").disposable()
    };
    git_folder_that_the_sandbox_protects: "agent.sandbox" => |m| {
        m.codex(&format!("sandbox_workspace_write.writable_roots = [{:?}]", m.root()));
        m.program("bwrap", "");
        must_commit(m, "codex", "'-s', 'workspace-write'");
        fails().naming(".git").disposable()
    };
    git_folder_that_is_a_link: "agent.sandbox" => |m| {
        m.codex(&format!("sandbox_workspace_write.writable_roots = [{:?}]", m.root().join("app.git")));
        m.program("bwrap", "");
        must_commit(m, "codex", "'-s', 'workspace-write'");
        m.sh("mv .git ../app.git; ln -s ../app.git .git").expect(0);
        fails().naming("symbolic link").by_hand(|m| drop(m.sh("rm .git; echo gitdir: ../app.git >.git").expect(0)))
    };
    #[root] proc_that_a_container_covers: "agent.sandbox" => |m| {
        m.claude(r#"{"sandbox": {"enabled": true}}"#);
        ["bwrap", "socat"].iter().for_each(|name| m.link(&tools().join("sandbox/bin").join(name)));
        m.profile("imports = ['claude']");
        m.as_administrator("mount --bind /dev/null /proc/timer_list");
        fails().naming("covers").disposable()
    };
    #[root] namespaces_under_a_seccomp_filter: "agent.sandbox" => |m| {
        m.codex("sandbox_mode = 'workspace-write'");
        m.profile("imports = ['codex']");
        forbid(libc::SYS_unshare, libc::EPERM);
        fails().naming("seccomp").disposable()
    };
    #[root] kernel_without_landlock: "agent.sandbox" => |m| {
        m.codex("");
        m.agent("codex", "0.104.0");
        forbid(libc::SYS_landlock_create_ruleset, libc::ENOSYS);
        warns().naming("Landlock").disposable()
    };
    #[root] namespaces_that_work: "agent.sandbox" => |m| {
        m.codex("");
        passes()
    };
}
