//! `[packages]` and `[repos]`.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AptSource, Deb, Profile};
use crate::{Error, Result, bail, host::Env, text::secret};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Packages {
    pub apt: BTreeSet<String>,
    /// Global packages, each with a version range or a tag as npm reads it.
    pub npm: BTreeMap<String, String>,
    /// Where apt finds pinned versions that the mirrors have dropped: lines as in sources.list, in which `{time}` is
    /// when the lock was made and `{codename}` is the release's.
    pub snapshot: BTreeSet<String>,
    /// More repositories for apt, by a name of your choice.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sources: BTreeMap<String, AptSource>,
    /// Packages that come as `.deb` files, by the package's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub deb: BTreeMap<String, Deb>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Repo {
    pub url: Option<String>,
    /// A branch, tag or commit. Default: the origin's default branch.
    pub rev: Option<String>,
    /// Check out its submodules, and theirs, at the commits that it records. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submodules: Option<bool>,
    /// The keys of its ssh servers, as lines for the user's ~/.ssh/known_hosts: "HOST TYPE KEY".
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub known_hosts: BTreeSet<String>,
}

impl Profile {
    /// `own`, with the variables of `[env]` that say how to reach downloads: a proxy, certificates and mirrors.
    pub fn fetching_env(&self, own: &Env) -> Env {
        let is_of_route = |name: &str| {
            name.ends_with("_PROXY")
                || name.starts_with("SSL_CERT_")
                || name.ends_with("_CHANNEL_ALIAS")
                || name.ends_with("_INDEX_URL")
                || name
                    .strip_prefix("NPM_CONFIG_")
                    .is_some_and(|key| ["REGISTRY", "CONFIG", "CAFILE", "NOPROXY"].iter().any(|end| key.ends_with(end)))
                || ["GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "CONDARC", "UV_DEFAULT_INDEX"].contains(&name)
        };
        let mut env = own.clone();
        env.extend(self.env.iter().filter(|(name, _)| is_of_route(&name.to_uppercase())));
        env
    }
}

impl Repo {
    pub fn url(&self) -> &str {
        self.url.as_deref().unwrap_or_default()
    }

    pub fn wants_submodules(&self) -> bool {
        self.submodules != Some(false)
    }

    pub(super) fn validate(&self) -> Result<()> {
        self.known_hosts.iter().try_for_each(|line| known_host(line))?;
        if self.url().is_empty() {
            bail!("a repository needs a `url`");
        } else if !self.url().contains(':') && !self.url().starts_with('/') {
            bail!("`{}` is neither a URL nor an absolute path", self.url());
        }
        let is_name = |rev: &str| !rev.starts_with('-') && git2::Reference::is_valid_name(&format!("refs/heads/{rev}"));
        if let Some(rev) = self.rev.as_ref().filter(|rev| rev.contains('\0') || !is_name(rev)) {
            bail!("`{rev}` cannot be a branch, tag or commit");
        }
        without_password(self.url())
    }
}

/// ssh passes over a line that it cannot read, and would then only say that the host is unknown.
fn known_host(line: &str) -> Result<()> {
    let mut words = line.split_whitespace().skip_while(|word| ["@cert-authority", "@revoked"].contains(word));
    // A key starts with the name of its type, after four bytes that give the name's length.
    let is_of_type = |key: Vec<u8>, kind: &str| {
        let start = [&(kind.len() as u32).to_be_bytes(), kind.as_bytes()].concat();
        key.len() > start.len() && key.starts_with(&start)
    };
    let is_sound = match (words.next(), words.next(), words.next()) {
        (Some(host), Some(kind), Some(key)) => {
            !host.starts_with(['#', '@']) && BASE64_STANDARD.decode(key).is_ok_and(|key| is_of_type(key, kind))
        }
        _ => false,
    };
    if !is_sound || line.contains(char::is_control) {
        return Err(Error::new(format!("`{}` cannot be a line of known_hosts", line.escape_debug()))
            .hint("each is one line of `ssh-keyscan HOST`, such as \"example.com ssh-ed25519 AAAA…\""));
    }
    Ok(())
}

/// Refuses a URL that holds a secret, since a URL is shown, journalled and locked, and reaches git's argv.
pub(super) fn without_password(url: &str) -> Result<()> {
    if url::Url::parse(url).is_ok_and(|url| url.password().is_some() || secret::has_token_as_user(&url)) {
        return Err(Error::new("a URL in a profile cannot hold a password or a token")
            .hint("for git, use a credential helper or an ssh key"));
    }
    Ok(())
}

/// Whether `text` starts with a letter or a digit, and has nothing else but `others`.
pub(super) fn is_word(text: &str, others: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

/// apt reads much into a name: `jq-` removes jq, and `./jq` is a file.
pub(super) fn apt_name(name: &str) -> Result<()> {
    if name.contains('=') {
        return Err(Error::new(format!("`{name}` holds a version")).hint("`preflight lock` pins versions"));
    } else if !is_word(name, "+-.:") || name.ends_with('-') || name.contains(|c: char| c.is_ascii_uppercase()) {
        bail!("`{name}` cannot be an apt package's name");
    }
    Ok(())
}

pub(super) fn npm_package(name: &str, range: &str) -> Result<()> {
    let parts = name.strip_prefix('@').and_then(|scoped| scoped.split_once('/')).map_or([name; 2], <[_; 2]>::from);
    if !parts.iter().all(|part| is_word(part, "-._")) {
        bail!("`{name}` cannot be an npm package's name");
    }
    // npm would take these for a path, a URL or another package.
    let is_source = range.contains([':', '/']) || [".tgz", ".tar", ".tar.gz"].iter().any(|end| range.ends_with(end));
    if is_source || !(is_word(range, "-._") || nodejs_semver::Range::parse(range).is_ok()) {
        bail!("`{range}` is neither a version range nor a tag");
    }
    Ok(())
}

/// Whether an installed version will do. Only the registry knows what a tag such as `latest` means, so any does then.
pub fn npm_range_allows(range: &str, version: &str) -> bool {
    match (nodejs_semver::Range::parse(range), nodejs_semver::Version::parse(version)) {
        (Ok(parsed), Ok(version)) => range == "*" || parsed.satisfies(&version),
        (parsed, _) => parsed.is_err(),
    }
}

pub(super) fn snapshot_line(line: &str) -> Result<()> {
    if !line.starts_with("deb ") || line.contains('\n') {
        bail!("a snapshot is one line as in sources.list, such as \"deb URL/{{time}} {{codename}} main\"");
    }
    line.split_whitespace().try_for_each(without_password)
}

pub(super) fn user_name(name: &str) -> Result<()> {
    if !is_word(name.trim_start_matches('_'), "-._@") || name.parse::<u32>().is_ok() {
        bail!("`{name}` cannot be a user's name");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_mean_what_they_do_to_npm() {
        for (range, version, allowed) in [
            ("0.177", "0.177.4", true),
            ("0.177", "0.178.0", false),
            ("2.1.3", "2.1.4", false),
            ("^2.1.3", "2.9.0", true),
            (">=1 <2 || 4.x", "4.2.0", true),
            ("1.2 - 1.4", "1.5.0", false),
            ("latest", "1.0.0", true),
            ("next", "1.0.0", true),
            ("*", "1.0.0-beta.1", true),
        ] {
            assert!(npm_package("@scope/name", range).is_ok(), "{range}");
            assert_eq!(npm_range_allows(range, version), allowed, "{version} in {range}");
        }
    }

    #[test]
    fn a_name_is_never_an_option_a_path_or_a_removal() {
        for name in ["", "-o", "jq-", "./jq.deb", "jq=1", "jq/stable", "a b", "$(id)", "?essential", "~i"] {
            assert!(apt_name(name).is_err(), "{name}");
        }
        for name in ["g++", "python3.11", "libc6:i386"] {
            assert!(apt_name(name).is_ok(), "{name}");
        }
        for (name, range) in [("--force", "1"), ("../x", "1"), ("@a/../b", "1"), ("a", "file:x"), ("a", "x.tgz")] {
            assert!(npm_package(name, range).is_err(), "{name}@{range}");
        }
    }
}
