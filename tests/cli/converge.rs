//! `converge`, on copies of the throwaway machine that have only loopback.

use crate::{
    provision::fixtures::{Mirror, Origin, use_system},
    support::{Machine, Ran, assert_same, throwaway},
};

fn converge(machine: &mut Machine, profile: &str) -> Ran {
    machine.git_identity();
    machine.profile(profile);
    let before = machine.stamps();
    let ran = machine.preflight(&["converge", "--format", "json"]);
    assert_same(&before, &machine.stamps(), "on the real machine");
    ran
}

fn subjects(ran: &Ran, id: &str) -> Vec<String> {
    ran.findings(id).iter().map(|finding| finding["subject"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn its_inner_part_refuses_a_real_machine() {
    assert!(Machine::new().preflight(&["worker", "trial"]).expect(2).stderr.contains("real machine"));
}

#[test]
#[ignore = "needs root"]
fn a_profile_settles_despite_noisy_checks_and_unmet_advice() {
    throwaway(|| {
        let mut machine = Machine::new();
        Mirror::new(&mut machine).publish(&[("pf-tool", "1", "")]);
        machine.write("~/old", "old");
        machine.set("SOURCE", "a secret's value");
        let origin = Origin::new(&machine);
        let profile = "packages.apt = ['pf-tool']\nenv.A = 'b'\nsecrets.KEY.env = 'SOURCE'\nprograms.no-docker = '*'
            dirs.'~/filled' = {}\nfiles.'~/old'.content = 'new'\nfiles.'/home/new/file'.content = ''
            commands.noisy.check = 'date >>~/log; touch $(mktemp -d)/out'\ncommands.login.check = 'false'
            commands.built = { check = 'test -e ~/filled/it', fix = 'touch ~/filled/it' }";
        let ran = converge(&mut machine, &format!("{profile}\n{}", origin.declared(""))).expect(0);
        let ran = ran.has("program", "warn", "PATH").has("command", "warn", "false").has("converge.again", "pass", "");
        ran.has("converge.rollback", "pass", "put back");
        machine.sh("test ! -e /usr/bin/pf-tool -a ! -e /home/new").expect(0);
    });
}

#[test]
#[ignore = "needs root"]
fn the_link_to_the_tools_settles_and_is_put_back() {
    throwaway(|| {
        let (mut machine, channel) = crate::tools::machine();
        for version in [2, 1] {
            machine.profile(&format!("tools.conda.alpha = '{version}'"));
            crate::tools::tool(&machine, &["apply"]).expect(0);
        }
        channel.set_down(true);
        let ran = converge(&mut machine, "tools.conda.alpha = '2'").expect(0);
        ran.has("converge.again", "pass", "").has("converge.rollback", "pass", "put back");
    });
}

#[test]
#[ignore = "needs root"]
fn a_fix_that_never_satisfies_its_check_fails() {
    throwaway(|| {
        let mut machine = Machine::new();
        let ran = converge(&mut machine, "commands.tool = { check = 'test -e ~/tool', fix = 'touch ~/tol' }").expect(1);
        assert_eq!(subjects(&ran, "converge.again"), [machine.path("~/tol").display().to_string()]);
        ran.has("command", "fail", "did not cure");
        let ran = converge(&mut machine, "commands.idle = { check = 'false', fix = 'true' }").expect(1);
        ran.has("command", "fail", "did not cure").has("converge.again", "fail", "run `true`");
    });
}

#[test]
#[ignore = "needs root"]
fn a_command_and_a_file_that_fight_over_a_path_fail() {
    throwaway(|| {
        let mut machine = Machine::new();
        let profile =
            "files.'~/rc'.content = 'ours'\ncommands.rc = { check = 'grep theirs ~/rc', fix = 'echo theirs >~/rc' }";
        let ran = converge(&mut machine, profile).expect(1);
        assert_eq!(subjects(&ran, "converge.again"), [machine.path("~/rc").display().to_string()]);
        ran.has("converge.again", "fail", "fight").has("converge.again", "fail", "echo theirs >~/rc");
    });
}

#[test]
#[ignore = "needs root"]
fn several_profiles_give_a_suite_each_whatever_becomes_of_one() {
    throwaway(|| {
        let machine = Machine::new();
        machine.git_identity();
        machine.write("good.toml", "run.user = 'agent'\nenv.A = 'b'\ndisposable = true");
        machine.write("bad.toml", "commands.a = { check = 'false', fix = 'echo \"<&\"' }");
        machine.write("slow.toml", "commands.a = { check = 'false', fix = 'sleep 600' }");
        let words = "converge ./missing.toml ./bad.toml ./good.toml --offline --format junit";
        let xml = machine.preflight(&words.split(' ').collect::<Vec<_>>()).expect(2).stdout;
        let clean = |suite: &str| suite.contains("errors=\"0\" failures=\"0\"");
        assert_eq!(xml.split("<testsuite ").skip(1).map(clean).collect::<Vec<_>>(), [false, false, true], "{xml}");
        let late = machine.preflight(&["converge", "-p", "./slow.toml", "--timeout", "3s"]).expect(2).stderr;
        assert!(late.contains("did not finish"), "{late}");
        let held_back = machine.sh("/usr/bin/setpriv --bounding-set=-sys_admin preflight converge -p ./good.toml");
        assert!(held_back.expect(2).stderr.contains("CAP_SYS_ADMIN"));
        machine.sh("! grep agent: /etc/passwd").expect(0);
    });
}

#[test]
#[ignore = "needs root"]
fn a_user_without_root_can_converge_what_is_theirs() {
    throwaway(|| {
        let mut machine = Machine::new();
        use_system(&mut machine);
        machine.write(
            "/srv/fight.toml",
            "files.'~/rc'.content = ''\ncommands.rc = { check = 'test -s ~/rc', fix = 'echo >~/rc' }",
        );
        machine.write("/srv/calm.toml", "files.'~/deep/rc'.content = ''\nenv.A = 'b'");
        machine.sh("useradd -m agent; cp \"$(command -v preflight)\" /usr/local/bin/").expect(0);
        let converge = |name| {
            machine.sh(&format!(
                "su -l agent -c 'preflight converge /srv/{name}.toml --only file,env,command --format json'"
            ))
        };
        converge("calm").expect(0);
        assert_eq!(subjects(&converge("fight").expect(1), "converge.again"), ["/home/agent/rc"]);
        machine.sh("cd /home/agent; test ! -e rc -a ! -e deep -a ! -e .local").expect(0);
    });
}
