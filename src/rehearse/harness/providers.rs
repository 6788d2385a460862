//! Leads a harness from the providers that the profile declares to the scripted model.

use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::{
    agent::driver::DUMMY_KEY,
    api::server,
    host::{Command, Env, fs},
    profile::Profile,
};

/// A larger file is data, and neither code nor settings.
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Providers {
    urls: Vec<String>,
    /// The variables that hold their keys.
    keys: Vec<String>,
}

impl Providers {
    pub fn of(profile: &Profile) -> Self {
        let all = || profile.provider.values();
        Self {
            urls: all().filter_map(|provider| provider.url.clone()).collect(),
            keys: all().filter_map(|provider| provider.key.clone()).collect(),
        }
    }

    fn parsed(&self) -> impl Iterator<Item = Url> {
        self.urls.iter().filter_map(|url| Url::parse(url).ok())
    }

    /// Returns the ports, other than those `taken`, on which the model can stand in for a gateway on this machine.
    pub fn local_ports(&self, taken: &[u16]) -> Vec<u16> {
        let is_local = |url: &Url| {
            url.scheme() == "http"
                && matches!(url.host(), Some(Host::Domain("localhost") | Host::Ipv4(Ipv4Addr::LOCALHOST)))
        };
        let ports = self.parsed().filter(is_local).filter_map(|url| url.port_or_known_default()).unique();
        ports.filter(|&port| !taken.contains(&port) && server::bind(port).is_ok()).collect()
    }

    /// Puts `model` in place of their addresses in the command, the environment and the files that the harness is likely
    /// to read. The files are the sandbox's copies.
    pub fn redirect(&self, model: &str, words: &mut [String], env: &mut Env, dir: &Path) {
        env.extend(self.keys.iter().map(|name| (name, DUMMY_KEY)));
        let origins: Vec<_> = self.parsed().map(|url| url.origin().ascii_serialization()).collect();
        let Some(pattern) = pattern(&origins) else { return };
        let replaced = |text: &str| replaced(&pattern, model, text);
        for path in files(words, &origins, env, dir) {
            let Ok(file) = fs::stat(&path) else { continue };
            if file.is_file()
                && file.len() <= MAX_FILE_BYTES
                && let Ok(Some(text)) = fs::read_text(&path)
                && let Some(new) = replaced(&text)
            {
                // If the user cannot write it, the harness is seen to reach for the network.
                let _ = fs::replace(&fs::canonical(&path), new.as_bytes(), None);
            }
        }
        let variables = env.iter().filter_map(|(name, value)| Some((name.to_owned(), replaced(value)?)));
        env.extend(variables.collect::<Vec<_>>());
        for word in words {
            if let Some(new) = replaced(word) {
                *word = new;
            }
        }
    }
}

/// Matches any of the origins, and captures whatever would make it the start of another host or port.
fn pattern(origins: &[String]) -> Option<Regex> {
    if origins.is_empty() {
        return None;
    }
    let longest_first = origins.iter().sorted_by_key(|origin| std::cmp::Reverse(origin.len()));
    let any = longest_first.map(|origin| regex::escape(origin)).join("|");
    Regex::new(&format!(r"(?i)(?:{any})(?::443\b)?([.:]?[0-9a-z-])?")).ok()
}

/// Returns `None` if `text` names no provider. The path is kept, since the model answers under any.
fn replaced(pattern: &Regex, model: &str, text: &str) -> Option<String> {
    let new = pattern.replace_all(text, |found: &Captures| match found.get(1) {
        Some(_) => found[0].to_owned(),
        None => model.to_owned(),
    });
    (new != text).then(|| new.into_owned())
}

/// Returns the files that the command or a variable names, `.env`, and those of the repository that name an origin.
fn files(words: &[String], origins: &[String], env: &Env, dir: &Path) -> Vec<PathBuf> {
    let search = ["grep", "-lzIiF", "--untracked"].map(String::from).into_iter();
    let search = search.chain(origins.iter().map(|origin| format!("-e{origin}")));
    let search: Vec<_> = search.chain(["--", ":/", ":(top,exclude)*.md"].map(String::from)).collect();
    let found = Command::new("git", env).args(&search).dir(dir).run().map(|found| found.stdout).unwrap_or_default();
    let found = String::from_utf8_lossy(&found);
    let values = words.iter().map(|word| word.split_once('=').map_or(&**word, |(_, value)| value));
    let names = values.chain(env.iter().map(|(_, value)| value)).chain([".env"]).chain(found.split('\0'));
    names.map(|name| dir.join(name)).chain(env.which(&words[0], dir)).unique().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_providers_own_address_is_replaced() {
        let pattern = pattern(&["https://api.example.com".into(), "http://localhost:400".into()]).unwrap();
        let model = "http://model";
        let text = "a='https://API.example.com/v4'\r\nb=https://api.example.com:443";
        assert_eq!(replaced(&pattern, model, text), Some(format!("a='{model}/v4'\r\nb={model}")));
        let others = "https://api.example.com.cn https://api.example.com:8443 http://localhost:4000";
        assert_eq!(replaced(&pattern, model, others), None);
    }
}
