//! A server starts and lists its tools, and lacks the browser or the program that each call needs.
//!
//! No tool may be called to find that out, so this knows the common servers by their names.

mod browser;
mod playwright;
mod programs;
mod puppeteer;
mod running;

use running::RunningServer;

use super::{handshake::Handshake, is_needed};
use crate::{
    Result,
    agent::{Adjustment, Agent, Server},
    change::Fix,
    check::{Context, Finding, Probe},
};

/// What a server's calls would lack.
struct Lack {
    /// Completes "Its calls would fail: …".
    cause: String,
    /// False for a guess from the server's name.
    is_certain: bool,
    cure: Cure,
}

enum Cure {
    Advice(String),
    /// A PATH for the server.
    Path(String),
}

impl Lack {
    fn new(cause: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { cause: cause.into(), is_certain: true, cure: Cure::Advice(advice.into()) }
    }
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let started = cx.servers().filter(|(_, server)| server.is_stdio());
    Ok(started.map(|(agent, server)| super::handshake_probe(cx, agent, server, judge)).collect())
}

fn judge(cx: &Context, agent: &dyn Agent, server: &Server, handshake: &Handshake) -> Finding {
    let running = RunningServer::new(server, &handshake.processes);
    if running.is_elsewhere() {
        return Finding::skip("It runs in a container or on another host, which has helpers of its own.");
    }
    let browser = playwright::browser(&running).or_else(|| puppeteer::browser(&running));
    let lack = browser.and_then(|browser| browser.lack(cx, &running)).or_else(|| programs::lack(cx, server, &running));
    let Some(Lack { cause, is_certain, cure }) = lack else {
        return Finding::pass("It lacks no helper that it is known to need.");
    };
    let fix = match cure {
        Cure::Advice(advice) => Fix::advice(advice),
        Cure::Path(path) => agent.adjust(&server.name, Adjustment::Set { variable: "PATH", value: &path }),
    };
    let message = format!("It starts, but its calls {} fail: {cause}", if is_certain { "would" } else { "may" });
    Finding::fail_if(is_certain && is_needed(cx, server), message).fix(fix)
}
