//! What `gc` does to the store, and a rollback to tools that have gone.

use std::{fs, path::PathBuf};

use serde_json::json;

use super::{Channel, answer, current_bin, machine, store, tool};
use crate::support::{Machine, Ran, assert_same, binary, throwaway};

fn apply(m: &mut Machine, tools: &str) {
    m.profile(&format!("tools.conda = {{ {tools} }}"));
    tool(m, &["apply"]).expect(0);
}

fn entries(m: &Machine, kind: &str) -> Vec<PathBuf> {
    fs::read_dir(store(m).join("v1").join(kind)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn counts(m: &Machine) -> [usize; 5] {
    ["environments", "tools", "packages", "downloads", "resolved"].map(|kind| entries(m, kind).len())
}

fn in_force(m: &Machine) -> PathBuf {
    current_bin(m).unwrap().parent().unwrap().canonicalize().unwrap()
}

fn delete(m: &Machine, paths: &str) {
    m.sh(&format!("cd {}; chmod -R u+w {paths}; rm -rf {paths}", store(m).display())).expect(0);
}

/// Three generations: beta, then alpha 1, then alpha 2.
fn upgraded() -> (Machine, Channel) {
    let (mut m, channel) = machine();
    ["beta = '*'", "alpha = '1'", "alpha = '2'"].into_iter().for_each(|tools| apply(&mut m, tools));
    (m, channel)
}

#[test]
fn what_a_kept_generation_needs_stays_and_serves_offline() {
    let (m, channel) = upgraded();
    channel.set_down(true);
    for leftover in ["tools/.half/bin/x", "downloads/.half", "scratch/tmp1/x"] {
        m.write(store(&m).join("v1").join(leftover), "half");
    }
    let said = m.preflight(&["gc", "--keep", "2", "--dry-run"]).expect(0).stdout;
    let counted = "1 environment, 1 tool, 1 package, 1 download, 1 resolution and 3 leftovers, and free ";
    assert!(said.starts_with("generation 1\nenvironment ") && said.contains(counted), "{said}");
    let stamps = m.stamps();
    let listed = m.gc(&["--keep", "2", "--dry-run"]);
    assert_same(&stamps, &m.stamps(), "in a dry run");
    let done = m.gc(&["--keep", "2"]);
    assert_eq!((&listed["removed"], &listed["freed_bytes"]), (&done["removed"], &done["freed_bytes"]));
    assert_eq!(done["removed"]["leftovers"], json!(["tools/.half", "downloads/.half", "scratch/tmp1"]));
    assert_eq!(counts(&m), [2, 2, 3, 3, 2]);
    tool(&m, &["check"]).expect(0);

    let report = m.preflight(&["rollback", "--format", "json"]).expect(0).json();
    assert_eq!((answer(&m, "alpha").as_str(), report["hosts"][0].get("notes")), ("alpha 1.0", None));
    m.gc(&["--keep", "1"]);
    assert_eq!(counts(&m), [1, 1, 2, 2, 1]);
    delete(&m, "v1/tools/* v1/packages/*");
    m.preflight(&["apply", "--only", "tool", "--offline", "-p", ""]).expect(0);
    assert_eq!(answer(&m, "alpha"), "alpha 1.0");

    m.preflight(&["rollback", "0"]).expect(0);
    assert_eq!(current_bin(&m), None);
    m.gc(&["--keep", "1"]);
    assert_eq!((counts(&m), entries(&m, "leases").len(), entries(&m, "locks").len()), ([0; 5], 0, 1));
}

#[test]
fn a_lease_and_another_users_link_each_keep_an_environment() {
    let (mut m, _channel) = machine();
    apply(&mut m, "beta = '*'");
    let leased = in_force(&m);
    let lease = fs::File::open(store(&m).join("v1/leases").join(leased.file_name().unwrap())).unwrap();
    lease.lock_shared().unwrap();
    apply(&mut m, "alpha = '1'");
    let theirs = store(&m).join("current/~another");
    let linked = in_force(&m);
    apply(&mut m, "alpha = '2'");
    std::os::unix::fs::symlink(&linked, &theirs).unwrap();

    assert!(m.gc(&["--keep", "1"])["notes"].to_string().contains("a run or a shell uses it"));
    assert_eq!(Ran::of(&mut m.command(leased.join("bin/beta"))).stdout, "beta 1.0\n");
    assert_eq!(Ran::of(&mut m.command(theirs.join("bin/alpha"))).stdout, "alpha 1.0\n");
    lease.unlock().unwrap();
    fs::remove_file(theirs).unwrap();
    m.gc(&["--keep", "1"]);
    assert_eq!(counts(&m), [1, 1, 2, 2, 1]);
}

#[test]
fn profiles_take_turns_at_the_link_and_a_dropped_one_gives_it_back_after_gc() {
    let (m, _channel) = machine();
    let apply = |name: &str, text: &str| {
        tool(&m, &["apply", "-p", m.write(format!("~/{name}.toml"), text).to_str().unwrap()]).expect(0);
    };
    let (one, two) = ("tools.conda.alpha = '1'", "tools.conda.alpha = '2'");
    [("a", one), ("b", two), ("a", one)].into_iter().for_each(|(name, text)| apply(name, text));
    m.preflight(&["rollback"]).expect(0);
    assert_eq!(answer(&m, "alpha"), "alpha 2.0");
    m.gc(&["--keep", "1"]);
    apply("b", "");
    assert_eq!(answer(&m, "alpha"), "alpha 1.0");
}

#[test]
fn an_environment_that_has_lost_its_contents_keeps_every_tool() {
    let (m, _channel) = upgraded();
    delete(&m, in_force(&m).to_str().unwrap());
    assert!(m.gc(&["--keep", "1"])["notes"].to_string().contains("Every tool, package and download stays"));
    assert_eq!(counts(&m), [0, 3, 4, 4, 1]);
}

#[test]
fn gc_waits_for_a_builder() {
    let (m, _channel) = upgraded();
    let builder = fs::File::open(store(&m).join("v1/locks/store")).unwrap();
    builder.lock_shared().unwrap();
    std::thread::scope(|scope| {
        let gc = scope.spawn(|| m.gc(&["--keep", "1"]));
        std::thread::sleep(std::time::Duration::from_secs(1));
        assert_eq!((gc.is_finished(), counts(&m)[0]), (false, 3));
        builder.unlock().unwrap();
    });
    assert_eq!(counts(&m)[0], 1);
}

#[test]
fn an_apply_keeps_gc_out_of_the_store_after_its_build_too() {
    let (mut m, _channel) = machine();
    m.link(&which::which("flock").unwrap());
    let lock = store(&m).join("v1/locks/store");
    let fix = format!("flock -n -E 9 {} true; echo $? > status", lock.display());
    m.profile(&format!("tools.conda.alpha = '1'\ncommands.c = {{ check = 'test -e status', fix = '{fix}' }}"));
    m.preflight(&["apply", "--only", "tool,command"]).expect(0);
    assert_eq!(m.read("status"), "9\n");
}

#[test]
fn a_rollback_builds_tools_that_have_gone_or_changes_nothing_or_says_that_it_cannot() {
    let (mut m, channel) = machine();
    apply(&mut m, "alpha = '1'");
    let first = in_force(&m).display().to_string();
    apply(&mut m, "alpha = '2'");
    delete(&m, &format!("{first} v1/packages/* v1/downloads/*"));
    delete(&m, "v1/tools/*");
    channel.set_down(true);
    let second = in_force(&m);
    assert!(m.preflight(&["rollback"]).expect(2).stderr.contains("no longer whole in the store"));
    assert_eq!(in_force(&m), second);
    channel.set_down(false);
    m.preflight(&["rollback"]).expect(0);
    assert_eq!(answer(&m, "alpha"), "alpha 1.0");

    delete(&m, "v1/resolved/*");
    assert_eq!(m.preflight(&["rollback", "2", "--format", "json"]).expect(1).status_of("tool"), "fail");
    tool(&m, &["apply"]).expect(0);
    assert_eq!(answer(&m, "alpha"), "alpha 2.0");
}

#[test]
fn tools_that_waited_for_a_mirrors_settings_are_not_listed_as_not_undone() {
    let (mut m, _channel) = machine();
    m.profile("tools.conda.alpha = '1'\nfiles.'~/.condarc'.content = ''");
    m.preflight(&["apply", "--only", "tool,file"]).expect(0);
    assert_eq!(answer(&m, "alpha"), "alpha 1.0");
    assert!(!m.preflight(&["rollback"]).expect(0).stdout.contains("Not undone"));
    assert_eq!(current_bin(&m), None);
}

#[test]
#[ignore = "needs root and strace"]
fn a_killed_gc_leaves_only_whole_things_in_use() {
    throwaway(|| {
        let (mut m, _channel) = machine();
        for (call, step) in [("rename", 1), ("unlink", 7)] {
            for nth in (1..).step_by(step) {
                ["beta = '*'", "alpha = '2'"].into_iter().for_each(|tools| apply(&mut m, tools));
                let mut strace = m.command(which::which("strace").unwrap());
                strace.args(["-f", "-o", "/dev/null", &format!("-etrace=/^{call}")]);
                strace.arg(format!("-einject=/^{call}:signal=KILL:when={nth}"));
                let status = Ran::of(strace.arg(binary()).args(["gc", "--keep", "1"])).status;
                tool(&m, &["check"]).expect(0);
                let in_use =
                    entries(&m, "environments").into_iter().filter(|dir| !dir.to_str().unwrap().contains("/."));
                for dir in in_use.filter(|dir| *dir != in_force(&m)) {
                    let said = Ran::of(&mut m.command(dir.join("bin/beta"))).stdout;
                    assert_eq!(said, "beta 1.0\n", "killed at {call} {nth}");
                }
                m.gc(&["--keep", "1"]);
                assert_eq!(counts(&m), [1, 1, 2, 2, 1], "killed at {call} {nth}");
                if status == 0 {
                    assert!(nth > 1, "no {call} was made");
                    break;
                }
            }
        }
    });
}
