//! A call inside a run whose meter already takes each request through the same quota. It takes no turn of its own: that
//! would be charged twice, and its slot could keep its own requests waiting.

use std::{os::unix::process::CommandExt, process::Command};

use super::{Verb, acquire};
use crate::{Error, Result, cli::ReportFormat, host::Env, meter::environment::is_paced};

/// The lease that such a call is given, and that needs no settling.
const NO_LEASE: &str = "0000000000000";

/// Carries the verb out if it is such a call, and otherwise returns `None`.
pub fn run(verb: &Verb, format: ReportFormat) -> Option<Result<()>> {
    match verb {
        Verb::Run(args) if is_paced(&Env::current(), &args.turn.name) => {
            let error = Command::new(&args.command[0]).args(&args.command[1..]).exec();
            Some(Err(Error::new(format!("cannot start {}: {error}", args.command[0].display()))))
        }
        Verb::Acquire(args) if is_paced(&Env::current(), &args.turn.name) => {
            Some(acquire::print_lease(NO_LEASE, 0, format))
        }
        // The meter has seen any 429 for itself.
        Verb::Settle { lease, .. } if lease.to_string() == NO_LEASE => Some(Ok(())),
        _ => None,
    }
}
