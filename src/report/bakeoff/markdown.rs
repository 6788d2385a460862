//! A bake-off for a job's summary on GitHub, which takes up to 1 MiB. All text that came from a run is set as code.

use std::fmt::Write;

use itertools::Itertools;

use super::words::{self, FIGURES};
use crate::{
    bakeoff::{Bakeoff, Group, Run, Totals},
    diagnose::Verdict,
    text::{count, shorten},
};

/// How many groups, conditions of a group, runs of a cause and skipped files are named, unless all are asked for.
const MAX_NAMED: usize = 20;

pub fn render(bakeoff: &Bakeoff, verbose: bool) -> String {
    let most = if verbose { usize::MAX } else { MAX_NAMED };
    let mut out = format!("## {}\n\n{}\n\n", words::headline(&bakeoff.totals), escaped(&words::lead(bakeoff)));
    out += &table(bakeoff, most);
    for note in words::caveats(&bakeoff.totals, code) {
        let _ = writeln!(out, "\n{note}");
    }
    for reason in words::reasons(bakeoff) {
        let action = if reason.verdict == Verdict::Infra { "Repeat" } else { "Look at" };
        let runs = count(reason.runs.len(), "run");
        let _ = writeln!(out, "\n### {action} {runs}: {}\n", code(reason.id));
        // Both are from the fault's page, which is Markdown.
        let _ = writeln!(out, "{}\n", format!("{}. {}", reason.title, reason.fix.unwrap_or_default()).trim_end());
        out += &list(reason.runs.iter().map(|run| line(run)), most);
    }
    let groups = bakeoff.groups.iter().take(most).map(|group| describe(group, most)).join("");
    if !groups.is_empty() {
        out += &format!("\n### Groups\n{groups}");
    }
    if !bakeoff.skipped.is_empty() {
        let files = bakeoff.skipped.iter().map(|file| format!("{}: {}", code(&file.path), code(&file.reason)));
        out += &format!("\n### Skipped files\n\n{}", list(files, most));
    }
    out
}

fn table(bakeoff: &Bakeoff, most: usize) -> String {
    let columns = words::columns(&bakeoff.totals);
    // Two dollar signs on a line would start a formula.
    let row = |name: String, totals: &Totals| {
        format!(
            "| {name} | {} |\n",
            words::figures(totals)[..columns].join(" | ").replace('$', "\\$").replace('<', "&lt;")
        )
    };
    let mut out = format!("| group | {} |\n|---|{}\n", FIGURES[..columns].join(" | "), "--:|".repeat(columns));
    for group in bakeoff.groups.iter().take(most) {
        out += &row(format!("**{}** {}", group.id, code(&group.name)), &group.totals);
    }
    if bakeoff.groups.len() > 1 {
        out += &row(format!("**all {} groups**", bakeoff.groups.len()), &bakeoff.totals);
    }
    out
}

fn describe(group: &Group, most: usize) -> String {
    let mut items = Vec::new();
    for verdict in [Verdict::Infra, Verdict::Unknown] {
        let causes = words::causes(&group.totals, verdict);
        if !causes.is_empty() {
            items.push(format!("{}: {}", words::verdict(verdict), code(&causes)));
        }
    }
    if group.gaps.is_empty() {
        items.extend(words::pooling(group));
    } else {
        items.push(format!(
            "Do not pool its results. Not known to be alike: {}",
            group.gaps.iter().map(|gap| code(gap)).join(", ")
        ));
    }
    items.extend(words::conditions(group).into_iter().map(|(name, value)| code(&format!("{name} = {value}"))));
    if items.is_empty() {
        return String::new();
    }
    format!("\n**{}** {}\n\n{}", group.id, code(&group.name), list(items.into_iter(), most))
}

fn line(run: &Run) -> String {
    let name =
        [words::place(run), words::labels(run)].iter().filter(|part| !part.is_empty()).map(|part| code(part)).join(" ");
    format!("{name}: {}", code(words::why(run)))
}

fn list(items: impl ExactSizeIterator<Item = String>, most: usize) -> String {
    let left_out = items.len().saturating_sub(most);
    let rest = (left_out > 0).then(|| format!("and {left_out} more"));
    items.take(most).chain(rest).map(|item| format!("- {item}\n")).collect()
}

/// For our own sentences, which may name a condition.
fn escaped(text: &str) -> String {
    let escape = |c: char| if "\\`*_[]<>&$~#@".contains(c) { format!("\\{c}") } else { c.into() };
    text.chars().map(escape).collect()
}

/// In code, GitHub makes no link, mention or emoji of anything.
fn code(text: &str) -> String {
    let text = shorten(text, 300);
    if !text.trim().is_empty() && !text.contains(['`', '|']) {
        return format!("`{text}`");
    }
    // A bar ends a table's cell even between backticks, and inside the tag Markdown still applies.
    let escape = |c: char| if c.is_ascii_punctuation() { format!("&#{};", u32::from(c)) } else { c.into() };
    format!("<code>{}</code>", text.chars().map(escape).collect::<String>())
}
