//! claude-code's provider and credentials.

use super::Claude;
use crate::{
    agent::{
        Account, Credential, Endpoint,
        account::{BEARER, stored, text},
    },
    api::Api,
};

/// The variables that send it to a cloud's gateway.
pub const CLOUDS: [&str; 3] = ["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"];

impl Claude {
    pub(super) fn find_account(&self) -> Account {
        let variable = |name| self.variable(name).filter(|found| !found.value.is_empty());
        if CLOUDS.iter().any(|name| self.is_on(name)) {
            let credential = Credential::External("uses its cloud's own credentials");
            return Account { endpoint: None, credential, displaced: None };
        }
        let file = self.home.join(".credentials.json");
        let saved = stored(self.launch, &file);
        let login = &saved.tree["claudeAiOauth"];
        let has_login = login["accessToken"].is_string() && !self.flags.has(&["--bare"]);
        let login = || Credential::login(&file, login["expiresAt"].as_i64(), &login["refreshToken"]);
        let key = |name, header| variable(name).map(|key| Credential::key(key, header));
        let helper =
            || self.settings.get(&["apiKeyHelper"]).map(|_| Credential::External("gets its key from apiKeyHelper"));
        let console_key = || Some(Credential::key(self.state.get(&["primaryApiKey"])?.and_then(text)?, "x-api-key"));
        let credential = (key("ANTHROPIC_AUTH_TOKEN", BEARER).or_else(|| key("ANTHROPIC_API_KEY", "x-api-key")))
            .or_else(helper)
            .or_else(|| variable("CLAUDE_CODE_OAUTH_TOKEN").map(|_| Credential::External("has a long-lived token")))
            .or_else(|| has_login.then(login))
            .or_else(console_key)
            .or_else(|| Credential::unreadable(&saved))
            .unwrap_or_else(|| {
                let reason = format!("$ANTHROPIC_API_KEY is not set, and {} holds no login", saved.label);
                Credential::missing(reason, "declare ANTHROPIC_API_KEY under [secrets], or run `claude setup-token`")
            });

        let base = variable("ANTHROPIC_BASE_URL");
        // A key for a gateway is plainly meant to be used.
        let displaces = has_login && base.is_none() && variable("ANTHROPIC_API_KEY").is_some();
        let custom = self.env.get("ANTHROPIC_CUSTOM_HEADERS").unwrap_or_default();
        let custom = custom.lines().filter_map(|line| line.split_once(':'));
        // Given both, it sends both, and a gateway may read either.
        let second = variable("ANTHROPIC_AUTH_TOKEN").and(self.env.non_empty("ANTHROPIC_API_KEY"));
        let headers = custom.chain(second.map(|key| ("x-api-key", key)));
        let endpoint = Endpoint {
            base: base.unwrap_or_else(|| self.install.by_default("https://api.anthropic.com".into())),
            api: Api::Messages,
            headers: headers.map(|(name, value)| (name.trim().into(), value.trim().into())).collect(),
            authority_variables: &["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "SSL_CERT_DIR"],
            uses_system_authorities: true,
        };
        Account { endpoint: Some(endpoint), credential, displaced: displaces.then_some(file) }
    }
}
