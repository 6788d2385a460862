//! What a model's tokens cost, as a profile declares it under `[prices."MODEL"]`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, trace::Tokens};

/// US dollars for a million tokens.
// The fields are optional so that an import may give some of them. A merged profile has `input` and `output`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Price {
    /// Input that was neither read from the provider's cache nor written to it.
    pub input: Option<f64>,
    /// Input that was read from the cache.
    pub cached: Option<f64>,
    /// Input that was written to the cache.
    pub cache_write: Option<f64>,
    /// Output, reasoning included.
    pub output: Option<f64>,
}

const HIGHEST: f64 = 1e6;

impl Price {
    /// Returns what these tokens cost in dollars, if no field is [missing](Self::missing_for).
    pub fn of(&self, tokens: Tokens) -> Option<f64> {
        self.used_by(tokens).map(|((_, price), count)| Some(price? * count as f64 / 1e6)).sum()
    }

    /// Returns the fields that it lacks for these tokens. One kind's price does not stand in for another's, since they
    /// differ up to tenfold.
    pub fn missing_for(&self, tokens: Tokens) -> impl Iterator<Item = &'static str> {
        self.used_by(tokens).filter_map(|((field, price), _)| price.is_none().then_some(field))
    }

    /// Returns each field whose kind is among these tokens, with its count.
    fn used_by(&self, tokens: Tokens) -> impl Iterator<Item = ((&'static str, Option<f64>), u64)> {
        let plain = tokens.input.saturating_sub(tokens.cached).saturating_sub(tokens.cache_write);
        let counts = [plain, tokens.cached, tokens.cache_write, tokens.output];
        self.fields().into_iter().zip(counts).filter(|(_, count)| *count > 0)
    }

    fn fields(&self) -> [(&'static str, Option<f64>); 4] {
        [("input", self.input), ("cached", self.cached), ("cache_write", self.cache_write), ("output", self.output)]
    }

    /// Returns an error with the field that it is about, or with `None` if a field is missing.
    pub(super) fn validate(&self) -> Result<(), (Option<&'static str>, Error)> {
        for (field, price) in self.fields() {
            if price.is_some_and(|price| !(0.0..=HIGHEST).contains(&price)) {
                let message = format!("`{field}` is in dollars for a million tokens, from 0 to {HIGHEST}");
                return Err((Some(field), Error::new(message)));
            }
        }
        if self.input.is_none() || self.output.is_none() {
            return Err((None, Error::new("a price needs `input` and `output`, in dollars for a million tokens")));
        }
        Ok(())
    }
}
