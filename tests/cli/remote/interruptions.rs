//! Runs that are cut short, at either end or in between.

use std::{
    fs,
    path::Path,
    process::Stdio,
    sync::{Arc, Mutex},
    time::Duration,
};

use nix::sys::signal::Signal;

use super::{
    Lab, account,
    link::{Link, route},
    note, read, sh,
};
use crate::support::{
    Disk, eventually,
    process::{Process, signal},
    throwaway,
};

const LONG: Duration = Duration::from_secs(60);

/// Its fix hangs for root, until `/tmp/go` exists.
const PROFILE: &str = r#"
    files."~/note".content = "ready"
    commands.slow.check = "test -e ~/fixed"
    commands.slow.fix = "test $(id -u) != 0 || test -e /tmp/go || { touch /tmp/begun; sleep 600; }; touch ~/fixed"
"#;

fn has_begun() -> bool {
    Path::new("/tmp/begun").exists()
}

/// No ssh here, and no worker or command of its there.
#[track_caller]
fn assert_nothing_is_left() {
    let left = || -> Vec<_> {
        let lines = Process::all().filter_map(|process| process.command_line());
        lines
            .filter(|line| {
                ["ssh\0", "\0bridge\0", "\0worker\0", "sleep\0", "sed\0"].iter().any(|word| line.contains(word))
            })
            .collect()
    };
    assert!(eventually(LONG, || left().is_empty()), "{:?}", left());
}

#[test]
#[ignore = "needs root and sshd"]
fn after_a_cut_link_a_rerun_completes_the_apply() {
    throwaway(|| {
        let mut lab = Lab::new();
        lab.here.profile(PROFILE);
        let fault = Arc::new(Mutex::new((|_| Link::Up) as fn(usize) -> Link));
        let present = fault.clone();
        route(&lab, move |passed| present.lock().unwrap()(passed));
        let apply = ["apply", "-H", "far", "--host-timeout", "6s"];

        *fault.lock().unwrap() = |passed| if passed > 1 << 20 { Link::Closed } else { Link::Up };
        assert!(lab.error(&apply).contains("the connection was lost"));
        assert!(eventually(LONG, || sh("find /root -type f").is_empty()));

        *fault.lock().unwrap() = |_| if has_begun() { Link::Closed } else { Link::Up };
        assert!(lab.error(&apply).contains("the connection was lost"));
        assert_nothing_is_left();

        fs::remove_file("/tmp/begun").unwrap();
        *fault.lock().unwrap() = |_| if has_begun() { Link::Dead } else { Link::Up };
        let said = lab.run(&apply).expect(2).stdout;
        assert!(said.contains("said nothing for 6s") && said.contains("may be partly changed"), "{said}");
        assert!(!said.contains("Changed nothing"), "{said}");
        assert_nothing_is_left();

        fs::write("/tmp/go", "").unwrap();
        *fault.lock().unwrap() = |_| Link::Up;
        lab.run(&apply).expect(0);
        assert!(note("/root") == "ready" && Path::new("/root/fixed").exists());
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn a_fix_may_outlast_the_timeout_and_shows_as_progress() {
    throwaway(|| {
        let mut lab = Lab::new();
        lab.here.profile("commands.slow = { check = 'test -e ~/fixed', fix = 'sleep 9; touch ~/fixed' }");
        let ran = lab.run(&["apply", "-H", "vm", "--host-timeout", "6s"]).expect(0);
        assert!(ran.stderr.contains("preflight: vm: "), "{ran:?}");
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn a_signal_leaves_no_ssh_here_and_no_worker_there() {
    throwaway(|| {
        let mut lab = Lab::new();
        lab.here.profile(PROFILE);
        account("quick", "sh");
        // One host is done, one is at work, one is still being reached through a proxy, and one awaits its turn.
        // After a kill, a proxy has only the end of its input to go by.
        lab.configure("Host deaf\nProxyCommand sleep 600\nHost mute\nProxyCommand sed -n ''");
        for (ending, far) in [(Signal::SIGINT, "deaf"), (Signal::SIGTERM, "deaf"), (Signal::SIGKILL, "mute")] {
            let apply =
                format!("apply --format json --parallel 2 --host-timeout 5m -H {far} -H quick@vm -H vm -H later");
            let child = lab.command(&apply.split(' ').collect::<Vec<_>>()).stdout(Stdio::piped()).spawn().unwrap();
            assert!(eventually(LONG, has_begun));
            fs::remove_file("/tmp/begun").unwrap();
            signal(child.id() as i32, ending);
            let output = child.wait_with_output().unwrap();
            assert_nothing_is_left();
            if ending != Signal::SIGKILL {
                let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
                assert_eq!([0, 1, 2, 3].map(|place| report["hosts"][place]["ok"] == true), [false, true, false, false]);
                // Only the host that was at work may have changed in ways that nobody has heard of.
                let unknown = [0, 1, 2, 3].map(|place| report["hosts"][place]["changed"].is_null());
                assert_eq!(unknown, [false, false, true, false]);
                assert_eq!(output.status.code(), Some(2));
                assert_eq!(fs::read_dir(&lab.here.env["TMPDIR"]).unwrap().count(), 0);
            }
        }
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn a_hung_disk_on_the_host_is_a_finding_and_holds_no_session() {
    throwaway(|| {
        let (mut lab, mut disk) = (Lab::new(), Disk::mount("/srv/disk"));
        lab.here.profile("files.'/srv/disk/note'.content = 'ready'\nchecks.'fs.latency'.hung = '1s'");
        disk.freeze();
        assert_eq!(lab.hosts(1, &["apply", "-H", "vm"])[0]["findings"][0]["id"], "fs.latency");
        let sessions = || {
            let lines = Process::all().filter_map(|process| process.command_line());
            lines.filter(|line| line.starts_with("sshd: root") || line.contains("\0bridge\0")).count()
        };
        assert!(eventually(LONG, || sessions() == 0));
        disk.thaw();
        lab.run(&["apply", "-H", "vm"]).expect(0);
        assert_eq!(read("/srv/disk/note"), "ready");
    });
}
