//! Results as text, JSON, JUnit and GitHub annotations.

pub mod diagnosis;
pub mod github;
mod groups;
mod json;
pub mod junit;
pub mod text;

use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;

use crate::{
    check::{CheckId, Finding},
    fleet::HostResult,
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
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

impl<D: Serialize> Report<D> {
    /// 0 ready, 1 not ready, 2 could not do the job.
    pub fn status(&self) -> u8 {
        let of = |host: &HostResult<D>| host.response.as_ref().map_or(2, |answer| u8::from(!answer.is_ready()));
        self.hosts.iter().map(of).max().unwrap_or(0)
    }

    /// Text has colours, which the stream that it is written to strips where they are not wanted.
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Text => text::render(self),
            Format::Json => json::render(self),
            Format::Junit => junit::render(&self.suites()),
            Format::Github => github::render(&self.suites()),
        }
    }

    fn suites(&self) -> Vec<Suite> {
        let suite = |host: &HostResult<D>| Suite {
            name: host.host.clone(),
            findings: match &host.response {
                Ok(answer) => answer.findings.clone(),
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

/// A finding's message, and its fix on a line of its own.
fn details(finding: &Finding) -> String {
    finding.fix.iter().fold(finding.message.clone(), |message, fix| format!("{message}\nfix: {}", fix.summary))
}
