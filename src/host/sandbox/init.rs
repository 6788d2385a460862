//! `preflight sandbox`, which becomes two processes: one stays outside, and its child is the sandbox's init.

use std::{
    io::{self, Write},
    path::Path,
    process::{Command, ExitCode},
};

use nix::{
    errno::Errno,
    sched::CloneFlags,
    sys::{
        prctl::set_pdeathsig,
        signal::Signal,
        wait::{WaitStatus, wait},
    },
    unistd::{ForkResult, Pid},
};

use super::{
    accessed,
    layers::RootBuilder,
    namespaces,
    paths::BINARY,
    spec::{Network, SandboxSpec},
    system,
};
use crate::{
    Error, Result,
    error::ErrorContext,
    host::{Actor, sys},
};

/// Reads a [`SandboxSpec`] as one line of standard input, builds it, and reports the result as one line of standard
/// output. Then it runs `program` inside, and exits as that does. The process must have one thread.
pub fn run(program: &str, arguments: &[String]) -> ExitCode {
    let child = match start(program, arguments) {
        Ok(child) => child,
        Err(error) => {
            report(Err(error));
            return ExitCode::from(2);
        }
    };
    // Init inherits every orphan, and its exit kills whatever is left.
    loop {
        match wait() {
            Ok(WaitStatus::Exited(pid, status)) if pid == child => return ExitCode::from(status as u8),
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == child => return ExitCode::from(128 + signal as u8),
            Err(Errno::ECHILD) => return ExitCode::FAILURE,
            _ => {}
        }
    }
}

/// Forks. The parent returns the pid of the sandbox's init. The child builds the sandbox, starts the program, and
/// returns the program's pid.
fn start(program: &str, arguments: &[String]) -> Result<Pid> {
    let spec = read_spec().context(|| "cannot read the description of the throwaway copy")?;
    let mut wanted =
        CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS;
    wanted.set(CloneFlags::CLONE_NEWNET, spec.network == Network::Loopback);
    let user = Actor::named(spec.user.as_deref())?;
    let privileged = namespaces::enter(wanted)?;
    let _ = set_pdeathsig(Signal::SIGKILL);
    if let ForkResult::Parent { child } = sys::fork().context(|| "cannot start the throwaway copy")? {
        return Ok(child);
    }
    let _ = set_pdeathsig(Signal::SIGKILL);
    RootBuilder::build(&spec, &user, privileged)?;
    // Acting as another user has cleared it.
    let _ = set_pdeathsig(Signal::SIGKILL);
    system::confine(spec.network)?;
    if spec.image.is_some() && !Command::new(BINARY).arg("--version").output().is_ok_and(|ran| ran.status.success()) {
        return Err(Error::new("this preflight binary cannot run in the image")
            .hint("use the static build, for the image's processor"));
    }
    if spec.logs_accesses {
        accessed::start_logging()?;
    }
    report(Ok(()));
    let dir = if spec.dir.is_dir() { &spec.dir } else { Path::new("/") };
    let child = Command::new(program).args(arguments).current_dir(dir).spawn();
    Ok(Pid::from_raw(child.context(|| "cannot start preflight in the copy")?.id() as i32))
}

/// The caller sends nothing more until it has our report, so the buffer takes none of the program's input.
fn read_spec() -> io::Result<SandboxSpec> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

fn report(result: Result<()>) {
    let _ = writeln!(io::stdout(), "{}", serde_json::json!(result));
}
