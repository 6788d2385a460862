//! `preflight.lock`: the exact versions that the profiles of one directory stand for.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Closure, NpmTree, Platform, Profile, Repo, Tools, download, provision};
use crate::{
    Error, Result, bail,
    host::{apt::Versions, clone::is_commit_id, fs, stored},
    text,
};

pub const LOCK_FILE: &str = "preflight.lock";
/// The newest format. [`Pins::format`] says what each one added.
const FORMAT: u32 = 3;
const GUARD_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Lock {
    /// By name.
    pub profiles: BTreeMap<String, Pins>,
}

/// What one profile is pinned to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pins {
    /// By distribution, release and processor.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub apt: BTreeMap<String, AptPins>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub npm: BTreeMap<String, NpmPin>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub repos: BTreeMap<PathBuf, RepoPin>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tools: BTreeMap<Platform, Closure>,
    /// The sha256 of each URL for which the profile gives none.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub downloads: BTreeMap<String, String>,
    /// The commits of the imports from git.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub imports: Vec<RepoPin>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AptPins {
    /// When the mirrors served all of these.
    pub time: Timestamp,
    pub declared: BTreeSet<String>,
    /// The declared packages, and all that they depend on.
    pub versions: Versions,
    /// The profile's [`apt_sources_hash`](Profile::apt_sources_hash) at the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sources: Option<String>,
    /// The profile's [`debs_hash`](Profile::debs_hash) at the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub debs: Option<String>,
}

impl AptPins {
    pub fn fit(&self, profile: &Profile) -> bool {
        self.declared == profile.packages.for_apt() && self.other_inputs(profile).is_none()
    }

    /// Names what the profile gave apt then, and no longer does.
    fn other_inputs(&self, profile: &Profile) -> Option<&'static str> {
        if self.sources != profile.apt_sources_hash() {
            Some("other apt sources")
        } else if self.debs != profile.debs_hash() {
            Some("other .deb files")
        } else {
            None
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NpmPin {
    pub range: String,
    pub version: String,
    pub integrity: String,
    /// Its dependencies are chosen from what had been published by then.
    pub time: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RepoPin {
    pub url: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rev: Option<String>,
    pub commit: String,
}

impl NpmPin {
    pub(super) fn validate(&self, name: &str) -> Result<()> {
        if semver::Version::parse(&self.version).is_err() || !provision::npm_range_allows(&self.range, &self.version) {
            bail!("`{}` cannot be a version of {name}@{}", self.version, self.range);
        }
        Ok(())
    }
}

impl Lock {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let lock: Self = stored::read(path, FORMAT)?.unwrap_or_default();
            lock.profiles.values().try_for_each(Pins::validate).map_err(|error| error.at(path.display()))?;
            Ok(lock)
        };
        read().map_err(|error: Error| match error.hint {
            Some(_) => error,
            None => error.hint("restore it from version control, or remove it and run `preflight lock`"),
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        stored::encode(self, self.profiles.values().map(Pins::format).max().unwrap_or(1))
    }

    /// Waits until no other process is rewriting the lock at `path`, and keeps the others out.
    pub fn guard(path: &Path) -> Result<Guard> {
        // The lock itself is replaced or may not exist, and a run holds its workspace by a `flock` on the directory.
        let path = fs::real_path(path)?.with_file_name(".preflight.lock.guard");
        if let Some(file) = fs::lock(&path, GUARD_TIMEOUT)? {
            return Ok(Guard { path, _file: file });
        }
        let message = format!("another `lock` still holds {} after {}", path.display(), text::human(GUARD_TIMEOUT));
        Err(Error::new(message).hint("try again when it has finished"))
    }
}

/// The sole right to rewrite a lock. Dropping it leaves no file behind.
pub struct Guard {
    path: PathBuf,
    _file: File,
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = fs::remove(&self.path);
    }
}

impl Profile {
    pub fn has_anything_to_pin(&self) -> bool {
        !(self.packages.for_apt().is_empty()
            && self.packages.npm.is_empty()
            && self.repos.is_empty()
            && self.tools.is_empty()
            && self.downloads().is_empty())
    }
}

impl Pins {
    /// The oldest format that can hold them, so that a lock stays open to as many releases as it can.
    fn format(&self) -> u32 {
        if !self.imports.is_empty()
            || !self.downloads.is_empty()
            || self.apt.values().any(|pins| pins.sources.is_some() || pins.debs.is_some())
        {
            3
        } else if !self.tools.is_empty() {
            2
        } else {
            1
        }
    }

    /// The pin, unless it was made for another range.
    pub fn of_npm(&self, name: &str, range: &str) -> Option<&NpmPin> {
        self.npm.get(name).filter(|pin| pin.range == range)
    }

    /// A platform's closure, which may not fit `tools`, with the pin of each package that has moved from `packages.npm`.
    pub fn of_tools(&self, tools: &Tools, platform: Platform) -> Closure {
        let mut closure = self.tools.get(&platform).cloned().unwrap_or_default();
        for (name, range) in &tools.npm {
            if let Some(pin) = self.of_npm(name, range) {
                closure.npm.entry(name.clone()).or_insert_with(|| NpmTree::moved(pin));
            }
        }
        closure
    }

    /// The pin, unless it was made for another URL or revision.
    pub fn of_repo(&self, path: &Path, repo: &Repo) -> Option<&RepoPin> {
        self.repos.get(path).filter(|pin| pin.url == repo.url() && pin.rev == repo.rev)
    }

    /// How these pins fail to match the profile on a platform, if they do. It completes "the lock …".
    pub fn staleness(&self, profile: &Profile, platform: &str) -> Option<String> {
        let packages = &profile.packages;
        let none = BTreeSet::new();
        let apt = self.apt.get(platform).map_or(&none, |pins| &pins.declared);
        let declared = packages.for_apt();
        if apt.is_empty() && !declared.is_empty() {
            return Some(format!("pins no apt package for {platform}"));
        }
        let tools = profile.store_tools();
        let closure = Platform::current().ok().and_then(|platform| self.tools.get(&platform));
        let pinned_tools = closure.map(Closure::declared).unwrap_or_default();
        if pinned_tools.is_empty() && !tools.is_empty() {
            return Some(format!("pins no tool for {}", Platform::current().ok()?));
        }
        let new_tools = tools.entries().filter(|entry| !pinned_tools.entries().contains(entry));
        let old_tools = pinned_tools.entries().filter(|entry| !tools.entries().contains(entry));
        let shown = |path: &PathBuf| path.display().to_string();
        let npm = packages.npm.iter().filter(|(name, range)| self.of_npm(name, range).is_none());
        let repos = profile.repos.iter().filter(|(path, repo)| self.of_repo(path, repo).is_none());
        let downloads = profile.downloads();
        let unpinned: Vec<_> = (declared.difference(apt).cloned())
            .chain(npm.map(|(name, range)| format!("{name}@{range}")))
            .chain(repos.map(|(path, _)| shown(path)))
            .chain(downloads.iter().filter(|url| !self.downloads.contains_key(**url)).map(|url| url.to_string()))
            .chain(new_tools.map(|(_, name, range)| format!("{name}@{range}")))
            .collect();
        let dropped: Vec<_> = (apt.difference(&declared).cloned())
            .chain(self.npm.keys().filter(|name| !packages.npm.contains_key(*name)).cloned())
            .chain(self.repos.keys().filter(|path| !profile.repos.contains_key(*path)).map(shown))
            .chain(self.downloads.keys().filter(|url| !downloads.contains(url.as_str())).cloned())
            .chain(old_tools.map(|(_, name, _)| name.clone()))
            .collect();
        match (&unpinned[..], &dropped[..]) {
            ([], []) => self.apt.get(platform)?.other_inputs(profile).map(|inputs| format!("was made with {inputs}")),
            ([], _) => Some(format!("pins {}, which the profile has dropped", text::some_of(&dropped, 5))),
            _ => Some(format!("does not pin {} as declared", text::some_of(&unpinned, 5))),
        }
    }

    /// Every pin is checked, since it reaches the arguments or the configuration of a program that runs as root.
    fn validate(&self) -> Result<()> {
        for (name, version) in self.apt.values().flat_map(|pins| &pins.versions) {
            provision::apt_name(name)?;
            if !provision::is_word(version, "+-.:~") {
                bail!("`{version}` cannot be a version of {name}");
            }
        }
        self.npm.iter().try_for_each(|(name, pin)| pin.validate(name))?;
        self.tools.values().try_for_each(Closure::validate)?;
        if let Some((url, hash)) = self.downloads.iter().find(|(_, hash)| !download::is_sha256(hash)) {
            bail!("`{hash}` cannot be the sha256 of {url}");
        }
        match self.repos.values().chain(&self.imports).find(|pin| !is_commit_id(&pin.commit)) {
            Some(pin) => bail!("`{}` is not a commit's full id", pin.commit),
            None => Ok(()),
        }
    }
}
