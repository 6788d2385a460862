//! The page's charts: the tokens that were sent in the last window, at each moment, against the quota's budget.

use std::{fmt::Write, num::NonZeroU64, time::Duration};

use itertools::Itertools;
use serde::Serialize;

use super::{
    axis::{Axis, rounded},
    words,
};
use crate::{
    bakeoff::{Bakeoff, Run},
    run::QuotaLimits,
    text::{self, Period},
    trace::Tokens,
};

/// The width of a chart's own coordinates. Its height is 100.
const COLUMNS: usize = 600;
const MAX_CHARTS: usize = 6;
/// The window for runs that had no quota.
const MINUTE: Period = Period(Duration::from_secs(60));

#[derive(Serialize)]
pub struct Chart {
    /// Which tokens count, such as "Input tokens".
    kind: &'static str,
    quota: Option<String>,
    window: String,
    runs: String,
    peak: String,
    budget: Option<String>,
    /// The heights of the peak and of the budget, in percent.
    peak_height: f64,
    budget_height: Option<f64>,
    columns: usize,
    /// An SVG path.
    outline: String,
}

/// One of a quota's budgets, or all tokens if it has none.
struct Budget {
    kind: &'static str,
    limit: Option<NonZeroU64>,
    count: fn(Tokens) -> u64,
}

/// Returns a chart for each budget of each quota, and one for the metered runs that had none.
pub fn all(bakeoff: &Bakeoff, axis: &Axis) -> Vec<Chart> {
    let metered = bakeoff.runs.iter().filter(|run| !run.requests.is_empty());
    let by_quota = metered.sorted_by_key(|run| (run.quota.is_none(), &run.quota)).chunk_by(|run| run.quota.as_ref());
    let mut charts = Vec::new();
    for (quota, runs) in by_quota.into_iter().take(MAX_CHARTS) {
        let runs = runs.collect_vec();
        charts.extend(budgets(quota).into_iter().map(|budget| Chart::of(&runs, quota, &budget, axis)));
    }
    charts
}

fn budgets(quota: Option<&QuotaLimits>) -> Vec<Budget> {
    let mut budgets = vec![
        Budget { kind: "Tokens", limit: quota.and_then(|quota| quota.tokens), count: Tokens::total },
        Budget {
            kind: "Input tokens",
            limit: quota.and_then(|quota| quota.input_tokens),
            count: |tokens| tokens.input,
        },
        Budget {
            kind: "Output tokens",
            limit: quota.and_then(|quota| quota.output_tokens),
            count: |tokens| tokens.output,
        },
    ];
    if budgets.iter().any(|budget| budget.limit.is_some()) {
        budgets.retain(|budget| budget.limit.is_some());
    } else {
        budgets.truncate(1);
    }
    budgets
}

impl Chart {
    fn of(runs: &[&Run], quota: Option<&QuotaLimits>, budget: &Budget, axis: &Axis) -> Self {
        let window = quota.map_or(MINUTE, |quota| quota.window);
        let counts_cached = quota.is_none_or(|quota| quota.count_cached);
        let mut changes = Vec::new();
        for request in runs.iter().flat_map(|run| &run.requests) {
            let Tokens { input, cached, .. } = request.tokens;
            let input = if counts_cached { input } else { input.saturating_sub(cached) };
            let tokens = i128::from((budget.count)(Tokens { input, ..request.tokens }));
            changes.push((request.sent, tokens));
            changes.extend(request.sent.checked_add(window.0).map(|expiry| (expiry, -tokens)));
        }
        changes.sort_unstable();

        // Each column shows the most that the window held in it.
        let mut heights = Vec::with_capacity(COLUMNS);
        let mut in_window = 0;
        for (time, change) in changes.into_iter().take_while(|(time, _)| *time <= axis.span().end) {
            let column = ((axis.place(time) / 100.0 * COLUMNS as f64) as usize).min(COLUMNS - 1);
            heights.resize(heights.len().max(column + 1), in_window);
            in_window += change;
            heights[column] = heights[column].max(in_window);
        }
        heights.resize(COLUMNS, in_window);

        let peak = heights.iter().copied().max().unwrap_or_default() as f64;
        let limit = budget.limit.map(|limit| limit.get() as f64);
        let top = peak.max(limit.unwrap_or(1.0)) * 1.15;
        let height = |tokens: f64| rounded(tokens / top * 100.0);
        let mut outline = String::from("M0 100");
        for (column, tokens) in heights.iter().enumerate().dedup_by(|(_, a), (_, b)| a == b) {
            let _ = write!(outline, "H{column}V{:.1}", 100.0 - height(*tokens as f64));
        }
        let _ = write!(outline, "H{COLUMNS}V100");
        Self {
            kind: budget.kind,
            quota: quota.map(|quota| text::safe(&quota.name)),
            window: window.to_string(),
            runs: text::count(runs.len(), "run"),
            peak: words::tokens(peak as u64),
            budget: budget.limit.map(|limit| words::tokens(limit.get())),
            peak_height: height(peak),
            budget_height: limit.map(height),
            columns: COLUMNS,
            outline,
        }
    }
}
