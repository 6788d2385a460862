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
    time::{Duration, SystemTime},
};

use conditions::Conditions;
use inputs::Inputs;
use serde_json::json;
use staleness::Staleness;
use store::{Record, Slot};

use super::{
    agents::{NotRehearsed, Rehearsal},
    cast::Cast,
    output,
    sandbox::SandboxSetup,
};
use crate::{
    check::{CheckId, Context, Finding, Scratch},
    host::{
        fs, progress,
        sandbox::{Access, AccessKind},
    },
    text,
};

/// How long a pass lasts when nothing changes. It bounds what no file shows, such as a certificate that runs out.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// How long to wait for another's rehearsal, beyond the agent's own deadline.
const LOCK_MARGIN: Duration = Duration::from_secs(30);

/// Returns the findings of a rehearsal of `cast`, which is a remembered one if that still holds.
pub(super) fn findings(cast: &Cast, rehearsal: &Rehearsal) -> Result<Vec<Finding>, NotRehearsed> {
    let cx = rehearsal.cx;
    let is_fresh = cx.options.is_rehearsal;
    let conditions = Conditions::of(cast, cx, rehearsal.profile_hash);
    let slot = Slot::new(&cx.state, cast.lead(), &conditions);
    let staleness = match slot.read() {
        _ if is_fresh => Staleness::Requested,
        Some(record) => match record.staleness(cast, rehearsal) {
            Some(staleness) if !record.is_concurrent(cx) => staleness,
            _ => return Ok(record.remembered()),
        },
        None => {
            slot.newest_of_agent().and_then(|last| conditions.since(&last.conditions)).unwrap_or(Staleness::NoProof)
        }
    };

    progress::say(format!("rehearsing {}", cast.lead()));
    let locked = slot.lock(rehearsal.timeout + LOCK_MARGIN);
    if !is_fresh && let Some(record) = slot.read().filter(|record| record.is_concurrent(cx)) {
        return Ok(record.remembered());
    }
    let record = rehearse(cast, rehearsal, conditions)?;
    if let Some(locked) = locked {
        locked.write(&record);
    }
    let why = staleness.describe(|path| cx.show(path));
    Ok(with_source(record.findings, false, &format!("It was rehearsed now, since {why}.")))
}

fn rehearse(cast: &Cast, rehearsal: &Rehearsal, conditions: Conditions) -> Result<Record, NotRehearsed> {
    let cx = rehearsal.cx;
    let scratch = if cast.is_in_workspace { None } else { Some(cx.as_user(|| Scratch::repository(cx))?) };
    let stage = scratch.as_ref().map_or(cx, |scratch| cast.moved_to(scratch.path(), cx));
    // The set-up reads the agent's files too, so it comes after the start.
    let started = inputs::moment();
    let setup = SandboxSetup::new(stage, rehearsal.timeout)?;
    if let Some(why) = cast.obstacle(cx).as_deref().or(setup.obstacle(cast.lead())) {
        return Err(NotRehearsed::Agent(why.into()));
    }
    let (mut findings, accesses) = setup.agent(cast)?;
    output::keep(&mut findings, &cx.state);

    let ignored = Vec::from_iter(scratch.iter().map(Scratch::path).chain([cx.state.as_path()]));
    let stamp = |mut accesses: Vec<Access>| {
        cx.launch.actor.act(|| {
            accesses.retain(|access| !lists_temp_dir(access, cx));
            Ok(Inputs::stamp(accesses, &ignored, started))
        })
    };
    let inputs = accesses.and_then(stamp).unwrap_or_else(|error| Err(Staleness::Unobserved(error.message)));
    // The sandbox knows only the dummy keys, and may have met a real one in some file.
    let findings = findings.into_iter().map(Finding::masked).collect();
    Ok(Record { started, ended: SystemTime::now(), findings, conditions, inputs })
}

/// Bun lists every directory above the one that it works in. What comes and goes in a temp directory is nobody's
/// setting, and an entry that was then opened is an input all the same.
fn lists_temp_dir(access: &Access, cx: &Context) -> bool {
    let is_sticky = || fs::stat(&access.path).is_ok_and(|dir| dir.mode() & nix::libc::S_ISVTX != 0);
    access.kind == AccessKind::List && (*access.path == cx.launch.temp_dir() || is_sticky())
}

impl Record {
    /// Returns why it proves nothing now, if it does not.
    fn staleness(&self, cast: &Cast, rehearsal: &Rehearsal) -> Option<Staleness> {
        let mut steps = self.findings.iter().filter_map(|step| rehearsal.weigh(step.clone(), cast));
        match &self.inputs {
            _ if steps.any(|step| step.status.blocks()) => Some(Staleness::Failed),
            _ if !self.ended.elapsed().is_ok_and(|age| age < LIFETIME) => Some(Staleness::Expired),
            Ok(inputs) => rehearsal.cx.as_user(|| inputs.staleness()),
            Err(doubt) => Some(doubt.clone()),
        }
    }

    /// Whether it shows the machine as it was at some moment of this inspection, which is all that a rehearsal of our
    /// own would do. So checks that start together share a rehearsal, even one that fails.
    fn is_concurrent(&self, cx: &Context) -> bool {
        let was_true_at = if self.inputs.is_ok() { self.ended } else { self.started };
        was_true_at >= cx.started && self.ended <= SystemTime::now()
    }

    fn remembered(self) -> Vec<Finding> {
        let age = Duration::from_secs(self.ended.elapsed().unwrap_or_default().as_secs());
        with_source(self.findings, true, &format!("This is remembered from a rehearsal {} ago.", text::human(age)))
    }
}

/// Says on the first step, if that passed, where the findings come from.
fn with_source(mut findings: Vec<Finding>, is_remembered: bool, sentence: &str) -> Vec<Finding> {
    if let Some(start) = findings.iter_mut().find(|it| it.id == CheckId::REHEARSE_START && !it.status.blocks()) {
        start.message += &format!("\n{sentence}");
        start.seen.get_or_insert_default()["remembered"] = json!(is_remembered);
    }
    findings
}
