//! What the command line asks of a run.

use std::{ffi::OsString, num::NonZeroU64, path::PathBuf};

use clap::builder::NonEmptyStringValueParser;

use crate::text::{Period, assignment};

#[derive(clap::Args)]
pub struct RunArgs {
    /// End the command after this long [default: the profile's run.timeout]
    #[arg(long, value_name = "DURATION", value_parser = limit)]
    pub timeout: Option<Period>,
    /// End it after this long with no output and no change in a trace
    #[arg(long, value_name = "DURATION", value_parser = limit)]
    pub stall: Option<Period>,
    /// How long its processes have between SIGTERM and SIGKILL
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    pub grace: Period,
    /// A file or folder of its traces, to watch for progress and diagnose at the end (repeatable)
    #[arg(long = "trace", value_name = "PATH")]
    pub traces: Vec<PathBuf>,
    /// Lock this name in place of the workspace (repeatable)
    #[arg(long = "lock", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub locks: Vec<String>,
    /// The command's standard input
    #[arg(long, value_enum, default_value = "inherit")]
    pub stdin: Stdin,
    /// Write the receipt here [default: a new file in ~/.local/state/preflight/receipts]
    #[arg(long, value_name = "FILE")]
    pub receipt: Option<PathBuf>,
    /// Record a condition that only the harness knows, for `diff` to compare (repeatable)
    #[arg(long = "condition", value_name = "NAME=VALUE", value_parser = assignment)]
    pub conditions: Vec<(String, String)>,
    /// Record what is no condition, such as the task, for `report` to show (repeatable)
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = label)]
    pub labels: Vec<(String, String)>,
    /// An argument of the command that only names its task, for `diff` to pass over (repeatable)
    #[arg(long = "task", value_name = "WORD", value_parser = NonEmptyStringValueParser::new())]
    pub tasks: Vec<String>,
    /// Record every request for a model that the command or its descendants make
    #[arg(long)]
    meter: bool,
    /// Also admit each request through this quota of the profile
    #[arg(long, value_name = "NAME")]
    pub quota: Option<String>,
    /// Also refuse requests once the run has used this many tokens, and end it
    #[arg(long, value_name = "TOKENS", value_parser = tokens)]
    pub budget: Option<NonZeroU64>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}

impl RunArgs {
    pub fn is_metered(&self) -> bool {
        self.meter || self.quota.is_some() || self.budget.is_some()
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Stdin {
    Inherit,
    Null,
}

/// timeout(1) takes 0 for no limit, so it must not pass for a limit that has already run out.
fn limit(text: &str) -> Result<Period, String> {
    let limit: Period = text.parse()?;
    if limit.0.is_zero() { Err("for no limit, leave the option out".into()) } else { Ok(limit) }
}

/// Underscores may part the digits, as in a profile.
fn tokens(text: &str) -> Result<NonZeroU64, &'static str> {
    text.replace('_', "").parse().map_err(|_| "it must be a whole number of at least 1, such as 2_000_000")
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = assignment(text)?;
    if name.is_empty() { Err("a label needs a name, as in task=7") } else { Ok((name, value)) }
}
