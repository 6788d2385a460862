//! The sums over some runs. What is not known of a run is counted as such, and never as zero.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use serde::Serialize;

use super::{cost, run::Run, time};
use crate::{diagnose::Verdict, trace::Tokens};

#[derive(Default, Serialize)]
pub struct Totals {
    pub runs: usize,
    pub fair: usize,
    pub infra: usize,
    pub unknown: usize,
    /// Each run that is not fair counts once.
    pub causes: Vec<CauseCount>,
    /// Of the runs whose tokens are known.
    pub tokens: Tokens,
    pub runs_without_tokens: usize,
    pub runs_counted_in_part: usize,
    /// Missing unless the cost of every run is known.
    pub cost: Option<f64>,
    pub known_cost: f64,
    pub runs_without_cost: usize,
    /// The keys that the profile lacks to price these runs.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub missing_prices: BTreeSet<String>,
    /// The sum of the four that follow.
    pub seconds: f64,
    pub waited_seconds: f64,
    pub model_seconds: f64,
    /// Checks, tools and the agent's own work.
    pub other_seconds: f64,
    /// The time of the runs that do not say how much of it was the model's.
    pub unsplit_seconds: f64,
}

#[derive(Serialize)]
pub struct CauseCount {
    pub verdict: Verdict,
    pub id: &'static str,
    pub runs: usize,
}

impl Totals {
    pub fn of<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Self {
        let mut totals = Self::default();
        let mut causes = BTreeMap::new();
        for run in runs {
            totals.add(run);
            if let Some(id) = run.reason() {
                *causes.entry((run.verdict, id)).or_default() += 1;
            }
        }
        totals.causes = causes.into_iter().map(|((verdict, id), runs)| CauseCount { verdict, id, runs }).collect();
        totals.causes.sort_by_key(|count| (count.verdict, Reverse(count.runs)));
        totals.known_cost = cost::rounded(totals.known_cost);
        totals.cost = (totals.runs_without_cost == 0).then_some(totals.known_cost);
        let Self { seconds, waited_seconds, model_seconds, other_seconds, unsplit_seconds, .. } = &mut totals;
        for sum in [seconds, waited_seconds, model_seconds, other_seconds, unsplit_seconds] {
            *sum = time::rounded(*sum);
        }
        totals
    }

    fn add(&mut self, run: &Run) {
        self.runs += 1;
        match run.verdict {
            Verdict::Fair => self.fair += 1,
            Verdict::Infra => self.infra += 1,
            Verdict::Unknown => self.unknown += 1,
        }
        match run.tokens {
            Some(tokens) => self.tokens = self.tokens + tokens,
            None => self.runs_without_tokens += 1,
        }
        self.runs_counted_in_part += usize::from(run.counted_in_part);
        match run.cost {
            Some(cost) => self.known_cost += cost,
            None => self.runs_without_cost += 1,
        }
        self.missing_prices.extend(run.missing_prices.iter().cloned());
        let Some(seconds) = run.seconds else { return };
        let waited = run.waited_seconds.unwrap_or_default();
        self.seconds += seconds;
        self.waited_seconds += waited;
        match run.model_seconds.map(|model| model.min(seconds - waited)) {
            Some(model) => {
                self.model_seconds += model;
                self.other_seconds += seconds - waited - model;
            }
            None => self.unsplit_seconds += seconds - waited,
        }
    }
}
