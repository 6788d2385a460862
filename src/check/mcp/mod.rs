//! MCP servers, as each agent would run them.

pub mod approval;
pub mod env;
mod handshake;
pub mod helpers;
mod runner;
mod start_failure;
pub mod starts;
pub mod stdout;
pub mod tool_timeout;
pub mod tools;

use handshake::Handshake;
pub use handshake::{MAX_SERVERS, VERSION_KEY};

use super::{Context, Finding, Probe};
use crate::agent::{Agent, Server};

/// Whether the profile names the server or its agent. If not, what only costs the run that server's tools for a while,
/// or some of them, is a warning.
pub fn is_needed(cx: &Context, server: &Server) -> bool {
    cx.relies_on(server.agent) || cx.profile.mcp.contains_key(&server.name)
}

/// A probe that judges a server's handshake. A failed handshake is for `mcp.starts` to report.
fn handshake_probe(
    cx: &'static Context,
    agent: &'static dyn Agent,
    server: &'static Server,
    judge: fn(&Context, &dyn Agent, &Server, &Handshake) -> Finding,
) -> Probe {
    let observe = move || {
        Ok(match &handshake::of(cx, server)?.result {
            Ok(handshake) => judge(cx, agent, server, handshake),
            Err(_) => Finding::skip("There was no handshake to judge."),
        })
    };
    Probe::new(server.subject(), observe).of_server(cx, server)
}
