//! What the commands that work on hosts share: choose the hosts, give each the task, and report.

use std::{path::PathBuf, process::ExitCode, time::Instant};

use super::{Options, print};
use crate::{
    Result,
    engine::Task,
    fleet::{self, Host, HostResult, SshOptions},
    report::{Effect, Report},
    text::{Period, shell_word},
};

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Other hosts")]
pub struct Flags {
    /// Work on this host, over ssh (repeatable)
    #[arg(short = 'H', long = "host", global = true, value_name = "DEST")]
    destinations: Vec<String>,
    /// Work on the hosts in this file: a line is DEST [NAME=VALUE]…
    #[arg(long = "hosts", global = true, value_name = "FILE")]
    hosts_file: Option<PathBuf>,
    /// Use this file in place of ~/.ssh/config
    #[arg(long, global = true, value_name = "FILE")]
    ssh_config: Option<PathBuf>,
    /// Trust and record the key of a host that ssh has not met; a changed key is still refused
    #[arg(long, global = true)]
    accept_new_hosts: bool,
    /// Work as root, through a sudo that asks for no password
    #[arg(long, global = true)]
    sudo: bool,
    /// Send this build of preflight to the hosts that have its processor (repeatable)
    #[arg(long = "binary", global = true, value_name = "FILE")]
    pub binaries: Vec<PathBuf>,
    /// How many hosts to work on at once
    #[arg(long, global = true, value_name = "N", default_value = "32", value_parser = clap::value_parser!(u16).range(1..=1024))]
    parallel: u16,
    /// Give up on a host that is silent for this long
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s", value_parser = patience)]
    host_timeout: Period,
}

/// A worker sends a heartbeat once a second, so a shorter timeout would give up on healthy hosts.
fn patience(text: &str) -> Result<Period, String> {
    let timeout: Period = text.parse()?;
    if timeout.0.as_secs() < 2 {
        return Err("it must be at least 2s".into());
    }
    Ok(timeout)
}

impl Flags {
    pub fn are_named(&self) -> bool {
        !self.destinations.is_empty() || self.hosts_file.is_some()
    }

    /// The flags that another command needs to reach the same hosts, each after a space.
    pub fn as_typed(&self) -> String {
        let named = self.destinations.iter().map(|destination| format!(" -H {}", shell_word(destination)));
        let files = (self.hosts_file.iter().map(|path| ("--hosts", path)))
            .chain(self.ssh_config.iter().map(|path| ("--ssh-config", path)))
            .chain(self.binaries.iter().map(|path| ("--binary", path)))
            .map(|(flag, path)| format!(" {flag} {}", shell_word(&path.to_string_lossy())));
        named.chain(files).collect::<String>() + if self.sudo { " --sudo" } else { "" }
    }

    fn ssh_options(&self) -> SshOptions {
        SshOptions {
            ssh_config: self.ssh_config.clone(),
            accept_new_hosts: self.accept_new_hosts,
            sudo: self.sudo,
            binaries: self.binaries.clone(),
            parallel: self.parallel.into(),
            patience: self.host_timeout.0,
        }
    }
}

/// An error of this machine's worker is the command's own. A remote host's goes in the report.
pub fn perform<T: Task>(task: &T, effect: Effect, options: &Options) -> Result<Report<T::Detail>> {
    let started = Instant::now();
    let request = options.request()?;
    let flags = &options.hosts;
    let hosts = if flags.are_named() {
        fleet::remote(
            Host::list(&flags.destinations, flags.hosts_file.as_deref())?,
            flags.ssh_options(),
            request,
            task,
        )?
    } else if flags.sudo {
        return Err(crate::Error::new("--sudo is for the hosts that -H or --hosts names")
            .hint("on this machine, run `sudo preflight`"));
    } else {
        vec![HostResult { host: fleet::LOCAL.into(), response: Ok(fleet::local(&request, task)?) }]
    };
    Ok(Report {
        hosts,
        effect,
        took: started.elapsed(),
        apply_command: options.apply_command(),
        verbose: options.verbose,
    })
}

pub fn report<T: Task>(task: &T, effect: Effect, options: &Options) -> Result<ExitCode> {
    let report = perform(task, effect, options)?;
    print(&report.render(options.format))?;
    Ok(report.status().into())
}
