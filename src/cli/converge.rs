//! `preflight converge`

use std::{path::PathBuf, process::ExitCode, time::Instant};

use super::{Options, hosts};
use crate::{
    Result,
    converge::Converge,
    fleet::{HostResult, LOCAL, Nothing},
    report::{Effect, ReportFormat},
    text::Period,
};

#[derive(clap::Args)]
pub struct Args {
    /// Built-in names or paths, each tried on a copy of its own [default: as for every command]
    #[arg(value_name = "PROFILE")]
    profiles: Vec<String>,
    /// Copy this root file system, such as mmdebstrap makes, in place of the machine's
    #[arg(long, value_name = "DIR")]
    image: Option<PathBuf>,
    /// For each profile
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    timeout: Period,
}

impl Args {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        let started = Instant::now();
        let task = Converge { image: self.image, timeout: self.timeout };
        let mut results = Vec::new();
        if self.profiles.is_empty() {
            results = hosts::perform(&task, Effect::Converged, options)?.hosts;
        }
        for profile in self.profiles {
            let mut options = Options { profile: Some(profile.clone()), ..options.clone() };
            options.hosts.ignores_profiles = true;
            // One profile that cannot be tried does not stop the others.
            let failed = |error| vec![HostResult::<Nothing> { host: LOCAL.into(), response: Err(error) }];
            let hosts = hosts::perform(&task, Effect::Converged, &options).map_or_else(failed, |report| report.hosts);
            let name = |HostResult { host, response }: &HostResult<Nothing>| match host.as_str() {
                // Its heading names the profile already.
                _ if response.is_ok() && options.format() == ReportFormat::Text => host.clone(),
                LOCAL => profile.clone(),
                _ => format!("{profile} on {host}"),
            };
            results.extend(hosts.into_iter().map(|result| HostResult { host: name(&result), ..result }));
        }
        hosts::print_report(&hosts::new_report(results, Effect::Converged, started, options), options)
    }
}
