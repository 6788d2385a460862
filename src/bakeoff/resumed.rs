//! Runs that resume a session. Some agents then print a total that includes the session's earlier runs.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::join::Joined;
use crate::{
    diagnose::{Diagnosis, RunActivity},
    trace::Tokens,
};

/// What a session had spent at the end of one of its runs.
struct Spent {
    tokens: Tokens,
    cost: Option<f64>,
    models: BTreeMap<String, Tokens>,
}

/// Takes from each running total the one before it in its session, if that run is reported too.
pub fn count_once(runs: &mut [Joined]) {
    // Most sessions have one run, and nothing need be kept of those.
    let mut first_runs = HashMap::new();
    let mut resumed = HashSet::new();
    for (index, run) in runs.iter_mut().enumerate() {
        for session in traces(run).filter_map(|trace| trace.activity.session.as_ref()) {
            if *first_runs.entry(session).or_insert(index) != index {
                resumed.insert(session.clone());
            }
        }
    }

    // Each session's totals in the order of their sizes, which is that of its runs.
    let mut sessions: HashMap<_, BTreeMap<u64, Spent>> = HashMap::new();
    for trace in runs.iter_mut().flat_map(traces) {
        let RunActivity { session: Some(session), tokens: Some(tokens), cost, models, .. } = &trace.activity else {
            continue;
        };
        // With a request log, the tokens are the meter's, and no running total.
        if resumed.contains(session) && trace.activity.requests.is_empty() {
            let spent = || Spent { tokens: *tokens, cost: *cost, models: models.clone() };
            sessions.entry((session.clone(), trace.format.id)).or_default().entry(tokens.total()).or_insert_with(spent);
        }
    }
    for Diagnosis { activity, format, .. } in runs.iter_mut().flat_map(traces) {
        if activity.is_running_total
            && let Some(totals) = activity.session.clone().and_then(|session| sessions.get(&(session, format.id)))
            && let Some(tokens) = activity.tokens
            && let Some((_, before)) = totals.range(..tokens.total()).next_back()
        {
            activity.tokens = Some(tokens.since(before.tokens));
            activity.cost = activity.cost.zip(before.cost).map(|(cost, before)| cost - before);
            for (model, share) in &mut activity.models {
                *share = share.since(before.models.get(model).copied().unwrap_or_default());
            }
        }
    }
}

/// Returns a run's traces, and then its receipt's own diagnoses of them.
fn traces(run: &mut Joined) -> impl Iterator<Item = &mut Diagnosis> {
    run.traces.iter_mut().chain(run.receipt.iter_mut().flat_map(|receipt| &mut receipt.diagnoses))
}
