//! Where a profile's secrets come from, and reading them.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{AgentName, Profile, Resolved};
use crate::{
    Result,
    host::{Actor, Env, User, fs},
    text::{Secret, secret},
};

/// Read on the machine where preflight is started.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SecretSource {
    /// A variable's name.
    Env(String),
    /// A file. For a variable, the white space around its text is dropped.
    File(PathBuf),
}

impl fmt::Display for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Env(name) => write!(f, "${name}"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

impl SecretSource {
    /// As a variable's value. `None` if it is missing or empty.
    pub fn read(&self, env: &Env) -> Result<Option<Secret>> {
        let value = match self {
            Self::Env(name) => env.get(name).unwrap_or_default().trim_end_matches(['\r', '\n']).to_owned(),
            // An editor shows none of the white space that a paste brings along.
            Self::File(path) => fs::read_text(&User::current(env).expand(path))?.unwrap_or_default().trim().to_owned(),
        };
        Ok((!value.is_empty()).then(|| value.into()))
    }

    /// As a file's content: any bytes, without the byte-order mark that an editor may have added.
    /// `None` if it is missing or blank.
    fn read_whole(&self, env: &Env) -> Result<Option<Secret>> {
        let content = match self {
            Self::Env(name) => env.get(name).unwrap_or_default().as_bytes().to_vec(),
            Self::File(path) => fs::read(&User::current(env).expand(path))?.unwrap_or_default(),
        };
        let mut content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content).to_vec();
        // ssh refuses a key that has CRLF, or that has lost its last line end, as one in a variable usually has.
        if content.starts_with(b"-----BEGIN OPENSSH PRIVATE KEY-----") {
            content.retain(|byte| *byte != b'\r');
            if !content.ends_with(b"\n") {
                content.push(b'\n');
            }
        }
        Ok((!content.trim_ascii().is_empty()).then(|| content.into()))
    }
}

impl Resolved {
    /// The values of those secrets whose sources are present here. Those under `[files]` go by their paths.
    ///
    /// Masking learns all that can be read, even if one cannot.
    pub fn read_secrets(&self, env: &Env) -> Result<BTreeMap<String, Secret>> {
        self.profile.remember_undeclared_secrets();
        // A user's copy has no sources. Its secrets are those that root has stored for them.
        if self.withheld.is_some() || self.has_sources_elsewhere() {
            return Ok(BTreeMap::new());
        }
        let mut read = Vec::new();
        for (name, source) in &self.profile.secrets {
            read.push((name.clone(), source.read(env)));
        }
        for (path, file) in &self.profile.files {
            if let Some(source) = &file.secret {
                read.push((path.display().to_string(), source.read_whole(env)));
            }
        }
        let mut secrets = BTreeMap::new();
        for (name, value) in read {
            if let Some(value) = value? {
                secrets.insert(name, value);
            }
        }
        Ok(secrets)
    }

    /// The same path or variable on this machine holds something else, which nobody meant to hand to the run.
    fn has_sources_elsewhere(&self) -> bool {
        // An earlier release's record is taken for this machine's only if the profile's file is here.
        self.sent.unwrap_or_else(|| {
            let is_here = || self.withheld.is_some() || self.path().is_none_or(fs::is_visible);
            !self.profile.secret_sources().is_empty() && !is_here()
        })
    }

    /// Returns the profile, marked with whether its secrets' sources are on this machine.
    pub fn on_this_host(&self) -> Profile {
        Profile { sources_elsewhere: self.has_sources_elsewhere(), ..self.profile.clone() }
    }
}

impl Profile {
    /// Where each secret is read, under the name that [`Resolved::read_secrets`] gives it.
    pub fn secret_sources(&self) -> BTreeMap<String, &SecretSource> {
        let files =
            self.files.iter().filter_map(|(path, file)| Some((path.display().to_string(), file.secret.as_ref()?)));
        self.secrets.iter().map(|(name, source)| (name.clone(), source)).chain(files).collect()
    }

    /// The copy of a secret that `apply` stored for the run's user, who may have changed it since.
    pub(super) fn stored_secret(&self, name: &str, env: &Env) -> Option<Secret> {
        let user = match (&self.run.user, User::current(env)) {
            (Some(other), caller) if *other != caller.name => User::named(other)?,
            (_, caller) => caller,
        };
        let read = || Ok(fs::read(&stored_secret_path(&user.home, name))?.map(Secret::from));
        Actor::of(&user).ok()?.act(read).ok()?
    }

    /// Has masking learn the values that the profile itself holds under a secret's name, as in `env.API_TOKEN`.
    pub fn remember_undeclared_secrets(&self) {
        let settings = AgentName::ALL.map(|agent| self.settings_of(agent));
        secret::remember_in_tree("", &json!([self.vars, self.env, self.mcp, settings[..], self.run.flags]));
    }
}

/// Where `apply` keeps a secret for the user whose home this is.
pub fn stored_secret_path(home: &Path, name: &str) -> PathBuf {
    home.join(".config/preflight/secrets").join(name)
}

/// The most earlier values that are kept beside one `secret` file.
pub const MAX_KEPT_SECRETS: usize = 100;

/// Where `apply` keeps an earlier value of a `secret` file. They are numbered from 1.
pub fn kept_secret_path(file: &Path, number: usize) -> PathBuf {
    let copy = file.with_added_extension("preflight-old");
    if number == 1 { copy } else { copy.with_added_extension(number.to_string()) }
}
