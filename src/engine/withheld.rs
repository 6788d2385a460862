//! Which values the journal must be kept free of.

use std::collections::BTreeMap;

use crate::{
    agent::Launch,
    change::Withheld,
    host::Env,
    profile::{Applied, Profile, Resolved},
    text::Secret,
};

/// Adds a profile's secrets: these values from their sources, and the copies that the run's user has.
pub fn add_declared(withheld: &mut Withheld, profile: &Profile, values: &BTreeMap<String, Secret>, env: &Env) {
    withheld.add_names(profile.secrets.keys());
    withheld.add_values(values.values());
    if !profile.secrets.is_empty()
        && let Ok(launch) = Launch::new(profile, env, BTreeMap::new())
    {
        withheld.add_values(launch.secrets.values());
    }
}

/// The same for a profile that is not in use, whose sources need not be there any more.
pub fn add_readable(withheld: &mut Withheld, profile: &Profile, env: &Env) {
    add_declared(withheld, profile, &profile.read_secrets(env).unwrap_or_default(), env);
}

/// A profile as it is kept for later commands that name none.
pub struct Kept {
    pub record: Vec<u8>,
    /// Whether the record holds the profile, and so needs its large contents as blobs.
    pub is_whole: bool,
}

impl Kept {
    pub fn of(resolved: &Resolved, withheld: &Withheld) -> Self {
        let mut detached = resolved.detached();
        let record = Applied::encode(&detached);
        if !withheld.any_in(&record) && !resolved.profile.contents().any(|content| withheld.any_in(&content.bytes)) {
            return Self { record, is_whole: true };
        }
        detached.overrides.retain(|_, value| !withheld.any_in(value.to_string().as_bytes()));
        let reason = "it holds the value of one of its own secrets, so only its source could supply it";
        Self { record: Applied::encode_omitted(detached, reason), is_whole: false }
    }
}
