//! Secrets, for the commands that show text and run no check.

use std::collections::BTreeMap;

use super::session::state_folder;
use crate::{
    Result,
    agent::{self, Launch},
    host::Env,
    profile::{Applied, Profile, Resolved, Selection},
};

/// Has masking learn every secret that can be read here: those of the environment, of the profile named, of the one
/// last applied, and of the agents. The only error is a named profile that cannot be loaded.
pub fn remember_secrets(selection: &Selection) -> Result<()> {
    let env = Env::current();
    let named = selection.reference.as_ref().map(|reference| Resolved::load(reference, &selection.vars)).transpose()?;
    let applied = Applied::under(&state_folder(&env)).as_recorded().unwrap_or_default();
    let profiles: Vec<_> = named.into_iter().chain(applied).map(|resolved| resolved.profile).collect();
    for profile in &profiles {
        let _ = profile.read_secrets(&env);
    }
    // The blank profile stands for the caller, who has keys of their own even where the run is another user's.
    let mut users = Vec::new();
    for profile in profiles.iter().chain([&Profile::default()]) {
        if users.contains(&profile.run.user) {
            continue;
        }
        users.push(profile.run.user.clone());
        if let Ok(launch) = Launch::new(profile, &env, BTreeMap::new()) {
            agent::remember_keys(Box::leak(Box::new(launch)));
        }
    }
    Ok(())
}
