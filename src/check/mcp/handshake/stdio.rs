//! A server that is a child process, with one message on each line.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::{
    protocol::{Handshake, HandshakeError, McpChannel, StrayOutput, parse_message, perform},
    start::ServerCommand,
};
use crate::{
    agent::Dialect,
    host::{
        Command,
        command::{Child, Exit, OUTPUT_LIMIT, Received},
        process,
    },
    text,
};

pub fn handshake(start: &ServerCommand, dialect: Dialect, wait: Duration) -> Result<Handshake, HandshakeError> {
    let ServerCommand { command, args, dir, env, .. } = start;
    let child = Command::new(command, env).args(args).dir(dir).timeout(wait).start();
    let child = child.map_err(|error| HandshakeError::Failed(error.message))?;
    let started = Instant::now();
    let mut channel = StdioChannel { child, wait, deadline: started + wait, noise: None };
    let handshake = perform(&mut channel, dialect, started)?;
    let queued = process::time_queued(channel.child.pid());
    let processes = process::invocations(channel.child.pid());
    Ok(Handshake { queued, processes, noise: channel.close(), ..handshake })
}

struct StdioChannel {
    child: Child,
    wait: Duration,
    deadline: Instant,
    /// The first stray line, or the first that came between two replies.
    noise: Option<StrayOutput>,
}

impl McpChannel for StdioChannel {
    fn send(&mut self, message: &Value, _: &'static str) -> Result<(), HandshakeError> {
        self.child.send(format!("{message}\n").as_bytes());
        Ok(())
    }

    fn shorten_wait(&mut self, wait: Duration) {
        self.deadline = self.deadline.min(Instant::now() + wait);
        self.child.set_timeout(self.deadline.saturating_duration_since(Instant::now()));
    }

    fn receive(&mut self, method: &'static str) -> Result<Value, HandshakeError> {
        let mut prefixed = false;
        let what = loop {
            match self.child.receive() {
                Received::Line(line) => match self.read(&line, method != "initialize") {
                    Some(message) => {
                        self.child.set_timeout(self.deadline.saturating_duration_since(Instant::now()));
                        return Ok(message);
                    }
                    // It may be only a log of the reply, and then the reply is right behind.
                    None if !prefixed && has_prefixed_reply(&line) => {
                        prefixed = true;
                        self.child.set_timeout(Duration::from_secs(1));
                    }
                    None => {}
                },
                Received::Ended(Exit::TimedOut(_)) if prefixed => {
                    break "wrote other text on the line of its reply".into();
                }
                Received::Flooded => break format!("wrote over {} MiB before it answered", OUTPUT_LIMIT >> 20),
                Received::Ended(Exit::TimedOut(_)) => {
                    return Err(HandshakeError::TimedOut(method, self.wait, self.stderr_tail()));
                }
                Received::Ended(exit) => break format!("{exit} before it answered `{method}`"),
            }
        };
        Err(HandshakeError::Failed(format!("it {what}.\n{}", self.stderr_tail())))
    }
}

/// Whether a line is a banner or a prompt with no line end, followed by a reply.
fn has_prefixed_reply(line: &[u8]) -> bool {
    let reply = memchr::memchr(b'{', line).and_then(|start| parse_message(&line[start..]));
    reply.is_some_and(|reply| reply.get("result").is_some())
}

impl StdioChannel {
    /// A line is `late` if it comes between two replies.
    fn read(&mut self, line: &[u8], late: bool) -> Option<Value> {
        let message = parse_message(line);
        let is_news = self.noise.as_ref().is_none_or(|first| late && !first.late);
        if message.is_none() && is_news && !line.trim_ascii().is_empty() {
            self.noise = Some(StrayOutput { line: text::excerpt(line, 1), late });
        }
        message
    }

    fn stderr_tail(&self) -> String {
        let said = text::excerpt(self.child.stderr(), 6);
        match &self.noise {
            Some(noise) if said.is_empty() => noise.line.clone(),
            _ => said,
        }
    }

    /// Ends it as the protocol says, so that it can clear up: by closing its input, and then by SIGTERM.
    fn close(mut self) -> Option<StrayOutput> {
        self.child.close_input();
        for _ in 0..2 {
            self.child.set_timeout(Duration::from_millis(100));
            while let Received::Line(line) = self.child.receive() {
                self.read(&line, false);
            }
            self.child.terminate();
        }
        self.noise
    }
}
