//! The provider that an agent calls, and the credential that it sends.

use std::path::{Path, PathBuf};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde_json::Value;

use super::{Launch, Sourced};
use crate::{
    api::Api,
    change::Fix,
    host::{fs, http::HttpClient},
    text::Secret,
};

pub struct Account {
    /// `None` where a cloud's own library, or a catalogue that we cannot read, finds the address.
    pub endpoint: Option<Endpoint>,
    pub credential: Credential,
    /// A stored login that the credential takes the place of.
    pub displaced: Option<PathBuf>,
    pub client: HttpClient,
}

pub struct Endpoint {
    pub base: Sourced<String>,
    pub api: Api,
    /// What the client puts between the base and a route, such as `/v1`.
    pub version: String,
    /// What the configuration adds to every request.
    pub headers: Vec<(String, String)>,
    pub query: Vec<(String, String)>,
    /// The client is known to send no credential, but for any among `headers` and `query`.
    pub is_keyless: bool,
}

impl Endpoint {
    /// The endpoint that the API's own client makes of `base`.
    pub fn new(base: Sourced<String>, api: Api) -> Self {
        let version = api.added_version().into();
        Self { base, api, version, headers: Vec::new(), query: Vec::new(), is_keyless: false }
    }
}

pub enum Credential {
    Key(Key),
    Login(Login),
    /// It needs none, or gets it where we do not look. The words complete "It …".
    External(&'static str),
    Missing {
        /// Why the agent finds none.
        reason: String,
        /// The configuration names a credential, and that one is not there.
        asked_for: bool,
        fix: Fix,
    },
}

pub struct Key {
    pub secret: Sourced<Secret>,
    pub header: &'static str,
    /// The agent's runtime strips spaces and line ends from both ends of a header.
    pub trimmed: bool,
}

pub struct Login {
    pub file: PathBuf,
    pub expires: Option<Timestamp>,
    pub refresh_token: Option<Secret>,
}

pub(super) const BEARER: &str = "Authorization";

/// Returns the header in which the API's own client sends its key.
pub fn key_header(api: Api) -> &'static str {
    match api {
        Api::Messages => "x-api-key",
        Api::Responses | Api::Chat => BEARER,
        Api::Gemini => "x-goog-api-key",
    }
}

impl Credential {
    pub(super) fn key(found: Sourced<String>, header: &'static str) -> Self {
        Self::Key(Key { secret: found.map(Secret::from), header, trimmed: true })
    }

    /// `expires` is in milliseconds.
    pub(super) fn login(file: &Path, expires: Option<i64>, refresh_token: &Value) -> Self {
        Self::Login(Login {
            file: file.into(),
            expires: expires.and_then(|expires| Timestamp::from_millisecond(expires).ok()),
            refresh_token: text(refresh_token).map(Secret::from),
        })
    }

    pub(super) fn missing(reason: impl Into<String>, advice: impl Into<String>) -> Self {
        Self::Missing { reason: reason.into(), asked_for: false, fix: Fix::advice(advice) }
    }

    /// The configuration asks for a credential, or a way to sign in, that the agent cannot use.
    pub(super) fn unusable(reason: impl Into<String>, advice: impl Into<String>) -> Self {
        Self::Missing { reason: reason.into(), asked_for: true, fix: Fix::advice(advice) }
    }

    /// The reason why there is no credential, if the agent's file of logins cannot be read.
    pub(super) fn unreadable(saved: &super::Layer) -> Option<Self> {
        let reason = format!("its login cannot be read from {}: {}", saved.label, saved.error.as_ref()?);
        Some(Self::missing(reason, "let the run's user read that file, or remove it and log in again"))
    }

    pub(super) fn unset(variable: &str, asker: impl std::fmt::Display) -> Self {
        let reason = format!("{asker} names ${variable}, which is empty or not set");
        Self::unusable(reason, format!("export {variable}, or declare it under [secrets]"))
    }

    /// The reason why there is no key, if a file empties the variable in which the run has one.
    pub(super) fn blanked(launch: &Launch, variable: &str, found: Option<Sourced<String>>) -> Option<Self> {
        launch.env.non_empty(variable)?;
        let origin = found.filter(|found| found.value.is_empty())?.origin;
        let reason = format!("{origin} sets {variable} to nothing, which hides the key in ${variable}");
        Some(Self::unusable(reason, format!("take {variable} out of {origin}")))
    }
}

impl Key {
    pub fn header_value(&self) -> String {
        let key = self.secret.value.expose().trim();
        if self.header == BEARER { format!("Bearer {key}") } else { key.into() }
    }
}

pub(super) fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

/// Reads a file of credentials. One that is missing or damaged holds none.
pub(super) fn stored(launch: &Launch, file: &Path) -> std::sync::Arc<super::Layer> {
    super::Layer::file(launch, file, crate::change::Format::Json, super::Owner::User).into()
}

/// Whether the run could reach a keyring: it has a session bus, and GNOME or KDE has stored one for its user.
pub(super) fn has_keyring(launch: &Launch) -> bool {
    let env = &launch.env;
    let has_bus = env.non_empty("DBUS_SESSION_BUS_ADDRESS").is_some()
        || env.non_empty("XDG_RUNTIME_DIR").is_some_and(|dir| fs::is_visible(&Path::new(dir).join("bus")));
    let data = env.xdg("DATA", &launch.user.home, ".local/share");
    has_bus && ["keyrings", "kwalletd"].iter().any(|store| fs::is_visible(&data.join(store)))
}

/// When a JSON Web Token runs out, in milliseconds.
pub(super) fn token_expiry(token: &str) -> Option<i64> {
    let claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()?;
    claims["exp"].as_i64()?.checked_mul(1000)
}
