//! A quota's settings, which a profile holds under `[quota.NAME]`.

use std::{
    num::{NonZeroU32, NonZeroU64},
    path::PathBuf,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{Result, bail, text::Period};

/// A budget that processes share. It needs at least one of `tokens`, `input_tokens`, `output_tokens`, `requests` and
/// `concurrency`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(rename = "Quota", default, deny_unknown_fields)]
pub struct Settings {
    /// Tokens in each window, input and output together.
    pub tokens: Option<NonZeroU64>,
    /// Input tokens in each window, for a provider that limits them apart from output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<NonZeroU64>,
    /// Output tokens in each window, for a provider that limits them apart from input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<NonZeroU64>,
    /// Calls in each window.
    pub requests: Option<NonZeroU64>,
    /// Calls in flight at once.
    pub concurrency: Option<NonZeroU32>,
    /// Default: 1m.
    pub window: Option<Period>,
    /// The longest that spent tokens can keep the next call waiting; more debt is forgiven, with a notice. Default: two windows.
    pub max_debt: Option<Period>,
    /// When a waiter gives up. Default: 10m, or `max_debt` and one window if that is longer.
    pub max_wait: Option<Period>,
    /// What to reserve for a call that states no size, until real usage has been seen. Default: a quarter of each
    /// budget of tokens, and such calls run one at a time.
    pub estimate: Option<u64>,
    /// Whether the provider counts tokens read from its cache. Default: true.
    pub count_cached: Option<bool>,
    /// `redis://[USER@]HOST[:PORT][/DB]`, or `rediss://` for TLS. Default: a file on this machine.
    pub store: Option<String>,
    /// The name, under `[secrets]`, of the store's password.
    pub password: Option<String>,
    /// A PEM file with the certificates that vouch for the store. Default: the system's.
    pub ca: Option<PathBuf>,
    /// How long the store keeps the slot of a holder that has fallen silent. Default: 10s.
    pub lease: Option<Period>,
}

impl Settings {
    pub fn window(&self) -> Duration {
        self.window.map_or(Duration::from_secs(60), |period| period.0)
    }

    pub fn max_debt(&self) -> Duration {
        self.max_debt.map_or(self.window().saturating_mul(2), |period| period.0)
    }

    pub fn max_wait(&self) -> Duration {
        let enough = self.max_debt().saturating_add(self.window()).max(Duration::from_secs(600));
        self.max_wait.map_or(enough, |period| period.0)
    }

    pub fn lease(&self) -> Duration {
        self.lease.map_or(Duration::from_secs(10), |period| period.0)
    }

    pub fn validate(&self, name: &str) -> Result<()> {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        let budgets = [self.tokens, self.input_tokens, self.output_tokens, self.requests];
        if !plain || name.len() > 64 || !name.starts_with(char::is_alphanumeric) {
            bail!("a quota's name is a letter or digit, then up to 63 letters, digits, dots, dashes or underscores");
        } else if budgets.iter().all(Option::is_none) && self.concurrency.is_none() {
            bail!(
                "a quota needs at least one of `tokens`, `input_tokens`, `output_tokens`, `requests` and `concurrency`"
            );
        } else if self.window() < Duration::from_millis(1) {
            bail!("`window` must be at least 1ms");
        } else if self.max_debt() < self.window() {
            bail!("`max_debt` must be at least one window, which is how long an empty budget takes to fill");
        } else if !(1..=3600).contains(&self.lease().as_secs()) {
            bail!("`lease` must be from 1s to 1h");
        }
        match &self.store {
            Some(store) => self.validate_store(store),
            None if self.password.is_some() || self.ca.is_some() || self.lease.is_some() => {
                bail!("`password`, `ca` and `lease` are for a quota with a `store`")
            }
            None => Ok(()),
        }
    }

    #[cfg(not(feature = "redis"))]
    fn validate_store(&self, _: &str) -> Result<()> {
        bail!("`store` needs the `redis` feature of the preflight crate");
    }

    #[cfg(feature = "redis")]
    fn validate_store(&self, store: &str) -> Result<()> {
        let is_redis = |url: &url::Url| matches!(url.scheme(), "redis" | "rediss") && url.has_host();
        let Some(url) = url::Url::parse(store).ok().filter(is_redis) else {
            bail!("`store` must look like redis://HOST:6379, or rediss://HOST:6379 for TLS");
        };
        if url.password().is_some() {
            return Err(crate::Error::new("`store` cannot hold a password")
                .hint("declare it under [secrets], and set `password` to that name"));
        } else if url.query().is_some() || url.fragment().is_some() {
            bail!("`store` takes no options after `?` or `#`");
        } else if self.ca.is_some() && url.scheme() != "rediss" {
            bail!("`ca` is for TLS, so `store` must start with rediss://");
        } else if self.ca.as_ref().is_some_and(|ca| ca.is_relative() && !ca.starts_with("~")) {
            bail!("`ca` must start with `/` or `~/`");
        }
        Ok(())
    }
}
