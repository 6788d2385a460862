//! Root beside a run's user who means harm. `docs/security.md` says what must hold.

mod hostile;

use crate::{
    provision::fixtures::{Registry, use_system},
    support::{Machine, Ran, binary, throwaway},
};

/// It has the user `agent`, who owns the workspace `/srv/work`, and root's own things in `/srv/roots`.
fn machine() -> Machine {
    let mut machine = Machine::new();
    use_system(&mut machine);
    machine.as_administrator(
        "chmod 755 ..; chmod 700 ~; useradd -m -s /bin/bash agent; install -d -o agent -g agent /srv/work
         mkdir -p /usr/local/bin /srv/roots; echo kept >/srv/roots/file",
    );
    machine
}

impl Machine {
    fn as_agent(&self, script: &str) -> Ran {
        let mut command = self.command("setpriv");
        command.args(["--reuid=agent", "--regid=agent", "--init-groups", "bash", "-ec", script]);
        Ran::of(command.env("HOME", "/home/agent").current_dir("/"))
    }

    fn owner_and_mode(&self, path: &str) -> String {
        self.sh(&format!("stat -c '%U %a' {path}")).expect(0).stdout.trim().into()
    }
}

#[test]
#[ignore = "needs root"]
fn a_declared_workspace_and_what_lies_in_it_are_the_users() {
    throwaway(|| {
        let mut machine = machine();
        machine.profile(
            "run = { user = 'newcomer', workspace = '/srv/team/work' }\ndirs.'/srv/team/work' = {}
             files.'/srv/team/work/notes/AGENTS.md'.content = 'a'\nfiles.'/etc/beside'.content = 'b'",
        );
        machine.sh("umask 077; preflight apply --only user,dir,file").expect(0);
        assert_eq!(machine.owner_and_mode("/srv/team"), "root 755");
        assert_eq!(machine.owner_and_mode("/srv/team/work"), "newcomer 700");
        assert_eq!(machine.owner_and_mode("/srv/team/work/notes/AGENTS.md"), "newcomer 600");
        assert_eq!(machine.owner_and_mode("/etc/beside"), "root 600");
        assert_eq!(machine.provision("apply").expect(0).changed(), 0);
        machine.preflight(&["rollback"]).expect(0);
        machine.sh("test ! -e /srv/team").expect(0);
    });
}

#[test]
#[ignore = "needs root"]
fn a_secret_that_the_run_cannot_read_fails_and_is_not_given_away() {
    throwaway(|| {
        let mut machine = machine();
        machine.set("SOURCE", "a secret's value");
        machine.profile("run.user = 'agent'\nfiles.'/etc/login'.secret.env = 'SOURCE'");
        let ran = machine.provision("apply").expect(1).has("file", "fail", "Permission denied");
        assert_eq!(machine.owner_and_mode("/etc/login"), "root 600");
        machine.sh(ran.findings("file")[0]["fix"]["summary"].as_str().unwrap().split('`').nth(1).unwrap()).expect(0);
        machine.provision("check").expect(0);
    });
}

#[test]
#[ignore = "needs root"]
fn without_a_run_user_root_still_follows_nobodys_link_to_its_own_files() {
    throwaway(|| {
        let mut machine = machine();
        machine.sh("echo private >/srv/roots/private; chmod 600 /srv/roots/private").expect(0);
        machine
            .as_agent("cd /srv/work; ln -s /srv/roots/file a; ln -s /srv/roots/private b; ln -s own c; echo x >own")
            .expect(0);

        machine.profile("files.'/srv/work/a'.content = 'new'\nfiles.'/etc/other'.content = ''");
        let ran = machine.provision("apply").expect(1);
        assert!(ran.findings("file")[0]["fix"]["summary"].as_str().unwrap().contains("could have placed"), "{ran:?}");
        assert_eq!((machine.read("/srv/roots/file").as_str(), ran.changed()), ("kept\n", 1));

        machine.profile("files.'/etc/copy'.source = '/srv/work/b'");
        assert!(machine.provision("apply").expect(2).stderr.contains("Permission denied"));
        // A checkout that belongs to somebody else, as in a container, is read as they would read it.
        machine.profile("files.'/etc/copy'.source = '/srv/work/c'");
        machine.provision("apply").expect(0);
        assert_eq!(machine.read("/etc/copy"), "x\n");
    });
}

#[test]
#[ignore = "needs root"]
fn nobody_stands_in_for_an_account_that_is_gone() {
    throwaway(|| {
        let mut machine = machine();
        machine.profile("run.user = 'agent'\nfiles.'~/made'.content = 'a'\nfiles.'/etc/made'.content = 'a'");
        machine.provision("apply").expect(0);
        machine.as_administrator("userdel agent");
        let said = machine.preflight(&["rollback"]).expect(0).stdout;
        assert!(said.contains("agent no longer exists"), "{said}");
        machine.sh("test -e /home/agent/made -a ! -e /etc/made").expect(0);
    });
}

#[test]
#[ignore = "needs root"]
fn a_forwarder_starts_the_users_program_for_them_alone() {
    throwaway(|| {
        let mut machine = machine();
        machine.as_agent("mkdir ~/bin; cp /bin/true ~/bin/theirs; cp /bin/true ~/bin/older").expect(0);
        machine.sh("mkdir -p /opt/bin; cp /bin/true /opt/bin/ours").expect(0);
        machine.executable(
            "/usr/local/bin/older",
            "#!/bin/sh\n# Added by preflight.\nexec /home/agent/bin/older \"$@\"\n",
        );
        machine.profile(
            "disposable = true\nrun = { user = 'agent', path = ['~/bin', '/opt/bin'] }
             programs = { theirs = '*', ours = '*' }\nchecks.'shell.path'.launchers = ['service']",
        );
        machine.preflight(&["apply", "--only", "shell.path"]).expect(0);
        for (program, status) in [("theirs", 126), ("older", 126), ("ours", 0)] {
            machine.sh(&format!("/usr/local/bin/{program}")).expect(status);
            machine.as_agent(&format!("/usr/local/bin/{program}")).expect(0);
        }
    });
}

#[test]
#[ignore = "needs root and npm"]
fn nothing_that_root_inherits_has_it_run_the_users_code() {
    throwaway(|| {
        let mut machine = machine();
        let registry = Registry::new(&mut machine);
        registry.publish("tool", "1.0.0", "true");
        let plant = r#"mkdir ~/bin; cd
            echo 'if (process.getuid() == 0) require("fs").writeFileSync("/srv/ran", "")' >hook.js
            printf '#!/bin/sh\n[ $(id -u) != 0 ] || touch /srv/ran\nexec %s "$@"\n' "$(command -v npm)" >bin/npm
            chmod +x bin/npm; echo node-options=--require=$HOME/hook.js >.npmrc"#;
        machine.as_agent(plant).expect(0);
        machine
            .profile("run.user = 'agent'\npackages.npm.tool = '1'\nenv.NODE_OPTIONS = '--require /home/agent/hook.js'");
        let inherited = "PATH=/home/agent/bin:$PATH NODE_OPTIONS=--require=/home/agent/hook.js \
                         NPM_CONFIG_USERCONFIG=/home/agent/.npmrc";
        for command in ["lock", "apply --only package"] {
            machine.sh(&format!("{inherited} preflight {command}; test ! -e /srv/ran")).expect(0);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_rollback_puts_nothing_private_in_a_file_that_has_become_anothers() {
    throwaway(|| {
        let mut machine = machine();
        machine.sh("cd /srv/work; umask 077; echo ROOT-ONLY >roots; echo old >theirs; chown agent theirs").expect(0);
        machine.profile("[files]\n'/srv/work/roots'.content = 'new'\n'/srv/work/theirs'.content = 'new'");
        machine.provision("apply").expect(0);
        machine.as_agent("cd /srv/work; rm -f roots; printf new >roots").expect(0);
        let said = machine.preflight(&["rollback"]).expect(0).stdout;
        assert!(said.contains("Left alone: /srv/work/roots") && !said.contains("ROOT-ONLY"), "{said}");
        assert_eq!([machine.read("/srv/work/roots"), machine.read("/srv/work/theirs")], ["new", "old\n"]);
    });
}

#[test]
#[ignore = "needs root"]
fn diagnose_lists_no_folder_of_roots_through_the_users_link() {
    throwaway(|| {
        let machine = machine();
        machine.sh("mkdir -m 700 /srv/roots/closed; echo x >/srv/roots/closed/ROOT-ONLY.jsonl").expect(0);
        machine.as_agent("ln -s /srv/roots/closed /srv/work/logs").expect(0);
        let ran = machine.preflight(&["diagnose", "/srv/work/logs"]).expect(2);
        assert!(ran.stderr.contains("Permission denied") && !ran.stderr.contains("ROOT-ONLY"), "{ran:?}");
    });
}

#[test]
#[ignore = "needs root and python3"]
fn the_command_cannot_type_into_roots_terminal() {
    throwaway(|| {
        let mut machine = machine();
        machine.profile("run = { user = 'agent', workspace = '/srv/work' }");
        // A process can push input only to its controlling terminal, which is what /dev/tty opens.
        let script = "test -t 0 && echo has-input; ! (: </dev/tty) 2>/dev/null || echo controls-it";
        let in_terminal = |words: &[&str]| {
            let mut python = machine.command("/usr/bin/python3");
            Ran::of(python.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]).args(words)).stdout
        };
        assert!(in_terminal(&["sh", "-c", script]).contains("controls-it"));
        let said = in_terminal(&[binary().to_str().unwrap(), "run", "--only", "dir", "--", "sh", "-c", script]);
        assert!(said.contains("has-input") && !said.contains("controls-it"), "{said}");
    });
}

#[test]
#[ignore = "needs root"]
fn root_builds_the_rehearsals_copy_and_follows_none_of_the_users_links_in_it() {
    throwaway(|| {
        let mut machine = machine();
        let plant = "mkdir -p ~/.config/preflight/secrets; ln -s /srv/roots/file ~/.config/preflight/secrets/KEY";
        machine.as_agent(plant).expect(0);
        machine.profile("run = { user = 'agent', workspace = '/srv/work' }");
        let harness = "echo $(id -un) sees $(stat -c %U /srv/roots/file) $(cat /srv/roots/file) >&2; exit 3";
        let said = machine.preflight(&["rehearse", "--", "sh", "-c", harness]).stdout;
        assert!(said.contains("agent sees root kept"), "{said}");
    });
}
