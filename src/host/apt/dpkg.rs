//! dpkg's database, read from its files: `dpkg -s` alone takes longer than all the checks.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use memchr::memmem;

use crate::{
    Result,
    host::{Env, fs},
    text,
};

pub fn dir(env: &Env) -> PathBuf {
    env.non_empty("DPKG_ADMINDIR").unwrap_or("/var/lib/dpkg").into()
}

/// The status file, followed by the journal of changes that dpkg has not merged into it yet.
#[derive(Default)]
pub struct Database {
    stanzas: Vec<u8>,
    has_journal: bool,
}

impl Database {
    /// `None` on a machine without dpkg.
    pub fn read(env: &Env) -> Result<Option<Self>> {
        let dir = dir(env);
        let Some(mut stanzas) = fs::read(&dir.join("status"))? else { return Ok(None) };
        let mut journal = fs::list(&dir.join("updates"))?;
        journal.retain(|entry| entry.file_name().is_some_and(|name| name.to_string_lossy().parse::<u32>().is_ok()));
        for entry in &journal {
            stanzas.extend(b"\n\n");
            stanzas.extend(fs::read(entry)?.unwrap_or_default());
        }
        Ok(Some(Self { stanzas, has_journal: !journal.is_empty() }))
    }

    fn all(&self) -> impl Iterator<Item = Stanza<'_>> {
        let mut start = 0;
        let ends = memmem::find_iter(&self.stanzas, b"\n\n").chain([self.stanzas.len()]);
        ends.map(move |end| Stanza(self.stanzas[std::mem::replace(&mut start, end)..end].trim_ascii_start()))
    }

    /// Whether dpkg is at work, or was stopped in the middle of it.
    pub fn is_unfinished(&self) -> bool {
        let is_halfway = |stanza: Stanza| matches!(stanza.state(), "half-installed" | "unpacked" | "half-configured");
        self.has_journal || self.all().any(is_halfway)
    }

    pub fn installed(&self) -> Installed<'_> {
        let mut by_name: HashMap<_, Vec<Stanza>> = HashMap::new();
        for stanza in self.all() {
            let known = by_name.entry(stanza.field("Package")).or_default();
            known.retain(|earlier| earlier.field("Architecture") != stanza.field("Architecture"));
            if stanza.is_usable() {
                known.push(stanza);
            }
        }
        let dpkg = by_name.get("dpkg").and_then(|found| found.first());
        Installed { architecture: dpkg.map_or(std::env::consts::ARCH, |dpkg| dpkg.field("Architecture")), by_name }
    }
}

#[derive(Clone, Copy)]
struct Stanza<'a>(&'a [u8]);

impl<'a> Stanza<'a> {
    /// Empty if it has none.
    fn field(&self, name: &str) -> &'a str {
        let mut lines = self.0.split(|byte| *byte == b'\n');
        let value = lines.find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"));
        value.and_then(|value| str::from_utf8(value).ok()).unwrap_or_default().trim()
    }

    fn state(&self) -> &'a str {
        self.field("Status").rsplit(' ').next().unwrap_or_default()
    }

    fn source(&self) -> &'a str {
        self.field("Source").split_whitespace().next().unwrap_or_else(|| self.field("Package"))
    }

    fn is_usable(&self) -> bool {
        matches!(self.state(), "installed" | "triggers-pending" | "triggers-awaited")
    }
}

/// The packages that are fully installed.
pub struct Installed<'a> {
    by_name: HashMap<&'a str, Vec<Stanza<'a>>>,
    pub architecture: &'a str,
}

impl<'a> Installed<'a> {
    /// `name` may end in an architecture, as in `libc6:i386`.
    pub fn version(&self, name: &str) -> Option<&'a str> {
        Some(self.find(name)?.field("Version"))
    }

    /// The name with its architecture, which dpkg wants where a package is installed for several.
    pub fn full_name(&self, name: &str) -> Option<String> {
        self.find(name).map(|stanza| format!("{}:{}", stanza.field("Package"), stanza.field("Architecture")))
    }

    /// The other packages that were built from the same source, and have the same version.
    pub fn siblings(&self, name: &str) -> Vec<String> {
        let Some(build) = self.find(name).map(|own| (own.field("Version"), own.source())) else { return Vec::new() };
        let is_sibling = |other: &&Stanza| other.field("Version") == build.0 && other.source() == build.1;
        let full_name = |other: &Stanza| match other.field("Architecture") {
            architecture if [self.architecture, "all"].contains(&architecture) => other.field("Package").to_owned(),
            foreign => format!("{}:{foreign}", other.field("Package")),
        };
        self.by_name.values().flatten().filter(is_sibling).map(full_name).filter(|other| other != name).collect()
    }

    fn find(&self, name: &str) -> Option<&Stanza<'a>> {
        let (name, architecture) = name.split_once(':').unwrap_or((name, self.architecture));
        let fits = |stanza: &&Stanza| [architecture, "all"].contains(&stanza.field("Architecture"));
        self.by_name.get(name)?.iter().find(fits)
    }

    /// An installed package that stands in for a virtual one, as mawk does for `awk`.
    pub fn provider(&self, name: &str) -> Option<&'a str> {
        let provides = |stanza: &&Stanza| {
            stanza.field("Provides").split(',').any(|provided| provided.split_whitespace().next() == Some(name))
        };
        self.by_name.values().flatten().filter(provides).map(|stanza| stanza.field("Package")).min()
    }

    pub fn platform(&self, sysconf: &Path) -> Result<Platform> {
        let release = match fs::read_text(&sysconf.join("os-release"))? {
            Some(release) => release,
            None => fs::read_text(Path::new("/usr/lib/os-release"))?.unwrap_or_default(),
        };
        let value = |key: &str| {
            let found = release.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
            found.map(|value| text::printable(value.trim().trim_matches(['"', '\''])))
        };
        let codename = value("VERSION_CODENAME").unwrap_or_default();
        let id = value("ID").unwrap_or("linux".into());
        let version = value("VERSION_ID").unwrap_or(codename.clone());
        Ok(Platform { name: format!("{id}-{version}-{}", self.architecture), codename })
    }
}

/// This machine's platform, which is blank without dpkg.
pub fn platform(env: &Env) -> Result<Platform> {
    Database::read(env)?.map_or(Ok(Platform::default()), |database| database.installed().platform(&env.sysconf()))
}

/// What decides which versions of a package there are.
#[derive(Debug, Clone, Default)]
pub struct Platform {
    /// Such as `debian-12-amd64`.
    pub name: String,
    pub codename: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stanza(name: &str, state: &str, architecture: &str, version: &str) -> String {
        format!(
            "Package: {name}\nStatus: {state}\nArchitecture: {architecture}\nVersion: {version}\n\
             Provides: {name}-like (= 1), other\nDescription: words\n Version: 0\n .\n Package: decoy\n\n"
        )
    }

    #[test]
    fn reads_states_architectures_and_later_stanzas() {
        let stanzas = [
            stanza("dpkg", "install ok installed", "arm64", "1.21"),
            stanza("libc6", "install ok installed", "armhf", "2.35"),
            stanza("libc6", "hold ok installed", "arm64", "2.36"),
            stanza("removed", "deinstall ok config-files", "all", "1"),
            stanza("upgraded", "install ok installed", "all", "1"),
            stanza("upgraded", "install ok triggers-pending", "all", "1:2~b"),
        ];
        let database = Database { stanzas: stanzas.concat().into(), has_journal: false };
        let installed = database.installed();
        let versions = ["libc6", "libc6:armhf", "upgraded", "removed", "decoy"].map(|name| installed.version(name));
        assert_eq!(versions, [Some("2.36"), Some("2.35"), Some("1:2~b"), None, None]);
        assert_eq!(["libc6-like", "removed-like"].map(|name| installed.provider(name)), [Some("libc6"), None]);
        assert!(!database.is_unfinished());
    }
}
