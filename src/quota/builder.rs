//! Opening a quota, and its store.

use std::{
    io::Write,
    num::{NonZeroU32, NonZeroU64},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use super::{
    Error, LeaseId, Notice, Quota, Settings, Shared,
    rule::Limits,
    store::{self, Store},
};
use crate::{
    bail,
    host::{self, xdg},
    text::{self, Period},
};

pub(super) type Listener = Box<dyn Fn(&Notice) + Send + Sync>;

/// A quota's settings, from [`Quota::builder`]. They have the names and defaults of a profile's `[quota.NAME]`.
#[must_use]
pub struct Builder {
    name: String,
    settings: Settings,
    dir: Option<PathBuf>,
    password: Option<String>,
    listener: Option<Listener>,
    /// A limit that was given as zero.
    zero: Option<&'static str>,
}

impl Builder {
    pub(crate) fn new(name: &str, settings: Settings) -> Self {
        Self { name: name.into(), settings, dir: None, password: None, listener: None, zero: None }
    }

    /// Tokens in each window, input and output together.
    pub fn tokens(mut self, tokens: u64) -> Self {
        self.settings.tokens = NonZeroU64::new(tokens);
        self.unless_zero("tokens", tokens)
    }

    /// Input tokens in each window. A call that gives only a total counts all of it as input.
    pub fn input_tokens(mut self, tokens: u64) -> Self {
        self.settings.input_tokens = NonZeroU64::new(tokens);
        self.unless_zero("input_tokens", tokens)
    }

    /// Output tokens in each window. A call that gives only a total counts all of it as output.
    pub fn output_tokens(mut self, tokens: u64) -> Self {
        self.settings.output_tokens = NonZeroU64::new(tokens);
        self.unless_zero("output_tokens", tokens)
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

    fn unless_zero(mut self, limit: &'static str, value: u64) -> Self {
        if value == 0 {
            self.zero.get_or_insert(limit);
        }
        self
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
    pub fn folder(self, dir: impl Into<PathBuf>) -> Self {
        Self { dir: Some(dir.into()), ..self }
    }

    /// Shares the quota between machines, through `redis://[USER@]HOST[:PORT][/DB]`, or `rediss://` for TLS. It
    /// needs the `redis` feature, which is on by default.
    pub fn store(mut self, url: impl Into<String>) -> Self {
        self.settings.store = Some(url.into());
        self
    }

    /// The store's password.
    pub fn password(self, password: impl Into<String>) -> Self {
        Self { password: Some(password.into()), ..self }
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
            outer_leases: LeaseId::outer_leases(),
            listener: listener.unwrap_or_else(|| Box::new(to_stderr)),
            renewals: Default::default(),
        })))
    }

    fn open_store(&self) -> crate::Result<Box<dyn Store>> {
        if let Some(limit) = self.zero {
            bail!("`{limit}` must be at least 1");
        }
        self.settings.validate(&self.name)?;
        #[cfg(feature = "redis")]
        if let Some(url) = &self.settings.store {
            let redis = store::RedisStore::new(url, self.password.as_deref(), self.settings.ca.as_deref(), &self.name)?;
            return Ok(Box::new(redis));
        }
        let dir = self.dir.clone().unwrap_or_else(default_dir);
        Ok(Box::new(store::ThreadedStore::new(store::LocalStore::new(
            &std::path::absolute(&dir).unwrap_or(dir),
            &self.name,
        ))))
    }
}

/// Where the command keeps local quotas too.
fn default_dir() -> PathBuf {
    let home = std::env::home_dir().unwrap_or_else(|| "/".into());
    super::dir_in(&xdg::state_dir(std::env::var("XDG_STATE_HOME").ok().as_deref(), &home))
}
