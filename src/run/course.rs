//! The steps of one run, in order. Whichever step ends it, there is a receipt.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use nix::{sys::prctl::set_child_subreaper, unistd::getpid};

use super::{
    Plan,
    conditions::{self, Conditions},
    errand::{Errand, patiently, say},
    filing::{Filing, Place},
    front::Front,
    launch::{self, Started},
    lock,
    output::Output,
    progress::Progress,
    readiness::{self, Ready},
    receipt::{self, End, Ending, Receipt},
    supervise::{Limits, Supervisor},
    traces::{self, Snapshot},
    tree::Tree,
};
use crate::{
    Error, Result,
    agent::{self, Launch},
    check::{CheckId, Status},
    diagnose::Verdict,
    engine::Answer,
    error::Doing,
    host::{Env, User, cgroup::Cgroups, lease::Lease, process},
    text::{count, list, safe},
};

/// A backstop: the steps that it covers keep their own, shorter deadlines.
const LONGEST_STEP: Duration = Duration::from_secs(3600);

struct Course<'a> {
    plan: Arc<Plan>,
    front: &'a Front,
    receipt: Receipt,
    filing: Filing,
}

/// What may outlast the command: processes that cannot be killed, their leases, and output that nobody has read yet.
struct Remains<'a> {
    tree: Tree<'a>,
    leases: Arc<Vec<Lease>>,
    output: Output,
}

pub fn follow(plan: Plan, front: &Front, report: &dyn Fn(Answer)) {
    let (env, receipt) = (Env::current(), Receipt::begin());
    let filing = Filing::new(&receipt, plan.receipt.clone(), &env.state_folder(&User::current(&env).home));
    let mut course = Course { plan: Arc::new(plan), front, receipt, filing };
    let remains = course.admit(report).and_then(|(ready, leases)| course.carry_out(ready, leases));
    let remains = remains.map_err(|ending| course.abandon(ending)).ok();
    front.release(course.conclude());
    if let Some(Remains { mut tree, leases, mut output }) = remains {
        tree.tend_until(Duration::MAX, Tree::is_empty);
        drop(leases);
        output.await_delivery();
    }
}

impl<'a> Course<'a> {
    /// Checks, and then locks. A lock that is held is one more finding.
    fn admit(&mut self, report: &dyn Fn(Answer)) -> Result<(Ready, Vec<Lease>), Ending> {
        let plan = self.plan.clone();
        let (mut answer, ready) = self.step(move || readiness::assess(&plan))?;
        self.receipt.user = answer.user.clone();
        let mut admitted = None;
        if let Some(ready) = ready {
            let (names, launch) = (self.plan.locks.clone(), ready.launch);
            let site = ready.site.clone();
            self.receipt.workspace = Some(site.workspace.display().to_string());
            match self.step(move || lock::take(names, &site, launch))? {
                Ok(leases) => admitted = Some((ready, leases)),
                Err(refusal) => {
                    answer.findings.retain(|finding| finding.id != refusal.id);
                    answer.findings.insert(0, refusal);
                }
            }
        }
        self.receipt.findings = answer.findings.iter().filter(|found| found.status != Status::Pass).cloned().collect();
        report(answer);
        admitted.ok_or_else(|| {
            let blocking = self.receipt.findings.iter().filter(|finding| finding.status.blocks());
            let ids: BTreeSet<_> = blocking.map(|finding| finding.id).collect();
            let kind = if ids.contains(&CheckId::RUN_EXCLUSIVE) { End::Locked } else { End::NotReady };
            let ending = Ending::new(kind, Ending::NOT_STARTED, format!("was not started, because of {}", list(ids)));
            say(&format!("{} {}", self.program(), ending.reason));
            ending
        })
    }

    fn carry_out(&mut self, ready: Ready, leases: Vec<Lease>) -> Result<Remains<'a>, Ending> {
        let (launch, plan, mut leases) = (ready.launch, self.plan.clone(), Arc::new(leases));
        self.filing.wanted = self.step(move || plan.receipt.as_deref().map(Place::prepare).transpose())?;
        let plan = self.plan.clone();
        let (before, traces) = self.step(move || {
            let traces: Vec<_> = plan.traces.iter().map(|trace| traces::places(trace, launch)).collect();
            Ok((Snapshot::of(&traces.concat(), &launch.actor)?, traces))
        })?;
        let cgroups = Cgroups::current();
        let conditions = self.receipt.conditions.insert(Conditions::of(&self.plan, ready, &cgroups));
        let [timeout, stall] = [conditions.timeout, conditions.stall].map(|limit| limit.map(|limit| limit.0));
        let (limits, progress) = (Limits { timeout, stall, grace: self.plan.grace.0 }, Progress::new(stall));
        let supervisor = Supervisor::new(self.front, limits, progress.clone(), cgroups);

        let Started { pid, mut output } = self.start(launch, leases.clone(), progress).map_err(not_started)?;
        self.front.stand_aside();
        self.receipt.command = receipt::recorded(&self.plan.command);
        self.filing.open(&self.receipt);
        let mut tree = Tree::new(pid, &self.front.signals);
        (self.receipt.ending, self.receipt.observed) = supervisor.see_out(&self.program(), &mut tree);
        self.receipt.ended = Some(Timestamp::now());
        if tree.is_empty() {
            leases = Arc::default();
        }

        let piped = output.is_relayed();
        output.flush(Duration::from_secs(if self.receipt.ending.kind.is_forced() { 1 } else { 10 }));
        if let Some(error) = &output.failure {
            // The command's own writes succeeded, so only we can say that its output was lost.
            let ending = &mut self.receipt.ending;
            ending.status = ending.status.max(Some(1));
            ending.reason += &format!(", and its output could not be written: {error}");
            say(&format!("cannot write the command's output: {error}"));
        }
        for (&name, agent) in self.receipt.conditions.iter_mut().flat_map(|conditions| &mut conditions.found.agents) {
            agent.version_after = patiently(move || Ok(conditions::version(name, launch))).unwrap_or_default();
        }
        if !traces.is_empty() {
            self.diagnose(launch, traces, before, piped);
        }
        Ok(Remains { tree, leases, output })
    }

    fn diagnose(&mut self, launch: &'static Launch, traces: Vec<Vec<PathBuf>>, before: Snapshot, piped: bool) {
        let after = if piped { Snapshot::once_still } else { Snapshot::of };
        let stalled = self.receipt.ending.kind == End::Stall;
        let errand = Errand::start(move || {
            // The worker knew the keys in the agents' files, but this process has not read them.
            agent::remember_keys(launch);
            let user = &launch.actor;
            let mut survey = after(&traces.concat(), user)?.diagnose(&traces, &before, user)?;
            if stalled {
                survey.confirm_stall();
            }
            user.act(|| {
                survey.consult_transcripts(&launch.env, &launch.user.home);
                Ok(survey)
            })
        });
        let stopped = |signal| Err(Error::new(format!("stopped by {signal}")));
        match errand.and_then(|errand| errand.attend(&self.front.signals, LONGEST_STEP).unwrap_or_else(stopped)?) {
            Ok(survey) => {
                let unfair = survey.runs.iter().filter(|run| run.verdict == Verdict::Infra);
                if let Some(first) = unfair.clone().next() {
                    let (number, path, summary) = (count(unfair.count(), "trace"), &first.path, &first.summary);
                    say(&format!("the model had no fair turn in {number}\n  {path}: {summary}"));
                }
                self.receipt.diagnosis = Some(survey);
            }
            Err(error) => say(&format!("cannot diagnose the traces: {error}")),
        }
    }

    /// Signals are left waiting meanwhile, for the command to get.
    fn start(&self, launch: &'static Launch, leases: Arc<Vec<Lease>>, progress: Progress) -> Result<Started> {
        set_child_subreaper(true).doing(|| "cannot keep hold of the command's orphans")?;
        let plan = self.plan.clone();
        patiently(move || launch.actor.act(|| launch::start(&plan, launch, leases, &progress)))
    }

    /// Does work that may touch a disk, before the command starts.
    fn step<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T, Ending> {
        match Errand::start(work).map_err(not_started)?.attend(&self.front.signals, LONGEST_STEP) {
            Ok(result) => result.flatten().map_err(not_started),
            Err(signal) => {
                Err(Ending::new(End::Interrupted, 128 + signal as u8, format!("was not started, because of {signal}")))
            }
        }
    }

    fn abandon(&mut self, ending: Ending) {
        process::kill_descendants(getpid().as_raw());
        // Without the arguments, since the secrets to hide in them may not be known yet.
        self.receipt.command = receipt::recorded(&self.plan.command[..1]);
        (self.receipt.ending, self.receipt.ended) = (ending, Some(Timestamp::now()));
    }

    fn conclude(self) -> u8 {
        let Ending { kind, status, .. } = self.receipt.ending;
        let saved = self.filing.close(&self.receipt);
        if let Some(path) = saved.filter(|_| self.plan.verbose || kind.is_forced() && self.plan.receipt.is_none()) {
            say(&format!("the receipt is in {}", path.display()));
        }
        status.unwrap_or(Ending::NOT_STARTED)
    }

    fn program(&self) -> String {
        let program = self.plan.command.first().map(Path::new).and_then(Path::file_name);
        program.unwrap_or_default().display().to_string()
    }
}

fn not_started(error: Error) -> Ending {
    let hints: String = error.hint.iter().flat_map(|hint| hint.lines()).map(|line| format!("\n  {line}")).collect();
    say(&format!("{error}{hints}"));
    Ending::new(End::NotStarted, Ending::NOT_STARTED, safe(&format!("was not started: {error}")))
}
