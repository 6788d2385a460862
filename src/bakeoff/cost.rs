//! What a run's tokens cost. No price is built in.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::run::{Run, safe_line};
use crate::{profile::Price, trace::Tokens};

/// Replaces a run's own figure with its cost by the profile's prices, if those cover all its tokens.
pub fn apply_prices(run: &mut Run, prices: &BTreeMap<String, Price>) {
    let Some(shares) = run.tokens.and_then(|tokens| shares(tokens, &run.tokens_by_model, prices)) else { return };
    let cost = |(model, tokens): (&str, Tokens)| {
        prices[model].of(tokens).map_err(|field| safe_line(&format!("prices.{model:?}.{field}")))
    };
    match shares.into_iter().map(cost).sum() {
        Ok(dollars) => run.cost = Some(rounded(dollars)),
        Err(key) => run.missing_price = Some(key),
    }
}

/// Divides `tokens` among the models by whose prices they are paid, if all have prices. `models` has each model that the
/// run used, with as much of `tokens` as is known to be its own.
fn shares<'a>(
    tokens: Tokens,
    models: &'a BTreeMap<String, Tokens>,
    prices: &BTreeMap<String, Price>,
) -> Option<Vec<(&'a str, Tokens)>> {
    if tokens.total() == 0 {
        return Some(Vec::new());
    }
    if models.values().fold(Tokens::default(), |sum, &share| sum + share) == tokens {
        let used = models.iter().filter(|(_, share)| share.total() > 0);
        return used.map(|(model, &share)| prices.contains_key(model).then_some((model.as_str(), share))).collect();
    }
    // Whose tokens are whose does not matter if all cost the same.
    models.keys().map(|model| prices.get(model)).all_equal_value().ok()??;
    Some(vec![(models.keys().next()?, tokens)])
}

/// Rounds to a billionth of a dollar, which drops the noise of binary fractions.
pub fn rounded(dollars: f64) -> f64 {
    // An empty sum is -0, which adding 0 makes plain.
    (dollars * 1e9).round() / 1e9 + 0.0
}
