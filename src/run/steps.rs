//! The steps of one run, in order. Whichever step ends it, there is a receipt.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs::File,
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use nix::unistd::getpid;

use super::{
    args::RunArgs,
    conditions::{self, Conditions},
    invocation::Invocation,
    launch,
    lock::{self, Locking},
    memory::MemoryKills,
    metering::{MeterHandle, MeterSetup, Metered, Metering},
    progress::RunProgress,
    readiness::{self, MeterPlan, ReadyRun},
    receipt::{self, Ending, EndingKind, Paths, QuotaLimits, Receipt},
    receipt_writer::{ReceiptFile, ReceiptWriter},
    traces::{self, Snapshot},
    watchdog::Watchdog,
};
use crate::{
    Error, Result,
    agent::{self, Launch},
    check::{CheckId, Status},
    diagnose::{self, Diagnosis, Survey, Verdict},
    error::ErrorContext,
    fleet::{WorkerRequest, WorkerResponse},
    host::{
        Env,
        background::with_timeout,
        cgroup::Cgroups,
        fs, metered, process,
        relay::Relay,
        run_lock::RunLock,
        stdio::say,
        supervisor::{Abort, ProcessTree, Supervisor},
    },
    profile::Profile,
    text::{self, count, list, safe},
};

struct SupervisedRun<'a> {
    /// Threads that may never return share these.
    args: &'static RunArgs,
    supervisor: &'a Supervisor,
    receipt: Receipt,
    writer: ReceiptWriter,
    offline: bool,
}

/// What may outlast the command: processes that cannot be killed, their locks, and output that nobody has read yet.
struct Leftovers<'a> {
    tree: ProcessTree<'a>,
    locks: Vec<RunLock>,
    lease: Option<File>,
    relay: Relay,
}

/// Carries out the run, and returns the status to exit with. `report` is given the response to the checks' `request`
/// before the command starts, or in its place. There must be no other thread yet.
pub fn run(args: RunArgs, request: WorkerRequest, verbose: bool, report: &dyn Fn(WorkerResponse)) -> Result<u8> {
    let args: &RunArgs = Box::leak(Box::new(args));
    let receipt = Receipt::begin();
    let name = ReceiptWriter::name(&receipt);
    let writer = || ReceiptWriter::new(&name, args.receipt.clone(), &Env::current().state_dir());
    let supervise = |supervisor: &Supervisor| {
        let offline = request.options.offline;
        let mut run = SupervisedRun { args, supervisor, receipt, writer: writer(), offline };
        let leftovers = run.admit(request, report).and_then(|(ready, locks)| run.execute(ready, locks));
        let leftovers = leftovers.map_err(|ending| run.abandon(ending));
        supervisor.release(run.conclude(verbose));
        if let Ok(Leftovers { mut tree, locks, lease, mut relay }) = leftovers {
            tree.poll_until(Duration::MAX, ProcessTree::is_empty);
            drop((locks, lease));
            relay.flush(Duration::MAX);
        }
    };
    Supervisor::fork_or_else(supervise, || {
        if args.is_metered() {
            writer().finish_for_supervisor(&Ending::of_dead_meter("died with the process that supervised the run"));
        }
    })
}

impl<'a> SupervisedRun<'a> {
    /// Runs the checks, and then takes the locks. A lock that another run holds is reported as one more finding.
    fn admit(
        &mut self,
        request: WorkerRequest,
        report: &dyn Fn(WorkerResponse),
    ) -> Result<(ReadyRun, Vec<RunLock>), Ending> {
        let args = self.args;
        let (mut response, ready) = self.step(move || readiness::assess(args, request))?;
        self.receipt.user = response.user.clone();
        let mut admitted = None;
        if let Some(ready) = ready {
            let names = self.args.locks.iter().cloned().collect();
            let launch = ready.launch;
            let location = ready.location.clone();
            self.receipt.workspace = Some(location.workspace.display().to_string());
            match self.step(move || lock::take(names, &location, launch))? {
                Locking::Taken(locks) => admitted = Some((ready, locks)),
                Locking::Refused(refusal) => {
                    response.findings.retain(|finding| finding.id != refusal.id);
                    response.findings.insert(0, refusal);
                }
            }
        }
        self.receipt.findings =
            response.findings.iter().filter(|found| found.status != Status::Pass).cloned().collect();
        report(response);
        admitted.ok_or_else(|| {
            let blocking = self.receipt.findings.iter().filter(|finding| finding.status.blocks());
            let ids: BTreeSet<_> = blocking.map(|finding| finding.id).collect();
            let kind = if ids.contains(&CheckId::RUN_EXCLUSIVE) { EndingKind::Locked } else { EndingKind::NotReady };
            let ending = Ending::new(kind, Ending::NOT_STARTED, format!("was not started, because of {}", list(ids)));
            say(&format!("{} {}", self.program(), ending.reason));
            ending
        })
    }

    /// Starts the command, supervises it to its end, and fills in the receipt.
    fn execute(&mut self, ready: ReadyRun, mut locks: Vec<RunLock>) -> Result<Leftovers<'a>, Ending> {
        let ReadyRun { resolved, launch, lease, found, meter, .. } = ready;
        let args = self.args;
        self.writer.requested = self.step(move || args.receipt.as_deref().map(ReceiptFile::prepare).transpose())?;
        let (before, traces) = self.step(move || {
            let traces: Vec<_> = args.traces.iter().map(|trace| traces::locations(trace, launch)).collect();
            Ok((Snapshot::of(&traces.concat(), &launch.actor)?, traces))
        })?;
        self.receipt.quota = args.quota.as_ref().and_then(|name| QuotaLimits::of(name, &resolved.profile));
        let cgroups = Cgroups::current();
        let conditions = self.receipt.conditions.insert(Conditions::of(args, &resolved, found, &cgroups));
        let [timeout, stall] = [conditions.timeout, conditions.stall].map(|limit| limit.map(|limit| limit.0));
        let progress = RunProgress::new(stall);
        let memory_kills = MemoryKills::from_now(cgroups);

        let metering = meter.map(|plan| self.start_meter(resolved.profile, launch, plan)).transpose()?;
        self.receipt.meters.own = metering.as_ref().and_then(Metering::id);
        self.receipt.meters.outer = launch.env.path().iter().filter_map(|dir| metered::meter_id(dir)).collect();
        let handle = metering.as_ref().map(|metering| metering.handle.clone());

        let (mut tree, mut relay) = match self.start(launch, &locks, lease.as_ref(), progress.clone(), handle.clone()) {
            Ok(started) => started,
            Err(error) => {
                self.finish_meter(metering, false);
                return Err(not_started(error));
            }
        };
        metering.iter().for_each(|metering| metering.follow(&Invocation::of(&args.command)));
        self.describe(&args.command, &traces.concat());
        self.writer.begin(&self.receipt);
        let grace = args.grace.0;
        let meter = handle.map(|handle| handle.meter);
        let watchdog = Watchdog { supervisor: self.supervisor, timeout, stall, grace, progress, memory_kills, meter };
        self.receipt.ending = watchdog.supervise(&self.program(), &mut tree, &mut self.receipt.observed);
        self.receipt.ended = Some(Timestamp::now());
        if tree.is_empty() {
            locks.clear();
        }

        relay.flush(Duration::from_secs(if self.receipt.ending.kind.is_forced() { 1 } else { 10 }));
        if let Some(error) = &relay.failure {
            // The command's own writes succeeded, so only we can say that its output was lost.
            let ending = &mut self.receipt.ending;
            ending.status = ending.status.max(Some(1));
            ending.reason += &format!(", and its output could not be written: {error}");
            say(&format!("cannot write the command's output: {error}"));
        }
        let requests = self.finish_meter(metering, true);
        for (&name, agent) in self.receipt.conditions.iter_mut().flat_map(|conditions| &mut conditions.found.agents) {
            agent.version_after = with_timeout(move || Ok(conditions::version(name, launch))).unwrap_or_default();
        }
        if !traces.is_empty() {
            self.diagnose(launch, traces, before, !relay.is_empty());
        }
        if let Some(requests) = requests {
            self.add_diagnosis(Survey { runs: vec![requests], skipped: Vec::new() });
        }
        Ok(Leftovers { tree, locks, lease, relay })
    }

    fn start_meter(&mut self, profile: Profile, launch: &'static Launch, plan: MeterPlan) -> Result<Metering, Ending> {
        let Self { args, offline, .. } = *self;
        let open_log = self.writer.open_log();
        let (metering, log_path) = self.step(move || {
            let (log, path) = open_log()?;
            let setup = MeterSetup { plan, log, offline };
            let started = launch.actor.act(|| Metering::start(args, &profile, launch, setup));
            Ok((started.inspect_err(|_| drop(fs::remove(&path)))?, path))
        })?;
        self.receipt.request_log = Some(safe(&log_path.to_string_lossy()));
        Ok(metering)
    }

    /// Stops the meter, and puts what it saw in the receipt. Returns the diagnosis of its log, if that holds anything.
    fn finish_meter(&mut self, metering: Option<Metering>, has_run: bool) -> Option<Diagnosis> {
        let Metered { usage, conditions, findings, log } = metering?.finish(self.receipt.ending.status == Some(0));
        let path = self.writer.save_log(&log);
        self.receipt.request_log = path.as_ref().map(|path| safe(&path.to_string_lossy()));
        if !has_run {
            return None;
        }
        for finding in &findings {
            let advice =
                finding.fix.as_ref().map(|fix| format!("\n{}", text::sentence(&fix.summary))).unwrap_or_default();
            say(&format!("{}{advice}", finding.message).replace('\n', "\n  "));
        }
        self.receipt.usage = Some(usage);
        self.receipt.findings.extend(findings);
        self.receipt.conditions.as_mut()?.meter = Some(conditions);
        if log.is_empty() { None } else { diagnose::saved(&log, &path.unwrap_or_default()).ok() }
    }

    fn add_diagnosis(&mut self, mut survey: Survey) {
        if self.receipt.ending.kind == EndingKind::Stall {
            survey.confirm_stall();
        }
        let unfair = survey.runs.iter().filter(|run| run.verdict == Verdict::Infra);
        if let Some(first) = unfair.clone().next() {
            let traces = count(unfair.count(), "trace");
            say(&format!("the model had no fair turn in {traces}\n  {}: {}", first.path, first.summary));
        }
        let all = self.receipt.diagnosis.get_or_insert_default();
        all.runs.extend(survey.runs);
        all.skipped.extend(survey.skipped);
    }

    fn diagnose(&mut self, launch: &'static Launch, traces: Vec<Vec<PathBuf>>, before: Snapshot, piped: bool) {
        let after = if piped { Snapshot::once_settled } else { Snapshot::of };
        let survey = self.supervisor.wait_for_disk(move || {
            // The worker knew the keys in the agents' files, but this process has not read them.
            agent::remember_keys(launch);
            let user = &launch.actor;
            let mut survey = after(&traces.concat(), user)?.diagnose(&traces, &before, user)?;
            survey.confirm_full_disk(traces::is_on_full_disk);
            user.act(|| {
                diagnose::consult_transcripts(&mut survey.runs, launch);
                Ok(survey)
            })
        });
        match survey {
            Ok(survey) => self.add_diagnosis(survey),
            Err(Abort::Error(error)) => say(&format!("cannot diagnose the traces: {error}")),
            Err(Abort::Signal(signal)) => say(&format!("cannot diagnose the traces: stopped by {signal}")),
        }
    }

    fn start(
        &self,
        launch: &'static Launch,
        locks: &[RunLock],
        lease: Option<&File>,
        progress: RunProgress,
        meter: Option<MeterHandle>,
    ) -> Result<(ProcessTree<'a>, Relay)> {
        let locks = locks.iter().map(AsFd::as_fd).chain(lease.map(AsFd::as_fd));
        let locks = locks.map(|lock| lock.try_clone_to_owned()).collect::<io::Result<_>>();
        let locks = locks.context(|| "cannot pass the locks on")?;
        let args = self.args;
        let start = move || launch.actor.act(|| launch::start(args, launch, locks, &progress, meter));
        self.supervisor.start(|| with_timeout(start))
    }

    /// Does work that may touch a disk, before the command starts.
    fn step<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T, Ending> {
        self.supervisor.wait_for_disk(work).map_err(|abort| match abort {
            Abort::Error(error) => not_started(error),
            Abort::Signal(signal) => {
                let reason = format!("was not started, because of {signal}");
                Ending::new(EndingKind::Interrupted, 128 + signal as u8, reason)
            }
        })
    }

    /// Records a run whose command was never started, and kills the worker if it is still there.
    fn abandon(&mut self, ending: Ending) {
        process::kill_descendants(getpid().as_raw());
        // The arguments are left out, since the secrets to hide in them may not be known yet.
        self.describe(&self.args.command[..1], &self.args.traces);
        self.receipt.ending = ending;
        self.receipt.ended = Some(Timestamp::now());
    }

    /// Records which run this is. It comes as late as it can, so that every secret which is known by then is masked.
    fn describe(&mut self, command: &[OsString], traces: &[PathBuf]) {
        self.receipt.command = receipt::recorded(command);
        self.receipt.labels = receipt::masked_labels(self.args.labels.iter().map(|(name, value)| (name, value)));
        for (name, _) in self.receipt.labels.iter().filter(|(_, value)| value.contains(text::secret::MASK)) {
            say(&format!("the label `{name}` looks as if it held a secret, so it is masked in the receipt"));
        }
        self.receipt.paths = Paths::of(self.args.receipt.as_deref(), traces);
    }

    /// Saves the receipt, and returns the status to exit with.
    fn conclude(self, verbose: bool) -> u8 {
        let Ending { kind, status, .. } = self.receipt.ending;
        let is_worth_naming = verbose || kind.is_forced() && self.args.receipt.is_none();
        if let Some(path) = self.writer.finish(&self.receipt)
            && is_worth_naming
        {
            say(&format!("the receipt is in {}", path.display()));
        }
        status.unwrap_or(Ending::NOT_STARTED)
    }

    fn program(&self) -> String {
        let program = self.args.command.first().map(Path::new).and_then(Path::file_name);
        program.unwrap_or_default().display().to_string()
    }
}

pub(super) fn not_started(error: Error) -> Ending {
    let hints: String = error.hint.iter().flat_map(|hint| hint.lines()).map(|line| format!("\n  {line}")).collect();
    say(&format!("{error}{hints}"));
    Ending::new(EndingKind::NotStarted, Ending::NOT_STARTED, safe(&format!("was not started: {error}")))
}
