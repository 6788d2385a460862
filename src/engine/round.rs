//! One pass over the checks.

use std::collections::{BTreeSet, HashSet};

use super::{Session, pool};
use crate::{
    catalogue::Grade,
    change::Fix,
    check::{Check, Claim, Context, Dependency, Finding, FixSummary, Outcome, Scope, Status, fs::latency},
    host::mounts,
    profile::Declaration,
    text::{self, secret},
};

/// The check that the run's user exists.
const USER: &str = "user";

pub struct Round {
    pub cx: &'static Context,
    pub verdicts: Vec<Verdict>,
    /// A disk hung, so some probes never finished.
    pub cut_short: bool,
    /// What was amiss with the journal.
    pub notes: Vec<String>,
}

/// A probe that has been run.
pub struct Verdict {
    pub id: String,
    pub subject: String,
    pub outcome: Outcome,
    pub dependencies: Vec<Dependency>,
    pub claims: Vec<Claim>,
    pub part_of: Option<Declaration>,
    /// The profile declared it once, and no longer does.
    pub dropped: bool,
}

impl Round {
    pub fn run(cx: &'static Context, checks: impl Iterator<Item = &'static Check>) -> Self {
        let (checks, without_user): (Vec<_>, Vec<_>) =
            checks.partition(|check| cx.launch.user_exists || check.scope == Scope::Machine);
        let (mut verdicts, hung) = pool::run(cx, checks.into_iter());
        let cut_short = !hung.is_empty();
        if cut_short {
            cx.forget();
        }
        let mounts = if cut_short { mounts::all().unwrap_or_default() } else { Vec::new() };
        let mut reported = BTreeSet::new();
        let hung =
            hung.iter().filter(|wait| reported.insert(mounts::holding(&mounts, &wait.path).map(|mount| &mount.point)));
        verdicts.extend(hung.map(|wait| Verdict::new(latency::ID, cx.show(&wait.path), latency::hung(wait))));
        for verdict in &mut verdicts {
            verdict.outcome.status = verdict.outcome.status.at(cx.profile.level(&verdict.id));
        }
        verdicts.sort_by(|a, b| (&a.id, &a.subject, &a.outcome.message).cmp(&(&b.id, &b.subject, &b.outcome.message)));
        skip_dependents(&mut verdicts);
        let user_fails = verdicts.iter().any(|verdict| verdict.id == USER && verdict.outcome.status.blocks());
        verdicts.extend(without_user.into_iter().map(|check| not_run(cx, check, user_fails)));
        Self { cx, verdicts, cut_short, notes: Vec::new() }
    }

    pub fn claims(&self) -> impl Iterator<Item = (&Verdict, &Claim)> {
        self.verdicts.iter().flat_map(|verdict| verdict.claims.iter().map(move |claim| (verdict, claim)))
    }
}

/// The verdict on a check that needs the run's user, who does not exist. It blocks, unless `user` does so already.
fn not_run(cx: &Context, check: &Check, user_fails: bool) -> Verdict {
    let name = &cx.launch.user.name;
    if user_fails {
        return Verdict::new(check.id, name, waiting_for(USER));
    }
    let status = Status::Unknown.at(cx.profile.level(check.id));
    let outcome = Outcome::new(status, format!("It was not checked, since the run's user, {name}, does not exist."));
    Verdict::new(
        check.id,
        name,
        outcome.advice("create the user with `preflight apply --only user`, or correct run.user"),
    )
}

fn waiting_for(id: &str) -> Outcome {
    Outcome::skip(format!("It cannot be judged until `{id}` passes."))
}

/// One cause gives one failure. Every probe has run all the same, since waiting for its causes would cost time.
fn skip_dependents(verdicts: &mut [Verdict]) {
    let keys = |verdict: &Verdict| [(verdict.id.clone(), Some(verdict.subject.clone())), (verdict.id.clone(), None)];
    let mut broken: HashSet<_> =
        verdicts.iter().filter(|verdict| verdict.outcome.status.blocks()).flat_map(keys).collect();
    let mut spreading = !broken.is_empty();
    while std::mem::take(&mut spreading) {
        for verdict in verdicts.iter_mut() {
            let applies = |on: &&Dependency| on.voids_a_pass || verdict.outcome.status != Status::Pass;
            let mut causes = verdict.dependencies.iter().filter(applies);
            let Some(cause) = causes.find(|on| broken.contains(&(on.id.to_owned(), on.subject.clone()))) else {
                continue;
            };
            verdict.outcome = waiting_for(cause.id);
            verdict.dependencies.clear();
            broken.extend(keys(verdict).into_iter().take(1));
            spreading = true;
        }
    }
}

impl Verdict {
    pub fn new(id: &str, subject: impl ToString, outcome: Outcome) -> Self {
        let (dependencies, claims) = (Vec::new(), Vec::new());
        Self {
            id: id.into(),
            subject: subject.to_string(),
            outcome,
            dependencies,
            claims,
            part_of: None,
            dropped: false,
        }
    }

    /// As it may be shown. `due` says that `apply` would make its fix.
    pub fn finding(&self, due: bool) -> Finding {
        // A pass quotes no other program, which spares a healthy run the search for keys by their shape.
        let quotes = self.outcome.status != Status::Pass || self.outcome.message.contains("://");
        let safe = |text: &str| {
            (if quotes { secret::redact } else { secret::redact_known })(&text::printable(text.trim_end()))
        };
        let fix =
            self.outcome.fix.as_ref().map(|fix| FixSummary { grade: fix.grade, summary: safe(&fix.summary), due });
        Finding { fix, ..Finding::new(self.outcome.status, &self.id, safe(&self.subject), safe(&self.outcome.message)) }
    }
}

impl Session {
    /// The verdict's fix, if `apply` is to make it.
    pub(super) fn due<'a>(&self, verdict: &'a Verdict) -> Option<&'a Fix> {
        let disposable = self.request.terms.disposable;
        let wanted = match verdict.outcome.status {
            Status::Fail => true,
            Status::Warn => disposable || verdict.dropped || self.names(&verdict.id),
            _ => false,
        };
        let allowed = |fix: &&Fix| fix.grade == Grade::Safe || (fix.grade == Grade::Disposable && disposable);
        verdict.outcome.fix.as_ref().filter(|_| wanted).filter(allowed)
    }

    pub(super) fn is_due(&self, verdict: &Verdict) -> bool {
        self.due(verdict).is_some()
    }
}
