//! Takes the locks that keep other runs out.

use std::collections::BTreeSet;

use super::readiness::RunLocation;
use crate::{
    Result,
    agent::{Launch, workspace},
    check::{CheckId, Finding, run::exclusive},
    host::run_lock::{LockKey, RunLock},
};

pub enum Locking {
    Taken(Vec<RunLock>),
    /// Another run holds one of the locks, and the finding says which.
    Refused(Finding),
}

/// Locks `names`, or the workspace if there are none.
///
/// It acts as the run's user: the command inherits the descriptors, and that user's files say where a work tree ends.
pub fn take(names: BTreeSet<String>, location: &RunLocation, launch: &Launch) -> Result<Locking> {
    launch.actor.act(|| {
        let mut locks = Vec::new();
        for key in keys(&names, location)? {
            let Some(lock) = key.take()? else {
                let subject = launch.user.shorten(&location.workspace);
                let finding = exclusive::taken(&key, &key.find_holder());
                return Ok(Locking::Refused(finding.of(CheckId::RUN_EXCLUSIVE, subject).masked()));
            };
            locks.push(lock);
        }
        Ok(Locking::Taken(locks))
    })
}

/// The keys are sorted, so that of two runs that want the same ones, one gets them all.
fn keys(names: &BTreeSet<String>, location: &RunLocation) -> Result<Vec<LockKey>> {
    if !names.is_empty() {
        return Ok(names.iter().cloned().map(LockKey::Name).collect());
    }
    let mut dirs = exclusive::locked_for(&location.workspace);
    // A workspace may hold repositories, and the command may start in one of those.
    dirs.insert(workspace::top_of(&location.dir));
    let keys = dirs.into_iter().map(LockKey::on_workspace).collect::<Result<Vec<_>>>()?;
    Ok(keys.concat())
}
