//! `converge`, on copies of the throwaway machine that have only loopback.

use itertools::Itertools;
use serde_json::Value;

use crate::{
    provision::fixtures::{Mirror, Origin, use_system},
    support::{Machine, Ran, assert_same, throwaway, tools},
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
fn a_profile_settles_despite_noisy_checks() {
    throwaway(|| {
        let mut machine = Machine::new();
        Mirror::new(&mut machine).publish(&[("pf-tool", "1", "")]);
        machine.write("~/old", "old");
        machine.set("SOURCE", "a secret's value");
        let origin = Origin::new(&machine);
        let profile = "packages.apt = ['pf-tool']\nenv.A = 'b'\nsecrets.KEY.env = 'SOURCE'
            dirs.'~/filled' = {}\nfiles.'~/old'.content = 'new'\nfiles.'/home/new/file'.content = ''
            commands.noisy.check = 'date >>~/log; touch $(mktemp -d)/out'
            commands.built = { check = 'test -e ~/filled/it', fix = 'touch ~/filled/it' }";
        let ran = converge(&mut machine, &format!("{profile}\n{}", origin.declared(""))).expect(0);
        ran.has("converge.again", "pass", "").has("converge.rollback", "pass", "put back");
        machine.sh("test ! -e /usr/bin/pf-tool -a ! -e /home/new").expect(0);
    });
}

#[test]
#[ignore = "needs root"]
fn it_fails_what_apply_fails_and_nothing_else() {
    throwaway(|| {
        Machine::new().executable("/usr/local/bin/codex", "#!/bin/sh\n");
        let own = "commands.tests.check = 'false'\nprograms.go = '>=1.25'";
        let download = format!("files.'~/tool' = {{ url = 'http://127.0.0.1:9/tool', sha256 = '{}' }}", "0".repeat(64));
        let once = "commands.once.check = '! mkdir ~/seen'";
        for (profile, flags, id, status) in [
            ("run.user = 'agent'\nenv.GIT_PAGER = 'cat'", "--only git.identity,user,env", "git.identity", "fail"),
            (own, "--only command", "command", "fail"),
            (own, "--only program", "program", "fail"),
            (&format!("{own}\nchecks = {{ command = 'fail', program = 'fail' }}"), "", "program", "fail"),
            (&format!("{own}\nchecks = {{ command = 'warn', program = 'warn' }}"), "", "program", "warn"),
            (own, "--skip command,program", "program", "absent"),
            ("programs.false = '1'", "--only program", "program", "unknown"),
            (&download, "--offline --only file", "file", "fail"),
            (once, "--only command", "command", "fail"),
            ("env.SSL_CERT_FILE = '/none'", "", "net.certificates", "warn"),
        ] {
            let mut machine = Machine::new();
            machine.git_identity();
            machine.profile(profile);
            machine.as_administrator("chmod 755 ..; git config --system user.useConfigOnly true");
            for command in ["converge", "apply"] {
                let ran = machine.sh(&format!("preflight {command} {flags} --format json"));
                let ran = ran.expect(i32::from(["fail", "unknown"].contains(&status)));
                assert_eq!(ran.status_of(id), status, "{command} of {profile}");
                assert!(!ran.stdout.contains("excuse"), "{}", ran.stdout);
            }
        }
    });
}

/// The status and the excuse of each finding that has one, by its id.
fn excused(ran: &Ran) -> Vec<String> {
    let report = ran.json();
    let findings = report["hosts"][0]["findings"].as_array().unwrap();
    let line =
        |it: &Value| Some(format!("{} {} {}", it["id"].as_str()?, it["status"].as_str()?, it["excuse"].as_str()?));
    findings.iter().filter_map(line).sorted().collect()
}

#[test]
#[ignore = "needs root"]
fn only_what_ci_cannot_have_is_excused_and_the_report_says_so() {
    throwaway(|| {
        let mut machine = Machine::new();
        machine.codex("sandbox_mode = 'danger-full-access'");
        machine.server("lab", "[ \"$KEY\" ] || exit 1");
        machine.program("docker", "echo 'Cannot connect to the Docker daemon' >&2; exit 1");
        let lacking = "run.agents = ['codex']\nfiles.'~/login'.secret.env = 'UNSET'
            provider.glm = { url = 'http://127.0.0.1:9/v1', api = 'chat' }
            [checks]\n'host.memory'.task = '999TB'\n'host.cpu'.cores = 9999\n'fs.space'.workspace = '999TB'
            'host.limits'.files = 9999999999\n'docker.images'.images = ['task']";
        let ran = converge(&mut machine, lacking).expect(0);
        let wanted = [
            "auth.credentials warn login",
            "docker.daemon warn docker",
            "docker.images skip docker",
            "file warn secret",
            "fs.space warn machine",
            "host.cpu warn machine",
            "host.limits warn machine",
            "host.memory warn machine",
            "provider.reachable warn provider",
        ];
        assert_eq!(excused(&ran), wanted);
        ran.has("auth.credentials", "warn", "Excused, since CI has no login.");
        assert!(!machine.preflight(&["--format", "json"]).expect(1).stdout.contains("excuse"));

        let ran = converge(&mut machine, &format!("{lacking}\nauth = 'fail'\nfile = 'fail'")).expect(1);
        ran.has("auth.credentials", "fail", "Not excused").has("file", "fail", "Not excused");

        let server = "secrets.KEY.env = 'UNSET'\nmcp.lab = { command = 'lab', secrets = ['KEY'] }\ndisposable = true";
        let ran = converge(&mut machine, server).expect(0);
        ran.has("secret", "warn", "CI lacks the secret").has("mcp.starts", "skip", "Not proved");
        let text = machine.preflight(&["converge"]).expect(0).stdout;
        assert!(text.contains("not proved") && text.contains("`mcp.starts codex/lab`"), "{text}");
        converge(&mut machine, &format!("{server}\nchecks.'mcp.starts' = 'fail'")).expect(1);

        // The other faults of the same checks are the profile's.
        machine.write("~/folder/file", "");
        machine.set("CODEX_API_KEY", "dummy\u{200b}key");
        machine.sh("rm ../bin/docker").expect(0);
        let ran =
            converge(&mut machine, "files.'~/folder'.content = ''\nchecks.'docker.daemon'.needed = true").expect(1);
        assert_eq!(["file", "auth.credentials", "docker.daemon"].map(|id| ran.status_of(id)), ["fail"; 3]);
    });
}

#[test]
#[ignore = "needs root"]
fn an_agent_that_cannot_start_fails_it_even_with_no_login() {
    throwaway(|| {
        let mut machine = Machine::new();
        machine.program("codex", "echo 'it is cut short' >&2; exit 126");
        converge(&mut machine, "env.A = 'b'").expect(0);
        for profile in ["programs.codex = '*'", "run.agents = ['codex']\ndisposable = true"] {
            converge(&mut machine, profile).expect(1).has("rehearse.start", "fail", "it is cut short");
        }
        machine.preflight(&["converge", "--skip", "rehearse"]).expect(0);
        machine.program("codex", "[ \"$*\" = --version ] && echo codex-cli 0.177.4 && : >~/started.$$");
        converge(&mut machine, "programs.codex = '*'").expect(0).has("rehearse.start", "pass", "not rehearsed");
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
fn a_fix_that_fails_each_time_is_not_blamed_for_the_journal() {
    throwaway(|| {
        let ran = converge(&mut Machine::new(), "commands.broken = { check = 'false', fix = 'exit 3' }").expect(1);
        assert_eq!([ran.status_of("command"), ran.status_of("converge.again")], ["fail", "pass"]);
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
#[ignore = "needs root and the bare root"]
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
        machine.write("/srv/typo.toml", "packages.apt = ['no-such-package-here']");
        let as_agent = |words: &str| machine.sh(&format!("su -l agent -c 'preflight converge {words} --format json'"));
        as_agent("/srv/typo.toml --only package").expect(1).has("package", "fail", "");
        // The image has neither the account nor its home.
        let in_image = format!("/srv/calm.toml --only file,env --image {}", tools().join("bare").display());
        as_agent(&in_image).expect(0).has("converge.rollback", "pass", "put back");
        machine.sh("cd /home/agent; test ! -e rc -a ! -e deep -a ! -e .local").expect(0);
    });
}
