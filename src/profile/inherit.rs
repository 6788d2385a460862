//! Takes from the locks beside a profile's imports what its own lock does not pin.

use std::collections::{BTreeMap, BTreeSet};

use super::{AptPins, Closure, CondaPins, LoadOptions, Pins, Platform, Profile, Tools};
use crate::{Error, Result, text};

/// One file's entry in the lock beside it.
pub struct Layer {
    /// The lock's name in messages.
    pub label: String,
    pub pins: Pins,
    /// The file's index, and those of all that it imports.
    pub index: usize,
    pub imports: BTreeSet<usize>,
    /// `lock --update` names this import, so its pins replace the profile's own.
    pub is_updated: bool,
}

pub struct Layers<'a> {
    pub own: Pins,
    pub imported: Vec<Layer>,
    pub options: &'a LoadOptions,
}

/// Packages that were resolved together: those that were asked for, and the pins of all.
struct Set<'a, P> {
    declared: BTreeMap<&'a str, &'a str>,
    pins: &'a BTreeMap<String, P>,
}

/// The pins for a [`Set`], and the lock that most of them come from.
struct Merged<'a, P> {
    base: &'a Pins,
    /// The names that `base` declares and pins as it should. If a wanted one is missing, the set is resolved again.
    declared: BTreeSet<String>,
    pins: BTreeMap<String, P>,
}

impl Layers<'_> {
    /// The profile's own pins, with those of its imports wherever it has none for what it declares.
    pub fn merge(&self, profile: &Profile) -> Result<Pins> {
        let mut merged = self.own.clone();
        if self.imported.is_empty() {
            return Ok(merged);
        }
        for (name, range) in &profile.packages.npm {
            let chosen = self.choose(name, name, |pins| Some(&pins.of_npm(name, range)?.integrity))?;
            merged.npm.extend(chosen.map(|pins| (name.clone(), pins.npm[name].clone())));
        }
        for (path, repo) in &profile.repos {
            let name = path.to_string_lossy();
            let chosen = self.choose(&name, &name, |pins| Some(&pins.of_repo(path, repo)?.commit))?;
            merged.repos.extend(chosen.map(|pins| (path.clone(), pins.repos[path].clone())));
        }
        for url in profile.downloads() {
            let chosen = self.choose(url, url, |pins| pins.downloads.get(url))?;
            merged.downloads.extend(chosen.map(|pins| (url.to_owned(), pins.downloads[url].clone())));
        }
        let all = || self.imported.iter().map(|layer| &layer.pins);
        for platform in BTreeSet::from_iter(all().flat_map(|pins| pins.apt.keys())) {
            merged.apt.extend(self.apt(profile, platform)?.map(|pins| (platform.clone(), pins)));
        }
        let tools = profile.store_tools();
        for &platform in BTreeSet::from_iter(all().flat_map(|pins| pins.tools.keys())) {
            let closure = self.closure(&tools, platform)?;
            if closure != Closure::default() {
                merged.tools.insert(platform, closure);
            }
        }
        Ok(merged)
    }

    /// The lock whose pin of `name` counts. `pin` tells a lock's apart from another's, if it has one that fits.
    /// `update_name` is what `lock --update` calls it.
    fn choose<'a, T: PartialEq>(
        &'a self,
        name: &str,
        update_name: &str,
        pin: impl Fn(&'a Pins) -> Option<T>,
    ) -> Result<Option<&'a Pins>> {
        let mut layers: Vec<_> = self.imported.iter().filter(|layer| pin(&layer.pins).is_some()).collect();
        if layers.iter().any(|layer| layer.is_updated) {
            layers.retain(|layer| layer.is_updated);
        } else if pin(&self.own).is_some() {
            return Ok(Some(&self.own));
        }
        let is_overridden = |layer: &Layer| layers.iter().any(|other| other.imports.contains(&layer.index));
        let mut winners = layers.iter().filter(|layer| !is_overridden(layer));
        let Some(first) = winners.next() else { return Ok(None) };
        match winners.find(|other| pin(&other.pins) != pin(&first.pins)) {
            None => Ok(Some(&first.pins)),
            Some(_) if self.options.updates_all() || self.options.updates(update_name) => Ok(None),
            Some(other) => {
                let message = format!("two imports pin {name} differently: {} and {}", first.label, other.label);
                Err(Error::new(message).hint(format!(
                    "pin today's version in this profile's own lock: preflight lock --update {}\n\
                     or take one import's pins: preflight lock --update IMPORT",
                    text::shell_word(update_name)
                )))
            }
        }
    }

    /// Chooses each wanted package by itself. Their dependencies come from the same locks, the profile's own first.
    fn merge_sets<'a, P: Clone + PartialEq + 'a>(
        &'a self,
        wanted: &BTreeMap<&str, &str>,
        update_name: Option<&str>,
        set: impl Fn(&'a Pins) -> Option<Set<'a, P>>,
    ) -> Result<Option<Merged<'a, P>>> {
        let mut chosen = BTreeMap::new();
        for (&name, requirement) in wanted {
            let pin = |pins| {
                let set = set(pins).filter(|set| set.declared.get(name) == Some(requirement))?;
                // A virtual package is declared, and has no version of its own.
                Some(set.pins.get(name))
            };
            chosen.extend(self.choose(name, update_name.unwrap_or(name), pin)?.map(|pins| (name, pins)));
        }
        let is_own = |pins: &Pins| std::ptr::eq(pins, &self.own);
        let share = |pins: &Pins| chosen.values().filter(|other| std::ptr::eq(**other, pins)).count();

        if chosen.values().all(|pins| is_own(pins)) {
            return Ok(None);
        }
        let is_update = self.imported.iter().any(|layer| layer.is_updated && share(&layer.pins) > 0);
        let Some(&base) = chosen.values().max_by_key(|pins| (is_own(pins) != is_update, share(pins))) else {
            return Ok(None);
        };
        let Some(base_set) = set(base) else { return Ok(None) };
        let mut pins = base_set.pins.clone();
        for (&name, &lock) in &chosen {
            for (package, pin) in set(lock).into_iter().flat_map(|set| set.pins) {
                if package == name || !pins.contains_key(package) {
                    pins.insert(package.clone(), pin.clone());
                }
            }
        }
        let mut declared = BTreeSet::new();
        for &name in base_set.declared.keys() {
            let holds = match (wanted.get(name), chosen.get(name)) {
                (None, _) => pins.get(name) == base_set.pins.get(name),
                (Some(_), Some(lock)) => set(lock).is_some_and(|set| set.pins.get(name) == base_set.pins.get(name)),
                (Some(_), None) => false,
            };
            if holds {
                declared.insert(name.to_owned());
            } else if !chosen.contains_key(name) {
                pins.remove(name);
            }
        }
        Ok(Some(Merged { base, declared, pins }))
    }

    /// `None` if no import adds anything.
    fn apt(&self, profile: &Profile, platform: &str) -> Result<Option<AptPins>> {
        fn any_version(names: &BTreeSet<String>) -> BTreeMap<&str, &str> {
            names.iter().map(|name| (name.as_str(), "")).collect()
        }
        let merged = self.merge_sets(&any_version(&profile.packages.for_apt()), Some("apt"), |pins| {
            pins.apt.get(platform).map(|pins| Set { declared: any_version(&pins.declared), pins: &pins.versions })
        })?;
        Ok(merged.map(|Merged { base, declared, pins }| AptPins {
            declared,
            versions: pins,
            ..base.apt[platform].clone()
        }))
    }

    fn closure(&self, tools: &Tools, platform: Platform) -> Result<Closure> {
        fn borrowed(table: &BTreeMap<String, String>) -> BTreeMap<&str, &str> {
            table.iter().map(|(name, requirement)| (name.as_str(), requirement.as_str())).collect()
        }
        let mut closure = self.own.tools.get(&platform).cloned().unwrap_or_default();
        let conda = self.merge_sets(&borrowed(&tools.conda), None, |pins| {
            let conda = &pins.tools.get(&platform)?.conda;
            Some(Set { declared: borrowed(&conda.declared), pins: &conda.packages })
        })?;
        if let Some(Merged { base, declared, pins }) = conda {
            let mut requirements = base.tools[&platform].conda.declared.clone();
            requirements.retain(|name, _| declared.contains(name));
            closure.conda = CondaPins { declared: requirements, packages: pins };
        }
        for (name, range) in &tools.npm {
            let chosen = self.choose(name, name, |pins| {
                pins.tools.get(&platform)?.npm.get(name).filter(|tree| tree.range == *range).map(|tree| &tree.version)
            })?;
            closure.npm.extend(chosen.map(|pins| (name.clone(), pins.tools[&platform].npm[name].clone())));
        }
        for (name, range) in &tools.pypi {
            let chosen = self.choose(name, name, |pins| {
                pins.tools.get(&platform)?.pypi.get(name).filter(|tool| tool.range == *range).map(|tool| &tool.version)
            })?;
            closure.pypi.extend(chosen.map(|pins| (name.clone(), pins.tools[&platform].pypi[name].clone())));
        }
        Ok(closure)
    }
}
