//! Diagnoses: one run in detail, or many runs by cause.

use std::{cmp::Reverse, fmt::Write, time::Duration};

use anstyle::{AnsiColor, Style};
use itertools::Itertools;

use super::{
    github, junit,
    model::{ReportFormat, Suite},
    wrap::Width,
};
use crate::{
    check::{CheckId, Finding},
    diagnose::{Cause, Diagnosis, RunActivity, Survey, TimelineEntry, Verdict},
    host::stored,
    text,
};

const DIM: Style = Style::new().dimmed();
/// How many runs of each cause are named, unless all are asked for.
const MAX_NAMED: usize = 10;

pub fn render(survey: &Survey, format: ReportFormat, verbose: bool, width: Width) -> String {
    match format {
        ReportFormat::Text => as_text(survey, verbose, width),
        ReportFormat::Json => String::from_utf8_lossy(&stored::encode(survey, 1)).into_owned(),
        ReportFormat::Junit => junit::render(&[suite(survey)]),
        ReportFormat::Github => github::render(&[suite(survey)]),
    }
}

/// Makes a finding for each run, under its first cause, so that the counts are counts of runs.
fn suite(survey: &Survey) -> Suite {
    let unknown = CheckId::unlisted("unknown");
    let finding = |run: &Diagnosis| {
        let symptoms =
            run.causes.iter().chain(&run.suspects).map(|cause| format!("\n{}, {}", cause.id, evidence(cause)));
        let message = run.summary.clone() + &symptoms.collect::<String>();
        match (run.causes.first(), run.verdict) {
            (Some(cause), _) => Finding::fail(message).of(cause.id, name(run)).advice(cause.fix()),
            (None, Verdict::Fair) => Finding::pass(message).of(CheckId::unlisted("fair"), name(run)),
            (None, _) => Finding::unknown(message).of(unknown, name(run)),
        }
    };
    let unread = survey.skipped.iter().filter(|file| file.matters);
    let unread = unread.map(|file| Finding::unknown(&file.reason).of(unknown, &file.path));
    Suite { name: "diagnose".into(), findings: survey.runs.iter().map(finding).chain(unread).collect() }
}

fn as_text(survey: &Survey, verbose: bool, width: Width) -> String {
    let mut out = match survey.runs.as_slice() {
        [run] => one_run(run, width),
        runs => table(runs, verbose),
    };
    let (named, others): (Vec<_>, Vec<_>) = survey.skipped.iter().partition(|file| verbose || file.matters);
    if !survey.skipped.is_empty() {
        out.push('\n');
    }
    for file in named {
        let _ = writeln!(out, "skipped {}: {}", file.path, file.reason);
    }
    if !others.is_empty() {
        let files = text::count(others.len(), "file");
        let _ = writeln!(out, "{DIM}Skipped {files} that held no trace; -v names them.{DIM:#}");
    }
    out
}

/// Returns the run's file, and its sample if that holds several.
fn name(run: &Diagnosis) -> String {
    match &run.activity.sample {
        Some(sample) => format!("{}#{sample}", run.path),
        None => run.path.clone(),
    }
}

fn label(verdict: Verdict) -> String {
    let (word, colour) = match verdict {
        Verdict::Fair => ("FAIR", AnsiColor::Green),
        Verdict::Infra => ("INFRA", AnsiColor::Red),
        Verdict::Unknown => ("UNKNOWN", AnsiColor::Yellow),
    };
    let style = colour.on_default().bold();
    format!("{style}{word:7}{style:#}")
}

fn one_run(run: &Diagnosis, width: Width) -> String {
    let mut out = format!("{} ({})\n\n", name(run), run.format.title);
    let paragraph = |lead: String, text: String| width.fill(&lead, 9, &text) + "\n";
    let verdict = || label(run.verdict) + "  ";
    for cause in &run.causes {
        out += &paragraph(
            verdict(),
            format!("{}  {}.\n{}\nfix: {}", cause.id, cause.title(), evidence(cause), cause.fix()),
        );
    }
    if run.causes.is_empty() {
        out += &paragraph(verdict(), run.summary.clone());
    }
    for (what, causes) in [("perhaps", &run.suspects), ("got past", &run.recovered)] {
        for cause in causes {
            out += &paragraph(format!("{what:8} "), format!("{}, {}", cause.id, evidence(cause)));
        }
    }
    if let Some(last) = run.activity.timeline.last() {
        let width = last.line.to_string().len().max(4);
        let timed = last.at.is_some();
        let _ = writeln!(out, "{DIM}{:>width$}{}  event{DIM:#}", "line", if timed { "    time" } else { "" });
        out.extend(run.activity.timeline.iter().map(|entry| row(entry, width, timed)));
        let _ = writeln!(out, "\n{}", totals(&run.activity));
    }
    format!("{}\n", out.trim_end())
}

fn evidence(cause: &Cause) -> String {
    let file = cause.file.as_ref().map(|file| format!(" of {file}")).unwrap_or_default();
    format!("line {}{file}: {}", cause.line, cause.evidence)
}

fn human(seconds: f64) -> String {
    text::human(Duration::from_secs_f64(seconds))
}

fn row(entry: &TimelineEntry, width: usize, timed: bool) -> String {
    let time_width = if timed { 8 } else { 0 };
    let omitted = (entry.omitted > 0).then(|| text::count(entry.omitted as usize, "more event"));
    let between: Vec<_> =
        omitted.into_iter().chain(entry.gap.map(|gap| format!("silent for {}", human(gap)))).collect();
    let mut out = String::new();
    if !between.is_empty() {
        let _ = writeln!(out, "{:1$}  {DIM}… {2}{DIM:#}", "", width + time_width, between.join(", "));
    }
    let at = entry.at.map(human).unwrap_or_default();
    out + &format!("{:>width$}{at:>time_width$}  {}\n", entry.line, entry.event)
}

fn totals(activity: &RunActivity) -> String {
    let parts = [
        activity.model_calls.map(|calls| text::count(calls as usize, "model call")),
        (activity.tool_calls > 0).then(|| text::count(activity.tool_calls as usize, "tool call")),
        activity
            .tokens
            .map(|t| format!("{} tokens ({} in, {} of them cached; {} out)", t.total(), t.input, t.cached, t.output)),
        activity.seconds.map(human),
        activity.stage.as_ref().map(|stage| format!("last state {stage}")),
        (activity.damaged_lines > 0).then(|| text::count(activity.damaged_lines as usize, "damaged line")),
    ];
    parts.into_iter().flatten().join(", ")
}

/// Each run is counted once, under its first cause.
fn table(runs: &[Diagnosis], verbose: bool) -> String {
    let groups = runs.iter().into_group_map_by(|run| (run.verdict, run.causes.first().map_or("", |it| it.id.as_str())));
    let groups =
        groups.into_iter().sorted_by_key(|((verdict, id), runs)| (*verdict, Reverse(runs.len()), *id)).collect_vec();

    let width = groups.iter().map(|((_, id), _)| id.len()).max().unwrap_or_default().max(5);
    let mut out = format!("{DIM}  runs  verdict  cause{DIM:#}\n");
    for ((verdict, id), runs) in &groups {
        let meaning = match runs[0].causes.first() {
            Some(cause) => cause.title(),
            None if *verdict == Verdict::Fair => "The outcome is the model's own".into(),
            None => "The trace does not settle it".into(),
        };
        let _ = writeln!(out, "{:6}  {}  {id:width$}  {meaning}", runs.len(), label(*verdict));
    }
    for ((verdict, id), runs) in groups.iter().filter(|((verdict, _), _)| verbose || *verdict != Verdict::Fair) {
        let _ = match verdict {
            Verdict::Fair => writeln!(out, "\nFair:"),
            Verdict::Infra => writeln!(out, "\nRun again after `preflight explain {id}`:"),
            Verdict::Unknown => writeln!(out, "\nLook at:"),
        };
        let named = if verbose { runs.len() } else { runs.len().min(MAX_NAMED) };
        for run in &runs[..named] {
            let why = run.causes.first().or(run.suspects.first()).map_or_else(|| run.summary.clone(), evidence);
            let _ = writeln!(out, "  {}  {DIM}{}{DIM:#}", name(run), text::shorten(&why, 100));
        }
        if named < runs.len() {
            let _ = writeln!(out, "  and {} more; -v names them all", runs.len() - named);
        }
    }
    let count = |verdict| runs.iter().filter(|run| run.verdict == verdict).count();
    let [fair, infra, unknown] = [Verdict::Fair, Verdict::Infra, Verdict::Unknown].map(count);
    let total = runs.len();
    out + &format!("\nThe model had a fair turn in {fair} of {total} runs. {infra} to run again, {unknown} unknown.\n")
}
