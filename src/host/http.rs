//! HTTP requests, each under a deadline, by the route that a given environment sets.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read},
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use ipnet::IpNet;
use ureq::{
    http,
    tls::{PemItem, RootCerts, TlsConfig, parse_pem},
};
use url::Url;

use super::{Env, fs};
use crate::{
    Error,
    text::{human, secret},
};

/// Where the distributions keep their certificate authorities.
pub const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// How a request leaves the machine, and which certificate authorities it trusts.
#[derive(Clone, Default)]
pub struct Route {
    pub proxy: Option<Proxy>,
    /// PEM files, or directories of them. Where they hold no certificate, Mozilla's authorities are built in.
    pub authorities: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct Proxy {
    pub variable: String,
    /// It may hold a password.
    pub url: String,
}

impl Route {
    /// Takes the proxy from its variables in either case. The authorities are the system's, and those in OpenSSL's
    /// variables, node's and `ca_variables`.
    pub fn to(url: &Url, env: &Env, ca_variables: &[&str]) -> Self {
        let either_case = |name: &str| {
            [name.to_owned(), name.to_ascii_uppercase()]
                .into_iter()
                .find_map(|variable| env.non_empty(&variable).map(str::to_owned).map(|value| (variable, value)))
        };
        let exempt = either_case("no_proxy").is_some_and(|(_, list)| is_exempt(url, &list));
        let proxy = either_case(&format!("{}_proxy", url.scheme())).or_else(|| either_case("all_proxy"));
        let named = |variable: &str| env.non_empty(variable).into_iter().flat_map(std::env::split_paths);
        let system = || SYSTEM_BUNDLES.iter().map(PathBuf::from).find(|bundle| fs::is_visible(bundle));
        let bundle = named("SSL_CERT_FILE").next().or_else(system);
        let added = ["SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"].iter().chain(ca_variables).copied().flat_map(named);
        Self {
            proxy: if exempt { None } else { proxy.map(|(variable, url)| Proxy { variable, url }) },
            authorities: bundle.into_iter().chain(added).collect(),
        }
    }

    fn roots(&self) -> RootCerts {
        let files = |path: &Path| fs::list(path).ok().filter(|files| !files.is_empty()).unwrap_or(vec![path.into()]);
        let mut roots = Vec::new();
        for pem in self.authorities.iter().flat_map(|path| files(path)).filter_map(|file| fs::read(&file).ok()?) {
            for item in parse_pem(&pem).map_while(Result::ok) {
                if let PemItem::Certificate(root) = item {
                    roots.push(root);
                }
            }
        }
        if roots.is_empty() { RootCerts::WebPki } else { RootCerts::new_with_certs(&roots) }
    }
}

/// Whether a `no_proxy` list covers the address: by name or domain, with or without a port, or by network.
fn is_exempt(url: &Url, list: &str) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let port = format!(":{}", url.port_or_known_default().unwrap_or_default());
    list.split([',', ' ']).filter(|entry| !entry.is_empty()).any(|entry| {
        let name = entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['[', ']']);
        let name = name.trim_start_matches(['*', '.']).to_ascii_lowercase();
        let is_under = host.strip_suffix(&name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
        entry == "*" || (is_under && !name.is_empty()) || is_in_network(host, entry) == Some(true)
    })
}

fn is_in_network(host: &str, network: &str) -> Option<bool> {
    Some(network.parse::<IpNet>().ok()?.contains(&host.parse::<IpAddr>().ok()?))
}

/// Why there was no answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HttpErrorKind {
    /// The address or a header cannot be sent.
    Malformed,
    Lookup,
    Connection,
    Proxy,
    Certificate,
    TimedOut,
}

/// Its message names the host, and no path, query or header, since those may hold a key.
#[derive(Debug, Clone)]
pub struct HttpError {
    pub cause: HttpErrorKind,
    pub message: String,
}

impl From<HttpError> for Error {
    fn from(failure: HttpError) -> Self {
        Self::new(failure.message)
    }
}

/// A request gets ten seconds, body included, and follows no redirect, unless told otherwise.
#[derive(Clone)]
pub struct HttpRequest {
    pub url: Url,
    pub route: Route,
    headers: Vec<(String, String)>,
    timeout: Duration,
    redirects: u32,
}

impl HttpRequest {
    pub fn new(url: &str, env: &Env, ca_variables: &[&str]) -> Result<Self, HttpError> {
        let Some(url) = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https")) else {
            let shown = secret::redact(url.split('?').next().unwrap_or_default());
            return Err(HttpError {
                cause: HttpErrorKind::Malformed,
                message: format!("{shown:?} is not an http or https address"),
            });
        };
        Ok(Self {
            route: Route::to(&url, env, ca_variables),
            url,
            headers: Vec::new(),
            timeout: Duration::from_secs(10),
            redirects: 0,
        })
    }

    /// Replaces any header of that name.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        secret::remember_if_named(name, value);
        self.headers.retain(|(known, _)| !known.eq_ignore_ascii_case(name));
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// For downloads only: a header that holds a key would follow too.
    pub fn following_redirects(self) -> Self {
        Self { redirects: 10, ..self }
    }

    pub fn get(&self) -> Result<HttpResponse, HttpError> {
        self.send("GET", None)
    }

    /// No HTTP status counts as an error.
    pub fn send(&self, method: &str, body: Option<&[u8]>) -> Result<HttpResponse, HttpError> {
        let attempt = || {
            let proxy = self.route.proxy.as_ref().map(|proxy| ureq::Proxy::new(&proxy.url)).transpose()?;
            let scheme = proxy.as_ref().and_then(|proxy| proxy.uri().scheme_str());
            if scheme.is_some_and(|scheme| scheme.starts_with("socks")) {
                return Err(ureq::Error::ConnectProxyFailed("preflight does not speak SOCKS".into()));
            }
            let may_need_tls = self.url.scheme() == "https" || self.redirects > 0 || proxy.is_some();
            let roots = if may_need_tls { self.route.roots() } else { RootCerts::WebPki };
            let agent: ureq::Agent = ureq::Agent::config_builder()
                .proxy(proxy)
                .tls_config(TlsConfig::builder().root_certs(roots).build())
                .timeout_global(Some(self.timeout))
                .max_redirects(self.redirects)
                .http_status_as_error(false)
                // The default's 128 KiB would be zeroed for every request.
                .output_buffer_size(16 << 10)
                .user_agent(concat!("preflight/", env!("CARGO_PKG_VERSION")))
                .build()
                .into();
            let request = http::Request::builder().method(method).uri(self.url.as_str());
            let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
            match body {
                Some(body) => agent.run(request.body(body)?),
                None => agent.run(request.body(())?),
            }
        };
        let (head, body) = attempt().map_err(|error| self.failure(error))?.into_parts();
        let body = Box::new(BufReader::new(body.into_reader()));
        Ok(HttpResponse { status: head.status.as_u16(), headers: head.headers, body })
    }

    /// Such as `https://example.com:8443`.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Describes an error in reading an [`HttpResponse`]'s body.
    pub fn read_failure(&self, error: io::Error) -> HttpError {
        self.failure(error.into())
    }

    fn failure(&self, error: ureq::Error) -> HttpError {
        use ureq::Error::*;
        let unreached = if self.route.proxy.is_some() { HttpErrorKind::Proxy } else { HttpErrorKind::Connection };
        let (cause, why) = match &error {
            Timeout(_) => (HttpErrorKind::TimedOut, format!("no answer within {}", human(self.timeout))),
            Http(_) | BadUri(_) => {
                (HttpErrorKind::Malformed, "the address or a header holds a character that HTTP forbids".into())
            }
            InvalidProxyUrl | ConnectProxyFailed(_) => (HttpErrorKind::Proxy, error.to_string()),
            Rustls(error) => (HttpErrorKind::Certificate, error.to_string()),
            Io(error) if error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) => {
                (HttpErrorKind::Certificate, error.to_string())
            }
            // The standard library gives a failed look-up no kind of its own.
            Io(error) if error.to_string().contains("lookup address") && unreached != HttpErrorKind::Proxy => {
                (HttpErrorKind::Lookup, "its name does not resolve".into())
            }
            Io(error) if error.kind() == ErrorKind::ConnectionRefused => {
                (unreached, "the connection was refused".into())
            }
            Io(error) => (unreached, error.to_string()),
            _ => (unreached, error.to_string()),
        };
        let through = self.route.proxy.as_ref().map(|proxy| format!(" through the proxy in ${}", proxy.variable));
        let message = format!("cannot reach {}{}: {why}", self.origin(), through.unwrap_or_default());
        HttpError { cause, message: secret::redact(&message) }
    }
}

pub struct HttpResponse {
    pub status: u16,
    headers: http::HeaderMap,
    /// Reads fail once the request's deadline has passed.
    pub body: Box<dyn BufRead + Send>,
}

impl HttpResponse {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body's first `limit` bytes.
    pub fn bytes(&mut self, limit: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.body.by_ref().take(limit as u64).read_to_end(&mut bytes).map(|_| bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Write, net::TcpListener};

    use super::*;

    #[test]
    fn no_proxy_is_read_as_people_write_it() {
        let exempt = |url: &str, list| is_exempt(&url.parse().unwrap(), list);
        for list in ["*", "example.com", ".example.com", "*.example.com", "a, API.example.com:443"] {
            assert!(exempt("https://api.example.com", list), "{list}");
        }
        for list in ["", ".", "ample.com", "example.com:80", "10.0.0.0/8"] {
            assert!(!exempt("https://api.example.com", list), "{list}");
        }
        assert!(exempt("http://10.1.2.3", "10.0.0.0/8") && exempt("http://[::1]:80", "::1"));
    }

    #[test]
    fn the_given_proxy_is_used_and_a_silent_server_times_out() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let proxy = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            let head = BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let first = head.collect::<Vec<_>>().remove(0);
            stream.write_all(b"HTTP/1.1 502 No\r\ncontent-length: 0\r\n\r\n").unwrap();
            (first, listener)
        });
        let _ =
            HttpRequest::new("http://127.0.0.1:9/", &Env::default().with("HTTP_PROXY", &address), &[]).unwrap().get();
        let (first, _still_listening) = proxy.join().unwrap();
        assert!(first.contains("127.0.0.1:9"), "{first}");

        let request = HttpRequest::new(&format!("{address}/?key=hush"), &Env::default(), &[]).unwrap();
        let failure = request.timeout(Duration::from_millis(100)).get().err().unwrap();
        assert!(failure.cause == HttpErrorKind::TimedOut && !failure.message.contains("hush"), "{failure:?}");
    }
}
