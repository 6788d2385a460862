//! Opening a quota that a profile declares under `[quota.NAME]`.

use std::path::Path;

use super::{Profile, SecretSource, Selection, stored_secret_path};
use crate::{
    Error, Result, bail,
    host::{Env, User, fs},
    quota::{self, Builder, Quota, Settings},
    text::{self, Secret},
};

impl Builder {
    /// The quota `name` of the profile that `preflight` itself would use: the one that `$PREFLIGHT_PROFILE` names, or
    /// else the one last applied. It needs the `cli` feature, which is on by default.
    pub fn from_profile(name: &str) -> Result<Self, quota::Error> {
        let env = Env::current();
        let reference = env.non_empty("PREFLIGHT_PROFILE").map(Into::into);
        let profile = Selection { reference, ..Selection::default() }.for_quotas(&env)?;
        Ok(profile.quota_builder(name, &env)?)
    }
}

impl Quota {
    /// Refuses one that `--offline` puts out of reach.
    pub(crate) fn unless_offline(self, offline: bool) -> Result<Self> {
        if offline && self.is_shared() {
            bail!("{self} is kept in Redis, which --offline puts out of reach");
        }
        Ok(self)
    }
}

impl Selection {
    /// Loads the profile for a caller that only opens its quotas.
    pub fn for_quotas(&self, env: &Env) -> Result<Profile> {
        Ok(self.resolve(&env.state_dir())?.resolved.on_this_host())
    }
}

impl Profile {
    /// The quota `name`, as a process with the environment `env` would open it.
    pub fn quota_builder(&self, name: &str, env: &Env) -> Result<Builder> {
        let Some(settings) = self.quota.get(name) else {
            let hint = match text::nearest(name, self.quota.keys().map(String::as_str)) {
                Some(known) => format!("did you mean `{known}`?"),
                None => format!("declare it under [quota.{name}], and name that profile with -p or apply it"),
            };
            return Err(Error::new(format!("the profile has no quota `{name}`")).hint(hint));
        };
        let home = env.home();
        let ca = settings.ca.as_ref().map(|ca| User::current(env).expand(ca));
        let builder = Builder::new(name, Settings { ca, ..settings.clone() });
        let builder = builder.folder(quota::dir_in(&env.state_dir()));
        let Some(secret) = &settings.password else { return Ok(builder) };

        // The run's user may have no access to the source, and gets the value from `preflight run` or `apply`.
        let source = self.secrets.get(secret).filter(|_| !self.sources_elsewhere);
        let declared = source.map_or(Ok(None), |source| source.read(env));
        let exported = || SecretSource::Env(secret.clone()).read(env).ok().flatten();
        let found = declared.clone().ok().flatten().or_else(exported).or_else(|| stored_secret(&home, secret));
        let Some(password) = found else {
            declared?;
            bail!("quota {name}: its password, the secret {secret}, has no value here");
        };
        Ok(builder.password(password.expose()))
    }

    /// Checks one of its quotas, now that all its secrets are known.
    pub(super) fn validate_quota(&self, name: &str, settings: &Settings) -> Result<()> {
        // The value is not quoted, since it may be the password itself.
        if let Some(password) = &settings.password
            && !self.secrets.contains_key(password)
        {
            text::secret::remember(password);
            bail!("`password` must be the name of an entry under [secrets]");
        }
        settings.validate(name)
    }
}

/// The copy that `apply` stored. Spaces are part of it, and a final line break is not.
fn stored_secret(home: &Path, name: &str) -> Option<Secret> {
    let text = fs::read_text(&stored_secret_path(home, name)).ok()??;
    let value = text.trim_end_matches(['\n', '\r']);
    (!value.is_empty()).then(|| value.to_owned().into())
}
