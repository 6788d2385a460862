//! HTTP requests, each under a deadline, by the route that a given environment sets.

mod idle;
mod proxy;
mod resolver;
mod tls;

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read},
    time::Duration,
};

pub use proxy::{ExemptionSyntax, PlainHttp, Proxy, ProxyRules};
use serde::{Deserialize, Serialize};
pub use tls::{ClientIdentity, SYSTEM_BUNDLES, TlsRules, Verification, built_in_pem, to_pem};
use ureq::{
    ResponseExt, http,
    unversioned::{
        resolver::DefaultResolver,
        transport::{ConnectProxyConnector, Connector, SocksConnector, TcpConnector},
    },
};
use url::Url;

use super::{Env, fs};
use crate::{
    Error,
    text::{self, human, secret},
};

/// How a program's requests leave the machine.
pub struct HttpClient {
    pub proxies: ProxyRules,
    pub tls: TlsRules,
    /// The best variable in which to give it another certificate authority.
    pub ca_variable: &'static str,
}

impl HttpClient {
    /// preflight's own. The authorities are the system's, and those in OpenSSL's variables, node's and `ca_variables`.
    pub fn usual(env: &Env, ca_variables: &[&str]) -> Self {
        let tls = TlsRules::of_system(env, &["NODE_EXTRA_CA_CERTS"]).adding(env, ca_variables);
        Self { proxies: ProxyRules::USUAL, tls, ca_variable: "SSL_CERT_FILE" }
    }
}

/// Why there was no answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum HttpErrorKind {
    /// The address or a header cannot be sent.
    Malformed,
    Lookup,
    Connection,
    Proxy,
    Certificate,
    ClientCertificate,
    /// Our TLS gave up where the program's own might not.
    Unsupported,
    TimedOut,
}

/// Its message names the host, and no path, query or header, since those may hold a key.
#[derive(Debug, Clone, Serialize, Deserialize)]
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
    proxy: Option<Proxy>,
    pub tls: TlsRules,
    headers: Vec<(String, String)>,
    timeout: Duration,
    redirects: u32,
    /// Holds the connections that copies of this request share.
    pool: Option<ureq::Agent>,
}

impl HttpRequest {
    pub fn new(url: &str, env: &Env, ca_variables: &[&str]) -> Result<Self, HttpError> {
        Self::as_sent_by(&HttpClient::usual(env, ca_variables), url, env)
    }

    /// Takes the route that `client` would, in `env`.
    pub fn as_sent_by(client: &HttpClient, url: &str, env: &Env) -> Result<Self, HttpError> {
        let Some(url) = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https")) else {
            // Whatever comes before an `@` may be a login, however it is spelt.
            let shown = url.rsplit_once('@').map_or(url.into(), |(_, rest)| format!("…@{rest}"));
            let shown = secret::redact(shown.split('?').next().unwrap_or_default());
            return Err(HttpError {
                cause: HttpErrorKind::Malformed,
                message: format!("{shown:?} is not an http or https address"),
            });
        };
        Ok(Self {
            proxy: client.proxies.choose(&url, env),
            tls: client.tls.clone(),
            url,
            headers: Vec::new(),
            timeout: Duration::from_secs(10),
            redirects: 0,
            pool: None,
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

    /// Lets its copies share their connections, and gives up on one that stays silent for `idle`. Later changes to
    /// the timeout, the redirects or the authorities have no effect.
    pub fn pooled(mut self, idle: Duration) -> Result<Self, HttpError> {
        self.pool = Some(self.agent(Some(idle)).map_err(|error| self.failure(error))?);
        Ok(self)
    }

    fn agent(&self, idle: Option<Duration>) -> Result<ureq::Agent, ureq::Error> {
        let config = ureq::Agent::config_builder()
            .proxy(self.proxy.as_ref().map(Proxy::for_ureq).transpose()?)
            .timeout_global(Some(self.timeout))
            .timeout_resolve(idle)
            .timeout_connect(idle)
            .max_redirects(self.redirects)
            .max_idle_connections(32)
            .max_idle_connections_per_host(32)
            .http_status_as_error(false)
            // The default's 128 KiB would be zeroed for every request.
            .output_buffer_size(16 << 10)
            .user_agent(concat!("preflight/", env!("CARGO_PKG_VERSION")))
            .build();
        let connector = SocksConnector::default()
            .chain(ConnectProxyConnector::default())
            .chain(TcpConnector::default())
            .chain(idle::IdleTimeout(idle))
            .chain(self.tls.clone());
        Ok(ureq::Agent::with_parts(config, connector, resolver::CachingResolver::new(DefaultResolver::default())))
    }

    /// No HTTP status counts as an error.
    pub fn send(&self, method: &str, body: Option<&[u8]>) -> Result<HttpResponse, HttpError> {
        let attempt = || {
            let agent = self.pool.clone().map_or_else(|| self.agent(None), Ok)?;
            let request = http::Request::builder().method(method).uri(self.url.as_str());
            let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
            match body {
                Some(body) => agent.run(request.body(body)?),
                None => agent.run(request.body(())?),
            }
        };
        let response = attempt().map_err(|error| self.failure(error))?;
        let url = Url::parse(&response.get_uri().to_string()).unwrap_or_else(|_| self.url.clone());
        let (head, body) = response.into_parts();
        if head.status == http::StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            let refusal = "a proxy wants a login, and answers with HTTP 407";
            return Err(self.failure(ureq::Error::ConnectProxyFailed(refusal.into())));
        }
        let body = Box::new(BufReader::new(body.into_reader()));
        Ok(HttpResponse { url, status: head.status.as_u16(), headers: head.headers, body })
    }

    /// Returns a hash of all that decides the answer on this side: the address, the headers, the route and its files.
    pub fn fingerprint(&self) -> String {
        let identity = self.tls.identity.iter().flat_map(|identity| [&identity.certificate, &identity.key]);
        let stamp = |path| fs::stat(path).ok().map(|found| (found.len(), found.modified().ok()));
        let stamps: Vec<_> = self.tls.authorities.iter().chain(identity).map(|path| stamp(path)).collect();
        let parts = (self.url.as_str(), &self.headers, &self.proxy, &self.tls, stamps);
        text::sha256(format!("{parts:?}").as_bytes())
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
        let unreached = if self.proxy.is_some() { HttpErrorKind::Proxy } else { HttpErrorKind::Connection };
        let (cause, why) = match &error {
            Timeout(_) if self.pool.is_some() => (HttpErrorKind::TimedOut, "it stopped answering".into()),
            Timeout(_) => (HttpErrorKind::TimedOut, format!("no answer within {}", human(self.timeout))),
            Http(_) | BadUri(_) => {
                (HttpErrorKind::Malformed, "the address or a header holds a character that HTTP forbids".into())
            }
            InvalidProxyUrl => (HttpErrorKind::Proxy, "its address is not valid".into()),
            ConnectProxyFailed(why) => (HttpErrorKind::Proxy, why.clone()),
            Rustls(error) => self.tls.explain(error),
            Io(error) if let Some(error) = error.get_ref().and_then(|inner| inner.downcast_ref()) => {
                self.tls.explain(error)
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
        let through = self.proxy.as_ref().map(|proxy| format!(" through the proxy in ${}", proxy.variable));
        let message = format!("cannot reach {}{}: {why}", self.origin(), through.unwrap_or_default());
        HttpError { cause, message: secret::redact(&message) }
    }
}

pub struct HttpResponse {
    /// Where it came from, after any redirects.
    pub url: Url,
    pub status: u16,
    headers: http::HeaderMap,
    /// Reads fail once the request's deadline has passed.
    pub body: Box<dyn BufRead + Send>,
}

impl HttpResponse {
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
