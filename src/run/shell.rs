//! `shell`: a shell or a command with the profile's tools and variables, and with no checks, locks or receipt.

use std::{
    collections::BTreeMap, ffi::OsString, fs::File, os::unix::process::CommandExt, path::Path, process::Command,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Ending, launch, steps::not_started, tools, workdir};
use crate::{
    Error, Result,
    agent::Launch,
    engine::Engine,
    error::ErrorContext,
    fleet::{self, Supplied, Task, WorkerRequest, WorkerResponse},
    host::{
        Actor, Env,
        background::with_timeout,
        command::Child,
        process,
        relay::Relay,
        supervisor::{Abort, Supervisor},
    },
    profile::Profile,
    store::Environment,
};

/// The worker's task, which builds what is missing.
#[derive(Serialize, Deserialize)]
pub struct PrepareShell;

#[derive(Default, Serialize, Deserialize)]
pub struct ShellDetails {
    /// Only the parts that a launch is made from, without the secrets.
    profile: Profile,
    tools: Option<Environment>,
}

impl Task for PrepareShell {
    const NAME: &'static str = "shell";
    type Detail = ShellDetails;

    fn perform(self, mut request: WorkerRequest) -> Result<WorkerResponse<ShellDetails>> {
        // Supplied like this, the secrets' sources are never read.
        let resolved = request.selection.resolve(&Env::current().state_dir())?.resolved;
        request.supplied = Some(Supplied { resolved, secrets: BTreeMap::new() });
        let engine = Engine::open(request)?;
        let (launch, _lease) = engine.launch_with_tools(true)?;
        let profile =
            Profile { env: engine.profile.env.clone(), run: engine.profile.run.clone(), ..Profile::default() };
        Ok(WorkerResponse::new(ShellDetails { profile, tools: launch.tools }))
    }
}

/// Runs `words`, or the user's shell if there are none, and returns the status to exit with. There must be no other
/// thread yet.
pub fn shell(words: Vec<OsString>, request: WorkerRequest) -> Result<u8> {
    Supervisor::fork(|supervisor| {
        let status = supervise(supervisor, words, request).unwrap_or_else(|abort| {
            process::kill_descendants(nix::unistd::getpid().as_raw());
            match abort {
                Abort::Error(error) => not_started(error).status.unwrap_or(Ending::NOT_STARTED),
                Abort::Signal(signal) => 128 + signal as u8,
            }
        });
        supervisor.release(status);
    })
}

fn supervise(supervisor: &Supervisor, words: Vec<OsString>, request: WorkerRequest) -> Result<u8, Abort> {
    let (launch, lease) = supervisor.wait_for_disk(move || tools::until_leased(|| prepare(&request)))?;
    let inherited = lease.as_ref().map(File::try_clone).transpose().context(|| "cannot pass the lease on")?;
    let start = move || launch.actor.act(|| start(&words, &launch, inherited));
    let (mut tree, _) = supervisor.start(|| with_timeout(start))?;
    loop {
        tree.poll(Duration::MAX);
        if let Some(exit) = tree.exit {
            return Ok(exit.status().unwrap_or(1));
        }
    }
}

fn prepare(request: &WorkerRequest) -> Result<Option<(Launch, Option<File>)>> {
    let response = fleet::local(request, &PrepareShell)?;
    // The only finding is that of a disk which hangs.
    if let Some(finding) = response.findings.first() {
        return Err(Error::new(finding.message.clone()).at(&finding.subject));
    }
    let ShellDetails { profile, tools } = response.detail;
    tools::launch(&profile, BTreeMap::new(), tools)
}

/// The command inherits the lease, so that what it leaves running keeps its tools.
fn start(words: &[OsString], launch: &Launch, lease: Option<File>) -> Result<(Child, Relay)> {
    let words = if words.is_empty() { &interactive(launch)[..] } else { words };
    let mut command = Command::new(launch::find(&words[0], &launch.env, &workdir::current())?);
    command.arg0(&words[0]).args(&words[1..]).env_clear().envs(launch.env.raw());
    // Root's directory may be one that the run's user could not reach alone.
    if launch.actor != Actor::Caller
        && let Some(workspace) = workdir::moves_to(launch)
    {
        command.current_dir(workspace).env("PWD", workspace);
    }
    let relay = Relay::connect(&mut command, &[], |_| {})?;
    Ok((launch::spawn(command, launch, Vec::from_iter(lease.map(Into::into)))?, relay))
}

/// The command line of the user's shell.
fn interactive(launch: &Launch) -> Vec<OsString> {
    let shell = launch.env.non_empty("SHELL").map_or(&*launch.user.shell, Path::new);
    match &launch.tools {
        Some(tools) if shell.ends_with("bash") => {
            vec![shell.into(), "--rcfile".into(), tools.dir().join(Environment::BASH_SCRIPT).into()]
        }
        _ => vec![shell.into()],
    }
}
