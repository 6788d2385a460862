//! `preflight apply`

use std::process::ExitCode;

use super::{Options, hosts};
use crate::{Error, Result, engine::Apply, report::Effect};

#[derive(clap::Args)]
pub struct Args {
    /// Fetch the tools here, and send each host in -H the archives that it lacks
    #[arg(long)]
    push: bool,
    /// Leave this preflight on this machine's PATH, as -H does on other hosts
    #[arg(long)]
    install: bool,
}

impl Args {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        if self.push && !options.is_remote() {
            return Err(Error::new("--push is for the hosts that -H or --hosts names")
                .hint("name a host, as in: preflight apply -H HOST --push"));
        }
        let mut options = options.clone();
        options.hosts.ssh.push = self.push;
        options.install = self.install || options.hosts.get_preflight();
        hosts::report(&Apply, Effect::Applied, &options)
    }
}
