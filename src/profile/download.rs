//! The `url` and `sha256` of what a profile downloads, each of which may differ by processor.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Platform, Profile, provision};
use crate::{Result, bail};

/// One string for every processor, or a table with one for each.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string, or a table of strings with the keys linux-64 and linux-aarch64")]
pub enum PerPlatform {
    All(String),
    Each(BTreeMap<Platform, String>),
}

impl PerPlatform {
    /// The string for this machine.
    pub fn current(&self) -> Option<&str> {
        self.get(Platform::current().ok())
    }

    fn get(&self, platform: Option<Platform>) -> Option<&str> {
        match self {
            Self::All(value) => Some(value),
            Self::Each(values) => values.get(&platform?).map(String::as_str),
        }
    }

    /// Each string, with its platform unless it is for all.
    fn entries(&self) -> Vec<(Option<Platform>, &str)> {
        match self {
            Self::All(value) => vec![(None, value)],
            Self::Each(values) => values.iter().map(|(platform, value)| (Some(*platform), value.as_str())).collect(),
        }
    }

    /// Those of these URLs for which `sha256` has no hash.
    pub fn without_hash(&self, sha256: Option<&Self>) -> Vec<&str> {
        let has_hash = |platform| sha256.is_some_and(|sha256| sha256.get(platform).is_some());
        self.entries().into_iter().filter(|(platform, _)| !has_hash(*platform)).map(|(_, url)| url).collect()
    }
}

pub(super) fn is_sha256(hash: &str) -> bool {
    hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(super) fn validate(url: Option<&PerPlatform>, sha256: Option<&PerPlatform>) -> Result<()> {
    match (url, sha256) {
        (None, Some(_)) => bail!("`sha256` goes with a `url`"),
        (Some(PerPlatform::Each(urls)), _) if urls.is_empty() => bail!("the table of `url` is empty"),
        (Some(PerPlatform::Each(_)), Some(PerPlatform::All(_)))
        | (Some(PerPlatform::All(_)), Some(PerPlatform::Each(_))) => {
            bail!("`url` and `sha256` are both strings, or both tables by processor")
        }
        _ => {}
    }
    if !sha256.iter().flat_map(|sha256| sha256.entries()).all(|(_, hash)| is_sha256(hash)) {
        bail!("a sha256 is 64 hexadecimal digits");
    }
    for (_, url) in url.iter().flat_map(|url| url.entries()) {
        if !url::Url::parse(url).is_ok_and(|url| ["https", "http", "file"].contains(&url.scheme())) {
            bail!("a `url` starts with https://, http:// or file://");
        }
        provision::without_password(url)?;
    }
    Ok(())
}

impl Profile {
    /// The URLs, for every processor, whose hashes the profile leaves to the lock.
    pub fn downloads(&self) -> BTreeSet<&str> {
        let files = self.files.values().filter_map(|file| Some((file.url.as_ref()?, file.sha256.as_ref())));
        files.flat_map(|(url, sha256)| url.without_hash(sha256)).chain(self.packages.downloads()).collect()
    }
}
