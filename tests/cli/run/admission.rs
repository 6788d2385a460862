//! The checks come first, and the command gets what they judged.

use super::*;
use crate::support::throwaway;

#[test]
fn a_machine_that_is_not_ready_starts_nothing() {
    let mut machine = Machine::new();
    machine.profile("programs.absent = '*'\nsecrets.WORKER_KEY.env = 'SOURCE'");
    machine.set("SOURCE", "open sesame");
    let ran = machine.sh("preflight run --receipt ~/receipt.json -- touch started \"$SOURCE\"").expect(125);
    assert!(!machine.read("~/receipt.json").contains("sesame"));
    assert!(ran.stdout.is_empty() && ran.stderr.contains("absent"), "{ran:?}");
    let receipt = receipt(&machine);
    assert_eq!((&receipt["ending"]["kind"], &receipt["findings"][0]["id"]), (&"not-ready".into(), &"program".into()));
    assert_eq!(machine.sh("preflight run --format json -- touch started").expect(125).status_of("program"), "fail");
    assert!(!machine.path("started").exists());
}

#[test]
fn a_warning_goes_in_the_receipt_and_not_in_the_output() {
    let mut machine = Machine::new();
    machine.profile("run.prompts = ['*.md']");
    let ran = run(&machine, "--only prompt", "true").expect(0);
    assert_eq!(
        (ran.stdout + &ran.stderr, &receipt(&machine)["findings"][0]["id"]),
        (String::new(), &"prompt.paths".into())
    );
}

#[test]
fn the_command_gets_the_profiles_variables_and_secrets_and_nothing_else_shows_them() {
    let mut machine = Machine::new();
    machine.write("~/key", "open sesame\n");
    machine.write("~/repo/file", "");
    machine.profile("run.workspace = '~/repo'\nenv.MODE = 'fast'\nsecrets.WORKER.file = '~/key'");
    let script = "echo \"$MODE, $WORKER\" >seen # open sesame --api-key=a1b2c3d4e5";
    let ran = run(&machine, "-v --format json --only env,secret", script).expect(0);
    assert_eq!(machine.read("~/repo/seen"), "fast, open sesame\n");
    let shown = ran.stdout + &ran.stderr + &machine.read("~/receipt.json");
    assert!(!shown.contains("sesame") && !shown.contains("a1b2c3d4e5"), "{shown}");
    assert_eq!(receipt(&machine)["findings"], serde_json::json!([]), "what `run` supplies is no warning");
}

#[test]
fn a_secret_with_no_source_stops_the_run() {
    let mut machine = Machine::new();
    machine.profile("secrets.WORKER.env = 'UNSET'");
    run(&machine, "--only secret", "true").expect(125);
}

#[test]
fn a_signal_during_the_checks_ends_them() {
    let mut machine = Machine::new();
    machine.profile(&format!("commands.slow = {{ check = '{HOLD}', timeout = '10m' }}"));
    let child = guarded(&machine, "--only command", "touch started").spawn().unwrap();
    let check = pid_in(&machine, "held");
    send(child.id(), Signal::SIGTERM);
    assert_eq!(status_of(child), Some(143));
    assert!(eventually(PATIENCE, || !is_alive(check)) && !machine.path("started").exists());
}

#[test]
fn a_missing_user_is_never_replaced_by_the_caller() {
    let mut machine = Machine::new();
    machine.profile(&format!("run = {{ user = 'absent-user', workspace = '{}' }}", machine.path("").display()));
    run(&machine, "", "true").expect(125);
}

#[test]
#[ignore = "needs root"]
fn root_starts_the_command_as_the_runs_user() {
    throwaway(|| {
        Ran::of(Command::new("useradd").args(["--create-home", "--uid=4321", "--groups=users", "agent"])).expect(0);
        let mut machine = Machine::new();
        machine.profile("run.user = 'agent'");
        machine.set("ROOTS_OWN", "private");
        machine.program("report", "preflight run --only run.exclusive -- sh -c \"$1\" | cat");
        let script = "grep ^Uid /proc/self/status >/dev/stdout; id -Gn; echo $PWD $HOME $ROOTS_OWN";
        let ran = Ran::of(machine.command(machine.root().join("bin/report")).arg(script)).expect(0);
        assert_eq!(ran.stdout, "Uid:\t4321\t4321\t4321\t4321\nagent users\n/home/agent /home/agent\n", "{ran:?}");
    });
}
