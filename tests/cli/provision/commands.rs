//! The order of `[commands]`, what holds a fix back, and root's commands.

use super::fixtures::serve;
use crate::support::{Machine, sha256, throwaway};

/// A command whose fix adds its name to a log. The fixes' text sorts against the order of the names.
fn step(name: &str, more: &str) -> String {
    let against = char::from(b'z' - (name.as_bytes()[0] - b'a'));
    format!("[commands.{name}]\ncheck = 'grep -qx {name} ~/log'\nfix = ': {against}; echo {name} >>~/log'\n{more}\n")
}

const BROKEN: &str = "[commands.broken]\ncheck = 'test -e ~/mended'\nfix = 'false | cat'\n";

#[test]
fn fixes_run_in_the_order_of_the_file_with_imports_first_unless_after_moves_one() {
    let mut machine = Machine::new();
    machine.write("~/base.toml", step("k", "") + &step("b", ""));
    let own = [step("m", ""), step("c", "after = ['x']"), step("a", ""), step("x", ""), step("n", "after = []")];
    machine.profile(&format!("imports = ['./base.toml']\n{}[commands.k]\ntimeout = '1m'", own.concat()));
    let planned = machine.preflight(&["plan", "--only", "command"]).stdout;
    let planned: String = planned.split("; echo ").skip(1).map(|rest| &rest[..1]).collect();
    assert!(planned.contains("kbmxcan"), "{planned}");
    assert_eq!(machine.provision("apply").expect(0).changed(), 7);
    assert_eq!(machine.read("~/log").replace('\n', ""), "kbmxcan");
}

#[test]
fn nothing_runs_after_what_it_needs_has_failed() {
    let mut machine = Machine::new();
    machine.write("~/log", "b\n");
    let test = "[commands.test]\ncheck = 'false'\n";
    let steps = [test, &step("a", ""), BROKEN, &step("b", ""), &step("c", ""), &step("d", "after = ['a']")];
    machine.profile(&[steps.concat(), step("e", "after = ['test']"), step("f", "")].concat());
    let ran = machine.provision("apply").expect(1);
    assert_eq!(machine.read("~/log"), "b\na\nd\n");
    let message =
        |name| ran.findings("command").into_iter().find(|it| it["subject"] == name).unwrap()["message"].to_string();
    assert!(message("broken").contains("did not cure it"));
    assert!(message("c").contains("not made, since `command broken` must pass"));
    assert!(message("e").contains("`command test` must pass"));
}

#[test]
fn a_fix_is_not_run_once_an_earlier_one_has_done_its_work() {
    let mut machine = Machine::new();
    machine.profile(&format!("[commands.z]\ncheck = 'test -e ~/log'\nfix = 'echo a >~/log'\n{}", step("a", "")));
    assert_eq!(machine.provision("apply").expect(0).changed(), 1);
    assert_eq!(machine.read("~/log"), "a\n");
}

#[test]
fn a_fix_waits_for_a_download_and_for_a_secret() {
    let mut machine = Machine::new();
    let (url, hash) = serve(b"whole".into());
    let profile = |hash: &str| {
        format!(
            "files.'~/in' = {{ url = '{url}', sha256 = '{hash}' }}\nfiles.'~/login'.secret.env = 'LATE'\n\
             commands.copy = {{ check = 'test -e ~/out', fix = 'cat ~/in >~/out' }}"
        )
    };
    machine.profile(&profile(&sha256(b"other")));
    machine.provision("apply").expect(1).has("command", "fail", "`file ~/in` must pass first");
    machine.profile(&profile(&hash));
    machine.provision("apply --offline").expect(1).has("command", "fail", "`file ~/in` must pass first");
    machine.provision("apply").expect(1).has("command", "fail", "`file ~/login` must pass first");
    machine.set("LATE", "a value");
    machine.provision("apply").expect(0);
    assert_eq!(machine.read("~/out"), "whole");
}

#[test]
fn an_order_or_a_user_that_cannot_be_is_refused_with_its_place() {
    let mut machine = Machine::new();
    for (profile, words) in [
        (step("a", "after = ['b']") + &step("b", "after = ['c']") + &step("c", "after = ['b']"), "b after c after b"),
        (step("a", "after = ['a']"), "cycle: a after a"),
        (step("build", "") + &step("b", "after = ['biuld']"), "did you mean `build`?"),
        (step("a", "user = 'postgres'"), "runuser -u postgres"),
    ] {
        machine.profile(&profile);
        let stderr = machine.preflight(&["apply"]).expect(2).stderr;
        assert!(stderr.contains(words) && stderr.contains(".toml:"), "{stderr}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_command_may_bring_the_owner_of_a_folder_that_the_next_one_uses() {
    throwaway(|| {
        let mut machine = Machine::new();
        machine.set("PATH", "/usr/bin:/usr/sbin");
        machine.profile(
            "dirs.'/srv/app'.owner = 'svc'
             commands.user = { check = 'id svc', fix = 'useradd -r svc' }
             commands.fill = { check = 'test -e /srv/app/db', fix = 'touch /srv/app/db' }",
        );
        assert_eq!(machine.provision("apply").expect(0).changed(), 3);
    });
}

#[test]
#[ignore = "needs root"]
fn roots_command_gets_nothing_that_the_runs_user_controls() {
    throwaway(|| {
        let mut machine = Machine::new();
        machine.set("PATH", "/usr/bin:/bin");
        machine.profile(
            "run = { user = 'worker', path = ['~/bin', '/opt/shared'] }\n\
             env = { PLAIN = 'given', BASH_ENV = '/home/worker/rc' }\n\
             [commands.system]\nuser = 'root'\ncheck = 'test -s /etc/seen'\n\
             fix = 'echo $(id -un) $PWD $PLAIN ${BASH_ENV-none} $PATH >/etc/seen'\n\
             [commands.own]\ncheck = 'test -s ~/seen'\nfix = 'echo $(id -un) $(cut -c-4 /etc/seen) >~/seen'",
        );
        machine.provision("apply").expect(0);
        let seen = std::fs::read_to_string("/etc/seen").unwrap();
        assert!(seen.starts_with("root / given none /opt/shared:") && !seen.contains("worker"), "{seen}");
        assert_eq!(std::fs::read_to_string("/home/worker/seen").unwrap(), "worker root\n");
    });
}
