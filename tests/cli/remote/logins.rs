//! Awkward hosts that work all the same.

use std::{fs, path::Path};

use super::{Lab, account, note, sh};
use crate::support::{Disk, Sshd, binary, throwaway};

#[test]
#[ignore = "needs root, sshd, fish, tcsh and zsh"]
fn any_login_shell_will_do_however_chatty() {
    throwaway(|| {
        let lab = Lab::with_gzip(Sshd::start());
        sh("printf '%s\n' 'Defaults !fqdn' 'ALL ALL=NOPASSWD:ALL' >/etc/sudoers");
        let chatter = "echo '{\"json\": true}'; seq 100000; sh -c 'seq 100000 >&2'; printf 'no line end \\377'\n";
        let shells =
            [("bash", ".bashrc"), ("zsh", ".zshenv"), ("tcsh", ".cshrc"), ("fish", ".config/fish/config.fish")];
        for (shell, file) in shells {
            let home = account(&format!("on-{shell}"), shell);
            lab.here.write(home.join(file), chatter);
            sh(&format!("chown -R on-{shell} {}", home.display()));
        }
        lab.here.write("hosts", shells.map(|(shell, _)| format!("on-{shell}@vm\n")).concat());
        lab.run(&["apply", "--hosts", "hosts"]).expect(0);
        assert_eq!(shells.map(|(shell, _)| note(&format!("/home/on-{shell}"))), ["ready"; 4]);
        lab.run(&["apply", "--hosts", "hosts", "--sudo"]).expect(0);
        assert_eq!(note("/root"), "ready");
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn long_homes_and_an_opinionated_configuration_are_no_obstacle() {
    throwaway(|| {
        let mut lab = Lab::new();
        let long = format!("/home/{}/it's a $HOME", "long".repeat(40));
        fs::create_dir_all(&long).unwrap();
        sh(&format!("useradd -p '*' -d {0} far; chown far {0}", shlex::try_quote(&long).unwrap()));
        for name in ["HOME", "TMPDIR", "XDG_RUNTIME_DIR", "XDG_STATE_HOME"] {
            lab.here.set(name, &long);
        }
        let config = lab.sshd.file("ssh_config");
        lab.configure(&format!(
            "Host inner\nProxyCommand ssh -F {} -W %h:%p vm\nRequestTTY force\nRemoteCommand exit 3\nLogLevel DEBUG\n\
             ControlMaster auto\nControlPath /tmp/theirs\nControlPersist 1h",
            config.display()
        ));
        lab.run(&["apply", "-H", "far@inner"]).expect(0);
        assert!(note(&long) == "ready" && !Path::new("/tmp/theirs").exists());
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn the_binary_is_kept_wherever_it_can_run() {
    throwaway(|| {
        let lab = Lab::new();
        let copies = |place: &str| sh(&format!("find {place} -type f -path '*preflight*/bin/*' | wc -l"));
        sh("mount -o remount,noexec /tmp; mount -o remount,noexec /home");
        lab.run(&["apply", "-H", "vm"]).expect(0);
        assert_eq!(copies("/root"), "1\n");

        account("ann", "sh");
        lab.run(&["apply", "-H", "ann@vm"]).expect(0);
        assert_eq!([copies("/home/ann"), copies("/var/tmp/.preflight-ann")], ["0\n", "1\n"]);

        // A folder that is somebody else's is passed over, as is a full disk.
        let disk = Disk::mount(account("bob", "sh"));
        sh("chown bob /home/bob; mkdir -m 777 /var/tmp/.preflight-bob");
        disk.fill();
        lab.run(&["-H", "bob@vm"]).expect(1);
        assert_eq!([copies("/var/tmp/.preflight-bob"), copies("/dev/shm")], ["0\n", "1\n"]);

        sh("mount -o remount,noexec /dev/shm");
        assert!(lab.error(&["-H", "bob@vm"]).contains("no folder where preflight can be kept"));
    });
}

#[test]
#[ignore = "needs root, sshd and busybox"]
fn a_host_needs_only_a_posix_shell_and_its_utilities() {
    throwaway(|| {
        // There is no sha256sum, and there are only those libraries that these programs need.
        sh(&format!(
            "mkdir /run/jail; cd /run/jail; mkdir bin dev etc proc root; cp /usr/bin/busybox /usr/bin/cksum bin
             for name in sh cat chmod ls mkdir mv rm sed uname; do ln -s busybox bin/$name; done
             for program in bin/busybox bin/cksum {}; do ldd $program || true; done |
               grep -o '/[^ ]*' | sort -u | xargs cp --parents -t .
             sed -i '/^root:/s,[^:]*$,/bin/sh,' /etc/passwd
             cp /etc/passwd etc; mount -t proc none proc; mount --rbind /dev dev",
            binary().display()
        ));
        let lab = Lab::with(Sshd::with("ChrootDirectory /run/jail"));
        lab.run(&["apply", "-H", "vm"]).expect(0);
        assert_eq!(note("/run/jail/root"), "ready");
    });
}
