//! Hosts that cannot be worked on.

use std::{fs, net::TcpListener};

use super::{Lab, account, note, read, sh};
use crate::support::{Sshd, throwaway};

#[test]
#[ignore = "needs root and sshd"]
fn a_new_key_needs_consent_and_a_changed_one_never_passes() {
    throwaway(|| {
        let lab = Lab::new();
        let known_hosts = lab.sshd.file("known_hosts");
        fs::write(&known_hosts, "").unwrap();
        assert!(lab.error(&["apply", "-H", "vm"]).contains("--accept-new-hosts"));
        assert_eq!((read(&known_hosts), note("/root")), (String::new(), String::new()));
        lab.run(&["-H", "vm", "--accept-new-hosts"]).expect(1);
        lab.run(&["-H", "vm"]).expect(1);

        fs::write(&known_hosts, "").unwrap();
        lab.configure(
            "Host trusting\nStrictHostKeyChecking accept-new\nHost careless\nStrictHostKeyChecking no\nLogLevel QUIET",
        );
        lab.run(&["-H", "trusting"]).expect(1);

        let another = format!("[127.0.0.1]:{} {}", lab.sshd.port, read(lab.sshd.file("key.pub")));
        fs::write(&known_hosts, &another).unwrap();
        let sessions = lab.sshd.log().matches("Starting session").count();
        for flags in [&["-H", "vm"][..], &["-H", "vm", "--accept-new-hosts"], &["-H", "trusting"], &["-H", "careless"]]
        {
            let error = lab.error(&[&["apply"], flags].concat());
            assert!(error.contains("key has changed") && error.contains("ssh-keygen -f"), "{error}");
        }
        assert_eq!((read(&known_hosts), lab.sshd.log().matches("Starting session").count()), (another, sessions));
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn each_bad_host_gets_one_message_and_the_others_finish() {
    throwaway(|| {
        let lab = Lab::with(Sshd::with("DenyUsers unwelcome\nMaxStartups 100"));
        let mute = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = mute.local_addr().unwrap().port();
        lab.configure(&format!("Host down\nPort 1\nHost mute\nPort {port}\nHost nameless\nHostName vm.invalid"));
        account("unwelcome", "sh");
        account("closed", "nologin");
        fs::write(account("hung", "bash").join(".bashrc"), "sleep 100").unwrap();
        fs::write(account("babbling", "bash").join(".bashrc"), "while echo hello; do sleep 0.1; done").unwrap();
        let expected = [
            ("down", "cannot connect: Connection refused"),
            ("mute", "the host did not let us log in within 10s"),
            ("nameless", "cannot find the host's address"),
            ("unwelcome@vm", "the host refused the login; it takes publickey"),
            ("closed@vm", "the session ended without an answer\nThis account is currently not available."),
            ("hung@vm", "the host has said nothing for 10s"),
            ("babbling@vm", "the host has said nothing for 10s"),
        ];
        lab.here.write("hosts", expected.map(|(host, _)| host).join("\n"));
        let hosts = lab.hosts(2, &["apply", "--hosts", "hosts", "-H", "vm", "--host-timeout", "10s"]);
        for (host, (name, message)) in hosts.iter().zip(expected) {
            assert!(host["host"] == name && host["error"]["message"].as_str().unwrap().starts_with(message), "{host}");
        }
        assert!(hosts[expected.len()]["ok"] == true && note("/root") == "ready", "{hosts:?}");
    });
}

#[test]
#[ignore = "needs root, sshd and sudo"]
fn sudo_makes_the_login_root_or_says_why_not() {
    throwaway(|| {
        let lab = Lab::new();
        for name in ["admin", "asked", "plain"] {
            account(name, "bash");
        }
        sh("printf '%s\n' 'Defaults !fqdn' 'admin ALL=NOPASSWD:ALL' 'asked ALL=ALL' >/etc/sudoers");
        for login in ["asked@vm", "plain@vm"] {
            assert!(lab.error(&["apply", "--sudo", "-H", login]).contains("NOPASSWD"));
        }
        assert!(lab.run(&["--sudo", "-H", "admin@vm"]).expect(1).stdout.contains("--sudo"));
        assert_eq!(lab.hosts(0, &["apply", "--sudo", "-H", "admin@vm"])[0]["user"], "root");
        // Root runs nothing that the login could have written.
        assert_eq!(
            (note("/root"), sh("find /home -type f ! -name .sudo_as_admin_successful")),
            ("ready".into(), String::new())
        );

        sh(
            r#"printf '#!/bin/sh\necho "sudo-rs: interactive authentication is required" >&2; exit 1\n' >/usr/bin/sudo"#,
        );
        let hosts = lab.hosts(2, &["--sudo", "-H", "admin@vm"]);
        assert!(hosts[0]["error"].to_string().contains("NOPASSWD"), "{hosts:?}");

        sh("rm $(command -v sudo)");
        let hosts = lab.hosts(2, &["--sudo", "-H", "admin@vm", "-H", "root@vm"]);
        assert!(
            hosts[0]["error"].to_string().contains("needs sudo on the host") && hosts[1]["ok"] == true,
            "{hosts:?}"
        );
    });
}
