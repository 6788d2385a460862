//! Which proxy a program takes from its environment. There is no standard, so each HTTP library has its own rules.

use std::net::IpAddr;

use ipnet::IpNet;
use url::Url;

use crate::host::Env;

pub struct ProxyRules {
    /// The variables that it reads for an `http://` address, the strongest first.
    pub for_http: &'static [&'static str],
    pub for_https: &'static [&'static str],
    /// The variables that list the hosts which need no proxy. Only the first that is set counts.
    pub exemptions: [&'static str; 2],
    pub exemption_syntax: ExemptionSyntax,
    /// The variables in which it refuses a bare `host:port`.
    pub need_scheme: &'static [&'static str],
    /// The SOCKS schemes that it speaks. A library that has none passes over a SOCKS proxy in `all_proxy`.
    pub socks: &'static [&'static str],
    pub plain_http: PlainHttp,
}

/// What an entry of `no_proxy` may be, besides a host or a domain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExemptionSyntax {
    /// A network, a host with a port, `*.domain` or `*`. Commas or spaces part the entries.
    Liberal,
    /// A network or `*`. Only commas part the entries.
    Reqwest,
    /// A host with a port, or `*.domain`. `*` counts only as the whole list.
    Undici,
}

/// How a request for an `http://` address reaches the proxy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PlainHttp {
    Forwarded,
    /// It is sent as HTTP even to a SOCKS proxy.
    AlwaysForwarded,
    /// It goes through a tunnel, as HTTPS does.
    Tunnelled,
}

#[derive(Debug, Clone)]
pub struct Proxy {
    pub variable: &'static str,
    /// It may hold a password.
    pub url: String,
    tunnels: bool,
    /// Why the program fails on this address.
    flaw: Option<String>,
}

impl ProxyRules {
    /// The rules that most programs follow, and preflight's own.
    pub const USUAL: Self = Self {
        for_http: &["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"],
        for_https: &["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"],
        exemptions: ["no_proxy", "NO_PROXY"],
        exemption_syntax: ExemptionSyntax::Liberal,
        need_scheme: &[],
        socks: &["socks4", "socks4a", "socks5", "socks5h"],
        plain_http: PlainHttp::Forwarded,
    };

    /// Returns the proxy through which a request for `url` would go.
    pub fn choose(&self, url: &Url, env: &Env) -> Option<Proxy> {
        let is_plain = url.scheme() == "http";
        let variables = if is_plain { self.for_http } else { self.for_https };
        let is_passed_over = |variable: &str, address: &str| {
            self.socks.is_empty() && variable.eq_ignore_ascii_case("all_proxy") && address.starts_with("socks")
        };
        let mut set = variables.iter().filter_map(|&variable| Some((variable, env.non_empty(variable)?.trim())));
        let (variable, address) = set.find(|(variable, address)| !is_passed_over(variable, address))?;

        let mut proxy =
            Proxy { variable, url: address.into(), tunnels: self.plain_http == PlainHttp::Tunnelled, flaw: None };
        match address.split_once("://") {
            None if self.need_scheme.contains(&variable) => {
                // The program then refuses to start, whichever hosts are exempt.
                return Some(Proxy { flaw: Some("its address lacks http://".into()), ..proxy });
            }
            Some((scheme, _)) if scheme.starts_with("socks") && !self.socks.contains(&scheme) => {
                proxy.flaw = Some(format!("the program does not speak {scheme}"));
            }
            Some((scheme, rest))
                if scheme.starts_with("socks") && is_plain && self.plain_http == PlainHttp::AlwaysForwarded =>
            {
                proxy.url = format!("http://{rest}");
            }
            _ => {}
        }
        let exemptions = self.exemptions.iter().find_map(|variable| env.non_empty(variable));
        if exemptions.is_some_and(|list| self.exemption_syntax.covers(list, url)) { None } else { Some(proxy) }
    }
}

impl ExemptionSyntax {
    /// Whether a value of `no_proxy` exempts `url`.
    pub fn covers(self, list: &str, url: &Url) -> bool {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let port = format!(":{}", url.port_or_known_default().unwrap_or_default());
        let names = |entry: &str| {
            let name = match self {
                Self::Reqwest => entry,
                Self::Liberal | Self::Undici => entry.strip_suffix(&port).unwrap_or(entry).trim_start_matches('*'),
            };
            let name = name.trim_matches(['[', ']']).trim_start_matches('.').to_ascii_lowercase();
            !name.is_empty() && host.strip_suffix(&name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        let spans = |entry: &str| match (entry.parse::<IpNet>(), host.parse::<IpAddr>()) {
            (Ok(network), Ok(address)) => network.contains(&address),
            _ => entry == "*",
        };
        match self {
            Self::Liberal => list.split([',', ' ']).any(|entry| names(entry) || spans(entry)),
            Self::Reqwest => list.split(',').map(str::trim).any(|entry| names(entry) || spans(entry)),
            Self::Undici => list.trim() == "*" || list.split([',', ' ']).any(names),
        }
    }
}

impl Proxy {
    pub(super) fn for_ureq(&self) -> Result<ureq::Proxy, ureq::Error> {
        if let Some(flaw) = &self.flaw {
            return Err(ureq::Error::ConnectProxyFailed(flaw.clone()));
        }
        let parsed = ureq::Proxy::new(&self.url)?;
        if !self.tunnels {
            return Ok(parsed);
        }
        let mut builder = ureq::Proxy::builder(parsed.protocol()).host(parsed.host()).port(parsed.port());
        if let Some(name) = parsed.username() {
            builder = builder.username(name).password(parsed.password().unwrap_or_default());
        }
        builder.force_tunnel(true).resolve_target(false).build()
    }
}

#[cfg(test)]
mod tests {
    use super::ExemptionSyntax::*;

    #[test]
    fn each_library_reads_no_proxy_in_its_own_way() {
        for (url, list, liberal_reqwest_undici) in [
            ("https://api.example.com", "*", [true, true, true]),
            ("https://api.example.com", "a, example.com", [true, true, true]),
            ("https://api.example.com", ".example.com", [true, true, true]),
            ("https://api.example.com", "*.example.com", [true, false, true]),
            ("https://api.example.com", "API.example.com:443", [true, false, true]),
            ("https://api.example.com", "a example.com", [true, false, true]),
            ("https://api.example.com", "a,*", [true, true, false]),
            ("http://10.1.2.3", "10.0.0.0/8", [true, true, false]),
            ("http://[::1]:80", "::1", [true, true, true]),
            ("https://api.example.com", ",.,ample.com,example.com:80,10.0.0.0/8", [false, false, false]),
        ] {
            let covered = [Liberal, Reqwest, Undici].map(|syntax| syntax.covers(list, &url.parse().unwrap()));
            assert_eq!(covered, liberal_reqwest_undici, "{list}");
        }
    }
}
