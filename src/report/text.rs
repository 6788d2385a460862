//! The report for people. Problems come first, each with what will happen, why, and the fix.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use itertools::Itertools;

use super::{
    entries::{self, Entry, Grouping},
    groups::{self, Body, HostGroup},
    model::{Effect, Report},
    wrap::Width,
};
use crate::{
    catalogue::Grade,
    change::Fix,
    check::{Finding, Status},
    fleet::{Changes, HostResult, WorkerResponse},
    text::{count, human, printable},
};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const RED: Style = AnsiColor::Red.on_default();
const GREEN: Style = AnsiColor::Green.on_default();
const CYAN: Style = AnsiColor::Cyan.on_default();

/// The width of a status and the gap after it.
const INDENT: usize = 6;
/// What a screen of 24 lines leaves for the entries.
const SCREEN: usize = 19;
/// The warnings of so few checks are always given in full.
const FEW_CHECKS: usize = 2;

pub(super) fn render<D>(report: &Report<D>, width: Width) -> String {
    let bodies = report.hosts.iter().map(|host| (host, body(host, report, width)));
    let section = |group: &HostGroup<D>| {
        format!("{}\n{}", width.fill("", 0, &format!("{BOLD}{}{BOLD:#}", group.heading())), group.body)
    };
    groups::of(bodies).iter().map(section).collect::<String>() + &width.fill("", 0, &summary(report))
}

fn body<D>(host: &HostResult<D>, report: &Report<D>, width: Width) -> Body {
    let response = match &host.response {
        Ok(response) => response,
        Err(error) => {
            let mut exact = width.fill(&format!("{RED}error:{RED:#} "), 0, &printable(&error.message));
            if let Some(hint) = &error.hint {
                exact += &width.fill(&format!("{CYAN}hint:{CYAN:#} "), 0, &printable(hint));
            }
            return Body { exact: exact + "\n", measured: String::new() };
        }
    };
    // A plan shows what it will fix as changes.
    let is_planned = |finding: &Finding| report.effect == Effect::Planned && finding.due_fix().is_some();
    let is_shown = |entry: &Entry| {
        report.verbose || entry.findings.iter().any(|finding| finding.status < Status::Skip && !is_planned(finding))
    };
    let grouping = if report.verbose { Grouping::ByText } else { Grouping::ByCause };
    let findings = response.findings.iter().filter(|finding| report.verbose || finding.status < Status::Skip);
    let shown = entries::of(&findings.collect_vec(), grouping).into_iter().filter(is_shown).collect_vec();
    let in_full = |entries: &[Entry], width| entries.iter().map(|entry| paragraph(entry, grouping, width)).join("");
    let (graver, warnings) = shown.split_at(shown.partition_point(|entry| entry.findings[0].status.blocks()));
    let is_long = || in_full(&shown, width.or_usual()).lines().count() > SCREEN;
    let checks = warnings.iter().map(|entry| entry.findings[0].id).unique().count();
    let measured = if !report.verbose && checks > FEW_CHECKS && is_long() {
        in_full(graver, width) + &in_brief(warnings, width)
    } else {
        in_full(&shown, width)
    };
    Body { exact: changes(&response.changes, report.verbose, width), measured }
}

/// Renders findings with no report around them.
pub fn findings(findings: &[Finding], width: Width) -> String {
    let entries = entries::of(&findings.iter().collect_vec(), Grouping::ByText);
    entries.iter().map(|entry| paragraph(entry, Grouping::ByText, width)).collect()
}

/// Gives each warning only its first line, so that they do not push the failures off the screen.
fn in_brief(warnings: &[Entry], width: Width) -> String {
    let line = |entry: &Entry| {
        let first_line = |finding: &Finding| {
            let line = finding.message.lines().next().unwrap_or_default();
            if entry.findings.len() > 1 { entries::without_asides(line) } else { line.into() }
        };
        let text = format!("{}: {}", one_line(&entry.subjects()), message(entry, first_line));
        width.fill(&heading(entry.findings[0]), INDENT, &text)
    };
    let more = format!("{DIM}For a warning in full, with its fix, add --only ID or -v.{DIM:#}");
    warnings.iter().map(line).join("") + &width.fill(&" ".repeat(INDENT), INDENT, &more) + "\n"
}

fn heading(finding: &Finding) -> String {
    let (label, colour) = match finding.status {
        Status::Fail => ("FAIL", RED),
        Status::Unknown => ("????", AnsiColor::Magenta.on_default()),
        Status::Warn => ("WARN", AnsiColor::Yellow.on_default()),
        Status::Skip => ("skip", DIM),
        Status::Pass => ("pass", GREEN),
    };
    let colour = colour.bold();
    format!("{colour}{label}{colour:#}  {BOLD}{}{BOLD:#}  ", printable(finding.id.as_str()))
}

fn paragraph(entry: &Entry, grouping: Grouping, width: Width) -> String {
    let first = entry.findings[0];
    let margin = " ".repeat(INDENT);
    let mut output = width.fill(&heading(first), INDENT, &one_line(&entry.subjects()));
    output += &width.fill(&margin, INDENT, &message(entry, |finding| finding.message.clone()));
    if let Some(fix) = &first.fix {
        let lead = lead(first, fix);
        let mut summary = printable(&fix.summary);
        let summaries = entry.findings.iter().flat_map(|finding| &finding.fix).map(|fix| &fix.summary);
        match summaries.unique().count() - 1 {
            0 => {}
            others => summary += &format!(", and likewise for {others} more"),
        }
        output += &width.fill(&format!("{margin}{CYAN}{lead}{CYAN:#} "), INDENT + lead.len() + 1, &summary);
    }
    let quoted = match grouping {
        Grouping::ByCause => Vec::from_iter(entry.steps.iter().find(|step| step.status.blocks())),
        Grouping::ByText => entry.steps.iter().collect(),
    };
    for step in quoted {
        // Beside a known failure, the agent's first words are enough to show that it is real.
        let lines = if matches!(grouping, Grouping::ByCause) && first.status.blocks() { 2 } else { usize::MAX };
        let said = format!("{}: {}", one_line(&step.subject), printable(&step.message).lines().take(lines).join("\n"));
        output += &width.fill(&format!("{margin}{DIM}{}{DIM:#}  ", step.id), INDENT + 2, &said);
    }
    output + "\n"
}

/// Returns what the first finding says, with its subject if the others have other particulars.
fn message(entry: &Entry, says: impl Fn(&Finding) -> String) -> String {
    let first = entry.findings[0];
    let message = says(first);
    if entry.findings.iter().all(|other| says(other) == message) {
        return printable(&message);
    }
    format!("{}, for one: {}", one_line(&first.subject), printable(&message))
}

fn one_line(text: &str) -> String {
    printable(text).replace('\n', " ")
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

fn changes(changes: &Changes, verbose: bool, width: Width) -> String {
    let mut output = String::new();
    let files = if verbose { changes.files.clone() } else { super::crowded::summed_up(&changes.files) };
    for file in &files {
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
    let notes: String = changes.notes.iter().map(|note| width.fill("", 0, &printable(note))).collect();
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
    let all = responses.iter().flat_map(|response| counted(&response.findings)).collect_vec();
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
            Effect::Locked => "profiles locked",
            _ => "hosts ready",
        };
        format!("{ready} of {total} {state}{trouble}.")
    });
    let tally = all.first().map(|_| format!("{} in {}.", tally(all.iter().copied()), human(report.took)));
    let mut remedy = if report.effect == Effect::Checked { remedy(&all, &report.apply_command) } else { None };
    if let Some(remedy) = &mut remedy
        && responses.len() < report.hosts.len()
    {
        remedy.insert_str(remedy.len() - 1, ", on the hosts that answered");
    }
    let sentences: Vec<_> = [hosts, tally, changes, remedy].into_iter().flatten().collect();
    if sentences.is_empty() && !responses.is_empty() { "Nothing to check.".into() } else { sentences.join(" ") }
}

/// A step of a rehearsal and its cause count as one.
fn counted(findings: &[Finding]) -> Vec<&Finding> {
    let all = findings.iter().collect_vec();
    findings.iter().filter(|finding| !entries::is_explained(finding, &all)).collect()
}

fn remedy(findings: &[&Finding], apply: &str) -> Option<String> {
    let failures = findings.iter().filter(|finding| finding.status.blocks()).collect_vec();
    let has_warnings = findings.iter().any(|finding| finding.status == Status::Warn);
    let fixes = || failures.iter().filter_map(|finding| finding.fix.as_ref());
    let due = fixes().filter(|fix| fix.due).count();
    let more = fixes().filter(|fix| !fix.due && fix.grade == Grade::Disposable).count();
    let how_many = |number: usize| match (number == failures.len(), number) {
        (true, 1) if has_warnings => "the failure".into(),
        (true, _) if has_warnings => "every failure".into(),
        (false, _) if has_warnings => format!("{number} of the failures"),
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
