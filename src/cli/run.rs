//! `preflight run`

use std::{io::IsTerminal, process::ExitCode, time::Instant};

use super::Options;
use crate::{
    Error, Result,
    check::Status,
    fleet::{HostResult, WorkerResponse},
    host::stdio::Stream,
    report::{Effect, ReportFormat, Width},
    run::{self, Ending, RunArgs},
};

pub fn run(args: RunArgs, options: &Options) -> ExitCode {
    supervise(args, options).inspect_err(super::print_error).unwrap_or(Ending::NOT_STARTED).into()
}

fn supervise(args: RunArgs, options: &Options) -> Result<u8> {
    if options.is_remote() {
        let hint = format!("ssh HOST {} run -- CMD", options.program_on_host());
        return Err(Error::new("`run` works on this machine only").hint(hint));
    }
    let started = Instant::now();
    run::run(args, options.request()?, options.verbose, &|response| report(response, started, options))
}

/// The streams are the command's, so a ready machine gets a report only if somebody is likely to want it.
fn report(response: WorkerResponse, started: Instant, options: &Options) {
    let ready = response.is_ready();
    let warned = response.findings.iter().any(|finding| finding.status == Status::Warn);
    if !ready || options.verbose || warned && std::io::stderr().is_terminal() {
        let stream = if ready || options.format() == ReportFormat::Text { Stream::Stderr } else { Stream::Stdout };
        let report = super::hosts::new_report(vec![HostResult::local(response)], Effect::Checked, started, options);
        // Text always goes to standard error.
        stream.print(report.render(options.format(), Width::of(std::io::stderr())));
    }
}
