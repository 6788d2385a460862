//! Runs probes in parallel, and gives up on them when a disk hangs.
//!
//! Most probes take microseconds and a few wait for seconds, so the pool starts small and grows while it stands still.

use std::{
    collections::{HashMap, VecDeque},
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use super::Verdict;
use crate::{
    Error, Result,
    check::{Check, CheckId, Context, Dependency, Finding, Probe, Scope, Status},
    host::{
        command::offline,
        process::kill_descendants,
        progress,
        watch::{self, Wait},
    },
    text,
};

const FEWEST_THREADS: usize = 4;
const MOST_THREADS: usize = 128;
/// How long the other probes still get, once a disk has hung.
const LAST_CALL: Duration = Duration::from_secs(1);

struct Job {
    check: &'static Check,
    /// As it stands if the job never finishes.
    verdict: Verdict,
    /// `None` lists the check's probes.
    run: Option<Box<dyn FnOnce() -> Result<Finding> + Send>>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Job>,
    running: HashMap<ThreadId, Verdict>,
    finished: Vec<Verdict>,
    threads: usize,
    taken: usize,
}

#[derive(Default)]
struct Pool {
    state: Mutex<State>,
    changed: Condvar,
}

/// The verdicts, and the waits that made the pool give up, if it did.
pub fn run(cx: &'static Context, checks: impl Iterator<Item = &'static Check>) -> (Vec<Verdict>, Vec<Wait>) {
    let pool = Arc::new(Pool::default());
    let mut state = pool.lock();
    state.waiting.extend(checks.map(|check| Job { check, verdict: unfinished(check, "all"), run: None }));
    let (started, mut stood_still) = (Instant::now(), false);
    while !(state.waiting.is_empty() && state.running.is_empty()) {
        let wanted = if stood_still { state.threads + FEWEST_THREADS } else { 0 }.clamp(FEWEST_THREADS, MOST_THREADS);
        for _ in 0..wanted.saturating_sub(state.threads).min(state.waiting.len()) {
            let pool = pool.clone();
            state.threads += usize::from(thread::Builder::new().spawn(move || pool.work(cx)).is_ok());
        }
        if state.threads == 0 {
            // A machine at its limit of processes still deserves a report.
            state.threads += 1;
            drop(state);
            pool.work(cx);
            state = pool.lock();
            continue;
        }
        let (taken, nap) = (state.taken, Duration::from_millis(if state.waiting.is_empty() { 50 } else { 1 }));
        let (guard, nap) = pool.changed.wait_timeout(state, nap).unwrap_or_else(PoisonError::into_inner);
        state = guard;
        stood_still = nap.timed_out() && state.taken == taken;
        if started.elapsed() > Duration::from_millis(250) {
            let hung = watch::overdue(Duration::ZERO);
            let nothing_else = state.waiting.is_empty() && hung.len() >= state.running.len();
            if !hung.is_empty() && (nothing_else || !watch::overdue(LAST_CALL).is_empty()) {
                return (state.give_up(&hung), hung);
            }
            let mut names: Vec<_> = state
                .running
                .values()
                .map(|verdict| format!("{} {}", verdict.finding.id, verdict.finding.subject))
                .collect();
            names.sort();
            progress::say(format!("checking {}", text::some_of(&names, 1)));
        }
    }
    (std::mem::take(&mut state.finished), Vec::new())
}

/// A bug in one probe must not cost the whole report. What it was observing for others through `Context::cached` stays
/// unset, so each of them observes it anew, and gets a verdict of its own.
fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let words = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(Error::new(format!("the check crashed: {}", words.unwrap_or("it gave no reason")))
            .hint("report this bug in preflight; until it is mended, leave the check out with --skip"))
    })
}

fn unfinished(check: &Check, subject: impl ToString) -> Verdict {
    Finding::unknown("It was cut short, since a disk does not answer.").of(check.id, subject).into()
}

impl State {
    fn give_up(&mut self, hung: &[Wait]) -> Vec<Verdict> {
        watch::abandon(self.running.keys().copied());
        kill_descendants(std::process::id() as i32);
        // The waits themselves are reported in place of the probes of `fs.latency` that they hold.
        self.running.retain(|thread, verdict| {
            verdict.finding.id != CheckId::FS_LATENCY || hung.iter().all(|wait| wait.thread != *thread)
        });
        let unfinished =
            self.running.drain().map(|(_, verdict)| verdict).chain(self.waiting.drain(..).map(|job| job.verdict));
        self.finished.extend(unfinished.map(|mut verdict| {
            verdict.dependencies = vec![Dependency { id: CheckId::FS_LATENCY, subject: None, voids_a_pass: true }];
            verdict
        }));
        std::mem::take(&mut self.finished)
    }
}

impl Pool {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self, cx: &'static Context) {
        let (me, mut state) = (thread::current().id(), self.lock());
        while let Some(Job { check, verdict, run }) = state.waiting.pop_front() {
            state.taken += 1;
            state.running.insert(me, verdict);
            drop(state);
            let observe = || match run {
                Some(run) => Ok((Some(run()?), Vec::new())),
                None => Ok((None, (check.probes)(cx)?)),
            };
            let perform = || offline::scope(cx.terms.offline, || catch_panic(observe));
            let result = if check.scope == Scope::User { cx.launch.actor.act(perform) } else { perform() };
            let (finding, probes) =
                result.unwrap_or_else(|error| (Some(Finding::of_error(Status::Unknown, error)), Vec::new()));
            state = self.lock();
            let Some(verdict) = state.running.remove(&me) else { return };
            state.finished.extend(
                finding.map(|finding| Verdict { finding: finding.of(check.id, &verdict.finding.subject), ..verdict }),
            );
            // At the front, so that slow probes, which are listed first, start first.
            let was_empty = state.waiting.is_empty();
            for Probe { subject, dependencies, claims, part_of, run } in probes.into_iter().rev() {
                let verdict = Verdict { dependencies, claims, part_of, ..unfinished(check, subject) };
                state.waiting.push_front(Job { check, verdict, run: Some(run) });
            }
            if was_empty && state.waiting.len() > 1 {
                self.changed.notify_one();
            }
        }
        state.threads -= 1;
        if state.running.is_empty() {
            self.changed.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        agent::Launch,
        check::{Cache, Terms},
        host::Env,
        profile::Profile,
    };

    static CHECKS: [Check; 2] = [
        Check::new(CheckId::unlisted("listing"), |_| panic!("in the listing")),
        Check::new(CheckId::unlisted("probes"), |cx| {
            static SHARED: Cache<Finding> = Cache::new();
            let shared = move || Ok(cx.cached(&SHARED, (), || -> Finding { panic!("in an {}", "observer") }).clone());
            let sound = Probe::judged("sound", Finding::pass("Fine."));
            Ok(vec![Probe::new("first", shared), Probe::new("second", shared), sound])
        }),
    ];

    #[test]
    fn a_panic_makes_its_own_probes_unknown_and_no_other() {
        let home = tempfile::tempdir().unwrap();
        let env = Env::default().with("HOME", home.path());
        let profile = Box::leak(Box::new(Profile::default()));
        let launch = Launch::new(profile, &env, Default::default()).unwrap();
        let cx = Context::new(profile, None, launch, Terms::default(), env, home.path().into());
        let mut found: Vec<_> =
            run(cx, CHECKS.iter()).0.into_iter().map(|it| (it.finding.subject, it.finding.status)).collect();
        found.sort();
        let unknown = ["all", "first", "second"].map(|subject| (subject.to_owned(), Status::Unknown));
        assert_eq!(found, [&unknown[..], &[("sound".into(), Status::Pass)]].concat());
    }
}
