//! codex's provider, credentials and route, as of 0.177.

use std::path::PathBuf;

use serde_json::Value;

use super::Codex;
use crate::{
    agent::{
        Account, Credential, Endpoint, Key, Owner, Sourced,
        account::{BEARER, has_keyring, stored, text, token_expiry},
        dotenv,
        tree::string_table,
    },
    api::Api,
    host::http::{ExemptionSyntax, HttpClient, PlainHttp, ProxyRules, TlsRules, Verification},
    text::Secret,
};

const AUTHORITIES: &str = "CODEX_CA_CERTIFICATE";
const ACCESS_TOKEN: &str = "CODEX_ACCESS_TOKEN";

const PROXIES: ProxyRules = ProxyRules {
    for_http: &["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"],
    for_https: &["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"],
    exemptions: ["NO_PROXY", "no_proxy"],
    exemption_syntax: ExemptionSyntax::Reqwest,
    plain_http: PlainHttp::AlwaysForwarded,
    ..ProxyRules::USUAL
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

    fn own_string(&self, key: &[&str]) -> Option<Sourced<String>> {
        self.own_setting(key)?.and_then(text)
    }

    /// The name of its provider, and what chose it.
    fn chosen_provider(&self) -> Sourced<String> {
        let local = || self.flags.sourced(&["--local-provider"]).or_else(|| self.own_string(&["oss_provider"]));
        let chosen = if self.flags.has(&["--oss"]) { local() } else { None };
        let chosen = chosen.or_else(|| self.own_string(&["model_provider"]));
        chosen.unwrap_or_else(|| self.install.by_default("openai".into()))
    }

    pub(super) fn find_account(&self) -> Account {
        let provider = self.chosen_provider();
        let name = provider.value.as_str();
        let field = |field| self.own_setting(&["model_providers", name, field]);
        let string = |name| field(name)?.and_then(text);
        let uses_openai = name == "openai" || field("requires_openai_auth").is_some_and(|set| *set.value == true);
        let (of_openai, of_openai_displaces) = self.openai_credential();
        let (mut displaced, mut is_keyless) = (None, false);
        let credential = match (string("env_key"), string("experimental_bearer_token")) {
            _ if let Some(refusal) = self.forced_method_refusal(&of_openai) => refusal,
            (Some(named), _) => self.named_key(&named),
            (None, Some(token)) => bearer(token),
            _ if field("auth").is_some() => Credential::External("gets its key from a command"),
            _ if uses_openai => {
                displaced = of_openai_displaces;
                of_openai
            }
            _ => {
                is_keyless = true;
                Credential::External("sends no key to this provider")
            }
        };

        let has_login = matches!(credential, Credential::Login(_) | Credential::External(_));
        let base = match name {
            // A login goes to ChatGPT's own address.
            "openai" if has_login => None,
            "openai" => (self.own_string(&["openai_base_url"]))
                .or_else(|| Some(self.install.by_default("https://api.openai.com/v1".into()))),
            "ollama" => string("base_url").or_else(|| Some(self.local_address(&provider, 11434))),
            "lmstudio" => string("base_url").or_else(|| Some(self.local_address(&provider, 1234))),
            _ => string("base_url"),
        };
        let table = |name| field(name).into_iter().flat_map(|table| string_table(table.value));
        let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        let named =
            table("env_http_headers").filter_map(|(header, variable)| Some((header, self.env.non_empty(variable)?)));
        let endpoint = base.map(|base| Endpoint {
            headers: table("http_headers").chain(named).map(owned).collect(),
            query: table("query_params").map(owned).collect(),
            is_keyless,
            ..Endpoint::new(base, Api::Responses)
        });
        Account { endpoint, credential, displaced, client: self.http_client() }
    }

    /// The key in the variable that a provider's `env_key` names. Its `.env` overrides the shell.
    fn named_key(&self, named: &Sourced<String>) -> Credential {
        match dotenv::sourced(self.launch, &self.env, &self.home.join(".env"), &named.value) {
            Some(key) if !key.value.trim().is_empty() => bearer(key),
            found => Credential::blanked(self.launch, &named.value, found)
                .unwrap_or_else(|| Credential::unset(&named.value, &named.origin)),
        }
    }

    /// The address of a built-in provider that runs on this machine.
    fn local_address(&self, provider: &Sourced<String>, usual_port: u16) -> Sourced<String> {
        let port = Sourced::variable(&self.env, "CODEX_OSS_PORT").and_then(|port| port.and_then(|it| it.parse().ok()));
        let port = port.unwrap_or_else(|| provider.clone().map(|_| usual_port));
        let address = Sourced::variable(&self.env, "CODEX_OSS_BASE_URL");
        address.unwrap_or_else(|| port.map(|port| format!("http://localhost:{port}/v1")))
    }

    /// It stops at a credential of the other kind, even if its provider would not be sent it.
    fn forced_method_refusal(&self, credential: &Credential) -> Option<Credential> {
        let forced = self.settings.string(&["forced_login_method"])?;
        let (found, wanted) = match (forced.value.as_str(), credential) {
            ("chatgpt", Credential::Key(key)) => (format!("the key in {}", key.secret.origin), "a ChatGPT login"),
            ("api", Credential::Login(_)) => ("its ChatGPT login".into(), "a key"),
            _ => return None,
        };
        let reason = format!("{} demands {wanted}, so it stops at {found}", forced.origin);
        Some(Credential::unusable(reason, format!("give it only {wanted}, or remove forced_login_method")))
    }

    /// Returns its credential for OpenAI, and the file of any login that this takes the place of.
    fn openai_credential(&self) -> (Credential, Option<PathBuf>) {
        let file = self.home.join("auth.json");
        let saved = stored(self.launch, &file);
        let tokens = &saved.tree["tokens"];
        if let Some(key) = Sourced::variable(&self.env, "CODEX_API_KEY") {
            return (bearer(key), tokens.is_object().then_some(file));
        }
        if self.env.non_empty(ACCESS_TOKEN).is_some() {
            return (Credential::External("has an access token"), None);
        }
        let key = saved.get(&["OPENAI_API_KEY"]).and_then(|key| key.and_then(text));
        let in_file = match (key, tokens["access_token"].as_str()) {
            (Some(key), _) if saved.tree["auth_mode"] != "chatgpt" => Some(bearer(key)),
            (_, Some(token)) => Some(Credential::login(&file, token_expiry(token), &tokens["refresh_token"])),
            _ => None,
        };
        let store = self.settings.string(&["cli_auth_credentials_store"]);
        let store_is = |kinds: [&str; 2]| store.as_ref().filter(|store| kinds.contains(&store.value.as_str()));
        let credential = match in_file {
            // It deletes the file when it saves a login to the keyring.
            Some(_) if let Some(store) = store_is(["keyring", "ephemeral"]) => Credential::unusable(
                format!("{} chooses the {} store, so {} is not read", store.origin, store.value, saved.label),
                "set cli_auth_credentials_store = \"file\", or log in again",
            ),
            Some(credential) => credential,
            None if store_is(["keyring", "auto"]).is_some() && has_keyring(self.launch) => {
                Credential::External("keeps its login in the keyring")
            }
            None if let Some(unreadable) = Credential::unreadable(&saved) => unreadable,
            None if self.env.non_empty("OPENAI_API_KEY").is_some() => Credential::unusable(
                "only $OPENAI_API_KEY is set, and `codex exec` does not read it",
                "export it as CODEX_API_KEY, or: printenv OPENAI_API_KEY | codex login --with-api-key",
            ),
            None => Credential::missing(
                format!("$CODEX_API_KEY is not set, and {} holds no login", saved.label),
                "run `codex login`, or declare CODEX_API_KEY under [secrets]",
            ),
        };
        (credential, None)
    }

    /// It uses OpenSSL, and changes to rustls when it is given a file of authorities.
    fn http_client(&self) -> HttpClient {
        let mut tls = TlsRules::of_system(&self.env, &[AUTHORITIES]);
        if [AUTHORITIES, "SSL_CERT_FILE"].iter().all(|name| self.env.non_empty(name).is_none()) {
            tls.verification = Verification::OpenSsl;
        }
        HttpClient { proxies: PROXIES, tls, ca_variable: AUTHORITIES }
    }
}
