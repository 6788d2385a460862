//! One request for a model, from its arrival to its record.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use http_body_util::BodyExt;
use hyper::{
    Request, Response, StatusCode,
    body::Incoming,
    header::{HeaderValue, RETRY_AFTER},
    http::response,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{
    Relay, Route,
    body::{Body, Buffered, Watched, refusal},
    connection::Connection,
    decoder::Encoding,
    pacer::{Spent, Ticket, Turn},
    record::{self, Outcome, Record},
    reply::ReplyReader,
    request::{MAX_REQUEST, ModelRequest},
    tally::seconds,
};
use crate::{
    Error,
    agent::KeepAlive,
    api::{self, Api, BYTES_PER_TOKEN, RateLimits, ReplySummary},
    quota,
    trace::Tokens,
};

/// A smaller body is kept until the request's record is made. A larger one is parsed at once, to be rid of it.
const SMALL_BODY: usize = 16 << 10;
/// The most that is read of a 429 before it is passed on.
const MAX_REFUSAL: usize = 1 << 20;
/// How long a place is kept for a client that was told to ask again. claude-code's pauses grow to about 40 s.
const RETURN_TIME: Duration = Duration::from_secs(60);

/// Answers a request for a model.
pub async fn relay(connection: &Connection, route: &Route, api: Api, request: Request<Incoming>) -> Response<Body> {
    let relay = &connection.relay;
    let (head, body) = request.into_parts();
    let body = match Buffered::read(body, MAX_REQUEST).await {
        Ok(body) => body,
        Err(error) => return refusal(StatusCode::BAD_REQUEST, &format!("the request broke off: {error}")),
    };
    let with_parts = relay.pacer.as_ref().is_some_and(|pacer| pacer.estimator.is_cache_free());
    let request = Arc::new(ModelRequest::new(&route.origin, api, &head, body.chunks.clone().into(), with_parts));
    let mut exchange = match admit(connection, request.clone()).await {
        Ok(exchange) => exchange,
        Err(refusal) => return refusal,
    };
    if request.length > SMALL_BODY {
        relay.jobs.run(move || _ = request.content());
    }

    exchange.enter(Stage::Sent);
    let (head, body) = match connection.upstream.send(route, Request::from_parts(head, body.boxed_unsync())).await {
        Ok(response) => response.into_parts(),
        Err(failure) => {
            exchange.fail(Outcome::Broken, &failure.error, failure.was_sent);
            return refusal(StatusCode::BAD_GATEWAY, &failure.error.message);
        }
    };
    exchange.begin_reply(&head);
    if head.status == StatusCode::TOO_MANY_REQUESTS {
        return exchange.pass_429(head, body).await;
    }
    Response::from_parts(head, Watched::new(body, exchange).boxed_unsync())
}

/// Holds a request to the budget, and waits for its turn. The wait comes before any header, so that the provider's own
/// status still reaches the client.
async fn admit(connection: &Connection, request: Arc<ModelRequest>) -> Result<Exchange, Response<Body>> {
    let relay = &connection.relay;
    let (mut exchange, ticket) = match relay.queue.take(&request) {
        Some((exchange, ticket)) => (exchange, Some(ticket)),
        None => (Exchange::new(relay, request.clone()), None),
    };
    exchange.request = request.clone();
    exchange.check_budget()?;
    let Some(pacer) = &relay.pacer else { return Ok(exchange) };
    let mut ticket = ticket.unwrap_or_else(|| pacer.enqueue(request.clone()));
    exchange.enter(Stage::Queued);
    let answer = loop {
        match request.agent.map_or(KeepAlive::Unneeded, |agent| agent.spec().wire.keep_alive) {
            KeepAlive::Unneeded => break ticket.turn().await,
            KeepAlive::Interim(interval) => match timeout(interval, ticket.turn()).await {
                Ok(answer) => break answer,
                // A client that has gone is noticed by hyper, which then drops this future.
                Err(_) => _ = connection.client.send_processing().await,
            },
            KeepAlive::Retry(limit) => match timeout(limit, ticket.turn()).await {
                Ok(answer) => break answer,
                Err(_) => return Err(Parked::keep(relay, exchange, ticket)),
            },
        }
    };
    match answer {
        Ok(turn) => exchange.turn = Some(turn),
        Err(error) => return Err(exchange.refuse_turn(error)),
    }
    // Other requests may have spent the budget meanwhile.
    exchange.check_budget()?;
    Ok(exchange)
}

/// The requests that keep their places in the queue while their clients send them again.
#[derive(Default)]
pub struct Parked(Mutex<Vec<(Instant, Exchange, Ticket)>>);

impl Parked {
    /// Returns the response that has the client ask again.
    fn keep(relay: &Arc<Relay>, exchange: Exchange, ticket: Ticket) -> Response<Body> {
        relay.queue.0.lock().push((Instant::now(), exchange, ticket));
        let shared = relay.clone();
        relay.spawn(async move {
            tokio::time::sleep(RETURN_TIME).await;
            shared.queue.0.lock().retain(|(since, ..)| since.elapsed() < RETURN_TIME);
        });
        let mut response =
            refusal(StatusCode::TOO_MANY_REQUESTS, "this request still waits for its turn; send it again");
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        response
    }

    /// A request is known by its length, since its ids may be new. One of the same length would need the same turn.
    fn take(&self, request: &ModelRequest) -> Option<(Exchange, Ticket)> {
        let is_same = |other: &ModelRequest| {
            other.origin == request.origin && other.agent == request.agent && other.length == request.length
        };
        let mut parked = self.0.lock();
        let index = parked.iter().position(|(_, exchange, _)| is_same(&exchange.request))?;
        let (_, exchange, ticket) = parked.remove(index);
        Some((exchange, ticket))
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    New,
    Queued,
    Sent,
    Over,
}

/// Whichever way it ends, it is counted, its turn is settled and it gets a record. Dropping it is the client's hanging up.
pub struct Exchange {
    relay: Arc<Relay>,
    request: Arc<ModelRequest>,
    stage: Stage,
    started: Timestamp,
    arrived: Instant,
    waited: Duration,
    turn: Option<Turn>,
    status: Option<StatusCode>,
    subscription: BTreeMap<&'static str, f64>,
    reader: Option<ReplyReader>,
}

/// How an exchange ended.
struct Ending {
    outcome: Outcome,
    error: Option<String>,
    reply: Option<ReplySummary>,
    was_sent: bool,
}

impl Exchange {
    fn new(relay: &Arc<Relay>, request: Arc<ModelRequest>) -> Self {
        relay.tally.lock().agents.extend(request.agent);
        Self {
            relay: relay.clone(),
            request,
            stage: Stage::New,
            started: Timestamp::now(),
            arrived: Instant::now(),
            waited: Duration::ZERO,
            turn: None,
            status: None,
            subscription: BTreeMap::new(),
            reader: None,
        }
    }

    fn enter(&mut self, stage: Stage) {
        let mut tally = self.relay.tally.lock();
        match std::mem::replace(&mut self.stage, stage) {
            Stage::Queued => {
                tally.queued -= 1;
                self.waited = self.arrived.elapsed();
            }
            Stage::Sent => tally.in_flight -= 1,
            Stage::New | Stage::Over => {}
        }
        tally.queued += usize::from(stage == Stage::Queued);
        tally.in_flight += usize::from(stage == Stage::Sent);
        tally.has_moved = true;
    }

    fn check_budget(&mut self) -> Result<(), Response<Body>> {
        let mut tally = self.relay.tally.lock();
        let Some(budget) = self.relay.budget.filter(|budget| tally.spent >= budget.get()) else { return Ok(()) };
        tally.over_budget.get_or_insert_with(Instant::now);
        drop(tally);
        let error = Error::new(format!("this run has used its budget of {budget} tokens"));
        self.fail(Outcome::OverBudget, &error, false);
        let status = self.request.agent.map_or(402, |agent| agent.spec().wire.stop_status);
        Err(refusal(StatusCode::from_u16(status).expect("it is a status"), &error.message))
    }

    /// No request goes without a turn. A retry would only wait as long again.
    fn refuse_turn(&mut self, error: quota::Error) -> Response<Body> {
        let is_timeout = matches!(error, quota::Error::TimedOut { .. });
        let error = Error::new(crate::text::safe(&error.to_string()));
        self.relay.tally.lock().not_admitted.get_or_insert_with(|| error.clone());
        self.fail(Outcome::NotAdmitted, &error, false);
        let status = if is_timeout { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::SERVICE_UNAVAILABLE };
        let mut response = refusal(status, &error.message);
        response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        response
    }

    fn begin_reply(&mut self, head: &response::Parts) {
        self.status = Some(head.status);
        self.subscription = api::subscription_use(&head.headers);
        self.reader = Some(ReplyReader::new(self.request.api, Encoding::of(&head.headers)));
        if let Some(turn) = &mut self.turn {
            turn.limits = RateLimits::of(&head.headers);
        }
    }

    /// The hold comes before the client hears, and before the turn is settled, or the next request would go at once.
    async fn pass_429(mut self, head: response::Parts, body: Incoming) -> Response<Body> {
        let body = Buffered::read(body, MAX_REFUSAL).await;
        for chunk in body.iter().flat_map(|body| &body.chunks) {
            self.reader.iter_mut().for_each(|reader| _ = reader.feed(chunk));
        }
        let ending = self.ending(None, Outcome::Error);
        if let (Some(pacer), Some(reply)) = (self.relay.pacer.clone(), &ending.reply)
            && !reply.is_final_refusal()
        {
            pacer.hold(self.request.clone(), api::requested_wait(&head.headers).or(reply.retry_delay)).await;
        }
        self.conclude(ending);
        match body {
            Ok(body) => Response::from_parts(head, body.boxed_unsync()),
            Err(error) => refusal(StatusCode::BAD_GATEWAY, &format!("the provider's 429 broke off: {error}")),
        }
    }

    /// Reads the next piece of the reply. The exchange ends with the last event, before the client has that: it may
    /// send its next request at once, or hang up.
    pub fn read(&mut self, chunk: &[u8]) {
        self.relay.tally.lock().has_moved = true;
        if self.reader.as_mut().is_some_and(|reader| reader.feed(chunk)) {
            self.end(None);
        }
    }

    /// The reply's body is over, or has broken off with `error`.
    pub fn end(&mut self, error: Option<&Error>) {
        if self.stage != Stage::Over {
            let ending = self.ending(error, if error.is_some() { Outcome::Broken } else { Outcome::Unread });
            self.conclude(ending);
        }
    }

    fn fail(&mut self, outcome: Outcome, error: &Error, was_sent: bool) {
        self.conclude(Ending { outcome, error: Some(error.message.clone()), reply: None, was_sent });
    }

    /// Judges the reply so far. `otherwise` is the outcome if nothing can be made of it.
    fn ending(&mut self, error: Option<&Error>, otherwise: Outcome) -> Ending {
        let was_sent = self.stage == Stage::Sent;
        let Some((reply, is_readable)) = self.reader.take().map(ReplyReader::finish) else {
            return Ending { outcome: otherwise, error: None, reply: None, was_sent };
        };
        let outcome = if reply.error.is_some() || self.status.is_some_and(|status| !status.is_success()) {
            Outcome::Error
        } else if !reply.is_whole() {
            if is_readable && otherwise == Outcome::Unread { Outcome::Broken } else { otherwise }
        } else if reply.is_capped {
            Outcome::Capped
        } else if reply.has_call {
            Outcome::Call
        } else if reply.has_text {
            Outcome::Text
        } else {
            Outcome::Empty
        };
        let error = match (outcome, error) {
            (Outcome::Broken, Some(error)) => Some(format!("the reply broke off: {error}")),
            (Outcome::Broken, None) => Some("the reply stops short of its end".into()),
            _ => reply.error.clone(),
        };
        Ending { outcome, error, reply: Some(reply), was_sent }
    }

    fn conclude(&mut self, Ending { outcome, error, reply, was_sent }: Ending) {
        self.enter(Stage::Over);
        let usage = reply.as_ref().and_then(ReplySummary::usage).map(Tokens::from);
        let seen = usage.unwrap_or_default();
        // No request is answered for nothing. A gateway that knows no counts sends zeros.
        let is_total = seen.total() > 0 && reply.as_ref().is_some_and(ReplySummary::is_whole);
        let spent = match self.status {
            _ if !was_sent => Spent::Nothing,
            Some(status) if is_total || !status.is_success() => Spent::Exactly(seen),
            _ => Spent::AtLeast(seen),
        };
        self.count(spent, usage);
        if let Some(mut turn) = self.turn.take() {
            turn.spent = spent;
        }
        let mut record = Record {
            schema: record::FORMAT,
            started: self.started,
            ended: Timestamp::now(),
            agent: self.request.agent,
            host: self.request.origin.to_string(),
            api: self.request.api,
            model: None,
            cap: None,
            tools: false,
            status: self.status.map(u16::from),
            outcome,
            stop: reply.and_then(|reply| reply.stop_reason),
            error,
            usage,
            waited_seconds: seconds(self.waited),
            subscription: std::mem::take(&mut self.subscription),
            run_succeeded: None,
        };
        let (relay, request) = (self.relay.clone(), self.request.clone());
        self.relay.jobs.run(move || {
            let content = request.content();
            record.model = content.model.clone();
            record.cap = content.output_cap;
            record.tools = content.has_tools;
            (relay.on_record)(record);
        });
    }

    fn count(&self, spent: Spent, usage: Option<Tokens>) {
        let tokens = match spent {
            Spent::Nothing => 0,
            Spent::Exactly(used) => used.total(),
            Spent::AtLeast(seen) => seen.total().max((self.request.size() / BYTES_PER_TOKEN) as u64),
        };
        let mut tally = self.relay.tally.lock();
        tally.spent = tally.spent.saturating_add(tokens);
        tally.waited += self.waited;
        tally.requests += u64::from(!matches!(spent, Spent::Nothing));
        tally.unreported += u64::from(matches!(spent, Spent::AtLeast(_)));
        if let Some(usage) = usage.filter(|usage| usage.total() > 0) {
            tally.tokens = Some(tally.tokens.unwrap_or_default() + usage);
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if self.stage != Stage::Over {
            let ending = self.ending(None, Outcome::Abandoned);
            self.conclude(ending);
        }
    }
}
