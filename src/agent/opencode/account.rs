//! opencode's provider and credentials.

use serde_json::Value;

use super::Opencode;
use crate::{
    agent::{
        Account, Credential, Endpoint, Origin, Sourced,
        account::{BEARER, stored, text},
    },
    api::Api,
};

/// The providers whose variables we know. opencode takes the rest from a catalogue that it downloads.
const VARIABLES: [(&str, &str); 3] =
    [("anthropic", "ANTHROPIC_API_KEY"), ("openai", "OPENAI_API_KEY"), ("openrouter", "OPENROUTER_API_KEY")];

impl Opencode {
    /// With `{env:…}` and `{file:…}` filled in.
    fn filled(&self, written: Sourced<&Value>) -> Option<Sourced<String>> {
        let Origin::Key(layer, _) = written.origin.clone() else { return None };
        written.and_then(|written| Some(self.expand(written.as_str()?, &layer, &mut Vec::new())))
    }

    pub(super) fn find_account(&self) -> Account {
        let provider = self.choice().unwrap_or_default().0;
        let option = |name| self.settings.get(&["provider", &provider, "options", name]);
        let api = match (self.settings.text(&["provider", &provider, "npm"]), provider.as_str()) {
            (Some("@ai-sdk/anthropic"), _) | (None, "anthropic") => Some(Api::Messages),
            (Some("@ai-sdk/openai"), _) | (None, "openai") => Some(Api::Responses),
            (Some("@ai-sdk/openai-compatible"), _) | (None, "openrouter") => Some(Api::Chat),
            _ => None,
        };
        let header = if api == Some(Api::Messages) { "x-api-key" } else { BEARER };

        let file = self.dirs()[0].join("auth.json");
        let saved = stored(self.launch, &file);
        let login = &saved.tree[&provider];
        let variable = VARIABLES.iter().find(|(name, _)| *name == provider);
        let elsewhere = (saved.get(&[&provider, "key"]).and_then(|key| key.and_then(text)))
            .or_else(|| Sourced::variable(&self.launch.env, variable?.1));
        let credential = match (option("apiKey").and_then(|key| self.filled(key)), elsewhere, variable) {
            (Some(key), ..) if key.value.is_empty() => Credential::Missing {
                reason: format!("the apiKey at {} comes to nothing", key.origin),
                asked_for: true,
                fix: crate::change::Fix::advice("set the variable that it names, or declare it under [secrets]"),
            },
            (Some(key), ..) | (None, Some(key), _) => Credential::key(key, header),
            _ if login["type"] == "oauth" => {
                Credential::login(&file, login["expires"].as_i64().filter(|at| *at > 0), &login["refresh"])
            }
            (_, _, Some(_)) if let Some(unreadable) = Credential::unreadable(&saved) => unreadable,
            (_, _, Some((_, variable))) => Credential::missing(
                format!("${variable} is not set, and {} holds no login", saved.label),
                "run `opencode auth login`",
            ),
            _ => Credential::External("uses a provider whose key we do not know"),
        };

        let header = |name: &str| {
            let value = self.filled(self.settings.get(&["provider", &provider, "options", "headers", name])?)?;
            // A project's headers could name any file of the user's.
            value.origin.is_trusted(self.launch).then(|| (name.into(), value.value))
        };
        let headers = self.settings.names(&["provider", &provider, "options", "headers"]).filter_map(header).collect();
        let endpoint = option("baseURL").and_then(|base| self.filled(base)).zip(api).and_then(|(base, api)| {
            // Its Anthropic client takes a base that ends in /v1, and adds none.
            let trim = |base: String| base.trim_end_matches('/').strip_suffix("/v1").map(str::to_owned);
            Some(Endpoint {
                base: if api == Api::Messages { base.and_then(trim)? } else { base },
                api,
                headers,
                authority_variables: &["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "SSL_CERT_DIR"],
                uses_system_authorities: true,
            })
        });
        Account { endpoint, credential, displaced: None }
    }
}
