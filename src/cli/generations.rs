//! `preflight generations`

use std::{fmt::Write, process::ExitCode};

use super::{Options, hosts};
use crate::{
    Result,
    engine::{GenerationList, Generations},
    text::{self, printable},
};

pub fn run(options: &Options) -> Result<ExitCode> {
    hosts::list(&Generations, options, |answer| table(&answer.detail, options.verbose))
}

fn table(history: &GenerationList, verbose: bool) -> String {
    let mut output = String::from("  0  the host as it was found\n");
    if history.pruned_through > 0 {
        let _ = writeln!(output, "     up to {}: removed by gc", history.pruned_through);
    }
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
