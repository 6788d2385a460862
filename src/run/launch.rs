//! Starts the command as the run's user, with the run's environment.

use std::{
    ffi::OsStr,
    io::IsTerminal,
    os::{
        fd::OwnedFd,
        unix::{fs::FileTypeExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use super::{
    args::{RunArgs, Stdin},
    metering::MeterHandle,
    progress::RunProgress,
    traces, workdir,
};
use crate::{
    Result,
    agent::Launch,
    bail,
    error::ErrorContext,
    host::{
        Actor, Env,
        command::{Child, ChildSetup},
        fs,
        relay::Relay,
        stdio::{Stream, say},
    },
};

/// The command inherits `locks`, so that they outlast even a kill of the supervisor.
///
/// It must be called as the run's user, who must own the pipes to reopen them as `/dev/stdout`.
pub fn start(
    args: &RunArgs,
    launch: &Launch,
    locks: Vec<OwnedFd>,
    progress: &RunProgress,
    meter: Option<MeterHandle>,
) -> Result<(Child, Relay)> {
    let words = meter.as_ref().map_or(&args.command, |handle| &handle.command);
    let [name, arguments @ ..] = &words[..] else { bail!("there is no command to run") };
    let current_dir = workdir::current();
    let program = find(name, &launch.env, &current_dir)?;
    let mut command = Command::new(&program);
    command.arg0(name).args(arguments).env_clear().envs(launch.env.raw());
    command.envs(meter.iter().flat_map(|handle| &handle.variables));
    if let Some(workspace) = workdir::moves_to(launch) {
        let [from, to] = [&current_dir, workspace].map(|dir| launch.user.shorten(dir));
        say(&format!("the command starts in the workspace {to}, and not in the current folder, {from}"));
        command.current_dir(workspace).env("PWD", workspace);
    }
    if args.stdin == Stdin::Null {
        command.stdin(Stdio::null());
    }
    let relay = connect_output(&mut command, progress, args.stall.is_some())?;
    if args.stall.is_some() {
        progress.watch_quotas()?;
        if let Some(handle) = &meter {
            progress.watch_meter(handle.meter.clone())?;
        }
        for trace in &args.traces {
            progress.watch_trace(traces::locations(trace, launch))?;
        }
    }
    Ok((spawn(command, launch, locks)?, relay))
}

/// Starts a command that keeps the descriptors in `inherited` open. It must be called as the run's user.
pub fn spawn(command: Command, launch: &Launch, inherited: Vec<OwnedFd>) -> Result<Child> {
    let mut setup = ChildSetup { inherited, ..ChildSetup::default() };
    if launch.actor != Actor::Caller {
        // With root's terminal as its controlling terminal, it could type commands into root's shell.
        setup.detach_from = fs::open(Path::new("/dev/tty"), fs::OFlags::RDONLY).ok();
    }
    let program = PathBuf::from(command.get_program());
    fs::attempt("start", "a program's start", &program, || Child::spawn(command, setup))
}

/// A terminal or a file is handed to the command as it is, and a pipe or a socket is relayed. If the output is
/// `watched` for a stall, a file is relayed too, since its size and time do not say who wrote to it.
fn connect_output(command: &mut Command, progress: &RunProgress, watched: bool) -> Result<Relay> {
    let failed = || "cannot pass the output on";
    let mut relayed = Vec::new();
    for stream in [Stream::Stdout, Stream::Stderr] {
        let file = stream.duplicate().context(failed)?;
        let kind = file.metadata().context(failed)?.file_type();
        if watched && file.is_terminal() {
            progress.watch_terminal(file)?;
        } else if watched || kind.is_fifo() || kind.is_socket() {
            relayed.push(stream);
        }
    }
    let progress = progress.clone();
    Relay::connect(command, &relayed, move |_| progress.record())
}

/// A relative path starts from the directory where it was typed.
pub fn find(name: &OsStr, env: &Env, current_dir: &Path) -> Result<PathBuf> {
    if name.as_encoded_bytes().contains(&b'/') {
        return Ok(current_dir.join(name).components().collect());
    }
    let name = name.to_string_lossy();
    let Some(program) = env.which(&name, current_dir) else { bail!("`{name}` is not on PATH") };
    Ok(program)
}
