//! Before it kills, `run` says what each process was waiting for.

use std::{
    fs::File,
    io::{Read, Write},
    net::TcpListener,
    process::Stdio,
};

use super::*;
use crate::support::{Disk, throwaway};

#[test]
fn names_each_kind_of_wait() {
    let machine = Machine::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    let script = format!(
        "bash -c 'read reply </dev/tcp/127.0.0.1/{}' & sleep 600 & sleep 0.2; kill -STOP $!; cat",
        address.port()
    );
    let child = guarded(&machine, "--stall 3s", &script).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    assert_eq!(status_of(child), Some(124));
    let receipt = receipt(&machine);
    assert_eq!(
        ["bash", "sleep", "cat"].map(|name| activity(&receipt, name)["wait"].clone()),
        ["socket", "stopped", "stdin"]
    );
    assert_eq!(activity(&receipt, "bash")["on"], address.to_string());
}

#[test]
fn names_the_quota_that_a_call_is_queued_on() {
    let mut machine = Machine::new();
    machine.profile("quota.glm.concurrency = 1");
    let call = "preflight quota run glm -- sh -c 'touch first; exec sleep 600'";
    run(&machine, "--stall 4s", &format!("{call} & until [ -e first ]; do echo; sleep 0.05; done; {call}")).expect(124);
    let processes = receipt(&machine)["processes"].as_array().unwrap().clone();
    let queued: Vec<_> =
        processes.iter().filter(|process| process["wait"] == "quota").map(|process| &process["on"]).collect();
    assert_eq!(queued, ["glm"]);
}

#[test]
fn a_wait_for_a_turn_is_no_stall_but_a_silence_after_it_is() {
    let mut machine = Machine::new();
    machine.profile("quota.glm.concurrency = 1\nquota.outer.concurrency = 1");
    let mut holder = machine.command(binary());
    let holder = holder.args(["quota", "run", "glm", "--", "sh", "-c", HOLD]).spawn().unwrap();
    pid_in(&machine, "held");
    for wrapper in ["", "preflight quota run outer --"] {
        let script = format!("{wrapper} preflight quota run glm --max-wait 4s -- true; touch waited; sleep 600");
        run(&machine, "--stall 2s", &script).expect(124);
        assert_eq!(receipt(&machine)["ending"]["kind"], "stall");
        machine.sh("rm waited").expect(0);
    }
    machine.write("go", "");
    assert_eq!(status_of(holder), Some(0));
}

#[test]
fn only_the_runs_own_writes_to_a_shared_log_or_terminal_are_progress() {
    let machine = Machine::new();
    let log = File::options().create(true).append(true).open(machine.path("log")).unwrap();
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut screen = File::from(terminal.master);
    std::thread::spawn(move || std::io::copy(&mut screen, &mut std::io::sink()));
    for mut shared in [log, File::from(terminal.slave)] {
        let script = "for i in 1 2 3 4 5 6 7 8; do echo own; sleep 0.5; done; touch worked; sleep 600";
        let mut command = guarded(&machine, "--stall 3s --timeout 40s", script);
        let mut child =
            command.stdout(shared.try_clone().unwrap()).stderr(shared.try_clone().unwrap()).spawn().unwrap();
        assert!(eventually(PATIENCE, || shared.write_all(b".").is_ok() && child.try_wait().unwrap().is_some()));
        assert_eq!(status_of(child), Some(124));
        assert_eq!(receipt(&machine)["ending"]["kind"], "stall");
        machine.sh("rm worked").expect(0);
    }
    assert_eq!(machine.read("log").matches("own\n").count(), 8);
}

#[test]
fn output_that_cannot_be_written_fails_the_run() {
    let machine = Machine::new();
    let full = File::options().write(true).open("/dev/full").unwrap();
    assert_eq!(status_of(guarded(&machine, "--stall 1m", "echo lost").stdout(full).spawn().unwrap()), Some(1));
    assert!(receipt(&machine)["ending"]["reason"].as_str().unwrap().contains("No space left"));
}

#[test]
#[ignore = "needs root and codex"]
fn real_codex_hangs_on_an_idle_pipe_and_not_without_it() {
    throwaway(|| {
        let machine = Machine::new();
        let provider = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = provider.local_addr().unwrap();
        machine.real_agent("agents", "codex");
        machine.write(
            "~/.codex/config.toml",
            format!("model_provider = 'x'\nmodel_providers.x = {{ name = 'x', base_url = 'http://{address}' }}"),
        );
        for (options, wait) in [("", "stdin"), ("--stdin null", "socket")] {
            let mut command =
                guarded(&machine, &format!("--stall 6s {options}"), "exec codex exec --skip-git-repo-check hi");
            assert_eq!(status_of(command.stdin(Stdio::piped()).spawn().unwrap()), Some(124));
            assert_eq!(activity(&receipt(&machine), "codex")["wait"], wait);
        }
    });
}

#[test]
fn catches_a_git_that_never_returns() {
    let machine = Machine::new();
    machine.sh("git init -q; echo 1 >file; git add file; echo 2 >file").expect(0);
    let pipe = machine.path("order");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let ran = run(&machine, "--stall 3s", "echo generating; git diff -O order; touch finished").expect(124);
    let git = activity(&receipt(&machine), "git");
    assert_eq!((&git["wait"], &git["on"]), (&"opening".into(), &pipe.to_str().into()));
    assert!(ran.stderr.contains(&format!("git (pid {})", git["pid"])), "{}", ran.stderr);
    assert!(!is_alive(git["pid"].as_i64().unwrap() as i32) && !machine.path("finished").exists());
}

/// Starts `script` once the disk has hung, and returns when `run` has exited and closed its output.
fn freeze_under(machine: &Machine, disk: &mut Disk, options: &str, script: &str) -> String {
    let wait = "echo $$ >$TMPDIR/held; until [ -e $TMPDIR/go ]; do echo; sleep 0.05; done";
    let mut command = guarded(machine, &format!("--stall 2s --grace 1s {options}"), &format!("{wait}; {script}"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    pid_in(machine, "../tmp/held");
    disk.freeze();
    machine.write("../tmp/go", "");
    let mut said = String::new();
    child.stdout.take().unwrap().chain(child.stderr.take().unwrap()).read_to_string(&mut said).unwrap();
    assert_eq!(status_of(child), Some(124), "{said}");
    said
}

#[test]
#[ignore = "needs root"]
fn names_the_process_and_the_path_on_a_frozen_disk() {
    throwaway(|| {
        let machine = Machine::new();
        let mut disk = Disk::mount(machine.path("data"));
        let (old, new) = (machine.write("data/index.db", ""), machine.path("data/new"));
        let said = freeze_under(&machine, &mut disk, "", "mkdir data/new & cat /etc/passwd >>data/index.db");
        let receipt = receipt(&machine);
        for (name, path) in [("cat", old), ("mkdir", new)] {
            let process = activity(&receipt, name);
            assert_eq!((&process["state"], &process["on"]), (&"D".into(), &path.to_str().into()));
            assert!(said.contains(path.to_str().unwrap()), "{said}");
        }
        assert_eq!(receipt["survivors"].as_array().unwrap().len(), 2);
        run(&machine, "", "true").expect(125);
        disk.thaw();
        assert!(eventually(PATIENCE, || run(&machine, "", "true").status == 0));
    });
}

#[test]
#[ignore = "needs root"]
fn the_receipt_survives_the_disk_that_it_was_meant_for() {
    throwaway(|| {
        let machine = Machine::new();
        let mut disk = Disk::mount(machine.path("~"));
        let said = freeze_under(&machine, &mut disk, "", "touch ~/file");
        let saved = said.split([' ', ',']).find(|word| word.starts_with("/dev/shm/")).expect(&said);
        assert_eq!(receipt_at(&machine, saved)["ending"]["kind"], "stall");
    });
}

#[test]
#[ignore = "needs root"]
fn a_run_that_cannot_start_without_proc_leaves_a_receipt() {
    throwaway(|| {
        let machine = Machine::new();
        Ran::of(Command::new("mount").args(["-t", "tmpfs", "none", "/proc"])).expect(0);
        let ran = run(&machine, "", "true");
        nix::mount::umount("/proc").unwrap();
        ran.expect(125);
        assert_eq!(receipt(&machine)["ending"]["kind"], "not-started");
    });
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_changes_neither_the_status_nor_the_record() {
    throwaway(|| {
        let machine = Machine::new();
        let disk = Disk::mount(machine.path("data"));
        disk.fill();
        run(&machine, "--receipt data/receipt.json", "exit 3").expect(3);
        assert_eq!(receipts::in_state_folder(&machine)[0]["ending"]["status"], 3);
    });
}
