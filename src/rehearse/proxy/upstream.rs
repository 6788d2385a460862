//! The real server behind a proxy, and whether the sandbox is what keeps it from starting.

use std::{
    fmt::Display,
    io::{self, PipeWriter, Write},
    path::Path,
    process::Command,
    sync::{Arc, mpsc::SyncSender},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::lines::{Incoming, forward};
use crate::{
    agent::driver::DUMMY_KEY,
    host::{
        Env,
        command::{Child, ChildSetup, Exit},
        process::kill_tree,
        relay::Relay,
        sandbox::PrivateNetwork,
        stdio::Stream,
    },
    rehearse::mailbox::UpstreamFailure,
    text,
};

/// How long a server may go on starting after it has reached for the network in vain. npm retries for over a minute.
const NETWORK_GRACE: Duration = Duration::from_millis(500);

pub(super) struct Upstream {
    child: Child,
    stdin: PipeWriter,
    /// Copies its standard error to ours.
    relay: Relay,
    /// The end of its standard error.
    stderr: Arc<Mutex<Vec<u8>>>,
    /// `None` where it cannot have one, and its attempts cannot be told from the agent's.
    network: Option<PrivateNetwork>,
    reached_out: Option<Instant>,
}

impl Upstream {
    /// This process must still have one thread.
    pub fn start(
        program: &str,
        arguments: &[String],
        env: &Env,
        events: SyncSender<Incoming>,
    ) -> Result<Self, UpstreamFailure> {
        let network = PrivateNetwork::enter();
        let mut command = Command::new(program);
        let unrelayed = |error: &dyn Display| UpstreamFailure::Failed(format!("cannot be relayed: {error}."));
        let (its_stdin, stdin) = io::pipe().map_err(|error| unrelayed(&error))?;
        let (stdout, its_stdout) = io::pipe().map_err(|error| unrelayed(&error))?;
        command.args(arguments).stdin(its_stdin).stdout(its_stdout);
        let stderr = Arc::new(Mutex::default());
        let kept = Arc::clone(&stderr);
        let tap = move |bytes: &[u8]| text::push_tail(&mut kept.lock(), bytes);
        let relay = Relay::connect(&mut command, &[Stream::Stderr], tap).map_err(|error| unrelayed(&error))?;
        let child = Child::spawn(command, ChildSetup::default()).map_err(|cause| {
            UpstreamFailure::Failed(match env.which(program, Path::new(".")) {
                None if !program.contains('/') => format!("cannot start: `{program}` is not on the PATH that it gets."),
                _ => format!("cannot start: {program}: {cause}."),
            })
        })?;
        if let Err(error) = forward(stdout, Incoming::FromServer, events) {
            kill_tree(child.pid());
            return Err(unrelayed(&error));
        }
        Ok(Self { child, stdin, relay, stderr, network, reached_out: None })
    }

    /// A failed write is ignored: if the server has gone, the end of its output shows that.
    pub fn send(&mut self, line: &[u8]) {
        let _ = self.stdin.write_all(line);
    }

    pub fn awaits_network(&mut self) -> bool {
        if self.reached_out.is_none() && self.network.as_ref().is_some_and(PrivateNetwork::was_missed) {
            self.reached_out = Some(Instant::now());
        }
        self.reached_out.is_some_and(|since| since.elapsed() >= NETWORK_GRACE)
    }

    /// Ends it, and says what went wrong.
    pub fn end(mut self, was_ready: bool, env: &Env) -> UpstreamFailure {
        // Its output closes just before it exits.
        self.child.set_timeout(Duration::from_millis(30));
        let exit = match self.child.wait() {
            Exit::TimedOut(_) => {
                kill_tree(self.child.pid());
                "closed its output".into()
            }
            exit => exit.to_string(),
        };
        self.relay.flush(Duration::from_millis(30));
        let stderr = text::error_excerpt(&self.stderr.lock(), 6);
        let missed_network = match &self.network {
            Some(network) => network.was_missed(),
            None => {
                ["EAI_AGAIN", "ECONNREFUSED", "name resolution", "unreachable"].iter().any(|sign| stderr.contains(sign))
            }
        };
        if missed_network && !was_ready {
            UpstreamFailure::Sandboxed("it needs the network".into())
        } else if stderr.contains(".sock") {
            UpstreamFailure::Sandboxed("it needs a service's socket".into())
        } else if let Some((name, _)) = env.iter().find(|(name, value)| *value == DUMMY_KEY && stderr.contains(name)) {
            UpstreamFailure::Sandboxed(format!("it needs the real {name}"))
        } else {
            UpstreamFailure::Failed(format!("{exit}.\n{stderr}").trim_end().into())
        }
    }
}
