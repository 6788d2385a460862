//! `[packages.sources]` and `[packages.deb]`, and all else that decides what apt installs.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Content, Packages, PerPlatform, Profile, download, parse::ProfileFile, provision, reader::Reader};
use crate::{
    Error, Result, bail,
    host::apt::{
        config,
        key::{self, Key},
    },
};

/// A repository for apt, beside those that the machine has.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AptSource {
    pub url: Option<String>,
    /// Such as "stable" or "{codename}". That of a flat repository is a folder, and ends in a slash: "./".
    pub suite: Option<String>,
    /// Default: ["main"]. A flat repository has none.
    pub components: Option<Vec<String>>,
    /// The public key that signs it: a file from this profile's folder, a URL whose hash the lock pins, or the armoured
    /// text. Default: the keys that the machine trusts for every source.
    // Loading replaces a path by the armoured text.
    pub key: Option<String>,
}

/// A package that comes as a file. It takes `url` or `source`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Deb {
    /// Where to download it from: one URL, or a table with one for each processor.
    pub url: Option<PerPlatform>,
    /// Of what the URL serves. Default: the one that `preflight lock` found.
    pub sha256: Option<PerPlatform>,
    /// A file, from this profile's folder.
    // As with a file's `source`, loading moves it into `content`.
    pub source: Option<PathBuf>,
    #[schemars(skip)]
    pub content: Option<Content>,
}

impl AptSource {
    pub fn list_path(name: &str) -> PathBuf {
        format!("/etc/apt/sources.list.d/preflight-{name}.sources").into()
    }

    pub fn key_path(name: &str) -> PathBuf {
        format!("/etc/apt/keyrings/preflight-{name}.asc").into()
    }

    pub fn url(&self) -> &str {
        self.url.as_deref().unwrap_or_default()
    }

    pub fn key_url(&self) -> Option<&str> {
        self.key.as_deref().filter(|key| key.contains("://") && !key.contains(key::BEGIN))
    }

    /// Returns the text of its list, in the deb822 format.
    pub fn list(&self, name: &str, codename: &str) -> Result<String> {
        let suite = self.suite.as_deref().unwrap_or_default();
        if codename.is_empty() && [self.url(), suite].iter().any(|text| text.contains("{codename}")) {
            return Err(Error::new("this machine's os-release has no VERSION_CODENAME").hint("write out {codename}"));
        }
        let mut list = format!("Types: deb\nURIs: {}\nSuites: {suite}\n", self.url()).replace("{codename}", codename);
        if !suite.ends_with('/') {
            list += &format!("Components: {}\n", self.components.as_ref().map_or("main".into(), |all| all.join(" ")));
        }
        if self.key.is_some() {
            list += &format!("Signed-By: {}\n", Self::key_path(name).display());
        }
        Ok(list)
    }

    pub(super) fn validate(&self, name: &str) -> Result<()> {
        let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_graphic() && !"#\"[]".contains(c));
        let is_name = |text: &str| provision::is_word(&text.replace("{codename}", "a"), "+-._/~");
        let has_scheme = ["https://", "http://", "file:/"].iter().any(|scheme| self.url().starts_with(scheme));
        let suite = self.suite.as_deref().unwrap_or_default();
        let components = self.components.as_deref();
        if !provision::is_word(name, "-._") || name.len() > 100 {
            bail!("a source's name has up to 100 letters, digits, `-`, `.` and `_`");
        } else if !has_scheme || !self.url().chars().all(|c| c.is_ascii_graphic() && c != '#') {
            bail!("a source needs a `url` that starts with https://, http:// or file:/, and has no space or `#`");
        } else if !(suite.ends_with('/') && is_plain(suite) || is_name(suite)) {
            bail!("a source needs one `suite`, such as \"stable\", \"{{codename}}\", or \"./\" for a flat repository");
        } else if suite.ends_with('/') && components.is_some_and(|all| !all.is_empty()) {
            bail!("a `suite` that ends in a slash is a flat repository, which has no `components`");
        } else if !suite.ends_with('/') && components.is_some_and(<[_]>::is_empty) {
            bail!("only a flat repository, whose `suite` ends in a slash, has no `components`");
        } else if let Some(bad) = components.into_iter().flatten().find(|it| !provision::is_word(it, "+-._/~")) {
            bail!("`{bad}` cannot be a component");
        }
        download::validate(self.key_url().map(|url| PerPlatform::All(url.into())).as_ref(), None)?;
        provision::without_password(self.url())
            .map_err(|error| error.hint("declare the login as a secret file in /etc/apt/auth.conf.d"))
    }
}

impl Deb {
    pub(super) fn validate(&self, name: &str) -> Result<()> {
        provision::apt_name(name)?;
        if name.contains(':') {
            bail!("a file's package is named without a processor");
        } else if self.url.is_some() == self.content.is_some() {
            bail!("a package takes exactly one of `url` and `source`");
        }
        download::validate(self.url.as_ref(), self.sha256.as_ref())
    }
}

impl Packages {
    /// The names under `apt` and under `deb`. A package that is under both comes from its file.
    pub fn for_apt(&self) -> BTreeSet<String> {
        self.apt.iter().chain(self.deb.keys()).cloned().collect()
    }

    /// Whether `path` is the list or the key of one of the sources.
    pub fn writes(&self, path: &Path) -> bool {
        self.sources.iter().any(|(name, source)| {
            AptSource::list_path(name) == path || source.key.is_some() && AptSource::key_path(name) == path
        })
    }

    /// The URLs whose hashes are left to the lock.
    pub(super) fn downloads(&self) -> impl Iterator<Item = &str> {
        let debs = self.deb.values().filter_map(|deb| Some(deb.url.as_ref()?.without_hash(deb.sha256.as_ref())));
        debs.flatten().chain(self.sources.values().filter_map(AptSource::key_url))
    }

    /// Reads the keys and the packages that lie in the profile's directory.
    pub(super) fn inline_files(&mut self, reader: &mut Reader, file: &ProfileFile) -> Result<()> {
        for (name, source) in self.sources.iter_mut().filter(|(_, source)| source.key_url().is_none()) {
            let Some(key) = &mut source.key else { continue };
            let content = if key.contains(key::BEGIN) || key.contains('\n') {
                Ok(key.clone().into_bytes().into())
            } else {
                reader.content(key.as_ref())
            };
            let parsed = content.and_then(|content| Key::parse(&content.bytes));
            *key = parsed.map_err(|error| file.error_at(&["packages", "sources", name, "key"], error))?.armoured(&[]);
        }
        for (name, deb) in &mut self.deb {
            let Some(path) = deb.source.take() else { continue };
            let at = |error| file.error_at(&["packages", "deb", name, "source"], error);
            deb.content = Some(reader.content(&path).map_err(at)?);
        }
        Ok(())
    }
}

impl Profile {
    /// The part of the profile that apt must find in place, or is given as a file.
    pub fn apt_inputs(&self) -> Self {
        let Packages { sources, deb, .. } = &self.packages;
        let files = self.files.iter().filter(|(path, _)| config::is_config(path));
        Self {
            packages: Packages { sources: sources.clone(), deb: deb.clone(), ..Packages::default() },
            files: files.map(|(path, file)| (path.clone(), file.clone())).collect(),
            ..Self::default()
        }
    }

    /// A hash of `[packages.deb]`, or `None` if it is empty.
    pub fn debs_hash(&self) -> Option<String> {
        let packages = Packages { deb: self.packages.deb.clone(), ..Packages::default() };
        (!packages.deb.is_empty()).then(|| Self { packages, ..Self::default() }.hash())
    }

    /// A hash of the sources, keys and preferences that the profile gives apt, or `None` if it gives none.
    pub fn apt_sources_hash(&self) -> Option<String> {
        let mut inputs = self.apt_inputs();
        inputs.packages.deb.clear();
        // Settings and logins say how to reach a source, and not what it is.
        let is_setting =
            |path: &Path| ["apt.conf", "auth.conf"].iter().any(|name| path.to_string_lossy().contains(name));
        inputs.files.retain(|path, _| !is_setting(path));
        // Each host fills a template in with its own variables, and they share one lock.
        inputs.files.values_mut().filter(|file| file.template.is_some()).for_each(|file| file.content = None);
        (inputs != Self::default()).then(|| inputs.hash())
    }
}
