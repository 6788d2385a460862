//! What a report is made from.

use std::time::Duration;

use clap::ValueEnum;

use crate::{
    check::{CheckId, Finding},
    fleet::HostResult,
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum ReportFormat {
    #[default]
    Text,
    Json,
    Junit,
    Github,
}

/// What a command did to the hosts, which sets the tense of its report.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Checked,
    Planned,
    Applied,
    RolledBack,
    /// Each "host" is one profile's trial on a throwaway copy.
    Converged,
    /// Each "host" is one profile, with the hosts that it was locked for.
    Locked,
}

pub struct Report<D> {
    pub hosts: Vec<HostResult<D>>,
    pub effect: Effect,
    pub took: Duration,
    /// `preflight apply` with the flags that were given, ready to paste.
    pub apply_command: String,
    /// Show passes and skips too.
    pub verbose: bool,
}

/// Findings under one name, such as a host's.
pub struct Suite {
    pub name: String,
    pub findings: Vec<Finding>,
}

impl<D> Report<D> {
    /// Returns the exit status: 0 if every host is ready, 1 if one is not, and 2 if the job could not be done.
    pub fn status(&self) -> u8 {
        let of = |host: &HostResult<D>| host.response.as_ref().map_or(2, |response| u8::from(!response.is_ready()));
        self.hosts.iter().map(of).max().unwrap_or(0)
    }

    pub(super) fn suites(&self) -> Vec<Suite> {
        let suite = |host: &HostResult<D>| Suite {
            name: host.host.clone(),
            findings: match &host.response {
                Ok(response) => response.findings.clone(),
                Err(error) => {
                    let finding = Finding::unknown(crate::text::printable(&error.message))
                        .of(CheckId::unlisted("host"), &host.host);
                    vec![error.hint.iter().fold(finding, Finding::advice)]
                }
            },
        };
        self.hosts.iter().map(suite).collect()
    }
}

/// Returns a finding's message, and its fix on a line of its own.
pub fn details(finding: &Finding) -> String {
    match &finding.fix {
        Some(fix) => format!("{}\nfix: {}", finding.message, fix.summary),
        None => finding.message.clone(),
    }
}
