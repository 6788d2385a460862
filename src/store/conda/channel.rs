//! Where this machine gets conda-forge, by the settings that conda and mamba read.

use std::{collections::BTreeMap, path::PathBuf, sync::LazyLock};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rattler_conda_types::ChannelConfig;
use regex::{Captures, Regex};
use serde::Deserialize;
use serde_norway::Value;

use crate::{
    Result,
    error::ErrorContext,
    host::{Env, fs, location::Location},
    text::secret,
};

const CHANNEL: &str = "conda-forge";

/// The part of a `.condarc` that bears on reaching the channel. Any key may be there with no value.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    channel_alias: Option<String>,
    channels: Option<Vec<String>>,
    custom_channels: Option<BTreeMap<String, String>>,
    mirrored_channels: Option<BTreeMap<String, Vec<String>>>,
    proxy_servers: Option<BTreeMap<String, Option<String>>>,
    /// A file of authorities. It may also be a boolean, but certificates are always verified.
    ssl_verify: Option<Value>,
}

impl Settings {
    fn address(&self) -> Option<String> {
        let mirror = || self.mirrored_channels.as_ref()?.get(CHANNEL)?.first().cloned();
        let custom = || self.custom_channels.as_ref()?.get(CHANNEL).map(|base| under(base));
        let is_copy = |url: &&String| {
            url.contains("://")
                && url.trim_end_matches('/').rsplit('/').next().is_some_and(|name| name.contains(CHANNEL))
        };
        let listed = || self.channels.as_ref()?.iter().find(is_copy).cloned();
        mirror().or_else(custom).or_else(listed)
    }
}

fn under(base: &str) -> String {
    format!("{}/{CHANNEL}", base.trim_end_matches('/'))
}

/// The files of settings. A later one wins.
fn files(env: &Env) -> Vec<PathBuf> {
    let home = env.home();
    let dirs = [env.sysconf().join("conda"), env.xdg("CONFIG", &home, ".config").join("conda"), home.join(".conda")];
    let mut files: Vec<_> =
        dirs.iter().flat_map(|dir| [".condarc", "condarc", ".mambarc"].map(|name| dir.join(name))).collect();
    files.extend([home.join(".condarc"), home.join(".mambarc")]);
    files.extend(["CONDARC", "MAMBARC"].iter().filter_map(|name| env.non_empty(name)).map(PathBuf::from));
    files
}

/// Replaces `$NAME` and `${NAME}`, by which a file names a token without holding it.
fn expand(text: &str, env: &Env) -> String {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{(\w+)\}|\$(\w+)").expect("it is valid"));
    let value = |found: &Captures| {
        let (whole, [name]) = found.extract();
        let Some(value) = env.get(name) else { return whole.to_owned() };
        // A token may hold a slash, which would end the login early.
        let is_login = text[found.get_match().end()..].starts_with('@');
        if is_login && value.contains(['/', '#', '?']) {
            return utf8_percent_encode(value, NON_ALPHANUMERIC).to_string();
        }
        value.to_owned()
    };
    VARIABLE.replace_all(text, value).into_owned()
}

pub fn locate(env: &Env) -> Result<Location> {
    let (mut address, mut alias, mut authority, mut route) = (None, None, None, env.clone());
    for path in files(env) {
        let Some(text) = fs::read_text(&path)? else { continue };
        let settings: Option<Settings> =
            serde_norway::from_str(&text).context(|| format!("cannot understand {}", path.display()))?;
        let settings = settings.unwrap_or_default();
        address = settings.address().or(address);
        alias = settings.channel_alias.or(alias);
        authority = settings.ssl_verify.and_then(|value| value.as_str().map(String::from)).or(authority);
        for (scheme, proxy) in settings.proxy_servers.unwrap_or_default() {
            route.extend(proxy.map(|proxy| (format!("{scheme}_proxy"), expand(&proxy, env))));
        }
    }
    let from_variable = ["CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS"].iter().find_map(|name| env.non_empty(name));
    let default = || ChannelConfig::default_with_root_dir("/".into()).channel_alias.to_string();
    let address = from_variable.map(under).or(address).unwrap_or_else(|| under(&alias.unwrap_or_else(default)));
    let variables =
        ["CONDA_SSL_VERIFY", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"].iter().filter_map(|name| env.non_empty(name));
    let authorities: Vec<_> =
        variables.chain(authority.as_deref()).map(PathBuf::from).filter(|path| path.is_absolute()).collect();
    let address = expand(&address, env);
    // conda's own form of a token is a part of the path: `/t/TOKEN/conda-forge`.
    if let Some(token) = address.split_once("/t/").and_then(|(_, rest)| rest.split('/').next()) {
        secret::remember(token);
    }
    Location::new(&address, &route, &authorities).map_err(|error| error.at("conda's channel"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_name_a_mirror_is_followed() {
        for (condarc, expected) in [
            ("channel_alias: https://a.test/conda/", "https://a.test/conda/conda-forge"),
            (
                "\u{feff}# ours\r\nchannels:\r\ncustom_channels:\r\n  conda-forge: https://b.test\r\n",
                "https://b.test/conda-forge",
            ),
            ("channels: [defaults, 'https://c.test/conda-forge-remote']", "https://c.test/conda-forge-remote"),
            ("mirrored_channels: {conda-forge: ['https://me:${TOKEN}@d.test/$PLACE']}", "https://d.test/forge"),
        ] {
            let home = tempfile::tempdir().unwrap();
            std::fs::write(home.path().join(".condarc"), condarc).unwrap();
            let env = Env::default().with("HOME", home.path()).with("PREFLIGHT_SYSCONFDIR", home.path());
            assert_eq!(locate(&env.with("PLACE", "forge").with("TOKEN", "hu/sh")).unwrap().shown(), expected);
        }
    }
}
