//! `[users]`: groups, and keys that the real sshd lets in.

use std::process::Command;

use super::fixtures::{Mirror, use_system};
use crate::support::{Machine, Ran, Sshd, throwaway};

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

#[test]
#[ignore = "needs root and sshd"]
fn a_declared_key_logs_in_until_it_is_dropped() {
    throwaway(|| {
        let mut machine = Machine::new();
        use_system(&mut machine);
        // Without PAM, sshd refuses a locked account.
        let sshd = Sshd::with("UsePAM no\nStrictModes yes\nAuthorizedKeysFile .ssh/authorized_keys");
        let logs_in = |user: &str| {
            let mut ssh = Command::new("ssh");
            ssh.arg("-F").arg(sshd.file("ssh_config")).args(["-n", "-oBatchMode=yes", "-l", user, "vm", "true"]);
            Ran::of(&mut ssh).status == 0
        };
        let key = machine.read(sshd.file("key.pub"));
        machine.as_administrator(&format!(
            "useradd -m old; cd /home/old; mkdir .ssh; printf '# mine\r\n{KEY} own' >.ssh/authorized_keys
             chown -R old: .; chmod -R a+w ."
        ));
        let declare = |machine: &mut Machine, key: &str| {
            let users = ["agent", "new", "old"].map(|name| format!("users.{name}.authorized_keys = ['''{key}''']\n"));
            machine.profile(&format!("run.user = 'agent'\n{}", users.concat()));
        };
        declare(&mut machine, &key);
        machine.provision("converge").expect(0);
        machine.provision("apply").expect(0);
        assert_eq!(["agent", "new", "old"].map(logs_in), [true; 3], "{}", sshd.log());
        assert_eq!(machine.provision("apply").expect(0).changed(), 0);
        let owners = machine.sh("cd /home/new/.ssh; stat -c '%U %a' .; stat -c %U authorized_keys").stdout;
        assert_eq!(owners, "new 700\nnew\n");

        declare(&mut machine, &format!("{KEY} next"));
        machine.provision("apply").expect(0);
        assert_eq!(["agent", "new", "old"].map(logs_in), [false; 3]);
        assert_eq!(machine.read("/home/old/.ssh/authorized_keys"), format!("# mine\r\n{KEY} own\r\n{KEY} next"));
        machine.preflight(&["rollback"]).expect(0);
        assert!(logs_in("old"));

        declare(&mut machine, &key);
        machine.as_administrator("sed -i '1{h;s/^/command=\"false\" /;G}' /home/new/.ssh/authorized_keys");
        machine.provision("check").has("user", "warn", "Line 1");
        assert!(!logs_in("new"));

        // Root's keys go to the home of its account, which is not this machine's `$HOME`.
        machine.profile(&format!("run.user = 'root'\nusers.root.authorized_keys = ['''{key}''']"));
        machine.provision("apply").expect(0);
        assert!(logs_in("root"), "{}", sshd.log());

        declare(&mut machine, &key);
        // Neither the run's user's link nor another's leads root to its own keys.
        machine.as_administrator("mkdir -p /srv/roots; echo kept >/srv/roots/authorized_keys");
        for user in ["agent", "new"] {
            machine.as_administrator(&format!("su {user} -c 'cd; rm -r .ssh; ln -s /srv/roots .ssh'"));
        }
        machine.provision("apply").expect(1);
        assert_eq!(machine.sh("cd /srv/roots; ls -A; cat *").stdout, "authorized_keys\nkept\n");
    });
}

#[test]
#[ignore = "needs root"]
fn groups_are_joined_after_packages_and_serve_the_same_apply() {
    throwaway(|| {
        let mut machine = Machine::new();
        Mirror::new(&mut machine).publish(&[("pf-tool", "1", "")]);
        // As a package's script would, and it fails if the group is there already.
        machine.write("/etc/apt/apt.conf.d/group", "DPkg::Post-Invoke { \"/usr/sbin/groupadd -g 4321 engine\"; };");
        machine.as_administrator("chmod 755 ..; useradd -m -G mail agent; install -d -m 770 -g 4321 /srv/engine");
        machine.write("~/base.toml", "users.agent.groups = ['engine']");
        let rest = "run.user = 'agent'\npackages.apt = ['pf-tool']\nusers.daemon.groups = ['crew']
                    commands.use = { check = 'test -e /srv/engine/used', fix = 'touch /srv/engine/used' }";
        machine.profile(&format!("imports = ['./base.toml']\nusers.agent.groups = ['crew']\n{rest}"));
        assert!(machine.provision("plan").stdout.contains("add agent to the group engine"));
        machine.provision("apply").expect(0);
        assert_eq!(machine.sh("id -Gn agent | tr ' ' '\n' | sort").stdout, "agent\ncrew\nengine\nmail\n");
        assert_eq!(machine.provision("apply").expect(0).changed(), 0);

        machine.profile(&format!("imports = ['./base.toml']\n{rest}"));
        assert!(machine.provision("apply").expect(0).stdout.contains("gpasswd -d agent crew"));
        assert!(machine.preflight(&["rollback", "0"]).stdout.contains("Not undone: add agent to the group engine"));
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn an_account_that_cannot_be_made_or_log_in_fails_with_a_command_that_cures_it() {
    throwaway(|| {
        let mut machine = Machine::new();
        use_system(&mut machine);
        let sshd = Sshd::start();
        let logs_in = || {
            let mut ssh = Command::new("ssh");
            ssh.arg("-F").arg(sshd.file("ssh_config")).args(["-n", "-oBatchMode=yes", "-l", "crew", "vm", "true"]);
            Ran::of(&mut ssh).status == 0
        };
        machine.profile(&format!("users.crew.authorized_keys = ['{KEY}']"));
        for (fault, words) in [
            ("groupadd crew", "A group has that name"),
            ("chage -E 2001-01-01 crew", "account has expired"),
            ("chage -d 0 crew", "password has expired"),
            ("chage -d 2001-01-01 -M 90 crew", "password has expired"),
            ("usermod -s /usr/sbin/nologin crew", "can run no command"),
            ("usermod -s /bin/gone crew", "does not exist"),
        ] {
            machine.as_administrator(fault);
            assert!(!logs_in(), "{fault}");
            let ran = machine.provision("apply").expect(1).has("user", "fail", words);
            assert_eq!(ran.changed(), 0);
            let advice = ran.findings("user")[0]["fix"]["summary"].to_string();
            machine.as_administrator(advice.split('`').nth(1).unwrap());
            machine.provision("apply").expect(0);
            assert!(logs_in(), "{fault}: {}", sshd.log());
        }
        assert_eq!(machine.sh("id -Gn crew").stdout, "crew-user\n");
    });
}

#[test]
fn a_bad_key_is_refused_and_never_shown() {
    let mut machine = Machine::new();
    let private = "-----BEGIN OPENSSH PRIVATE KEY-----\nunguessable\n-----END OPENSSH PRIVATE KEY-----";
    for (keys, words) in [
        (format!("['''{private}''']"), "a private key"),
        (format!("'''{private}'''"), "expected a sequence"),
        ("['ssh-ed25519 unguessable']".into(), "not a whole public key"),
        ("[\n  unguessable,\n]".into(), "profile.toml:3"),
    ] {
        machine.profile(&format!("[users.agent]\nauthorized_keys = {keys}"));
        let said = machine.provision("check").expect(2).stderr;
        assert!(said.contains(words) && said.contains("profile.toml:") && !said.contains("unguessable"), "{said}");
    }
}
