//! A real systemd, for a test inside `throwaway`.

use std::{
    fs,
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use super::{Machine, Ran, eventually};

/// Leaves the journal as the only unit that starts at boot, so that nothing sets up devices, mounts or the kernel.
const STRIP: &str = r#"
    rm -rf /etc/systemd/system/* /lib/systemd/system/*.wants /lib/systemd/system-generators /etc/fstab /var/log/journal
    mkdir -p /lib/systemd/system/sysinit.target.wants
    ln -s ../systemd-journald.service /lib/systemd/system/sysinit.target.wants/
    ln -s /dev/null /etc/systemd/system/systemd-journald-audit.socket
    printf '[Journal]\nReadKMsg=no\nAudit=no\nStorage=volatile\n' >/etc/systemd/journald.conf
    echo 0123456789abcdef0123456789abcdef >/etc/machine-id
"#;

/// As process 1 of new namespaces, whose root cgroup is the test's own: closes the kernel's settings, and starts systemd.
const BOOT: &str = r#"
    umount /run/cgroups
    for path in /proc/sys /proc/sysrq-trigger; do [ ! -e $path ] || mount --bind -o ro $path $path; done
    mount -t cgroup2 none /sys/fs/cgroup
    denied=-sys_time,-sys_module,-sys_boot,-sys_rawio,-mknod,-syslog,-audit_control,-audit_read,-mac_admin,-wake_alarm
    exec setpriv --bounding-set=$denied env -i container=other /lib/systemd/systemd --unit=multi-user.target
"#;

/// It shares the throwaway machine's files and network, and has its own processes, mounts and cgroups. Dropping it kills
/// it, with no shutdown.
pub struct Systemd {
    launcher: Child,
    cgroup: String,
    /// The start of a command line that runs the rest among its processes.
    enter: String,
}

fn sh(script: &str) -> Ran {
    Ran::of(Command::new("sh").args(["-ec", script]))
}

impl Systemd {
    /// Boots it, and has `machine` run preflight under it.
    pub fn boot(machine: &mut Machine) -> Self {
        machine.as_administrator(STRIP);
        // Mounted from a cgroup namespace, it shows only the test's own cgroup, and cannot change the hierarchy's options.
        sh("mkdir /run/cgroups; unshare --cgroup mount -t cgroup2 none /run/cgroups").expect(0);
        let cgroup = sh("mktemp -d /run/cgroups/preflight-test.XXXXXX").expect(0).stdout.trim().to_owned();
        let launch = r#"echo $$ >"$0/cgroup.procs"; exec unshare --cgroup --pid --mount-proc --kill-child sh -ec "$1""#;
        let launcher = Command::new("sh").args(["-ec", launch, &cgroup, BOOT]).stdin(Stdio::null()).spawn().unwrap();
        let children = format!("/proc/{0}/task/{0}/children", launcher.id());
        let mut systemd = Self { launcher, cgroup, enter: String::new() };
        assert!(eventually(Duration::from_secs(60), || Path::new("/run/systemd/private").exists()));
        let pid = fs::read_to_string(children).unwrap();
        systemd.enter = format!("/usr/bin/nsenter --target {} --mount --pid --cgroup", pid.trim());
        systemd.sh("systemctl start multi-user.target").expect(0);
        machine.through = Some(format!("exec {} --wdns=\"$PWD\" \"$@\"", systemd.enter));
        systemd
    }

    pub fn sh(&self, script: &str) -> Ran {
        Ran::of(Command::new("env").args(self.enter.split(' ')).args(["sh", "-ec", script]))
    }
}

impl Drop for Systemd {
    fn drop(&mut self) {
        let _ = self.launcher.kill();
        let _ = self.launcher.wait();
        let remove = format!("find {} -depth -type d -exec rmdir {{}} +", self.cgroup);
        eventually(Duration::from_secs(30), || sh(&remove).status == 0);
    }
}
