//! A hung disk under any path gives a finding that names it, and an exit, also inside `$(…)`.

use std::{fs::File, os::fd::AsRawFd, path::Path, thread, time::Duration};

use nix::mount::{MsFlags, mount};

use crate::support::{Disk, Machine, Ran, throwaway};

/// A FUSE mount that nobody serves: every call under it waits, until the file is closed.
fn dead_mount(point: &Path) -> File {
    std::fs::create_dir_all(point).unwrap();
    let device = File::options().read(true).write(true).open("/dev/fuse").unwrap();
    let options = format!("fd={},rootmode=40000,user_id=0,group_id=0", device.as_raw_fd());
    mount(Some("dead"), point, Some("fuse"), MsFlags::empty(), Some(options.as_str())).unwrap();
    device
}

fn names(m: &Machine, command: &str, path: &Path) {
    // A second descriptor of the pipe, as some callers pass, must not reach the worker either.
    let script = format!("report=$(preflight {command} --offline --format json 7>&1) && exit 9; printf %s \"$report\"");
    let ran = Ran::within(Duration::from_secs(40), m.command("/bin/sh").args(["-c", &script])).expect(0);
    let finding = &ran.findings("fs.latency")[0];
    assert_eq!(finding["status"], "fail", "{}", ran.stdout);
    assert!(finding["message"].as_str().unwrap().contains(path.to_str().unwrap()), "{finding}");
}

#[test]
#[ignore = "needs root"]
fn a_mount_that_answers_nothing() {
    throwaway(|| {
        thread::scope(|scope| {
            let cases = [
                ("check", "~"),
                ("apply", "~/.local"),
                ("rollback", "~/.local"),
                ("plan", "~/.codex"),
                ("apply", "~/data"),
                ("check", "../far"),
            ];
            for (command, point) in cases {
                scope.spawn(move || {
                    let mut m = Machine::new();
                    m.agent("codex", "0.177.4");
                    m.set(
                        "PREFLIGHT_PROFILE",
                        m.write("p.toml", "files.'~/data/a'.content = ''\nfiles.'~/b'.content = ''"),
                    );
                    m.set("PATH", format!("{0}/bin:{0}/work/../far", m.root().display()));
                    let point = m.path(point).components().collect::<std::path::PathBuf>();
                    let _device = dead_mount(&point);
                    names(&m, command, &point);
                });
            }
        });
    });
}

#[test]
#[ignore = "needs root"]
fn a_frozen_disk_that_no_kill_escapes() {
    throwaway(|| {
        thread::scope(|scope| {
            for (command, point) in [("check", "~"), ("apply", "~"), ("apply", "~/data")] {
                scope.spawn(move || {
                    let mut m = Machine::new();
                    m.set("PREFLIGHT_PROFILE", m.write("p.toml", "files.'~/data/a'.content = ''"));
                    let mut disk = Disk::mount(m.path(point).components().collect::<std::path::PathBuf>());
                    disk.freeze();
                    names(&m, command, disk.path());
                    disk.thaw();
                    m.declared(&["apply"]).expect(0);
                    assert_eq!(std::fs::read_dir(m.path("~/data")).unwrap().count(), 1);
                });
            }
        });
    });
}

#[test]
#[ignore = "needs root"]
fn an_apply_that_a_disk_cuts_short_does_not_say_that_it_changed_nothing() {
    throwaway(|| {
        thread::scope(|scope| {
            for format in ["text", "json", "junit", "github"] {
                scope.spawn(move || {
                    let mut m = Machine::new();
                    m.profile("files.'~/data/a'.content = ''");
                    let mut disk = Disk::mount(m.path("~/data"));
                    disk.freeze();
                    let ran = m.preflight(&["apply", "--only", "file", "--format", format]).expect(1);
                    assert!(ran.stdout.contains("may be partly changed") && !ran.stdout.contains("nothing"), "{ran:?}");
                    assert!(format != "json" || ran.json()["hosts"][0]["changed"].is_null());
                });
            }
        });
    });
}

#[test]
#[ignore = "needs root"]
fn init_names_a_frozen_folder_and_leaves_no_file_in_it() {
    throwaway(|| {
        let m = Machine::new();
        let mut disk = Disk::mount(m.root().join("work"));
        disk.freeze();
        names(&m, "init", disk.path());
        disk.thaw();
        m.preflight(&["init"]).expect(0);
        assert!(m.read("preflight.toml").contains("[run]"));
    });
}
