//! What a request takes of a quota: an estimate before it is sent, and the price of its real usage afterwards.

use std::{
    collections::HashMap,
    num::NonZeroU64,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{Origin, request::ModelRequest};
use crate::{
    api::{BYTES_PER_TOKEN, RateLimits},
    quota::{Cost, Settings},
    trace::Tokens,
};

/// The input is reserved with this much to spare. That covers errors of the estimate, and the provider's counting a
/// request a little later than the quota does. What is not used comes back.
const MARGIN: f64 = 1.1;
/// The output that is reserved until a host has been seen to reply, unless a quarter of a budget is less.
const FIRST_OUTPUT: u64 = 4096;
/// The bounds of what is learned of a host's tokens for each byte. One odd request must not spoil the next estimates.
const TOKENS_PER_BYTE: (f64, f64) = (1.0 / 6.0, 1.0);
/// How long Anthropic's cache keeps a prompt by default.
const CACHE_LIFE: Duration = Duration::from_secs(300);
const MAX_PARTS: usize = 100_000;
const MAX_MODELS: usize = 1000;

pub struct Estimator {
    settings: Settings,
    hosts: Mutex<HashMap<Origin, HostHistory>>,
    /// When each part of a prompt was last sent, by its digest. It is empty where cached input counts.
    sent: Mutex<HashMap<u64, Instant>>,
    /// Only the models that have a lower limit than the quota are here.
    weights: Mutex<HashMap<(Origin, Option<String>), Weights>>,
}

#[derive(Clone, Copy)]
struct HostHistory {
    /// The bytes of recent requests, and the tokens that they came to. Each request halves the share of those before.
    bytes: f64,
    tokens: f64,
    output: Option<u64>,
    /// When it last read a prompt from its cache.
    cache_hit: Option<Instant>,
}

impl Default for HostHistory {
    fn default() -> Self {
        Self { bytes: 1000.0 * BYTES_PER_TOKEN as f64, tokens: 1000.0, output: None, cache_hit: None }
    }
}

/// How many times over a model's requests count against each budget. A model that is allowed half of the quota's
/// limit counts twice, which holds it to its own limit and slows no other model that is used alone.
#[derive(Clone, Copy, PartialEq)]
struct Weights {
    tokens: f64,
    input: f64,
    output: f64,
    requests: f64,
}

const UNWEIGHTED: Weights = Weights { tokens: 1.0, input: 1.0, output: 1.0, requests: 1.0 };

impl Estimator {
    pub fn new(settings: Settings) -> Self {
        Self { settings, hosts: Mutex::default(), sent: Mutex::default(), weights: Mutex::default() }
    }

    pub fn is_cache_free(&self) -> bool {
        self.settings.count_cached == Some(false)
    }

    /// Returns what a request is likely to use. Its output cap can only lower that: 128,000 would fill most budgets.
    pub fn estimate(&self, request: &ModelRequest) -> Tokens {
        let host = self.hosts.lock().get(&request.origin).copied().unwrap_or_default();
        let ratio = (host.tokens / host.bytes).clamp(TOKENS_PER_BYTE.0, TOKENS_PER_BYTE.1);
        let tokens = |bytes: usize| (bytes as f64 * ratio * MARGIN).ceil() as u64;
        let uses_cache = self.is_cache_free() && host.cache_hit.is_some_and(|hit| hit.elapsed() < CACHE_LIFE);
        let cached = if uses_cache { self.bytes_sent_before(request) } else { 0 };
        let budgets = [self.settings.tokens, self.settings.output_tokens].into_iter().flatten();
        let mut output =
            host.output.unwrap_or_else(|| budgets.map(|budget| budget.get() / 4).fold(FIRST_OUTPUT, u64::min));
        if self.settings.output_tokens.is_some() {
            output = output.min(request.content().output_cap.unwrap_or(output));
        }
        Tokens { input: tokens(request.size()), cached: tokens(cached), cache_write: 0, output }
    }

    fn bytes_sent_before(&self, request: &ModelRequest) -> usize {
        let parts = &request.content().parts;
        let sent = self.sent.lock();
        let is_cached = |digest| sent.get(digest).is_some_and(|when| when.elapsed() < CACHE_LIFE);
        parts.iter().filter(|(digest, _)| is_cached(digest)).map(|(_, length)| length).sum()
    }

    pub fn cost(&self, request: &ModelRequest, used: Tokens) -> Cost {
        // Looking the model up means parsing the body, which most requests need not wait for.
        let mut weights = UNWEIGHTED;
        if !self.weights.lock().is_empty() {
            let model = (request.origin.clone(), request.content().model.clone());
            weights = self.weights.lock().get(&model).copied().unwrap_or(UNWEIGHTED);
        }
        let input = used.input.saturating_sub(if self.is_cache_free() { used.cached } else { 0 });
        let weighed = |tokens: u64, weight: f64| (tokens as f64 * weight).ceil() as u64;
        Cost {
            tokens: weighed(input.saturating_add(used.output), weights.tokens),
            input: weighed(input, weights.input),
            output: weighed(used.output, weights.output),
            requests: weights.requests,
        }
    }

    pub fn learn_usage(&self, request: &ModelRequest, used: Tokens) {
        let now = Instant::now();
        let size = request.size();
        let mut hosts = self.hosts.lock();
        let host = hosts.entry(request.origin.clone()).or_default();
        host.bytes = host.bytes / 2.0 + size as f64;
        host.tokens = host.tokens / 2.0 + used.input as f64;
        host.output = Some(host.output.map_or(used.output, |recent| recent.midpoint(used.output)));
        if used.cached > 0 {
            host.cache_hit = Some(now);
        }
        drop(hosts);
        if self.is_cache_free() {
            let parts = &request.content().parts;
            let mut sent = self.sent.lock();
            if sent.len() > MAX_PARTS {
                sent.clear();
            }
            sent.extend(parts.iter().take(MAX_PARTS).map(|(digest, _)| (*digest, now)));
        }
    }

    /// Takes note of the limits in a reply's headers. Returns whether they are the first to lower one for that model.
    pub fn learn_limits(&self, request: &ModelRequest, said: RateLimits) -> bool {
        if said == RateLimits::default() {
            return false;
        }
        let minutes = self.settings.window().as_secs_f64() / 60.0;
        let weight = |set: Option<NonZeroU64>, said: Option<u64>| match (set, said) {
            (Some(set), Some(each_minute)) => (set.get() as f64 / (each_minute as f64 * minutes)).max(1.0),
            _ => 1.0,
        };
        let new = Weights {
            tokens: weight(self.settings.tokens, said.tokens),
            input: weight(self.settings.input_tokens, said.input),
            output: weight(self.settings.output_tokens, said.output),
            requests: weight(self.settings.requests, said.requests),
        };
        let model = (request.origin.clone(), request.content().model.clone());
        let mut weights = self.weights.lock();
        let was_lowered = weights.remove(&model).is_some();
        if new == UNWEIGHTED || weights.len() >= MAX_MODELS {
            return false;
        }
        weights.insert(model, new);
        !was_lowered
    }
}
