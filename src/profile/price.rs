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
    /// Returns what these tokens cost in dollars, or the field that is missing for a kind of them. One kind's price does
    /// not stand in for another's, since they differ up to tenfold.
    pub fn of(&self, tokens: Tokens) -> Result<f64, &'static str> {
        let plain = tokens.input.saturating_sub(tokens.cached).saturating_sub(tokens.cache_write);
        let counts = [plain, tokens.cached, tokens.cache_write, tokens.output];
        let used = self.fields().into_iter().zip(counts).filter(|(_, count)| *count > 0);
        let millionths: Result<f64, _> =
            used.map(|((field, price), count)| Ok(price.ok_or(field)? * count as f64)).sum();
        millionths.map(|millionths| millionths / 1e6)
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
