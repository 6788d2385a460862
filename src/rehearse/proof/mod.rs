//! A rehearsal's pass, remembered until something that it depended on changes.
//!
//! As with cargo's fingerprints, the run that used the inputs records them: the sandbox logs each path that any of its
//! processes read or looked for, `inputs` stamps those, and `conditions` holds the rest. `store` keeps the record, and
//! `staleness` says why it no longer serves.

mod conditions;
mod inputs;
mod staleness;
mod store;

use std::{
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use conditions::Conditions;
use inputs::{Inputs, KnownStamps};
use parking_lot::Mutex;
use serde_json::json;
use staleness::Staleness;
use store::{Record, Slot};

use super::{
    agents::{NotRehearsed, Rehearsal},
    cast::Cast,
    output,
    sandbox::{Footprint, SandboxSetup},
};
use crate::{
    check::{Cache, CheckId, Context, Finding, Scratch, fs::space},
    host::{
        fs, progress,
        sandbox::{Access, AccessKind},
    },
    profile::AgentName,
    text,
};

/// How long a pass lasts when nothing changes. It bounds what no file shows, such as a certificate that runs out.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// How long to wait for another's rehearsal, beyond the agent's own deadline.
const LOCK_MARGIN: Duration = Duration::from_secs(30);

/// The record for today's conditions, as it was early in the inspection.
struct Recalled {
    conditions: Conditions,
    record: Option<&'static Record>,
    changed_input: Option<Staleness>,
}

fn recall(cast: &Cast, cx: &Context, profile_hash: &str) -> &'static Recalled {
    static RECALLED: Cache<Recalled, AgentName> = Cache::new();
    static KNOWN: Cache<Mutex<KnownStamps>> = Cache::new();
    cx.cached(&RECALLED, cast.lead(), || {
        let conditions = Conditions::of(cast, cx, profile_hash);
        let record = Slot::new(&cx.state, cast.lead(), &conditions).read().filter(|_| !cx.options.is_rehearsal);
        let record = record.map(|record| &*Box::leak(Box::new(record)));
        let known = cx.cached(&KNOWN, (), Mutex::default);
        let changed_input = record.and_then(|record| match &record.inputs {
            Ok(inputs) => cx.as_user(|| inputs.staleness(&mut known.lock())),
            Err(doubt) => Some(doubt.clone()),
        });
        Recalled { conditions, record, changed_input }
    })
}

/// Looks at the inputs of these agents' remembered passes, so that a later [`Rehearsal`] finds that work done.
pub fn prefetch(leads: &[AgentName], children: &[AgentName], cx: &Context, profile_hash: &str) {
    for &lead in leads {
        recall(&Cast::of(lead, children, cx), cx, profile_hash);
    }
}

/// Returns the findings of a rehearsal of `cast`, which is a remembered one if that still holds.
pub(super) fn findings(cast: &Cast, rehearsal: &Rehearsal) -> Result<Vec<Finding>, NotRehearsed> {
    let cx = rehearsal.cx;
    let is_fresh = cx.options.is_rehearsal;
    let Recalled { conditions, record, changed_input } = recall(cast, cx, rehearsal.profile_hash);
    let slot = Slot::new(&cx.state, cast.lead(), conditions);
    let staleness = match record {
        _ if is_fresh => Staleness::Requested,
        Some(record) => match record.staleness(cast, rehearsal).or_else(|| changed_input.clone()) {
            Some(staleness) if !record.is_concurrent(cx) => staleness,
            _ => return Ok(record.remembered(cx)),
        },
        None => {
            slot.newest_of_agent().and_then(|last| conditions.since(&last.conditions)).unwrap_or(Staleness::NoProof)
        }
    };

    progress::say(format!("rehearsing {}", cast.lead()));
    let locked = slot.lock(rehearsal.timeout + LOCK_MARGIN);
    if !is_fresh && let Some(record) = slot.read().filter(|record| record.is_concurrent(cx)) {
        return Ok(record.remembered(cx));
    }
    let record = rehearse(cast, rehearsal, conditions.clone())?;
    if let Some(locked) = locked {
        locked.write(&record);
    }
    let why = staleness.describe(|path| cx.show(path));
    Ok(record.report(cx, false, &format!("It was rehearsed now, since {why}.")))
}

fn rehearse(cast: &Cast, rehearsal: &Rehearsal, conditions: Conditions) -> Result<Record, NotRehearsed> {
    let cx = rehearsal.cx;
    let scratch = if cast.is_in_workspace() { None } else { Some(cx.as_user(|| Scratch::repository(cx))?) };
    let stage = scratch.as_ref().map_or(cx, |scratch| cast.moved_to(scratch.path(), cx));
    // The set-up reads the agent's files too, so it comes after the start.
    let started = inputs::moment();
    let setup = SandboxSetup::new(stage, rehearsal.timeout)?;
    if let Some(why) = cast.obstacle(cx).as_deref().or(setup.obstacle(cast.lead())) {
        return Err(NotRehearsed::Agent(why.into()));
    }
    let (mut findings, Footprint { accesses, written_mounts }) = setup.agent(cast)?;
    output::keep(&mut findings, &cx.state);

    // Our own report may be going to a file in the work tree, which git looks at.
    let ignored = Vec::from_iter(
        scratch
            .iter()
            .map(Scratch::path)
            .chain([cx.state.as_path()])
            .chain(cx.options.streams.iter().map(PathBuf::as_path)),
    );
    let stamp = |mut accesses: Vec<Access>| {
        cx.launch.actor.act(|| {
            accesses.retain(|access| !lists_temp_dir(access, cx));
            Ok(Inputs::stamp(accesses, &ignored, started))
        })
    };
    let inputs = accesses.and_then(stamp).unwrap_or_else(|error| Err(Staleness::Unobserved(error.message)));
    // The sandbox knows only the dummy keys, and may have met a real one in some file.
    let findings = findings.into_iter().map(Finding::masked).collect();
    let written_mounts = written_mounts.into_iter().map(Into::into).collect();
    Ok(Record { started, ended: SystemTime::now(), findings, conditions, written_mounts, inputs })
}

/// Bun lists every directory above the one that it works in. What comes and goes in a temp directory is nobody's
/// setting, and an entry that was then opened is an input all the same.
fn lists_temp_dir(access: &Access, cx: &Context) -> bool {
    let is_sticky = || fs::stat(&access.path).is_ok_and(|dir| dir.mode() & nix::libc::S_ISVTX != 0);
    access.kind == AccessKind::List && (*access.path == cx.launch.temp_dir() || is_sticky())
}

impl Record {
    /// Returns why it proves nothing now, whatever became of its inputs.
    fn staleness(&self, cast: &Cast, rehearsal: &Rehearsal) -> Option<Staleness> {
        let mut steps = self.findings.iter().filter_map(|step| rehearsal.weigh(step.clone(), cast));
        if steps.any(|step| step.status.blocks()) {
            return Some(Staleness::Failed);
        }
        (!self.ended.elapsed().is_ok_and(|age| age < LIFETIME)).then_some(Staleness::Expired)
    }

    /// Whether it shows the machine as it was at some moment of this inspection, which is all that a rehearsal of our
    /// own would do. So checks that start together share a rehearsal, even one that fails.
    fn is_concurrent(&self, cx: &Context) -> bool {
        let was_true_at = if self.inputs.is_ok() { self.ended } else { self.started };
        was_true_at >= cx.started && self.ended <= SystemTime::now()
    }

    fn remembered(&self, cx: &Context) -> Vec<Finding> {
        let age = Duration::from_secs(self.ended.elapsed().unwrap_or_default().as_secs());
        self.report(cx, true, &format!("This is remembered from a rehearsal {} ago.", text::human(age)))
    }

    /// Returns its findings, and any on the disks that it wrote to. The first step, if that passed, says in `source`
    /// where they come from.
    fn report(&self, cx: &Context, is_remembered: bool, source: &str) -> Vec<Finding> {
        let mut findings = self.findings.clone();
        if let Some(start) = findings.iter_mut().find(|it| it.id == CheckId::REHEARSE_START && !it.status.blocks()) {
            start.message += &format!("\n{source}");
            start.seen.get_or_insert_default()["remembered"] = json!(is_remembered);
        }
        findings.extend(self.written_mounts.iter().filter_map(|point| cx.as_user(|| space::if_full(cx, point))));
        findings
    }
}
