//! A real MCP handshake, with a server started or reached as its agent would. No tool is called.

mod protocol;
mod remote;
mod replies;
mod start;
mod stdio;
mod turns;

use std::time::Duration;

use parking_lot::RwLock;

pub use protocol::{Handshake, HandshakeError, UnaskedTools, VERSION_KEY};
use start::ServerCommand;
use turns::Turns;

use super::runner::PackageRunner;
use crate::{
    Result,
    agent::{Server, Transport},
    bail,
    check::{Cache, Context, settings},
};

pub const MAX_SERVERS: usize = 1000;
/// A server gets this long even where its agent gives it less, to tell a slow one from a dead one.
const MIN_WAIT: Duration = Duration::from_secs(5);

/// What came of trying a server.
pub struct HandshakeAttempt {
    pub result: Result<Handshake, HandshakeError>,
    /// It was started in an empty repository, in place of the workspace.
    pub in_scratch: bool,
}

/// Tries a server's handshake, once for all the checks.
pub fn of(cx: &Context, server: &'static Server) -> Result<&'static HandshakeAttempt> {
    static ATTEMPTS: Cache<Result<HandshakeAttempt>, String> = Cache::new();
    if cx.agent(server.agent).servers().len() > MAX_SERVERS {
        bail!("{} has more than the limit of {MAX_SERVERS} servers, so none was tried", server.agent);
    }
    let timeout = cx.profile.setting(&settings::mcp_starts::PATIENCE)?.0;
    let wait = server.start_timeout.value.max(MIN_WAIT).min(timeout);
    cx.try_cached(&ATTEMPTS, server.subject(), || attempt(cx, server, wait))
}

fn attempt(cx: &Context, server: &'static Server, wait: Duration) -> Result<HandshakeAttempt> {
    let skipped = |why: &str| Err(HandshakeError::Skipped(why.into()));
    let runner = if cx.options.offline { PackageRunner::of(server) } else { None };
    let result = match (&server.transport, runner) {
        _ if !server.trusted => {
            skipped("It is this folder's own, so it is tried only once run.workspace names the folder.")
        }
        (_, Some(PackageRunner { command, can_stay_offline: false, .. })) => {
            skipped(&format!("{command} may download it as it starts, and this is --offline."))
        }
        (Transport::Stdio { .. }, _) => return start(cx, server, wait),
        _ if cx.options.offline => skipped("It is reached over the network, and this is --offline."),
        (Transport::Http { url, .. }, _) if url.starts_with("ws") => skipped("Servers on a WebSocket are not tried."),
        (Transport::Http { url, headers, .. }, _) => {
            remote::handshake(cx.agent(server.agent), server, url, headers, wait)
        }
    };
    Ok(HandshakeAttempt { result, in_scratch: false })
}

fn start(cx: &Context, server: &'static Server, wait: Duration) -> Result<HandshakeAttempt> {
    static TURNS: Cache<Turns> = Cache::new();
    static COPIES: Cache<RwLock<()>, String> = Cache::new();
    let start = ServerCommand::of(cx, server)?;
    let dialect = cx.agent(server.agent).dialect(server);
    let turns = cx.cached(&TURNS, (), Turns::default);
    // A server that two agents share may hold a port or a lock beyond its turn. If it dies, each tries it again alone.
    let duplicates: Vec<_> = cx.servers().filter(|(_, other)| other.transport == server.transport).collect();
    let copies = cx.cached(&COPIES, duplicates.first().map_or(server, |(_, first)| first).subject(), RwLock::default);
    let alone = || {
        turns.take(server.agent, || {
            let _alone = copies.write();
            stdio::handshake(&start, dialect, wait)
        })
    };
    let first = turns.take(server.agent, || {
        let _together = copies.read();
        stdio::handshake(&start, dialect, wait)
    });
    let result = match first {
        Err(_) if cx.options.offline && has_runner(server, &start) => {
            Err(HandshakeError::Skipped("It does not start from its runner's cache, and this is --offline.".into()))
        }
        Err(_) if start.misses_files => Err(HandshakeError::Skipped(
            "It needs this folder's files, so it is tried with them only once run.workspace names the folder.".into(),
        )),
        Err(HandshakeError::Failed(_)) if duplicates.len() > 1 => alone(),
        // One timing that just misses may be another program's burst.
        Ok(first) if just_misses(server, &first) => match alone() {
            Ok(second) if second.took < first.took => Ok(second),
            _ => Ok(first),
        },
        first => first,
    };
    Ok(HandshakeAttempt { result, in_scratch: start.scratch.is_some() })
}

/// A runner that is not installed is a fault with or without the network.
fn has_runner(server: &Server, start: &ServerCommand) -> bool {
    PackageRunner::of(server).is_some_and(|runner| start.env.which(&runner.command, &start.dir).is_some())
}

fn just_misses(server: &Server, handshake: &Handshake) -> bool {
    let grace = server.grace.as_ref().map(|grace| grace.value);
    grace.is_some_and(|grace| (grace..grace * 3).contains(&handshake.took) && handshake.took < MIN_WAIT)
}
