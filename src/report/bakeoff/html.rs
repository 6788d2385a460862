//! A bake-off as one page that needs no network. It is whole without its script, which only sorts and filters.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use itertools::Itertools;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, value::Serde};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{
    axis::{Axis, Mark},
    chart::{self, Chart},
    timeline::Timeline,
    words::{self, FIGURES},
};
use crate::{
    bakeoff::{Bakeoff, Group, Run, Totals},
    diagnose::{Skipped, Verdict},
    host::parallel,
    trace::Tokens,
};

const TEMPLATE: &str = include_str!("../../../templates/report/page.html.j2");
const ROWS: &str = include_str!("../../../templates/report/rows.html.j2");
const STYLE: &str = include_str!("../../../templates/report/page.css");
const SCRIPT: &str = include_str!("../../../templates/report/page.js");

/// How many groups are listed, and how many skipped files.
const MAX_LISTED: usize = 200;
/// How many rows one thread makes at a time.
const ROWS_AT_ONCE: usize = 250;
/// How many of one run's files are named.
const MAX_FILES: usize = 10;

#[derive(Serialize)]
struct Page<'a> {
    style: &'static str,
    script: &'static str,
    script_hash: String,
    version: &'static str,
    headline: String,
    lead: String,
    notes: Vec<String>,
    totals: &'a Totals,
    columns: &'static [&'static str],
    figures: [String; FIGURES.len()],
    seconds: String,
    reasons: Vec<ReasonView>,
    groups: Vec<GroupView<'a>>,
    group_count: usize,
    time: Option<TimeView>,
    /// Runs with no request log are in no chart.
    unmetered: usize,
    /// The table's rows, as HTML.
    rows: Vec<String>,
    skipped: &'a [Skipped],
    more_skipped: usize,
}

#[derive(Serialize)]
struct ReasonView {
    verdict: Verdict,
    id: &'static str,
    title: String,
    /// Plain text and code, in turn.
    fix: Vec<String>,
    runs: usize,
}

#[derive(Serialize)]
struct GroupView<'a> {
    id: &'a str,
    name: &'a str,
    figures: [String; FIGURES.len()],
    infra: String,
    unknown: String,
    pooling: Option<String>,
    conditions: Vec<(String, String)>,
}

#[derive(Serialize)]
struct TimeView {
    period: String,
    ticks: Vec<Mark>,
    pauses: Vec<Mark>,
    timeline: Timeline,
    charts: Vec<Chart>,
}

#[derive(Serialize)]
struct RunView<'a> {
    index: usize,
    place: String,
    labels: String,
    group: &'a str,
    verdict: Verdict,
    reason: &'static str,
    summary: &'a str,
    ending: Option<&'a str>,
    /// The kind of each sign, its fault, its text and where it stands.
    evidence: Vec<(&'static str, &'static str, &'a str, Option<String>)>,
    usage: Option<String>,
    files: String,
    /// Tokens, cost, time and wait: each as a number to sort by, and as it is shown.
    figures: [(Option<f64>, String); 4],
}

pub fn render(bakeoff: &Bakeoff) -> String {
    let Bakeoff { runs, groups, totals, skipped, .. } = bakeoff;
    let page = Page {
        style: STYLE,
        script: SCRIPT,
        script_hash: BASE64_STANDARD.encode(Sha256::digest(SCRIPT)),
        version: env!("CARGO_PKG_VERSION"),
        headline: words::headline(totals),
        lead: words::lead(bakeoff),
        notes: words::caveats(totals, str::to_owned).into_iter().chain(words::grouping_hint(groups)).collect(),
        totals,
        columns: &FIGURES[..words::columns(totals)],
        figures: words::figures(totals),
        seconds: if totals.seconds > 0.0 { words::duration(totals.seconds) } else { "?".into() },
        reasons: words::reasons(bakeoff).into_iter().map(ReasonView::of).collect(),
        groups: groups.iter().take(MAX_LISTED).map(GroupView::of).collect(),
        group_count: groups.len(),
        time: TimeView::of(bakeoff),
        unmetered: runs
            .iter()
            .filter(|run| run.requests.is_empty() && run.tokens.is_none_or(|it| it.total() > 0))
            .count(),
        rows: rows(runs),
        skipped: &skipped[..skipped.len().min(MAX_LISTED)],
        more_skipped: skipped.len().saturating_sub(MAX_LISTED),
    };
    fill(TEMPLATE, page) + "\n"
}

/// The runs to repeat come first, and the fair ones last.
fn rows(runs: &[Run]) -> Vec<String> {
    let sorted =
        runs.iter().enumerate().sorted_by_key(|(_, run)| (run.verdict == Verdict::Fair, run.verdict)).collect_vec();
    parallel::map(&sorted.chunks(ROWS_AT_ONCE).collect_vec(), parallel::cores(), |some| {
        let views = some.iter().map(|&(index, run)| RunView::of(run, index)).collect_vec();
        fill(ROWS, BTreeMap::from([("runs", views)]))
    })
}

fn fill(template: &str, values: impl Serialize) -> String {
    let mut jinja = Environment::new();
    jinja.set_auto_escape_callback(|_| AutoEscape::Html);
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    jinja.render_str(template, Serde(values)).expect("the template fits its values")
}

impl ReasonView {
    fn of(words::Reason { verdict, id, title, fix, runs }: words::Reason) -> Self {
        let fix = fix.iter().flat_map(|fix| fix.split('`')).map(String::from).collect();
        Self { verdict, id, title, fix, runs: runs.len() }
    }
}

impl<'a> GroupView<'a> {
    fn of(group: &'a Group) -> Self {
        Self {
            id: &group.id,
            name: &group.name,
            figures: words::figures(&group.totals),
            infra: words::causes(&group.totals, Verdict::Infra),
            unknown: words::causes(&group.totals, Verdict::Unknown),
            pooling: words::pooling(group),
            conditions: words::conditions(group),
        }
    }
}

impl TimeView {
    fn of(bakeoff: &Bakeoff) -> Option<Self> {
        let axis = Axis::over(bakeoff.runs.iter().filter_map(Run::span))?;
        let [start, end] = [axis.span().start, axis.span().end].map(|time| time.strftime("%Y-%m-%d %H:%M").to_string());
        let day = start.split_inclusive(' ').next().unwrap_or_default();
        let end = end.strip_prefix(day).unwrap_or(&end);
        Some(Self {
            period: format!("{start} to {end} UTC"),
            ticks: axis.ticks(),
            pauses: axis.pauses(),
            timeline: Timeline::of(bakeoff, &axis),
            charts: chart::all(bakeoff, &axis),
        })
    }
}

impl<'a> RunView<'a> {
    fn of(run: &'a Run, index: usize) -> Self {
        let signs = [("cause", &run.causes), ("perhaps", &run.suspects), ("got past", &run.recovered)];
        let evidence = signs.into_iter().flat_map(|(kind, causes)| {
            causes.iter().map(move |cause| (kind, cause.id.as_str(), cause.evidence.as_str(), words::source(cause)))
        });
        let figure = |value: Option<f64>, show: fn(f64) -> String| (value, value.map_or_else(|| "?".into(), show));
        let usage = run.tokens.map(|tokens| {
            let models =
                if run.models.is_empty() { String::new() } else { format!(", with {}", run.models.join(", ")) };
            let Tokens { input, cached, cache_write, output } = tokens;
            let written =
                if cache_write > 0 { format!(" and {cache_write} written to the cache") } else { String::new() };
            format!("{input} in, {cached} of them cached{written}; {output} out{models}")
        });
        Self {
            index,
            place: words::place(run),
            labels: words::labels(run),
            group: &run.group,
            verdict: run.verdict,
            reason: run.reason().unwrap_or_default(),
            summary: &run.summary,
            ending: run
                .ending
                .as_ref()
                .map(|ending| ending.reason.as_str())
                .filter(|reason| !run.summary.contains(reason)),
            evidence: evidence.collect(),
            usage,
            files: crate::text::some_of(&run.files, MAX_FILES),
            figures: [
                figure(run.tokens.map(|tokens| tokens.total() as f64), |tokens| words::tokens(tokens as u64)),
                figure(run.cost, words::dollars),
                figure(run.seconds, words::duration),
                figure(run.waited_seconds, words::duration),
            ],
        }
    }
}
