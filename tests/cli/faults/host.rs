use super::{fails, warns};
use crate::support::Machine;

fn directly(m: &mut Machine) {
    m.through = None;
}

/// Covers this test's view of the control groups with plain files. No real group is made or changed.
fn control_group(m: &Machine, files: &[(&str, &str)]) {
    let mounts = "unshare --cgroup mount -t cgroup2 -o ro none /sys/fs/cgroup; mount -t tmpfs none /sys/fs/cgroup";
    m.as_administrator(mounts);
    files.iter().for_each(|(name, content)| drop(m.write(format!("/sys/fs/cgroup/{name}"), content)));
}

/// Covers `/proc` with links to a second one, all but the list of a process's own control groups.
fn member_of(m: &Machine, group: &str) {
    m.as_administrator(&format!(
        "mount -t proc none /mnt; mount -t tmpfs none /proc; ln -s /mnt/* /proc; rm /proc/self; mkdir /proc/self
         ln -s /mnt/self/* /proc/self; rm /proc/self/cgroup; echo 0::{group} >/proc/self/cgroup"
    ));
}

/// Changes the limit of a new user namespace, and not the host's.
fn no_inotify(m: &mut Machine, kind: &str) {
    let limit = format!("echo 0 >/proc/sys/user/max_inotify_{kind}");
    m.through = Some(format!(r#"exec /usr/bin/unshare -Ur sh -c '{limit}; exec "$@"' - "$@""#));
}

faults! {
    no_git: "host.basics" => |m| {
        m.sh("mv ../bin/git ~").expect(0);
        warns().naming("git is not on").by_hand(|m| drop(m.sh("mv ~/git ../bin").expect(0)))
    };
    #[root] no_shell: "host.basics" => |m| {
        m.as_administrator("mv /bin/sh /bin/hidden");
        warns().naming("/bin/sh").by_hand(|m| m.as_administrator("mv /bin/hidden /bin/sh"))
    };
    #[root] no_shared_memory_and_no_terminals: "host.basics" => |m| {
        m.as_administrator("mount -t tmpfs -o ro none /dev/shm; mount -t tmpfs none /dev/pts; ! script -qc true /dev/null");
        warns().naming("/dev/shm").naming("/dev/ptmx").by_hand(|m| m.as_administrator("umount /dev/shm /dev/pts"))
    };
    #[root] devices_that_are_missing_or_plain_files: "host.basics" => |m| {
        m.as_administrator("mkdir /dev/away; mv /dev/{fd,urandom} /dev/away; touch /dev/urandom");
        warns().naming("/dev/fd").naming("/dev/urandom").by_hand(|m| m.as_administrator("mv /dev/away/* /dev"))
    };
    address_space_below_the_need: "host.memory" => |m| {
        m.through = Some("ulimit -v 1500000; exec \"$@\"".into());
        m.profile("checks.'host.memory'.task = '2GB'");
        fails().naming("2.2 GB").by_hand(|m| m.profile("checks.'host.memory'.task = '1MB'"))
    };
    #[root] limit_equal_to_the_need: "host.memory" => |m| {
        control_group(m, &[("memory.max", "300000000"), ("memory.current", "1000000")]);
        m.profile("checks.'host.memory' = { task = '300MB', headroom = 1 }");
        fails().naming("control group").by_hand(|m| drop(m.write("/sys/fs/cgroup/memory.max", "max")))
    };
    #[root] service_that_stops_at_the_first_kill: "host.memory" => |m| {
        member_of(m, "/user.slice/user-0.slice/user@0.service/app.slice/tmux.service");
        m.program("systemctl", "[ $1 = --user ] && echo stop");
        m.profile("checks.'host.memory' = { task = '1MB', headroom = 1 }");
        warns().naming("OOMPolicy").by_hand(|m| drop(m.program("systemctl", "echo continue")))
    };
    #[root] quota_of_one_core_in_sixteen: "host.cpu" => |m| {
        control_group(m, &[("cpu.max", "50000 100000")]);
        m.as_administrator("echo 0-15 >online; mount --bind online /sys/devices/system/cpu/online");
        m.env.remove("OMP_NUM_THREADS");
        warns().naming("0.5 of 16").then(|m| assert_eq!(m.sh(". ~/.profile; /usr/bin/nproc").stdout, "1\n"))
    };
    #[root] pinned_to_one_core: "host.cpu" => |m| {
        let core = "$(sed -n 's/^Cpus_allowed_list:.\\([0-9]*\\).*/\\1/p' /proc/self/status)";
        m.through = Some(format!("exec /usr/bin/taskset -c {core} \"$@\""));
        m.profile("checks.'host.cpu'.cores = 2");
        fails().naming("affinity").by_hand(|m| m.profile(""))
    };
    few_open_files: "host.limits" => |m| {
        m.through = Some("ulimit -Sn 256; exec \"$@\"".into());
        warns().naming("256").by_hand(directly)
    };
    #[root] hard_limit_below_what_swe_bench_sets: "host.limits" => |m| {
        m.as_administrator("chown -hR 54321 ..");
        m.through = Some("ulimit -n 1024; exec /usr/bin/setpriv --reuid=54321 \"$@\"".into());
        m.profile("imports = ['swe-bench']");
        fails().naming("4096").by_hand(|m| m.profile(""))
    };
    #[root] no_inotify_instances: "host.limits" => |m| {
        no_inotify(m, "instances");
        fails().naming("instances").by_hand(directly)
    };
    #[root] no_inotify_watches: "host.limits" => |m| {
        no_inotify(m, "watches");
        fails().naming("watches").by_hand(directly)
    };
    #[root] few_processes_for_the_user: "host.limits" => |m| {
        m.as_administrator("chown -hR 54321 ..");
        m.through = Some("exec /usr/bin/prlimit --nproc=24 /usr/bin/setpriv --reuid=54321 \"$@\"".into());
        fails().naming("ulimit -u").by_hand(directly)
    };
    #[root] few_processes_in_the_group: "host.limits" => |m| {
        control_group(m, &[("pids.max", "512"), ("pids.current", "505")]);
        fails().naming("pids.max").by_hand(|m| drop(m.write("/sys/fs/cgroup/pids.current", "9")))
    };
    #[root] harness_as_process_1: "host.reaper" => |m| {
        let harness = "/usr/bin/python3 -c 'import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))'";
        let container = "exec /usr/bin/unshare --pid --fork --mount-proc";
        m.through = Some(format!("{container} {harness} \"$@\""));
        warns().naming("python3").by_hand(move |m| m.through = Some(format!("{container} bash -c '\"$@\"; exit' - \"$@\"")))
    };
}

#[test]
#[ignore = "needs root"]
fn a_root_without_proc_is_named() {
    crate::support::throwaway(|| {
        let mut m = Machine::new();
        m.through =
            Some(r#"exec /usr/bin/unshare -m sh -c '/usr/bin/mount -t tmpfs none /proc; exec "$@"' - "$@""#.into());
        assert!(m.preflight(&[]).expect(2).stderr.contains("/proc is not mounted"));
    });
}
