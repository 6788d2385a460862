//! A request's wait for its turn, and what keeps its client from giving up meanwhile.
//!
//! The wait comes before any header, so that the provider's own status still reaches the client.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use hyper::{
    Response, StatusCode,
    header::{HeaderValue, RETRY_AFTER},
};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{
    Relay,
    body::{Body, refusal},
    connection::Connection,
    exchange::Exchange,
    pacer::{Admission, Ticket},
    record::Outcome,
    request::ModelRequest,
};
use crate::agent::KeepAlive;

/// How long a place is kept for a client that was told to ask again. claude-code's pauses grow to about 40 s.
const RETURN_TIME: Duration = Duration::from_secs(60);

/// Holds a request to the budget, and waits for its turn. Returns the response for one that may not go, or not yet.
/// `on_wait` is called if it has to wait.
pub async fn admit(
    connection: &Connection,
    request: Arc<ModelRequest>,
    is_paced: bool,
    on_wait: impl FnOnce(),
) -> Result<Exchange, Response<Body>> {
    let relay = &connection.relay;
    let (mut exchange, ticket) = match relay.parked.take(&request) {
        Some((exchange, ticket)) => (exchange, Some(ticket)),
        None => (Exchange::new(relay, request.clone()), None),
    };
    exchange.request = request.clone();
    exchange.check_allowed()?;
    let (Some(pacer), false) = (&relay.pacer, is_paced) else { return Ok(exchange) };
    let mut ticket = match ticket.map_or_else(|| pacer.ask(request.clone()), Admission::Later) {
        Admission::Now(turn) => return Ok(exchange.with_turn(turn)),
        Admission::Later(ticket) => ticket,
    };
    exchange.start_waiting();
    on_wait();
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
    let mut exchange = match answer {
        Ok(turn) => exchange.with_turn(turn),
        Err(error) => return Err(exchange.refuse_turn(error)),
    };
    // Other requests may have spent the budget meanwhile.
    exchange.check_allowed()?;
    Ok(exchange)
}

/// The requests that keep their places in the queue while their clients send them again.
#[derive(Default)]
pub struct Parked(Mutex<Vec<(Instant, Exchange, Ticket)>>);

impl Parked {
    /// Returns the response that has the client ask again.
    fn keep(relay: &Arc<Relay>, exchange: Exchange, ticket: Ticket) -> Response<Body> {
        relay.parked.0.lock().push((Instant::now(), exchange, ticket));
        let shared = relay.clone();
        relay.spawn(async move {
            tokio::time::sleep(RETURN_TIME).await;
            shared.parked.0.lock().retain(|(since, ..)| since.elapsed() < RETURN_TIME);
        });
        let mut response =
            refusal(StatusCode::TOO_MANY_REQUESTS, "this request still waits for its turn; send it again");
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        Outcome::NotAdmitted.mark_refusal(response.headers_mut());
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
