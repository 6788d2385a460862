//! What text, Markdown and the page all say of a bake-off.

use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;

use crate::{
    bakeoff::{Bakeoff, CauseCount, Group, Pooling, Run, Totals},
    diagnose::{Cause, Verdict},
    run::diff,
    text::{self, count},
};

/// The columns of [`figures`].
pub const FIGURES: [&str; 10] =
    ["runs", "fair", "infra", "unknown", "tokens", "cost", "queued", "model", "rest", "unsplit"];

/// From this many groups on, one condition may be what parts most of them.
const MANY_GROUPS: usize = 8;
/// Parts of the names of the conditions that may come with a task.
const OF_TASK: [&str; 4] = ["commit", "declared.", ".instructions.", "program.arguments"];

/// Returns the answer, in a sentence.
pub fn headline(totals: &Totals) -> String {
    let Totals { runs, fair, infra, .. } = *totals;
    match (runs, infra) {
        (1, 1) => "The run must be repeated.".into(),
        (1, _) if fair == 1 => "The run was fair.".into(),
        (1, _) => "It is not known whether the run was fair.".into(),
        _ if fair == runs => format!("All {runs} runs were fair."),
        (_, 0) => format!("None of the {runs} runs is known to need repeating."),
        _ => format!("{infra} of {runs} runs must be repeated."),
    }
}

/// Returns what follows the headline.
pub fn lead(Bakeoff { totals, groups, ignored, skipped, .. }: &Bakeoff) -> String {
    let mut sentences = Vec::new();
    if totals.runs > 1 && totals.fair < totals.runs {
        let unknown =
            if totals.unknown > 0 { format!(", and {} cannot be judged", totals.unknown) } else { String::new() };
        sentences.push(format!("The model had a fair turn in {}{unknown}.", totals.fair));
    }
    let with_results = groups.iter().filter(|group| group.totals.fair > 0).collect_vec();
    let but = if ignored.is_empty() { "" } else { " but for those ignored" };
    let unpoolable = with_results.iter().filter(|group| group.pooling == Pooling::No).count();
    sentences.extend(match (with_results.as_slice(), unpoolable) {
        _ if totals.fair < 2 => None,
        ([only], 0) if only.pooling == Pooling::Yes => {
            Some(format!("The fair runs had the same conditions{but}, and can be pooled."))
        }
        ([_], 0) => Some(format!("The fair runs had the same recorded conditions{but}.")),
        ([_], _) => Some("The fair runs are not known to be alike, so do not pool them.".into()),
        (all, 0) => Some(format!("The fair runs are in {} groups: pool results only within one.", all.len())),
        (all, _) => Some(format!(
            "The fair runs are in {} groups, and in {unpoolable} of those they are not known to be alike.",
            all.len()
        )),
    });
    if !ignored.is_empty() {
        sentences.push(format!("Differences in {} were ignored.", text::list(ignored)));
    }
    let unread = skipped.iter().filter(|file| file.matters).count();
    if unread > 0 {
        sentences.push(format!("This leaves out {} that may be a run's.", count(unread, "file")));
    }
    sentences.join(" ")
}

/// Says which condition parts the most groups, if there are many and it may only tell their tasks apart.
pub fn grouping_hint(groups: &[Group]) -> Option<String> {
    if groups.len() < MANY_GROUPS {
        return None;
    }
    let of_task = |name: &str| OF_TASK.iter().any(|part| name.contains(part));
    let conditions = groups.iter().flat_map(|group| &group.conditions).filter(|(name, _)| of_task(name));
    let values = conditions.unique().counts_by(|(name, _)| name);
    let (name, values) = values.into_iter().max_by_key(|&(name, values)| (values, name))?;
    let option = format!("--ignore {}", text::shell_word(name));
    (values >= MANY_GROUPS / 2).then(|| format!("{name} has {values} values. If it belongs to the task, use {option}."))
}

/// Returns a value for each of [`FIGURES`]. A sum that leaves runs out is marked as a lower bound.
pub fn figures(totals: &Totals) -> [String; 10] {
    let sum = |known: String, left_out: usize| match left_out {
        0 if totals.runs_counted_in_part == 0 => known,
        _ if left_out == totals.runs => "?".into(),
        _ => format!("≥{known}"),
    };
    let time = |seconds: f64| if seconds > 0.0 { duration(seconds) } else { "-".into() };
    [
        totals.runs.to_string(),
        totals.fair.to_string(),
        totals.infra.to_string(),
        totals.unknown.to_string(),
        sum(tokens(totals.tokens.total()), totals.runs_without_tokens),
        sum(
            dollars(totals.known_cost),
            if totals.known_cost == 0.0 && totals.cost.is_none() { totals.runs } else { totals.runs_without_cost },
        ),
        time(totals.waited_seconds),
        time(totals.model_seconds),
        time(totals.other_seconds),
        time(totals.unsplit_seconds),
    ]
}

/// Returns how many of [`FIGURES`] to show. The last is left out if all the time could be split.
pub fn columns(totals: &Totals) -> usize {
    FIGURES.len() - usize::from(totals.unsplit_seconds == 0.0)
}

/// Returns a sentence for each thing that the sums leave out. `quote` sets off the text that is not ours.
pub fn caveats(totals: &Totals, quote: fn(&str) -> String) -> Vec<String> {
    const MAX_KEYS: usize = 10;
    let mut caveats = Vec::new();
    if totals.runs_without_tokens > 0 {
        caveats.push(format!("The tokens of {} are not known.", count(totals.runs_without_tokens, "run")));
    }
    if totals.runs_counted_in_part > 0 {
        let runs = count(totals.runs_counted_in_part, "run");
        caveats.push(format!("The tokens of {runs} are known only in part."));
    }
    if totals.runs_without_cost > totals.runs_without_tokens {
        let runs = count(totals.runs_without_cost, "run");
        caveats.push(format!("The cost of {runs} is not known."));
    }
    if !totals.missing_prices.is_empty() {
        let keys = totals.missing_prices.iter().take(MAX_KEYS).map(|key| quote(key));
        let more = (totals.missing_prices.len() > MAX_KEYS).then(|| "…".into());
        caveats.push(format!("To price every run, add to the profile: {}", keys.chain(more).join(", ")));
    }
    if totals.unsplit_seconds > 0.0 {
        caveats
            .push("Time is unsplit where a run does not say how much was the model's, as a metered one does.".into());
    }
    caveats
}

/// Says whether a group's results may be pooled, if that needs saying.
pub fn pooling(group: &Group) -> Option<String> {
    match group.pooling {
        Pooling::Yes => None,
        Pooling::AsRecorded => {
            Some("What the program chose by itself is known only from --meter and --condition.".into())
        }
        Pooling::No if group.gaps.is_empty() => None,
        Pooling::No => Some(format!("Do not pool its results. Not known to be alike: {}.", group.gaps.join("; "))),
    }
}

/// Returns the conditions in which a group differs, but for what its name says. Those that it lacks share the last entry.
pub fn conditions(group: &Group) -> Vec<(String, String)> {
    let is_in_name = |name: &str, value: &Value| match (name, value.as_array().map(Vec::as_slice)) {
        ("program.name", _) => value.as_str().is_some_and(|program| group.name.starts_with(program)),
        ("meter.models", Some([Value::String(model)])) => group.name.ends_with(&format!(", {model}")),
        _ => false,
    };
    let (mut shown, mut lacked) = (Vec::new(), Vec::new());
    for (name, value) in group.conditions.iter().filter(|(name, value)| !is_in_name(name, value)) {
        match value {
            Value::Null => lacked.push(name),
            _ => shown.push((name.clone(), diff::shown(value).replace('\t', " "))),
        }
    }
    if !lacked.is_empty() {
        shown.push((text::some_of(&lacked, 3), diff::shown(&Value::Null)));
    }
    shown
}

/// Returns "2 model.output-cap, 1 run.stall" for the runs of one verdict.
pub fn causes(totals: &Totals, verdict: Verdict) -> String {
    let counts = totals.causes.iter().filter(|count| count.verdict == verdict);
    counts.map(|CauseCount { id, runs, .. }| format!("{runs} {id}")).join(", ")
}

/// The runs that are not fair for one reason.
pub struct Reason<'a> {
    pub verdict: Verdict,
    pub id: &'static str,
    pub title: String,
    /// Only what is known to be a fault has one.
    pub fix: Option<String>,
    pub runs: Vec<&'a Run>,
}

/// Returns the faults first, and the commonest of each kind first.
pub fn reasons(bakeoff: &Bakeoff) -> Vec<Reason<'_>> {
    let mut runs = bakeoff.runs.iter().into_group_map_by(|run| (run.verdict, run.reason()));
    let reason = |&CauseCount { verdict, id, .. }| {
        let runs = runs.remove(&(verdict, Some(id))).unwrap_or_default();
        let title = match (id, runs[0].causes.first(), runs[0].suspects.first()) {
            (_, Some(cause), _) => cause.title(),
            ("unfinished", ..) => "Still going, or lost with its machine".into(),
            ("timeout", ..) => "Ended at its deadline".into(),
            ("failed", ..) => "The command failed, and nothing shows why".into(),
            ("interrupted", ..) => "Ended by a signal".into(),
            (_, _, Some(_)) => "There is a sign of this, but it fits a fair run too".into(),
            _ => "Nothing shows how the model's turn went".into(),
        };
        Reason { verdict, id, title, fix: runs[0].causes.first().map(Cause::fix).filter(|fix| !fix.is_empty()), runs }
    };
    bakeoff.totals.causes.iter().map(reason).collect()
}

pub fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Fair => "fair",
        Verdict::Infra => "infra",
        Verdict::Unknown => "unknown",
    }
}

/// Returns its path, with its sample.
pub fn place(run: &Run) -> String {
    run.sample.as_ref().map_or_else(|| run.path.clone(), |sample| format!("{}#{sample}", run.path))
}

pub fn labels(run: &Run) -> String {
    run.labels.iter().map(|(name, value)| format!("{name}={}", text::shorten(value, 80))).join(" ")
}

/// Returns the best evidence for a run's verdict.
pub fn why(run: &Run) -> &str {
    let suspect = run.suspects.first().filter(|suspect| run.reason() == Some(suspect.id.as_str()));
    run.causes.first().or(suspect).map_or(&run.summary, |cause| &cause.evidence)
}

/// Returns where a cause's evidence stands, as `file:line`.
pub fn source(cause: &Cause) -> Option<String> {
    Some(format!("{}:{}", cause.file.as_ref()?, cause.line))
}

pub fn duration(seconds: f64) -> String {
    text::human(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// Returns a count to three digits: `950`, `12.3k`, `4.10M`.
pub fn tokens(number: u64) -> String {
    let Some((size, unit)) =
        [(1e9, "B"), (1e6, "M"), (1e3, "k")].into_iter().find(|(size, _)| number as f64 >= size * 0.9995)
    else {
        return number.to_string();
    };
    let scaled = number as f64 / size;
    let decimals = usize::from(scaled < 99.95) + usize::from(scaled < 9.995);
    format!("{scaled:.decimals$}{unit}")
}

pub fn dollars(cost: f64) -> String {
    match cost {
        0.0 => "$0".into(),
        ..0.000_05 => "<$0.0001".into(),
        ..0.1 => format!("${cost:.4}"),
        _ => format!("${cost:.2}"),
    }
}

#[test]
fn a_count_has_three_digits() {
    for (number, shown) in [(999, "999"), (1000, "1.00k"), (9_996, "10.0k"), (999_499, "999k"), (999_500, "1.00M")] {
        assert_eq!(tokens(number), shown);
    }
}
