//! A proxy is dead, catches traffic that is meant for this machine, or is unknown to an agent's servers.

use url::{Host, Url};

use crate::{
    Result,
    agent::{Adjustment, Agent, Server, Transport},
    change::{Fix, shell},
    check::{
        Context, Finding, Probe,
        provider::{
            Caller,
            exchange::{self, Exchange},
        },
    },
    host::{
        Env,
        http::{HttpError, HttpErrorKind},
        metered::is_meter_proxy,
    },
    text,
};

const PROXIES: [&str; 6] = ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
const EXEMPTIONS: [&str; 2] = ["no_proxy", "NO_PROXY"];
const LOOPBACK: &str = "localhost,127.0.0.1,::1";

/// The meter of a run around this one does not count.
fn has_proxy(env: &Env) -> bool {
    PROXIES.iter().filter_map(|name| env.non_empty(name)).any(|address| !is_meter_proxy(address))
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    Ok(cx.as_user(|| {
        let mut probes = Vec::new();
        for caller in Caller::all(cx).filter(|caller| has_proxy(caller.env)) {
            let pass = Finding::pass("The proxy catches nothing that is meant for this machine.");
            probes.push(match judge_loopback(cx, caller) {
                Some(caught) => Probe::judged(caller.subject, caught),
                None => {
                    exchange::probe(cx, caller, judge_exchange).unwrap_or_else(|_| Probe::judged(caller.subject, pass))
                }
            });
        }
        for agent in cx.agents().filter(|agent| has_proxy(agent.env())) {
            for server in agent.servers().iter().filter(|server| server.is_stdio()) {
                probes.push(Probe::judged(server.subject(), judge_server(agent, server)).of_server(cx, server));
            }
        }
        probes
    }))
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

fn judge_loopback(cx: &Context, caller: Caller) -> Option<Finding> {
    let provider = caller.account.endpoint.as_ref().map(|endpoint| &endpoint.base.value);
    let servers = caller
        .agent
        .into_iter()
        .flat_map(|agent| cx.agent(agent).servers())
        .filter_map(|server| if let Transport::Http { url, .. } = &server.transport { Some(url) } else { None });
    let mut local = provider.into_iter().chain(servers).filter_map(|url| Url::parse(url).ok()).filter(is_loopback);
    let (url, proxy) =
        local.find_map(|url| caller.account.client.proxies.choose(&url, caller.env).map(|proxy| (url, proxy)))?;
    let message = format!(
        "Requests for {} would go to the proxy in ${}, which cannot reach this machine's loopback.",
        url.origin().ascii_serialization(),
        proxy.variable
    );
    let fix = match EXEMPTIONS.iter().find(|name| caller.env.get(name).is_some()) {
        Some(name) => Fix::advice(format!("add {LOOPBACK} to {name}, wherever that is set")),
        None => shell::give(&cx.launch.user, &EXEMPTIONS.map(|name| (name, LOOPBACK))),
    };
    // A proxy on this machine can reach its loopback.
    let is_here = Url::parse(&proxy.url).is_ok_and(|proxy| is_loopback(&proxy));
    Some(Finding::fail_if(!is_here, message).fix(fix))
}

fn judge_exchange(_: &Context, exchange: &Exchange) -> Finding {
    match &exchange.answer {
        Err(HttpError { cause: HttpErrorKind::Proxy, message }) => {
            Finding::fail(text::sentence(message)).advice("start the proxy, or correct the variable")
        }
        _ => Finding::pass("The proxy is not in the way of its provider."),
    }
}

fn judge_server(agent: &dyn Agent, server: &Server) -> Finding {
    if has_proxy(&server.env) {
        return Finding::pass("It is told of the proxy.");
    }
    let set = PROXIES.iter().chain(&EXEMPTIONS).filter(|name| agent.env().non_empty(name).is_some());
    Finding::warn(format!("{} does not pass the proxy variables on, so the server may reach nothing.", agent.name()))
        .fix(Fix::all(set.map(|name| agent.adjust(&server.name, Adjustment::Forward(name)))))
}
