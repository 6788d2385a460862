//! What in Kitsoki's state would block its calls, and the same state without that.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::config::{KitsokiConfig, OVERSIZED, QuotaSettings};
use crate::{
    host::process::Process,
    text::{self, human},
};

/// Go's zero time.
const UNSET: &str = "0001-01-01T00:00:00Z";
/// A time may be this far ahead because the clock was corrected.
const SLACK: SignedDuration = SignedDuration::from_mins(5);
/// Stands for a length of time whose setting is not at hand.
const UNKNOWN_PERIOD: SignedDuration = SignedDuration::from_hours(6);

pub struct StateReview {
    pub faults: Vec<StateFault>,
    /// `None` if nothing can be saved.
    pub repaired: Option<Value>,
}

pub struct StateFault {
    pub message: String,
    /// False for an entry of a profile that is no longer limited.
    pub in_use: bool,
}

/// As strict as Go's decoder: a value of the wrong type anywhere fails the whole file, and `null` is always allowed.
#[derive(Deserialize)]
#[expect(dead_code, reason = "some fields matter only for their type")]
struct ProviderState {
    window_start: Option<GoTime>,
    window_tokens: Option<i64>,
    observed_calls: Option<i64>,
    observed_tokens: Option<i64>,
    last_observed_tokens: Option<i64>,
    last_estimated_tokens: Option<i64>,
    last_rate_limited_at: Option<GoTime>,
    backoff_until: Option<GoTime>,
    reservations: Option<BTreeMap<String, Option<Reservation>>>,
    last_throttle_reason: Option<String>,
    last_throttle_until: Option<GoTime>,
    last_throttle_duration_ms: Option<i64>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[expect(dead_code, reason = "some fields matter only for their type")]
struct Reservation {
    tokens: Option<i64>,
    started_at: Option<GoTime>,
    expires_at: Option<GoTime>,
    pid: Option<i32>,
}

/// `None` is Go's zero time.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
struct GoTime(Option<Timestamp>);

impl TryFrom<String> for GoTime {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.parse() {
            _ if text.as_bytes().get(10) != Some(&b'T') => Err("a time is not in RFC 3339's form"),
            Ok(_) if text == UNSET => Ok(Self(None)),
            Ok(time) => Ok(Self(Some(time))),
            // Go's range ends a day after jiff's.
            Err(_) if text.starts_with("9999-12-3") => Ok(Self(Some(Timestamp::MAX))),
            Err(_) => Err("a time is not in RFC 3339's form"),
        }
    }
}

pub fn inspect(bytes: &[u8], config: &KitsokiConfig) -> StateReview {
    let unparsable = |why: &dyn std::fmt::Display| StateFault {
        message: format!("Every call fails, since Kitsoki cannot parse the file: {why}."),
        in_use: true,
    };
    let whole = String::from_utf8_lossy(bytes);
    let json = text::without_bom(&whole);
    let mut faults = Vec::new();
    if json.len() < whole.len() {
        faults.push(unparsable(&"it starts with a byte-order mark"));
    }
    let mut state = match serde_json::from_str::<Option<serde_json::Map<String, Value>>>(json) {
        Ok(state) => state.unwrap_or_default(),
        Err(_) if json.trim().is_empty() => return StateReview { faults, repaired: None },
        Err(error) => return StateReview { faults: vec![unparsable(&error)], repaired: None },
    };
    state.retain(|key, value| {
        let sound = match key.as_str() {
            _ if value.is_null() => true,
            "schema" => value.is_string(),
            "updated" => GoTime::deserialize(&*value).is_ok(),
            "profiles" => value.is_object(),
            _ => true,
        };
        if !sound {
            faults.push(unparsable(&format_args!("`{key}` has the wrong type")));
        }
        sound
    });
    if let Some(Value::Object(entries)) = state.get_mut("profiles") {
        entries.retain(|key, stored| {
            let entry = Option::<ProviderState>::deserialize(&*stored);
            match &entry {
                Ok(None) => {}
                Ok(Some(entry)) => faults.extend(repair_entry(key, entry, stored, config)),
                Err(error) => faults.push(unparsable(&format_args!("in the entry {key}, {error}"))),
            }
            entry.is_ok()
        });
    }
    StateReview { faults, repaired: Some(state.into()) }
}

/// Clears from `stored` each fault of `entry`, which was read from it. A key is `profile|backend|model|endpoint`.
fn repair_entry(key: &str, entry: &ProviderState, stored: &mut Value, config: &KitsokiConfig) -> Vec<StateFault> {
    let now = Timestamp::now();
    let profile = key.split('|').next().unwrap_or(key);
    let limits = config.limits(profile);
    let ahead = |time: Option<GoTime>, allowed: SignedDuration| {
        let ahead = time?.0?.duration_since(now);
        (ahead > allowed.saturating_add(SLACK)).then(|| human(ahead.unsigned_abs()))
    };
    let mut messages = Vec::new();

    if let Some(against) = poisoned_mean(entry, limits) {
        messages.push(format!("Each call of {key} reserves the mean of past calls, {against}. {OVERSIZED}"));
        stored["observed_calls"] = 0.into();
        stored["observed_tokens"] = 0.into();
    }
    if let Some(ahead) = ahead(entry.window_start, SignedDuration::ZERO) {
        messages.push(format!("Calls of {key} stall once its window is full: that window starts in {ahead}."));
        stored["window_start"] = UNSET.into();
        stored["window_tokens"] = 0.into();
    }
    if let Some(ahead) = ahead(entry.backoff_until, limits.map_or(UNKNOWN_PERIOD, QuotaSettings::window)) {
        messages.push(format!("No call of {key} is admitted for {ahead}, which is longer than any backoff."));
        stored["backoff_until"] = UNSET.into();
    }
    let lease = limits.map_or(UNKNOWN_PERIOD, QuotaSettings::lease);
    for (id, reservation) in entry.reservations.iter().flatten() {
        if let Some(why) = why_stuck(reservation.unwrap_or_default(), lease, now) {
            messages.push(format!("A slot of {key} stays taken, by a reservation that {why}."));
            stored["reservations"].as_object_mut().map(|reservations| reservations.remove(id));
        }
    }
    // The `ladder` entries are the cooldowns of Kitsoki's fallback between providers.
    let in_use = limits.is_some() || !config.is_known() || profile == "ladder";
    messages.into_iter().map(|message| StateFault { message, in_use }).collect()
}

/// Describes a mean size of calls that exceeds the cap.
/// Only a finished call moves the mean, so one that is above the cap stays there.
fn poisoned_mean(entry: &ProviderState, limits: Option<&QuotaSettings>) -> Option<String> {
    let mean = entry.observed_tokens? / entry.observed_calls.filter(|calls| *calls > 0)?;
    let refused_by_an_empty_window =
        entry.last_throttle_reason.as_deref() == Some("tokens") && entry.window_tokens.unwrap_or(0) == 0;
    match limits {
        Some(limits) => {
            limits.cap().filter(|cap| mean > *cap).map(|cap| format!("{mean} tokens, against a cap of {cap}"))
        }
        None => refused_by_an_empty_window.then(|| format!("{mean} tokens, which even an empty window has refused")),
    }
}

/// Says why a reservation will not free its slot. Kitsoki itself removes one that has expired, or whose pid is free.
fn why_stuck(reservation: Reservation, lease: SignedDuration, now: Timestamp) -> Option<String> {
    let holder = match reservation.pid {
        Some(pid @ 1..) => Some(Process::find(pid)?),
        _ => None,
    };
    let Some(expiry) = reservation.expires_at.and_then(|time| time.0) else { return Some("never expires".into()) };
    let left = Some(expiry.duration_since(now)).filter(SignedDuration::is_positive)?;
    if left > lease.saturating_add(SLACK) {
        return Some(format!("expires only in {}", human(left.unsigned_abs())));
    }
    let holder = holder?;
    let made = now.duration_since(reservation.started_at?.0?);
    let age = SignedDuration::try_from(holder.age()).ok()?;
    (made > age + SLACK).then(|| format!("is older than the process that now has its pid, {holder}"))
}
