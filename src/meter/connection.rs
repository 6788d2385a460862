//! A client's connection, and where each of its requests goes.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{
    HeaderMap, Method, Request, Response, StatusCode, Uri,
    body::Incoming,
    header::{HOST, HeaderValue, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, UPGRADE},
    server::conn::http1,
    service::service_fn,
    upgrade::OnUpgrade,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{io::copy_bidirectional, net::TcpListener, time::timeout};
use tokio_rustls::TlsAcceptor;

use super::{
    Origin, Relay, Route,
    body::{self, Body, MAX_SILENCE, refusal},
    forward,
    stream::{ClientStream, MAX_BUFFER, Stream},
    upstream::{self, PACED_BY, Upstream},
};
use crate::{
    Result,
    api::Api,
    host::{Env, http::HttpClient, metered::PROXY_USER, process, stdio::say},
    text,
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);

/// How clients come to the relay.
pub enum Entrance {
    Proxy(Box<ProxyAccess>),
    BaseUrl(BaseUrl),
}

pub struct ProxyAccess {
    pub token: String,
    pub acceptor: TlsAcceptor,
    /// The only servers whose traffic is opened.
    pub providers: Vec<Arc<Route>>,
    /// The run's environment before the meter changed it, and the client that says how other hosts are reached in it.
    pub env: Env,
    pub client: HttpClient,
}

pub struct BaseUrl {
    pub route: Arc<Route>,
    /// The upstream's own path, with no slash at its end.
    pub prefix: String,
}

pub struct Connection {
    pub(super) relay: Arc<Relay>,
    pub(super) client: ClientStream,
    pub(super) upstream: Upstream,
    way: Way,
}

/// How a client has come.
enum Way {
    /// Between these addresses, the client's first.
    Socket([SocketAddr; 2]),
    /// In a tunnel, which it believes to lead to this provider.
    Tunnel(Target),
}

/// The provider that a request is for.
pub struct Target {
    pub route: Arc<Route>,
    /// Whether a meter inside this one has put the request through the same quota.
    pub is_paced: bool,
}

pub(super) async fn accept(relay: Arc<Relay>, listener: TcpListener) {
    loop {
        match listener.accept().await.and_then(|(stream, client)| Ok((client, stream.local_addr()?, stream))) {
            Ok((client, server, stream)) => {
                let _ = stream.set_nodelay(true);
                Connection::serve(&relay, Box::new(stream), Way::Socket([client, server]));
            }
            // Descriptors or memory have run out, and will come back as other connections end.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

impl Connection {
    fn serve(relay: &Arc<Relay>, stream: Stream, way: Way) {
        let client = ClientStream::new(stream);
        let io = TokioIo::new(client.clone());
        let connection = Arc::new(Self { relay: relay.clone(), client, upstream: Upstream::default(), way });
        let service = service_fn(move |request| {
            let connection = connection.clone();
            async move { connection.answer(request).await }
        });
        let mut builder = http1::Builder::new();
        builder.preserve_header_case(true).auto_date_header(false).max_buf_size(MAX_BUFFER);
        builder.timer(TokioTimer::new()).header_read_timeout(MAX_SILENCE);
        relay.spawn(builder.serve_connection(io, service).with_upgrades());
    }

    /// An error closes the connection, with no response.
    async fn answer(&self, mut request: Request<Incoming>) -> Result<Response<Body>> {
        match (&self.way, &self.relay.entrance) {
            (Way::Tunnel(target), _) => Ok(self.to_provider(target, request).await),
            (&Way::Socket(sockets), Entrance::Proxy(access)) => self.as_proxy(access, sockets, request).await,
            (Way::Socket(_), Entrance::BaseUrl(base)) => Ok(match base.redirect(&mut request) {
                Some(()) => self.to_provider(&Target { route: base.route.clone(), is_paced: false }, request).await,
                None => refusal(StatusCode::BAD_REQUEST, "this address is a base URL, and no proxy"),
            }),
        }
    }

    async fn as_proxy(
        &self,
        access: &ProxyAccess,
        sockets: [SocketAddr; 2],
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>> {
        let is_connect = request.method() == Method::CONNECT;
        let target = request.uri().to_string();
        let Some(origin) = Origin::parse(&if is_connect { format!("https://{target}") } else { target }) else {
            return Ok(refusal(StatusCode::BAD_REQUEST, "a proxy needs the server's address"));
        };
        // node tunnels plain HTTP too, so a tunnel does not say which scheme it is for.
        let mut providers = access.providers.iter().filter(|route| is_connect || route.origin.is_tls == origin.is_tls);
        let provider = providers.find_map(|route| route.leading_to(&origin.host, origin.port));
        // Some programs, such as Chromium, take a proxy's address from the environment and leave its login out.
        let may_browse = provider.is_none() && !request.headers().contains_key(PROXY_AUTHORIZATION);
        if !(access.has_token(request.headers()) || may_browse && is_of_the_run(sockets).await) {
            let mut response = refusal(StatusCode::PROXY_AUTHENTICATION_REQUIRED, "this proxy serves one run alone");
            response.headers_mut().insert(PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"preflight\""));
            return Ok(response);
        }
        let paced_by = request.headers().get(PACED_BY).and_then(|name| name.to_str().ok());
        let target = provider
            .map(|route| Target { is_paced: paced_by.is_some() && paced_by == route.paced_by.as_deref(), route });
        if !is_connect {
            *request.uri_mut() = request.uri().path_and_query().cloned().map_or_else(Uri::default, Uri::from);
            remove_proxy_headers(request.headers_mut());
        }
        match target {
            Some(target) if is_connect => Ok(self.open_tunnel(target, access, hyper::upgrade::on(request))),
            Some(target) => Ok(self.to_provider(&target, request).await),
            None => self.to_other(&Route::elsewhere(origin, &access.client, &access.env), request).await,
        }
    }

    async fn to_other(&self, route: &Route, request: Request<Incoming>) -> Result<Response<Body>> {
        self.relay.tally.lock().other_hosts.add(&route.origin);
        if request.method() == Method::CONNECT {
            return Ok(self.pass_tunnel(route, hyper::upgrade::on(request)).await);
        }
        if request.method() == Method::POST && Api::spending_at(request.uri().path()).is_some() {
            self.relay.tally.lock().undeclared.add(&route.origin);
        }
        // With a 502, a server that is not up would seem to answer.
        self.pass(route, request).await
    }

    /// Answers in the provider's place inside the tunnel.
    fn open_tunnel(&self, target: Target, access: &ProxyAccess, upgrade: OnUpgrade) -> Response<Body> {
        let (relay, acceptor) = (self.relay.clone(), access.acceptor.clone());
        self.relay.spawn(async move {
            let Ok(stream) = upgrade.await.map(TokioIo::new) else { return };
            let route = target.route.clone();
            if !route.origin.is_tls {
                return Self::serve(&relay, Box::new(stream), Way::Tunnel(target));
            }
            match timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await {
                Ok(Ok(stream)) => Self::serve(&relay, Box::new(stream), Way::Tunnel(target)),
                // Some agents try again for ever, and do not say why.
                Ok(Err(error)) if is_alert(&error) && relay.tally.lock().distrusted.add(&route.origin) => {
                    let message = format!("a program of the run refused the meter as {}: {error}", route.origin);
                    tokio::task::spawn_blocking(move || say(&message));
                }
                _ => {}
            }
        });
        Response::new(body::empty())
    }

    async fn pass_tunnel(&self, route: &Route, upgrade: OnUpgrade) -> Response<Body> {
        let mut server = match upstream::tunnel(route).await {
            Ok(server) => server,
            Err(error) => return refusal(StatusCode::BAD_GATEWAY, &error.message),
        };
        self.relay
            .spawn(async move { copy_bidirectional(&mut TokioIo::new(upgrade.await.ok()?), &mut server).await.ok() });
        Response::new(body::empty())
    }

    async fn to_provider(&self, target: &Target, request: Request<Incoming>) -> Response<Body> {
        match Api::spending_at(request.uri().path()) {
            Some(api) if request.method() == Method::POST => forward::to_model(self, target, api, request).await,
            // On a WebSocket a request holds only what is new, so its size says nothing of its tokens. At this status a
            // client goes over to HTTP at once.
            Some(Api::Responses) if request.headers().contains_key(UPGRADE) => {
                self.relay.tally.lock().refused_websocket = true;
                refusal(StatusCode::UPGRADE_REQUIRED, "the meter takes requests for a model over HTTP only")
            }
            _ => self
                .pass(&target.route, request)
                .await
                .unwrap_or_else(|error| refusal(StatusCode::BAD_GATEWAY, &error.message)),
        }
    }

    /// Forwards a request that is not for a model.
    async fn pass(&self, route: &Route, mut request: Request<Incoming>) -> Result<Response<Body>> {
        let client = hyper::upgrade::on(&mut request);
        let sent = self.upstream.send(route, request.map(body::passed_on)).await;
        let mut response = sent.map_err(|failure| failure.error)?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let server = hyper::upgrade::on(&mut response);
            self.relay.spawn(async move {
                let (client, server) = tokio::try_join!(client, server).ok()?;
                copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await.ok()
            });
        }
        Ok(response.map(body::passed_on))
    }
}

impl ProxyAccess {
    fn has_token(&self, headers: &HeaderMap) -> bool {
        let login = || {
            let (scheme, login) = headers.get(PROXY_AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            BASE64_STANDARD.decode(login.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))
        };
        // Digests are compared, so that the time it takes tells nothing of the token.
        let wanted = format!("{PROXY_USER}:{}", self.token);
        login().is_some_and(|login| text::sha256(&login) == text::sha256(wanted.as_bytes()))
    }
}

async fn is_of_the_run([client, server]: [SocketAddr; 2]) -> bool {
    tokio::task::spawn_blocking(move || process::is_descendants_socket(client, server)).await.unwrap_or(false)
}

impl BaseUrl {
    /// Addresses a request to the upstream. Returns `None` if it has no plain path.
    fn redirect(&self, request: &mut Request<Incoming>) -> Option<()> {
        if request.uri().authority().is_some() {
            return None;
        }
        let target = request.uri().path_and_query()?.as_str();
        // Anthropic's clients add `/v1` to a base URL and others do not, and both may be given this one.
        let prefix = match self.prefix.strip_suffix("/v1") {
            Some(unversioned) if target.starts_with("/v1/") => unversioned,
            None if request.uri().path() == "/messages" => &format!("{}/v1", self.prefix),
            _ => &self.prefix,
        };
        *request.uri_mut() = format!("{prefix}{target}").parse().ok()?;
        request.headers_mut().insert(HOST, self.route.origin.to_string().try_into().ok()?);
        Some(())
    }
}

/// Keeps the order of the others, which `HeaderMap::remove` would not.
fn remove_proxy_headers(headers: &mut HeaderMap) {
    let kept = headers
        .iter()
        .filter(|(name, _)| !matches!(name.as_str(), "proxy-authorization" | "proxy-connection" | PACED_BY));
    *headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
}

/// Whether a handshake failed over what was offered, as opposed to the client's going away.
fn is_alert(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>())
}
