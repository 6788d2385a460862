//! Removes from a store what no environment that is in force, in use or asked for needs.

use std::{
    collections::BTreeSet,
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Environment, Store, layout, toolset};
use crate::{
    Error, Result,
    host::{fs, progress, sweep::Sweep},
    text,
};

/// How long to wait for builders. An apply waits twice as long for the journal, which `gc` holds meanwhile.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// What was removed from a store, by name.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Collected {
    pub environments: Vec<String>,
    pub tools: Vec<String>,
    pub packages: Vec<String>,
    pub downloads: Vec<String>,
    pub resolutions: Vec<String>,
    /// What builders that were cut short left behind, as paths from the layout's directory.
    pub leftovers: Vec<String>,
}

/// The sole right to change a store.
pub struct Collector {
    store: Store,
    _lock: File,
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn is_leftover(path: &Path) -> bool {
    name_of(path).starts_with('.')
}

impl Collector {
    /// Waits until nothing is being built. `None` if there is no store.
    pub fn lock(store: Store) -> Result<Option<Self>> {
        if !fs::exists(&store.dir(""))? {
            return Ok(None);
        }
        store.create()?;
        progress::say("waiting for tools that are being built");
        let Some(lock) = fs::lock(&store.dir("locks").join("store"), LOCK_TIMEOUT)? else {
            let (root, waited) = (store.root.display(), text::human(LOCK_TIMEOUT));
            return Err(Error::new(format!("another preflight is still building tools in {root} after {waited}"))
                .hint("try again when it has finished"));
        };
        progress::take();
        Ok(Some(Self { store, _lock: lock }))
    }

    /// Keeps the environments that have these ids, are in force or are leased, with all that they need.
    /// A thing goes before what it needs, so whatever a crash leaves is whole.
    pub fn collect(&self, wanted: &BTreeSet<String>, sweep: &mut Sweep, notes: &mut Vec<String>) -> Result<Collected> {
        let mut collected = Collected::default();
        for kind in ["", "environments", "tools", "packages", "downloads", "resolved", "scratch"] {
            for path in fs::list(&self.store.dir(kind))?.iter().filter(|path| kind == "scratch" || is_leftover(path)) {
                sweep.remove(path)?;
                collected.leftovers.push(Path::new(kind).join(name_of(path)).display().to_string());
            }
        }
        let in_force = self.in_force()?;
        let mut kept = in_force.clone();
        for dir in self.entries("environments")? {
            let id = name_of(&dir);
            if kept.contains(&id) || wanted.contains(&id) {
                kept.insert(id);
            } else if self.unless_leased(&id, sweep, |sweep| retire(&dir, sweep))? {
                collected.environments.push(id);
            } else {
                notes.push(format!("Environment {id} stays, since a run or a shell uses it."));
                kept.insert(id);
            }
        }
        // A rollback needs the resolution to build an environment again that has been lost.
        collected.resolutions = self.remove_all("resolved", sweep, |record| match toolset::read(record) {
            Ok(Some(closure)) => {
                let id = Environment::of(&self.store, &closure).id;
                !kept.contains(&id) && !wanted.contains(&id)
            }
            Ok(None) => true,
            // It is from a newer release.
            Err(_) => false,
        })?;
        match self.needs_of(&kept) {
            Ok((tools, archives)) => {
                collected.tools = self.remove_all("tools", sweep, |path| !tools.contains(&name_of(path)))?;
                collected.packages = self.remove_all("packages", sweep, |path| !archives.contains(&name_of(path)))?;
                collected.downloads = self.remove_all("downloads", sweep, |path| !archives.contains(&name_of(path)))?;
            }
            Err(error) => notes.push(format!("Every tool, package and download stays: {error}.")),
        }
        if !sweep.is_dry_run {
            self.remove_unused_locks(&kept, sweep)?;
        }
        Ok(collected)
    }

    fn entries(&self, kind: &str) -> Result<Vec<PathBuf>> {
        Ok(fs::list(&self.store.dir(kind))?.into_iter().filter(|path| !is_leftover(path)).collect())
    }

    /// The ids that the links of all users lead to, however the links are spelled.
    fn in_force(&self) -> Result<BTreeSet<String>> {
        let environments = fs::canonical(&self.store.dir("environments"));
        let id_at = |link: &PathBuf| {
            let real = fs::canonical(link);
            match real.strip_prefix(&environments) {
                Ok(inside) => Some(inside.iter().next()?.to_string_lossy().into_owned()),
                Err(_) => Some(Environment::linked(&self.store, &fs::read_link(link)?)?.id),
            }
        };
        Ok(fs::list(&self.store.links())?.iter().filter_map(id_at).collect())
    }

    /// The names of the tools and of the archives that these environments need.
    fn needs_of(&self, ids: &BTreeSet<String>) -> Result<(BTreeSet<String>, BTreeSet<String>)> {
        let (mut tools, mut archives) = (BTreeSet::new(), BTreeSet::new());
        for id in ids {
            let environment = Environment { store: self.store.clone(), id: id.clone() };
            let missing = || Error::new(format!("environment {id} is still needed, and has lost its list of contents"));
            let contents = environment.contents()?.ok_or_else(missing)?;
            tools.extend(contents.tools);
            archives.extend(contents.archives);
        }
        Ok((tools, archives))
    }

    /// Does `work` while nobody can lease an environment. Returns false, and does nothing, if somebody has it leased.
    fn unless_leased(&self, id: &str, sweep: &mut Sweep, work: impl FnOnce(&mut Sweep) -> Result<()>) -> Result<bool> {
        let lease = self.store.dir("leases").join(id);
        if sweep.is_dry_run && !fs::exists(&lease)? {
            return work(sweep).map(|()| true);
        }
        let Some(_held) = fs::lock(&lease, Duration::ZERO)? else { return Ok(false) };
        work(sweep).map(|()| true)
    }

    fn remove_all(&self, kind: &str, sweep: &mut Sweep, is_unused: impl Fn(&Path) -> bool) -> Result<Vec<String>> {
        let unused = self.entries(kind)?.into_iter().filter(|path| is_unused(path));
        unused.map(|path| retire(&path, sweep).map(|()| name_of(&path))).collect()
    }

    /// Whoever waits for a lock notices that its file has gone, and makes another.
    fn remove_unused_locks(&self, kept: &BTreeSet<String>, sweep: &mut Sweep) -> Result<()> {
        for lease in self.entries("leases")?.iter().filter(|lease| !kept.contains(&name_of(lease))) {
            self.unless_leased(&name_of(lease), sweep, |_| fs::remove(lease))?;
        }
        self.entries("locks")?.iter().filter(|lock| !lock.ends_with("store")).try_for_each(|lock| fs::remove(lock))
    }
}

/// Takes a thing out of use in one step, and only then deletes it.
fn retire(path: &Path, sweep: &mut Sweep) -> Result<()> {
    if sweep.is_dry_run {
        return sweep.remove(path);
    }
    fs::rename(path, &layout::staging(path))?;
    sweep.remove(&layout::staging(path))
}
