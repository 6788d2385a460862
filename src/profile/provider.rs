//! A provider that a harness calls, as a profile declares it under `[provider.NAME]`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::Profile;
use crate::{Error, Result, api::Api, bail, text::secret};

/// A provider that a harness calls. It is checked as an agent's is.
// The fields are optional so that an import may give some of them. A merged profile has `url` and `api`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Provider {
    /// The base URL, as in "https://api.example.com/v1".
    pub url: Option<String>,
    /// The API that the harness speaks to it.
    pub api: Option<Api>,
    /// A name under `[secrets]`. Default: no key is sent.
    pub key: Option<String>,
}

impl Provider {
    /// Returns an error with the field that it is about, or with `None` if a field is missing.
    pub(super) fn validate(&self, profile: &Profile) -> Result<(), (Option<&'static str>, Error)> {
        // The value is not quoted, since it may be the key itself.
        if let Some(key) = &self.key
            && !profile.secrets.contains_key(key)
        {
            secret::remember(key);
            let error = Error::new("`key` must be the name of an entry under [secrets]");
            return Err((Some("key"), error.hint("declare it there, as in NAME = { env = \"NAME\" }")));
        }
        let Some(url) = &self.url else {
            return Err((None, Error::new("a provider needs a `url`")));
        };
        base_url(url, "`url`", "declare it under [secrets], and name it in `key`")
            .map_err(|error| (Some("url"), error))?;
        if self.api.is_none() {
            return Err((None, Error::new("a provider needs an `api`: messages, responses, chat or gemini")));
        }
        Ok(())
    }
}

/// Parses a provider's base URL, which errors call `name`. None of them quotes it, since it may hold a key.
pub fn base_url(text: &str, name: &str, login_hint: &str) -> Result<Url> {
    let url = match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => url,
        Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => bail!("{name} must start with http:// or https://"),
        Err(error) => bail!("{name} is not an address: {error}"),
    };
    if text.contains(char::is_whitespace) {
        bail!("{name} cannot hold white space");
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Error::new(format!("{name} cannot hold a login")).hint(login_hint));
    }
    if Api::at(url.path()).is_some() {
        return Err(Error::new(format!("{name} is the address of a turn, and not the base URL"))
            .hint("leave out its end, such as /chat/completions"));
    }
    Ok(url)
}
