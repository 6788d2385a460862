//! The provider and the model that opencode 1.19 calls.

use std::cmp::Reverse;

use super::Opencode;
use crate::agent::{
    account::stored,
    tree::{items, strings},
};

/// It prefers a model whose name holds one of these, the last most.
const FAVOURITES: [&str; 4] = ["gpt-5", "claude-sonnet-4", "big-pickle", "gemini-3-pro"];

impl Opencode {
    /// Returns the provider and its model. With none named, it takes the model last used, or else the best one of its
    /// first provider. The model is empty where its catalogue, which we cannot read, decides.
    pub fn choice(&self) -> Option<(String, String)> {
        if let Some(model) = self.model_name() {
            return model.value.split_once('/').map(|(provider, model)| (provider.into(), model.into()));
        }
        self.last_used().or_else(|| {
            let provider = self.first_provider()?;
            let rank = |model: &&str| {
                (FAVOURITES.iter().position(|name| model.contains(name)), model.contains("latest"), model.to_string())
            };
            Some((provider.into(), self.models_of(provider).max_by_key(rank).unwrap_or_default().into()))
        })
    }

    fn last_used(&self) -> Option<(String, String)> {
        let state = stored(self.launch, &self.dirs()[2].join("model.json"));
        items(&state.tree["recent"]).find_map(|entry| {
            let (provider, model) = (entry["providerID"].as_str()?, entry["modelID"].as_str()?);
            let is_offered = match self.settings.get(&["provider", provider, "models"]) {
                Some(_) => self.models_of(provider).any(|listed| listed == model),
                None => self.has_key_variable(provider) || self.logins().tree[provider].is_object(),
            };
            (is_offered && self.is_enabled(provider)).then(|| (provider.into(), model.into()))
        })
    }

    /// Of the configured providers, those with a key in a variable come first, and then those with a stored key.
    fn first_provider(&self) -> Option<&str> {
        let has_models = |provider: &str| {
            self.models_of(provider).next().is_some() || self.settings.get(&["provider", provider, "npm"]).is_none()
        };
        let usable = self.settings.names(&["provider"]).filter(|name| self.is_enabled(name) && has_models(name));
        let logins = self.logins();
        usable.min_by_key(|&name| {
            let has_key = (self.has_key_variable(name), logins.tree[name]["type"] == "api");
            (Reverse(has_key), self.settings.position(&["provider", name]))
        })
    }

    fn has_key_variable(&self, provider: &str) -> bool {
        self.key_variables(provider).iter().any(|name| self.launch.env.non_empty(name).is_some())
    }

    fn is_enabled(&self, provider: &str) -> bool {
        is_listed(&self.settings.merged, ["enabled_providers", "disabled_providers"], provider)
    }

    fn models_of(&self, provider: &str) -> impl Iterator<Item = &str> {
        let table = &self.settings.merged["provider"][provider];
        let models = self.settings.names(&["provider", provider, "models"]);
        models.filter(|model| is_listed(table, ["whitelist", "blacklist"], model))
    }
}

/// Whether `name` is on the table's list of those allowed, if it has one, and not on its list of those denied.
fn is_listed(table: &serde_json::Value, [allowed, denied]: [&str; 2], name: &str) -> bool {
    let holds = |list: &str| strings(&table[list]).any(|listed| listed == name);
    (!table[allowed].is_array() || holds(allowed)) && !holds(denied)
}
