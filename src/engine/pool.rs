//! Runs probes in parallel, and gives up on them when a disk hangs.
//!
//! Most probes take microseconds and a few wait for seconds, so the pool starts small and grows while no probe starts.

use std::{
    collections::{HashMap, VecDeque},
    panic::{self, AssertUnwindSafe},
    sync::Arc,
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use itertools::Itertools;
use parking_lot::{Condvar, Mutex};

use crate::{
    Error, Result,
    check::{Check, CheckId, Context, Dependency, Finding, Probe, ProbeResult, Scope, Status},
    host::{
        background::Background,
        command::offline,
        process::kill_descendants,
        progress,
        watch::{self, PendingCall},
    },
    text,
};

const MIN_THREADS: usize = 4;
const MAX_THREADS: usize = 128;
/// How long the other probes still get, once a disk has hung.
const GRACE: Duration = Duration::from_secs(1);

struct Job {
    check: &'static Check,
    /// What is reported if the job never finishes.
    result: ProbeResult,
    /// `None` for the job that lists the check's probes.
    run: Option<Box<dyn FnOnce() -> Result<Finding> + Send>>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Job>,
    running: HashMap<ThreadId, ProbeResult>,
    finished: Vec<ProbeResult>,
    threads: usize,
    /// How many jobs have been started.
    taken: usize,
}

#[derive(Default)]
struct Pool {
    queue: Mutex<Queue>,
    changed: Condvar,
}

/// Returns the results, and the hung calls that made the pool give up, if it did.
pub fn run(cx: &'static Context, checks: impl Iterator<Item = &'static Check>) -> (Vec<ProbeResult>, Vec<PendingCall>) {
    let pool = Arc::new(Pool::default());
    let mut queue = pool.queue.lock();
    queue.waiting.extend(checks.map(|check| Job { check, result: unfinished(check, "all"), run: None }));
    let started = Instant::now();
    let mut stalled = false;
    while !(queue.waiting.is_empty() && queue.running.is_empty()) {
        let wanted = if stalled { (queue.threads + MIN_THREADS).min(MAX_THREADS) } else { MIN_THREADS };
        for _ in 0..wanted.saturating_sub(queue.threads).min(queue.waiting.len()) {
            let pool = pool.clone();
            queue.threads += usize::from(Background::spawn(move || pool.work(cx)).is_ok());
        }
        if queue.threads == 0 {
            // A machine at its limit of processes still deserves a report.
            queue.threads += 1;
            drop(queue);
            pool.work(cx);
            queue = pool.queue.lock();
            continue;
        }
        let taken = queue.taken;
        let interval = Duration::from_millis(if queue.waiting.is_empty() { 50 } else { 1 });
        stalled = pool.changed.wait_for(&mut queue, interval).timed_out() && queue.taken == taken;
        if started.elapsed() > Duration::from_millis(250) {
            let hung = watch::overdue(Duration::ZERO);
            let nothing_else = queue.waiting.is_empty() && hung.len() >= queue.running.len();
            if !hung.is_empty() && (nothing_else || !watch::overdue(GRACE).is_empty()) {
                return (queue.give_up(&hung), hung);
            }
            let names = queue.running.values().map(|result| result.finding.label()).sorted().collect_vec();
            if !names.is_empty() {
                progress::say(format!("checking {}", text::some_of(&names, 1)));
            }
        }
    }
    (std::mem::take(&mut queue.finished), Vec::new())
}

/// A bug in one probe must not cost the whole report. What it was observing for others through `Context::cached` stays
/// unset, so each of them observes it anew, and gets a result of its own.
fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let reason = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(Error::new(format!("the check crashed: {}", reason.unwrap_or("it gave no reason")))
            .hint("report this bug in preflight; until it is mended, leave the check out with --skip"))
    })
}

fn unfinished(check: &Check, subject: impl ToString) -> ProbeResult {
    Finding::unknown("It was cut short, since a disk does not answer.").of(check.id, subject).into()
}

impl Queue {
    fn give_up(&mut self, hung: &[PendingCall]) -> Vec<ProbeResult> {
        watch::abandon(self.running.keys().copied());
        kill_descendants(std::process::id() as i32);
        // The hung calls themselves are reported in place of the probes of `fs.latency` that they hold.
        self.running.retain(|thread, result| {
            result.finding.id != CheckId::FS_LATENCY || hung.iter().all(|call| call.thread != *thread)
        });
        let unfinished =
            self.running.drain().map(|(_, result)| result).chain(self.waiting.drain(..).map(|job| job.result));
        self.finished.extend(unfinished.map(|mut result| {
            result.dependencies = vec![Dependency { id: CheckId::FS_LATENCY, subject: None, even_if_passing: true }];
            result
        }));
        std::mem::take(&mut self.finished)
    }
}

impl Pool {
    fn work(&self, cx: &'static Context) {
        let me = thread::current().id();
        let mut queue = self.queue.lock();
        while let Some(Job { check, result, run }) = queue.waiting.pop_front() {
            queue.taken += 1;
            queue.running.insert(me, result);
            drop(queue);
            let observe = || match run {
                Some(run) => Ok((Some(run()?), Vec::new())),
                None => Ok((None, (check.probes)(cx)?)),
            };
            let perform = || offline::scope(cx.options.offline, || catch_panic(observe));
            let observed = if check.scope == Scope::User { cx.launch.actor.act(perform) } else { perform() };
            let (finding, probes) =
                observed.unwrap_or_else(|error| (Some(Finding::of_error(Status::Unknown, error)), Vec::new()));
            queue = self.queue.lock();
            let Some(result) = queue.running.remove(&me) else { return };
            if let Some(finding) = finding {
                queue.finished.push(ProbeResult { finding: finding.of(check.id, &result.finding.subject), ..result });
            }
            // At the front, so that slow probes, which are listed first, start first.
            let was_empty = queue.waiting.is_empty();
            for Probe { subject, dependencies, prerequisites, declared_edits, part_of, run } in probes.into_iter().rev()
            {
                let result =
                    ProbeResult { dependencies, prerequisites, declared_edits, part_of, ..unfinished(check, subject) };
                queue.waiting.push_front(Job { check, result, run: Some(run) });
            }
            if was_empty && queue.waiting.len() > 1 {
                self.changed.notify_one();
            }
        }
        queue.threads -= 1;
        if queue.running.is_empty() {
            self.changed.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        agent::Launch,
        check::{Cache, CheckOptions},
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
        let cx = Context::new(profile, None, launch, CheckOptions::default(), env, home.path().into());
        let mut found: Vec<_> =
            run(cx, CHECKS.iter()).0.into_iter().map(|it| (it.finding.subject, it.finding.status)).collect();
        found.sort();
        let unknown = ["all", "first", "second"].map(|subject| (subject.to_owned(), Status::Unknown));
        assert_eq!(found, [&unknown[..], &[("sound".into(), Status::Pass)]].concat());
    }
}
