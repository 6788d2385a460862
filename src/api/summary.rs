//! What a reply says of itself: its usage, why it ended, and whether it holds anything. None of its content is kept.

use std::time::Duration;

use serde_json::{Map, Value};

use super::{Api, BYTES_PER_TOKEN, chat, gemini, messages, request::items, responses};

/// The codes of a 429 that no wait will cure, and the words of those that have no code of their own.
const FINAL_CODES: [&str; 3] = ["enforced_spend_limit_reached", "insufficient_quota", "usage_limit_reached"];
const FINAL_WORDS: [&str; 2] = ["insufficient balance", "request too large"];

/// Counts of tokens, with one meaning for every API.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ReportedUsage {
    /// All input, cached or not.
    pub input: u64,
    /// The part of `input` that was read from a cache.
    pub cached: u64,
    /// The part of `input` that was written to one.
    pub cache_write: u64,
    /// All output, reasoning included.
    pub output: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ReplySummary {
    api: Api,
    /// The API's own counts. They are running totals, and a later event may restate only some of them.
    counts: Map<String, Value>,
    /// The API's own word for why the reply ended.
    pub stop_reason: Option<String>,
    pub is_capped: bool,
    /// Whether it holds words, or any other answer but reasoning and calls.
    pub has_text: bool,
    pub has_call: bool,
    /// The code of an error. Its message is left out, since that may quote the request.
    pub error: Option<String>,
    /// Whether the error is one that no wait will cure.
    pub is_final_refusal: bool,
    /// The wait that an error's body asks for.
    pub retry_delay: Option<Duration>,
    /// Whether its last event has come.
    pub is_done: bool,
    /// About how many bytes the model has written, reasoning included.
    pub(super) written: usize,
}

impl ReplySummary {
    pub fn new(api: Api) -> Self {
        Self {
            api,
            counts: Map::new(),
            stop_reason: None,
            is_capped: false,
            has_text: false,
            has_call: false,
            error: None,
            retry_delay: None,
            is_final_refusal: false,
            is_done: false,
            written: 0,
        }
    }

    /// Whether an event of this name could add anything. Most of a stream need not be parsed.
    pub fn needs(&self, event_name: &[u8]) -> bool {
        match self.api {
            Api::Messages => event_name != b"content_block_delta" || !(self.has_text || self.has_call),
            Api::Responses => !event_name.ends_with(b".delta") || !self.has_text,
            Api::Chat | Api::Gemini => true,
        }
    }

    /// Takes note of an event that it does not [need](Self::needs), by the length of its data.
    pub fn pass_over(&mut self, length: usize) {
        let envelope = if self.api == Api::Messages { 80 } else { 160 };
        self.written += length.saturating_sub(envelope).max(BYTES_PER_TOKEN);
    }

    /// Takes in one event of a stream, or the whole of a plain reply.
    pub fn observe(&mut self, event: &Value) {
        self.observe_error(&event["error"]);
        match self.api {
            Api::Messages => messages::observe(event, self),
            Api::Responses => responses::observe(event, self),
            Api::Chat => chat::observe(event, self),
            Api::Gemini => gemini::observe(event, self),
        }
    }

    pub fn usage(&self) -> Option<ReportedUsage> {
        if self.counts.is_empty() {
            return None;
        }
        let counts = &Value::Object(self.counts.clone());
        Some(match self.api {
            Api::Messages => messages::usage(counts),
            Api::Responses => responses::usage(counts),
            Api::Chat => chat::usage(counts),
            Api::Gemini => gemini::usage(counts),
        })
    }

    /// Whether the model came to an end, as opposed to the stream's breaking off.
    pub fn is_whole(&self) -> bool {
        self.is_done || self.stop_reason.is_some()
    }

    /// Returns what its output seems to come to, for a reply that reports none.
    pub fn guessed_output(&self) -> u64 {
        self.written.div_ceil(BYTES_PER_TOKEN) as u64
    }

    pub(super) fn observe_error(&mut self, error: &Value) {
        if !error.is_object() && !error.is_string() {
            return;
        }
        let codes = [&error["details"]["error_code"], &error["code"], &error["type"], &error["status"]];
        let code = codes.into_iter().find_map(code).unwrap_or("error");
        let message = error["message"].as_str().unwrap_or_default().to_lowercase();
        self.is_final_refusal = FINAL_CODES.contains(&code) || FINAL_WORDS.iter().any(|words| message.contains(words));
        self.error = Some(code.into());
        let delay = items(&error["details"]).find_map(|detail| detail["retryDelay"].as_str()?.strip_suffix('s'));
        self.retry_delay = delay.and_then(super::retry_after);
    }

    /// Gateways restate as zero or null the counts that they no longer have at hand.
    pub(super) fn observe_usage(&mut self, usage: &Value) {
        for (name, value) in usage.as_object().into_iter().flatten().take(64) {
            let is_news = !value.is_null() && (*value != 0 || !self.counts.contains_key(name));
            if is_news && (self.counts.len() < 64 || self.counts.contains_key(name)) {
                self.counts.insert(name.clone(), value.clone());
            }
        }
    }

    /// `at_cap` is the API's word for a reply that the output cap has ended.
    pub(super) fn observe_stop(&mut self, reason: &Value, at_cap: &str) {
        if let Some(reason) = code(reason) {
            self.is_capped |= reason == at_cap;
            // That is the model's own answer.
            self.has_text |= reason == "refusal";
            self.stop_reason = Some(reason.into());
        }
    }

    /// Counts these fields of a piece of output towards what the model has written.
    pub(super) fn observe_writing(&mut self, piece: &Value, fields: &[&str]) {
        self.written += fields.iter().filter_map(|field| piece.get(field)?.as_str()).map(str::len).sum::<usize>();
    }

    pub(super) fn observe_text(&mut self, text: &Value) {
        self.has_text |= text.as_str().is_some_and(|text| !text.trim().is_empty());
    }
}

/// Returns a value that is one short word, and so can be no message.
fn code(value: &Value) -> Option<&str> {
    let is_word = |word: &&str| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    value.as_str().filter(|word| (1..=64).contains(&word.len())).filter(is_word)
}

/// Adds up the counts at these JSON pointers. One that is missing is zero.
pub(super) fn sum(counts: &Value, pointers: &[&str]) -> u64 {
    let count = |value: &Value| match value {
        Value::String(digits) => digits.parse().ok(),
        _ => value.as_u64().or(value.as_f64().map(|number| number as u64)),
    };
    pointers.iter().filter_map(|pointer| count(counts.pointer(pointer)?)).fold(0, u64::saturating_add)
}
