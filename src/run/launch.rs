//! Starts the command as the run's user, with the run's environment.

use std::{
    ffi::OsString,
    os::{
        fd::{AsFd, AsRawFd},
        unix::process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
};

use nix::{errno::Errno, libc};

use super::{Plan, errand::say, invocation::Invocation, output::Output, progress::Progress, traces};
use crate::{
    Result,
    agent::Launch,
    bail,
    error::Doing,
    host::{Actor, Env, fs, lease::Lease},
};

pub struct Started {
    pub pid: i32,
    pub output: Output,
}

/// To be called as the run's user, who must own the pipes to reopen them as `/dev/stdout`.
pub fn start(plan: &Plan, launch: &Launch, leases: Arc<Vec<Lease>>, progress: &Progress) -> Result<Started> {
    let [name, arguments @ ..] = &plan.command[..] else { bail!("there is no command to run") };
    let env = &launch.env;
    let program = find(name, env, &here())?;
    let mut command = Command::new(&program);
    command.arg0(name).args(arguments).env_clear().envs(env.raw());
    if let Some(workspace) = moves_to(launch) {
        let [from, to] = [&here(), workspace].map(|folder| launch.user.shorten(folder));
        say(&format!("the command starts in the workspace {to}, and not in the current folder, {from}"));
        command.current_dir(workspace).env("PWD", workspace);
    }
    if plan.null_stdin {
        command.stdin(Stdio::null());
    }
    let output = Output::connect(&mut command, progress, plan.stall.is_some())?;
    if plan.stall.is_some() {
        progress.watch_quotas()?;
        plan.traces.iter().try_for_each(|trace| progress.watch_trace(traces::places(trace, launch)))?;
    }
    // The command inherits the leases, so that they outlast even a kill of the supervisor.
    let terminal =
        if launch.actor == Actor::Caller { None } else { fs::open(Path::new("/dev/tty"), fs::OFlags::RDONLY).ok() };
    // SAFETY: `fcntl` and `ioctl` are plain system calls, which are safe between fork and exec.
    unsafe {
        command.pre_exec(move || {
            leases.iter().try_for_each(|lease| rustix::io::fcntl_setfd(lease.as_fd(), rustix::io::FdFlags::empty()))?;
            // With root's terminal as its controlling terminal, it could type commands into root's shell. It keeps
            // its streams and its process group, and so still gets Ctrl-C.
            if let Some(terminal) = &terminal {
                Errno::result(libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY))?;
            }
            Ok(())
        });
    }
    let child = fs::attempt("start", "a program's start", &program, || command.spawn())?;
    Ok(Started { pid: child.id().try_into().doing(|| "the command has no usable process id")?, output })
}

fn here() -> PathBuf {
    std::env::current_dir().unwrap_or_else(|_| "/".into())
}

/// The folder that the command starts in, if it is not ours.
pub fn moves_to(launch: &Launch) -> Option<&Path> {
    Some(launch.workspace.as_path()).filter(|workspace| !here().starts_with(fs::canonical(workspace)))
}

/// The folder that the command starts in.
pub fn folder(launch: &Launch) -> PathBuf {
    moves_to(launch).map_or_else(here, Path::to_owned)
}

/// The folder from which a relative path to the program starts. A wrapper looks for it once the command has moved.
pub fn program_folder(invocation: &Invocation, start: &Path) -> PathBuf {
    if invocation.is_wrapped { start.into() } else { here() }
}

/// A relative path starts from the folder where it was typed.
fn find(name: &OsString, env: &Env, here: &Path) -> Result<PathBuf> {
    if name.as_encoded_bytes().contains(&b'/') {
        return Ok(here.join(name).components().collect());
    }
    let name = name.to_string_lossy();
    let Some(program) = env.which(&name, here) else { bail!("`{name}` is not on PATH") };
    Ok(program)
}
