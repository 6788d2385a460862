//! codex's provider and credentials.

use serde_json::Value;

use super::Codex;
use crate::{
    agent::{
        Account, Credential, Endpoint, Key, Owner, Sourced,
        account::{BEARER, stored, text, token_expiry},
        tree::string_table,
    },
    api::Api,
    text::Secret,
};

/// codex does not trim a key, and silently leaves out a header that has a line end in it.
fn bearer(found: Sourced<String>) -> Credential {
    Credential::Key(Key { secret: found.map(Secret::from), header: BEARER, trimmed: false })
}

impl Codex {
    /// A setting from any layer but the project's, which may not choose where the key goes.
    fn own_setting(&self, key: &[&str]) -> Option<Sourced<&Value>> {
        self.settings.iter().rev().filter(|layer| layer.owner != Owner::Project).find_map(|layer| layer.get(key))
    }

    pub(super) fn find_account(&self) -> Account {
        let name = self.own_setting(&["model_provider"]).and_then(|name| name.value.as_str()).unwrap_or("openai");
        let field = |field| self.own_setting(&["model_providers", name, field]);
        let string = |name| field(name)?.and_then(text);
        let uses_openai = name == "openai" || field("requires_openai_auth").is_some_and(|set| *set.value == true);
        let (credential, displaced) = match (string("env_key"), string("experimental_bearer_token")) {
            (Some(named), _) => {
                let found = Sourced::variable(&self.env, &named.value).filter(|key| !key.value.trim().is_empty());
                (found.map_or_else(|| Credential::unset(&named.value, &named.origin), bearer), None)
            }
            (None, Some(token)) => (bearer(token), None),
            _ if field("auth").is_some() => (Credential::External("gets its key from a command"), None),
            _ if uses_openai => self.openai_credential(),
            _ => (Credential::External("sends no key to this provider"), None),
        };
        let base = match (name, &credential) {
            ("openai", Credential::Login(_)) => None,
            ("openai", _) => (self.own_setting(&["openai_base_url"]).and_then(|base| base.and_then(text)))
                .or_else(|| Some(self.install.by_default("https://api.openai.com/v1".into()))),
            _ => string("base_url"),
        };
        let table = |name| field(name).into_iter().flat_map(|table| string_table(table.value));
        let named =
            table("env_http_headers").filter_map(|(header, variable)| Some((header, self.env.non_empty(variable)?)));
        let headers = table("http_headers").chain(named).map(|(name, value)| (name.into(), value.into())).collect();
        // One that takes parameters in its address, as Azure does, has no list of models to ask for.
        let base = if field("query_params").is_some() { None } else { base };
        let endpoint = base.map(|base| Endpoint {
            base,
            api: Api::Responses,
            headers,
            authority_variables: &["CODEX_CA_CERTIFICATE", "SSL_CERT_FILE", "SSL_CERT_DIR"],
            uses_system_authorities: true,
        });
        Account { endpoint, credential, displaced }
    }

    fn openai_credential(&self) -> (Credential, Option<std::path::PathBuf>) {
        let file = self.home.join("auth.json");
        let saved = stored(self.launch, &file);
        let tokens = &saved.tree["tokens"];
        if let Some(key) = Sourced::variable(&self.env, "CODEX_API_KEY") {
            return (bearer(key), tokens.is_object().then_some(file));
        }
        let key = saved.get(&["OPENAI_API_KEY"]).and_then(|key| key.and_then(text));
        let credential = match (key, tokens["access_token"].as_str()) {
            (Some(key), _) if saved.tree["auth_mode"] != "chatgpt" => bearer(key),
            (_, Some(token)) => Credential::login(&file, token_expiry(token), &tokens["refresh_token"]),
            _ if self.settings.text(&["cli_auth_credentials_store"]).is_some_and(|store| store != "file") => {
                Credential::External("keeps its login in the keyring")
            }
            _ if let Some(unreadable) = Credential::unreadable(&saved) => unreadable,
            _ if self.env.non_empty("OPENAI_API_KEY").is_some() => Credential::Missing {
                reason: "only $OPENAI_API_KEY is set, and `codex exec` does not read it".into(),
                asked_for: true,
                fix: crate::change::Fix::advice(
                    "export it as CODEX_API_KEY, or: printenv OPENAI_API_KEY | codex login --with-api-key",
                ),
            },
            _ => Credential::missing(
                format!("$CODEX_API_KEY is not set, and {} holds no login", saved.label),
                "run `codex login`, or declare CODEX_API_KEY under [secrets]",
            ),
        };
        (credential, None)
    }
}
