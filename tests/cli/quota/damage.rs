//! The local store's files, spoilt in every way.

use std::fs::File;

use nix::{
    fcntl::{FcntlArg, fcntl},
    libc,
};

use super::*;
use crate::support::{Disk, throwaway};

const LOCK: &str = "~/.local/state/preflight/quota/q.lock";

/// A machine whose quota is spent for the next month, and the text of its state.
fn spent() -> (Machine, String) {
    let machine = machine("tokens = 1000\nwindow = '30d'");
    quota(&machine, "run q --tokens 1000 -- true").expect(0);
    let state = machine.read(STATE);
    (machine, state)
}

fn with(state: &str, pointer: &str, value: impl Into<Value>) -> Vec<u8> {
    let mut record: Value = serde_json::from_str(state).unwrap();
    *record.pointer_mut(pointer).unwrap() = value.into();
    record.to_string().into()
}

#[test]
fn unusable_state_is_set_aside_with_one_line() {
    let (machine, state) = spent();
    for (bytes, why) in [
        (state[..60].into(), "is truncated"),
        (Vec::new(), "is truncated"),
        (b"\xff\x00garbage".into(), "is unreadable"),
        (b"[".repeat(1 << 20), "is unreadable"),
        (with(&state, "/state/hold", -1), "is unreadable"),
        (with(&state, "/boot", "another"), "is from another boot"),
        (with(&state, "/state/stamp", u64::MAX), "is stamped in the future"),
    ] {
        let path = machine.write(STATE, &bytes);
        let stderr = quota(&machine, "run q --tokens 1000 --max-wait 0s -- true").expect(0).stderr;
        assert!(stderr.lines().count() == 1 && stderr.contains(why), "{stderr}");
        assert_eq!(std::fs::read(path.with_extension("damaged")).unwrap(), bytes);
        quota(&machine, "run q --tokens 1000 --max-wait 0s -- true").expect(124);
    }
}

#[test]
fn what_only_looks_writes_nothing() {
    let unused = machine("tokens = 1000");
    assert_eq!(available(&unused), 1000);
    assert!(!unused.path(STATE).parent().unwrap().exists());

    let (machine, state) = spent();
    for (bytes, free) in [(with(&state, "/schema", 1), 0), (state.clone().into(), 0), (state[..60].into(), 1000)] {
        let path = machine.write(STATE, &bytes);
        assert_eq!(available(&machine), free);
        checked(&machine);
        assert_eq!(std::fs::read(path).unwrap(), bytes);
    }
    assert!(quota(&machine, "status q").expect(0).stderr.contains("is truncated"));
}

#[test]
fn newer_state_is_refused_and_left_alone() {
    let (machine, _) = spent();
    machine.write(STATE, r#"{"schema": 99}"#);
    for (arguments, status) in [("run q -- true", 125), ("acquire q", 2), ("status q", 2), ("reset q", 2)] {
        assert!(quota(&machine, arguments).expect(status).stderr.contains("newer preflight"));
        assert_eq!(machine.read(STATE), r#"{"schema": 99}"#);
    }
}

#[test]
fn a_write_that_a_kill_cut_short_is_finished() {
    let (machine, state) = spent();
    for (file, spare) in [(&state[..60], &state[..]), (&state[..], &state[..60])] {
        machine.write(STATE, file);
        machine.write(LOCK, spare);
        assert_eq!(quota(&machine, "status q").expect(0).stderr, "");
        assert_eq!(available(&machine), 0);
        assert_eq!(quota(&machine, "hold q --retry-after 0").expect(0).stderr, "");
        assert_eq!((available(&machine), machine.read(LOCK).as_str()), (0, ""));
    }
}

#[test]
fn a_changed_budget_takes_effect_at_once() {
    let (mut machine, _) = spent();
    machine.profile("[quota.q]\ntokens = 5000\nwindow = '30d'");
    assert_eq!(available(&machine), 4000);
    machine.profile("[quota.q]\ntokens = 1\nwindow = '100ms'");
    quota(&machine, "run q --tokens 1 --max-wait 5s -- true").expect(0);
}

#[test]
fn a_lock_that_is_never_let_go_is_named_and_can_be_reset() {
    let (machine, _) = spent();
    // What a process stopped in the middle of an operation holds.
    let file = File::options().write(true).open(machine.path(LOCK)).unwrap();
    let mutex = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 4242 + 1, l_pid: 0 };
    fcntl(&file, FcntlArg::F_OFD_SETLK(&mutex)).unwrap();
    let mut waiter = Job::start(&machine, "exec preflight quota run q --tokens 0 -- true 2>stderr");
    assert!(quota(&machine, "status q").expect(2).stderr.contains("kill -CONT 4242"));
    quota(&machine, "reset q").expect(0);
    assert_eq!(waiter.finish(), Some(0));
    assert!(machine.read("stderr").contains("pid 4242"));
    assert_eq!(available(&machine), 1000);
}

#[test]
fn a_process_that_is_stopped_with_the_lock_is_named() {
    let (machine, state) = spent();
    // A state this long takes a while to parse, which is time enough to stop its reader.
    machine.write(STATE, " ".repeat(60 << 20) + &state);
    let mut stopped = Job::start(&machine, "exec preflight quota status q");
    let lock = File::open(machine.path(LOCK)).unwrap();
    let mut mutex = libc::flock { l_type: libc::F_UNLCK as _, l_whence: 0, l_start: 0, l_len: 1, l_pid: 0 };
    while mutex.l_type == libc::F_UNLCK as i16 {
        assert!(stopped.0.try_wait().unwrap().is_none());
        mutex.l_type = libc::F_WRLCK as _;
        fcntl(&lock, FcntlArg::F_OFD_GETLK(&mut mutex)).unwrap();
    }
    stopped.signal_group(Signal::SIGSTOP);
    let stderr = quota(&machine, "run q --max-wait 0s -- true").expect(124).stderr;
    assert!(stderr.contains(&format!("pid {} ", stopped.supervisor())), "{stderr}");
    assert_eq!(checked(&machine), "fail");
    stopped.signal_group(Signal::SIGCONT);
    assert_eq!(stopped.finish(), Some(0));
    assert_eq!(checked(&machine), "pass");
}

#[test]
fn no_umask_opens_the_state_to_others() {
    use std::os::unix::fs::MetadataExt;
    let machine = machine("concurrency = 1");
    machine
        .sh(&format!("umask 000; preflight quota reset q; echo x >{STATE}; preflight quota run q -- true"))
        .expect(0);
    let state = machine.path(STATE);
    let folders = state.ancestors().take_while(|path| *path != machine.path("~")).map(Into::into);
    for path in folders.chain([machine.path(LOCK), state.with_extension("damaged")]) {
        assert_eq!(path.metadata().unwrap().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_hung_disk_holds_no_command_beyond_its_deadline() {
    throwaway(|| {
        let machine = machine("concurrency = 1\nmax_wait = '1s'");
        let mut disk = Disk::mount(machine.path("~/.local"));
        quota(&machine, "reset q").expect(0);
        for (arguments, status) in [("run q -- touch ran", 125), ("acquire q", 2), ("hold q --retry-after 0", 2)] {
            disk.freeze();
            let stderr = quota(&machine, arguments).expect(status).stderr;
            assert!(stderr.contains("q.json does not answer"), "{stderr}");
            disk.thaw();
            // The write that admitted the call has gone through by now, though nobody has that lease.
            quota(&machine, "run q --max-wait 20s -- true").expect(0);
        }
        assert!(!machine.path("ran").exists());

        disk.freeze();
        quota(&machine, "status q").expect(0);
        let mut waiter = Job::start(&machine, "exec preflight quota run q --max-wait 2m -- true 2>stderr");
        assert!(eventually(SOON, || machine.path("stderr").exists() && machine.read("stderr").contains("waiting")));
        disk.thaw();
        assert_eq!(waiter.finish(), Some(0));
    });
}

#[test]
#[ignore = "needs root"]
fn root_follows_no_link_that_another_user_left_in_the_folder() {
    throwaway(|| {
        for (name, content) in [(STATE, Some("root's")), (LOCK, Some("root's")), (STATE, None), (LOCK, None)] {
            let machine = machine("concurrency = 1");
            quota(&machine, "reset q").expect(0);
            let (link, target) = (machine.path(name), machine.path("precious"));
            if let Some(content) = content {
                machine.write(&target, content);
            }
            std::fs::remove_file(&link).unwrap();
            std::os::unix::fs::symlink(&target, &link).unwrap();
            for path in [link.as_path(), link.parent().unwrap()] {
                std::os::unix::fs::lchown(path, Some(4321), Some(4321)).unwrap();
            }
            quota(&machine, "run q -- true").expect(125);
            assert_eq!(std::fs::read_to_string(&target).ok().as_deref(), content, "{name}");
        }
    });
}
