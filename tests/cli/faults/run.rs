use std::{
    os::unix::ffi::OsStrExt,
    process::{Child, Stdio},
    time::Duration,
};

use super::{Expected, fails, passes, warns};
use crate::support::{Machine, Ran, binary, eventually};

struct Busy(Child);

impl Drop for Busy {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// Starts a script that ends in a `codex`, which lasts until its input is closed by the wait for it.
fn busy(machine: &Machine, script: &str) -> Busy {
    // `run` asks for its version before it takes the lock.
    machine.program("codex", "test $# = 0 || exit; touch \"$TMPDIR/busy\"; read -r line");
    let child = machine.command("/bin/sh").args(["-ec", script]).stdin(Stdio::piped()).spawn().unwrap();
    assert!(eventually(Duration::from_secs(60), || machine.path("../tmp/busy").exists()));
    Busy(child)
}

fn until_it_ends(expected: Expected, busy: Busy) -> Expected {
    expected.by_hand(move |_| drop(busy))
}

fn worktrees(machine: &Machine) {
    machine.git_identity();
    machine.sh("git init -q; git commit -q --allow-empty -m first; git worktree add -q ../second").expect(0);
}

const RUN: &str = "preflight run --only run.exclusive -- sh -c codex";

faults! {
    workspace_held_by_a_run: "run.exclusive" => |m| until_it_ends(fails().naming("running sh"), busy(m, RUN));
    agent_in_the_same_checkout: "run.exclusive" => |m| {
        until_it_ends(warns().naming("codex (pid"), busy(m, "git init -q; mkdir src; cd src; codex"))
    };
    stash_shared_with_a_run: "run.exclusive" => |m| {
        worktrees(m);
        until_it_ends(warns().naming("second"), busy(m, &format!("cd ../second; {RUN}")))
    };
    stash_shared_with_an_agent_in_the_main_worktree: "run.exclusive" => |m| {
        worktrees(m);
        m.profile(&format!("run.workspace = '{}/second'", m.root().display()));
        until_it_ends(warns().naming("stash"), busy(m, "codex"))
    };
    idle_worktree_and_a_busy_clone_inside: "run.exclusive" => |m| {
        worktrees(m);
        passes().keeping(busy(m, &format!("git clone -q . inner; cd inner; {RUN}")))
    };
    prompt_names_another_machines_home: "prompt.paths" => |m| {
        m.profile("run.prompts = ['tickets/*.md']");
        m.write("tickets/7.md", "\u{feff}# Task\r\nThe code is in /home/absent-user.\r\n");
        warns().naming("tickets/7.md:2: /home/absent-user").by_hand(|m| {
            m.write("tickets/7.md", format!("The code is in {}.", m.path("").display()));
        })
    };
    prompt_in_json: "prompt.paths" => |m| {
        m.profile("run.prompts = ['~/tasks.jsonl']");
        m.write("~/tasks.jsonl", r#"{"task": "Look in\n\/srv\/absent\/app"}"#);
        warns().naming("/srv/absent/app").by_hand(|m| {
            m.profile("run.prompts = ['~/tasks.jsonl']\nchecks.'prompt.paths'.ignore = ['/srv/absent']");
        })
    };
    prompt_with_a_latin_1_name_in_a_circle_of_links: "prompt.paths" => |m| {
        m.profile("run.prompts = ['./tickets/**/*.md']");
        m.write("tickets/.old/6.md", "See /home/retired-user.");
        let shared = m.write("shared/7.md", "See /home/absent-user.").with_file_name("");
        let ticket = shared.join(std::ffi::OsStr::from_bytes(b"caf\xe9.md"));
        std::fs::rename(shared.join("7.md"), &ticket).unwrap();
        std::os::unix::fs::symlink(&shared, m.path("tickets/shared")).unwrap();
        std::os::unix::fs::symlink(m.path("tickets"), shared.join("back")).unwrap();
        warns().naming("/home/absent-user").by_hand(move |_| std::fs::write(&ticket, "").unwrap())
    };
    prompts_that_match_nothing: "prompt.paths" => |m| {
        m.profile("run.prompts = ['*.md']");
        warns().by_hand(|m| drop(m.write("task.md", "")))
    };
    prompt_that_is_not_text: "prompt.paths" => |m| {
        m.profile("run.prompts = ['*.md']");
        m.write("task.md", b"\xff\xfe/\0s\0r\0v\0");
        warns().naming("UTF-8").by_hand(|m| drop(m.write("task.md", "")))
    };
    prompt_with_routes_spaces_and_an_output: "prompt.paths" => |m| {
        m.profile("run.prompts = ['*.md']");
        let (notes, report) = (m.write("my notes.txt", ""), m.path("report.md"));
        let [notes, report] = [notes.display(), report.display()];
        m.write("task.md", format!("GET /users/7 fails; see `{notes}`. Write a report to {report}."));
        passes()
    };
    standard_input_closed: "run.stdin" => |m| {
        m.codex("");
        passes()
    };
}

#[test]
fn idle_standard_input_is_a_warning_for_the_agents_that_wait_on_it() {
    for (agent, version, input, status) in [
        ("codex", "0.177.4", "", "warn"),
        ("opencode", "1.0.0", "", "warn"),
        ("codex", "0.177.4", "the prompt", "pass"),
        ("codex", "0.117.0", "", "absent"),
        ("claude", "2.1.358", "", "absent"),
    ] {
        let machine = Machine::new();
        machine.agent(agent, version);
        let (reader, mut writer) = std::io::pipe().unwrap();
        std::io::Write::write_all(&mut writer, input.as_bytes()).unwrap();
        let ran = Ran::of(machine.command(binary()).args(["--only", "run.stdin", "--format", "json"]).stdin(reader));
        assert_eq!(ran.expect(0).status_of("run.stdin"), status, "{agent} {version}");
    }
}

#[test]
fn a_run_or_an_agent_that_checks_is_not_its_own_rival() {
    let machine = Machine::new();
    machine.program("codex", "preflight --only run.exclusive --format json; true");
    assert_eq!(machine.sh(RUN).expect(0).status_of("run.exclusive"), "pass");
}
