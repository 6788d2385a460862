//! The report for people. Problems come first, each with what will happen, why, and the fix.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use itertools::Itertools;

use super::{
    groups::{self, Body, HostGroup},
    model::{Effect, Report},
};
use crate::{
    catalogue::Grade,
    change::Fix,
    check::{Finding, Status},
    engine::{Changes, WorkerResponse},
    fleet::HostResult,
    text::{count, human, printable},
};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const RED: Style = AnsiColor::Red.on_default();
const GREEN: Style = AnsiColor::Green.on_default();
const CYAN: Style = AnsiColor::Cyan.on_default();

pub(super) fn render<D>(report: &Report<D>) -> String {
    let bodies = report.hosts.iter().map(|host| (host, body(host, report)));
    let section = |group: &HostGroup<D>| format!("{BOLD}{}{BOLD:#}\n\n{}", group.heading(), group.body);
    groups::of(bodies).iter().map(section).collect::<String>() + &summary(report)
}

fn body<D>(host: &HostResult<D>, report: &Report<D>) -> Body {
    let response = match &host.response {
        Ok(response) => response,
        Err(error) => {
            let hint = error.hint.as_ref().map(|hint| format!("\n{CYAN}hint:{CYAN:#} {}", printable(hint)));
            let exact = format!("{RED}error:{RED:#} {}{}\n\n", printable(&error.message), hint.unwrap_or_default());
            return Body { exact, measured: String::new() };
        }
    };
    // A plan shows what it will fix as changes.
    let is_planned = |finding: &Finding| report.effect == Effect::Planned && finding.due_fix().is_some();
    let shown = response
        .findings
        .iter()
        .filter(|finding| report.verbose || (finding.status < Status::Skip && !is_planned(finding)));
    Body { exact: changes(&response.changes), measured: findings(shown) }
}

/// Renders each finding as a paragraph. Neighbours that differ only in their subjects share one.
pub fn findings<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> String {
    let mut output = String::new();
    let mut findings = findings.into_iter().peekable();
    while let Some(finding) = findings.next() {
        let (label, colour) = match finding.status {
            Status::Fail => ("FAIL", RED),
            Status::Unknown => ("????", AnsiColor::Magenta.on_default()),
            Status::Warn => ("WARN", AnsiColor::Yellow.on_default()),
            Status::Skip => ("skip", DIM),
            Status::Pass => ("pass", GREEN),
        };
        let colour = colour.bold();
        let subject = printable(&finding.subject).replace('\n', " ");
        let _ =
            writeln!(output, "{colour}{label}{colour:#}  {BOLD}{}{BOLD:#}  {subject}", printable(finding.id.as_str()));
        let said = |it: &'a Finding| {
            (it.status, it.id, &it.message, it.fix.as_ref().map(|fix| (fix.grade, &fix.summary, fix.due)))
        };
        if findings.peek().is_some_and(|next| said(next) == said(finding)) {
            continue;
        }
        for line in printable(&finding.message).lines() {
            let _ = writeln!(output, "      {line}");
        }
        if let Some(fix) = &finding.fix {
            let lead = lead(finding, fix);
            let summary = printable(&fix.summary).replace('\n', &format!("\n      {:1$} ", "", lead.chars().count()));
            let _ = writeln!(output, "      {CYAN}{lead}{CYAN:#} {summary}");
        }
        output.push('\n');
    }
    output
}

/// Says what it takes for `apply` to make a fix that it would not make as things stand.
fn lead(finding: &Finding, fix: &Fix) -> String {
    match fix.grade {
        _ if fix.due => "fix:".into(),
        Grade::Advice => "to do:".into(),
        Grade::Disposable => "fix, with --disposable:".into(),
        Grade::Safe => format!("fix, with --only {}:", finding.id),
    }
}

fn changes(changes: &Changes) -> String {
    let mut output = String::new();
    for file in &changes.files {
        let summary = if file.summary.is_empty() { String::new() } else { format!("  {DIM}{}{DIM:#}", file.summary) };
        let _ = writeln!(output, "{BOLD}{}{BOLD:#}{summary}", printable(&file.path.to_string_lossy()));
        for line in printable(&file.diff).lines() {
            let colour = match line.as_bytes().first() {
                Some(b'+') => GREEN,
                Some(b'-') => RED,
                _ => DIM,
            };
            let _ = writeln!(output, "  {colour}{line}{colour:#}");
        }
    }
    for action in &changes.actions {
        let _ = writeln!(output, "{BOLD}{}{BOLD:#}", printable(action));
    }
    let notes: String = changes.notes.iter().map(|note| printable(note) + "\n").collect();
    [output, notes].into_iter().filter(|paragraph| !paragraph.is_empty()).map(|paragraph| paragraph + "\n").collect()
}

/// Returns a count such as "2 failed, 1 warning, 41 passed".
pub fn tally<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> String {
    let mut counts = [0; 5];
    for finding in findings {
        counts[finding.status as usize] += 1;
    }
    let [failed, unknown, warned, skipped, passed] = counts;
    let problems = [
        (failed, format!("{failed} failed")),
        (unknown, format!("{unknown} unknown")),
        (warned, count(warned, "warning")),
        (skipped, format!("{skipped} skipped")),
    ];
    let words = problems.into_iter().filter(|(number, _)| *number > 0).map(|(_, words)| words);
    words.chain([format!("{passed} passed")]).join(", ")
}

fn summary<D>(report: &Report<D>) -> String {
    let responses: Vec<_> = report.hosts.iter().filter_map(|host| host.response.as_ref().ok()).collect();
    let all = || responses.iter().flat_map(|response| &response.findings);
    let changed: usize = responses.iter().map(|response| response.changes.count()).sum();
    let unknown = report.hosts.iter().filter(|host| host.changed().is_none()).count();
    let changes = match (report.effect, &responses[..]) {
        (Effect::Checked | Effect::Converged, _) => None,
        (Effect::Planned, _) if changed == 0 => Some("Nothing to change.".into()),
        (Effect::Planned, _) => Some(format!("`{}` would make {}.", report.apply_command, count(changed, "change"))),
        _ if unknown == report.hosts.len() => Some("What was changed is not known.".into()),
        _ if unknown > 0 => Some(format!(
            "What was changed on {} is not known; elsewhere, made {}.",
            count(unknown, "host"),
            count(changed, "change")
        )),
        (_, [WorkerResponse { changes: Changes { generation: Some(number), .. }, .. }]) => {
            Some(format!("Made {}, as generation {number}.", count(changed, "change")))
        }
        _ if changed == 0 => Some("Changed nothing.".into()),
        _ => Some(format!("Made {}.", count(changed, "change"))),
    };
    let hosts = (report.hosts.len() > 1).then(|| {
        let total = report.hosts.len();
        let ready = responses.iter().filter(|response| response.is_ready()).count();
        let trouble = match total - responses.len() {
            0 => String::new(),
            errors => format!(", {errors} with an error"),
        };
        let state = match report.effect {
            Effect::RolledBack => "hosts done",
            Effect::Converged => "profiles settle",
            _ => "hosts ready",
        };
        format!("{ready} of {total} {state}{trouble}.")
    });
    let tally = all().next().map(|_| format!("{} in {}.", tally(all()), human(report.took)));
    let failures = all().filter(|finding| finding.status.blocks()).collect();
    let remedy = if report.effect == Effect::Checked { remedy(failures, &report.apply_command) } else { None };
    let sentences: Vec<_> = [hosts, tally, changes, remedy].into_iter().flatten().collect();
    if sentences.is_empty() && !responses.is_empty() {
        "Nothing to check.\n".into()
    } else {
        sentences.join(" ") + "\n"
    }
}

fn remedy(failures: Vec<&Finding>, apply: &str) -> Option<String> {
    let fixes = || failures.iter().filter_map(|finding| finding.fix.as_ref());
    let due = fixes().filter(|fix| fix.due).count();
    let more = fixes().filter(|fix| !fix.due && fix.grade == Grade::Disposable).count();
    let how_many = |number: usize| match (number == failures.len(), number) {
        (true, 1) => "it".into(),
        (true, 2) => "both".into(),
        (true, _) => "them all".into(),
        (false, _) => format!("{number} of them"),
    };
    match (due, more) {
        (0, 0) => None,
        (_, 0) => Some(format!("`{apply}` fixes {}.", how_many(due))),
        (0, _) => Some(format!("On a throwaway machine, `{apply} --disposable` fixes {}.", how_many(more))),
        _ => Some(format!("`{apply}` fixes {}, and with --disposable {}.", how_many(due), how_many(due + more))),
    }
}
