//! sudo's and sshd's files are tried with the real programs before they are written.

use super::fixtures::{Mirror, use_system};
use crate::support::{Machine, throwaway};

#[test]
#[ignore = "needs root and sudo"]
fn a_bad_sudoers_file_is_refused_and_the_old_one_stays() {
    throwaway(|| {
        let mut m = Machine::new();
        use_system(&mut m);
        let good =
            "files.'/etc/sudoers.d/team'.content = \"Cmnd_Alias LIST = /bin/ls\\nnobody ALL = NOPASSWD: LIST\\n\"";
        m.settle(good);
        m.sh("visudo -c; sudo -lU nobody | grep -q /bin/ls").expect(0);
        let everything = "cat /etc/sudoers /etc/sudoers.d/*; ls $TMPDIR";
        let found = m.says(everything);

        m.write("~/bad", "# one\nnobody ALL = NOPASWD: ALL\n");
        for (declared, words) in [
            ("files.'/etc/sudoers.d/team'.source = 'bad'".into(), "/etc/sudoers.d/team:2:"),
            (format!("{good}\nfiles.'/etc/sudoers'.template = 'bad'"), "/etc/sudoers:2:"),
            (format!("{good}\nfiles.'/etc/sudoers.d/x'.link = '~/bad'"), "/etc/sudoers.d/x:2:"),
            (format!("{good}\nfiles.'/etc/sudoers'.lines = ['Defaults nonsense']"), "unknown defaults entry"),
            // It is sound by itself.
            (format!("{good}\nfiles.'/etc/sudoers.d/x'.lines = ['Cmnd_Alias LIST = /bin/id']"), "already defined"),
        ] {
            m.profile(&declared);
            m.provision("apply").expect(1).has("file", "fail", words);
            assert_eq!(m.says(everything), found, "{declared}");
        }
        for command in ["check", "plan"] {
            let said = m.preflight(&[command, "--only", "file"]).expect(1).stdout;
            assert!(said.contains("`visudo -c` refuses") && !said.contains("new file"), "{said}");
        }

        // An alias may move to another file in one apply, and a bad file holds back no good one.
        m.profile(
            "files.'/etc/sudoers.d/moved'.content = \"Cmnd_Alias LIST = /bin/id\\n\"
             files.'/etc/sudoers.d/bad'.source = 'bad'",
        );
        m.provision("apply").expect(1);
        assert_eq!(m.says("visudo -cq; ls /etc/sudoers.d"), "README\nmoved");
        m.settle("files.'/etc/sudoers.d/a.conf'.content = ''").has("file", "warn", "holds a dot");

        // Somebody else's fault neither blocks a good file nor hides a bad one.
        m.sh("install -m 440 ~/bad /etc/sudoers.d/theirs").expect(0);
        m.settle(good).has("file", "warn", "/etc/sudoers.d/theirs:2:");
        m.profile("files.'/etc/sudoers.d/team'.source = 'bad'");
        m.provision("apply").expect(1).has("file", "fail", "/etc/sudoers.d/team:2:");
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn an_sshd_file_is_judged_beside_the_others_with_or_without_host_keys() {
    throwaway(|| {
        let mut m = Machine::new();
        use_system(&mut m);
        m.as_administrator(
            r"cd /etc/ssh; rm -rf /run/sshd sshd_config.d/* ssh_host_*; ssh-keygen -qN '' -t ed25519 -f ssh_host_ed25519_key
              printf 'Include /etc/ssh/sshd_config.d/*.conf\nAuthenticationMethods password\n' >sshd_config",
        );
        let drop_in = |name: &str, line: &str| format!("files.'/etc/ssh/sshd_config.d/{name}'.lines = ['{line}']\n");
        let refuses = |m: &mut Machine, line: &str, words: &str| {
            m.profile(&drop_in("a.conf", line));
            m.provision("apply").expect(1).has("file", "fail", words);
            assert!(!m.path("/etc/ssh/sshd_config.d/a.conf").exists());
        };
        refuses(&mut m, "PermitRootLogin maybe", "/etc/ssh/sshd_config.d/a.conf line 1: unsupported option");
        refuses(&mut m, "PasswordAuthentication no", "AuthenticationMethods cannot be satisfied");
        refuses(&mut m, "HostKey /nowhere", "no hostkeys available");

        m.sh("rm /etc/ssh/ssh_host_*").expect(0);
        refuses(&mut m, "Nonsense yes", "Bad configuration option");
        let command = drop_in("a.conf", "AuthorizedKeysCommand /bin/true");
        m.settle(&(command.clone() + &drop_in("b.conf", "AuthorizedKeysCommandUser nobody")));
        // To drop one of the two would break it too.
        m.settle(&command).has("file", "warn", "without AuthorizedKeysCommandUser");
        assert!(m.path("/etc/ssh/sshd_config.d/b.conf").exists());
        m.settle(&drop_in("c", "Port 2")).has("file", "warn", "includes only /etc/ssh/sshd_config.d/*.conf");
        assert_eq!(m.says("test ! -e /run/sshd; ls /etc/ssh/sshd_config.d"), "c");
    });
}

#[test]
#[ignore = "needs root, sshd and sudo"]
fn what_a_configuration_includes_links_to_or_names_is_tried_too() {
    throwaway(|| {
        let mut m = Machine::new();
        use_system(&mut m);
        m.as_administrator(
            "mkdir -p /run/sshd; cd /etc/ssh; rm -f sshd_config.d/* ssh_host_*; ssh-keygen -qN '' -t ed25519 -f ~/key",
        );
        let key = "files.'/etc/ssh/key'.secret.file = '~/key'";
        let good = format!(
            r#"{key}
            files.'/etc/ssh/sshd_config.d/a.conf'.lines = ['HostKey /etc/ssh/key', 'Include /srv/more/*']
            files.'/srv/more/a'.content = 'X11Forwarding no'
            files.'/etc/ssh/sshd_config.d/b.conf'.link = '/srv/linked'
            files.'/srv/linked'.content = 'MaxSessions 3'
            files.'/etc/sudoers.d/a'.link = '/srv/rules'
            files.'/srv/rules' = {{ content = "@include /srv/inner\nDefaults insults\n", mode = '0440' }}
            files.'/srv/inner'.content = "Defaults requiretty\n""#
        ) + "\n";
        let sound = "sshd -t; visudo -cqf /etc/sudoers";
        m.profile(&good.replace("MaxSessions", "Bogus").replace("insults", "bogus"));
        m.provision("apply").expect(1);
        m.sh(sound).expect(0);
        m.settle(&good).has("file", "warn", "sudo reads it, but `visudo -c` fails, since its mode is 0644");
        for word in ["X11Forwarding", "MaxSessions", "insults", "requiretty"] {
            m.profile(&good.replace(word, "bogus"));
            m.provision("apply").expect(1).has("file", "fail", "refuses the change");
            m.sh(sound).expect(0);
        }
        m.settle(&good.replace(key, "")).has("file", "warn", "refuses the change");
        m.sh(sound).expect(0);

        m.profile(&format!("{good}commands.c = {{ check = 'test -e /srv/more/b', fix = 'echo Bogus >/srv/more/b' }}"));
        m.provision("apply").expect(1).has("file", "fail", "worked before this apply");
    });
}

#[test]
#[ignore = "needs root, apt and sudo"]
fn a_validator_that_a_package_brings_is_waited_for() {
    throwaway(|| {
        let mut m = Machine::new();
        let mirror = Mirror::new(&mut m);
        m.as_administrator("mv /usr/sbin/visudo /srv; echo 'cp /srv/visudo /usr/sbin' >/srv/postinst");
        let bad = "files.'/etc/sudoers.d/team'.content = 'nobody ALL'";
        mirror.publish(&[("other", "1", "")]);
        m.profile(&format!("packages.apt = ['validator']\n{bad}"));
        m.provision("apply").expect(1).has("file", "fail", "must pass first");
        mirror.publish(&[("validator", "1", "")]);
        m.provision("apply").expect(1).has("file", "fail", "syntax error");
        assert!(!m.path("/etc/sudoers.d/team").exists());

        // With none to come, nothing is in force that it could break. The check fails once there is one.
        m.sh("rm /usr/sbin/visudo").expect(0);
        m.settle(bad).has("file", "pass", "sudo is not installed");
        m.sh("cp /srv/visudo /usr/sbin").expect(0);
        m.provision("check").expect(1).has("file", "fail", "/etc/sudoers.d/team:1:");
    });
}
