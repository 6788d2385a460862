//! Opening a quota, from code or from a profile.

use std::{
    io::Write,
    num::{NonZeroU32, NonZeroU64},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use super::{
    Error, LeaseId, Notice, Quota, Shared,
    rule::Limits,
    store::{Local, Redis, Server, Store, Worker},
};
use crate::{
    bail,
    host::{self, Env, User},
    profile::{self, Profile, SecretSource, Selection},
    text::{self, Period, Secret},
};

pub(super) type Listener = Box<dyn Fn(&Notice) + Send + Sync>;

/// A quota's settings, from [`Quota::builder`]. They have the names and defaults of a profile's `[quota.NAME]`.
#[must_use]
pub struct Builder {
    name: String,
    settings: profile::Quota,
    folder: Option<PathBuf>,
    password: Option<Secret>,
    listener: Option<Listener>,
    /// A limit that was given as zero.
    zero: Option<&'static str>,
}

impl Builder {
    pub(super) fn new(name: &str, settings: profile::Quota) -> Self {
        Self { name: name.into(), settings, folder: None, password: None, listener: None, zero: None }
    }

    /// The quota `name` of the profile that `preflight` itself would use: the one that `$PREFLIGHT_PROFILE` names, or
    /// else the one last applied.
    pub fn from_profile(name: &str) -> Result<Self, Error> {
        let env = Env::current();
        let selection =
            Selection { reference: env.non_empty("PREFLIGHT_PROFILE").map(Into::into), ..Selection::default() };
        let profile = selection.resolve(&env.state_folder(&home(&env)))?.resolved.profile;
        Ok(Self::declared(name, &profile, &env)?)
    }

    pub(crate) fn declared(name: &str, profile: &Profile, env: &Env) -> crate::Result<Self> {
        let Some(settings) = profile.quota.get(name) else {
            let hint = match text::nearest(name, profile.quota.keys().map(String::as_str)) {
                Some(known) => format!("did you mean `{known}`?"),
                None => format!("declare it under [quota.{name}], and name that profile with -p or apply it"),
            };
            return Err(crate::Error::new(format!("the profile has no quota `{name}`")).hint(hint));
        };
        let home = home(env);
        let mut builder = Self::new(name, settings.clone()).folder(super::folder(&env.state_folder(&home)));
        builder.settings.ca = settings.ca.as_ref().map(|ca| User::current(env).expand(ca));
        if let Some(secret) = &settings.password {
            // The run's user may have no access to the source, and gets the value from `preflight run` or `apply`.
            let exported = SecretSource::Env(secret.clone());
            let declared = profile.secrets.get(secret).map_or(Ok(None), |source| source.read(env));
            let copy = || exported.read(env).ok().flatten().or_else(|| stored_secret(&home, secret));
            builder.password = declared.clone().ok().flatten().or_else(copy);
            if builder.password.is_none() {
                declared?;
                bail!("quota {name}: its password, the secret {secret}, has no value here");
            }
        }
        Ok(builder)
    }

    /// Tokens in each window.
    pub fn tokens(mut self, tokens: u64) -> Self {
        self.settings.tokens = NonZeroU64::new(tokens);
        self.unless_zero("tokens", tokens)
    }

    /// Calls in each window.
    pub fn requests(mut self, requests: u64) -> Self {
        self.settings.requests = NonZeroU64::new(requests);
        self.unless_zero("requests", requests)
    }

    /// Calls in flight at once.
    pub fn concurrency(mut self, calls: u32) -> Self {
        self.settings.concurrency = NonZeroU32::new(calls);
        self.unless_zero("concurrency", calls.into())
    }

    fn unless_zero(self, limit: &'static str, value: u64) -> Self {
        Self { zero: self.zero.or((value == 0).then_some(limit)), ..self }
    }

    /// The time in which an empty budget refills. The default is a minute.
    pub fn window(mut self, window: Duration) -> Self {
        self.settings.window = Some(Period(window));
        self
    }

    /// The longest that spent tokens can keep the next call waiting. The default is two windows.
    pub fn max_debt(mut self, time: Duration) -> Self {
        self.settings.max_debt = Some(Period(time));
        self
    }

    /// When a waiter gives up, unless its [`Request`](super::Request) says otherwise. The default is ten minutes, or
    /// `max_debt` and one window if that is longer.
    pub fn max_wait(mut self, time: Duration) -> Self {
        self.settings.max_wait = Some(Period(time));
        self
    }

    /// What to reserve for a call that states no size, until real usage has been seen. Without it, such calls run
    /// one at a time until then, and reserve a quarter of the budget.
    pub fn estimate(mut self, tokens: u64) -> Self {
        self.settings.estimate = Some(tokens);
        self
    }

    /// Where the local store keeps its files. The default, `$XDG_STATE_HOME/preflight/quota`, is the command's too.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// Shares the quota between machines, through `redis://[USER@]HOST[:PORT][/DB]`, or `rediss://` for TLS.
    pub fn store(mut self, url: impl Into<String>) -> Self {
        self.settings.store = Some(url.into());
        self
    }

    /// The store's password.
    pub fn password(self, password: impl Into<String>) -> Self {
        Self { password: Some(Secret::from(password.into())), ..self }
    }

    /// The full path of a PEM file with the certificates that vouch for the store, in place of the system's.
    pub fn ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.ca = Some(path.into());
        self
    }

    /// How long the store keeps the slot of a holder that has fallen silent. The default is ten seconds.
    pub fn lease(mut self, time: Duration) -> Self {
        self.settings.lease = Some(Period(time));
        self
    }

    /// Sends notices to `listener`, in place of standard error.
    pub fn on_notice(self, listener: impl Fn(&Notice) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Box::new(listener)), ..self }
    }

    /// Checks the settings. The store is first touched when the quota is used.
    pub fn open(self) -> Result<Quota, Error> {
        let store = self.open_store().map_err(|error| error.at(format_args!("quota {}", self.name)))?;
        let Self { name, settings, listener, .. } = self;
        let prefix = format!("quota {name}");
        let to_stderr = move |notice: &Notice| {
            // One write, so that the lines of several processes do not mix.
            let _ = std::io::stderr().write_all(text::printable(&format!("{prefix}: {notice}\n")).as_bytes());
        };
        Ok(Quota(Arc::new(Shared {
            name,
            store,
            limits: Limits::of(&settings),
            host: settings.store.is_some().then(host::name),
            settings,
            around: LeaseId::around(),
            listener: listener.unwrap_or_else(|| Box::new(to_stderr)),
            renewals: Default::default(),
        })))
    }

    fn open_store(&self) -> crate::Result<Box<dyn Store>> {
        if let Some(limit) = self.zero {
            bail!("`{limit}` must be at least 1");
        }
        self.settings.validate_alone(&self.name)?;
        if let Some(url) = &self.settings.store {
            let read = |path: &PathBuf| {
                host::fs::read(path)?
                    .ok_or_else(|| crate::Error::new(format!("there is no file at {}", path.display())))
            };
            let ca = self.settings.ca.as_ref().map(read).transpose()?;
            return Ok(Box::new(Redis::new(Server { url, password: self.password.as_ref(), ca }, &self.name)?));
        }
        let folder = self.folder.clone().unwrap_or_else(|| {
            let env = Env::current();
            super::folder(&env.state_folder(&home(&env)))
        });
        Ok(Box::new(Worker::new(Local::new(&std::path::absolute(&folder).unwrap_or(folder), &self.name))))
    }
}

/// The copy that `apply` stored. Spaces are part of it, and a final line break is not.
fn stored_secret(home: &Path, name: &str) -> Option<Secret> {
    let text = host::fs::read_text(&profile::stored_secret_path(home, name)).ok()??;
    let value = text.trim_end_matches(['\n', '\r']);
    (!value.is_empty()).then(|| value.to_owned().into())
}

/// Looks the account up only if it must, since that can take a process.
pub(crate) fn home(env: &Env) -> PathBuf {
    env.non_empty("HOME").map_or_else(|| User::current(env).home, PathBuf::from)
}
