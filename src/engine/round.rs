//! One pass over the checks.

use std::collections::{BTreeSet, HashSet};

use super::pool;
use crate::{
    check::{Check, CheckId, Claim, Context, Dependency, Finding, Scope, Status, fs::latency},
    host::mounts,
    profile::Declaration,
};

pub struct Round {
    pub cx: &'static Context,
    pub verdicts: Vec<Verdict>,
    /// A disk hung, so some probes never finished.
    pub cut_short: bool,
    /// What was amiss with the journal.
    pub notes: Vec<String>,
}

/// A finding, with what its [`Probe`](crate::check::Probe) said of its place among the others.
pub struct Verdict {
    pub finding: Finding,
    pub dependencies: Vec<Dependency>,
    pub claims: Vec<Claim>,
    pub part_of: Option<Declaration>,
}

impl From<Finding> for Verdict {
    fn from(finding: Finding) -> Self {
        Self { finding, dependencies: Vec::new(), claims: Vec::new(), part_of: None }
    }
}

impl Round {
    pub fn run(cx: &'static Context, checks: impl Iterator<Item = &'static Check>) -> Self {
        let (checks, without_user): (Vec<_>, Vec<_>) =
            checks.partition(|check| cx.launch.user_exists || check.scope == Scope::Machine);
        let (mut verdicts, hung) = pool::run(cx, checks.into_iter());
        let cut_short = !hung.is_empty();
        if cut_short {
            cx.clear_caches();
            let mounts = mounts::all().unwrap_or_default();
            let mut reported = BTreeSet::new();
            for wait in &hung {
                if reported.insert(mounts::holding(&mounts, &wait.path).map(|mount| &mount.point)) {
                    verdicts.push(latency::hung(wait).of(CheckId::FS_LATENCY, cx.show(&wait.path)).into());
                }
            }
        }
        for Verdict { finding, .. } in &mut verdicts {
            finding.status = finding.status.at(cx.profile.level(finding.id));
        }
        verdicts.sort_by_cached_key(|Verdict { finding, .. }| {
            (finding.id, finding.subject.clone(), finding.message.clone())
        });
        skip_dependents(&mut verdicts);
        let user_fails =
            verdicts.iter().any(|Verdict { finding, .. }| finding.id == CheckId::USER && finding.status.blocks());
        for check in without_user {
            verdicts.push(not_run(cx, check, user_fails).of(check.id, &cx.launch.user.name).into());
        }
        Self { cx, verdicts, cut_short, notes: Vec::new() }
    }

    pub fn claims(&self) -> impl Iterator<Item = (&Verdict, &Claim)> {
        self.verdicts.iter().flat_map(|verdict| verdict.claims.iter().map(move |claim| (verdict, claim)))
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

/// Turns each finding whose dependency fails into a skip, so that one cause gives one failure. Every probe has run all
/// the same, since waiting for its dependencies would cost time.
fn skip_dependents(verdicts: &mut [Verdict]) {
    let mut broken = HashSet::new();
    for Verdict { finding, .. } in verdicts.iter().filter(|verdict| verdict.finding.status.blocks()) {
        broken.extend([(finding.id, Some(finding.subject.clone())), (finding.id, None)]);
    }
    let mut spreading = !broken.is_empty();
    while std::mem::take(&mut spreading) {
        for Verdict { finding, dependencies, .. } in verdicts.iter_mut() {
            let mut causes = dependencies.iter().filter(|on| on.voids_a_pass || finding.status != Status::Pass);
            let Some(cause) = causes.find(|on| broken.contains(&(on.id, on.subject.clone()))) else { continue };
            *finding = waiting_for(cause.id).of(finding.id, &finding.subject);
            dependencies.clear();
            broken.insert((finding.id, Some(finding.subject.clone())));
            spreading = true;
        }
    }
}
