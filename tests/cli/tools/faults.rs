//! Whatever goes wrong in a build, the last generation stays in force.

use std::{process::Stdio, time::Duration};

use super::{Channel, answer, channel::Fault, machine, store, tool};
use crate::support::{Disk, Machine, Ran, binary, eventually, process, throwaway};

/// A machine with alpha 1 in force, whose profile now wants alpha 2, beta and another file.
fn about_to_upgrade() -> (Machine, Channel) {
    let (mut m, channel) = machine();
    m.profile("tools.conda.alpha = '1'\nfiles.'~/note'.content = 'old'");
    apply(&m).expect(0);
    m.profile("tools.conda = { alpha = '2', beta = '1' }\nfiles.'~/note'.content = 'new'");
    channel.take_fetched();
    (m, channel)
}

fn apply(m: &Machine) -> Ran {
    m.preflight(&["apply", "--only", "tool,file"])
}

#[track_caller]
fn assert_unchanged(m: &Machine) {
    assert_eq!([answer(m, "alpha"), answer(m, "beta"), m.read("~/note")], ["alpha 1.0", "", "old"]);
    let mut without_profile = m.command(binary());
    Ran::of(without_profile.env_remove("PREFLIGHT_PROFILE").args(["--verify", "--only", "tool,file"])).expect(0);
}

#[track_caller]
fn assert_refused(m: &Machine, words: &str) {
    let ran = apply(m).expect(1);
    assert!(ran.stdout.contains(words), "{ran:?}");
    assert_unchanged(m);
}

#[track_caller]
fn assert_upgrades(m: &Machine) {
    apply(m).expect(0);
    assert_eq!([answer(m, "alpha"), m.read("~/note")], ["alpha 2.0", "new"]);
}

#[test]
fn a_wrong_hash_is_refused_and_the_next_apply_fetches_only_that_archive() {
    let (m, channel) = about_to_upgrade();
    channel.fail_next("beta", Fault::Status(503));
    channel.fail_next("beta", Fault::Swap);
    assert_refused(&m, "beta-1.0-0.conda: its");
    channel.take_fetched();
    assert_upgrades(&m);
    assert_eq!(channel.take_fetched(), ["beta-1.0-0.conda"]);
}

#[test]
fn passing_errors_are_retried() {
    let (m, channel) = about_to_upgrade();
    channel.fail_next("alpha", Fault::Cut);
    channel.fail_next("alpha", Fault::Status(429));
    channel.fail_next("beta", Fault::Status(502));
    assert_upgrades(&m);
    assert_eq!(channel.take_fetched().len(), 5);
}

#[test]
fn a_download_that_is_always_cut_fails_in_the_end() {
    let (m, channel) = about_to_upgrade();
    (0..4).for_each(|_| channel.fail_next("beta", Fault::Cut));
    assert_refused(&m, "was cut short");
    assert_upgrades(&m);
}

#[test]
#[ignore = "waits out 20 s of silence"]
fn a_silent_server_is_given_up_on_and_asked_again() {
    let (m, channel) = about_to_upgrade();
    channel.fail_next("beta", Fault::Stall);
    assert_upgrades(&m);
}

#[test]
fn a_kill_in_the_middle_of_a_download_loses_only_that_download() {
    let (m, channel) = about_to_upgrade();
    channel.fail_next("beta", Fault::Stall);
    let mut child = m.command(binary()).args(["apply", "--only", "tool,file"]).stdout(Stdio::null()).spawn().unwrap();
    let names = |dir| {
        Vec::from_iter(std::fs::read_dir(store(&m).join("v1").join(dir)).unwrap().map(|it| it.unwrap().file_name()))
    };
    let whole = |dir| names(dir).iter().filter(|name| !name.as_encoded_bytes().starts_with(b".")).count();
    assert!(eventually(Duration::from_secs(60), || whole("packages") == 3 && names("downloads").len() == 4));
    let workers = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", child.id())).unwrap();
    workers.split_whitespace().for_each(|pid| process::signal(pid.parse().unwrap(), nix::sys::signal::SIGKILL));
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_unchanged(&m);
    channel.take_fetched();
    assert_upgrades(&m);
    assert_eq!(channel.take_fetched(), ["beta-1.0-0.conda"]);
}

#[test]
fn an_entry_outside_its_folder_is_refused() {
    let (m, channel) = about_to_upgrade();
    channel.publish_files("beta", "1.1", &[], &[("../../escaped".into(), "text".into())]);
    assert_refused(&m, "leads outside the folder");
    assert!(!store(&m).join("v1/escaped").exists());
}

#[test]
fn a_program_that_does_not_start_is_not_installed() {
    let (m, channel) = about_to_upgrade();
    channel.publish_files("beta", "1.1", &[], &[("bin/beta".into(), "#!/bin/sh\nexec no-such-program\n".into())]);
    assert_refused(&m, "does not start");
    channel.publish("beta", "1.2", &[]);
    assert_upgrades(&m);
}

#[test]
fn a_machine_with_an_old_glibc_or_musl_is_told_before_anything_changes() {
    let (mut m, channel) = about_to_upgrade();
    channel.publish("beta", "1.1", &["__glibc >=2.34,<3.0.a0"]);
    m.profile("tools.conda.beta = '1.1'\nfiles.'~/note'.content = 'new'");
    m.program("ldd", "echo 'ldd (Ubuntu GLIBC 2.31-0ubuntu9.16) 2.31'");
    assert_refused(&m, "has glibc 2.31, and beta 1.1 needs >=2.34");
    m.program("ldd", "echo 'musl libc (x86_64)' >&2; exit 1");
    assert_refused(&m, "musl");
    assert_eq!(channel.take_fetched(), [""; 0]);
}

#[test]
fn a_mirror_that_the_profile_itself_names_in_a_file_is_used() {
    let (mut m, channel) = machine();
    m.env.remove("CONDA_CHANNEL_ALIAS");
    // Should the file be passed over, the request goes nowhere.
    m.set("HTTPS_PROXY", "http://127.0.0.1:9");
    m.profile(&format!("tools.conda.beta = '1'\nfiles.'~/.condarc'.content = 'channel_alias: {}'", channel.url));
    apply(&m).expect(0);
    assert_eq!(answer(&m, "beta"), "beta 1.0");
}

#[test]
fn ten_applies_a_gc_and_a_run_may_overlap() {
    let (m, channel) = about_to_upgrade();
    let run = ["run", "--only", "tool", "--", "sh", "-c", "sleep 0.5; alpha"];
    std::thread::scope(|scope| {
        let running = scope.spawn(|| m.preflight(&run));
        for number in 0..10 {
            // Half of them keep their generations apart, and so share only the store.
            let state = m.path(format!("~/state{}", number % 2 * number));
            let mut command = m.command(binary());
            command.env("XDG_STATE_HOME", state).args(["apply", "--only", "tool"]);
            scope.spawn(move || Ran::of(&mut command).expect(0));
        }
        scope.spawn(|| m.preflight(&["gc"]).expect(0));
        assert_eq!(running.join().unwrap().expect(0).stdout, "alpha 2.0\n");
    });
    assert_eq!(channel.take_fetched(), ["alpha-2.0-0.conda", "beta-1.0-0.conda"]);
    tool(&m, &["check", "--verify"]).expect(0);
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_leaves_the_last_generation() {
    throwaway(|| {
        let (mut m, _channel) = machine();
        let disk = Disk::mount(m.root().join("opt"));
        m.profile("tools.conda.alpha = '1'\nfiles.'~/note'.content = 'old'");
        apply(&m).expect(0);
        m.profile("tools.conda = { alpha = '2', beta = '1' }\nfiles.'~/note'.content = 'new'");
        m.preflight(&["lock"]).expect(0);
        let filler = disk.fill();
        assert_refused(&m, "No space left");
        std::fs::remove_file(filler).unwrap();
        assert_upgrades(&m);
    });
}
