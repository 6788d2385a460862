//! A bake-off for a terminal.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use itertools::Itertools;

use super::words::{self, FIGURES};
use crate::{
    bakeoff::{Bakeoff, Group, Run},
    diagnose::Verdict,
    report::Width,
    text::{count, shorten},
};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
/// How many groups, conditions of a group, runs of a cause and skipped files are named, unless all are asked for.
const MAX_NAMED: usize = 10;

pub fn render(bakeoff: &Bakeoff, verbose: bool, width: Width) -> String {
    let most = if verbose { usize::MAX } else { MAX_NAMED };
    let paragraph = |text: &str| width.fill("", 0, text);
    let headline = words::headline(&bakeoff.totals);
    let mut out = paragraph(format!("{BOLD}{headline}{BOLD:#} {}", words::lead(bakeoff)).trim_end());
    out += &format!("\n{}", table(bakeoff, most));
    for note in words::caveats(&bakeoff.totals, str::to_owned).into_iter().chain(words::grouping_hint(&bakeoff.groups))
    {
        out += &paragraph(&format!("{DIM}{note}{DIM:#}"));
    }
    for group in bakeoff.groups.iter().take(most) {
        out += &describe(group, most, width);
    }
    for reason in words::reasons(bakeoff) {
        let (action, colour) = match reason.verdict {
            Verdict::Infra => ("Repeat", AnsiColor::Red),
            _ => ("Look at", AnsiColor::Yellow),
        };
        let style = colour.on_default().bold();
        let runs = count(reason.runs.len(), "run");
        out +=
            &format!("\n{}", paragraph(&format!("{style}{action} {runs}{style:#}  {}  {}.", reason.id, reason.title)));
        out.extend(reason.fix.map(|fix| width.fill("  fix: ", 7, &fix)));
        out += &list(reason.runs.iter().map(|run| line(run)), most);
    }
    if verbose && bakeoff.totals.fair > 0 {
        out += &format!(
            "\n{BOLD}Fair{BOLD:#}\n{}",
            list(bakeoff.with_verdict(Verdict::Fair).map(line).collect_vec().into_iter(), most)
        );
    }
    if !bakeoff.skipped.is_empty() {
        let files = bakeoff.skipped.iter().map(|file| format!("{}: {}", file.path, file.reason));
        out += &format!("\n{BOLD}Skipped{BOLD:#}\n{}", list(files, most));
    }
    out
}

fn table(bakeoff: &Bakeoff, most: usize) -> String {
    let columns = words::columns(&bakeoff.totals);
    let mut rows = vec![("group", FIGURES.map(String::from))];
    rows.extend(bakeoff.groups.iter().take(most).map(|group| (group.id.as_str(), words::figures(&group.totals))));
    if bakeoff.groups.len() > 1 {
        rows.push(("all", words::figures(&bakeoff.totals)));
    }
    let widths =
        (0..columns).map(|column| rows.iter().map(|(_, cells)| cells[column].chars().count()).max().unwrap_or(0));
    let widths = widths.collect_vec();
    let mut out = String::new();
    for (number, (name, cells)) in rows.iter().enumerate() {
        let cells = cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:>width$}")).join("  ");
        let style = if number == 0 { DIM } else { Style::new() };
        let _ = writeln!(out, "{style}{name:5}  {cells}{style:#}");
    }
    if bakeoff.groups.len() > most {
        let _ = writeln!(out, "{DIM}That is {most} of {} groups; -v shows them all.{DIM:#}", bakeoff.groups.len());
    }
    out
}

fn describe(group: &Group, most: usize, width: Width) -> String {
    let mut out = format!("\n{BOLD}{}  {}{BOLD:#}\n", group.id, group.name);
    for verdict in [Verdict::Infra, Verdict::Unknown] {
        let causes = words::causes(&group.totals, verdict);
        if !causes.is_empty() {
            out += &width.fill("  ", 4, &format!("{}: {causes}", words::verdict(verdict)));
        }
    }
    out.extend(words::pooling(group).map(|note| width.fill("  ", 2, &note)));
    let conditions = words::conditions(group).into_iter().map(|(name, value)| format!("{DIM}{name} ={DIM:#} {value}"));
    out + &list(conditions, most)
}

fn line(run: &Run) -> String {
    let parts = [words::place(run), words::labels(run), format!("{DIM}{}{DIM:#}", shorten(words::why(run), 100))];
    parts.iter().filter(|part| !part.is_empty()).join("  ")
}

fn list(items: impl ExactSizeIterator<Item = String>, most: usize) -> String {
    let left_out = items.len().saturating_sub(most);
    let mut out: String = items.take(most).map(|item| format!("  {item}\n")).collect();
    if left_out > 0 {
        let _ = writeln!(out, "  and {left_out} more; -v names them all");
    }
    out
}
