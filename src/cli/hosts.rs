//! What the commands that work on hosts share: choose the hosts, give each the task, and report.

use std::{path::PathBuf, process::ExitCode, time::Instant};

use serde::Serialize;

use super::{Options, ReportFormat, print, print_error};
use crate::{
    Result,
    fleet::{self, Fleet, Host, HostResult, SshOptions, Task, WorkerRequest, WorkerResponse},
    report::{self, Effect, Report},
    text::{printable, shell_word},
};

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Other hosts")]
pub struct HostArgs {
    /// Work on this host, over ssh (repeatable)
    #[arg(short = 'H', long = "host", global = true, value_name = "DEST")]
    destinations: Vec<String>,
    /// Work on the hosts in this file: a line is DEST [-p PROFILE] [NAME=VALUE]…
    #[arg(long = "hosts", global = true, value_name = "FILE")]
    hosts_file: Option<PathBuf>,
    /// Do not leave preflight on the hosts' PATH after an apply
    #[arg(long, global = true)]
    no_install: bool,
    #[command(flatten)]
    pub ssh: SshOptions,
    /// The command names profiles of its own, so those in the hosts file do not count.
    #[arg(skip)]
    pub ignores_profiles: bool,
}

impl HostArgs {
    pub fn are_named(&self) -> bool {
        !self.destinations.is_empty() || self.hosts_file.is_some()
    }

    pub fn uses_sudo(&self) -> bool {
        self.ssh.sudo
    }

    /// The hosts, each with its profile loaded. `None` if the command is for this machine.
    pub fn fleet(&self, request: &WorkerRequest) -> Result<Option<Fleet>> {
        if !self.are_named() {
            if self.ssh.sudo {
                return Err(crate::Error::new("--sudo is for the hosts that -H or --hosts names")
                    .hint("on this machine, run `sudo preflight`"));
            }
            return Ok(None);
        }
        let mut hosts = Host::list(&self.destinations, self.hosts_file.as_deref())?;
        if self.ignores_profiles {
            hosts.iter_mut().for_each(|host| host.profile = None);
        }
        Fleet::assign(hosts, request).map(Some)
    }

    /// Whether an apply leaves preflight on these hosts' PATH.
    pub fn get_preflight(&self) -> bool {
        self.are_named() && !self.no_install
    }

    /// The flags that another command needs to reach the same hosts, each after a space.
    pub fn as_typed(&self) -> String {
        let named = self.destinations.iter().map(|destination| format!(" -H {}", shell_word(destination)));
        let files = (self.hosts_file.iter().map(|path| ("--hosts", path)))
            .chain(self.ssh.ssh_config.iter().map(|path| ("--ssh-config", path)))
            .chain(self.ssh.binaries.iter().map(|path| ("--binary", path)))
            .map(|(flag, path)| format!(" {flag} {}", shell_word(path)));
        let switches = [(" --sudo", self.ssh.sudo), (" --no-install", self.no_install)];
        named
            .chain(files)
            .chain(switches.into_iter().filter(|(_, given)| *given).map(|(flag, _)| flag.into()))
            .collect()
    }
}

/// An error of this machine's worker is the command's own. A remote host's goes in the report.
pub fn perform<T: Task>(task: &T, effect: Effect, options: &Options) -> Result<Report<T::Detail>> {
    let started = Instant::now();
    let request = options.request()?;
    let hosts = match options.hosts.fleet(&request)? {
        Some(fleet) => fleet::remote(&fleet, options.hosts.ssh.clone(), task)?,
        None => vec![HostResult::local(fleet::local(&request, task)?)],
    };
    Ok(new_report(hosts, effect, started, options))
}

pub fn report<T: Task>(task: &T, effect: Effect, options: &Options) -> Result<ExitCode> {
    print_report(&perform(task, effect, options)?, options)
}

/// For a task whose answer is no verdict: as text, `describe` words each host's.
pub fn list<T: Task>(
    task: &T,
    options: &Options,
    describe: impl Fn(&WorkerResponse<T::Detail>) -> String,
) -> Result<ExitCode> {
    let report = perform(task, Effect::Checked, options)?;
    if options.format() != ReportFormat::Text {
        return print_report(&report, options);
    }
    for host in &report.hosts {
        let heading = if report.hosts.len() > 1 { format!("{}\n", printable(&host.host)) } else { String::new() };
        match &host.response {
            Ok(answer) if answer.is_ready() => print(&(heading + &describe(answer)))?,
            Ok(answer) => print(&(heading + &report::text::findings(&answer.findings, super::width())))?,
            Err(error) => print_error(&error.clone().at(&host.host)),
        }
    }
    Ok(report.status().into())
}

pub fn new_report<D>(hosts: Vec<HostResult<D>>, effect: Effect, started: Instant, options: &Options) -> Report<D> {
    Report { hosts, effect, took: started.elapsed(), apply_command: options.apply_command(), verbose: options.verbose }
}

/// Returns the exit code that goes with the report.
pub fn print_report<D: Serialize>(report: &Report<D>, options: &Options) -> Result<ExitCode> {
    print(&report.render(options.format(), super::width()))?;
    Ok(report.status().into())
}
