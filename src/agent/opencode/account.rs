//! opencode's provider, credentials and route, as of 1.19.

use std::sync::Arc;

use super::Opencode;
use crate::{
    agent::{
        Account, Credential, Endpoint, Layer, Origin, Owner, Sourced,
        account::{BEARER, key_header, stored, text},
        runtime,
        tree::strings,
    },
    api::Api,
    change::Format,
    host::http::ProxyRules,
    text::{is_among, secret},
};

/// The providers whose variables we know. opencode takes the rest from a catalogue that it downloads.
const VARIABLES: [(&str, &str); 3] =
    [("anthropic", "ANTHROPIC_API_KEY"), ("openai", "OPENAI_API_KEY"), ("openrouter", "OPENROUTER_API_KEY")];

/// The providers to which that catalogue gives a client other than the one for Chat Completions.
const OWN_CLIENTS: &str = "aihubmix amazon-bedrock azure azure-cognitive-services cerebras cloudflare-ai-gateway cohere \
    deepinfra freemodel github-copilot gitlab google-vertex google-vertex-anthropic groq infer merge-gateway meta minimax \
    minimax-cn minimax-cn-coding-plan minimax-coding-plan mistral neosmith opencode opencode-go perplexity \
    perplexity-agent qvac salad-cloud sap-ai-core subconscious thinkingmachines togetherai venice vercel vivgrid watsonx xai";

const LOGINS: &str = "OPENCODE_AUTH_CONTENT";

impl Opencode {
    /// With `{env:…}` and `{file:…}` filled in.
    fn filled(&self, key: &[&str]) -> Option<Sourced<String>> {
        let written = self.settings.get(key)?;
        let Origin::Key(layer, _) = written.origin.clone() else { return None };
        written.and_then(|written| Some(self.expand(written.as_str()?, &layer, &mut Vec::new())))
    }

    /// Its stored keys and logins. A variable that holds JSON takes the file's place.
    pub(super) fn logins(&self) -> Arc<Layer> {
        let parse = |json: &str| Layer::parsed(format!("${LOGINS}"), json.into(), Format::Json, Owner::Launcher);
        match self.launch.env.non_empty(LOGINS).map(parse) {
            Some(given) if given.error.is_none() => given.into(),
            _ => stored(self.launch, &self.dirs()[0].join("auth.json")),
        }
    }

    /// The variables that turn a provider on, as far as we know them.
    pub(super) fn key_variables(&self, provider: &str) -> Vec<&str> {
        match self.settings.get(&["provider", provider, "env"]) {
            Some(listed) => strings(listed.value).collect(),
            None => VARIABLES.iter().filter(|(name, _)| *name == provider).map(|(_, variable)| *variable).collect(),
        }
    }

    pub(super) fn find_account(&self) -> Account {
        let (provider, model) = self.choice().unwrap_or_default();
        let api = self.api_of(&provider, &model);
        let credential = self.credential(&provider, api);
        let base = (self.filled(&["provider", &provider, "options", "baseURL"]))
            .or_else(|| self.filled(&["provider", &provider, "models", &model, "provider", "api"]))
            .or_else(|| self.filled(&["provider", &provider, "api"]));
        let endpoint = base.zip(api).map(|(base, api)| Endpoint {
            // Its clients take a base that ends in the version, and add none.
            version: String::new(),
            headers: self.option_table(&provider, "headers"),
            query: self.option_table(&provider, "queryParams"),
            is_keyless: !self.may_find_key(&provider),
            ..Endpoint::new(base, api)
        });
        let env = &self.launch.env;
        let proxies = ProxyRules { socks: &[], ..ProxyRules::USUAL };
        let client = runtime::client(proxies, runtime::bun_authorities(env), env, env);
        Account { endpoint, credential, displaced: None, client }
    }

    fn api_of(&self, provider: &str, model: &str) -> Option<Api> {
        let of_model = self.settings.text(&["provider", provider, "models", model, "provider", "npm"]);
        match (of_model.or(self.settings.text(&["provider", provider, "npm"])), provider) {
            (Some("@ai-sdk/anthropic"), _) | (None, "anthropic") => Some(Api::Messages),
            (Some("@ai-sdk/openai"), _) | (None, "openai") => Some(Api::Responses),
            (Some("@ai-sdk/google"), _) | (None, "google") => Some(Api::Gemini),
            (Some("@ai-sdk/openai-compatible"), _) => Some(Api::Chat),
            (None, _) if !is_among(OWN_CLIENTS, provider) => Some(Api::Chat),
            _ => None,
        }
    }

    fn credential(&self, provider: &str, api: Option<Api>) -> Credential {
        let header = api.map_or(BEARER, key_header);
        let option = |name| self.filled(&["provider", provider, "options", name]);
        let token = if api == Some(Api::Messages) { option("authToken") } else { None };
        if let Some((key, header)) = option("apiKey").map(|key| (key, header)).or(token.map(|token| (token, BEARER))) {
            if key.value.is_empty() {
                let reason = format!("the key at {} comes to nothing", key.origin);
                return Credential::unusable(reason, "set the variable that it names, or declare it under [secrets]");
            }
            return Credential::key(key, header);
        }
        let saved = self.logins();
        let login = &saved.tree[provider];
        // It sends the value of a variable only if the provider has just that one.
        let variable = if let [only] = self.key_variables(provider)[..] { Some(only) } else { None };
        let key = saved.get(&[provider, "key"]).and_then(|key| key.and_then(text));
        match (key.or_else(|| Sourced::variable(&self.launch.env, variable?)), variable) {
            (Some(key), _) => Credential::key(key, header),
            _ if login["type"] == "oauth" => match &saved.path {
                Some(file) => {
                    Credential::login(file, login["expires"].as_i64().filter(|at| *at > 0), &login["refresh"])
                }
                None => Credential::External("has a login in $OPENCODE_AUTH_CONTENT"),
            },
            (_, Some(_)) if let Some(unreadable) = Credential::unreadable(&saved) => unreadable,
            // A provider of the user's own may need none, which `provider.reachable` finds out.
            (_, Some(variable)) if VARIABLES.iter().any(|(name, _)| *name == provider) => Credential::missing(
                format!("${variable} is not set, and {} holds no login", saved.label),
                "run `opencode auth login`",
            ),
            _ => Credential::External("uses a provider whose key we do not know"),
        }
    }

    /// Whether it might get a key that we do not see, from a variable that only its catalogue names.
    fn may_find_key(&self, provider: &str) -> bool {
        self.logins().tree[provider].is_object()
            || self.key_variables(provider).is_empty()
                && self.launch.env.iter().any(|(name, _)| secret::is_secret_name(name))
    }

    fn option_table(&self, provider: &str, option: &str) -> Vec<(String, String)> {
        let entry = |name: &str| {
            let value = self.filled(&["provider", provider, "options", option, name])?;
            // A project's values could name any file of the user's.
            value.origin.is_trusted(self.launch).then(|| (name.into(), value.value))
        };
        self.settings.names(&["provider", provider, "options", option]).filter_map(entry).collect()
    }
}
