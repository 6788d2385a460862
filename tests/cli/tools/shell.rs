//! `shell` and `run -p`, which use a profile's tools and put none in force.

use std::{
    process::{Child, Stdio},
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{Channel, current_bin, machine, store, tool, with_shells};
use crate::support::{Machine, Ran, binary, eventually};

/// The two commands that take a profile's tools.
const COMMANDS: [&[&str]; 2] = [&["shell"], &["run", "--only", "tool"]];

/// A machine with `a.toml` and `b.toml`, which have alpha 1 and alpha 2.
fn two_profiles() -> (Machine, Channel) {
    let (m, channel) = machine();
    m.write("a.toml", "tools.conda.alpha = '1'");
    m.write("b.toml", "tools.conda.alpha = '2'");
    (m, channel)
}

/// Starts a command that waits for the file `go`, and then writes what `alpha` says to `NAME.out`.
fn start_waiting(m: &Machine, words: &[&str], name: &str) -> Child {
    let script =
        format!("trap 'exit 7' TERM; touch {name}.up; until [ -e go ]; do sleep 0.02; done; alpha >{name}.out");
    let child =
        m.command(binary()).args(words).args(["--", "sh", "-c", &script]).stderr(Stdio::null()).spawn().unwrap();
    assert!(eventually(Duration::from_secs(60), || m.path(format!("{name}.up")).exists()));
    child
}

#[test]
fn a_shell_has_the_tools_and_variables_and_no_secret_and_makes_no_generation() {
    let (mut m, _channel) = machine();
    m.write("~/key", "dummy-secret-value");
    m.profile("tools.conda.alpha = '1'\nenv.COLOUR = 'red'\nsecrets.KEY.file = '~/key'\nsecrets.LOST.env = 'NOWHERE'");
    let ran = m.preflight(&["shell", "--", "sh", "-c", "alpha; echo $COLOUR/$KEY; exit 3"]).expect(3);
    assert_eq!(ran.stdout, "alpha 1.0\nred/\n");
    assert!(current_bin(&m).is_none() && !m.path("~/.local/state").exists() && !m.path("~/.profile").exists());
    m.preflight(&["shell", "--", "sh", "-c", "kill -9 $$"]).expect(137);
    assert!(m.preflight(&["shell", "--", "beta"]).expect(125).stderr.contains("`beta` is not on PATH"));

    let mut child = start_waiting(&m, &["shell"], "one");
    kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(7));
}

#[test]
fn offline_and_locked_are_obeyed() {
    let (m, channel) = two_profiles();
    for command in COMMANDS {
        for (flag, words) in [("--offline", "--offline"), ("--locked", "preflight lock")] {
            let ran = m.preflight(&[command, &["-p", "./a.toml", flag, "--", "alpha"]].concat()).expect(125);
            assert!(ran.stderr.contains(words), "{ran:?}");
        }
    }
    assert_eq!(channel.take_fetched(), [""; 0]);
    m.preflight(&["lock", "-p", "./a.toml"]).expect(0);
    m.preflight(&["shell", "-p", "./a.toml", "--locked", "true"]).expect(0);
    channel.set_down(true);
    assert_eq!(m.preflight(&["shell", "-p", "./a.toml", "--offline", "alpha"]).expect(0).stdout, "alpha 1.0\n");
}

#[test]
fn nested_shells_keep_the_tools_with_or_without_the_hooks() {
    let (mut m, _channel) = two_profiles();
    with_shells(&mut m);
    m.executable("~/other/alpha", "#!/bin/sh\necho other");
    m.write("~/.profile", "PATH=~/other:$PATH\n");
    m.write("~/.bashrc", "PATH=~/other:$PATH\n");
    m.set("BASH_ENV", m.write("~/own.sh", "OWN=read"));
    let script = m.write("typed", "alpha; bash -lc 'alpha; echo $OWN'; PATH=~/other:$PATH bash -c alpha\n");
    let typed = |m: &Machine| {
        let mut command = m.command(binary());
        command.args(["shell", "-p", "./b.toml"]).stdin(std::fs::File::open(&script).unwrap());
        Ran::of(&mut command).expect(0).stdout
    };
    assert_eq!(typed(&m), "alpha 2.0\nalpha 2.0\nread\nother\n");

    let terminal = nix::pty::openpty(None, None).unwrap();
    nix::unistd::write(&terminal.master, b"alpha >typed.out; exit 4\n").unwrap();
    let mut command = m.command("setsid");
    command.args(["--ctty", "--wait", "preflight", "shell", "-p", "./b.toml"]).env("HISTFILE", "/dev/null");
    let [input, output] = [(); 2].map(|()| terminal.slave.try_clone().unwrap());
    let mut child = command.stdin(input).stdout(output).stderr(terminal.slave).spawn().unwrap();
    assert!(eventually(Duration::from_secs(60), || child.try_wait().unwrap().is_some()));
    assert_eq!((child.wait().unwrap().code(), &*m.read("typed.out")), (Some(4), "alpha 2.0\n"));

    tool(&m, &["apply", "-p", "./a.toml"]).expect(0);
    for command in COMMANDS {
        let words = ["-p", "./b.toml", "--", "sh", "-c", "sh -lc alpha; bash -lc alpha; preflight shell -p auto alpha"];
        assert_eq!(m.preflight(&[command, &words].concat()).expect(0).stdout, "alpha 2.0\n".repeat(3));
    }
}

#[test]
fn two_versions_run_at_once_and_outlast_a_switch_and_a_gc() {
    let (m, _channel) = two_profiles();
    m.write("c.toml", "tools.conda.beta = '1'");
    m.write("d.toml", "tools.conda = { alpha = '1', beta = '1' }");
    tool(&m, &["apply", "-p", "./d.toml"]).expect(0);
    let children = [
        start_waiting(&m, &["run", "--only", "tool", "--lock", "a", "-p", "./a.toml"], "a"),
        start_waiting(&m, &["shell", "-p", "./b.toml"], "b"),
        start_waiting(&m, &["run", "--only", "tool", "--lock", "d", "-p", "auto"], "d"),
    ];
    m.preflight(&["rollback", "0"]).expect(0);
    tool(&m, &["apply", "-p", "./c.toml"]).expect(0);
    let left_by_gc = || {
        m.preflight(&["gc", "--keep", "1"]).expect(0);
        std::fs::read_dir(store(&m).join("v1/environments")).unwrap().count()
    };
    assert_eq!(left_by_gc(), 4);
    m.write("go", "");
    for mut child in children {
        assert!(child.wait().unwrap().success());
    }
    assert_eq!(["a.out", "b.out", "d.out"].map(|name| m.read(name)), ["alpha 1.0\n", "alpha 2.0\n", "alpha 1.0\n"]);
    assert!(eventually(Duration::from_secs(10), || left_by_gc() == 1));
}

#[test]
fn receipts_tell_two_environments_apart() {
    let (m, channel) = two_profiles();
    let record = |profile: &str, receipt: &str| {
        m.preflight(&["run", "--only", "tool", "-p", profile, "--receipt", receipt, "--", "true"]).expect(0);
        serde_json::from_str::<serde_json::Value>(&m.read(receipt)).unwrap()["conditions"].clone()
    };
    assert!(record("auto", "none.json").get("tools").is_none());
    let id = record("./a.toml", "a.json")["tools"]["environment"].as_str().unwrap().to_owned();
    assert!(store(&m).join("v1/environments").join(id).exists());
    record("./a.toml", "again.json");
    record("./b.toml", "b.json");
    m.preflight(&["diff", "a.json", "again.json"]).expect(0);
    let told = m.preflight(&["diff", "a.json", "b.json"]).expect(1).stdout;
    assert!(told.contains("tools.versions.alpha  1.0 → 2.0") && !told.contains("locks"), "{told}");

    channel.publish("base", "1.1", &[]);
    m.preflight(&["lock", "-p", "./a.toml", "--update"]).expect(0);
    record("./a.toml", "moved.json");
    assert!(m.preflight(&["diff", "a.json", "moved.json"]).expect(1).stdout.contains("Compare the two locks"));
}
