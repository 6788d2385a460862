//! What an apply leaves for those who log in afterwards: preflight itself, and the run's user's profile.

use std::{path::Path, process::Command};

use super::{Lab, account, read, sh};
use crate::{
    provision::fixtures::use_system,
    support::{Machine, Ran, binary, throwaway},
};

const INSTALLED: &str = "/usr/local/bin/preflight";

impl Lab {
    /// `ssh USER@HOST COMMAND`.
    fn ssh(&self, user: &str, command: &str) -> Ran {
        let mut ssh = Command::new("ssh");
        Ran::of(ssh.arg("-F").arg(self.sshd.file("ssh_config")).args(["-n", "-l", user, "vm", command]))
    }
}

#[test]
#[ignore = "needs root, sshd, fish, tcsh and zsh"]
fn preflight_is_on_the_path_after_an_apply() {
    throwaway(|| {
        let lab = Lab::new();
        let run = "preflight run --only=file -- cat note";
        let shells = ["bash", "zsh", "tcsh", "fish"];
        sh(&format!("rm -f {INSTALLED}"));
        for shell in shells.iter().chain(&["sh"]) {
            account(&format!("on-{shell}"), shell);
            lab.here.write("hosts", format!("{}on-{shell}@vm\n", read(lab.here.path("hosts"))));
        }
        let said = lab.run(&["apply", "--only=env,file", "--hosts", "hosts"]).expect(0).stdout;
        assert!(said.contains("ssh HOST .local/bin/preflight"), "{said}");
        for shell in shells {
            assert_eq!(lab.ssh(&format!("on-{shell}"), run).expect(0).stdout, "ready");
        }
        assert_eq!(lab.hosts(0, &["apply", "--only=env,file", "-H", "on-bash@vm"])[0]["changed"], 0);
        sh("rm -r /home/*");

        let said = lab.run(&["check", "-H", "vm", "--host=-unreachable"]).expect(2).stdout;
        assert!(said.ends_with("fixes it, on the hosts that answered.\n"), "{said}");
        assert!(lab.run(&["plan", "-H", "vm"]).stdout.contains(INSTALLED));
        lab.run(&["apply", "--no-install", "-H", "vm"]).expect(0);
        assert!(!Path::new(INSTALLED).exists());
        lab.run(&["apply", "-H", "vm"]).expect(0);
        let picture = format!("find {INSTALLED} /root/.local -type f -printf '%p %i %C@ %m %u\\n'");
        let before = sh(&picture);
        lab.run(&["apply", "-H", "vm"]).expect(0);
        assert_eq!(sh(&picture), before);
        assert_eq!(sh("find /root/.local -size +100k"), "");
        sh("rm -r /root/.cache");
        lab.ssh("root", "preflight gc --keep 1").expect(0);
        assert_eq!(lab.ssh("root", run).expect(0).stdout, "ready");

        sh(&format!("cp {} /root/newer; echo more >>/root/newer", binary().display()));
        lab.run(&["apply", "--binary=/root/newer", "-H", "vm"]).expect(0);
        sh(&format!("cmp /root/newer {INSTALLED}; echo theirs >{INSTALLED}"));
        assert!(lab.run(&["apply", "--binary=/root/newer", "-H", "vm"]).expect(0).stdout.contains("left alone"));
        assert_eq!(read(INSTALLED), "theirs\n");
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn the_runs_user_gets_roots_profile_without_what_is_roots() {
    throwaway(|| {
        let mut lab = Lab::new();
        account("agent", "bash");
        account("other", "bash");
        sh(&format!("rm -f {INSTALLED}; usermod -g users agent; usermod -g users other"));
        lab.here.set("HUSH_SOURCE", "h0rse battery");
        lab.here.write("~/closed.j2", "{{ word }}");
        lab.here.write("~/closed/file", "hush-tree");
        lab.here.write("~/open/inner/file", "open");
        let profile = |colour: &str| {
            format!(
                "run.user = 'agent'\nvars.word = 'hush-var'\nenv.COLOUR = '{colour}'\nsecrets.KEY.env = 'HUSH_SOURCE'
                 git = {{ name = 'a', email = 'a@example.com' }}
                 dirs.'/etc/closed'.mode = '0700'\ndirs.'/etc/closed/inner' = {{}}
                 files.'/etc/closed/plain'.content = 'hush-folder'
                 files.'/etc/private' = {{ template = 'closed.j2', mode = '0440' }}
                 files.'/etc/public'.content = 'open'
                 files.'/etc/closed/list'.lines = ['hush-line']
                 files.'/etc/closed/tree'.source = 'closed'
                 files.'/etc/daemon.key' = {{ secret.env = 'HUSH_SOURCE', owner = 'daemon' }}
                 files.'/etc/list'.lines = ['open']
                 files.'/etc/link'.link = 'public'
                 files.'~/tree'.source = 'open'
                 files.'~/login'.secret.env = 'HUSH_SOURCE'
                 commands.roots = {{ user = 'root', check = 'test -r /etc/private # hush-command' }}
                 commands.mine = {{ check = 'test -e ~/mark', fix = 'touch ~/mark', after = ['roots'] }}
                 checks = {{ host = 'off', fs = 'off', apt = 'off', process = 'off' }}"
            )
        };
        let apply = |lab: &Lab| Ran::of(lab.sshd.command(&lab.here).args(["apply", "-H", "vm"])).expect(0);
        lab.here.profile(&profile("blue"));
        apply(&lab);
        let copy = "/opt/preflight/profiles/agent.json";
        assert!(!["hush", "h0rse"].iter().any(|word| read(copy).to_lowercase().contains(word)), "{}", read(copy));
        lab.ssh("agent", &format!("test -r {copy} && ! test -w {copy} && ! test -w {INSTALLED}")).expect(0);
        lab.ssh("other", &format!("test -r {copy}")).expect(1);

        let report = lab.ssh("agent", "preflight --format json").expect(0);
        let skipped = ["command", "dir", "file"].iter().flat_map(|id| report.findings(id));
        let skipped: Vec<_> = skipped.filter(|it| it["status"] == "skip").map(|it| it["subject"].clone()).collect();
        let closed = ["/etc/closed/inner", "/etc/closed/list", "/etc/closed/plain", "/etc/closed/tree"];
        assert_eq!(skipped, [&["roots"], &closed[..], &["/etc/daemon.key", "/etc/private"]].concat());
        assert_eq!(report.json()["hosts"][0]["profile"], lab.hosts(0, &["-H", "vm"])[0]["profile"]);
        let colour = |lab: &Lab| lab.ssh("agent", "COLOUR=none preflight shell -- printenv COLOUR").expect(0).stdout;
        let run = "env -u KEY preflight run -- sh -c 'test \"$KEY\" = \"h0rse battery\"'";
        lab.ssh("agent", run).expect(0);
        sh("echo altered | tee /etc/public /etc/list /home/agent/tree/inner/file; rm /home/agent/mark /etc/link");
        lab.ssh("agent", "preflight apply --only command").expect(0);
        let findings = lab.ssh("agent", "preflight --format json").expect(1).findings("file");
        assert_eq!(findings.iter().filter(|finding| finding["status"] == "fail").count(), 4, "{findings:#?}");

        lab.here.profile(&profile("red"));
        apply(&lab);
        assert_eq!(colour(&lab), "red\n");
        lab.run(&["rollback", "-H", "vm"]).expect(0);
        assert_eq!(colour(&lab), "blue\n");
        lab.ssh("agent", "echo 'env.COLOUR = \"own\"' >own.toml; preflight apply -p ./own.toml --only env").expect(0);
        assert_eq!(colour(&lab), "own\n");

        lab.here.profile("run.user = 'other'");
        lab.run(&["apply", "-H", "vm"]).expect(0);
        assert_eq!(sh("ls /opt/preflight/profiles"), "other.json\n");
        lab.run(&["rollback", "1", "-H", "vm"]).expect(0);
        assert_eq!(sh("ls /opt/preflight/profiles"), "agent.json\n");
        lab.run(&["rollback", "0", "-H", "vm"]).expect(0);
        assert_eq!(sh("ls /opt/preflight/profiles"), "");
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn secrets_come_only_from_the_sender_and_leave_a_former_user() {
    throwaway(|| {
        let mut lab = Lab::new();
        account("agent", "sh");
        account("other", "sh");
        sh("echo roots-own >/root/token");
        lab.here.write("~/token", "h0rse battery");
        let apply_for = |lab: &mut Lab, user: &str| {
            let secrets = "secrets.KEY.file = '~/token'\nfiles.'~/token'.secret.file = '~/token'";
            lab.here.profile(&format!("run.user = '{user}'\n{secrets}"));
            lab.run(&["apply", "--no-install", "-H", "vm"]).expect(0);
            lab.here.env.remove("PREFLIGHT_PROFILE");
            assert_eq!(lab.hosts(0, &["apply", "--no-install", "-H", "vm"])[0]["changed"], 0);
            let holders = sh("grep -rlE 'h0rse|roots-own|KEY' /home | sort");
            let files = [".config/preflight/env.sh", ".config/preflight/secrets/KEY", "token"];
            assert_eq!(holders, files.map(|file| format!("/home/{user}/{file}\n")).concat());
        };
        apply_for(&mut lab, "agent");
        apply_for(&mut lab, "other");
        assert_eq!(read("/home/other/token"), "h0rse battery");
    });
}

#[test]
#[ignore = "needs root"]
fn what_root_has_not_seen_to_pass_blocks_the_users_run() {
    throwaway(|| {
        let mut machine = Machine::new();
        use_system(&mut machine);
        sh(&format!("cp {} {INSTALLED}; chmod 755 {}", binary().display(), machine.root().display()));
        let declare = |machine: &mut Machine, file: &str, fix: &str| {
            machine.profile(&format!(
                "run.user = 'agent'\nusers.agent = {{}}
                 commands.wall = {{ user = 'root', check = 'echo hush; test -e /etc/{file}', fix = '{fix}' }}"
            ));
        };
        let run =
            || Ran::of(Command::new("su").args(["-", "agent", "-c", "preflight run --only command,user -- true"]));
        let is_refused = |words: &str| {
            let said = run().expect(125).stderr;
            assert!(said.contains("wall") && said.contains(words), "{said}");
            assert!(!read("/opt/preflight/profiles/agent.json").contains("hush"));
        };
        declare(&mut machine, "one", "false");
        machine.preflight(&["apply", "--only", "user"]).expect(0);
        is_refused("left it out");
        machine.provision("apply").expect(1);
        is_refused("it failed");
        machine.preflight(&["apply", "--only", "user"]).expect(0);
        is_refused("it failed");
        declare(&mut machine, "one", "touch /etc/one");
        machine.provision("apply").expect(0);
        run().expect(0);

        // The fix keeps the copy as a power cut would leave it.
        declare(&mut machine, "two", "cp /opt/preflight/profiles/agent.json /etc/cut");
        machine.provision("apply").expect(1);
        is_refused("it failed");
        machine.preflight(&["rollback"]).expect(0);
        run().expect(0);
        sh("cat /etc/cut >/opt/preflight/profiles/agent.json");
        is_refused("has not finished");
    });
}

#[test]
fn the_command_for_a_host_has_the_sudo_of_its_apply() {
    let machine = Machine::new();
    for command in ["run", "shell"] {
        let said = machine.preflight(&[command, "-H", "ops@vm", "--sudo", "--", "true"]).stderr;
        assert!(said.contains(&format!("HOST sudo preflight {command}")), "{said}");
    }
}
