//! Where the program behind a command's wrappers works, and with what environment.

use std::path::PathBuf;

use super::{
    invocation::{Invocation, WrapperStep},
    workdir,
};
use crate::{
    Result,
    agent::Launch,
    fleet::EnvChange,
    host::{Command, Env, fs},
    profile::AgentName,
};

pub struct Destination {
    /// The directory that the program is started in, from which the paths among its arguments start.
    pub start: PathBuf,
    /// The directory that it works in, which an agent's own flag may move.
    pub dir: PathBuf,
    /// Whether the command line leads away from the directory that the command starts in.
    pub is_moved: bool,
    /// What happens to the environment on the way, in order.
    pub env: Vec<EnvChange>,
    /// What could not be followed.
    pub unknown: Vec<String>,
}

impl Destination {
    /// It must be called as the run's user.
    pub fn of(invocation: &Invocation, launch: &Launch) -> Self {
        let origin = fs::canonical(&workdir::of_command(launch));
        let mut found =
            Self { start: origin.clone(), dir: PathBuf::new(), is_moved: false, env: Vec::new(), unknown: Vec::new() };
        for step in &invocation.steps {
            match step {
                WrapperStep::Env(change) => found.env.push(change.clone()),
                WrapperStep::Chdir(dir) => found.start = fs::canonical(&found.start.join(dir)),
                WrapperStep::Login(shell) => {
                    if found.log_in(shell, launch.env.clone()).is_err() {
                        found.unknown.push("what the login shell sets".into());
                    }
                }
            }
        }
        found.dir = found.start.clone();
        if let Some(agent) = invocation.agent()
            && let Some(dir) = agent.flags(&invocation.arguments).value(agent.spec().command_line.dir_options)
        {
            found.dir = fs::canonical(&found.start.join(dir));
        }
        found.is_moved = found.dir != origin || found.start != origin;
        found
    }

    /// Returns the agent's arguments, ending in one that names its directory in full if it takes such a flag. The
    /// checks would otherwise look for the agent's project in the workspace itself.
    pub fn flags(&self, agent: AgentName, arguments: &[String]) -> Vec<String> {
        let mut flags = arguments.to_vec();
        if let Some(flag) = agent.spec().command_line.dir_options.last() {
            let end = flags.iter().position(|word| word == "--").unwrap_or(flags.len());
            flags.insert(end, format!("{flag}={}", self.dir.display()));
        }
        flags
    }

    /// A login shell's files may set anything, so the shell is asked what they leave.
    fn log_in(&mut self, shell: &str, mut env: Env) -> Result<()> {
        for change in &self.env {
            change.apply_to(&mut env);
        }
        // The first NUL parts the variables from whatever those files print.
        let script = r"printf '\0'; exec /usr/bin/env -0";
        let output = Command::new(shell, &env).dir(&self.start).args(["-lc", script]).run()?;
        let listing = output.success()?;
        let variables: Vec<_> = listing.split('\0').skip(1).filter_map(|entry| entry.split_once('=')).collect();
        if variables.is_empty() {
            crate::bail!("{shell} ended before it ran its command");
        }
        self.env.push(EnvChange::Clear);
        for (name, value) in variables {
            if name == "PWD" {
                self.start = fs::canonical(&self.start.join(value));
            }
            self.env.push(EnvChange::Set(name.into(), value.into()));
        }
        Ok(())
    }
}
