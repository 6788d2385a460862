//! MCP servers, as each agent would run them.

mod approval;
mod env;
mod fetch;
mod handshake;
mod obstacle;
mod starts;
mod stdout;
mod tool_timeout;
mod tools;

use handshake::Handshake;
pub use handshake::MOST_SERVERS;

use super::{Check, CheckId, Context, Finding, Probe};
use crate::agent::{Agent, Server};

pub const CHECKS: &[Check] = &[
    Check::new(CheckId::MCP_STARTS, starts::probes),
    Check::new(CheckId::MCP_ENV, env::probes),
    Check::new(CheckId::MCP_TOOL_TIMEOUT, tool_timeout::probes),
    Check::new(CheckId::MCP_APPROVAL, approval::probes),
    Check::new(CheckId::MCP_STDOUT, stdout::probes),
    Check::new(CheckId::MCP_TOOLS, tools::probes),
];

/// A probe that judges what a server said. That it said nothing is for `mcp.starts` to report.
fn once_greeted(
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
