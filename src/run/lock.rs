//! Takes the locks that keep other runs out.

use std::collections::BTreeSet;

use super::readiness::Site;
use crate::{
    Result,
    agent::{Launch, workspace},
    check::{CheckId, Finding, run::exclusive},
    host::lease::{Claim, Lease},
};

pub enum Locking {
    Taken(Vec<Lease>),
    /// Another run holds one of the locks, and the finding says which.
    Refused(Finding),
}

/// Locks `names`, or the workspace if there are none.
///
/// It acts as the run's user: the command inherits the descriptors, and that user's files say where a work tree ends.
pub fn take(names: BTreeSet<String>, site: &Site, launch: &Launch) -> Result<Locking> {
    launch.actor.act(|| {
        let mut leases = Vec::new();
        for claim in claims(&names, site)? {
            match claim.take()? {
                Ok(lease) => leases.push(lease),
                Err(holder) => {
                    let subject = launch.user.shorten(&site.workspace);
                    let finding = exclusive::taken(&claim, &holder).of(CheckId::RUN_EXCLUSIVE, subject).masked();
                    return Ok(Locking::Refused(finding));
                }
            }
        }
        Ok(Locking::Taken(leases))
    })
}

/// The claims are sorted, so that of two runs that want the same ones, one gets them all.
fn claims(names: &BTreeSet<String>, site: &Site) -> Result<Vec<Claim>> {
    if !names.is_empty() {
        return Ok(names.iter().cloned().map(Claim::Name).collect());
    }
    let mut folders = exclusive::locked_for(&site.workspace);
    // A workspace may hold repositories, and the command may start in one of those.
    folders.insert(workspace::top_of(&site.folder));
    let claims = folders.into_iter().map(Claim::on_workspace).collect::<Result<Vec<_>>>()?;
    Ok(claims.concat())
}
