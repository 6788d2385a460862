//! A server at an address: streamable HTTP, or the older transport with one stream of events for all replies.
//!
//! The configured headers may hold a key, so nothing is sent outside the configured origin.

use std::{
    io::{self, BufRead, Read},
    time::{Duration, Instant},
};

use serde_json::Value;
use url::Url;

use super::protocol::{Handshake, HandshakeError, McpChannel, VERSION_KEY, parse_message, perform};
use crate::{
    agent::{Agent, Dialect, Server, StrayEvents, Transport, ca_variables},
    host::{
        command::OUTPUT_LIMIT,
        http::{HttpError, HttpErrorKind, HttpRequest, HttpResponse},
    },
    text::{self, secret},
};

const EVENTS: &str = "text/event-stream";
const SESSION: &str = "mcp-session-id";

pub fn handshake(
    agent: &dyn Agent,
    server: &Server,
    url: &str,
    headers: &[(String, String)],
    wait: Duration,
) -> Result<Handshake, HandshakeError> {
    let request = HttpRequest::new(url, agent.env(), &ca_variables())
        .map_err(|failure| HandshakeError::Failed(failure.message))?;
    let request =
        request.header("accept", "application/json, text/event-stream").header("content-type", "application/json");
    let request = headers.iter().fold(request, |request, (name, value)| request.header(name, value));
    let has_key = headers.iter().any(|(name, _)| secret::is_secret_name(name));
    let started = Instant::now();
    let replies = Replies::One(Vec::new());
    let dialect = agent.dialect(server);
    let mut channel =
        HttpChannel { request, dialect, has_key, started, wait, replies, shared: false, session: false, status: 0 };
    if matches!(server.transport, Transport::Http { is_sse: true, .. }) {
        return channel.over_one_stream();
    }
    let result = perform(&mut channel, dialect, started);
    if channel.session {
        let _ = channel.request.clone().timeout(Duration::from_secs(1)).send("DELETE", None);
    }
    match result {
        Err(refusal) if dialect.falls_back_to_sse && (400..500).contains(&channel.status) => {
            channel.over_one_stream().or(Err(refusal))
        }
        result => result,
    }
}

struct HttpChannel {
    request: HttpRequest,
    dialect: Dialect,
    /// The configuration gives a credential of its own.
    has_key: bool,
    started: Instant,
    wait: Duration,
    replies: Replies,
    /// All replies come over the one stream.
    shared: bool,
    session: bool,
    /// The status of the last response.
    status: u16,
}

enum Replies {
    One(Vec<u8>),
    Events(io::Take<Box<dyn BufRead + Send>>),
}

impl HttpChannel {
    /// Makes the handshake over the older transport, whose first event says where to post.
    fn over_one_stream(&mut self) -> Result<Handshake, HandshakeError> {
        let response = self.exchange(None, "initialize")?;
        self.replies = Replies::Events(response.body.take(OUTPUT_LIMIT as u64));
        self.shared = true;
        let endpoint = self.next("initialize")?;
        self.request.url = self.resolve(String::from_utf8_lossy(&endpoint.data).trim())?;
        perform(self, self.dialect, self.started)
    }

    /// Resolves a reference from the server, unless it leads to another origin.
    fn resolve(&self, reference: &str) -> Result<Url, HandshakeError> {
        let url = self.request.url.join(reference).ok().filter(|url| url.origin() == self.request.url.origin());
        url.ok_or_else(|| {
            HandshakeError::Skipped("It points to another host, which the configuration does not name.".into())
        })
    }

    fn exchange(&mut self, message: Option<&Value>, method: &'static str) -> Result<HttpResponse, HandshakeError> {
        let verb = if message.is_some() { "POST" } else { "GET" };
        let body = message.map(Value::to_string);
        for _ in 0..5 {
            let mut request = self.request.clone().timeout(self.wait.saturating_sub(self.started.elapsed()));
            if let Some(version) = message.and_then(|message| message["params"]["_meta"][VERSION_KEY].as_str()) {
                request = request.header("mcp-protocol-version", version).header("mcp-method", method);
            }
            let mut response = request
                .send(verb, body.as_deref().map(str::as_bytes))
                .map_err(|failure| self.classify(failure, method))?;
            self.status = response.status;
            match (response.status, response.header("location")) {
                (200..300, _) => return Ok(response),
                // Many servers answer `/mcp` so, for `/mcp/`.
                (307 | 308, Some(location)) => self.request.url = self.resolve(location)?,
                (401 | 403, _) if !self.has_key => {
                    let why = "It answers, and asks for a login, which only the agent holds.";
                    return Err(HandshakeError::Skipped(why.into()));
                }
                (status, _) => {
                    let said = text::excerpt(&response.bytes(2000).unwrap_or_default(), 1);
                    return Err(match status {
                        401 | 403 => HandshakeError::Failed(format!("it refused its key with HTTP {status}.\n{said}")),
                        _ => HandshakeError::Refused(format!("it answered `{method}` with HTTP {status}.\n{said}")),
                    });
                }
            }
        }
        Err(HandshakeError::Failed("it redirects without end".into()))
    }

    fn classify(&self, failure: HttpError, method: &'static str) -> HandshakeError {
        match failure.cause {
            HttpErrorKind::TimedOut if self.status != 0 => HandshakeError::TimedOut(method, self.wait, String::new()),
            HttpErrorKind::Malformed => HandshakeError::Failed(failure.message),
            _ => HandshakeError::Unreachable(failure.message),
        }
    }

    fn next(&mut self, method: &'static str) -> Result<Event, HandshakeError> {
        let read = match &mut self.replies {
            Replies::Events(stream) => Event::read(stream),
            Replies::One(reply) => Ok(Event { data: std::mem::take(reply), is_named: false }),
        };
        let event = read.map_err(|error| self.classify(self.request.read_failure(error), method))?;
        if event.data.is_empty() {
            return Err(HandshakeError::Failed(format!("it ended its response before it answered `{method}`")));
        }
        Ok(event)
    }
}

#[derive(Default)]
struct Event {
    data: Vec<u8>,
    /// Its type is not `message`.
    is_named: bool,
}

impl Event {
    /// Reads the next server-sent event that has any data. The one at the end of the stream has none.
    fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let mut event = Self::default();
        for line in stream.split(b'\n') {
            match line?.trim_ascii_end() {
                [] if event.data.is_empty() => event.is_named = false,
                [] => break,
                line => match line.strip_prefix(b"event:") {
                    Some(kind) => event.is_named = kind.trim_ascii() != b"message",
                    None => event.data.extend(line.strip_prefix(b"data:").unwrap_or_default()),
                },
            }
        }
        Ok(event)
    }
}

impl McpChannel for HttpChannel {
    fn send(&mut self, message: &Value, method: &'static str) -> Result<(), HandshakeError> {
        let mut response = self.exchange(Some(message), method)?;
        if let Some(session) = response.header(SESSION) {
            self.request = self.request.clone().header(SESSION, session);
            self.session = true;
        }
        if !self.shared && message.get("id").is_some() && message.get("method").is_some() {
            self.replies = if response.header("content-type").is_some_and(|kind| kind.starts_with(EVENTS)) {
                Replies::Events(response.body.take(OUTPUT_LIMIT as u64))
            } else {
                let body = response.bytes(OUTPUT_LIMIT);
                Replies::One(body.map_err(|error| self.classify(self.request.read_failure(error), method))?)
            };
        }
        Ok(())
    }

    fn receive(&mut self, method: &'static str) -> Result<Value, HandshakeError> {
        loop {
            let Event { data, is_named } = self.next(method)?;
            let is_passed_over = match self.dialect.stray_events {
                StrayEvents::None => false,
                StrayEvents::Named => is_named,
                StrayEvents::All => matches!(self.replies, Replies::Events(_)),
            };
            if let Some(message) = parse_message(&data) {
                return Ok(message);
            } else if !is_passed_over {
                let said = text::excerpt(&data[..data.len().min(2000)], 1);
                return Err(HandshakeError::Failed(format!("its answer to `{method}` is not MCP.\n{said}")));
            }
        }
    }

    fn shorten_wait(&mut self, wait: Duration) {
        self.wait = self.wait.min(self.started.elapsed() + wait);
    }

    fn initialized(&mut self, hello: &Value) {
        if let Some(version) = hello["protocolVersion"].as_str() {
            self.request = self.request.clone().header("mcp-protocol-version", version);
        }
    }
}
