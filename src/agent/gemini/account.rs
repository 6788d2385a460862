//! gemini-cli's provider and credentials.

use super::Gemini;
use crate::{
    agent::{Account, Credential, Endpoint, Sourced, account::stored},
    api::Api,
};

const METHOD: &[&str] = &["security", "auth", "selectedType"];
const BY_KEY: &str = "gemini-api-key";

impl Gemini {
    pub(super) fn find_account(&self) -> Account {
        let variable = |name| Sourced::variable(&self.env, name);
        let is_on = |name| self.env.get(name) == Some("true");
        let base = variable("GOOGLE_GEMINI_BASE_URL");
        let implied = [("GOOGLE_GENAI_USE_GCA", "oauth-personal"), ("GOOGLE_GENAI_USE_VERTEXAI", "vertex-ai")];
        let method =
            self.settings.text(METHOD).or(implied.into_iter().find(|(name, _)| is_on(name)).map(|(_, method)| method));
        let credential = match (method, variable("GEMINI_API_KEY")) {
            (None, Some(_)) if base.is_some() => Credential::Missing {
                reason: "with $GOOGLE_GEMINI_BASE_URL set, it uses its key only when told to".into(),
                asked_for: true,
                fix: self.settings.set(METHOD, BY_KEY),
            },
            (None | Some(BY_KEY), Some(key)) => Credential::key(key, "x-goog-api-key"),
            (None, None) => Credential::missing(
                "$GEMINI_API_KEY is not set, and no login is chosen",
                "declare GEMINI_API_KEY under [secrets]",
            ),
            (Some(BY_KEY), None) => Credential::missing("$GEMINI_API_KEY is not set", "declare it under [secrets]"),
            (Some("oauth-personal"), _) => {
                let file = self.home.join("oauth_creds.json");
                let saved = stored(self.launch, &file);
                match &saved.tree {
                    login if login.is_object() => {
                        Credential::login(&file, login["expiry_date"].as_i64(), &login["refresh_token"])
                    }
                    _ if let Some(unreadable) = Credential::unreadable(&saved) => unreadable,
                    _ => Credential::External("keeps its login, if it has one, in the keyring"),
                }
            }
            (Some(_), _) => Credential::External("uses its cloud's own credentials"),
        };
        let endpoint = matches!(method, None | Some(BY_KEY)).then(|| Endpoint {
            base: base.unwrap_or_else(|| self.install.by_default("https://generativelanguage.googleapis.com".into())),
            api: Api::Gemini,
            headers: Vec::new(),
            authority_variables: &["NODE_EXTRA_CA_CERTS"],
            uses_system_authorities: false,
        });
        Account { endpoint, credential, displaced: None }
    }
}
