//! The throwaway copy that `rehearse` and `converge` work in.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener},
    },
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use serde_json::{Value, json};

use crate::support::{Ran, binary, eventually, process::Process, throwaway};

const AS_ROOT: &str = "export HOME=/root; exec";
const AS_USER: &str = "export HOME=/home/guest; exec setpriv --reuid guest --regid guest --clear-groups";

fn sh(script: &str) {
    Ran::of(Command::new("sh").args(["-ec", script])).expect(0);
}

/// preflight, behind the shell words `launcher`. It is a copy, which every user can run.
fn preflight(launcher: &str) -> Command {
    fs::copy(binary(), "/usr/local/bin/preflight").unwrap();
    let mut command = Command::new("/bin/sh");
    command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").current_dir("/");
    command.args(["-c", &format!("{launcher} /usr/local/bin/preflight \"$@\""), "-"]);
    command
}

/// The lines that the script prints in a sandbox, or the error with which the sandbox was refused.
fn output_of(launcher: &str, spec: Value, script: &str) -> Result<Vec<String>, Value> {
    let mut command = preflight(launcher);
    command.args(["sandbox", "--", "timeout", "60", "sh", "-ec", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    writeln!(child.stdin.take().unwrap(), "{spec}").unwrap();
    let mut lines: Vec<_> = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap).collect();
    let status = child.wait().unwrap();
    serde_json::from_str::<Result<(), Value>>(&lines.remove(0)).unwrap()?;
    assert!(status.success(), "{lines:?}");
    Ok(lines)
}

/// What the script writes in a sandbox. `converge` lists that, if the script is a fix that acts in the second apply.
fn writes_of(launcher: &str, flags: &[&str], script: &str) -> Vec<String> {
    let fix = format!("set -e; if mkdir /dev/shm/first; then exit; fi; {script}");
    fs::write("/srv/writes.toml", format!("commands.script = {{ check = 'false', fix = {} }}", json!(fix))).unwrap();
    let words = ["converge", "-p", "/srv/writes.toml", "--only", "command", "--format", "json"];
    let ran = Ran::of(preflight(launcher).args(words).args(flags)).expect(1);
    let describe = |finding: &Value| {
        let verb = finding["message"].as_str().unwrap().split(' ').nth(3).unwrap();
        format!("{verb} {}", finding["subject"].as_str().unwrap())
    };
    ran.findings("converge.again").iter().map(describe).collect()
}

#[test]
#[ignore = "needs root"]
fn writes_on_every_mount_are_listed_and_vanish() {
    throwaway(|| {
        sh("mkdir '/home/a, b:c' /opt/old /opt/closed; mount -t tmpfs none '/home/a, b:c'; touch /opt/old/x /opt/point
            for f in /opt/same /opt/edited /opt/gone /root/bound; do echo old >$f; done; mount --bind /root/bound /opt/point");
        let script = "echo old >/opt/same; echo new >/opt/edited; rm /opt/gone; touch '/home/a, b:c/new'
                      chmod 700 /opt/closed; rm -r /opt/old; mkdir /opt/old
                      grep -qx old /opt/point; echo new >/opt/point; (setsid sleep 987 &)";
        assert_eq!(
            writes_of(AS_ROOT, &[], script),
            [
                "created /home/a, b:c/new",
                "wrote /opt/closed",
                "wrote /opt/edited",
                "removed /opt/gone",
                "removed /opt/old/x",
                "wrote /opt/point",
                "wrote /opt/same",
            ]
        );
        sh("test ! -e '/home/a, b:c/new'; test -e /opt/gone; grep -q old /opt/edited; grep -q old /root/bound");
        assert!(eventually(Duration::from_secs(10), || Process::all().all(|process| process.name != "sleep")));
    });
}

#[test]
#[ignore = "needs root"]
fn a_user_keeps_their_uid_and_their_rights() {
    throwaway(|| {
        sh("echo real >/etc/managed; useradd --create-home guest");
        let script = "id -un; cat /etc/managed; touch ~/a /tmp/b /var/tmp/c
                      for f in /etc/d /d /usr/bin/d; do if touch $f; then exit 1; fi; done";
        let spec = json!({"overrides": {"/etc/managed": "overridden\n"}});
        assert_eq!(output_of(AS_USER, spec, script).unwrap(), ["guest", "overridden"]);
        assert_eq!(writes_of(AS_USER, &[], script), ["created /home/guest/a", "created /tmp/b", "created /var/tmp/c"]);
        assert!(!Path::new("/home/guest/a").exists());
        assert_eq!(fs::read_to_string("/etc/managed").unwrap(), "real\n");
    });
}

#[test]
#[ignore = "needs root and python3"]
fn sockets_are_hidden_and_the_network_is_kept_only_on_request() {
    throwaway(|| {
        let _by_path = UnixListener::bind("/run/service.sock").unwrap();
        let _by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name("service").unwrap()).unwrap();
        let by_port = TcpListener::bind("127.0.0.1:0").unwrap();
        let script = format!(
            "python3 -Bc 'from socket import *\nfor kind, to in (AF_UNIX, \"/run/service.sock\"), (AF_UNIX, \"\\0service\"), (AF_INET, (\"127.0.0.1\", {})):\n print(socket(kind).connect_ex(to) == 0)'",
            by_port.local_addr().unwrap().port()
        );
        let reached = |network| output_of(AS_ROOT, json!({"network": network}), &script).unwrap();
        assert_eq!(reached("Loopback"), ["False", "False", "False"]);
        let kept = reached("Host");
        assert_eq!([&kept[0], &kept[2]], ["False", "True"]);
        eprintln!("a socket without a path, which Landlock hides from Linux 6.12 on, was reached: {}", kept[1]);
    });
}

#[test]
#[ignore = "needs root"]
fn an_image_takes_the_place_of_the_machine() {
    throwaway(|| {
        sh("mkdir -p /tmp/image/etc /tmp/image/usr /tmp/image/root /tmp/image/tmp; echo image >/tmp/image/etc/which");
        sh("mount --bind /usr /tmp/image/usr; cp -P /bin /lib /tmp/image; [ ! -e /lib64 ] || cp -P /lib64 /tmp/image");
        let script = "grep -qx image /etc/which; touch /etc/new";
        assert_eq!(writes_of(AS_ROOT, &["--image", "/tmp/image"], script), ["created /etc/new"]);
        let error = output_of(AS_ROOT, json!({"image": "/tmp/image/etc"}), "").unwrap_err();
        assert!(error["message"].as_str().unwrap().contains("not a root file system"));
    });
}

#[test]
#[ignore = "needs root"]
fn without_namespaces_it_refuses_and_says_why() {
    throwaway(|| {
        // The limit belongs to a user namespace, so this one's own can be lowered without touching the machine's.
        let launcher = "exec unshare -Ur sh -ec 'echo 0 >/proc/sys/user/max_user_namespaces
                        exec setpriv --bounding-set -sys_admin \"$@\"' -";
        let error = output_of(launcher, json!({}), "").unwrap_err();
        assert!(error["hint"].as_str().unwrap().contains("max_user_namespaces is 0"));
    });
}
