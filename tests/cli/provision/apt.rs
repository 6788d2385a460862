//! The real apt and dpkg, with a mirror on disk.

use std::{fs, path::Path, process::Stdio, time::Duration};

use super::fixtures::{Mirror, dpkg_status, hold_dpkg_lock};
use crate::support::{Machine, Ran, binary, eventually, throwaway};

#[test]
fn names_that_apt_would_act_on_are_refused() {
    let mut machine = Machine::new();
    dpkg_status(&mut machine, &[]);
    for name in ["jq-", "-oDPkg::Pre-Invoke::=id", "jq=1.6", "$(id)"] {
        machine.profile(&format!("\npackages.apt = ['{name}']"));
        assert!(machine.provision("apply").expect(2).stderr.contains("profile.toml:2"), "{name}");
    }
}

#[test]
#[ignore = "needs root"]
fn one_transaction_asks_nothing_removes_nothing_and_outlives_a_rollback() {
    throwaway(|| {
        let mut machine = Machine::new();
        Mirror::new(&mut machine).publish(&[
            ("pf-a", "1", "Depends: pf-lib\nRecommends: pf-extra"),
            ("pf-b", "1", "Provides: pf-virtual"),
            ("pf-lib", "1", ""),
            ("pf-extra", "1", ""),
            ("pf-rival", "1", "Conflicts: pf-a"),
            ("pf-needy", "1", "Depends: pf-absent"),
        ]);
        // dpkg would ask about the first, and debconf goes by the second.
        fs::write("/etc/pf-a.conf", "mine\n").unwrap();
        fs::write("/srv/postinst", "test $DEBIAN_FRONTEND = noninteractive || exit 1").unwrap();
        machine.profile("packages.apt = ['pf-a', 'pf-virtual']");
        assert_eq!(machine.provision("apply --offline").expect(1).changed(), 0);
        assert_eq!(machine.provision("apply").expect(0).changed(), 1);
        machine.sh("pf-lib; pf-b; test ! -e /usr/bin/pf-extra; grep mine /etc/pf-a.conf").expect(0);

        for (name, cause) in [("pf-rival", "removed"), ("pf-needy", "pf-absent"), ("pf-.", "Unable to locate")] {
            machine.profile(&format!("packages.apt = ['{name}']"));
            machine.provision("apply").expect(1).has("package", "fail", cause);
        }
        assert!(machine.preflight(&["rollback", "0"]).expect(0).stdout.contains("Not undone: install pf-a and"));
        machine.sh("pf-a").expect(0);
    });
}

#[test]
#[ignore = "needs root"]
fn it_waits_for_the_lock_and_for_cloud_init_but_not_for_its_own_parent() {
    throwaway(|| {
        let mut machine = Machine::new();
        Mirror::new(&mut machine).publish(&[("pf-a", "1", ""), ("pf-b", "1", "")]);
        let lock = hold_dpkg_lock(Path::new("/var/lib/dpkg"));
        machine.profile("packages.apt = ['pf-a']\nchecks.'apt.ready'.wait = '1s'");
        machine.provision("apply").expect(1).has("package", "fail", "lock-frontend");
        drop(lock);
        machine.write("/run/cloud-init/status.json", "{}");
        machine.provision("apply").expect(1).has("package", "fail", "cloud-init");
        machine.program("cloud-init", "preflight apply --only package; exit");
        machine.sh("cloud-init; pf-a").expect(0);

        machine.profile("packages.apt = ['pf-b']");
        let lock = hold_dpkg_lock(Path::new("/var/lib/dpkg"));
        let shown = machine.path("~/progress");
        let mut command = machine.command(binary());
        command.args(["apply", "--only", "package"]).stdout(Stdio::null()).stderr(fs::File::create(&shown).unwrap());
        let mut apply = command.spawn().unwrap();
        let waits_for = |cause| eventually(Duration::from_secs(60), || machine.read(&shown).contains(cause));
        assert!(waits_for("since cloud-init"), "{}", machine.read(&shown));
        machine.write("/run/cloud-init/result.json", "{}");
        assert!(waits_for("holds /var/lib/dpkg"), "{}", machine.read(&shown));
        drop(lock);
        assert!(eventually(Duration::from_secs(120), || apply.try_wait().unwrap().is_some()));
        assert!(apply.wait().unwrap().success(), "{}", machine.read(&shown));
        machine.sh("pf-b").expect(0);
    });
}

#[test]
#[ignore = "needs root"]
fn an_apply_that_is_killed_inside_dpkg_is_finished_by_the_next() {
    throwaway(|| {
        let mut machine = Machine::new();
        Mirror::new(&mut machine).publish(&[("pf-a", "1", "Depends: pf-lib"), ("pf-lib", "1", "")]);
        machine.profile("packages.apt = ['pf-a']");
        fs::write("/srv/postinst", "mv /srv/postinst /srv/reached; sleep 600").unwrap();
        let mut command = machine.command(binary());
        let mut apply = command.args(["apply", "--only", "package"]).stdout(Stdio::null()).spawn().unwrap();
        assert!(eventually(Duration::from_secs(100), || Path::new("/srv/reached").exists()));
        apply.kill().and_then(|()| apply.wait()).unwrap();
        assert!(eventually(Duration::from_secs(30), || machine.provision("check").status_of("apt.ready") == "fail"));
        assert!(Ran::of(machine.command("apt-get").args(["install", "pf-a"])).stderr.contains("interrupted"));
        machine.provision("apply").expect(0);
        assert_eq!(machine.sh("dpkg --audit; pf-a").expect(0).stdout, "1\n");
    });
}

#[test]
#[ignore = "needs root"]
fn a_slow_install_is_logged_by_package_and_its_scripts_keep_their_output() {
    throwaway(|| {
        let mut machine = Machine::new();
        Mirror::new(&mut machine).publish(&[("pf-a", "1", "Depends: pf-lib"), ("pf-lib", "1", "")]);
        let script = "test -p /dev/stdout || exit 1; test $DPKG_MAINTSCRIPT_PACKAGE = pf-lib || sleep 5";
        fs::write("/srv/postinst", script).unwrap();
        machine.profile("packages.apt = ['pf-a']");
        let log = machine.provision("apply").expect(0).stderr;
        assert!(log.contains("preflight: apt is setting up pf-a, 2 of 2 packages"), "{log}");
    });
}
