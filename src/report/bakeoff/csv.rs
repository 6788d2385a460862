//! A bake-off for a spreadsheet: a row for each run, and a column for each label. What is not known is empty.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::words;
use crate::bakeoff::{Bakeoff, Run};

const COLUMNS: [&str; 18] = [
    "path",
    "sample",
    "group",
    "verdict",
    "reason",
    "causes",
    "evidence",
    "status",
    "models",
    "input",
    "cached",
    "cache_write",
    "output",
    "cost",
    "started",
    "seconds",
    "waited_seconds",
    "model_seconds",
];

pub fn render(bakeoff: &Bakeoff) -> String {
    let labels: BTreeSet<_> = bakeoff.runs.iter().flat_map(|run| run.labels.keys()).collect();
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    let mut write = |row: Vec<String>| writer.write_record(row).expect("all rows are as long, and go to memory");
    write(COLUMNS.map(String::from).into_iter().chain(labels.iter().map(|name| format!("label.{name}"))).collect());
    for run in &bakeoff.runs {
        let values = labels.iter().map(|&name| run.labels.get(name).map(|value| as_text(value)).unwrap_or_default());
        write(cells(run).into_iter().chain(values).collect());
    }
    String::from_utf8(writer.into_inner().expect("it goes to memory")).expect("its cells are text")
}

fn cells(run: &Run) -> [String; COLUMNS.len()] {
    fn known(value: Option<impl ToString>) -> String {
        value.map(|value| value.to_string()).unwrap_or_default()
    }
    [
        as_text(&run.path),
        known(run.sample.as_deref().map(as_text)),
        run.group.clone(),
        words::verdict(run.verdict).into(),
        known(run.reason().map(as_text)),
        as_text(&run.causes.iter().map(|cause| cause.id).unique().join(" ")),
        as_text(words::why(run)),
        known(run.ending.as_ref().and_then(|ending| ending.status)),
        as_text(&run.models.join(" ")),
        known(run.tokens.map(|tokens| tokens.input)),
        known(run.tokens.map(|tokens| tokens.cached)),
        known(run.tokens.map(|tokens| tokens.cache_write)),
        known(run.tokens.map(|tokens| tokens.output)),
        known(run.cost),
        known(run.started.map(|time| format!("{time:.3}"))),
        known(run.seconds),
        known(run.waited_seconds),
        known(run.model_seconds),
    ]
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn as_text(text: &str) -> String {
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text.into() }
}
