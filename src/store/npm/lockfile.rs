//! Reads npm's `package-lock.json`, which is for every platform, and picks the packages of one.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::{graph::Graph, manifest::Manifest};
use crate::{
    Error, Result, bail,
    error::ErrorContext,
    profile::{NpmPackage, Platform, name_at},
};

pub const ELSEWHERE: &str = "declare it under [packages] npm, where npm itself installs it";

pub struct Lockfile(Graph);

/// A pin whose integrity may be missing, and whose `file` is yet to be found.
pub struct Entry {
    pub place: String,
    pub pin: NpmPackage,
    /// The address that the registry gave for its archive.
    pub resolved: Option<String>,
}

impl Lockfile {
    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct File {
            packages: BTreeMap<String, Manifest>,
        }
        let file: File = serde_json::from_str(text).context(|| "cannot understand npm's package-lock.json")?;
        let placed = |(path, entry): (String, Manifest)| Some((path.strip_prefix("node_modules/")?.to_owned(), entry));
        Ok(Self(Graph(file.packages.into_iter().filter_map(placed).collect())))
    }

    /// The package `name`, and all that it needs on `platform`.
    pub fn entries(&self, name: &str, platform: Platform) -> Result<Vec<Entry>> {
        let graph = &self.0;
        let cpu = match platform {
            Platform::X86_64 => "x64",
            Platform::Aarch64 => "arm64",
        };
        let foreign: BTreeSet<_> = graph.0.keys().map(String::as_str).filter(|place| !self.suits(place, cpu)).collect();
        let lost = graph.with_dependents(foreign.clone());
        if lost.contains(name) {
            let is_needed = |place: &&&str| graph.with_dependents([**place].into()).contains(name);
            bail!("{} is not made for {platform} with glibc", name_at(foreign.iter().find(is_needed).unwrap_or(&name)));
        }
        self.require_native(name, cpu)?;
        let mut entries = Vec::new();
        for place in graph.reached(name, &lost) {
            let Some(manifest) = graph.0.get(place) else { bail!("npm's package-lock.json does not have it") };
            for (dependency, to) in graph.edges(place).filter(|(_, to)| !lost.contains(to) && !self.is_bundled(to)) {
                if !dependency.spec.starts_with("npm:") && dependency.spec.contains([':', '/']) {
                    let (from, to) = (name_at(place), name_at(to));
                    return Err(not_from_registry(&format!("{from} depends on {to}, which")));
                }
            }
            if !self.is_bundled(place) {
                entries.push(entry(place, manifest));
            }
        }
        Ok(entries)
    }

    fn is_bundled(&self, place: &str) -> bool {
        self.0.0[place].flag("inBundle") == Some(true)
    }

    fn suits(&self, place: &str, cpu: &str) -> bool {
        let manifest = &self.0.0[place];
        let is_optional = manifest.flag("optional") == Some(true);
        // npm 10 records no `libc`, and some packages state none.
        let is_for_musl = name_at(place).split('-').any(|word| ["musl", "linuxmusl"].contains(&word));
        // A program that Bun compiled comes with AVX2 and as `-baseline`, and its install script picks by the processor.
        // With only the one that runs everywhere, every machine builds the same bytes.
        let has_baseline = self.0.0.contains_key(&format!("{place}-baseline"));
        [("os", "linux"), ("cpu", cpu), ("libc", "glibc")].iter().all(|(field, value)| manifest.admits(field, value))
            && !(is_optional && (is_for_musl || has_baseline))
    }

    /// An agent's real program is an optional dependency, which npm leaves out in silence if it cannot be fetched.
    fn require_native(&self, name: &str, cpu: &str) -> Result<()> {
        let optional = self.0.0.get(name).into_iter().flat_map(|manifest| manifest.table("optionalDependencies"));
        let native: Vec<_> = optional.map(|(name, _)| name).filter(|it| it.contains(&format!("linux-{cpu}"))).collect();
        let is_there = |dependency: &&str| self.0.find(name, dependency).is_some_and(|place| self.suits(place, cpu));
        match native.first() {
            Some(missing) if !native.iter().any(is_there) => {
                Err(Error::new(format!("the registry did not give {missing}, which holds its program"))
                    .hint("try again, or choose an older version, since a mirror may lag behind"))
            }
            _ => Ok(()),
        }
    }
}

fn entry(place: &str, manifest: &Manifest) -> Entry {
    let mut hashes = manifest.text("integrity").unwrap_or_default().split_whitespace();
    let pin = NpmPackage {
        name: manifest.text("name").filter(|name| *name != name_at(place)).map(String::from),
        version: manifest.text("version").unwrap_or_default().into(),
        integrity: hashes.find(|hash| hash.starts_with("sha512-")).unwrap_or_default().into(),
        file: None,
        node: manifest.entry("engines", "node").filter(|range| *range != "*").map(String::from),
        optional: manifest.flag("optional") == Some(true),
    };
    Entry { place: place.into(), pin, resolved: manifest.text("resolved").map(String::from) }
}

/// `subject` starts the sentence.
pub fn not_from_registry(subject: &str) -> Error {
    Error::new(format!("{subject} comes from git, a file or a URL, and only a registry's packages can be pinned"))
        .hint(ELSEWHERE)
}
