//! A server writes a banner or a log line where only JSON-RPC belongs.

use super::handshake::Handshake;
use crate::{
    Result,
    agent::{Agent, Server},
    check::{Context, Finding, Probe},
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let started = cx.servers().filter(|(_, server)| server.is_stdio());
    Ok(started.map(|(agent, server)| super::handshake_probe(cx, agent, server, judge)).collect())
}

fn judge(cx: &Context, agent: &dyn Agent, _: &Server, handshake: &Handshake) -> Finding {
    let Some(noise) = &handshake.noise else { return Finding::pass("It writes nothing but messages.") };
    let name = agent.name();
    let is_tolerated = (name.spec().tolerates_noise)(cx.install(name), noise.late);
    let effect =
        if is_tolerated { "passes over it, but such output can break into a reply" } else { "drops the server for it" };
    let message = format!("Its standard output has a line that is not JSON-RPC. {name} {effect}.\n{}", noise.line);
    Finding::fail_if(!is_tolerated, message)
        .advice("send that output to standard error, in the server or in the shell files that its wrapper reads")
}
