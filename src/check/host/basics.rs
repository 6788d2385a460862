//! A container or a chroot lacks the programs and devices that ordinary work takes for granted.

use std::{os::unix::fs::FileTypeExt, path::Path};

use crate::{
    Result,
    check::{CheckId, Context, Finding, Probe, fs::unnamed_file},
    host::{
        fs::{self, OFlags},
        watch,
    },
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let programs = Probe::new("programs", || Ok(programs(cx))).explained_by(CheckId::PROGRAM, "git");
    Ok(vec![programs.explained_by(CheckId::PACKAGE, "git"), Probe::new("/dev", || Ok(devices(cx)))])
}

fn programs(cx: &Context) -> Finding {
    let has = |name: &str| cx.launch.env.which(name, Path::new("/")).is_some();
    let mut problems = Vec::new();
    if !has("/bin/sh") {
        problems.push("An agent could run no command: there is no /bin/sh.");
    } else if !has("bash") && !has("sh") {
        problems.push("An agent may find no shell: neither bash nor sh is on the run's PATH.");
    }
    if !has("git") {
        problems.push("No commit or patch could be made: git is not on the run's PATH.");
    }
    if problems.is_empty() {
        return Finding::pass("There is a shell, and git.");
    }
    Finding::warn(problems.join("\n")).advice("install what is missing, or put its folder in run.path")
}

fn devices(cx: &Context) -> Finding {
    let mut problems = Vec::new();
    for device in ["/dev/null", "/dev/zero", "/dev/urandom"] {
        if !matches!(fs::metadata(Path::new(device)), Ok(Some(found)) if found.file_type().is_char_device()) {
            problems.push(format!("Many programs would fail: {device} is missing, or is not a device."));
        }
    }
    // Where it leads is each process's own, and closed to a thread that acts as another user.
    let descriptors = Path::new("/dev/fd");
    if fs::read_link(descriptors).is_none() && !fs::is_visible(descriptors) {
        problems.push("bash's `<(…)` would fail: there is no /dev/fd.".into());
    }
    let shared = Path::new("/dev/shm");
    if let Err(why) = watch::on("a write", shared, || unnamed_file(cx, shared)) {
        problems.push(format!("Python's multiprocessing would fail: no file can be made in /dev/shm: {why}."));
    }
    let terminals = Path::new("/dev/ptmx");
    if let Err(why) =
        watch::on("a read", terminals, || fs::open(terminals, OFlags::RDWR | OFlags::NOCTTY | OFlags::NONBLOCK))
    {
        problems.push(format!("No command could get a terminal: /dev/ptmx cannot be opened: {why}."));
    }
    if problems.is_empty() {
        return Finding::pass("It has the usual devices, shared memory and terminals.");
    }
    Finding::warn(problems.join("\n")).advice("give the container a whole /dev, as `bwrap --dev /dev` does")
}
