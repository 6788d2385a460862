//! claude-code's provider, credentials and route, as of 2.1.358.

use std::path::Path;

use super::Claude;
use crate::{
    agent::{
        Account, Credential, Endpoint, Owner, Sourced,
        account::{BEARER, stored, text},
        runtime,
    },
    api::Api,
    host::{
        fs,
        http::{ClientIdentity, HttpClient, ProxyRules, TlsRules},
    },
};

/// The variables that send it to a cloud's gateway.
pub const CLOUDS: [&str; 6] = [
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    FOUNDRY,
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
];
const FOUNDRY: &str = "CLAUDE_CODE_USE_FOUNDRY";
const KEY: &str = "ANTHROPIC_API_KEY";
const TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";
const LONG_LIVED_TOKEN: &str = "CLAUDE_CODE_OAUTH_TOKEN";
const CUSTOM_HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";

/// It takes the same proxy for every address.
const PROXIES: &[&str] = &["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"];

impl Claude {
    fn non_empty(&self, name: &str) -> Option<Sourced<String>> {
        self.variable(name).filter(|found| !found.value.is_empty())
    }

    /// It then reads no login, and no helper but the launcher's.
    fn is_bare(&self) -> bool {
        self.flags.has(&["--bare"]) || self.is_on("CLAUDE_CODE_SIMPLE")
    }

    pub(super) fn find_account(&self) -> Account {
        let client = self.http_client();
        if let Some(credential) = self.cloud_credential() {
            return Account { endpoint: None, credential, displaced: None, client };
        }
        let file = self.home.join(".credentials.json");
        let saved = stored(self.launch, &file);
        let login = &saved.tree["claudeAiOauth"];
        let has_login = login["accessToken"].is_string() && !self.is_bare();
        let login = || Credential::login(&file, login["expiresAt"].as_i64(), &login["refreshToken"]);
        let credential = (self.given_key())
            .or_else(|| self.long_lived_token())
            .or_else(|| self.federation())
            .or_else(|| has_login.then(login))
            .or_else(|| self.console_key())
            .or_else(|| self.key_among_headers())
            .or_else(|| Credential::unreadable(&saved))
            .unwrap_or_else(|| self.no_credential(&file));

        let base = self.non_empty("ANTHROPIC_BASE_URL");
        // A key for a gateway is plainly meant to be used.
        let displaces = has_login && base.is_none() && self.non_empty(KEY).is_some();
        // Given both, it sends both, and a gateway may read either.
        let second = self.non_empty(TOKEN).and(self.env.non_empty(KEY)).map(|key| ("x-api-key", key.trim()));
        let headers = self.custom_headers().chain(second).map(|(name, value)| (name.into(), value.into())).collect();
        let base = base.unwrap_or_else(|| self.install.by_default("https://api.anthropic.com".into()));
        let endpoint = Endpoint { headers, ..Endpoint::new(base, Api::Messages) };
        Account { endpoint: Some(endpoint), credential, displaced: displaces.then_some(file), client }
    }

    fn cloud_credential(&self) -> Option<Credential> {
        let cloud = CLOUDS.into_iter().find(|name| self.is_on(name))?;
        let places = ["ANTHROPIC_FOUNDRY_RESOURCE", "ANTHROPIC_FOUNDRY_BASE_URL"];
        if cloud == FOUNDRY && places.iter().all(|name| self.non_empty(name).is_none()) {
            let reason = format!("{} sends it to Foundry, and no resource is named", self.variable(FOUNDRY)?.origin);
            return Some(Credential::unusable(reason, format!("set {}", places.join(" or "))));
        }
        Some(Credential::External("uses its cloud's own credentials"))
    }

    /// A key from a variable or a helper, none of which it takes where the administrator demands a login.
    fn given_key(&self) -> Option<Credential> {
        let key = |name, header| self.non_empty(name).map(|key| Credential::key(key, header));
        let from_launcher = || self.flags.has(&["--settings"]);
        let has_helper = self.settings.get(&["apiKeyHelper"]).is_some() && (!self.is_bare() || from_launcher());
        let helper = has_helper.then_some(Credential::External("gets its key from apiKeyHelper"));
        let given = key(TOKEN, BEARER).or_else(|| key(KEY, "x-api-key")).or(helper)?;

        let mut managed = self.settings.iter().filter(|layer| layer.owner == Owner::Administrator);
        let demand = managed.find_map(|layer| layer.get(&["forceLoginMethod"]).or(layer.get(&["forceLoginOrgUUID"])));
        Some(match demand {
            Some(demand) if self.install.is_at_least(2, 1) => Credential::unusable(
                format!("{} demands a login, so it stops at a key or a helper", demand.origin),
                "remove the key and log in, or have the administrator lift the demand",
            ),
            _ => given,
        })
    }

    fn long_lived_token(&self) -> Option<Credential> {
        let is_used = self.non_empty(LONG_LIVED_TOKEN).is_some() && !self.is_bare();
        is_used.then_some(Credential::External("has a long-lived token"))
    }

    fn federation(&self) -> Option<Credential> {
        let rule = self.non_empty("ANTHROPIC_ORGANIZATION_ID").and(self.non_empty("ANTHROPIC_FEDERATION_RULE_ID"))?;
        let file = self.non_empty("ANTHROPIC_IDENTITY_TOKEN_FILE").map(|file| self.launch.workspace.join(file.value));
        if self.non_empty("ANTHROPIC_IDENTITY_TOKEN").is_some() || file.is_some_and(|file| fs::is_visible(&file)) {
            return Some(Credential::External("exchanges an identity token for a key"));
        }
        let reason = format!("{} asks for federation, and there is no identity token", rule.origin);
        Some(Credential::unusable(reason, "name the token's file in ANTHROPIC_IDENTITY_TOKEN_FILE"))
    }

    fn console_key(&self) -> Option<Credential> {
        if self.is_bare() {
            return None;
        }
        Some(Credential::key(self.state.get(&["primaryApiKey"])?.and_then(text)?, "x-api-key"))
    }

    fn custom_headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let lines = self.env.get(CUSTOM_HEADERS).unwrap_or_default().lines();
        lines.filter_map(|line| line.split_once(':')).map(|(name, value)| (name.trim(), value.trim()))
    }

    /// Of its custom headers, only these two count as a key.
    fn key_among_headers(&self) -> Option<Credential> {
        let origin = self.variable(CUSTOM_HEADERS)?.origin;
        self.custom_headers().find_map(|(name, value)| {
            let header = ["x-api-key", BEARER].into_iter().find(|header| header.eq_ignore_ascii_case(name))?;
            let key = value.split_once(' ').map_or(value, |(_scheme, key)| key);
            Some(Credential::key(Sourced { value: key.into(), origin: origin.clone() }, header))
        })
    }

    fn no_credential(&self, file: &Path) -> Credential {
        let blanked = |name| Credential::blanked(self.launch, name, self.variable(name));
        if let Some(blanked) = [KEY, TOKEN, LONG_LIVED_TOKEN].into_iter().find_map(blanked) {
            return blanked;
        }
        if self.is_bare() {
            let reason = format!("${KEY} is not set, and in bare mode it ignores logins and ${LONG_LIVED_TOKEN}");
            return Credential::unusable(reason, format!("declare {KEY} under [secrets], or leave out --bare"));
        }
        let reason = format!("${KEY} is not set, and {} holds no login", self.launch.user.shorten(file));
        Credential::missing(reason, format!("declare {KEY} under [secrets], or run `claude setup-token`"))
    }

    fn http_client(&self) -> HttpClient {
        let env = &self.env;
        let stores: Vec<_> = env.get("CLAUDE_CODE_CERT_STORE").unwrap_or_default().split(',').map(str::trim).collect();
        let mut tls = match (stores.contains(&"bundled"), stores.contains(&"system")) {
            (true, false) => TlsRules::built_in(),
            (false, true) => runtime::system_authorities(env),
            _ => runtime::bun_authorities(env),
        };
        let file = |name| Some(self.launch.workspace.join(env.non_empty(name)?)).filter(|file| fs::is_visible(file));
        let files = file("CLAUDE_CODE_CLIENT_CERT").zip(file("CLAUDE_CODE_CLIENT_KEY"));
        tls.identity = files.map(|(certificate, key)| ClientIdentity { certificate, key });
        let need_scheme = &["http_proxy", "HTTP_PROXY"];
        let proxies =
            ProxyRules { for_http: PROXIES, for_https: PROXIES, need_scheme, socks: &[], ..ProxyRules::USUAL };
        runtime::client(proxies, tls, env, env)
    }
}
