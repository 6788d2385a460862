//! What claude-code says that a run spent: tokens by model, dollars, and time in requests.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Add,
    time::Duration,
};

use crate::trace::{Event, EventSink, Json, JsonObject, Tokens};

/// Most of these figures are running totals, so none is emitted before the trace ends.
#[derive(Default)]
pub struct Spending {
    sessions: BTreeMap<String, SessionTotals>,
    /// The models that messages name. A table of usage may spell them otherwise, so they only stand in for one.
    answered_by: BTreeSet<String>,
}

#[derive(Default)]
struct SessionTotals {
    models: BTreeMap<String, Tokens>,
    dollars: Option<f64>,
    /// Whether the price of some model was guessed, if the record says.
    is_guessed: Option<bool>,
    api_millis: Option<f64>,
    /// Whether the running totals include a run that this trace does not hold.
    is_resumed: bool,
}

impl Spending {
    pub fn answered_by(&mut self, model: &str) {
        if !self.answered_by.contains(model) {
            self.answered_by.insert(model.into());
        }
    }

    /// Reads the `result` that ends a turn.
    pub fn result(&mut self, record: &JsonObject) {
        let session = self.sessions.entry(record.get("session_id").word().into()).or_default();
        let (whole, recent) = (record.get("modelUsage"), record.get("model_usage_since_last_result"));
        if recent.is_some() {
            session.add(recent);
            session.is_resumed = all_models(whole) != session.models.values().copied().reduce(Tokens::add);
        } else {
            session.replace(whole, record.get("total_cost_usd"));
        }
        session.api_millis = record.get("duration_api_ms").number();
    }

    /// Reads the `cost-state` that ends a run's part of a transcript.
    pub fn cost_state(&mut self, record: &JsonObject) {
        let session = self.sessions.entry(String::new()).or_default();
        session.replace(record.get("modelUsage"), record.get("totalCostUSD"));
        session.is_guessed = record.get("hasUnknownModelCost").number();
        session.api_millis = record.get("totalAPIDuration").number();
    }

    pub fn emit(&self, sink: &mut dyn EventSink) {
        let sessions = || self.sessions.values();
        let mut models: Vec<_> = sessions().flat_map(|session| session.models.clone()).collect();
        if models.is_empty() {
            models.extend(self.answered_by.iter().map(|name| (name.clone(), Tokens::default())));
        }
        for (name, tokens) in &models {
            sink.emit(Event::Model { name, tokens: *tokens });
        }
        // 2.1.358 prices a model that it does not know as one of its own. Older versions do not say when they guess.
        let are_its_own = !models.is_empty() && models.iter().all(|(name, _)| name.contains("claude"));
        let is_priced = sessions().all(|session| !session.is_guessed.unwrap_or(!are_its_own));
        for session in sessions() {
            if is_priced && let Some(dollars) = session.dollars {
                sink.emit(Event::Cost(dollars));
            }
            if !session.is_resumed
                && let Some(millis) = session.api_millis
                && let Ok(time) = Duration::try_from_secs_f64(millis / 1000.0)
            {
                sink.emit(Event::ModelTime(time));
            }
        }
    }
}

impl SessionTotals {
    fn replace(&mut self, table: Json, dollars: Json) {
        *self = Self::default();
        self.add(table);
        self.dollars = dollars.number();
    }

    fn add(&mut self, table: Json) {
        for (name, usage) in table.object().entries() {
            let usage = usage.object();
            let tokens = self.models.entry(name.into()).or_default();
            *tokens = *tokens + tokens_of(&usage);
            if let Some(dollars) = usage.get("costUSD").number::<f64>() {
                *self.dollars.get_or_insert(0.0) += dollars;
            }
            if usage.get("costBasis").is_some() {
                *self.is_guessed.get_or_insert(false) |= usage.get("costBasis").word() == "unknown";
            }
        }
    }
}

/// Adds up a table of usage by model.
pub fn all_models(table: Json) -> Option<Tokens> {
    table.object().values().map(|usage| tokens_of(&usage.object())).reduce(Tokens::add)
}

fn tokens_of(usage: &JsonObject) -> Tokens {
    let count = |key| usage.get(key).count();
    let (cached, cache_write) = (count("cacheReadInputTokens"), count("cacheCreationInputTokens"));
    let input = count("inputTokens").saturating_add(cached).saturating_add(cache_write);
    Tokens { input, cached, cache_write, output: count("outputTokens") }
}
