//! `preflight generations`

use std::{fmt::Write, process::ExitCode};

use super::{Options, ReportFormat, hosts, print, print_error};
use crate::{
    Result,
    engine::{GenerationList, Generations},
    report::{self, Effect},
    text::{self, printable},
};

pub fn run(options: &Options) -> Result<ExitCode> {
    let report = hosts::perform(&Generations, Effect::Checked, options)?;
    if options.format != ReportFormat::Text {
        return hosts::print_report(&report, options);
    }
    for host in &report.hosts {
        let heading = if report.hosts.len() > 1 { format!("{}\n", printable(&host.host)) } else { String::new() };
        match &host.response {
            Ok(answer) if answer.is_ready() => print(&(heading + &table(&answer.detail, options.verbose)))?,
            Ok(answer) => print(&(heading + &report::text::findings(&answer.findings, super::width())))?,
            Err(error) => print_error(&error.clone().at(&host.host)),
        }
    }
    Ok(report.status().into())
}

fn table(history: &GenerationList, verbose: bool) -> String {
    let mut output = String::from("  0  the host as it was found\n");
    for entry in &history.generations {
        if let Some(damage) = &entry.damaged {
            let _ = writeln!(output, "{:3}  damaged: {damage}", entry.number);
            continue;
        }
        let what = match (entry.restores, &entry.profile, &entry.hash) {
            (Some(target), ..) => format!("rollback to {target}"),
            (None, name, hash) => {
                format!("apply {} ({:.8})", name.as_deref().unwrap_or("?"), hash.as_deref().unwrap_or("?"))
            }
        };
        let time = entry.time.strftime("%F %T UTC");
        let state = if entry.finished { "" } else { ", cut short" };
        let _ = writeln!(output, "{:3}  {time}  {what}{state}", entry.number);
        let changes: Vec<_> =
            entry.files.iter().map(|path| path.display().to_string()).chain(entry.actions.clone()).collect();
        let shown = if verbose { changes.len() } else { 5 };
        changes.iter().take(shown).for_each(|change| output += &format!("       {}\n", change.replace('\n', " ")));
        if changes.len() > shown {
            let _ = writeln!(output, "       and {}; -v lists them", text::count(changes.len() - shown, "other"));
        }
    }
    printable(&output)
}
