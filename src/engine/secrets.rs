//! Finds the secrets that must be kept out of the output, the journal and the saved profile.

use std::collections::BTreeMap;

use crate::{
    Result,
    agent::{self, Launch},
    change::Secrets,
    host::{Actor, Env, User, fs},
    profile::{Applied, Profile, Resolved, SecretSource, Selection, Unfilled},
    text::Secret,
};

/// For the commands that show text and run no check: marks for masking the secrets of the environment, the named
/// profile, the one last applied and the agents. The only error is a named profile that cannot be loaded.
pub fn remember_secrets(selection: &Selection) -> Result<()> {
    let env = Env::current();
    let load = |reference: &String| Resolved::load(reference, &selection.vars, &selection.loading);
    let named = selection.reference.as_ref().map(load).transpose()?;
    let applied = Applied::under(&env.state_dir()).as_recorded().unwrap_or_default();
    let mut profiles = Vec::new();
    for resolved in named.into_iter().chain(applied) {
        let _ = resolved.read_secrets(&env);
        profiles.push(resolved.profile);
    }
    // The blank profile stands for the caller, who has keys of their own even where the run is another user's.
    let mut users = Vec::new();
    for profile in profiles.iter().chain([&Profile::default()]) {
        // Making a launch has masking learn what the host holds of that profile's secrets.
        if let Ok(launch) = Launch::new(profile, &env, BTreeMap::new())
            && !users.contains(&profile.run.user)
        {
            users.push(profile.run.user.clone());
            agent::remember_keys(Box::leak(Box::new(launch)));
        }
    }
    Ok(())
}

/// Adds a profile's secrets: these values from their sources, the copies that the run's user has, and its secret files.
pub fn add_declared(secrets: &mut Secrets, profile: &Profile, values: &BTreeMap<String, Secret>, env: &Env) {
    let sources = profile.secret_sources();
    if sources.is_empty() {
        return;
    }
    secrets.add_names(sources.keys().cloned());
    let launch = Launch::new(profile, env, BTreeMap::new()).ok();
    let user = launch.as_ref().map_or(&Actor::Caller, |launch| &launch.actor);
    let caller = User::current(env);
    for (name, value) in values {
        let is_users = match sources.get(name) {
            Some(SecretSource::File(path)) if !profile.sources_elsewhere => {
                fs::is_visible(&caller.expand(path)) && user.controls(&caller.expand(path))
            }
            _ => false,
        };
        secrets.add_value(name, value.bytes(), if is_users { user } else { &Actor::Caller });
    }
    let Some(launch) = &launch else { return };
    for (name, copy) in &launch.secrets {
        secrets.add_value(name, copy.bytes(), user);
    }
    for (declared, _) in profile.files.iter().filter(|(_, file)| file.secret.is_some()) {
        let path = launch.user.expand(declared);
        let actor = user.with(user.rights_at(&path));
        if let Ok(real_path) = actor.act(|| fs::real_path(&path)) {
            secrets.add_file(real_path, actor);
        }
    }
}

/// Like [`add_declared`], for a profile that is not in use, whose sources need not be there any more.
pub fn add_readable(secrets: &mut Secrets, resolved: &Resolved, env: &Env) {
    add_declared(secrets, &resolved.on_this_host(), &resolved.read_secrets(env).unwrap_or_default(), env);
}

/// A profile as it is saved, without the values of its secrets, for later commands that name none.
pub struct StoredProfile {
    pub record: Vec<u8>,
    /// Whether the record holds the profile, and so needs its large contents as blobs.
    pub is_whole: bool,
}

impl StoredProfile {
    pub fn of(resolved: &Resolved, secrets: &Secrets) -> Self {
        let filter = secrets.filter_for_user(None);
        let mut detached = resolved.detached();
        let record = Applied::encode(&detached);
        let mut contents = resolved.profile.contents().chain(resolved.unfilled.iter().flat_map(Unfilled::contents));
        if !filter.any_in(&record) && !contents.any(|content| filter.any_in(&content.bytes)) {
            return Self { record, is_whole: true };
        }
        let mut values = secrets.trusted();
        values.retain(|name, value| filter.any_in(value) && resolved.profile.secret_sources().contains_key(*name));
        let mut secret_vars = BTreeMap::new();
        for (name, value) in &resolved.overrides {
            if filter.any_in(value.to_string().as_bytes()) {
                let blanked = Applied::blank_secrets(value, &values);
                secret_vars.insert(name.clone(), Some(blanked).filter(|json| !filter.any_in(json.as_bytes())));
                detached.overrides.remove(name);
            }
        }
        let reason = "it holds the value of one of its own secrets, so it needs the same source and the same value";
        Self { record: Applied::encode_omitted(detached, secret_vars, reason), is_whole: false }
    }
}
