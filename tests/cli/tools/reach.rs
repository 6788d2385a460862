//! How the tools in force reach shells, servers, agents and preflight's own work.

use super::{in_new_shells, machine, store, tool, with_shells};
use crate::support::{Machine, Ran, throwaway};

fn run(m: &Machine, profile: &str, script: &str) -> String {
    m.preflight(&["run", "-p", profile, "--only", "tool", "--", "sh", "-c", script]).expect(0).stdout.trim().into()
}

#[test]
fn new_shells_follow_the_generations_and_the_old_one_is_ready() {
    let (mut m, _channel) = machine();
    with_shells(&mut m);
    m.set("XDG_DATA_HOME", m.path("~/it's $(a) `b` }\""));
    m.executable("~/own/alpha", "#!/bin/sh\necho own");
    m.profile("tools.conda = { alpha = '1', beta = '*' }");
    tool(&m, &["apply"]).expect(0);
    tool(&m, &["check"]).expect(0);
    assert_eq!(in_new_shells(&m, "alpha; beta"), ["alpha 1.0\nbeta 1.0"; 3]);
    assert_eq!(
        m.preflight(&["generations", "--format", "json"]).json()["hosts"][0]["generations"][1],
        serde_json::Value::Null
    );

    m.profile("tools.conda.alpha = '2'\nrun.path = ['~/own']");
    m.preflight(&["apply", "--only", "tool,env"]).expect(0);
    assert_eq!(in_new_shells(&m, "alpha; beta"), ["alpha 2.0"; 3]);
    m.preflight(&["rollback"]).expect(0);
    assert_eq!(in_new_shells(&m, "alpha; beta"), ["alpha 1.0\nbeta 1.0"; 3]);

    m.profile("");
    tool(&m, &["apply"]).expect(0);
    assert!(!m.path("~/.config/preflight/env.sh").exists() && !m.path("~/.bashrc").exists());
}

#[test]
fn a_profile_without_tools_has_those_in_force_and_one_with_tools_only_its_own() {
    let (mut m, _channel) = machine();
    m.write("a.toml", "tools.conda = { alpha = '1', beta = '*' }");
    m.write("b.toml", "tools.conda.alpha = '2'\nprograms.beta = '*'");
    tool(&m, &["apply", "-p", "./a.toml"]).expect(0);
    // preflight is started from a shell that has read the snippet.
    for through in [None, Some(". ~/.config/preflight/env.sh; exec \"$@\"".to_owned())] {
        m.through = through;
        assert_eq!(run(&m, "auto", "alpha; beta"), "alpha 1.0\nbeta 1.0");
        assert_eq!(run(&m, "./b.toml", "alpha; beta || echo gone"), "alpha 2.0\ngone");
    }
    m.preflight(&["run", "-p", "./b.toml", "--only", "program", "--", "true"]).expect(125);
}

#[test]
fn a_copy_that_comes_first_is_outranked_however_often_it_returns() {
    let (mut m, _channel) = machine();
    with_shells(&mut m);
    m.executable("~/.local/bin/alpha", "#!/bin/sh\necho updated");
    m.write("~/.profile", "PATH=~/.local/bin:$PATH\n");
    m.write("~/.bashrc", "case $- in *i*) ;; *) return ;; esac\nPATH=~/.local/bin:$PATH\n");
    m.profile("tools.conda.alpha = '1'");
    for round in 0..3 {
        tool(&m, &["apply"]).expect(0);
        assert_eq!(in_new_shells(&m, "alpha"), ["alpha 1.0"; 3]);
        m.sh(&format!("for f in .profile .bashrc; do echo 'PATH=~/.local/bin:$PATH # {round}' >>~/$f; done")).expect(0);
        assert!(tool(&m, &["check"]).expect(1).stdout.contains("~/.local/bin/alpha"));
    }
    assert_eq!(run(&m, &m.path("~/profile.toml").to_string_lossy(), "alpha"), "alpha 1.0");
    m.profile("");
    tool(&m, &["apply"]).expect(0);
    assert!(!m.read("~/.bashrc").contains("preflight") && m.read("~/.bashrc").contains("# 2"));
    assert!(m.path("~/.local/bin/alpha").exists());
}

#[test]
fn nothing_that_apply_writes_names_one_environment() {
    let (mut m, channel) = machine();
    with_shells(&mut m);
    channel.publish("codex", "0.177.4", &[]);
    m.server("lab", "");
    m.profile(
        "tools.conda = { alpha = '1', codex = '*' }\nprograms.alpha = '*'\nmcp.lab.command = 'lab'
         checks.'shell.path'.launchers = ['login', 'service']",
    );
    let ran = m.preflight(&["apply", "--disposable", "--only", "tool,shell.path,setting,mcp.env", "--format", "json"]);
    let advice = ran.expect(1).findings("shell.path")[0]["fix"].clone();
    assert!(
        advice["grade"] == "advice" && advice["summary"].as_str().unwrap().contains("preflight/current/"),
        "{advice}"
    );
    assert!(!m.root().join("usr/local/bin").exists());
    let written = m.read("~/.codex/config.toml") + &m.read("~/.config/preflight/env.sh");
    assert!(written.contains(r#"env_vars = ["PREFLIGHT_TOOLS"]"#) && !written.contains("environments"), "{written}");
}

#[test]
fn the_updaters_of_the_stores_agents_are_off_for_as_long_as_they_are_declared() {
    let (mut m, channel) = machine();
    with_shells(&mut m);
    ["claude", "codex", "gemini", "opencode"].iter().for_each(|name| channel.publish(name, "1.0", &[]));
    m.write("p.toml", "tools.conda = { claude = '*', codex = '*', gemini = '*', opencode = '*' }");
    let switches = "echo $DISABLE_AUTOUPDATER$DISABLE_UPDATES$OPENCODE_DISABLE_AUTOUPDATE";
    assert_eq!(run(&m, "./p.toml", switches), "111");
    tool(&m, &["apply", "-p", "./p.toml"]).expect(0);
    assert_eq!(in_new_shells(&m, switches), ["111"; 3]);
    assert!(m.read("~/.codex/config.toml").contains("check_for_update_on_startup = false"));
    assert!(m.read("~/.gemini/settings.json").contains(r#""enableAutoUpdate": false"#));

    m.write("p.toml", "tools.conda.opencode = '*'");
    tool(&m, &["apply", "-p", "./p.toml"]).expect(0);
    assert_eq!(in_new_shells(&m, switches), ["1"; 3]);
    assert!(!m.path("~/.codex/config.toml").exists() && !m.path("~/.gemini/settings.json").exists());
    let missing = m.preflight(&["-p", "codex", "--only", "program"]).expect(1).stdout;
    assert!(missing.contains("[tools.npm]") && !missing.contains("npm install"), "{missing}");
}

#[test]
fn the_stores_git_locks_and_clones_on_a_machine_that_has_none() {
    let (mut m, channel) = machine();
    m.git_identity();
    m.sh("git init -qb main origin; git -C origin commit -qm first --allow-empty").expect(0);
    let git = m.root().join("bin/git");
    channel.publish_files("git", "2.0", &[], &[("bin/git".into(), m.read(&git))]);
    std::fs::remove_file(git).unwrap();
    m.profile(&format!(
        "tools.conda.git = '*'\nrepos.'~/clone'.url = '{}'\ncommands.own.check = 'git -C ~/clone log'",
        m.path("origin").display()
    ));
    m.preflight(&["lock"]).expect(0);
    m.preflight(&["apply", "--locked", "--only", "tool,repo,command"]).expect(0);
    assert!(m.read("~/preflight.lock").contains(m.read("origin/.git/refs/heads/main").trim()));
}

#[test]
#[ignore = "needs root"]
fn root_gives_the_runs_user_its_tools_and_runs_none_of_their_files() {
    throwaway(|| {
        let (mut m, _channel) = machine();
        m.as_administrator(&format!("useradd -ms /bin/bash agent; chmod 755 {}", m.root().display()));
        m.write("/home/agent/.bashrc", "id -un >>/tmp/readers\n");
        m.as_administrator("chown agent /home/agent/.bashrc");
        m.profile("tools.conda.alpha = '1'\nrun.user = 'agent'");
        m.through = Some("umask 077; exec \"$@\"".into());
        tool(&m, &["apply"]).expect(0);
        assert!(m.read("/tmp/readers").lines().all(|name| name == "agent"));
        let login = Ran::of(m.command("/bin/su").args(["-", "agent", "-c", "command -v alpha"])).expect(0);
        assert_eq!(login.stdout.trim(), store(&m).join("current/agent/bin/alpha").to_str().unwrap());
        for command in [&["shell"][..], &["run", "--only", "tool"]] {
            let ran = m.preflight(&[command, &["--", "bash", "-lc", "id -un; pwd; alpha"]].concat()).expect(0);
            assert_eq!(ran.stdout, "agent\n/home/agent\nalpha 1.0\n");
        }
    });
}

#[test]
#[ignore = "needs root and the real agents"]
fn each_real_agents_shell_has_the_tools_of_the_profile_that_is_rehearsed() {
    throwaway(|| {
        let (mut m, channel) = machine();
        ["codex", "claude", "gemini", "opencode"].iter().for_each(|name| m.real_agent("agents", name));
        m.set("SHELL", "/bin/bash");
        m.set("IS_SANDBOX", "1");
        m.set("GEMINI_CLI_TRUST_WORKSPACE", "true");
        m.git_identity();
        m.sh("git init -q; echo 'module m' >go.mod").expect(0);
        // A rehearsal quotes a toolchain that fails in the agent's shell, and so shows which one ran.
        for version in ["1", "2"] {
            let program = format!("#!/bin/sh\necho error of tool-{version}; exit 1\n");
            channel.publish_files("lang", version, &[], &[("bin/go".into(), program)]);
        }
        m.profile("tools.conda.lang = '1'");
        tool(&m, &["apply"]).expect(0);
        m.profile("tools.conda.lang = '2'");
        for has_hooks in [true, false] {
            if !has_hooks {
                m.sh("rm ~/.profile ~/.bashrc").expect(0);
            }
            let ran = m.preflight(&["rehearse", "--format", "json"]);
            let findings = ran.findings("rehearse.environment");
            let quoting = findings.iter().filter(|finding| finding["message"].to_string().contains("error of tool-2"));
            assert_eq!(quoting.count(), 4, "{}", ran.stdout);
        }
    });
}

#[test]
fn init_proposes_the_tools_that_the_host_has() {
    let mut m = Machine::new();
    m.codex("");
    m.program("node", "echo v22.3.0");
    let text = m.preflight(&["init", "-"]).expect(0).stdout;
    let proposal = text.lines().skip_while(|line| *line != "# [tools]").take(3).map(|line| &line[2..]);
    let proposal = Vec::from_iter(proposal).join("\n");
    assert!(proposal.contains(r#"nodejs = "22""#) && proposal.contains(r#""@openai/codex" = "0.177.4""#), "{text}");
    m.profile(&proposal);
    assert!(tool(&m, &["plan"]).expect(1).stdout.contains("git, nodejs 22 and @openai/codex 0.177.4"));
}
