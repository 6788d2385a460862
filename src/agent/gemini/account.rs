//! gemini-cli's provider, credentials and route, as of 0.72.

use std::sync::LazyLock;

use regex::Regex;

use super::{Gemini, environment};
use crate::{
    agent::{
        Account, Credential, Endpoint, Sourced,
        account::{BEARER, has_keyring, stored},
        dotenv, runtime,
    },
    api::Api,
    host::{
        fs,
        http::{ExemptionSyntax, PlainHttp, ProxyRules},
    },
};

const METHOD: &[&str] = &["security", "auth", "selectedType"];
const BY_KEY: &str = "gemini-api-key";
const BY_LOGIN: &str = "oauth-personal";
const BY_VERTEX: &str = "vertex-ai";
const BY_GATEWAY: &str = "gateway";
const BY_MACHINE: &str = "compute-default-credentials";

const KEY: &str = "GEMINI_API_KEY";
const BASE: &str = "GOOGLE_GEMINI_BASE_URL";

/// It takes the same proxy for every address.
const PROXY_VARIABLES: &[&str] = &["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];
const PROXIES: ProxyRules = ProxyRules {
    for_http: PROXY_VARIABLES,
    for_https: PROXY_VARIABLES,
    exemptions: ["NO_PROXY", "no_proxy"],
    exemption_syntax: ExemptionSyntax::Undici,
    need_scheme: PROXY_VARIABLES,
    socks: &["socks", "socks5"],
    plain_http: PlainHttp::Tunnelled,
};

impl Gemini {
    fn variable(&self, name: &str) -> Option<Sourced<String>> {
        let found = match &self.env_file {
            Some(file) => dotenv::sourced(self.launch, &self.env, file, name),
            None => Sourced::inherited(&self.env, name),
        };
        found.filter(|found| !found.value.is_empty())
    }

    pub(super) fn find_account(&self) -> Account {
        let method = self.settings.string(METHOD).or_else(|| self.implied_method());
        let has_key_route = method.as_ref().is_none_or(|method| matches!(method.value.as_str(), BY_KEY | BY_GATEWAY));
        let credential = self.enforced_method_refusal(method.as_ref()).unwrap_or_else(|| self.credential(method));
        let tls = runtime::node_authorities(&self.launch.env);
        let client = runtime::client(PROXIES, tls, &self.launch.env, &self.env);
        Account { endpoint: has_key_route.then(|| self.endpoint()), credential, displaced: None, client }
    }

    /// The way to sign in that its variables choose, where its settings choose none.
    fn implied_method(&self) -> Option<Sourced<String>> {
        let if_set = |name, method: &str| Some(self.variable(name)?.map(|_| method.to_owned()));
        let if_true = |name, method| if self.env.get(name) == Some("true") { if_set(name, method) } else { None };
        (if_true("GOOGLE_GENAI_USE_GCA", BY_LOGIN))
            .or_else(|| if_true("GOOGLE_GENAI_USE_VERTEXAI", BY_VERTEX))
            .or_else(|| if_set(BASE, BY_GATEWAY))
            .or_else(|| if_set(KEY, BY_KEY))
            .or_else(|| if_true("CLOUD_SHELL", BY_MACHINE))
            .or_else(|| if_true("GEMINI_CLI_USE_COMPUTE_ADC", BY_MACHINE))
    }

    fn enforced_method_refusal(&self, method: Option<&Sourced<String>>) -> Option<Credential> {
        let enforced = self.settings.string(&["security", "auth", "enforcedType"])?;
        let method = method.filter(|method| method.value != enforced.value)?;
        let reason =
            format!("{} enforces {}, and {} chooses {}", enforced.origin, enforced.value, method.origin, method.value);
        Some(Credential::unusable(reason, format!("set security.auth.selectedType to {:?}", enforced.value)))
    }

    fn credential(&self, method: Option<Sourced<String>>) -> Credential {
        let no_key = |reason: String| {
            self.hidden(&[KEY]).unwrap_or_else(|| Credential::missing(reason, format!("declare {KEY} under [secrets]")))
        };
        let Some(method) = method else { return no_key(format!("${KEY} is not set, and no login is chosen")) };
        // With this, it starts whatever the method lacks.
        let is_external = self.settings.is_true(&["security", "auth", "useExternal"]);
        match (method.value.as_str(), self.variable(KEY)) {
            (BY_GATEWAY, Some(_)) if !is_external => Credential::Missing {
                reason: format!("with ${BASE} set, it uses its key only when told to"),
                asked_for: true,
                fix: self.settings.set(METHOD, BY_KEY),
            },
            (BY_KEY | BY_GATEWAY, Some(key)) => Credential::key(key, "x-goog-api-key"),
            (BY_GATEWAY, None) if is_external => Credential::External("leaves the key to its gateway"),
            (BY_KEY, None) if self.has_own_store() => Credential::External("may keep a key in its own store"),
            (BY_KEY | BY_GATEWAY, None) => no_key(format!("${KEY} is not set")),
            (BY_LOGIN, _) => self.login(&method),
            (BY_VERTEX, _) if !is_external && !self.knows_vertex_project() => {
                self.hidden(&["GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION", "GOOGLE_API_KEY"]).unwrap_or_else(|| {
                    Credential::unusable(
                        format!("{} chooses Vertex, which needs a project and a location, or a key", method.origin),
                        "set GOOGLE_CLOUD_PROJECT and GOOGLE_CLOUD_LOCATION, or GOOGLE_API_KEY",
                    )
                })
            }
            (BY_VERTEX | BY_MACHINE, _) => Credential::External("uses its cloud's own credentials"),
            (unknown, _) => Credential::unusable(
                format!("{} chooses {unknown:?}, which is no way to sign in", method.origin),
                format!("choose {BY_KEY}, {BY_LOGIN}, {BY_VERTEX} or {BY_MACHINE}"),
            ),
        }
    }

    fn knows_vertex_project(&self) -> bool {
        let is_set = |name| self.env.non_empty(name).is_some();
        is_set("GOOGLE_API_KEY") || is_set("GOOGLE_CLOUD_PROJECT") && is_set("GOOGLE_CLOUD_LOCATION")
    }

    /// Its store is the keyring, or else an encrypted file. We open neither.
    fn has_own_store(&self) -> bool {
        fs::is_visible(&self.home.join("gemini-credentials.json")) || has_keyring(self.launch)
    }

    fn login(&self, method: &Sourced<String>) -> Credential {
        if self.variable("GOOGLE_GENAI_USE_GCA").and(self.variable("GOOGLE_CLOUD_ACCESS_TOKEN")).is_some() {
            return Credential::External("has an access token");
        }
        let file = self.home.join("oauth_creds.json");
        let saved = stored(self.launch, &file);
        if saved.tree.is_object() {
            return Credential::login(&file, saved.tree["expiry_date"].as_i64(), &saved.tree["refresh_token"]);
        }
        if self.env.get("GEMINI_FORCE_ENCRYPTED_FILE_STORAGE") == Some("true") && self.has_own_store() {
            return Credential::External("may keep a login in its own store");
        }
        let named = self.env.non_empty("GOOGLE_APPLICATION_CREDENTIALS");
        if named.is_some_and(|file| fs::is_visible(&self.launch.workspace.join(file))) {
            return Credential::External("uses the file in $GOOGLE_APPLICATION_CREDENTIALS");
        }
        Credential::unreadable(&saved).unwrap_or_else(|| {
            Credential::unusable(
                format!("{} chooses a Google login, and {} holds none", method.origin, saved.label),
                format!("start gemini once in a terminal and log in, or choose {BY_KEY}"),
            )
        })
    }

    /// The reason why it lacks one of these variables, if a `.env` file has it.
    fn hidden(&self, names: &[&str]) -> Option<Credential> {
        let holder = |file: std::path::PathBuf| {
            let variables = dotenv::read_as_node(self.launch, &file);
            let holds = |name: &str| variables.iter().any(|(held, value)| held == name && !value.is_empty());
            names.iter().find(|name| self.env.non_empty(name).is_none() && holds(name)).map(|name| (file, name))
        };
        let all = || environment::dotenv_files(self.launch, fs::dir_of(&self.home), true, false);
        let (file, name) = all().find_map(holder)?;
        let nearer = all().take_while(|nearer| *nearer != file).find(|nearer| Some(nearer) == self.env_file.as_ref());
        let file = self.launch.user.shorten(&file);
        let reason = match nearer.map(|nearer| self.launch.user.shorten(&nearer)) {
            _ if self.launch.env.get(name).is_some() => format!("${name} is set to nothing, which hides it in {file}"),
            Some(nearer) => format!("it reads only the first .env that it finds, and {nearer} hides {name} in {file}"),
            None if !self.trusted => format!("{name} is in {file}, which it does not read in an untrusted folder"),
            None => format!("{name} is in {file}, which it is told to ignore"),
        };
        let table = if name.ends_with("_KEY") { "secrets" } else { "env" };
        Some(Credential::unusable(reason, format!("export {name}, or declare it under [{table}]")))
    }

    fn endpoint(&self) -> Endpoint {
        let default = || self.install.by_default("https://generativelanguage.googleapis.com".into());
        let mut endpoint = Endpoint::new(self.variable(BASE).unwrap_or_else(default), Api::Gemini);
        if let Some(version) = self.env.non_empty("GOOGLE_GENAI_API_VERSION") {
            endpoint.version = format!("/{version}");
        }
        endpoint.headers = self.env.non_empty("GEMINI_CLI_CUSTOM_HEADERS").map(custom_headers).unwrap_or_default();
        match self.env.non_empty(KEY) {
            Some(key) if self.env.get("GEMINI_API_KEY_AUTH_MECHANISM") == Some("bearer") => {
                endpoint.headers.push((BEARER.into(), format!("Bearer {}", key.trim())));
            }
            Some(_) => {}
            None => endpoint.is_keyless = !self.has_own_store(),
        }
        endpoint
    }
}

/// A comma parts two headers only where a name and a colon follow it.
fn custom_headers(list: &str) -> Vec<(String, String)> {
    static NEXT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r",(\s*[\w!#$%&'*+.^`|~-]+\s*:)").expect("the pattern is constant"));
    let lines = NEXT.replace_all(list, "\n$1");
    let headers = lines.lines().filter_map(|line| line.split_once(':'));
    headers.map(|(name, value)| (name.trim().into(), value.trim().into())).collect()
}
