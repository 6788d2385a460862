//! The real server behind a probe, and whether the sandbox is what keeps it from starting.

use std::{
    io::{self, Read, Write},
    path::Path,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, PoisonError, mpsc::SyncSender},
    time::{Duration, Instant},
};

use super::{Event, Trouble, forward};
use crate::{
    agent::driver::DUMMY_KEY,
    host::{Env, command::Ending, process::kill_tree, sandbox::PrivateNetwork},
    text,
};

/// How long a server may go on starting after it has reached for the network in vain. npm retries for over a minute.
const PATIENCE: Duration = Duration::from_millis(500);
const KEPT_OF_STDERR: usize = 16 << 10;

pub(super) struct Upstream {
    child: Child,
    stderr: Arc<Mutex<Vec<u8>>>,
    /// `None` where it cannot have one, and its attempts cannot be told from the agent's.
    network: Option<PrivateNetwork>,
    reached_out: Option<Instant>,
}

impl Upstream {
    /// This process must still have one thread.
    pub fn start(program: &str, arguments: &[String], env: &Env, events: SyncSender<Event>) -> Result<Self, Trouble> {
        let network = PrivateNetwork::enter();
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|cause| {
            Trouble::Failed(match env.which(program, Path::new(".")) {
                None if !program.contains('/') => format!("cannot start: `{program}` is not on the PATH that it gets."),
                _ => format!("cannot start: {program}: {cause}."),
            })
        })?;
        let stderr = Arc::default();
        if let (Some(output), Some(errors)) = (child.stdout.take(), child.stderr.take()) {
            let kept = Arc::clone(&stderr);
            let relayed = forward(output, Event::FromServer, events)
                .and_then(|()| crate::rehearse::in_background(move || pass_on(errors, &kept)));
            if let Err(error) = relayed {
                kill_tree(child.id() as i32);
                return Err(Trouble::Failed(format!("cannot be relayed: {error}.")));
            }
        }
        Ok(Self { child, stderr, network, reached_out: None })
    }

    /// If it has gone, the end of its output tells.
    pub fn send(&mut self, line: &[u8]) {
        let _ = self.child.stdin.as_mut().map(|input| input.write_all(line));
    }

    pub fn awaits_network(&mut self) -> bool {
        if self.reached_out.is_none() && self.network.as_ref().is_some_and(PrivateNetwork::was_missed) {
            self.reached_out = Some(Instant::now());
        }
        self.reached_out.is_some_and(|since| since.elapsed() >= PATIENCE)
    }

    /// Ends it, and says what went wrong.
    pub fn end(mut self, was_ready: bool, env: &Env) -> Trouble {
        // Its output closes just before it exits, and its last words may still be on their way.
        std::thread::sleep(Duration::from_millis(30));
        let ending = self.child.try_wait().ok().flatten().map(Ending::from);
        if ending.is_none() {
            kill_tree(self.child.id() as i32);
        }
        let words = text::excerpt(&self.stderr.lock().unwrap_or_else(PoisonError::into_inner), 6);
        let missed_network = match &self.network {
            Some(network) => network.was_missed(),
            None => ["EAI_AGAIN", "ECONNREFUSED", "name resolution", "unreachable"].iter().any(|w| words.contains(w)),
        };
        if missed_network && !was_ready {
            Trouble::Enclosed("it needs the network".into())
        } else if words.contains(".sock") {
            Trouble::Enclosed("it needs a service's socket".into())
        } else if let Some((name, _)) = env.iter().find(|(name, value)| *value == DUMMY_KEY && words.contains(name)) {
            Trouble::Enclosed(format!("it needs the real {name}"))
        } else {
            let ending = ending.map_or("closed its output".into(), |ending| ending.to_string());
            Trouble::Failed(format!("{ending}.\n{words}").trim_end().into())
        }
    }
}

/// Copies its standard error to ours, and keeps the end.
fn pass_on(mut errors: impl Read, kept: &Mutex<Vec<u8>>) {
    let mut chunk = [0; 4096];
    while let Ok(read @ 1..) = errors.read(&mut chunk) {
        let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
        kept.extend(&chunk[..read]);
        let excess = kept.len().saturating_sub(KEPT_OF_STDERR);
        kept.drain(..excess);
        drop(kept);
        let _ = io::stderr().write_all(&chunk[..read]);
    }
}
