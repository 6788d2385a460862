//! One program, talking to the scripted model until it ends or its time is up.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver},
    },
    time::Duration,
};

use super::{example, explain, output};
use crate::{
    Result,
    api::{
        ModelReply, ModelRequest,
        server::{self, ModelServer, PendingRequest},
    },
    check::{CheckId, Finding},
    error::ErrorContext,
    host::{
        Command,
        background::Background,
        command::{Child, Exit},
        process::{self, Process},
    },
    text::{
        self,
        errors::{self, Message, Severity},
        human,
    },
};

/// How many times the model may say that the work is done.
const MAX_IDLE_REQUESTS: usize = 50;

const QUOTED_LINES: usize = 5;

enum ProgramEvent {
    Asked(Box<PendingRequest>),
    Ended(ProgramEnd),
}

pub struct Conversation {
    _servers: Vec<ModelServer>,
    events: Receiver<ProgramEvent>,
    pid: i32,
    /// The requests that have been answered.
    pub requests: Vec<ModelRequest>,
    dismissed: usize,
    pub ended: Option<ProgramEnd>,
}

pub struct ProgramEnd {
    pub how: EndReason,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// What it printed on each stream after its last request.
    closing_output: [Vec<u8>; 2],
}

#[derive(PartialEq)]
pub enum EndReason {
    Exited(Exit),
    /// With the names of the processes that were left.
    Hung(Duration, BTreeSet<String>),
    Looped,
}

/// Completes a sentence whose subject is the program.
impl std::fmt::Display for EndReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exited(exit) => exit.fmt(f),
            Self::Hung(limit, left) if left.is_empty() => write!(f, "was stopped after {}", human(*limit)),
            Self::Hung(limit, left) => {
                write!(f, "was stopped after {}, with {} below it", human(*limit), text::list(left))
            }
            Self::Looped => write!(f, "was stopped after {MAX_IDLE_REQUESTS} requests with nothing to do"),
        }
    }
}

impl ProgramEnd {
    /// Waits until `child` exits, or kills it at its deadline. `has_asked` is set at each of its requests.
    fn of(mut child: Child, has_asked: &AtomicBool) -> Self {
        let (mut at_last_request, mut at_last_read) = ([0; 2], [0; 2]);
        let exit = child.wait_with(|lengths| {
            if has_asked.swap(false, Ordering::Relaxed) {
                at_last_request = at_last_read;
            }
            at_last_read = lengths;
        });
        let how = match exit {
            Exit::TimedOut(timeout) => {
                let left = process::descendants(child.pid()).into_iter().filter_map(Process::find);
                let left = left.map(|process| text::printable(&process.name)).filter(|name| name != "preflight");
                EndReason::Hung(timeout, left.take(8).collect())
            }
            exit => EndReason::Exited(exit),
        };
        let printed = child.finish();
        let from = |stream: &[u8], start: usize| output::bounded(stream.get(start..).unwrap_or(stream));
        let closing_output = [from(&printed.stdout, at_last_request[0]), from(&printed.stderr, at_last_request[1])];
        Self { how, stdout: from(&printed.stdout, 0), stderr: from(&printed.stderr, 0), closing_output }
    }

    /// Passes if it exited 0, and otherwise fails with `message` and its error.
    pub fn judge(&self, message: &str) -> Finding {
        let failure = Finding::fail(message).append(&self.quote());
        match self.how {
            EndReason::Exited(Exit::Exited(0)) => Finding::pass("It exited with status 0."),
            EndReason::Exited(_) => failure,
            EndReason::Hung(..) => failure.cause(CheckId::RUN_STALL),
            EndReason::Looped => failure.cause(CheckId::RUN_LOOP),
        }
    }

    /// Returns what it printed. Standard error comes last, since a later message is preferred.
    pub fn messages(&self) -> Vec<Message> {
        [errors::messages(&self.stdout), errors::messages(&self.stderr)].concat()
    }

    pub fn has_printed(&self, at_least: Severity) -> bool {
        self.messages().iter().any(|message| message.severity >= at_least)
    }

    /// Whether it printed an exception, and then neither called the model nor had much more to say.
    pub fn ends_in_crash(&self) -> bool {
        self.closing_output.iter().any(|stream| errors::ends_in_crash(&errors::messages(stream)))
    }

    /// Returns the lines of its output that name its error.
    pub fn quote(&self) -> String {
        let messages = self.messages();
        errors::quote(&messages, explain::in_output(&messages).map(|(index, _)| index), QUOTED_LINES)
    }
}

impl Conversation {
    pub fn start(command: Command, ports: &[u16], timeout: Duration) -> Result<Self> {
        let (sender, events) = mpsc::channel();
        let has_asked = Arc::new(AtomicBool::new(false));
        let listen = |&port: &u16| {
            let (sender, has_asked) = (sender.clone(), Arc::clone(&has_asked));
            let parse = |body: &str| serde_json::from_str(&text::json::without_lone_surrogates(body));
            ModelServer::start(server::bind(port)?, parse, move |pending| {
                has_asked.store(true, Ordering::Relaxed);
                drop(sender.send(ProgramEvent::Asked(pending.into())))
            })
        };
        let _servers =
            ports.iter().map(listen).collect::<std::io::Result<_>>().context(|| "cannot start the scripted model")?;
        let child = command.in_sandbox().timeout(timeout).start()?;
        let pid = child.pid();
        Background::spawn(move || drop(sender.send(ProgramEvent::Ended(ProgramEnd::of(child, &has_asked)))))?;
        Ok(Self { _servers, events, pid, requests: Vec::new(), dismissed: 0, ended: None })
    }

    /// Returns the next request that offers tools, or `None` once the program has ended. Those for a title, a route or a
    /// summary are answered on the way.
    pub fn next(&mut self) -> Option<PendingRequest> {
        loop {
            match self.next_request()? {
                pending if pending.request.tools.is_empty() => self.dismiss(pending),
                pending => return Some(pending),
            }
        }
    }

    /// Returns the next request of any kind, or `None` once the program has ended.
    pub fn next_request(&mut self) -> Option<PendingRequest> {
        let mut looped = false;
        while self.ended.is_none() {
            // The child's own deadline ends this wait.
            match self.events.recv().ok()? {
                ProgramEvent::Ended(ended) if looped => {
                    self.ended = Some(ProgramEnd { how: EndReason::Looped, ..ended })
                }
                ProgramEvent::Ended(ended) => self.ended = Some(ended),
                ProgramEvent::Asked(_) if self.dismissed >= MAX_IDLE_REQUESTS => {
                    looped = true;
                    process::kill_tree(self.pid);
                }
                ProgramEvent::Asked(pending) => return Some(*pending),
            }
        }
        None
    }

    pub fn answer(&mut self, pending: PendingRequest, reply: ModelReply) {
        self.record(pending.answer(reply));
    }

    /// Keeps an answered request, without its history.
    pub fn record(&mut self, request: ModelRequest) {
        self.requests.push(ModelRequest {
            results: Vec::new(),
            texts: Vec::new(),
            body: Default::default(),
            ..request
        });
    }

    /// Says that the work is done, in the form that was asked for.
    pub fn dismiss(&mut self, pending: PendingRequest) {
        let text = pending.request.reply_schema.as_ref().map(|schema| example::of(schema).to_string());
        let text = text.unwrap_or_else(|| pending.request.approval().unwrap_or("Done.").into());
        self.dismiss_with(pending, ModelReply::Text(text));
    }

    /// Sends a `reply` that should end the task.
    pub fn dismiss_with(&mut self, pending: PendingRequest, reply: ModelReply) {
        self.dismissed += 1;
        self.answer(pending, reply);
    }

    /// Dismisses every request until the program ends.
    pub fn finish(mut self) -> (Vec<ModelRequest>, ProgramEnd) {
        loop {
            if let Some(pending) = self.next() {
                self.dismiss(pending);
            } else if let Some(ended) = self.ended.take() {
                return (self.requests, ended);
            }
        }
    }
}
