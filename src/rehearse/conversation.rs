//! One program, talking to the scripted model until it ends or its time is up.

use std::{
    collections::BTreeSet,
    sync::mpsc::{self, Receiver},
    time::Duration,
};

use serde_json::Value;

use super::example;
use crate::{
    Result,
    api::{
        ModelReply, ModelRequest,
        server::{self, ModelServer, PendingRequest},
    },
    error::Doing,
    host::{
        Command,
        command::{Child, Ending},
        process::{self, Process},
    },
    text::{self, human},
};

/// How many times the model may say that the work is done.
const MOST_IDLE_REQUESTS: usize = 50;

/// How much of the end of each output stream is read for the cause of a failure.
const KEPT_OUTPUT: usize = 256 << 10;

enum Event {
    Asked(Box<PendingRequest>),
    Ended(Ended),
}

pub struct Conversation {
    _listeners: Vec<ModelServer>,
    events: Receiver<Event>,
    pid: i32,
    /// Those that have been answered.
    pub requests: Vec<ModelRequest>,
    dismissed: usize,
    ended: Option<Ended>,
}

pub struct Ended {
    pub how: How,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

#[derive(PartialEq)]
pub enum How {
    Itself(Ending),
    /// With the names of the processes that were left.
    Hung(Duration, BTreeSet<String>),
    Looped,
}

/// Completes a sentence whose subject is the program.
impl std::fmt::Display for How {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Itself(ending) => ending.fmt(f),
            Self::Hung(limit, left) if left.is_empty() => write!(f, "was stopped after {}", human(*limit)),
            Self::Hung(limit, left) => {
                write!(f, "was stopped after {}, with {} below it", human(*limit), text::list(left))
            }
            Self::Looped => write!(f, "was stopped after {MOST_IDLE_REQUESTS} requests with nothing to do"),
        }
    }
}

impl Ended {
    /// Waits until `child` exits, or kills it at its deadline.
    fn of(mut child: Child) -> Self {
        let how = match child.wait() {
            Ending::TimedOut(timeout) => {
                let left = process::descendants(child.pid()).into_iter().filter_map(Process::find);
                let left = left.map(|process| text::printable(&process.name)).filter(|name| name != "preflight");
                How::Hung(timeout, left.take(8).collect())
            }
            ending => How::Itself(ending),
        };
        let output = child.finish();
        Self { how, stdout: tail(&output.stdout), stderr: tail(&output.stderr) }
    }

    /// The end of its standard error and of its output. Of a stream of events, only a closing error is worth quoting.
    pub fn last_words(&self) -> String {
        let last = self.stdout.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        let output = match serde_json::from_slice(last) {
            Ok(event @ Value::Object(_)) => {
                let result = Some(&event["result"]).filter(|_| event["is_error"] == true);
                let errors = ["/error/message", "/error/data/message", "/errors/0"].map(|place| event.pointer(place));
                let error = errors.into_iter().chain([result]).find_map(|error| error?.as_str());
                text::excerpt(error.unwrap_or_default().as_bytes(), 3)
            }
            _ => text::excerpt(&self.stdout, 3),
        };
        format!("{}\n{output}", text::excerpt(&self.stderr, 5)).trim().into()
    }
}

impl Conversation {
    pub fn start(command: Command, ports: &[u16], timeout: Duration) -> Result<Self> {
        let (sender, events) = mpsc::channel();
        let listen = |&port: &u16| {
            let sender = sender.clone();
            let parse = |body: &str| serde_json::from_str(&text::json::without_lone_surrogates(body));
            ModelServer::start(server::bind(port)?, parse, move |turn| drop(sender.send(Event::Asked(turn.into()))))
        };
        let _listeners =
            ports.iter().map(listen).collect::<std::io::Result<_>>().doing(|| "cannot start the scripted model")?;
        let child = command.enclosed().timeout(timeout).start()?;
        let pid = child.pid();
        super::in_background(move || drop(sender.send(Event::Ended(Ended::of(child)))))?;
        Ok(Self { _listeners, events, pid, requests: Vec::new(), dismissed: 0, ended: None })
    }

    /// The next request that offers tools, or `None` once the program has ended. Those for a title, a route or a
    /// summary are answered on the way.
    pub fn next(&mut self) -> Option<PendingRequest> {
        let mut looped = false;
        while self.ended.is_none() {
            // The child's own deadline ends this wait.
            match self.events.recv().ok()? {
                Event::Ended(ended) if looped => self.ended = Some(Ended { how: How::Looped, ..ended }),
                Event::Ended(ended) => self.ended = Some(ended),
                Event::Asked(_) if self.dismissed >= MOST_IDLE_REQUESTS => {
                    looped = true;
                    process::kill_tree(self.pid);
                }
                Event::Asked(turn) if turn.request.tools.is_empty() => self.dismiss(*turn),
                Event::Asked(turn) => return Some(*turn),
            }
        }
        None
    }

    pub fn ended(&self) -> Option<&Ended> {
        self.ended.as_ref()
    }

    pub fn answer(&mut self, turn: PendingRequest, reply: ModelReply) {
        let request = turn.answer(reply);
        self.requests.push(ModelRequest { results: Vec::new(), ..request });
    }

    /// Says that the work is done, in the form that was asked for.
    pub fn dismiss(&mut self, turn: PendingRequest) {
        self.dismissed += 1;
        let text = turn.request.reply_schema.as_ref().map(|schema| example::of(schema).to_string());
        self.answer(turn, ModelReply::Text(text.unwrap_or("Done.".into())));
    }

    /// Dismisses every request until the program ends.
    pub fn finish(mut self) -> (Vec<ModelRequest>, Ended) {
        loop {
            if let Some(turn) = self.next() {
                self.dismiss(turn);
            } else if let Some(ended) = self.ended.take() {
                return (self.requests, ended);
            }
        }
    }
}

/// Whole lines only, since half a secret would not be recognised.
fn tail(output: &[u8]) -> Vec<u8> {
    let Some(cut) = output.len().checked_sub(KEPT_OUTPUT) else { return output.into() };
    memchr::memchr(b'\n', &output[cut..]).map_or_else(Vec::new, |end| output[cut + end + 1..].into())
}
