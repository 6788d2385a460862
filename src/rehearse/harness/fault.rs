//! `--fault`: the scripted model fails as a provider sometimes does, and the harness must ask again.

use std::time::{Duration, Instant};

use hyper::{StatusCode, header};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::script;
use crate::{
    api::{
        ModelReply, ModelRequest,
        server::{self, PendingRequest},
    },
    check::Finding,
    host::command::Exit,
    rehearse::conversation::{Conversation, EndReason, ProgramEnd},
    text::{errors::Severity, human},
};

const RETRY_AFTER_SECONDS: u64 = 1;
/// Too few for any call's arguments.
const CUT_AFTER_TOKENS: u64 = 2;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize, derive_more::Display)]
pub enum Fault {
    /// Too many requests, with a Retry-After of one second
    #[value(name = "429")]
    #[serde(rename = "429")]
    #[display("status 429")]
    RateLimit,
    /// An internal error
    #[value(name = "500")]
    #[serde(rename = "500")]
    #[display("status 500")]
    ServerError,
    /// A reply with no text and no tool call
    #[serde(rename = "empty")]
    #[display("an empty reply")]
    Empty,
    /// A reply that the output cap cuts off, inside a tool call if there is a shell
    #[serde(rename = "cut")]
    #[display("a reply that was cut off")]
    Cut,
}

impl Fault {
    fn send(self, mut pending: PendingRequest) -> ModelRequest {
        match self {
            Self::RateLimit => {
                let mut response = server::error(StatusCode::TOO_MANY_REQUESTS, "Rate limit reached (rehearsed).");
                response.headers_mut().insert(header::RETRY_AFTER, RETRY_AFTER_SECONDS.into());
                pending.respond(response)
            }
            Self::ServerError => {
                pending.respond(server::error(StatusCode::INTERNAL_SERVER_ERROR, "Internal server error (rehearsed)."))
            }
            Self::Empty => pending.answer(ModelReply::Calls(Vec::new())),
            Self::Cut => {
                let reply = script::run(&pending.request, script::COMMAND);
                let output_cap = pending.request.output_cap.replace(CUT_AFTER_TOKENS);
                ModelRequest {
                    output_cap,
                    ..pending.answer(reply.unwrap_or(ModelReply::Text("The answer is 1.".into())))
                }
            }
        }
    }
}

/// The faults that were asked for, and the conversation that gets them, one in reply to each of its requests.
pub struct Faults<'a> {
    wanted: &'a [Fault],
    target: Option<Target>,
}

struct Target {
    has_tools: bool,
    /// A later request belongs to the same conversation if it starts with the same words.
    opening: String,
    /// When each fault was sent.
    sent: Vec<Instant>,
    /// How long after each the harness asked again.
    waits: Vec<Duration>,
}

impl<'a> Faults<'a> {
    pub fn new(wanted: &'a [Fault]) -> Self {
        Self { wanted, target: None }
    }

    /// Answers `pending` with the next fault, or gives it back.
    pub fn inject(&mut self, pending: PendingRequest, conversation: &mut Conversation) -> Option<PendingRequest> {
        if self.wanted.is_empty() {
            return Some(pending);
        }
        let request = &pending.request;
        let has_tools = !request.tools.is_empty();
        let said = request.user_messages().join("\n") + "\n";
        // A request without tools is the work itself only if none with tools follows. Otherwise it was for a title.
        self.target.take_if(|target| has_tools && !target.has_tools);
        let new = || Target { has_tools, opening: said.clone(), sent: Vec::new(), waits: Vec::new() };
        let target = self.target.get_or_insert_with(new);
        if has_tools != target.has_tools || !(said.starts_with(&target.opening) || request.has_stored_history()) {
            return Some(pending);
        }
        if let Some(sent) = target.sent.get(target.waits.len()) {
            target.waits.push(sent.elapsed());
        }
        let Some(fault) = self.wanted.get(target.sent.len()) else { return Some(pending) };
        target.sent.push(Instant::now());
        conversation.record(fault.send(pending));
        None
    }

    pub fn were_sent(&self) -> bool {
        self.target.is_some()
    }

    /// Returns `None` if no fault was sent.
    pub fn judge(&self, ended: &ProgramEnd) -> Option<Finding> {
        let Target { sent, waits, .. } = self.target.as_ref()?;
        let met = self.wanted.iter().zip(waits);
        let survived = met.clone().map(|(fault, &wait)| format!("{} after {fault}", human(wait))).join(", then ");
        let mut message = if waits.is_empty() { String::new() } else { format!("It asked again {survived}. ") };
        let finding = if waits.len() < sent.len() {
            message += &format!("After {} it did not ask again, and {}.", self.wanted[waits.len()], ended.how);
            let is_silent = ended.how == EndReason::Exited(Exit::Exited(0));
            if is_silent {
                message += " The lost task would count against the model.";
            } else if matches!(ended.how, EndReason::Hung(..)) {
                message += " If it was still waiting, raise --timeout.";
            }
            let quote = if is_silent && !ended.has_printed(Severity::Error) { String::new() } else { ended.quote() };
            Finding::fail(message).append(&quote)
        } else if met.clone().any(|(&fault, &wait)| fault == Fault::RateLimit && is_too_soon(wait)) {
            Finding::warn(message + &format!("Retry-After told it to wait {RETRY_AFTER_SECONDS}s."))
        } else {
            Finding::pass(message)
        };
        let seconds: Vec<_> = waits.iter().map(|wait| wait.as_millis() as f64 / 1000.0).collect();
        Some(finding.seen(json!({"faults": self.wanted[..sent.len()], "waits": seconds})))
    }
}

/// Libraries take up to a quarter off a wait, at random.
fn is_too_soon(wait: Duration) -> bool {
    wait < Duration::from_secs(RETRY_AFTER_SECONDS) * 3 / 4
}
