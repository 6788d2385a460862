//! `applied.json`: the record of the profile last applied, as it was resolved then.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Content, LoadOptions, Profile, Resolved, Run, Unfilled};
use crate::{
    Error, Result,
    error::ErrorContext,
    host::{
        Env, fs,
        stored::{self, Blobs, Stored},
    },
};

/// In format 1 a record holds the whole profile. Format 2 may leave large contents in blobs, or omit the profile.
/// Later formats add keys to the profile: 3 `users` and `services`, 4 a quota's `input_tokens`, and 5 `prices`.
const FORMAT: u32 = 5;

const RECOVERY_HINT: &str = "name a profile with -p; the next apply rewrites this record";

/// The profile that a command uses.
pub struct Selected {
    pub resolved: Resolved,
    /// It is the one last applied, and its source now says something else.
    pub source_changed: bool,
}

pub struct Applied {
    path: PathBuf,
    /// A second copy. The journal cannot stand in for a damaged record: an apply that changes nothing is not in it.
    spare: PathBuf,
    blobs: Blobs,
}

#[derive(Serialize, Deserialize)]
struct AppliedRecord {
    #[serde(flatten)]
    resolved: Resolved,
    /// Why the profile's declarations are not here. Only a source with the same hash can supply them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    omitted: Option<String>,
    /// The overrides that held a secret, as JSON with a [`placeholder`] in its place. `None` where that could not be done.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    secret_vars: BTreeMap<String, Option<String>>,
}

/// What stands in JSON text for the secret `name`. Its NUL cannot occur in JSON itself.
fn placeholder(name: &str) -> String {
    format!("\0{name}\0")
}

/// A secret as it stands inside a JSON string.
fn in_json(secret: &[u8]) -> String {
    let quoted = Value::from(String::from_utf8_lossy(secret.trim_ascii())).to_string();
    quoted[1..quoted.len() - 1].into()
}

/// Reverses [`Applied::blank_secrets`], from the secrets' sources or else their stored copies.
fn restore_secrets(json: &str, applied: &Resolved) -> Option<Value> {
    let env = Env::current();
    let secrets = applied.read_secrets(&env).ok()?;
    let mut filled = String::new();
    for (index, piece) in json.split('\0').enumerate() {
        if index % 2 == 0 {
            filled += piece;
        } else {
            let stored = || applied.profile.stored_secret(piece, &env);
            filled += &in_json(secrets.get(piece).cloned().or_else(stored)?.bytes());
        }
    }
    serde_json::from_str(&filled).ok()
}

impl Applied {
    pub fn under(state: &Path) -> Self {
        Self { path: state.join("applied.json"), spare: state.join("applied.spare.json"), blobs: Blobs::under(state) }
    }

    /// The profile, with these variables on top of those that it was applied with.
    pub fn read(&self, vars: &Map<String, Value>) -> Result<Option<Selected>> {
        self.record()?.map(|record| self.select(record, vars)).transpose()
    }

    /// Like [`Self::read`], for the copy of a record that a generation keeps.
    pub fn read_from(&self, record: &[u8]) -> Result<Resolved> {
        let record = serde_json::from_slice(record).context(|| "cannot understand the record of a profile")?;
        Ok(self.select(record, &Map::new())?.resolved)
    }

    fn select(&self, record: AppliedRecord, vars: &Map<String, Value>) -> Result<Selected> {
        let AppliedRecord { resolved: mut applied, omitted, secret_vars } = record;
        if let Some(reason) = omitted {
            for (name, json) in secret_vars {
                let value = vars.get(&name).cloned().or_else(|| restore_secrets(&json?, &applied));
                applied.overrides.extend(value.map(|value| (name, value)));
            }
            return match Resolved::load(&applied.origin, &applied.overrides, &LoadOptions::OFFLINE) {
                Ok(now) if now.hash == applied.hash => {
                    // Strings that came out the same may still differ under other variables.
                    let digest =
                        |resolved: &Resolved| resolved.unfilled.as_ref().map(|unfilled| unfilled.sha256.clone());
                    let unfilled = if digest(&now) == digest(&applied) { now.unfilled } else { applied.unfilled };
                    let resolved =
                        Resolved { pins: applied.pins, sent: applied.sent, unfilled, ..now }.with_vars(vars)?;
                    Ok(Selected { resolved, source_changed: false })
                }
                _ => Err(Error::new(format!("the profile last applied is not at hand: {reason}")).hint(RECOVERY_HINT)),
            };
        }
        // A host that was provisioned from elsewhere has no source to compare.
        let has_source = applied.path().is_none_or(fs::is_visible);
        let reload = || Resolved::load(&applied.origin, &applied.overrides, &LoadOptions::OFFLINE).ok();
        let now = if has_source { reload() } else { None };
        let in_source: HashMap<_, _> = now
            .iter()
            .flat_map(|now| now.profile.large_contents())
            .map(|content| (content.sha256(), content))
            .collect();
        applied.profile.attach(|sha256| match in_source.get(sha256) {
            Some(&content) => Some(content.clone()),
            None => self.blobs.read(sha256).ok().map(Content::from),
        });
        // A built-in profile's lock is in the directory where it was applied, which may not be this one.
        let is_same =
            |now: &Resolved| now.profile == applied.profile && (now.pins == applied.pins || now.path().is_none());
        let source_changed = has_source && !now.as_ref().is_some_and(is_same);
        Ok(Selected { resolved: applied.with_vars(vars)?, source_changed })
    }

    /// The record as it is, without the contents that are kept apart. That is enough to mask secrets, but not to check a host.
    pub fn as_recorded(&self) -> Result<Option<Resolved>> {
        Ok(self.record()?.map(|record| record.resolved))
    }

    /// Like [`Self::as_recorded`], for the copy of a record that a generation keeps.
    pub fn decode(record: &[u8]) -> Option<Resolved> {
        serde_json::from_slice(record).ok()
    }

    fn record(&self) -> Result<Option<AppliedRecord>> {
        let damage = match stored::read_state(&self.path, FORMAT)? {
            Stored::Missing => return Ok(None),
            Stored::Whole(record) => return Ok(Some(record)),
            Stored::Damaged(damage) => damage,
        };
        match stored::read_state(&self.spare, FORMAT)? {
            Stored::Whole(record) => Ok(Some(record)),
            Stored::Missing | Stored::Damaged(_) => Err(damage.hint(RECOVERY_HINT)),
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

    /// A record that holds the profile.
    pub fn encode(resolved: &Resolved) -> Vec<u8> {
        stored::encode(resolved, FORMAT)
    }

    /// A variable's value as JSON, with a placeholder wherever one of these secrets stood.
    pub fn blank_secrets(value: &Value, secrets: &BTreeMap<&str, &[u8]>) -> String {
        let mut secrets: Vec<_> = secrets.iter().map(|(name, secret)| (in_json(secret), placeholder(name))).collect();
        // A longer secret may hold a shorter one.
        secrets.sort_by_key(|(secret, _)| std::cmp::Reverse(secret.len()));
        secrets.iter().fold(value.to_string(), |json, (secret, placeholder)| json.replace(secret, placeholder))
    }

    /// A record that names a profile, and says why it does not hold it.
    pub fn encode_omitted(resolved: Resolved, secret_vars: BTreeMap<String, Option<String>>, reason: &str) -> Vec<u8> {
        let Profile { secrets, mut files, run, .. } = resolved.profile;
        // Where its secrets are is still needed, to mask them.
        files.retain(|_, file| file.secret.is_some());
        let run = Run { user: run.user, ..Run::default() };
        let profile = Profile { secrets, files, run, ..Profile::default() };
        let resolved = Resolved { profile, unfilled: resolved.unfilled.map(Unfilled::without_files), ..resolved };
        stored::encode(&AppliedRecord { resolved, omitted: Some(reason.into()), secret_vars }, FORMAT)
    }
}
