//! The throwaway copy that `rehearse` and `converge` work in.

use std::{
    fs,
    net::TcpListener,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener},
    },
    path::Path,
    process::Command,
    time::Duration,
};

use preflight::{
    Result,
    host::{
        Actor, Env,
        command::{Ending, Reply},
        enclosure::{Enclosure, Network},
        process::Process,
    },
};

use crate::support::{Ran, binary, eventually, throwaway};

fn sh(script: &str) {
    Ran::of(Command::new("sh").args(["-ec", script])).expect(0);
}

/// The script's output, then a line for each path that it wrote.
fn enclosed(enclosure: Enclosure, home: &str, script: &str) -> Result<Vec<String>> {
    let arguments = ["rehearse", "writes", &format!("set -e; {script}")].map(String::from).into();
    let env = Env::default().with("HOME", home).with("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    let mut child = Enclosure { arguments, ..enclosure }.start_with(&binary(), &env, Duration::from_secs(60))?;
    let mut lines = Vec::new();
    loop {
        match child.reply() {
            Reply::Line(line) => lines.extend(Some(String::from_utf8(line).unwrap()).filter(|line| !line.is_empty())),
            Reply::Ended(Ending::Exited(0)) => return Ok(lines),
            _ => panic!("{lines:?} {}", String::from_utf8_lossy(child.stderr())),
        }
    }
}

fn as_new_user<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    sh("useradd --create-home enclosed");
    Actor::named("enclosed").unwrap().act(work)
}

#[test]
#[ignore = "needs root"]
fn writes_on_every_mount_are_listed_and_vanish() {
    throwaway(|| {
        sh("mkdir '/home/a, b:c' /opt/old; mount -t tmpfs none '/home/a, b:c'; touch /opt/old/x /opt/point
            for f in /opt/same /opt/edited /opt/gone /root/bound; do echo old >$f; done; mount --bind /root/bound /opt/point");
        let script = "echo old >/opt/same; echo new >/opt/edited; rm /opt/gone; touch '/home/a, b:c/new'
                      rm -r /opt/old; mkdir /opt/old; cat /opt/point; echo new >/opt/point; (setsid sleep 987 &)";
        assert_eq!(
            enclosed(Enclosure::default(), "/root", script).unwrap(),
            [
                "old",
                "Some(Added) /home/a, b:c/new",
                "Some(Changed) /opt/edited",
                "Some(Removed) /opt/gone",
                "Some(Removed) /opt/old/x",
                "Some(Changed) /opt/point",
                "None /opt/same",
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
        sh("echo real >/etc/managed");
        let covered = [("/etc/managed".into(), "covered\n".into())].into();
        let script = "id -un; cat /etc/managed; touch ~/a /tmp/b /var/tmp/c
                      for f in /etc/d /d /usr/bin/d; do if touch $f; then exit 1; fi; done";
        let lines = as_new_user(|| enclosed(Enclosure { covered, ..Enclosure::default() }, "/home/enclosed", script));
        assert_eq!(
            lines.unwrap(),
            ["enclosed", "covered", "Some(Added) /home/enclosed/a", "Some(Added) /tmp/b", "Some(Added) /var/tmp/c"]
        );
        assert!(!Path::new("/home/enclosed/a").exists());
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
        let reached = |network| enclosed(Enclosure { network, ..Enclosure::default() }, "/root", &script).unwrap();
        assert_eq!(reached(Network::Loopback), ["False", "False", "False"]);
        let kept = reached(Network::Kept);
        assert_eq!([&kept[0], &kept[2]], ["False", "True"]);
        eprintln!("a socket without a path, which Landlock hides from Linux 6.12 on, was reached: {}", kept[1]);
    });
}

#[test]
#[ignore = "needs root"]
fn an_image_takes_the_place_of_the_machine() {
    throwaway(|| {
        sh("mkdir -p /tmp/image/etc /tmp/image/usr; echo image >/tmp/image/etc/which");
        let image = |path: &str| Enclosure { image: Some(path.into()), ..Enclosure::default() };
        sh("mount --bind /usr /tmp/image/usr; cp -P /bin /lib /tmp/image; [ ! -e /lib64 ] || cp -P /lib64 /tmp/image");
        let lines = enclosed(image("/tmp/image"), "/", "cat /etc/which; touch /etc/new").unwrap();
        assert_eq!(lines, ["image", "Some(Added) /etc/new"]);
        assert!(enclosed(image("/tmp/image/etc"), "/", "").unwrap_err().message.contains("not a root file system"));
    });
}

#[test]
#[ignore = "needs root"]
fn without_namespaces_it_refuses_and_says_why() {
    throwaway(|| {
        // The limit belongs to a user namespace, so this one's own can be lowered without touching the machine's.
        let wrapper = format!(
            "#!/bin/sh\nexec unshare -Ur sh -c 'echo 0 >/proc/sys/user/max_user_namespaces
             exec setpriv --bounding-set -sys_admin \"$@\"' - '{}' \"$@\"",
            binary().display()
        );
        fs::write("/tmp/wrapper", wrapper).unwrap();
        sh("chmod +x /tmp/wrapper");
        let env = Env::default().with("PATH", "/usr/bin:/bin");
        let started = Enclosure::default().start_with(Path::new("/tmp/wrapper"), &env, Duration::from_secs(60));
        assert!(started.err().unwrap().hint.unwrap().contains("max_user_namespaces is 0"));
    });
}
