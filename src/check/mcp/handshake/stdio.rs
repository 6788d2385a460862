//! A server that is a child process, with one message on each line.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Channel, Handshake, Noise, Start, Trouble, converse, message_in};
use crate::{
    host::{
        Command,
        command::{Child, Ending, OUTPUT_LIMIT, Reply},
        process,
    },
    text,
};

pub fn greet(start: &Start, wait: Duration) -> Result<Handshake, Trouble> {
    let Start { command, args, folder, env, .. } = start;
    let child = Command::new(command, env).args(args).folder(folder).timeout(wait).start();
    let child = child.map_err(|error| Trouble::Broken(error.message))?;
    let started = Instant::now();
    let mut pipes = Pipes { child, wait, deadline: started + wait, noise: None, talking: false };
    let handshake = converse(&mut pipes, started)?;
    let queued = process::time_queued(pipes.child.pid());
    Ok(Handshake { queued, noise: pipes.close(), ..handshake })
}

struct Pipes {
    child: Child,
    wait: Duration,
    deadline: Instant,
    /// The first, unless a late one follows.
    noise: Option<Noise>,
    talking: bool,
}

impl Channel for Pipes {
    fn send(&mut self, message: &Value, _: &'static str) -> Result<(), Trouble> {
        self.child.send(format!("{message}\n").as_bytes());
        Ok(())
    }

    fn receive(&mut self, method: &'static str) -> Result<Value, Trouble> {
        let mut glued = false;
        let what = loop {
            match self.child.reply() {
                Reply::Line(line) => match self.read(&line) {
                    Some(message) => {
                        self.child.allow(self.deadline.saturating_duration_since(Instant::now()));
                        return Ok(message);
                    }
                    // It may be only a log of the reply, and then the reply is right behind.
                    None if !glued && is_glued(&line) => {
                        glued = true;
                        self.child.allow(Duration::from_secs(1));
                    }
                    None => {}
                },
                Reply::Ended(Ending::TimedOut(_)) if glued => break "wrote other text on the line of its reply".into(),
                Reply::Flooded => break format!("wrote over {} MiB before it answered", OUTPUT_LIMIT >> 20),
                Reply::Ended(Ending::TimedOut(_)) => return Err(Trouble::Silent(method, self.wait, self.last_words())),
                Reply::Ended(ending) => break format!("{ending} before it answered `{method}`"),
            }
        };
        Err(Trouble::Broken(format!("it {what}.\n{}", self.last_words()).trim_end().into()))
    }

    fn agreed(&mut self, _: &Value) {
        self.talking = true;
    }
}

/// A banner or a prompt with no line end, and then a reply.
fn is_glued(line: &[u8]) -> bool {
    let reply = memchr::memchr(b'{', line).and_then(|start| message_in(&line[start..]));
    reply.is_some_and(|reply| reply.get("result").is_some())
}

impl Pipes {
    fn read(&mut self, line: &[u8]) -> Option<Value> {
        let message = message_in(line);
        let is_news = self.noise.as_ref().is_none_or(|first| self.talking && !first.late);
        if message.is_none() && is_news && !line.trim_ascii().is_empty() {
            self.noise = Some(Noise { line: text::excerpt(line, 1), late: self.talking });
        }
        message
    }

    fn last_words(&self) -> String {
        let said = Some(text::excerpt(self.child.stderr(), 6)).filter(|said| !said.is_empty());
        said.or_else(|| Some(self.noise.clone()?.line)).unwrap_or_default()
    }

    /// Ends it as the protocol says, so that it can clear up: by closing its input, and then by SIGTERM.
    fn close(mut self) -> Option<Noise> {
        self.talking = false;
        self.child.close_input();
        for _ in 0..2 {
            self.child.allow(Duration::from_millis(100));
            while let Reply::Line(line) = self.child.reply() {
                self.read(&line);
            }
            self.child.terminate();
        }
        self.noise
    }
}
