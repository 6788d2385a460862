//! One verdict for a run, from all its traces and from how it ended.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::{receipts::Receipt, run::safe_line};
use crate::{
    catalogue::CheckId,
    diagnose::{self, Cause, Diagnosis, Verdict},
    run::{Ending, EndingKind},
    text,
};

/// How many causes of one run are kept, of each kind.
const MAX_CAUSES: usize = 20;

/// Returns one diagnosis for all the traces of a run. Each of its causes names its file.
pub fn of(receipt: Option<&mut Receipt>, mut traces: Vec<Diagnosis>) -> Diagnosis {
    let Some(receipt) = receipt else { return combine(traces) };
    add_stored(&mut traces, std::mem::take(&mut receipt.diagnoses));
    diagnose::keep_last_attempts(&mut traces);
    traces.iter_mut().for_each(name_sample);
    let mut run = combine(traces);
    suspect_withheld_tools(&mut run, receipt);
    if receipt.shares_traces && run.format.id == Diagnosis::without_trace().format.id {
        run.summary = "Its traces cannot be told from those of other runs.".into();
    }
    weigh_outer_budget(&mut run, receipt);
    weigh_ending(&mut run, receipt);
    run
}

fn name_sample(trace: &mut Diagnosis) {
    let Some(sample) = &trace.activity.sample else { return };
    for cause in trace.causes.iter_mut().chain(&mut trace.suspects).chain(&mut trace.recovered) {
        cause.evidence = format!("sample {sample}: {}", cause.evidence);
    }
}

/// A tool that the model was never offered leaves no mark in a trace, but the checks have warned of it.
fn suspect_withheld_tools(run: &mut Diagnosis, receipt: &Receipt) {
    let agent = receipt.conditions.as_ref().and_then(|conditions| conditions.agent.as_ref());
    let mut warnings = receipt.findings.iter();
    if run.verdict == Verdict::Fair
        && run.activity.tool_calls == 0
        && let Some(warning) = warnings.find(|it| it.id == CheckId::AGENT_PERMISSIONS && Some(&it.subject) == agent)
    {
        run.suspects.push(Cause { id: warning.id, file: None, line: 0, evidence: safe_line(&warning.message) });
        run.verdict = Verdict::Unknown;
        run.summary = "The model called no tool, and may have been offered too few.".into();
    }
}

/// Adds what `run` saw at the time: the traces that are gone, the transcripts in the agents' homes, and a full disk.
fn add_stored(traces: &mut Vec<Diagnosis>, stored: Vec<Diagnosis>) {
    let has_log = traces.iter().any(|trace| !trace.activity.requests.is_empty());
    let key = |trace: &Diagnosis| (trace.path.clone(), trace.activity.sample.clone());
    let by_path: HashMap<_, _> = traces.iter().map(key).zip(0..).collect();
    let sessions = traces.iter().zip(0..).filter_map(|(trace, index)| Some((trace.activity.session.clone()?, index)));
    let by_session: HashMap<_, _> = sessions.collect();
    let read_paths: HashSet<_> = traces.iter().map(|trace| trace.path.clone()).collect();
    for mut stored in stored {
        if stored.is_from_requests() && has_log {
            continue;
        }
        let of_session = || by_session.get(stored.activity.session.as_ref()?);
        let index: Option<usize> = by_path.get(&key(&stored)).or_else(of_session).copied();
        let was_read = read_paths.contains(&stored.path);
        let Some(trace) = index.map(|index| &mut traces[index]) else {
            if !was_read {
                traces.push(masked(stored));
            }
            continue;
        };
        // An earlier release may have judged a trace that it could not read, by its standard error alone.
        let is_of_full_disk = stored.causes.iter().any(|cause| cause.id == CheckId::FS_SPACE);
        let has_lost_count = trace.activity.tokens.is_none() && stored.activity.tokens.is_some();
        if stored.is_from_stderr() && !is_of_full_disk || is_same(trace, &stored) && !has_lost_count {
            continue;
        }
        stored.path.clone_from(&trace.path);
        if trace.is_from_stderr() {
            // It has been emptied since.
            *trace = Diagnosis { files: std::mem::take(&mut trace.files), ..masked(stored) };
        } else {
            stored.recovered.clear();
            // The trace's own cost has been weighed against the tokens on the wire, and this one has not.
            stored.activity.cost.take_if(|_| !trace.activity.requests.is_empty());
            diagnose::supplement(trace, masked(stored));
        }
    }
}

fn is_same(a: &Diagnosis, b: &Diagnosis) -> bool {
    a.verdict == b.verdict && a.summary == b.summary
}

/// A receipt may be anybody's, or hold a secret that was not known where it was written.
fn masked(mut stored: Diagnosis) -> Diagnosis {
    stored.path = safe_line(&stored.path);
    stored.summary = safe_line(&stored.summary);
    stored.activity.sample = stored.activity.sample.as_deref().map(safe_line);
    for cause in stored.causes.iter_mut().chain(&mut stored.suspects).chain(&mut stored.recovered) {
        cause.evidence = safe_line(&cause.evidence);
        cause.file = cause.file.as_deref().map(safe_line);
        cause.id = safe_id(cause.id);
    }
    stored
}

fn safe_id(id: CheckId) -> CheckId {
    let is_plain = id.as_str().bytes().all(|byte| byte.is_ascii_lowercase() || b".-".contains(&byte));
    if is_plain { id } else { CheckId::unlisted("unknown") }
}

/// A harness's run is as good as the worst of its traces.
fn combine(mut traces: Vec<Diagnosis>) -> Diagnosis {
    traces.iter_mut().for_each(Diagnosis::name_files);
    let logs = traces.extract_if(.., |trace| trace.is_from_requests()).collect_vec();
    // Plain text explains a run that has no trace, and does not condemn one that has.
    let has_trace = traces.iter().any(|trace| !trace.is_from_stderr());
    let texts =
        traces.extract_if(.., |trace| has_trace && trace.is_from_stderr() && trace.causes.is_empty()).collect_vec();
    let count = traces.len();
    let unfair = traces.iter().filter(|trace| trace.verdict != Verdict::Fair).count();
    let mut run = match (traces.into_iter().reduce(worse), logs.into_iter().reduce(worse)) {
        (Some(mut run), Some(log)) => {
            diagnose::add_requests(&mut run, log);
            run
        }
        (run, log) => run.or(log).unwrap_or_else(Diagnosis::without_trace),
    };
    if count > 1 && unfair > 0 {
        run.summary =
            format!("{} That is the worst of its {count} traces, of which {} were fair.", run.summary, count - unfair);
    }
    run.files.extend(texts.into_iter().flat_map(|text| text.files));
    run.name_files();
    run
}

fn worse(a: Diagnosis, b: Diagnosis) -> Diagnosis {
    let badness = |run: &Diagnosis| match run.verdict {
        Verdict::Fair => 0,
        Verdict::Unknown => 1,
        Verdict::Infra => 2,
    };
    let (mut run, mut other) = (a, b);
    if badness(&other) > badness(&run) {
        run.verdict = other.verdict;
        run.summary = other.summary;
    }
    for (all, more) in
        [(&mut run.causes, other.causes), (&mut run.suspects, other.suspects), (&mut run.recovered, other.recovered)]
    {
        all.extend(more.into_iter().take(MAX_CAUSES.saturating_sub(all.len())));
    }
    other.files.retain(|file| run.files.last() != Some(file) && run.files.first() != Some(file));
    run.files.append(&mut other.files);
    run.activity.sample = None;
    // Traces may overlap in time.
    run.activity.model_seconds = None;
    run.activity.tool_calls += other.activity.tool_calls;
    run.activity.add_spending(other.activity);
    run
}

/// A run's own budget ends it fairly. That of a run around it may have gone to other tasks.
fn weigh_outer_budget(run: &mut Diagnosis, receipt: &Receipt) {
    if !run.activity.is_over_budget || receipt.ending.kind == EndingKind::Budget || receipt.meters.outer.is_empty() {
        return;
    }
    let evidence = "the budget of a run around it was used up";
    let cause = Cause { id: CheckId::METER, file: None, line: 0, evidence: evidence.into() };
    if run.activity.tokens.is_none_or(|tokens| tokens.total() == 0) && run.activity.tool_calls == 0 {
        run.causes.retain(|cause| cause.id != CheckId::RUN_NEVER_STARTED);
        blame(run, cause);
    } else if run.verdict != Verdict::Infra {
        run.suspects.insert(0, cause);
        run.verdict = Verdict::Unknown;
        run.summary = "It was cut short by the budget of a run around it, which other runs may have used.".into();
    }
}

fn weigh_ending(run: &mut Diagnosis, receipt: &Receipt) {
    let Ending { kind, status, reason } = &receipt.ending;
    let sentence = safe_line(&format!("The command {reason}."));
    let cause = |id| Cause { id, file: None, line: 0, evidence: sentence.clone() };
    // An agent's trace is the whole run, so what happens to it after its turn takes nothing away. A harness may have more to do.
    let is_agent = receipt.conditions.as_ref().is_some_and(|conditions| conditions.agent.is_some());
    let is_harness = !is_agent && receipt.conditions.as_ref().is_some_and(|conditions| conditions.program().is_some());
    let is_complete = is_agent && run.verdict == Verdict::Fair;
    match kind {
        EndingKind::NotReady | EndingKind::Locked | EndingKind::NotStarted => refused(run, receipt, &sentence),
        EndingKind::Interrupted if receipt.conditions.is_none() => refused(run, receipt, &sentence),
        EndingKind::Unfinished => {
            run.suspects.splice(0..0, std::mem::take(&mut run.causes));
            run.suspects.retain(|suspect| suspect.id != CheckId::RUN_STALL);
            run.verdict = Verdict::Unknown;
            run.summary = "The run is unfinished: it is still going, or was lost with its machine.".into();
        }
        _ if is_complete => {}
        EndingKind::Stall => blame(run, cause(CheckId::RUN_STALL)),
        EndingKind::OutOfMemory => blame(run, cause(CheckId::HOST_MEMORY)),
        EndingKind::MeterFailed => blame(run, cause(CheckId::METER)),
        _ if run.verdict == Verdict::Infra => {}
        EndingKind::Budget => {
            run.suspects.retain(|suspect| suspect.id != CheckId::RUN_STALL);
            if run.suspects.is_empty() {
                run.verdict = Verdict::Fair;
                run.summary = "The model used up the budget that it was given.".into();
            }
        }
        EndingKind::Timeout | EndingKind::Interrupted | EndingKind::Signalled | EndingKind::Other => {
            run.verdict = Verdict::Unknown;
            run.summary = format!("{sentence} Nothing shows whether the model or the machine kept it from finishing.");
        }
        EndingKind::Exited if is_harness && run.verdict == Verdict::Fair && *status != Some(0) => {
            run.verdict = Verdict::Unknown;
            run.summary = format!("{sentence} Its traces are fair, but it may have stopped before it had done all.");
        }
        EndingKind::Exited => {}
    }
}

/// What broke the trace off is known, so it is no longer a suspect.
fn blame(run: &mut Diagnosis, cause: Cause) {
    run.suspects.retain(|suspect| !matches!(suspect.id, CheckId::RUN_STALL | CheckId::RUN_NEVER_STARTED));
    if run.causes.iter().all(|known| known.id != cause.id) {
        run.blame(cause);
    }
}

/// The checks that failed are the causes. The files beside the receipt hold only their report, or an earlier run.
fn refused(run: &mut Diagnosis, receipt: &Receipt, sentence: &str) {
    *run = Diagnosis { files: std::mem::take(&mut run.files), ..Diagnosis::without_trace() };
    run.activity.tokens = Some(Default::default());
    run.activity.model_seconds = Some(0.0);
    let failed =
        receipt.findings.iter().filter(|it| it.status.blocks() && receipt.ending.kind != EndingKind::NotStarted);
    // A step of the rehearsal fails because of another finding, if there is one.
    for finding in failed.unique_by(|finding| finding.id).sorted_by_key(|finding| finding.id.is_in("rehearse")) {
        let evidence = text::shorten(&safe_line(&finding.message), 240).into();
        run.blame(Cause { id: safe_id(finding.id), file: None, line: 0, evidence });
    }
    if run.causes.is_empty() {
        run.blame(Cause { id: CheckId::RUN_NEVER_STARTED, file: None, line: 0, evidence: sentence.into() });
    }
    run.summary = sentence.into();
}
