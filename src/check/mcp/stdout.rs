//! A server writes a banner or a log line where only JSON-RPC belongs.

use super::handshake::Handshake;
use crate::{
    Result,
    agent::{Agent, Server},
    check::{Context, Finding, Probe},
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let started = cx.servers().filter(|(_, server)| server.is_stdio());
    Ok(started.map(|(agent, server)| super::once_greeted(cx, agent, server, judge)).collect())
}

fn judge(cx: &Context, agent: &dyn Agent, _: &Server, handshake: &Handshake) -> Finding {
    let Some(noise) = &handshake.noise else { return Finding::pass("It writes nothing but messages.") };
    let name = agent.name();
    let is_tolerated = (name.spec().tolerates_noise)(cx.install(name), noise.late);
    let effect = match is_tolerated {
        true => format!("{name} passes over it, but such output can break into a reply"),
        false => format!("{name} drops the server for it"),
    };
    Finding::fail_if(
        !is_tolerated,
        format!("Its standard output has a line that is not JSON-RPC. {effect}.\n{}", noise.line),
    )
    .advice("send that output to standard error, in the server or in the shell files that its wrapper reads")
}
