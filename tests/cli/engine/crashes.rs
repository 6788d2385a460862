//! Whenever an apply is cut short, every file is whole, the next apply finishes the job, and a rollback works.

use super::DECLARED;
use crate::support::{Disk, Machine, Picture, Ran, assert_same, binary, throwaway};

fn stage(m: &mut Machine) -> Picture {
    m.codex("model = 'old'\n");
    m.write("~/big", "o".repeat(40_000));
    m.write("big", "n".repeat(40_000));
    m.profile("codex.model = 'new'\nfiles.'~/big'.source = '../work/big'\nfiles.'~/d/new'.content = 'new'");
    m.picture()
}

fn recovers(m: &Machine, found: &Picture, by_rollback: bool, when: &str) {
    assert!(["o", "n"].map(|byte| byte.repeat(40_000)).contains(&m.read("~/big")), "{when}");
    assert!(["model = 'old'\n", "model = \"new\"\n"].contains(&m.read("~/.codex/config.toml").as_str()), "{when}");
    if !by_rollback {
        m.declared(&["apply"]).expect(0);
    }
    m.preflight(&["rollback", "0"]).expect(0);
    assert_same(found, &m.picture(), when);
    assert_eq!(
        m.stamps().into_keys().find(|path| path.extension().is_some_and(|left| left == "tmp" || left == "pending")),
        None,
        "{when}"
    );
}

#[test]
#[ignore = "needs root and strace"]
fn killed_at_each_step() {
    throwaway(|| {
        for call in ["rename", "fsync", "mkdir", "fchmod"] {
            for nth in 1.. {
                let outcomes = [false, true].map(|by_rollback| {
                    let mut m = Machine::new();
                    let found = stage(&mut m);
                    let mut strace = m.command(which::which("strace").unwrap());
                    strace.args([
                        "-f",
                        "-o",
                        "/dev/null",
                        &format!("-etrace=/^{call}"),
                        &format!("-einject=/^{call}:signal=KILL:when={nth}"),
                    ]);
                    let status = Ran::of(strace.arg(binary()).args(["apply", "--only", DECLARED])).status;
                    recovers(&m, &found, by_rollback, &format!("killed at {call} {nth}"));
                    status
                });
                if outcomes == [0, 0] {
                    assert!(nth > 1, "no {call} was made");
                    break;
                }
            }
        }
    });
}

#[test]
#[ignore = "needs root"]
fn out_of_space_at_each_step() {
    throwaway(|| {
        let mut refusals = 0;
        for free in (0..200_000).step_by(20_000) {
            let mut m = Machine::new();
            let disk = Disk::mount(m.path("~"));
            let found = stage(&mut m);
            let room = m.write("~/room", vec![1; free]);
            let ballast = disk.fill();
            std::fs::remove_file(room).unwrap();
            let ran = m.declared(&["apply"]);
            assert!(ran.status == 0 || (ran.status == 2 && ran.stderr.contains("No space left")), "{ran:?}");
            refusals += ran.status / 2;
            std::fs::remove_file(ballast).unwrap();
            recovers(&m, &found, false, &format!("with {free} bytes free"));
        }
        assert!((3..10).contains(&refusals), "{refusals}");
    });
}

/// Two applies, and a rollback of the second that is killed at its `nth` rename. `None` if it makes fewer.
fn with_killed_rollback(nth: usize) -> Option<Machine> {
    let mut m = Machine::new();
    m.apply("[files]\n'~/a'.content = '1'\n'~/b'.content = '1'");
    m.apply("[files]\n'~/a'.content = '2'\n'~/b'.content = '2'\n'~/c'.content = '2'");
    let mut strace = m.command(which::which("strace").unwrap());
    strace.args(["-f", "-o", "/dev/null", "-etrace=/^rename", &format!("-einject=/^rename:signal=KILL:when={nth}")]);
    let ran = Ran::of(strace.arg(binary()).arg("rollback"));
    if ran.status == 0 {
        return None;
    }
    assert!(ran.stderr.contains("may be partly changed"), "{ran:?}");
    Some(m)
}

#[test]
#[ignore = "needs root and strace"]
fn whatever_follows_a_killed_rollback_finds_the_host_as_it_is() {
    throwaway(|| {
        let state = |m: &Machine| m.sh("cd; for file in a b c; do cat $file || printf -; done").stdout;
        for nth in 1.. {
            let Some(m) = with_killed_rollback(nth) else { return assert!(nth > 3) };
            let retry = m.preflight(&["rollback", "--format", "json"]).expect(0).json();
            assert_eq!((state(&m).as_str(), retry["hosts"][0].get("notes")), ("11-", None), "{nth}");
            m.preflight(&["rollback"]).expect(0);
            assert_eq!(state(&m), "---", "{nth}");

            let m = with_killed_rollback(nth).unwrap();
            m.preflight(&["rollback", "2"]).expect(0);
            assert_eq!(state(&m), "222", "{nth}");

            let mut m = with_killed_rollback(nth).unwrap();
            m.apply("[files]\n'~/a'.content = '3'\n'~/b'.content = '3'");
            assert_eq!(state(&m), "33-", "{nth}");
            m.preflight(&["rollback"]).expect(0);
            assert_eq!(state(&m), "222", "{nth}");
        }
    });
}

#[test]
fn a_killed_apply_is_reported_as_cut_short_and_a_rollback_undoes_it_alone() {
    let mut m = Machine::new();
    m.apply("files.'~/a'.content = '1'");
    m.profile("files.'~/a'.content = '2'\ncommands.c = { check = 'false', fix = 'kill -9 $PPID' }");
    assert!(m.declared(&["apply"]).expect(2).stderr.contains("may be partly changed"));
    m.preflight(&["rollback"]).expect(0);
    assert_eq!(m.read("~/a"), "1");
    let listed = m.preflight(&["generations", "--format", "json"]).json();
    let finished = listed["hosts"][0]["generations"].as_array().unwrap().iter().map(|entry| entry["finished"] == true);
    assert_eq!(finished.collect::<Vec<_>>(), [true, false, true]);
    assert!(!m.preflight(&["rollback", "9"]).expect(2).stderr.contains("partly"));
}
