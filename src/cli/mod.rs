//! The command line: one short file for each command.

mod apply;
mod cloud_init;
mod converge;
mod diagnose;
mod diff;
mod explain;
mod gc;
mod generations;
mod hosts;
mod init;
mod internal;
mod lock;
mod options;
mod panic;
mod quota;
mod reference;
mod report;
mod run;
mod shell;

use std::{
    ffi::OsString,
    io::{ErrorKind, Write},
    process::ExitCode,
};

use clap::{Parser, Subcommand};
use internal::InternalCommand;
pub use options::Options;

use crate::{
    Error, Result, engine,
    engine::Rehearse,
    report::{Effect, ReportFormat, Width},
    run::RunArgs,
    text,
};

/// Makes a Linux machine ready for a headless coding-agent run, and proves it before any token is spent.
#[derive(Parser)]
#[command(name = "preflight", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Option<CliCommand>,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Report whether the host is ready, and change nothing [the default]
    Check,
    /// Show what `apply` would change
    Plan,
    /// Make the fixes, then check again
    Apply(apply::Args),
    /// List what each apply changed
    Generations,
    /// Go back one generation, or to the one named
    Rollback {
        /// 0 is the host as it was found
        generation: Option<u32>,
    },
    /// Remove old generations, and the tools and downloads that nothing needs
    Gc(engine::Gc),
    /// Pin the profile's packages and repositories in preflight.lock
    Lock(lock::Args),
    /// Prove, on a throwaway copy of the machine, that profiles settle
    Converge(converge::Args),
    /// Drive the real agents, or any harness, against a scripted model
    Rehearse(Rehearse),
    /// Check, then run a command under a lock, a deadline and a watchdog
    Run(RunArgs),
    /// Start a shell or a command with the profile's tools and variables
    Shell(shell::Args),
    /// Say whether the model had a fair turn, or which fault took it away
    Diagnose(diagnose::Args),
    /// Say whether two receipts were made under the same conditions
    Diff(diff::Args),
    /// Add up many runs: which to repeat, which to pool, what they cost and where the time went
    Report(report::Args),
    /// Share a token budget between processes or machines
    Quota(quota::Args),
    /// Write a first profile from what this host has
    Init(init::Args),
    /// Print user data with which a new VM applies the profile to itself
    CloudInit(cloud_init::Args),
    /// Describe a fault, or list them
    Explain(explain::Args),
    /// Print the JSON Schema of a profile
    Schema,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
}

/// The status for "could not do the job".
const ERROR_STATUS: u8 = 2;

pub fn main() -> ExitCode {
    panic::install_hook();
    // An ignored SIGCHLD is inherited, and has the kernel throw away the exit status of every child.
    crate::host::sys::reset_signal(nix::sys::signal::Signal::SIGCHLD);
    crate::host::disable_nss_modules();
    let is_internal = |word: OsString| word.to_str().is_some_and(InternalCommand::has_subcommand);
    let result = if std::env::args_os().nth(1).is_some_and(is_internal) {
        InternalCommand::parse().run()
    } else {
        let Cli { command, options } = Cli::parse();
        dispatch(command.unwrap_or(CliCommand::Check), &options)
    };
    result.unwrap_or_else(|error| {
        print_error(&error);
        ExitCode::from(ERROR_STATUS)
    })
}

fn dispatch(command: CliCommand, options: &Options) -> Result<ExitCode> {
    match command {
        CliCommand::Check => hosts::report(&engine::Inspect, Effect::Checked, options),
        CliCommand::Plan => {
            let options = Options { install: options.hosts.get_preflight(), ..options.clone() };
            hosts::report(&engine::Plan, Effect::Planned, &options)
        }
        CliCommand::Apply(args) => args.run(options),
        CliCommand::Generations => generations::run(options),
        CliCommand::Rollback { generation } => {
            hosts::report(&engine::Rollback { to: generation }, Effect::RolledBack, options)
        }
        CliCommand::Gc(task) => gc::run(&task, options),
        CliCommand::Lock(args) => args.run(options),
        CliCommand::Converge(args) => args.run(options),
        CliCommand::Rehearse(task) => hosts::report(&task, Effect::Checked, options),
        CliCommand::Run(args) => Ok(run::run(args, options)),
        CliCommand::Shell(args) => Ok(args.run(options)),
        CliCommand::Diagnose(args) => args.run(options),
        CliCommand::Diff(args) => args.run(options),
        CliCommand::Report(args) => args.run(options),
        CliCommand::Quota(args) => args.run(options),
        CliCommand::Init(args) => args.run(options),
        CliCommand::CloudInit(args) => args.run(options),
        CliCommand::Explain(args) => args.run(options),
        CliCommand::Schema => reference::schema(),
        CliCommand::Completions { shell } => reference::completions(shell),
        CliCommand::Man => reference::man(),
    }
}

/// Writes to standard output, with colour only where it is wanted. A reader that has gone away is not an error.
fn print(output: &str) -> Result<()> {
    write_out(anstream::stdout().lock(), output)
}

/// As [`print`], for output that has no colours, and may be too large to be searched for any.
fn print_plain(output: &str) -> Result<()> {
    write_out(std::io::stdout().lock(), output)
}

fn write_out(mut stdout: impl Write, output: &str) -> Result<()> {
    match stdout.write_all(output.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => crate::bail!("cannot write the output: {error}"),
        _ => Ok(()),
    }
}

/// The width of what [`print`] writes to.
fn width() -> Width {
    Width::of(std::io::stdout())
}

/// Writes an error and its hint to standard error.
fn print_error(error: &Error) {
    let (red, cyan) = (anstyle::AnsiColor::Red.on_default().bold(), anstyle::AnsiColor::Cyan.on_default().bold());
    let mut stderr = anstream::stderr().lock();
    let _ = writeln!(stderr, "{red}error:{red:#} {}", text::safe(&error.message));
    for line in error.hint.iter().flat_map(|hint| hint.lines()) {
        let _ = writeln!(stderr, "{cyan}hint:{cyan:#} {}", text::safe(line));
    }
}
