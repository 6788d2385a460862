//! What providers say of their rate limits, in the headers of a reply.

use std::{collections::BTreeMap, fmt, time::Duration};

use hyper::HeaderMap;

/// The limits for each minute. Groq's limit on requests is for a day, and so holds for a minute too.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct RateLimits {
    pub tokens: Option<u64>,
    pub input: Option<u64>,
    pub output: Option<u64>,
    pub requests: Option<u64>,
}

impl RateLimits {
    pub fn of(headers: &HeaderMap) -> Self {
        // Azure gives -1 or 0 for a limit that it does not know.
        let limit = |name: &&str| text(headers, name)?.parse().ok().filter(|&limit: &u64| limit > 0);
        let lowest = |names: &[&str]| names.iter().filter_map(limit).min();
        Self {
            tokens: lowest(&[
                "anthropic-ratelimit-tokens-limit",
                "x-ratelimit-limit-tokens",
                "x-ratelimit-limit-project-tokens",
            ]),
            input: lowest(&["anthropic-ratelimit-input-tokens-limit"]),
            output: lowest(&["anthropic-ratelimit-output-tokens-limit"]),
            requests: lowest(&["anthropic-ratelimit-requests-limit", "x-ratelimit-limit-requests"]),
        }
    }
}

impl fmt::Display for RateLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tokens, input, output, requests } = *self;
        let limits = [(tokens, "tokens"), (input, "input tokens"), (output, "output tokens"), (requests, "requests")];
        let stated: Vec<_> = limits.iter().filter_map(|(limit, unit)| Some(format!("{} {unit}", (*limit)?))).collect();
        write!(f, "{} a minute", stated.join(", "))
    }
}

/// Returns how much of a subscription is used, by the header that says so: a fraction or a percentage, as it was sent.
pub fn subscription_use(headers: &HeaderMap) -> BTreeMap<&'static str, f64> {
    let names = [
        "anthropic-ratelimit-unified-5h-utilization",
        "anthropic-ratelimit-unified-7d-utilization",
        "x-codex-primary-used-percent",
        "x-codex-secondary-used-percent",
    ];
    names.into_iter().filter_map(|name| Some((name, text(headers, name)?.parse().ok()?))).collect()
}

/// Returns the wait that the headers of a 429 ask for.
pub fn requested_wait(headers: &HeaderMap) -> Option<Duration> {
    let in_milliseconds = text(headers, "retry-after-ms").and_then(seconds).map(|wait| wait / 1000);
    in_milliseconds.or_else(|| retry_after(text(headers, "retry-after")?))
}

/// Returns the time until OpenAI's limits are whole again, which it writes as in `6m0s`.
pub fn time_to_reset(headers: &HeaderMap) -> Option<Duration> {
    let time = |name| text(headers, name)?.parse::<jiff::SignedDuration>().ok()?.try_into().ok();
    ["x-ratelimit-reset-tokens", "x-ratelimit-reset-requests"].into_iter().filter_map(time).max()
}

/// Reads the two forms of `Retry-After` (RFC 9110, section 10.2.3), or a time as in Anthropic's reset headers.
pub fn retry_after(text: &str) -> Option<Duration> {
    let text = text.trim();
    seconds(text).or_else(|| {
        let then = jiff::fmt::rfc2822::parse(text).map(|date| date.timestamp()).or_else(|_| text.parse()).ok()?;
        Some(then.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
    })
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse().ok()?).ok()
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
