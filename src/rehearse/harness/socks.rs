//! Stands in for a SOCKS5 proxy. Most HTTP libraries need an extra package for one, and some notice only at their first
//! request, so a harness that reached the model directly could pass here and fail in the run.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use serde::{Deserialize, Serialize};
use url::Url;

use crate::{
    Result,
    api::server,
    check::Context,
    error::ErrorContext,
    host::{Env, background::Background, http::ProxyRules},
    rehearse::endpoint,
};

/// It leads to loopback as 127.0.0.1 does, but `no_proxy` does not list it.
const MODEL_HOST: &str = "0.0.0.0";
const USUAL_PROVIDERS: [&str; 2] = ["https://api.anthropic.com", "https://api.openai.com"];

/// The SOCKS5 proxy through which a real run would reach its provider.
#[derive(Serialize, Deserialize)]
pub struct SocksProxy {
    pub variable: String,
    scheme: String,
}

/// It serves until the sandbox ends.
pub struct StandIn<'a> {
    pub proxy: &'a SocksProxy,
    is_used: Arc<AtomicBool>,
}

impl SocksProxy {
    /// Returns `None` unless the proxy lies on the way to every provider that the harness may call.
    pub fn of(cx: &Context) -> Option<Self> {
        let env = &cx.launch.env;
        let mut urls: Vec<_> = cx.profile.provider.values().filter_map(|provider| provider.url.as_deref()).collect();
        urls.extend(endpoint::variables().into_iter().filter_map(|(name, _)| env.non_empty(name)));
        if urls.is_empty() {
            urls.extend(USUAL_PROVIDERS);
        }
        let on_the_way = |url: &str| {
            let proxy = ProxyRules::USUAL.choose(&Url::parse(url).ok()?, env)?;
            let (scheme, _) =
                proxy.url.split_once("://").filter(|(scheme, _)| matches!(*scheme, "socks5" | "socks5h"))?;
            Some(Self { scheme: scheme.into(), variable: proxy.variable.into() })
        };
        urls.into_iter().map(on_the_way).collect::<Option<Vec<_>>>()?.pop()
    }

    /// Starts the stand-in, and changes `env` so that requests for the model go through it.
    pub fn stand_in(&self, env: &mut Env) -> Result<StandIn<'_>> {
        let listener = server::bind(0).and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = listener.context(|| "cannot stand in for the SOCKS proxy")?;
        let is_used = Arc::new(AtomicBool::new(false));
        let used = Arc::clone(&is_used);
        Background::spawn(move || {
            for client in listener.incoming().map_while(io::Result::ok) {
                let used = Arc::clone(&used);
                let _ = Background::spawn(move || serve(client, &used));
            }
        })?;

        // The model speaks plain HTTP, so the variable for that scheme must say what the provider's does.
        let url = format!("{}://{address}", self.scheme);
        for name in ["http_proxy", "HTTP_PROXY"] {
            env.remove(name);
        }
        let names = match self.variable.eq_ignore_ascii_case("all_proxy") {
            true => [self.variable.as_str(); 2],
            false => ["http_proxy", "HTTP_PROXY"],
        };
        env.extend(names.map(|name| (name, &url)));
        for (name, _) in endpoint::variables() {
            let direct = env.get(name).unwrap_or_default();
            env.set(name, through_the_proxy(direct));
        }
        Ok(StandIn { proxy: self, is_used })
    }
}

impl StandIn<'_> {
    pub fn was_used(&self) -> bool {
        self.is_used.load(Ordering::Relaxed)
    }
}

/// Returns an address of the model for which a client uses its proxy.
pub fn through_the_proxy(url: &str) -> String {
    url.replacen("127.0.0.1", MODEL_HOST, 1)
}

/// Serves one CONNECT of RFC 1928, with no authentication. It reaches only the sandbox's own loopback.
fn serve(mut client: TcpStream, is_used: &AtomicBool) -> io::Result<()> {
    let [5, methods] = read(&client, 2)?[..] else { return Ok(()) };
    read(&client, methods)?;
    client.write_all(&[5, 0])?;
    let is_local = match read(&client, 4)?[3] {
        1 => matches!(read(&client, 4)?[0], 0 | 127),
        3 => [MODEL_HOST.as_bytes(), b"localhost", b"127.0.0.1"].contains(&&*read(&client, read(&client, 1)?[0])?),
        _ => read(&client, 16).map(|_| false)?,
    };
    let port = read(&client, 2)?;
    let port = u16::from_be_bytes([port[0], port[1]]);
    let reply = |status| [5, status, 0, 1, 0, 0, 0, 0, 0, 0];
    is_used.store(true, Ordering::Relaxed);
    let Some(Ok(upstream)) = is_local.then(|| TcpStream::connect((Ipv4Addr::LOCALHOST, port))) else {
        const NETWORK_UNREACHABLE: u8 = 3;
        return client.write_all(&reply(NETWORK_UNREACHABLE));
    };
    client.write_all(&reply(0))?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || relay(&client, &upstream))?;
        relay(&upstream, &client)
    })
}

fn read(mut stream: &TcpStream, length: u8) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length.into()];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

fn relay(mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
    let copied = io::copy(&mut from, &mut to);
    to.shutdown(Shutdown::Write).and(copied.map(drop))
}
