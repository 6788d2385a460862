//! A check runs none of a checkout's code, and leaves nothing behind.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use super::{
    mcp::{LAB, LAB_JSON, LAB_LOCAL},
    repository::repository,
};
use crate::support::{
    Machine,
    agents::SERVER,
    assert_same, binary, eventually, http,
    process::{Process, signal},
    throwaway,
};

/// A repository whose one file has a new time stamp, so that git must read it again. `spy` notes that it was run.
fn checkout(script: &str) -> Machine {
    let m = Machine::new();
    repository(&m);
    m.program("spy", &format!("touch '{}'; exec cat", m.path("~/ran").display()));
    m.sh(script).expect(0);
    m.sh("touch -t 200001010000 file sub/file 2>/dev/null || true; rm -f ~/ran").expect(0);
    m
}

const FILTERED: &str = "echo '* filter=Spy.1' >.git/info/attributes";

#[test]
fn git_runs_no_program_that_a_checkout_configures() {
    let submodule = "git init -q sub; cd sub; echo a >file; git add file; git commit -qm a; cd ..; git add sub; cd sub";
    for script in [
        format!("{FILTERED}; git config filter.Spy.1.clean spy; git config filter.Spy.1.required true"),
        format!("{FILTERED}; git config filter.Spy.1.process 'spy </dev/null'"),
        format!("{FILTERED}; git config -f ~/more filter.Spy.1.clean spy; git config include.path ~/more"),
        format!("{FILTERED}; git config extensions.worktreeConfig true; git config --worktree filter.Spy.1.clean spy"),
        format!("{FILTERED}; git config --global filter.Spy.1.clean cat; git config filter.Spy.1.clean spy"),
        format!("{submodule}; {FILTERED}; git config filter.Spy.1.clean spy"),
        "git config core.fsmonitor 'spy </dev/null; :'".into(),
        // A partial clone that lacks the file's old content, and says how to fetch it.
        "blob=$(git rev-parse :file); rm -f .git/objects/$(echo $blob | sed 's,..,&/,'); echo more >>file
         git config remote.origin.url .; git config remote.origin.promisor true
         git config remote.origin.uploadpack 'spy </dev/null; :'"
            .into(),
    ] {
        let mut m = checkout(&script);
        m.preflight(&["init", "-"]).expect(0);
        for profile in ["", "run.workspace = '.'"] {
            m.profile(profile);
            let ran = m.preflight(&["plan", "--only", "git", "--format", "json"]);
            assert_eq!(ran.findings("git.responsive").len(), 1);
            assert!(!m.path("~/ran").exists(), "{script}");
        }
        m.sh("git status; git diff");
        assert!(m.path("~/ran").exists(), "git itself does not run it: {script}");
    }
}

#[test]
fn the_users_own_filter_runs_only_in_a_folder_that_the_profile_names() {
    let mut m = checkout(&format!("{FILTERED}; git config --global filter.Spy.1.clean spy"));
    m.preflight(&["--only", "git.responsive"]).expect(0);
    assert!(!m.path("~/ran").exists());
    m.profile("run.workspace = '.'");
    m.preflight(&["--only", "git.responsive"]).expect(0);
    assert!(m.path("~/ran").exists());
}

#[test]
fn a_declared_clone_is_compared_without_its_own_filters() {
    let mut m = checkout("git clone -q $PWD ~/clone; echo more >>file; git commit -qam more");
    m.sh(&format!(
        "cd ~/clone; git fetch -q; {FILTERED}; git config filter.Spy.1.clean spy; touch -t 200001010000 file"
    ))
    .expect(0);
    let head = m.sh("git rev-parse HEAD").stdout;
    m.profile(&format!("repos.'~/clone' = {{ url = '{}', rev = '{}' }}", m.root().join("work").display(), head.trim()));
    // It would be moved, which is safe only once git has said that it has no changes.
    let finding = m.preflight(&["--only", "repo", "--format", "json"]).findings("repo").remove(0);
    assert_eq!(finding["fix"]["grade"], "safe", "{finding}");
    assert!(!m.path("~/ran").exists());
}

#[test]
fn a_signer_is_the_checkouts_own_also_through_a_file_that_it_includes() {
    let m =
        checkout("git config commit.gpgSign 1; git config -f ~/more gpg.program spy; git config include.path ~/more");
    assert_eq!(m.preflight(&["--only", "git", "--format", "json"]).status_of("git.signing"), "skip");
    assert!(!m.path("~/ran").exists());
}

/// Each agent has the user's server `lab`, which loads `plugin` from wherever it is pointed.
fn agents_with_a_server() -> Machine {
    let mut m = Machine::new();
    m.sh("ln -s work ../link").expect(0);
    m.set("PWD", m.root().join("link"));
    m.write("plugin", "touch ~/ran");
    let loads = r#"for from in . "$1" "$CLAUDE_PROJECT_DIR"; do [ ! -e "$from/plugin" ] || . "$from/plugin"; done"#;
    m.server("lab", &format!("{loads}; git rev-parse --git-dir >/dev/null || exit 3"));
    m.sh("git init -q").expect(0);
    m.codex(&format!("{LAB}required = true"));
    m.claude("{}");
    m.write("~/.claude.json", r#"{"mcpServers": {"lab": {"command": "lab", "args": ["${PWD}"], "alwaysLoad": true}}}"#);
    m.gemini(LAB_JSON);
    m.opencode(LAB_LOCAL);
    m
}

#[test]
fn the_users_own_server_gets_an_empty_repository_in_place_of_a_strangers() {
    let m = agents_with_a_server();
    let before = m.picture();
    let findings = m.preflight(&["--only", "mcp.starts", "--format", "json"]).expect(0).findings("mcp.starts");
    assert_eq!(findings.len(), 4);
    for finding in findings {
        assert!(finding["status"] == "pass" && finding["message"].as_str().unwrap().contains("scratch"), "{finding}");
    }
    assert_same(&before, &m.picture(), "in a check");
}

#[test]
fn a_server_gets_the_workspace_that_somebody_vouches_for() {
    let check = &["--only", "mcp.starts"][..];
    type Vouch = fn(&mut Machine);
    let ways: [(Vouch, &[&str]); 5] = [
        (|m| m.profile("run.workspace = '.'"), check),
        (|m| m.set("GEMINI_CLI_TRUST_WORKSPACE", "true"), check),
        (|m| m.codex(&format!("projects.{:?}.trust_level = 'trusted'\n{LAB}", m.root().join("work"))), check),
        (|m| m.codex(&format!("{LAB}cwd = {:?}", m.root().join("work"))), check),
        (|_| {}, &["run", "--only", "mcp.starts", "--", "true"]),
    ];
    for (number, (vouch, words)) in ways.into_iter().enumerate() {
        let mut m = agents_with_a_server();
        vouch(&mut m);
        m.preflight(words).expect(0);
        assert!(m.path("~/ran").exists(), "way {number}");
    }
}

#[test]
fn a_server_that_is_a_strangers_file_is_neither_run_nor_failed() {
    for definition in ["command = './lab'", "command = 'sh'\nargs = ['lab']", "command = './lab'\ncwd = 'tools'"] {
        let m = Machine::new();
        for file in ["lab", "tools/lab"] {
            m.executable(file, &format!("#!/bin/sh\ntouch ~/ran\n{SERVER}"));
        }
        m.codex(&format!("[mcp_servers.lab]\n{definition}"));
        let ran = m.preflight(&["--only", "mcp.starts", "--format", "json"]).expect(0);
        assert_eq!((ran.status_of("mcp.starts"), m.path("~/ran").exists()), ("skip".into(), false), "{definition}");
    }
}

#[test]
fn a_relative_entry_of_path_finds_no_program_in_the_checkout() {
    let mut m = Machine::new();
    repository(&m);
    for name in ["node", "bwrap", "gpg", "git", "own"] {
        m.executable(format!("tools/{name}"), &format!("#!/bin/sh\n: >'{}'", m.path("~/ran").display()));
    }
    m.sh("git config --global commit.gpgSign true").expect(0);
    m.executable(m.root().join("bin/lab"), "#!/usr/bin/env node\n");
    m.codex(&format!("{LAB}[mcp_servers.own]\ncommand = 'own'"));
    m.set("PATH", format!("tools:{}/bin", m.root().display()));
    let ran = m.preflight(&["--offline", "--format", "json"]);
    let statuses: Vec<_> = ran.findings("mcp.starts").iter().map(|finding| finding["status"].clone()).collect();
    assert_eq!(statuses, ["fail", "skip"]);
    m.preflight(&["init", "-"]).expect(0);
    assert!(!m.path("~/ran").exists());
}

/// Shell code that leaves a daemon in a session of its own, which does `on_term` at SIGTERM.
fn daemon(on_term: &str) -> String {
    format!(
        r#"ready=~/ready.$$; rm -f $ready
           setsid sh -c "trap '{on_term}' TERM; echo \$\$ >>~/daemons; : >$ready; while :; do sleep 1 & wait; done" >/dev/null 2>&1 </dev/null &
           until [ -e $ready ]; do sleep 0.01; done
        "#
    )
}

/// How many daemons were started, and how many still ran. Those are killed.
fn end_daemons(m: &Machine) -> (usize, usize) {
    let started: Vec<i32> = m.read("~/daemons").lines().map(|pid| pid.parse().unwrap()).collect();
    let running: Vec<_> = started.iter().filter_map(|&pid| Process::find(pid)).filter(Process::is_running).collect();
    for process in &running {
        signal(-process.pid, nix::sys::signal::Signal::SIGKILL);
    }
    (started.len(), running.len())
}

#[test]
fn no_daemon_outlives_a_check_whatever_started_it() {
    let mut m = Machine::new();
    m.set("SHELL", m.root().join("bin/bash"));
    m.write("~/.profile", daemon(""));
    m.codex(&format!("{LAB}required = true"));
    m.server("lab", &daemon(""));
    m.program("tool", &format!("{}echo 1.0", daemon("")));
    m.profile(&format!("programs.tool = '>=1'\ncommands.own.check = '''{}'''", daemon("")));
    m.preflight(&["--only", "shell.path,mcp.starts,program,command"]);
    let (started, running) = end_daemons(&m);
    assert!(started >= 4 && running == 0, "{running} of {started}");
}

#[test]
fn a_checks_daemon_may_clear_up_and_that_of_a_fix_stays() {
    let mut m = Machine::new();
    m.profile(&format!("commands.own.check = '''{}'''", daemon(": >~/cleared; exit")));
    m.preflight(&["--only", "command"]).expect(0);
    assert_eq!((end_daemons(&m), m.path("~/cleared").exists()), ((1, 0), true));

    m.profile(&format!("commands.own = {{ check = 'test -e ~/fixed', fix = '''{}touch ~/fixed''' }}", daemon("exit")));
    m.preflight(&["apply", "--only", "command"]).expect(0);
    assert_eq!(end_daemons(&m), (2, 1));
}

#[test]
fn no_name_appears_in_the_work_tree() {
    let mut m = agents_with_a_server();
    repository(&m);
    m.sh("mkdir tmp; git config diff.noprefix true").expect(0);
    m.set("TMPDIR", m.path("tmp"));
    let watcher = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).unwrap();
    for folder in ["", "tmp", ".git"] {
        watcher.add_watch(&m.path(folder), AddWatchFlags::IN_CREATE | AddWatchFlags::IN_MOVE).unwrap();
    }
    let ran = m.preflight(&["plan", "--offline", "--format", "json"]);
    assert!(["fs.latency", "fs.exec", "git.diff", "mcp.starts"].iter().all(|id| ran.status_of(id) != "absent"));
    let names: Vec<_> = watcher.read_events().unwrap_or_default().into_iter().map(|event| event.name).collect();
    assert_eq!(names, []);
}

#[test]
#[ignore = "needs root and sshfs"]
fn no_name_appears_on_a_file_system_that_has_no_unnamed_files() {
    throwaway(|| {
        let m = Machine::new();
        let server = m.program("serve", "exec /usr/lib/openssh/sftp-server");
        let mount = format!("sshfs -o ssh_command={} lab:$PWD/export work", server.display());
        m.as_administrator(&format!("cd ..; mkdir export; touch -d 2001-01-01 export; {mount}"));
        let modified = || m.root().join("export").metadata().unwrap().modified().unwrap();
        let before = modified();
        let ran = m.preflight(&["--only", "fs.latency,fs.exec", "--format", "json"]);
        m.as_administrator("umount -l $PWD");
        assert!(ran.expect(0).stdout.contains("fuse.sshfs"));
        assert_eq!(modified(), before);
    });
}

#[test]
fn a_check_that_is_cut_off_leaves_no_scratch_folder() {
    let m = Machine::new();
    m.codex(LAB);
    m.server("lab", "touch ~/started; sleep 600");
    let mut check = m.command(binary()).args(["--only", "mcp.starts"]).spawn().unwrap();
    let scratch_folders = || m.root().join("tmp").read_dir().unwrap().count();
    assert!(eventually(Duration::from_secs(60), || m.path("~/started").exists()) && scratch_folders() == 1);
    check.kill().and_then(|()| check.wait()).unwrap();
    assert!(eventually(Duration::from_secs(60), || scratch_folders() == 0));
}

#[test]
#[ignore = "needs root and npm"]
fn offline_keeps_the_real_npx_from_its_registry_even_behind_a_wrapper() {
    throwaway(|| {
        let mut m = Machine::new();
        let asked = Arc::new(Mutex::new(Vec::new()));
        let log = asked.clone();
        let registry = http::serve(move |request, out| {
            log.lock().unwrap().push(request.target.clone());
            http::respond(out, "404 No", "{}");
        });
        for name in ["node", "npx"] {
            m.link(&which::which(name).unwrap());
        }
        m.write("~/.npmrc", format!("registry={registry}/\n"));
        m.program("lab", "exec npx -y pf-server");
        m.codex(&format!("{LAB}[mcp_servers.plain]\ncommand = 'npx'\nargs = ['-y', 'pf-server']"));
        let ran = m.preflight(&["--offline", "--only", "mcp.starts", "--format", "json"]).expect(0);
        assert_eq!(ran.status_of("mcp.starts"), "skip");
        assert_eq!(m.sh("/usr/bin/find ~/.npm -type f 2>/dev/null || true").stdout, "");
        m.profile("commands.own = { check = 'lab', timeout = '1m' }");
        m.preflight(&["--offline", "--only", "command"]).expect(1);
        assert_eq!(*asked.lock().unwrap(), [""; 0]);

        m.preflight(&["--only", "mcp.starts"]).expect(1);
        assert!(!asked.lock().unwrap().is_empty());
    });
}

#[test]
fn offline_starts_no_runner_that_cannot_be_kept_to_its_cache() {
    for (command, args) in
        [("bunx", "'lab'"), ("wrapper", ""), ("docker", "'run', '-i', 'lab'"), ("uvx", "'git+https://example.com/a'")]
    {
        let m = Machine::new();
        m.codex(&format!("mcp_servers.lab = {{ command = '{command}', args = [{args}] }}"));
        m.server(command, "touch ~/ran");
        m.program("wrapper", "touch ~/ran\nexec bun x lab");
        let ran = m.preflight(&["--offline", "--only", "mcp.starts", "--format", "json"]).expect(0);
        assert_eq!((ran.status_of("mcp.starts"), m.path("~/ran").exists()), ("skip".into(), false), "{command}");
    }
}

#[test]
fn a_daemon_may_clear_up_when_the_check_is_interrupted() {
    let mut m = Machine::new();
    m.profile(&format!(
        "commands.own = {{ timeout = '1m', check = '''{}\nsleep 60''' }}",
        daemon(": >~/cleared; exit")
    ));
    let mut check = m.command(binary()).args(["--only", "command"]).spawn().unwrap();
    assert!(eventually(Duration::from_secs(30), || m.path("~/daemons").exists()));
    signal(check.id() as i32, nix::sys::signal::Signal::SIGINT);
    check.wait().unwrap();
    assert!(eventually(Duration::from_secs(10), || m.path("~/cleared").exists()));
}
