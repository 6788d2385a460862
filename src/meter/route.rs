//! A server, and the way that the run would have taken to it.

use std::{fmt, sync::Arc};

use rustls::ClientConfig;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use url::{Host, Url};

use crate::{
    Result,
    error::ErrorContext,
    host::{
        Env,
        http::{HttpClient, TlsRules, Verification},
    },
};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub is_tls: bool,
    /// A name in lower case, or an address with no brackets.
    pub host: String,
    pub port: u16,
}

impl Origin {
    /// Returns `None` unless `url` is an http or https address.
    pub fn parse(url: &str) -> Option<Self> {
        Self::of(&Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?)
    }

    pub(super) fn of(url: &Url) -> Option<Self> {
        let host = match url.host()? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        Some(Self { is_tls: url.scheme() == "https", host, port: url.port_or_known_default()? })
    }

    /// Returns its host and port, as `CONNECT` takes them.
    pub(super) fn authority(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }

    pub fn url(&self) -> Url {
        let scheme = if self.is_tls { "https" } else { "http" };
        Url::parse(&format!("{scheme}://{}", self.authority())).expect("its parts came from an address")
    }
}

/// Shows it as a `Host` header would, which leaves the usual port out.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.authority().trim_end_matches(if self.is_tls { ":443" } else { ":80" }))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Route {
    pub origin: Origin,
    /// The address of the next proxy. It may hold a password.
    pub(super) proxy: Option<String>,
    tls: TlsRules,
    /// Whether the run's settings name the server, so that it may well be on this machine.
    pub(super) is_provider: bool,
    /// The quota through which its requests go here, which a meter around this one need not put them through again.
    pub paced_by: Option<String>,
    #[serde(skip)]
    tls_config: Arc<OnceCell<Arc<ClientConfig>>>,
}

impl Route {
    /// Takes the proxy and the authorities that `client` would, in `env`. Even if it would verify nothing, this does.
    pub fn new(origin: Origin, client: &HttpClient, env: &Env) -> Self {
        let proxy = client.proxies.choose(&origin.url(), env).map(|proxy| proxy.url);
        let tls = TlsRules { verification: Verification::OpenSsl, ..client.tls.clone() };
        Self { origin, proxy, tls, is_provider: true, paced_by: None, tls_config: Arc::default() }
    }

    /// As [`new`](Self::new), for a server that is no provider.
    pub(super) fn elsewhere(origin: Origin, client: &HttpClient, env: &Env) -> Self {
        Self { is_provider: false, ..Self::new(origin, client, env) }
    }

    /// Returns the client that stands for a program of which nothing is known.
    pub fn usual_client(env: &Env) -> HttpClient {
        HttpClient::usual(env, &super::environment::bundle_variables())
    }

    /// Also trusts what another program that calls the same server does.
    pub fn merge(&mut self, Self { tls, .. }: Self) {
        let new: Vec<_> = tls.authorities.into_iter().filter(|path| !self.tls.authorities.contains(path)).collect();
        self.tls.authorities.extend(new);
        self.tls.has_built_in |= tls.has_built_in;
        self.tls.identity = self.tls.identity.take().or(tls.identity);
    }

    /// Returns the route to `host` and `port`, if that is this route's server or matches its wildcard.
    pub(super) fn leading_to(self: &Arc<Self>, host: &str, port: u16) -> Option<Arc<Self>> {
        let host = host.trim_end_matches('.');
        if port != self.origin.port {
            return None;
        } else if host == self.origin.host {
            return Some(self.clone());
        }
        let is_covered = host.split_once('.')?.1 == self.origin.host.strip_prefix("*.")?;
        let origin = Origin { host: host.into(), ..self.origin.clone() };
        is_covered.then(|| Arc::new(Self { origin, ..Self::clone(self) }))
    }

    /// The authorities are read at the first use, since most routes never have one.
    pub(super) async fn tls_config(&self) -> Result<Arc<ClientConfig>> {
        let failed = || "cannot set up TLS";
        let read = || async {
            let rules = self.tls.clone();
            let config = tokio::task::spawn_blocking(move || rules.config()).await.context(failed)?;
            config.map(Arc::new).context(failed)
        };
        self.tls_config.get_or_try_init(read).await.cloned()
    }
}
