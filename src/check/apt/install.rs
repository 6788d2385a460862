//! One apt transaction, at the lock's versions wherever they can be had.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::inputs;
use crate::{
    Error, Result, bail,
    change::{Fix, Stage},
    check::Context,
    host::{
        Rights,
        apt::{
            Apt, Versions, config,
            deb::InstalledDebs,
            dpkg::{Database, Installed},
        },
        fs, progress, stored,
    },
    text,
};

/// What the lock says for this host.
#[derive(Clone, Default)]
pub struct Pinned {
    pub versions: Versions,
    /// The profile's snapshot mirrors, as lines for sources.list.
    snapshot: Vec<String>,
}

impl Pinned {
    pub fn for_host(cx: &Context, installed: &Installed) -> Result<Self> {
        let Some(all) = cx.pins.filter(|pins| !pins.apt.is_empty()) else { return Ok(Self::default()) };
        let platform = installed.platform(&cx.launch.sysconf)?;
        let Some(pins) = all.apt.get(&platform.name) else { return Ok(Self::default()) };
        let source = |line: &String| {
            let time = pins.time.strftime("%Y%m%dT%H%M%SZ").to_string();
            let line = line.replace("{time}", &time).replace("{codename}", &platform.codename);
            // A snapshot's signed index says that it has expired, as it is meant to.
            match line.split_once('[').filter(|(start, _)| start.trim() == "deb") {
                Some((_, rest)) => format!("deb [check-valid-until=no {rest}"),
                None => line.replacen("deb", "deb [check-valid-until=no]", 1),
            }
        };
        let mut versions = pins.versions.clone();
        // A package that comes as a file is pinned by that file's hash.
        versions.retain(|name, _| !cx.profile.packages.deb.contains_key(name));
        Ok(Self { versions, snapshot: cx.profile.packages.snapshot.iter().map(source).collect() })
    }

    /// The pins that an earlier apply found no way to meet, with the same snapshot mirrors.
    pub fn unserved(&self, cx: &Context) -> Versions {
        match stored::read_state::<Unserved>(&Unserved::path(&cx.state), Unserved::FORMAT) {
            Ok(stored::Stored::Whole(record)) if record.snapshot == self.snapshot => record.versions,
            // Without a record that can be believed, no pin is excused.
            _ => Versions::default(),
        }
    }
}

/// The pins that no mirror served. They are stored so that `check` can tell this drift from one that `apply` would
/// mend, and a second apply is idle.
#[derive(Serialize, Deserialize)]
struct Unserved {
    snapshot: Vec<String>,
    versions: Versions,
}

impl Unserved {
    const FORMAT: u32 = 1;

    fn path(state: &Path) -> PathBuf {
        state.join("apt-unserved.json")
    }
}

/// The packages whose pins an earlier apply found no way to meet.
pub fn unserved_packages(state: &Path) -> Vec<String> {
    match stored::read_state::<Unserved>(&Unserved::path(state), Unserved::FORMAT) {
        Ok(stored::Stored::Whole(record)) => record.versions.into_keys().collect(),
        _ => Vec::new(),
    }
}

pub struct AptInstall {
    pub cx: &'static Context,
    pub pinned: Pinned,
    /// The declared packages that are missing, damaged, or at another version than their pins or files.
    pub packages: BTreeSet<String>,
    /// The installed dependencies to bring to their pins.
    pub dependencies: BTreeSet<String>,
    /// Those of `packages` that must be unpacked even if their version stays.
    pub again: BTreeSet<String>,
}

/// What apt is to be asked for, and the pins that it would leave unmet.
struct Simulation {
    names: BTreeSet<String>,
    unmet: Versions,
}

impl AptInstall {
    /// Tries it without changing anything, with those of the pins that pass `is_kept`.
    fn simulate(&self, apt: &mut Apt, installed: &Installed, is_kept: impl Fn(&String) -> bool) -> Result<Simulation> {
        let all = &self.pinned.versions;
        // With nothing to choose or to rule out, the install itself is the test.
        if all.is_empty() && self.again.is_empty() {
            return Ok(Simulation { names: self.packages.clone(), unmet: Versions::new() });
        }
        let is_named = |name: &String| self.packages.contains(name) || self.dependencies.contains(name);
        // The parts of one source need each other's exact version, as jq does libjq1's, so they move together.
        // Those in the lock are known by their common version there, and the rest by dpkg's account.
        let builds: BTreeSet<_> = all.iter().filter(|(name, _)| is_named(name)).map(|(_, version)| version).collect();
        let mut preferred = Versions::new();
        let mut moving = Versions::new();
        for (name, version) in all.iter().filter(|(name, _)| is_kept(name)) {
            preferred.insert(name.clone(), version.clone());
            if installed.version(name).is_some_and(|found| found != version) {
                let siblings = installed.siblings(name).into_iter().filter(|sibling| !all.contains_key(sibling));
                let family = siblings.chain([name.clone()]).map(|member| (member, version.clone()));
                let target = if builds.contains(version) { &mut moving } else { &mut preferred };
                target.extend(family);
            }
        }
        preferred.extend(moving.clone());
        // A pin that only the installed copy meets would keep apt from mending that copy with another version.
        let mut damaged = preferred.clone();
        damaged.retain(|name, _| self.again.contains(name));
        let served = apt.served(&damaged)?;
        preferred.retain(|name, _| !damaged.contains_key(name) || served.contains(name));
        apt.prefer(&preferred, |name| moving.contains_key(name))?;
        // What is installed stays as it is unless its version is served.
        let names = &apt.served(&moving)? | &self.packages;
        let plan = apt.plan(&names)?;
        if let Some(name) = self.again.iter().find(|name| !plan.contains_key(*name)) {
            return Err(Error::new(format!(
                "no mirror serves {name} at its version or a later one, to install it again"
            ))
            .hint("name a mirror in packages.snapshot"));
        }
        let mut unmet = all.clone();
        unmet.retain(|name, version| match plan.get(name) {
            Some(planned) => planned != version,
            None => is_named(name) && installed.version(name) != Some(version),
        });
        Ok(Simulation { names, unmet })
    }

    /// Returns the first plan that works: from the mirrors, with the snapshot, and then with ever fewer pins. The
    /// second result is that of updating the package lists.
    fn choose(&self, apt: &mut Apt, installed: &Installed) -> (Result<Simulation>, Result<()>) {
        let mut updated = apt.update();
        let mut simulation = self.simulate(apt, installed, |_| true);
        if !self.pinned.snapshot.is_empty() && !simulation.as_ref().is_ok_and(|simulation| simulation.unmet.is_empty())
        {
            updated = apt.use_own_lists(&self.pinned.snapshot).and_then(|()| apt.update());
            simulation = self.simulate(apt, installed, |_| true);
        }
        if !self.pinned.versions.is_empty() && !self.cx.options.locked {
            simulation = simulation
                .or_else(|_| self.simulate(apt, installed, |name| self.cx.profile.packages.apt.contains(name)))
                .or_else(|_| self.simulate(apt, installed, |_| false));
        }
        (simulation, updated)
    }

    fn remember(&self, unmet: Versions) -> Result<()> {
        let known = self.pinned.unserved(self.cx);
        let mut versions = known.clone();
        versions.retain(|name, _| !self.packages.contains(name) && !self.dependencies.contains(name));
        versions.extend(unmet);
        if versions == known {
            return Ok(());
        }
        let record = stored::encode(&Unserved { snapshot: self.pinned.snapshot.clone(), versions }, Unserved::FORMAT);
        fs::replace(&Unserved::path(&self.cx.state), &record, Some(0o600))
    }

    pub fn into_fix(self) -> Fix {
        Fix::perform(self.summary(), Stage::System, Rights::Caller, move || self.perform())
    }

    fn summary(&self) -> String {
        let names: Vec<_> = self.packages.iter().chain(&self.dependencies).collect();
        format!("install {} with apt", text::some_of(&names, 12))
    }

    fn perform(&self) -> Result<()> {
        let mut apt = super::start(self.cx)?;
        apt.prefer(&self.pinned.versions, |_| false)?;
        apt.finish_interrupted()?;
        let database = Database::read(&self.cx.own_env)?.unwrap_or_default();
        let installed = database.installed();
        let mut debs = BTreeMap::new();
        for name in self.packages.iter().filter(|name| self.cx.profile.packages.deb.contains_key(*name)) {
            debs.insert(name.clone(), inputs::add_deb(self.cx, &mut apt, name, installed.architecture)?);
        }
        if !self.again.is_empty() {
            apt.reinstall();
        }
        let (simulation, updated) = self.choose(&mut apt, &installed);
        // Without a declared source, apt might take a package of the same name from another.
        if let Err(error) = &updated
            && let Some(address) = inputs::addresses(self.cx)?.iter().find(|it| config::mentions(&error.message, it))
        {
            bail!("apt cannot read the declared source {address}, so nothing was installed: {error}");
        }
        // Any other broken source need not stop the install, but it may well be the cause if that fails.
        let explain = |error: Error| match &updated {
            Ok(()) => error,
            Err(earlier) => Error { message: format!("{error}\nBefore that, {earlier}"), ..error },
        };
        let Simulation { names, unmet } = simulation.map_err(explain)?;
        if self.cx.options.locked && !unmet.is_empty() {
            let pins: Vec<_> = unmet.iter().map(|(name, version)| format!("{name} {version}")).collect();
            let error = Error::new(format!("no mirror serves {}, so nothing was installed", text::some_of(&pins, 5)));
            return Err(explain(error.hint("name a mirror in packages.snapshot, or run `preflight lock --update`")));
        }
        progress::say(self.summary());
        apt.install(&names, &(&names - &self.packages)).map_err(explain)?;
        InstalledDebs::add(&self.cx.own_env, debs)?;
        match updated {
            Ok(()) => self.remember(unmet),
            Err(error) if !unmet.is_empty() => Err(error),
            Err(_) => Ok(()),
        }
    }
}
