//! The account of one request for a model: how it ended, what it used, and its record.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use hyper::{HeaderMap, Response, StatusCode, body::Bytes, header::HeaderValue, http::response};
use jiff::Timestamp;

use super::{
    Relay,
    body::{Body, refusal},
    decoder::Encoding,
    pacer::{Spent, Turn},
    record::{self, Outcome, Record},
    reply::ReplyReader,
    request::ModelRequest,
    tally::seconds,
};
use crate::{
    Error,
    api::{self, BYTES_PER_TOKEN, RateLimits, ReplySummary},
    quota, text,
    trace::Tokens,
};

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
    pub request: Arc<ModelRequest>,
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
    pub fn new(relay: &Arc<Relay>, request: Arc<ModelRequest>) -> Self {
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

    pub fn with_turn(mut self, turn: Turn) -> Self {
        self.turn = Some(turn);
        self
    }

    pub fn start_waiting(&mut self) {
        self.enter(Stage::Queued);
    }

    pub fn start_sending(&mut self) {
        self.enter(Stage::Sent);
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

    /// Refuses the request if the budget is spent, or the meter is stopping.
    pub fn check_allowed(&mut self) -> Result<(), Response<Body>> {
        if self.relay.tally.lock().is_draining {
            return Err(self.refuse(
                StatusCode::SERVICE_UNAVAILABLE,
                Outcome::NotAdmitted,
                &Error::new("the relay is stopping"),
            ));
        }
        let mut tally = self.relay.tally.lock();
        let Some(budget) = self.relay.budget.filter(|budget| tally.spent >= budget.get()) else { return Ok(()) };
        tally.over_budget.get_or_insert_with(Instant::now);
        drop(tally);
        let error = Error::new(format!("{} of {budget} tokens", super::BUDGET_SPENT));
        let status = self.request.agent.map_or(402, |agent| agent.spec().wire.stop_status);
        Err(self.refuse(StatusCode::from_u16(status).expect("it is a status"), Outcome::OverBudget, &error))
    }

    /// No request goes without a turn. A retry would only wait as long again.
    pub fn refuse_turn(&mut self, error: quota::Error) -> Response<Body> {
        let is_timeout = matches!(error, quota::Error::TimedOut { .. });
        let error = Error::new(text::safe(&error.to_string()));
        self.relay.tally.lock().not_admitted.get_or_insert_with(|| error.clone());
        let status = if is_timeout { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::SERVICE_UNAVAILABLE };
        let mut response = self.refuse(status, Outcome::NotAdmitted, &error);
        response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        response
    }

    fn refuse(&mut self, status: StatusCode, outcome: Outcome, error: &Error) -> Response<Body> {
        self.fail(outcome, error, false);
        let mut response = refusal(status, &error.message);
        outcome.mark_refusal(response.headers_mut());
        response
    }

    pub fn begin_reply(&mut self, head: &response::Parts) {
        self.status = Some(head.status);
        self.subscription = api::subscription_use(&head.headers);
        self.reader = Some(ReplyReader::new(self.request.api, Encoding::of(&head.headers)));
        if let Some(turn) = &mut self.turn {
            turn.limits = RateLimits::of(&head.headers);
        }
    }

    /// Holds every caller back before the turn is settled, or the next waiter would go at once.
    pub async fn end_with_429(mut self, headers: &HeaderMap, body: Vec<Bytes>) {
        if let Some(reader) = &mut self.reader {
            body.iter().for_each(|chunk| _ = reader.feed(chunk));
        }
        let ending = self.ending(None, Outcome::Error);
        if let (Some(pacer), Some(reply)) = (self.relay.pacer.clone(), &ending.reply)
            && !reply.is_final_refusal
        {
            // A limit may be for a day, and the request need not wait for all of it.
            let reset = api::time_to_reset(headers).filter(|time| *time < Duration::from_secs(60));
            pacer.hold(self.request.clone(), api::requested_wait(headers).or(reply.retry_delay).or(reset)).await;
        }
        self.conclude(ending);
    }

    /// Reads the next piece of the reply. The exchange ends with the last event, since a client need wait for no more.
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

    pub fn fail(&mut self, outcome: Outcome, error: &Error, was_sent: bool) {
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
        } else if !reply.is_whole() || error.is_some() {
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
            _ => Spent::AtLeast(Tokens {
                output: seen.output.max(reply.as_ref().map_or(0, ReplySummary::guessed_output)),
                ..seen
            }),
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
        self.relay.recording.run(move || {
            let content = request.content();
            record.error = record.error.as_deref().map(text::safe);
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
            Spent::AtLeast(seen) => {
                seen.input.max((self.request.size() / BYTES_PER_TOKEN) as u64).saturating_add(seen.output)
            }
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
