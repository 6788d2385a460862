//! `run.user`: root probes and writes that user's things with that user's rights.

use super::fixtures::{Origin, Registry, archive, serve, use_system};
use crate::support::{Machine, Ran, throwaway};

/// Root's own home is closed to the user, and the rest of the scratch machine is not.
fn machine() -> Machine {
    let mut machine = Machine::new();
    use_system(&mut machine);
    machine.sh("chmod 755 ..; chmod 700 ~; mkdir -p /usr/local/bin").expect(0);
    machine
}

fn as_agent(machine: &Machine, script: &str) -> Ran {
    Ran::of(machine.command("su").args(["--login", "agent", "--command", &format!("set -e; {script}")]))
}

#[test]
#[ignore = "needs root and npm"]
fn one_apply_makes_the_user_and_all_that_is_theirs() {
    throwaway(|| {
        let mut machine = machine();
        let registry = Registry::new(&mut machine);
        registry.publish("@openai/codex", "0.177.4", "");
        Origin::new(&machine);
        machine.sh("cd ~/origin; git bundle create -q /srv/origin.bundle HEAD --all").expect(0);
        machine.server("lab", "id -un >>/tmp/servers");
        let (url, sha256) = serve(archive(&[("bin/tool", "#!/bin/sh")]));
        machine.set("SOURCE", "a secret's value");
        machine.set("ROOTS_OWN", "1");
        machine.profile(&format!(
            "disposable = true\nsecrets.KEY.env = 'SOURCE'\nenv.COLOUR = 'blue'\ncodex.model = 'm'\nprograms.tool = '*'
             run = {{ user = 'agent', workspace = '~/src/repo', agents = ['codex'], path = ['~/tool/bin'] }}
             packages.npm.'@openai/codex' = '*'
             mcp.lab = {{ command = '{}/bin/lab', secrets = ['KEY'] }}
             dirs.'~/cache'.mode = '0700'
             files.'~/tool' = {{ url = '{url}', sha256 = '{sha256}', unpack = true }}
             files.'~/packed' = {{ url = '{url}', sha256 = '{sha256}' }}
             files.'/etc/machine-wide'.content = ''
             repos.'~/src/repo'.url = '/srv/origin.bundle'
             repos.'/opt/team/repo'.url = '/srv/origin.bundle'
             commands.mark = {{ check = 'test -O ~/mark', fix = 'test -z \"$ROOTS_OWN\" && touch ~/mark' }}
             checks = {{ auth = 'off', provider = 'off', net = 'off', 'agent.sandbox' = 'off', rehearse = 'off' }}",
            machine.root().display()
        ));
        machine.preflight(&["plan"]).expect(1);
        machine.sh("! id agent").expect(0);
        // What root installs must be open to the user, whatever root's umask.
        machine.sh("umask 077; preflight apply").expect(0);
        assert_eq!(machine.preflight(&["apply", "--format", "json"]).expect(0).changed(), 0);

        let strangers = "find /home/agent /opt/team/repo ! -user agent -o ! -group agent; sort -u /tmp/servers";
        assert_eq!(machine.sh(strangers).expect(0).stdout, "agent\n");
        let seen = as_agent(&machine, "cd ~/src/repo; git commit -qm x --allow-empty; tool; codex; echo $COLOUR $KEY");
        assert_eq!(seen.expect(0).stdout, "0.177.4\nblue a secret's value\n");
        machine
            .sh("test -O /etc/machine-wide; grep -q lab /home/agent/.codex/config.toml; test ! -e ~/.codex")
            .expect(0);

        let notes = machine.preflight(&["rollback"]).expect(0).stdout;
        assert!(["create the user", "clone", "with npm"].iter().all(|kept| notes.contains(kept)), "{notes}");
        machine
            .sh("cd /home/agent; cmp .bashrc /etc/skel/.bashrc; test ! -e .config -a ! -e packed -a -e src/repo")
            .expect(0);
        assert_eq!(machine.sh(strangers).expect(0).stdout, "agent\n");
    });
}

#[test]
#[ignore = "needs root"]
fn what_passes_for_root_fails_for_the_user() {
    throwaway(|| {
        let mut machine = machine();
        let script = "useradd -m agent; groupadd crew; usermod -aG crew agent; mkdir -m 750 /srv/crew /srv/closed
                      chgrp crew /srv/crew; install -m 700 /bin/true /usr/local/bin/roots-own";
        machine.sh(script).expect(0);
        let needs =
            "programs.roots-own = '*'\ncommands.closed.check = 'ls /srv/closed'\ncommands.crew.check = 'ls /srv/crew'";
        let failures = |machine: &Machine| {
            let ran = machine.preflight(&["check", "--only", "program,command", "--format", "json"]);
            let all = ran.findings("program").into_iter().chain(ran.findings("command"));
            all.filter(|found| found["status"] != "pass").map(|found| found["subject"].clone()).collect::<Vec<_>>()
        };
        machine.profile(needs);
        assert_eq!(failures(&machine), [""; 0]);
        machine.profile(&format!("run.user = 'agent'\n{needs}"));
        assert_eq!(failures(&machine), ["roots-own", "closed"]);
        // A child keeps neither root's saved id nor its capabilities.
        let rights = "grep -Eq \"^Uid:(\\s+$(id -u agent)){4}$\" /proc/$$/status && grep -Eq \"^CapPrm:\\s+0+$\" /proc/$$/status";
        machine.profile(&format!("run.user = 'agent'\ncommands.rights.check = '{rights}'"));
        machine.provision("check").expect(0);
    });
}

#[test]
#[ignore = "needs root and npm"]
fn nothing_in_the_users_home_leads_root_astray() {
    throwaway(|| {
        let mut machine = machine();
        let registry = Registry::new(&mut machine);
        registry.publish("tool", "1.0.0", "");
        Origin::new(&machine);
        machine.sh("useradd -m agent; mkdir /srv/roots; echo kept >/srv/roots/file; mkdir /srv/empty").expect(0);
        let links = "ln -s /srv/roots/file file; ln -s /srv/roots folder; ln -s /srv/empty repo; echo prefix=/srv/roots >.npmrc";
        as_agent(&machine, links).expect(0);
        machine.sh("git -C ~/origin bundle create -q /srv/origin.bundle HEAD").expect(0);
        let (url, sha256) = serve(archive(&[("a", "")]));
        let picture = |machine: &Machine| machine.sh("find /srv/roots /srv/empty -printf '%p %u %m %s %C@\n'").stdout;
        let before = picture(&machine);
        for (id, declared) in [
            ("file", "files.'~/file'.content = 'new'".into()),
            ("dir", "dirs.'~/folder'.mode = '0777'".into()),
            ("repo", "repos.'~/repo'.url = '/srv/origin.bundle'".into()),
            ("package", "packages.npm.tool = '1'".into()),
            ("file", format!("files.'~/folder/new' = {{ url = '{url}', sha256 = '{sha256}', unpack = true }}")),
        ] {
            machine.profile(&format!("run.user = 'agent'\n{declared}"));
            assert_eq!(machine.provision("apply").expect(1).status_of(id), "fail", "{declared}");
            assert_eq!(picture(&machine), before, "{declared}");
        }

        as_agent(&machine, "echo prefix=~/npm >.npmrc").expect(0);
        machine.profile(&format!(
            "run.user = 'agent'\npackages.npm.tool = '1'\nenv.NPM_CONFIG_REGISTRY = '{}'",
            registry.address()
        ));
        machine.provision("apply").expect(0);
        assert_eq!(machine.sh("find /home/agent ! -user agent; /home/agent/npm/bin/tool").stdout, "1.0.0\n");
    });
}

#[test]
#[ignore = "needs root"]
fn a_file_that_root_left_in_the_home_does_not_stop_the_rest() {
    throwaway(|| {
        let mut machine = machine();
        machine.sh("useradd -m agent; cd /home/agent; touch owner group; chown agent group").expect(0);
        machine.profile(
            "run.user = 'agent'\n[files]\n'~/owner'.content = 'a'\n'~/group'.content = 'a'\n'~/new'.content = ''",
        );
        let ran = machine.provision("apply").expect(1);
        assert_eq!(ran.changed(), 1);
        for finding in &ran.findings("file")[..2] {
            machine.sh(finding["fix"]["summary"].as_str().unwrap().split('`').nth(1).unwrap()).expect(0);
        }
        assert_eq!(machine.provision("apply").expect(0).changed(), 2);
    });
}

#[test]
#[ignore = "needs root"]
fn without_root_it_says_what_it_would_take() {
    throwaway(|| {
        let machine = machine();
        machine.sh("useradd -m agent; useradd -m other; cp \"$(command -v preflight)\" /usr/local/bin/").expect(0);
        let apply = |profile: &str| {
            machine.write("/srv/profile.toml", profile);
            as_agent(&machine, "preflight apply -p /srv/profile.toml --only user,package --format json")
        };
        apply("run.user = 'agent'").expect(0);
        assert!(apply("run.user = 'other'").expect(2).stderr.contains("only root"));
        for (profile, id) in [("run.user = 'new'", "user"), ("packages.apt = ['pf-tool']", "package")] {
            assert_eq!(apply(profile).expect(1).findings(id)[0]["fix"]["grade"], "advice");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn an_account_is_found_under_another_spelling_of_its_name() {
    throwaway(|| {
        let mut machine = machine();
        machine.as_administrator(
            "useradd --create-home --badname alice@corp.test; cp /usr/bin/getent /usr/bin/getent.real",
        );
        machine.executable(
            "/usr/bin/getent",
            "#!/bin/sh\n[ $3 != alice ] || set -- $1 alice@corp.test\nexec /usr/bin/getent.real \"$@\"\n",
        );
        machine.profile("run.user = 'alice'");
        let ran = machine.provision("apply").expect(0).has("user", "pass", "/home/alice@corp.test");
        assert_eq!(ran.changed(), 0);

        machine.write("/srv/profile.toml", "run.user = 'alice'");
        machine.set("PREFLIGHT_PROFILE", "/srv/profile.toml");
        machine.set("HOME", "/home/alice@corp.test");
        machine.through = Some("exec setpriv --reuid=alice@corp.test \"$@\"".into());
        machine.provision("check").expect(0);
    });
}
