//! What a provider's answers to an empty turn, and to a request for its models, say about a real turn.

use std::time::Duration;

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{host::http::HttpResponse, text};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Meaning {
    /// It is what the API sends on success.
    Served,
    /// It complains only that the turn has no model or no messages, so the route and the key were good enough.
    Incomplete,
    /// A 400 whose reason is not known.
    BadRequest,
    RefusedKey,
    RefusedRegion,
    Forbidden,
    /// The account is over a limit, or out of credit.
    Limited,
    NoRoute,
    WebPage,
    Redirect,
    Failing,
    Unclear,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Answer {
    pub status: u16,
    pub meaning: Meaning,
    /// The error message in its body, safe to show.
    pub error_text: String,
    is_json: bool,
    pub retry_after: Option<Duration>,
    /// Its clock, and ours.
    pub clocks: Option<(Timestamp, Timestamp)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Question {
    EmptyTurn,
    Models,
}

/// A list of models may be far longer, and its start is enough.
const MAX_BODY: usize = 16 << 10;

impl Answer {
    pub fn read(question: Question, mut response: HttpResponse) -> Self {
        let theirs = response.header("date").and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
        let clocks = theirs.map(|theirs| (theirs, Timestamp::now()));
        let retry_after = response.header("retry-after").and_then(crate::api::retry_after);
        let body = response.bytes(MAX_BODY).unwrap_or_default();
        let answer = Self::new(question, response.status, &String::from_utf8_lossy(&body));
        Self { clocks, retry_after, ..answer }
    }

    fn new(question: Question, status: u16, body: &str) -> Self {
        let body = text::without_bom(body).trim();
        // A stream's first event may be the reply, or an error.
        let event = body.lines().find_map(|line| line.strip_prefix("data:"));
        let json: Value = serde_json::from_str(event.unwrap_or(body)).unwrap_or_default();
        let json = json.get(0).unwrap_or(&json);
        let is_page = body.starts_with('<');
        let message = match error_message(json) {
            Some(message) => message,
            None if json.is_null() && !is_page => body.into(),
            None => String::new(),
        };
        let is_served = match question {
            Question::Models if json.is_null() => body.starts_with(['{', '[']),
            Question::Models => ["data", "models", "id"].iter().any(|key| json.get(key).is_some()),
            Question::EmptyTurn if event.is_some() => json.is_object(),
            Question::EmptyTurn => {
                ["content", "output", "choices", "candidates"].iter().any(|key| json[key].is_array())
            }
        };
        let meaning = match status {
            200..300 if is_served && json["error"].is_null() => Meaning::Served,
            200..300 if is_page => Meaning::WebPage,
            300..400 => Meaning::Redirect,
            400 if body.contains("API_KEY_INVALID") => Meaning::RefusedKey,
            _ => meaning_of_error(question, status, &message),
        };
        let error_text = if meaning == Meaning::Served { String::new() } else { text::excerpt(message.as_bytes(), 2) };
        Self { status, meaning, error_text, is_json: json.is_object(), retry_after: None, clocks: None }
    }

    /// Whether it is the API's own refusal, and not a page from a firewall or a proxy.
    pub fn is_from_api(&self) -> bool {
        self.is_json
    }

    /// Whether it is what a working provider says to a good key.
    pub fn is_as_expected(&self) -> bool {
        matches!(self.meaning, Meaning::Served | Meaning::Incomplete)
    }

    /// Returns the answer that decides. That is the turn's, unless the list of models shows what an empty turn cannot.
    /// `turn_checks_key` asks whether the route of a turn would have refused a wrong key.
    pub fn decisive(turn: Self, models: Option<Self>, turn_checks_key: impl Fn() -> bool) -> Self {
        use Meaning::*;
        let meaning = |meaning, answer| Self { meaning, ..answer };
        let is_listed = models.as_ref().is_some_and(|models| models.meaning == Served);
        if matches!(turn.meaning, Incomplete | BadRequest)
            && let Some(models) = models
        {
            match models.meaning {
                Limited | RefusedRegion => return models,
                // A key may be allowed turns, and not the list.
                RefusedKey if !models.error_text.contains("scope") && !turn_checks_key() => return models,
                // The complaint is not about the turn. LiteLLM with no database answers a wrong key so.
                BadRequest if models.status == turn.status && models.error_text == turn.error_text => return models,
                _ => {}
            }
        }
        match turn.meaning {
            BadRequest if is_listed || turn_checks_key() => meaning(Incomplete, turn),
            BadRequest => meaning(Unclear, turn),
            // Some gateways fail on an empty turn, and on no other.
            Failing if is_listed && turn.status == 500 => meaning(Unclear, turn),
            _ => turn,
        }
    }
}

fn error_message(json: &Value) -> Option<String> {
    let places = [&json["error"]["message"], &json["error"], &json["message"], &json["msg"], &json["detail"]];
    let found = places.into_iter().find(|place| !place.is_null())?;
    Some(found.as_str().map_or_else(|| found.to_string(), str::to_owned))
}

/// Providers agree on few statuses: Google and xAI refuse a key with 400, and some send every error with 200.
fn meaning_of_error(question: Question, status: u16, message: &str) -> Meaning {
    // An error may repeat the path, which has `messages` or `models` in it.
    let lower = message.to_lowercase();
    let prose = lower.split([' ', '\n', '"']).filter(|piece| !piece.contains('/'));
    let words: Vec<_> = prose.flat_map(|piece| piece.split(|c: char| !c.is_alphanumeric())).collect();
    let words = format!(" {} ", words.join(" "));
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(&format!(" {phrase} ")));

    let is_unsupported = says(&["not supported", "not support", "unsupported", "not available", "not implemented"]);
    let is_turn = question == Question::EmptyTurn;
    let lacks_model = is_turn && says(&["model", "for api version"]);
    let lacks_field = is_turn && says(&["model", "messages", "input", "contents"]);
    match status {
        402 | 429 => Meaning::Limited,
        405 | 501 => Meaning::NoRoute,
        502.. => Meaning::Failing,
        _ if says(&["credit balance", "insufficient balance", "insufficient quota"]) => Meaning::Limited,
        _ if is_unsupported && says(&["country", "region", "location"]) => Meaning::RefusedRegion,
        ..404 if says(&["api key", "apikey", "auth token", "access token", "authentication", "unauthorized"]) => {
            Meaning::RefusedKey
        }
        _ if is_unsupported && says(&["responses api", "messages api", "endpoint"]) => Meaning::NoRoute,
        // A gateway that chooses a route or a permission by the model finds none.
        401 | 403 | 404 if lacks_model => Meaning::Incomplete,
        401 => Meaning::RefusedKey,
        403 => Meaning::Forbidden,
        404 => Meaning::NoRoute,
        400 if lacks_field => Meaning::Incomplete,
        422 if is_turn => Meaning::Incomplete,
        400 => Meaning::BadRequest,
        500 if lacks_field && says(&["missing", "required", "invalid"]) => Meaning::Incomplete,
        500 => Meaning::Failing,
        200..300 if says(&["404", "not found", "unexpected endpoint"]) => Meaning::NoRoute,
        _ => Meaning::Unclear,
    }
}
