//! `preflight shell`

use std::{ffi::OsString, process::ExitCode};

use super::Options;
use crate::{
    Error, Result,
    run::{self, Ending},
};

#[derive(clap::Args)]
pub struct Args {
    /// The command and its arguments [default: your shell]
    #[arg(trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self, options: &Options) -> ExitCode {
        self.supervise(options).inspect_err(super::print_error).unwrap_or(Ending::NOT_STARTED).into()
    }

    fn supervise(self, options: &Options) -> Result<u8> {
        if options.is_remote() {
            let hint = format!("ssh -t HOST {} shell", options.program_on_host());
            return Err(Error::new("`shell` works on this machine only").hint(hint));
        }
        run::shell(self.command, options.request()?)
    }
}
