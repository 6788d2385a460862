//! `preflight quota acquire`, and the wait for a turn that `quota run` shares with it.

use std::time::Duration;

use serde_json::json;

use crate::{
    Error, Result, bail,
    cli::{ReportFormat, print},
    error::ErrorContext,
    host::{
        background::poll_until,
        process::Process,
        supervisor::{Abort, Supervisor},
        sys,
    },
    quota::{LeaseOwner, Permit, Quota, Request, TokenCounts},
    text::Period,
};

/// What `run` and `acquire` ask for.
#[derive(clap::Args)]
pub struct TurnArgs {
    /// A quota of the profile
    pub name: String,
    /// The tokens to reserve [default: an estimate from recent calls]
    #[arg(long, value_name = "N")]
    tokens: Option<u64>,
    #[command(flatten)]
    split: SplitArgs,
    /// Give up with status 124 after this long [default: the quota's max_wait]
    #[arg(long, value_name = "DURATION")]
    max_wait: Option<Period>,
}

/// Input and output apart, in place of the `--tokens` of the verb that takes these.
#[derive(clap::Args)]
pub struct SplitArgs {
    /// With --output-tokens, in place of --tokens: the tokens of input
    #[arg(long, value_name = "N", requires = "output_tokens", conflicts_with = "tokens")]
    input_tokens: Option<u64>,
    /// With --input-tokens, in place of --tokens: the tokens of output
    #[arg(long, value_name = "N", requires = "input_tokens", conflicts_with = "tokens")]
    output_tokens: Option<u64>,
}

impl SplitArgs {
    /// Returns the tokens that were given apart, or else the `total`.
    pub fn or_total(&self, total: Option<u64>) -> Option<TokenCounts> {
        match (self.input_tokens, self.output_tokens) {
            (Some(input), Some(output)) => Some(TokenCounts::split(input, output)),
            _ => total.map(TokenCounts::unsplit),
        }
    }
}

impl TurnArgs {
    /// Waits for a turn, unless a signal asks to stop.
    pub fn acquire(&self, supervisor: &Supervisor, quota: &Quota, owner: LeaseOwner) -> Result<Permit, Abort> {
        let max_wait = self.max_wait.map(|period| period.0);
        let request = Request { tokens: self.split.or_total(self.tokens), max_wait, owner, ..Request::default() };
        let quota = quota.clone();
        supervisor.wait(move || Ok(quota.acquire(request)?))
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub turn: TurnArgs,
    /// The process that the lease ends with [default: the caller]
    #[arg(long)]
    pid: Option<i32>,
}

impl Args {
    pub fn run(
        &self,
        supervisor: &Supervisor,
        this: Process,
        quota: &Quota,
        format: ReportFormat,
    ) -> Result<(), Abort> {
        let pid = self.pid.unwrap_or_else(|| caller(&this));
        let holder = Process::find(pid).filter(Process::is_running).ok_or_else(|| {
            Error::new(format!("there is no process {pid} for the lease to follow")).hint("name one with --pid")
        })?;
        let permit = self.turn.acquire(supervisor, quota, LeaseOwner::Followed(holder))?;
        print_lease(&permit.lease().to_string(), permit.reserved(), format)?;
        if quota.is_shared() {
            start_renewer(supervisor, quota, permit)?;
        } else {
            permit.detach();
        }
        Ok(())
    }
}

pub fn print_lease(lease: &str, reserved: u64, format: ReportFormat) -> Result<()> {
    match format {
        ReportFormat::Json => print(&format!("{}\n", json!({"schema": 1, "lease": lease, "tokens": reserved}))),
        _ => print(&format!("{lease}\n")),
    }
}

/// Returns the process that the lease should follow: the parent of `this` command, unless that ends with the command
/// and would take the lease with it. timeout(1) does, and so does the subshell of `$(… | jq)` or `$(… 2>log)`.
fn caller(this: &Process) -> i32 {
    let ancestors: Vec<_> = this.clone().ancestors().take(16).collect();
    for [child, process, parent] in ancestors.array_windows() {
        let is_substitution = process.is_bare_fork() && reads_output(parent, process);
        // A subshell that reads the lease itself is a function that makes the call.
        if process.name != "timeout" && (!is_substitution || reads_output(process, child)) {
            return process.pid;
        }
    }
    ancestors[1..].last().map_or(this.parent, |outermost| outermost.pid)
}

/// Whether `shell` takes the output of `child`.
fn reads_output(shell: &Process, child: &Process) -> bool {
    // Until the shell sleeps, it may hold that pipe only to pass it along a pipeline.
    poll_until(Duration::from_secs(1), || Process::find(shell.pid).is_none_or(|now| now.state != 'R'));
    child.link("fd/1").is_some_and(|pipe| shell.reads(&pipe))
}

/// Other machines cannot see the holder, so a process stays behind to renew its lease.
fn start_renewer(supervisor: &Supervisor, quota: &Quota, permit: Permit) -> Result<()> {
    let failed = || "cannot start the process that renews the lease";
    quota.disconnect();
    if !sys::await_other_threads(Duration::from_secs(10)) {
        bail!("{}: a thread is still busy", failed());
    }
    if supervisor.fork_daemon().context(failed)?.is_child() {
        permit.keep_alive();
        sys::exit_now(0)
    }
    permit.detach();
    Ok(())
}
