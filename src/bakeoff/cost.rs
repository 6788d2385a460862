//! What a run's tokens cost. No price is built in.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::run::{Run, safe_line};
use crate::{profile::Price, trace::Tokens};

/// Replaces a run's own figure with its cost by the profile's prices, if those cover all its tokens. Otherwise notes the
/// keys that they lack.
pub fn apply_prices(run: &mut Run, prices: &BTreeMap<String, Price>) {
    let Some(tokens) = run.tokens else { return };
    // A harness puts its provider's name before the model's.
    let entry = |model: &str| prices.get_key_value(model).or_else(|| prices.get_key_value(model.split_once('/')?.1));
    let models = &run.tokens_by_model;
    let is_divided = models.values().fold(Tokens::default(), |sum, &share| sum + share) == tokens;
    let shares = models.iter().map(|(model, &share)| (model, if is_divided { share } else { tokens }));
    let shares = shares.filter(|(_, share)| share.total() > 0).collect_vec();
    let mut costs = shares.iter().map(|&(model, share)| entry(model)?.1.of(share));
    // Whose tokens are whose does not matter if they cost the same either way.
    let cost = if is_divided || tokens.total() == 0 { costs.sum() } else { costs.all_equal_value().ok().flatten() };
    if cost.is_some() {
        run.cost = cost.map(rounded);
    } else if run.cost.is_none() || shares.iter().any(|(model, _)| entry(model).is_some()) {
        let missing = |&(model, share): &(&String, Tokens)| match entry(model) {
            Some((name, price)) => price.missing_for(share).map(|field| format!("prices.{name:?}.{field}")).collect(),
            None => vec![format!("prices.{model:?}")],
        };
        run.missing_prices = shares.iter().flat_map(missing).map(|key| safe_line(&key)).collect();
    }
}

/// Rounds to a billionth of a dollar, which drops the noise of binary fractions.
pub fn rounded(dollars: f64) -> f64 {
    // An empty sum is -0, which adding 0 makes plain.
    (dollars * 1e9).round() / 1e9 + 0.0
}
