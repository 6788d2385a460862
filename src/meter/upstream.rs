//! Connections to the servers, directly or through the proxy that the run would have used.

use std::{error::Error as StdError, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{
    Request, Response, StatusCode, Uri,
    body::Incoming,
    client::conn::http1::{self, SendRequest},
    header::{HOST, HeaderValue, PROXY_AUTHORIZATION},
};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV4, SocksV5},
    },
    rt::TokioIo,
};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tower_service::Service;
use url::Url;

use super::{
    Origin, Route,
    body::{self, Body, MAX_SILENCE},
    resolver::Resolver,
    stream::{MAX_BUFFER, Stream},
};
use crate::{Error, Result, bail, host::metered::is_meter_proxy, text::human};

/// The header in which a meter tells the one around it by which quota a request or a tunnel is paced already.
pub const PACED_BY: &str = "preflight-paced-by";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a request got no answer.
pub struct SendError {
    pub error: Error,
    /// Whether the server may have got it.
    pub was_sent: bool,
}

/// The connection that serves one client's requests, as that client's own would have.
#[derive(Default)]
pub struct Upstream(Mutex<Option<(Origin, SendRequest<Body>)>>);

impl Upstream {
    /// `request` has a path for its target. It is sent once at most.
    pub async fn send(&self, route: &Route, mut request: Request<Body>) -> Result<Response<Incoming>, SendError> {
        let unsent = |error: Error| SendError { error: unreachable(route, &error), was_sent: false };
        let lost = |cause: String| SendError {
            error: Error::new(format!("{} gave no answer: {cause}", route.origin)),
            was_sent: true,
        };
        let proxy = NextProxy::of(route).map_err(unsent)?;
        if let Some(proxy) = proxy.as_ref().filter(|proxy| proxy.forwards(route)) {
            let absolute = format!("http://{}{}", route.origin, request.uri());
            *request.uri_mut() = absolute.parse().map_err(|error| unsent(describe(error)))?;
            proxy.authorize(&mut request, route);
        }
        let mut idle = self.0.lock().take().filter(|(origin, _)| *origin == route.origin).map(|(_, sender)| sender);
        // The client may have its whole reply before the server's last bytes have been read here.
        if let Some(sender) = &mut idle
            && !matches!(timeout(Duration::from_millis(100), sender.ready()).await, Ok(Ok(())))
        {
            idle = None;
        }
        loop {
            let is_reused = idle.is_some();
            let mut sender = match idle.take() {
                Some(sender) => sender,
                None => in_time(open(route, proxy.as_ref())).await.map_err(unsent)?,
            };
            match timeout(MAX_SILENCE, sender.try_send_request(request)).await {
                Ok(Ok(response)) => {
                    *self.0.lock() = Some((route.origin.clone(), sender));
                    return Ok(response);
                }
                // The request comes back only if the server closed the connection before any of it was written.
                Ok(Err(mut failure)) => match failure.take_message() {
                    Some(unwritten) if is_reused => request = unwritten,
                    _ => return Err(lost(describe(failure.into_error()).message)),
                },
                Err(_) => return Err(lost(format!("it was silent for {}", human(MAX_SILENCE)))),
            }
        }
    }
}

/// Opens a stream of bytes to the route's server, for a tunnel.
pub async fn tunnel(route: &Route) -> Result<Stream> {
    let opened = async { in_time(reach(route, NextProxy::of(route)?.as_ref())).await };
    opened.await.map_err(|error| unreachable(route, &error))
}

fn unreachable(route: &Route, error: &Error) -> Error {
    let through = if route.proxy.is_some() { " through the proxy" } else { "" };
    Error::new(format!("cannot reach {}{through}: {error}", route.origin))
}

async fn in_time<T>(connecting: impl Future<Output = Result<T>>) -> Result<T> {
    let Ok(connected) = timeout(CONNECT_TIMEOUT, connecting).await else {
        bail!("no answer within {}", human(CONNECT_TIMEOUT))
    };
    connected
}

/// Opens a connection for the route's requests.
async fn open(route: &Route, proxy: Option<&NextProxy>) -> Result<SendRequest<Body>> {
    let stream = match proxy {
        Some(proxy) if proxy.forwards(route) => proxy.connect(route).await?,
        _ if route.origin.is_tls => secure(reach(route, proxy).await?, &route.origin, route).await?,
        _ => reach(route, proxy).await?,
    };
    speak_http(stream).await
}

async fn reach(route: &Route, proxy: Option<&NextProxy>) -> Result<Stream> {
    match proxy {
        None => call(tcp(route.is_provider), &route.origin).await,
        Some(proxy) => proxy.tunnel(route).await,
    }
}

fn tcp(allows_local: bool) -> HttpConnector<Resolver> {
    let mut connector = HttpConnector::new_with_resolver(Resolver { allows_local });
    connector.set_nodelay(true);
    connector.set_keepalive(Some(Duration::from_secs(60)));
    connector
}

async fn call<C>(mut connector: C, to: &Origin) -> Result<Stream>
where
    C: Service<Uri, Response = TokioIo<tokio::net::TcpStream>, Error: StdError>,
{
    let connected = connector.call(address(to)?).await.map_err(describe)?;
    Ok(Box::new(connected.into_inner()))
}

fn address(origin: &Origin) -> Result<Uri> {
    format!("http://{}", origin.authority()).parse().map_err(describe)
}

/// Starts TLS with `server`, which is the route's own or its proxy.
async fn secure(stream: Stream, server: &Origin, route: &Route) -> Result<Stream> {
    let name = ServerName::try_from(server.host.clone()).map_err(describe)?;
    let connector = TlsConnector::from(Arc::clone(&route.tls_config().await?));
    Ok(Box::new(connector.connect(name, stream).await.map_err(describe)?))
}

async fn speak_http(stream: Stream) -> Result<SendRequest<Body>> {
    let mut builder = http1::Builder::new();
    builder.preserve_header_case(true).max_buf_size(MAX_BUFFER);
    let (sender, connection) = builder.handshake(TokioIo::new(stream)).await.map_err(describe)?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

/// Returns an error's innermost cause, since the outer ones only name the library's layers.
pub fn describe(error: impl StdError) -> Error {
    let mut message = error.to_string();
    let mut source = error.source();
    while let Some(cause) = source {
        message = cause.to_string();
        source = cause.source();
    }
    Error::new(message)
}

struct NextProxy {
    scheme: String,
    origin: Origin,
    login: Option<(String, String)>,
}

impl NextProxy {
    fn of(route: &Route) -> Result<Option<Self>> {
        let Some(address) = &route.proxy else { return Ok(None) };
        let scheme = if address.contains("://") { "" } else { "http://" };
        let Ok(mut url) = Url::parse(&format!("{scheme}{address}")) else { bail!("its address is not valid") };
        if url.port_or_known_default().is_none() {
            let _ = url.set_port(Some(1080));
        }
        let Some(origin) = Origin::of(&url) else { bail!("its address is not valid") };
        let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let has_login = !url.username().is_empty();
        let login = has_login.then(|| (decoded(url.username()), decoded(url.password().unwrap_or_default())));
        Ok(Some(Self { scheme: url.scheme().into(), origin, login }))
    }

    /// Whether it is sent the requests themselves. Many proxies tunnel to port 443 alone.
    fn forwards(&self, route: &Route) -> bool {
        !route.origin.is_tls && self.scheme.starts_with("http")
    }

    fn authorize(&self, request: &mut Request<Body>, route: &Route) {
        if route.proxy.as_deref().is_some_and(is_meter_proxy)
            && let Some(Ok(quota)) = route.paced_by.as_deref().map(HeaderValue::try_from)
        {
            request.headers_mut().insert(PACED_BY, quota);
        }
        if let Some((user, password)) = &self.login {
            let value = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
            request.headers_mut().insert(PROXY_AUTHORIZATION, HeaderValue::try_from(value).expect("it is Base64"));
        }
    }

    async fn connect(&self, route: &Route) -> Result<Stream> {
        let stream = call(tcp(true), &self.origin).await?;
        if self.origin.is_tls { secure(stream, &self.origin, route).await } else { Ok(stream) }
    }

    async fn tunnel(&self, route: &Route) -> Result<Stream> {
        let own = address(&self.origin)?;
        match self.scheme.as_str() {
            "http" | "https" => self.http_tunnel(route).await,
            "socks4" | "socks4a" => {
                call(SocksV4::new(own, tcp(true)).local_dns(self.scheme == "socks4"), &route.origin).await
            }
            "socks" | "socks5" | "socks5h" => {
                let mut socks = SocksV5::new(own, tcp(true)).local_dns(self.scheme == "socks5");
                if let Some((user, password)) = self.login.clone() {
                    socks = socks.with_auth(user, password);
                }
                call(socks, &route.origin).await
            }
            _ => bail!("it is neither an HTTP nor a SOCKS proxy"),
        }
    }

    async fn http_tunnel(&self, route: &Route) -> Result<Stream> {
        let authority = route.origin.authority();
        let mut request =
            Request::connect(&authority).header(HOST, &authority).body(body::empty()).map_err(describe)?;
        self.authorize(&mut request, route);
        let mut sender = speak_http(self.connect(route).await?).await?;
        let response = sender.send_request(request).await.map_err(describe)?;
        match response.status() {
            status if status.is_success() => {}
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => bail!("it wants a login, and answers with HTTP 407"),
            status => bail!("it answers with HTTP {}", status.as_u16()),
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(describe)?)))
    }
}
