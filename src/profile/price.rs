//! What a model's tokens cost, as a profile declares it under `[prices."MODEL"]`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, trace::Tokens};

/// US dollars for a million tokens.
// The fields are optional so that an import may give some of them. A merged profile has `input` and `output`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Price {
    /// Input that was not read from the provider's cache.
    pub input: Option<f64>,
    /// Input that was. Default: the same as `input`.
    pub cached: Option<f64>,
    /// Output, reasoning included.
    pub output: Option<f64>,
}

const HIGHEST: f64 = 1e6;

impl Price {
    /// Returns what these tokens cost, in dollars.
    pub fn of(&self, tokens: Tokens) -> Option<f64> {
        let input = tokens.input.saturating_sub(tokens.cached) as f64 * self.input?;
        let cached = tokens.cached as f64 * self.cached.or(self.input)?;
        Some((input + cached + tokens.output as f64 * self.output?) / 1e6)
    }

    /// Returns an error with the field that it is about, or with `None` if a field is missing.
    pub(super) fn validate(&self) -> Result<(), (Option<&'static str>, Error)> {
        for (field, price) in [("input", self.input), ("cached", self.cached), ("output", self.output)] {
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
