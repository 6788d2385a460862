//! `applied.json`: the record of the profile last applied, as it was resolved then.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Content, Profile, Resolved, Run, Selected};
use crate::{
    Error, Result,
    host::{
        fs,
        stored::{self, Blobs, Found},
    },
};

/// In format 1 a record holds the whole profile. Format 2 may leave large contents in blobs, or omit the profile.
const FORMAT: u32 = 2;

const WAY_OUT: &str = "name a profile with -p; the next apply rewrites this record";

pub struct Applied {
    path: PathBuf,
    /// A second copy. The journal cannot stand in for a damaged record: an apply that changes nothing is not in it.
    spare: PathBuf,
    blobs: Blobs,
}

#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    resolved: Resolved,
    /// Why the profile's declarations are not here. Only a source with the same hash can supply them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    omitted: Option<String>,
}

impl Applied {
    pub fn under(state: &Path) -> Self {
        Self { path: state.join("applied.json"), spare: state.join("applied.spare.json"), blobs: Blobs::under(state) }
    }

    /// The profile, with these variables on top of those that it was applied with.
    pub fn read(&self, vars: &Map<String, Value>) -> Result<Option<Selected>> {
        let Some(Record { resolved: mut applied, omitted }) = self.record()? else { return Ok(None) };
        if let Some(reason) = omitted {
            applied.overrides.extend(vars.clone());
            return match Resolved::load(&applied.origin, &applied.overrides) {
                Ok(now) if now.hash == applied.hash => {
                    Ok(Some(Selected { resolved: Resolved { pins: applied.pins, ..now }, source_changed: false }))
                }
                _ => Err(Error::new(format!("the profile last applied is not at hand: {reason}")).hint(WAY_OUT)),
            };
        }
        // A host that was provisioned from elsewhere has no source to compare.
        let has_source = applied.path().is_none_or(fs::is_visible);
        let now = if has_source { Resolved::load(&applied.origin, &applied.overrides).ok() } else { None };
        let at_hand: HashMap<_, _> = now
            .iter()
            .flat_map(|now| now.profile.large_contents())
            .map(|content| (content.sha256(), content))
            .collect();
        applied.profile.attach(|sha256| match at_hand.get(sha256) {
            Some(&content) => Some(content.clone()),
            None => self.blobs.read(sha256).ok().map(Content::from),
        });
        // A built-in profile's lock is in the folder where it was applied, which may not be this one.
        let is_same =
            |now: &Resolved| now.profile == applied.profile && (now.pins == applied.pins || now.path().is_none());
        let source_changed = has_source && !now.as_ref().is_some_and(is_same);
        Ok(Some(Selected { resolved: applied.with_vars(vars), source_changed }))
    }

    /// What the record itself holds, which is enough to know the profile's secrets, and not to check a host.
    pub fn as_recorded(&self) -> Result<Option<Resolved>> {
        Ok(self.record()?.map(|record| record.resolved))
    }

    /// The same for the bytes of a record, as a generation keeps them.
    pub fn decode(record: &[u8]) -> Option<Resolved> {
        serde_json::from_slice(record).ok()
    }

    fn record(&self) -> Result<Option<Record>> {
        let damage = match stored::read_state(&self.path, FORMAT)? {
            Found::Missing => return Ok(None),
            Found::Whole(record) => return Ok(Some(record)),
            Found::Damaged(damage) => damage,
        };
        match stored::read_state(&self.spare, FORMAT)? {
            Found::Whole(record) => Ok(Some(record)),
            Found::Missing | Found::Damaged(_) => Err(damage.hint(WAY_OUT)),
        }
    }

    /// The copies that do not hold `record` yet, in the order in which to write them.
    pub fn stale_copies<'a>(&self, record: &'a [u8]) -> Vec<(PathBuf, &'a [u8])> {
        let stale = [&self.spare, &self.path].into_iter().filter(|path| !stored::holds(path, record));
        stale.map(|path| (path.clone(), record)).collect()
    }

    pub fn remove(&self) -> Result<()> {
        for path in [&self.path, &self.spare] {
            if fs::exists(path)? {
                fs::remove(path)?;
            }
        }
        Ok(())
    }

    /// A record that needs nothing beside it.
    pub fn encode(resolved: &Resolved) -> Vec<u8> {
        let is_whole = resolved.profile.files.values().all(|file| file.source.is_none());
        stored::encode(resolved, if is_whole { 1 } else { FORMAT })
    }

    /// A record that names a profile, and says why it does not hold it.
    pub fn encode_omitted(resolved: Resolved, reason: &str) -> Vec<u8> {
        let Profile { secrets, mut files, run, .. } = resolved.profile;
        // Where its secrets are is still needed, to mask them.
        files.retain(|_, file| file.secret.is_some());
        let run = Run { user: run.user, ..Run::default() };
        let resolved = Resolved { profile: Profile { secrets, files, run, ..Profile::default() }, ..resolved };
        stored::encode(&Record { resolved, omitted: Some(reason.into()) }, FORMAT)
    }
}
