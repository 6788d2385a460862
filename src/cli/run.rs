//! `preflight run`

use std::{collections::BTreeSet, ffi::OsString, io::IsTerminal, path::PathBuf, process::ExitCode, time::Instant};

use clap::{ValueEnum, builder::NonEmptyStringValueParser};

use super::{Options, options::assignment};
use crate::{
    Error, Result,
    check::Status,
    engine::WorkerResponse,
    fleet::{HostResult, LOCAL},
    host::stdio::Stream,
    report::{Effect, Format, Report},
    run::{self, Ending, RunConfig},
    text::Period,
};

#[derive(clap::Args)]
pub struct Args {
    /// End the command after this long [default: the profile's run.timeout]
    #[arg(long, value_name = "DURATION", value_parser = limit)]
    timeout: Option<Period>,
    /// End it after this long with no output and no change in a trace
    #[arg(long, value_name = "DURATION", value_parser = limit)]
    stall: Option<Period>,
    /// How long its processes have between SIGTERM and SIGKILL
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    grace: Period,
    /// A file or folder of its traces, to watch for progress and diagnose at the end (repeatable)
    #[arg(long = "trace", value_name = "PATH")]
    traces: Vec<PathBuf>,
    /// Lock this name in place of the workspace (repeatable)
    #[arg(long = "lock", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    locks: Vec<String>,
    /// The command's standard input
    #[arg(long, value_enum, default_value = "inherit")]
    stdin: Stdin,
    /// Write the receipt here [default: a new file in ~/.local/state/preflight/receipts]
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
    /// Record a condition that only the harness knows, for `diff` to compare (repeatable)
    #[arg(long = "condition", value_name = "NAME=VALUE", value_parser = assignment)]
    conditions: Vec<(String, String)>,
    /// An argument of the command that only names its task, for `diff` to pass over (repeatable)
    #[arg(long = "task", value_name = "WORD", value_parser = NonEmptyStringValueParser::new())]
    tasks: Vec<String>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Stdin {
    Inherit,
    Null,
}

impl Args {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        let started = Instant::now();
        let report = |answer| report(answer, started, options);
        let status = self.config(options).and_then(|config| run::run(config, &report)).inspect_err(super::complain);
        Ok(status.unwrap_or(Ending::NOT_STARTED).into())
    }

    fn config(self, options: &Options) -> Result<RunConfig> {
        if options.is_remote() {
            return Err(Error::new("`run` works on this machine only").hint("ssh HOST preflight run -- CMD"));
        }
        Ok(RunConfig {
            command: self.command,
            request: options.request()?,
            timeout: self.timeout,
            stall: self.stall,
            grace: self.grace,
            locks: BTreeSet::from_iter(self.locks),
            null_stdin: self.stdin == Stdin::Null,
            traces: self.traces,
            receipt: self.receipt,
            declared: self.conditions.into_iter().collect(),
            tasks: self.tasks,
            verbose: options.verbose,
        })
    }
}

/// The streams are the command's, so a ready machine gets a report only if somebody is likely to want it.
fn report(answer: WorkerResponse, started: Instant, options: &Options) {
    let ready = answer.is_ready();
    let warned = answer.findings.iter().any(|finding| finding.status == Status::Warn);
    if !ready || options.verbose || warned && std::io::stderr().is_terminal() {
        let stream = if ready || options.format == Format::Text { Stream::Stderr } else { Stream::Stdout };
        let report = Report {
            hosts: vec![HostResult { host: LOCAL.into(), response: Ok(answer) }],
            effect: Effect::Checked,
            took: started.elapsed(),
            apply_command: options.apply_command(),
            verbose: options.verbose,
        };
        stream.print(report.render(options.format));
    }
}

/// timeout(1) takes 0 for no limit, so it must not pass for a limit that has already run out.
fn limit(text: &str) -> Result<Period, String> {
    let limit: Period = text.parse()?;
    if limit.0.is_zero() { Err("for no limit, leave the option out".into()) } else { Ok(limit) }
}
