//! Reads what a call really used from the output of `codex exec --json`, `claude -p --output-format json` or
//! `stream-json`, and `gemini -o stream-json`. Only the agents' own fields count: a model that writes "429" holds
//! nobody back.

mod codex;
mod history;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, time::Duration};

use history::Earlier;
pub use history::History;
use memchr::memmem;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::quota::Part;

/// A longer line is passed over.
const LONGEST_LINE: usize = 64 << 20;
/// A line with none of these is not worth parsing.
const TELLING: [&str; 6] = ["\"usage\"", "\"stats\"", "\"turn.", "\"thread.", "\"api_retry\"", "again in "];

/// A provider's 429, and how long it asked for if the agent says.
#[derive(Debug, PartialEq)]
pub struct RateLimited(pub Option<Duration>);

impl RateLimited {
    /// In an error of codex's. OpenAI refuses tokens inside the stream, with no status: "Rate limit reached for … Please
    /// try again in 14.036s. Visit …".
    fn in_message(message: &str) -> Option<Self> {
        let message = message.to_ascii_lowercase();
        let delay = || {
            let rest = message.split_once("try again in ")?.1.split([')', ';']).next()?;
            humantime::parse_duration(rest.split(". ").next()?.trim_end_matches('.')).ok()
        };
        (message.contains("429 too many requests") || message.contains("rate limit")).then(|| Self(delay()))
    }
}

/// What a call's output says that it used.
#[derive(Debug, Default)]
pub struct Used {
    pub parts: Vec<Part>,
    /// False if no run was seen, or one was cut short, or failed and left neither a total nor a record.
    pub is_complete: bool,
}

impl Used {
    pub fn tokens(&self) -> u64 {
        sum(self.parts.iter().map(|part| part.tokens))
    }
}

#[derive(Default)]
pub struct Meter {
    count_cached: bool,
    line: Vec<u8>,
    skipping: bool,
    codex: codex::Runs,
    sessions: HashMap<String, Session>,
    /// gemini's results, each of which counts one process.
    gemini: Vec<Part>,
}

/// What claude has printed for one session.
#[derive(Default)]
struct Session {
    /// The sum of the figures for each turn. Only `stream-json` counts subagents in them.
    turns: u64,
    /// In any other format, the running total, which does count them.
    total: Option<u64>,
    /// The messages since its last total, by id. Each block of a message repeats that message's usage.
    messages: HashMap<String, u64>,
}

/// The fields stay raw until the type is known, since other events use the same names for other things.
#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    session_id: Option<String>,
    thread_id: Option<String>,
    #[serde(borrow)]
    usage: Option<&'a RawValue>,
    #[serde(rename = "modelUsage")]
    model_usage: Option<&'a RawValue>,
    model_usage_since_last_result: Option<&'a RawValue>,
    stats: Option<&'a RawValue>,
    timestamp: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
    #[serde(alias = "api_error_status")]
    error_status: Option<u16>,
    retry_delay_ms: Option<f64>,
}

/// codex's `input_tokens` includes its cached tokens, and its `output_tokens` the reasoning. claude's `input_tokens`
/// leaves out both kinds of cache tokens.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Usage {
    #[serde(alias = "inputTokens")]
    input_tokens: Option<u64>,
    #[serde(alias = "outputTokens")]
    output_tokens: Option<u64>,
    cached_input_tokens: Option<u64>,
    #[serde(alias = "cacheCreationInputTokens")]
    cache_creation_input_tokens: Option<u64>,
    #[serde(alias = "cacheReadInputTokens")]
    cache_read_input_tokens: Option<u64>,
}

impl Usage {
    fn tokens(&self, count_cached: bool) -> u64 {
        let plain =
            sum([self.input_tokens, self.output_tokens, self.cache_creation_input_tokens].into_iter().flatten());
        match count_cached {
            true => plain.saturating_add(self.cache_read_input_tokens.unwrap_or(0)),
            false => plain.saturating_sub(self.cached_input_tokens.unwrap_or(0)),
        }
    }
}

/// gemini's `total_tokens` includes its cached tokens and its thoughts.
#[derive(Deserialize)]
struct Stats {
    total_tokens: u64,
    #[serde(default)]
    cached: u64,
}

#[derive(Deserialize)]
struct ByModel(HashMap<String, Usage>);

impl ByModel {
    fn tokens(&self, count_cached: bool) -> u64 {
        sum(self.0.values().map(|usage| usage.tokens(count_cached)))
    }
}

fn add(total: &mut u64, tokens: u64) {
    *total = total.saturating_add(tokens);
}

fn sum(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, u64::saturating_add)
}

fn parse<T: DeserializeOwned>(raw: Option<&RawValue>) -> Option<T> {
    serde_json::from_str(raw?.get()).ok()
}

/// Returns the event of codex's that ends `line`, if the line is not JSON as a whole. A pipe takes a long line in
/// pieces, and another run's short line can land between two of them.
fn spliced_event(line: &str) -> Option<&str> {
    let start = line.rfind(r#"{"type":"turn."#).max(line.rfind(r#"{"type":"thread."#))?;
    (start > 0 && serde_json::from_str::<&RawValue>(line).is_err()).then(|| &line[start..])
}

impl Meter {
    pub fn new(count_cached: bool) -> Self {
        Self { count_cached, ..Self::default() }
    }

    /// Takes the next piece of output, cut anywhere. Returns the last 429 in the lines that it completes.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Option<RateLimited> {
        let mut limited = None;
        while let Some(end) = memchr::memchr(b'\n', bytes) {
            self.extend(&bytes[..end]);
            limited = self.end_line().or(limited);
            bytes = &bytes[end + 1..];
        }
        self.extend(bytes);
        limited
    }

    pub fn finish(mut self, history: &History) -> (Used, Option<RateLimited>) {
        let limited = self.end_line();
        let cached = self.count_cached;
        let (mut parts, mut is_complete) = self.codex.finish(history, cached);
        for (id, Session { turns, total, messages }) in self.sessions {
            let mut tokens = total.map_or(turns, |total| match history.earlier_in_claude(&id) {
                Earlier::Nothing => total,
                Earlier::Used(earlier) => total.saturating_sub(earlier.tokens(cached)).max(turns),
                Earlier::Unrecorded => turns,
            });
            is_complete &= messages.is_empty();
            add(&mut tokens, sum(messages.into_values()));
            parts.push(Part::new(&id, tokens));
        }
        parts.extend(self.gemini);
        (Used { is_complete: is_complete && !parts.is_empty(), parts }, limited)
    }

    fn extend(&mut self, bytes: &[u8]) {
        // What starts neither as JSON nor as a byte-order mark is not kept, so other output costs no memory.
        let first = bytes.trim_ascii_start().first();
        let is_other = self.line.is_empty() && first.is_some_and(|first| !b"{[\xef".contains(first));
        self.skipping |= is_other || self.line.len() + bytes.len() > LONGEST_LINE;
        if !self.skipping {
            self.line.extend_from_slice(bytes);
        }
    }

    fn end_line(&mut self) -> Option<RateLimited> {
        let mut line = std::mem::take(&mut self.line);
        let matters = |word: &&str| memmem::find(&line, word.as_bytes()).is_some();
        let skip = std::mem::take(&mut self.skipping) || !TELLING.iter().any(matters);
        let limited = if skip { None } else { self.read(&String::from_utf8_lossy(&line)) };
        line.clear();
        self.line = line;
        limited
    }

    fn read(&mut self, line: &str) -> Option<RateLimited> {
        let line = crate::text::without_bom(line);
        // With --verbose, claude's `json` format is one array of all events.
        match serde_json::from_str::<Vec<&RawValue>>(line) {
            Ok(events) => events.into_iter().fold(None, |limited, event| self.event(event.get()).or(limited)),
            Err(_) => self.event(line).or_else(|| self.event(spliced_event(line)?)),
        }
    }

    fn event(&mut self, json: &str) -> Option<RateLimited> {
        #[derive(Deserialize)]
        struct Message {
            id: String,
            usage: Usage,
        }
        #[derive(Deserialize)]
        struct Failure {
            message: String,
        }
        let event: Event = serde_json::from_str(json).ok()?;
        let cached = self.count_cached;
        let usage = parse::<Usage>(event.usage).map(|usage| usage.tokens(cached));
        let by_model = |raw| parse::<ByModel>(raw).filter(|all| !all.0.is_empty()).map(|all| all.tokens(cached));
        match event.r#type {
            "thread.started" => self.codex.start_thread(event.thread_id.unwrap_or_default()),
            "turn.started" => self.codex.start_turn(),
            "turn.completed" => self.codex.end_turn(usage),
            "turn.failed" => {
                self.codex.end_turn(None);
                return RateLimited::in_message(&parse::<Failure>(event.error)?.message);
            }
            // codex is about to try again, so a refusal that names no time may well be over already.
            "error" => return RateLimited::in_message(&parse::<String>(event.message)?).filter(|it| it.0.is_some()),
            "assistant" => {
                let Message { id, usage } = parse(event.message)?;
                let session = self.sessions.entry(event.session_id.unwrap_or_default()).or_default();
                session.messages.insert(id, usage.tokens(cached));
            }
            "result" if event.stats.is_some() && usage.is_none() => {
                let stats: Stats = parse(event.stats)?;
                let uncounted = if cached { 0 } else { stats.cached };
                let tokens = stats.total_tokens.saturating_sub(uncounted);
                // The result names no session, but its time tells it from any other.
                let time = parse::<String>(event.timestamp).unwrap_or_default();
                self.gemini.push(Part::new(&format!("gemini {time} {tokens}"), tokens));
            }
            "result" => {
                let (recent, total) = (by_model(event.model_usage_since_last_result), by_model(event.model_usage));
                let used = recent.or(usage).or(total)?;
                let session = self.sessions.entry(event.session_id.unwrap_or_default()).or_default();
                add(&mut session.turns, used);
                session.total = total.filter(|_| event.model_usage_since_last_result.is_none());
                session.messages.clear();
            }
            _ => {}
        }
        let delay = event.retry_delay_ms.and_then(|millis| Duration::try_from_secs_f64(millis / 1000.0).ok());
        (matches!(event.r#type, "result" | "system") && event.error_status == Some(429)).then_some(RateLimited(delay))
    }
}
