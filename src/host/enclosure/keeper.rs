//! The two processes that hold an enclosure: one outside it, and its process 1.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::fd::AsFd,
    path::Path,
    process::{self, ExitCode},
};

use nix::{
    errno::Errno,
    sched::{CloneFlags, unshare},
    sys::{
        prctl::set_pdeathsig,
        signal::Signal,
        wait::{WaitStatus, wait},
    },
    unistd::{ForkResult, Pid, fork, getegid, geteuid},
};

use super::{BINARY, Enclosure, Network, layers::Builder, system};
use crate::{Error, Result, error::Doing, host::Actor};

/// Reads an [`Enclosure`] from standard input, builds it, answers in one line, and ends as its program does. The
/// process must have one thread.
pub fn keep() -> ExitCode {
    let awaited = enter().unwrap_or_else(|error| {
        answer(Err(error));
        process::exit(2)
    });
    // Process 1 inherits every orphan, and its exit kills whatever is left.
    loop {
        match wait() {
            Ok(WaitStatus::Exited(pid, status)) if pid == awaited => return ExitCode::from(status as u8),
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == awaited => return ExitCode::from(128 + signal as u8),
            Err(Errno::ECHILD) => return ExitCode::FAILURE,
            _ => {}
        }
    }
}

/// Returns twice, each time with the child to wait for.
fn enter() -> Result<Pid> {
    let enclosure = read_plan().doing(|| "cannot read what to enclose")?;
    let mut namespaces =
        CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS;
    namespaces.set(CloneFlags::CLONE_NEWNET, enclosure.network == Network::Loopback);
    let user = enclosure.user.as_deref().map_or(Ok(Actor::Caller), Actor::named)?;
    let privileged = leave(namespaces)?;
    let _ = set_pdeathsig(Signal::SIGKILL);
    // SAFETY: this process has one thread, so the child may do anything.
    if let ForkResult::Parent { child } = unsafe { fork() }.doing(|| "cannot start the throwaway copy")? {
        return Ok(child);
    }
    let _ = set_pdeathsig(Signal::SIGKILL);
    Builder::build(&enclosure, &user, privileged)?;
    // Acting as another user has cleared it.
    let _ = set_pdeathsig(Signal::SIGKILL);
    system::confine(enclosure.network)?;
    let folder = if enclosure.folder.is_dir() { &enclosure.folder } else { Path::new("/") };
    let program = || {
        let mut program = process::Command::new(BINARY);
        program.current_dir(folder);
        program
    };
    if enclosure.image.is_some() && !program().arg("--version").output().is_ok_and(|ran| ran.status.success()) {
        return Err(Error::new("this preflight binary cannot run in the image")
            .hint("use the static build, for the image's processor"));
    }
    answer(Ok(()));
    let child = program().args(&enclosure.arguments).spawn().doing(|| "cannot start preflight in the copy")?;
    Ok(Pid::from_raw(child.id() as i32))
}

/// Reads no further than the plan: the rest of the input is the program's.
fn read_plan() -> io::Result<Enclosure> {
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut length = [0; 8];
    input.read_exact(&mut length)?;
    let mut plan = Vec::new();
    input.take(u64::from_le_bytes(length)).read_to_end(&mut plan)?;
    Ok(serde_json::from_slice(&plan)?)
}

fn answer(result: Result<()>) {
    let _ = writeln!(io::stdout(), "{}", serde_json::json!(result));
}

/// Leaves these namespaces for new ones. True if that needed no user namespace.
pub(super) fn leave(wanted: CloneFlags) -> Result<bool> {
    if unshare(wanted).is_ok() {
        return Ok(true);
    }
    let (uid, gid) = (geteuid(), getegid());
    unshare(wanted | CloneFlags::CLONE_NEWUSER).map_err(refusal)?;
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")))
        .map_err(refusal)?;
    Ok(false)
}

/// Says what keeps namespaces from this user.
pub(super) fn refusal(cause: impl std::fmt::Display) -> Error {
    let is = |setting: &str, value: &str| {
        fs::read_to_string(Path::new("/proc/sys").join(setting)).is_ok_and(|found| found.trim() == value)
    };
    let filtered = fs::read_to_string("/proc/self/status").is_ok_and(|status| status.contains("Seccomp:\t2"));
    let hint = if is("user/max_user_namespaces", "0") {
        "user.max_user_namespaces is 0; raise it with sysctl, or run as root"
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "kernel.unprivileged_userns_clone is 0; set it to 1 with sysctl, or run as root"
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") && !geteuid().is_root() {
        "AppArmor restricts user namespaces here; run as root, with `run.user` set to the run's user"
    } else if filtered {
        "a seccomp filter is in force, as in a container; Docker needs --privileged for this"
    } else {
        "it needs root with CAP_SYS_ADMIN, or unprivileged user namespaces and Linux 5.11"
    };
    Error::new(format!("cannot make a throwaway copy of this machine, for want of namespaces: {cause}")).hint(hint)
}
