//! `preflight init`

use std::{path::PathBuf, process::ExitCode, time::Instant};

use super::{Options, hosts, print};
use crate::{
    Result,
    engine::{Init, SaveProfile},
    fleet::{self, HostResult},
    report::Effect,
    text::shell_word,
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write it, or - for standard output
    #[arg(default_value = "preflight.toml")]
    file: PathBuf,
}

impl Args {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        let report = hosts::perform(&Init, Effect::Checked, options)?;
        let text = match &report.hosts[..] {
            [host] if report.status() == 0 => &host.response.as_ref().map_err(Clone::clone)?.detail.text,
            [_] => return hosts::print_report(&report, options),
            _ => crate::bail!("`init` describes one host"),
        };
        if self.file.as_os_str() == "-" {
            return print(text).map(|()| ExitCode::SUCCESS);
        }
        let started = Instant::now();
        let saved = fleet::local(&options.request()?, &SaveProfile { file: self.file.clone(), text: text.clone() })?;
        if !saved.is_ready() {
            let report = hosts::new_report(vec![HostResult::local(saved)], Effect::Checked, started, options);
            return hosts::print_report(&report, options);
        }
        let path = PathBuf::from(".").join(&self.file).components().collect::<PathBuf>();
        print(&format!(
            "Wrote {}. Check this host against it:\n  preflight -p {}\n",
            self.file.display(),
            shell_word(&path)
        ))?;
        Ok(ExitCode::SUCCESS)
    }
}
