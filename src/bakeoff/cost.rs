//! What a run's tokens cost. No price is built in.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::{profile::Price, trace::Tokens};

/// Returns the dollars that `tokens` cost by the profile's prices, if those cover them all. `models` has each model that
/// the run used, with as much of `tokens` as is known to be its own.
pub fn by_prices(tokens: Tokens, models: &BTreeMap<String, Tokens>, prices: &BTreeMap<String, Price>) -> Option<f64> {
    if tokens.total() == 0 {
        return Some(0.0);
    }
    if models.values().fold(Tokens::default(), |sum, &share| sum + share) == tokens {
        let used = models.iter().filter(|(_, share)| share.total() > 0);
        return used.map(|(model, &share)| prices.get(model)?.of(share)).sum();
    }
    // Whose tokens are whose does not matter if all cost the same.
    models.keys().map(|model| prices.get(model)).all_equal_value().ok()??.of(tokens)
}

/// Rounds to a billionth of a dollar, which drops the noise of binary fractions.
pub fn rounded(dollars: f64) -> f64 {
    (dollars * 1e9).round() / 1e9
}
