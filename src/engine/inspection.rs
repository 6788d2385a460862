//! One pass over the checks, with the profile's levels and the dependencies between findings applied.

use std::collections::{BTreeMap, BTreeSet, HashMap, btree_map::Entry};

use super::pool;
use crate::{
    check::{Check, CheckId, Context, DeclaredEdit, Finding, ProbeResult, Scope, Status, fs::latency},
    host::mounts,
};

pub struct Inspection {
    pub cx: &'static Context,
    pub results: Vec<ProbeResult>,
    /// A disk hung, so some probes never finished.
    pub cut_short: bool,
    /// What was amiss with the journal, or kept the agents from a full rehearsal.
    pub notes: Vec<String>,
    /// The findings that have become skips, by their place in `results`.
    set_aside: BTreeMap<usize, Finding>,
}

impl Inspection {
    pub fn run(cx: &'static Context, checks: impl Iterator<Item = &'static Check>) -> Self {
        let (checks, without_user): (Vec<_>, Vec<_>) =
            checks.partition(|check| cx.launch.user_exists || check.scope == Scope::Machine);
        let (mut results, hung) = pool::run(cx, checks.into_iter());
        let cut_short = !hung.is_empty();
        if cut_short {
            cx.clear_caches();
            let mounts = mounts::all().unwrap_or_default();
            let mut reported = BTreeSet::new();
            for wait in &hung {
                if reported.insert(mounts::holding(&mounts, &wait.path).map(|mount| &mount.point)) {
                    results.push(latency::hung(wait).of(CheckId::FS_LATENCY, cx.show(&wait.path)).into());
                }
            }
        }
        for ProbeResult { finding, .. } in &mut results {
            finding.status = finding.status.at(cx.profile.level(finding.id));
        }
        results.sort_by_cached_key(|ProbeResult { finding, .. }| {
            (finding.id, finding.subject.clone(), finding.message.clone())
        });

        let user_fails =
            results.iter().any(|ProbeResult { finding, .. }| finding.id == CheckId::USER && finding.status.blocks());
        for check in without_user {
            results.push(not_run(cx, check, user_fails).of(check.id, &cx.launch.user.name).into());
        }
        Self { cx, results, cut_short, notes: Vec::new(), set_aside: BTreeMap::new() }
    }

    /// Turns each finding whose dependency fails into a skip, so that one cause gives one failure. Every probe has run
    /// all the same, since waiting for its dependencies would cost time. The skip takes over the excuse of its cause.
    pub fn skip_dependents(&mut self) {
        let mut broken = HashMap::new();
        for ProbeResult { finding, .. } in self.results.iter().filter(|result| result.finding.status.blocks()) {
            broken.extend([Some(finding.subject.clone()), None].map(|subject| ((finding.id, subject), finding.excuse)));
        }
        let mut spreading = !broken.is_empty();
        while std::mem::take(&mut spreading) {
            for (place, ProbeResult { finding, dependencies, .. }) in self.results.iter_mut().enumerate() {
                let Entry::Vacant(aside) = self.set_aside.entry(place) else { continue };
                let causes = dependencies.iter().filter(|on| on.even_if_passing || finding.status != Status::Pass);
                let causes = causes.filter_map(|on| Some((on.id, *broken.get(&(on.id, on.subject.clone()))?)));
                let Some((cause, excuse)) = causes.min_by_key(|(_, excuse)| excuse.is_some()) else { continue };
                let skip = Finding { excuse, ..waiting_for(cause).of(finding.id, &finding.subject) };
                aside.insert(std::mem::replace(finding, skip));
                broken.insert((finding.id, Some(finding.subject.clone())), excuse);
                spreading = true;
            }
        }
    }

    /// Undoes [`skip_dependents`](Self::skip_dependents), and returns whether that had skipped any.
    pub fn restore_dependents(&mut self) -> bool {
        let has_skipped = !self.set_aside.is_empty();
        for (place, finding) in std::mem::take(&mut self.set_aside) {
            self.results[place].finding = finding;
        }
        has_skipped
    }

    /// The results that fail, or whose fix is due, or that have become skips since what they depend on fails.
    pub fn unmet(&self) -> impl Iterator<Item = &ProbeResult> {
        let is_unmet = |(place, ProbeResult { finding, .. }): &(usize, &ProbeResult)| {
            finding.status.blocks() || finding.due_fix().is_some() || self.set_aside.contains_key(place)
        };
        self.results.iter().enumerate().filter(is_unmet).map(|(_, result)| result)
    }

    /// Every edit that the profile asks for, with the result of its probe.
    pub fn declared_edits(&self) -> impl Iterator<Item = (&ProbeResult, &DeclaredEdit)> {
        self.results.iter().flat_map(|result| result.declared_edits.iter().map(move |edit| (result, edit)))
    }
}

/// The finding of a check that needs the run's user, who does not exist. It blocks, unless `user` does so already.
fn not_run(cx: &Context, check: &Check, user_fails: bool) -> Finding {
    if user_fails {
        return waiting_for(CheckId::USER);
    }
    let message = format!("It was not checked, since the run's user, {}, does not exist.", cx.launch.user.name);
    Finding::new(Status::Unknown.at(cx.profile.level(check.id)), message)
        .advice("create the user with `preflight apply --only user`, or correct run.user")
}

fn waiting_for(id: CheckId) -> Finding {
    Finding::skip(format!("It cannot be judged until `{id}` passes."))
}
