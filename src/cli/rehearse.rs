//! `preflight rehearse`

use std::process::ExitCode;

use super::{Options, hosts};
use crate::{Result, rehearse::Rehearse, report::Effect, text::Period};

#[derive(clap::Args)]
pub struct Args {
    /// The deadline of each agent, or of CMD
    #[arg(long, value_name = "DURATION", default_value = "1m")]
    timeout: Period,
    /// A harness to judge, in place of the agents and the scorer
    #[arg(last = true, value_name = "CMD")]
    harness: Vec<String>,
}

impl Args {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        hosts::report(&Rehearse { harness: self.harness, timeout: self.timeout }, Effect::Checked, options)
    }
}
