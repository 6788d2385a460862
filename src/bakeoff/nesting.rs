//! Runs inside a metered run, such as the tasks of a sweep that has one `--budget`. The outer meter counts their tokens too.

use std::collections::{BTreeMap, HashMap, HashSet};

use itertools::Itertools;

use super::run::Run;
use crate::{
    catalogue::CheckId,
    diagnose::{Skipped, Verdict},
    text,
    trace::{Request, Tokens},
};

/// Leaves each run with the tokens that belong to none of the reported runs inside it. One that is left with none is
/// taken out, and returned.
pub fn count_once(runs: &mut Vec<Run>) -> Vec<Skipped> {
    let by_meter: HashMap<_, usize> =
        runs.iter().zip(0..).filter_map(|(run, index)| Some((run.meters.own.as_ref()?, index))).collect();
    let nearest = |run: &Run| run.meters.outer.iter().find_map(|meter| by_meter.get(meter).copied());
    let inside = runs.iter().zip(0..).filter_map(|(run, index)| Some((nearest(run)?, index))).into_group_map();

    // All is worked out before any is changed, since an inner run may have runs inside it too.
    let rest_of = |(&outer, inner): (&usize, &Vec<usize>)| {
        (outer, Rest::of(&runs[outer], &inner.iter().map(|&index| &runs[index]).collect_vec()))
    };
    let mut wrappers = HashSet::new();
    for (outer, rest) in inside.iter().map(rest_of).collect_vec() {
        let run = &mut runs[outer];
        if rest.tokens.is_some_and(|tokens| tokens.total() == 0) {
            wrappers.insert(outer);
        }
        rest.replace(run);
    }
    let skip = |&index: &usize| {
        let ending = runs[index].ending.as_ref().filter(|ending| ending.status != Some(0));
        let reason = format!("it only wraps {}", text::count(inside[&index].len(), "other run"));
        // It may have ended before it had started them all.
        let reason = ending.map_or(reason.clone(), |ending| format!("{reason}, and {}", ending.reason));
        Skipped { path: runs[index].path.clone(), reason, matters: ending.is_some() }
    };
    let skipped = wrappers.iter().map(skip).collect();
    let mut indices = 0..;
    runs.retain(|_| indices.next().is_some_and(|index| !wrappers.contains(&index)));
    skipped
}

/// What is left of a run without the runs inside it.
struct Rest {
    tokens: Option<Tokens>,
    tokens_by_model: BTreeMap<String, Tokens>,
    requests: Vec<Request>,
    /// The faults that spoiled runs inside it, and that its request log shows for that reason.
    inner_causes: HashSet<CheckId>,
}

impl Rest {
    fn of(outer: &Run, inner: &[&Run]) -> Self {
        // An inner meter may know providers that the outer one does not, so their logs are compared where both exist.
        let (logged, unlogged): (Vec<&Run>, Vec<&Run>) =
            inner.iter().partition(|run| !run.requests.is_empty() && !outer.requests.is_empty());
        let (in_both, _) = split(&outer.requests, logged.iter().copied());
        let counted = in_both.iter().map(|request| request.tokens).chain(unlogged.iter().filter_map(|run| run.tokens));
        let tokens = outer.tokens.map(|tokens| counted.fold(tokens, Tokens::since));

        let mut tokens_by_model = outer.tokens_by_model.clone();
        for (model, &used) in inner.iter().flat_map(|run| &run.tokens_by_model) {
            if let Some(share) = tokens_by_model.get_mut(model) {
                *share = share.since(used);
            }
        }
        // Each quota has its own chart, and a request that took a turn on two belongs in both.
        let (_, requests) = split(&outer.requests, logged.into_iter().filter(|run| run.quota == outer.quota));
        let inner_causes = inner.iter().flat_map(|run| &run.causes).map(|cause| cause.id).collect();
        Self { tokens, tokens_by_model, requests, inner_causes }
    }

    fn replace(self, run: &mut Run) {
        if self.tokens != run.tokens {
            // Its traces' own figure is for all the tokens.
            run.cost = None;
        }
        (run.tokens, run.tokens_by_model, run.requests) = (self.tokens, self.tokens_by_model, self.requests);
        if run.verdict == Verdict::Infra && run.causes.iter().all(|cause| self.inner_causes.contains(&cause.id)) {
            run.suspects.splice(0..0, std::mem::take(&mut run.causes));
            run.verdict = Verdict::Unknown;
            run.summary = "Its fault may be only that of a run inside it.".into();
        }
    }
}

/// Splits `requests` into those that these runs logged too, as told by their counts, and the others.
fn split<'a>(requests: &[Request], runs: impl Iterator<Item = &'a Run>) -> (Vec<Request>, Vec<Request>) {
    let mut unmatched = runs.flat_map(|run| &run.requests).counts_by(|request| request.tokens);
    requests.iter().partition(|request| match unmatched.get_mut(&request.tokens) {
        Some(left @ 1..) => {
            *left -= 1;
            true
        }
        _ => false,
    })
}
