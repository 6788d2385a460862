//! Makes what a store lacks. Any number of builders may work on one store, and any may be killed.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::{Provided, Recipe, Store, authorities, conda, fetch, layout, npm};
use crate::{
    Error, Result,
    error::ErrorContext,
    host::{
        Env, fs,
        manifest::{self, Compare, KnownFiles},
        parallel::{self, OnceMap, Semaphore},
        progress::{self, Tally},
        stored,
    },
    text,
};

/// How long to wait for another process that is making the same thing. One download may take this long.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1800);

/// The file in a tool that lists its programs.
const PROVIDES: &str = ".preflight-provides.json";
const PROVIDES_FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Provides {
    packages: Vec<Provided>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct BuildOptions {
    /// Fail, where a mirror would have to be asked.
    pub offline: bool,
    /// Hash what the store has already, before relying on it.
    pub verify: bool,
}

pub struct Builder {
    pub store: Store,
    /// Says how to reach the mirrors. It may hold secrets, so no package's code is given it.
    pub env: Env,
    options: BuildOptions,
    /// For each directory that was asked for, whether this builder made it.
    ensured: OnceMap<PathBuf, Result<bool>>,
    pub(super) known_files: KnownFiles,
    pub(super) indexes: conda::Indexes,
    pub(super) npm_lockfiles: npm::Lockfiles,
    /// Whether the closure that it is given will be built, so that its own programs can serve in place of helpers.
    pub(super) builds_closure: bool,
    pub(super) tally: Tally,
    /// Bounds the memory of zstd, whose window may be as large as the package.
    pub(super) unpacking: Semaphore,

    _store_lock: File,
}

impl Builder {
    pub fn new(store: Store, env: Env, options: BuildOptions) -> Result<Self> {
        Ok(Self {
            _store_lock: store.hold()?,
            store,
            env,
            options,
            ensured: OnceMap::default(),
            known_files: KnownFiles::default(),
            indexes: conda::Indexes::default(),
            npm_lockfiles: npm::Lockfiles::default(),
            builds_closure: false,
            tally: Tally::new("fetching tools"),
            unpacking: Semaphore::new(parallel::cores().clamp(2, 4)),
        })
    }

    /// Makes sure that a tool is in the store and unaltered, with those that it needs, and returns its directory.
    pub fn tool(&self, recipe: &dyn Recipe) -> Result<PathBuf> {
        let dir = self.store.tool(recipe.name());
        let tools_needed = || recipe.needs().iter().try_for_each(|needed| self.tool(&**needed).map(drop));
        self.ensure(&dir, |staging| {
            fetch::packages(self, recipe)?;
            tools_needed()?;
            fs::create_open_dir(staging)?;
            let provides = Provides { packages: recipe.build(self, staging)? };
            fs::write_new(&staging.join(PROVIDES), &stored::encode(&provides, PROVIDES_FORMAT), 0o644)
        })?;
        tools_needed().map(|()| dir)
    }

    /// Makes sure that the sealed directory `dir` is there and unaltered. If it is not, `make` must create the
    /// directory that it is given, which then takes the place of `dir` in one step. Returns whether that happened.
    pub(super) fn ensure(&self, dir: &Path, make: impl FnOnce(&Path) -> Result<()>) -> Result<bool> {
        self.ensured.get_or_init(dir.into(), || {
            let _lock = self.lock(dir)?;
            let compare = if self.options.verify { Compare::Contents } else { Compare::Metadata };
            if manifest::drift(dir, compare, Some(&self.known_files))?.is_empty() {
                return Ok(false);
            }
            let staging = layout::staging(dir);
            fs::remove_tree(&staging)?;
            let made = make(&staging).and_then(|()| manifest::seal(&staging, &self.known_files));
            let placed = made.and_then(|()| replace(&staging, dir));
            // It holds the altered directory now, or else half of the new one.
            let removed = fs::remove_tree(&staging);
            placed.and(removed).map(|()| true)
        })
    }

    /// Removes a directory again, if this builder made it.
    pub(super) fn discard_if_new(&self, dir: &Path) -> Result<()> {
        if self.ensured.get_or_init(dir.into(), || Ok(false))? {
            let _lock = self.lock(dir)?;
            fs::rename(dir, &layout::staging(dir))?;
            fs::remove_tree(&layout::staging(dir))?;
        }
        Ok(())
    }

    /// Takes the sole right to make a file or directory of the store.
    pub(super) fn lock(&self, path: &Path) -> Result<File> {
        let [kind, name] = [fs::dir_of(path), path].map(|path| path.file_name().unwrap_or_default().display());
        fs::lock(&self.store.dir("locks").join(format!("{kind}-{name}")), LOCK_TIMEOUT)?.ok_or_else(|| {
            let waited = text::human(LOCK_TIMEOUT);
            Error::new(format!("another preflight is still making {} after {waited}", path.display()))
        })
    }

    /// Says whom it is about to ask, or fails under `--offline`.
    pub fn go_online(&self, whom: &str) -> Result<()> {
        self.require_network(&format!("asking {whom}"))?;
        progress::say(format!("asking {whom}"));
        Ok(())
    }

    pub(super) fn require_network(&self, work: &str) -> Result<()> {
        match self.options.offline {
            true => Err(Error::new(format!("that means {work}")).hint("leave out --offline")),
            false => Ok(()),
        }
    }

    /// A private directory on the store's disk, which goes when it is dropped.
    pub fn scratch(&self) -> Result<TempDir> {
        let dir = self.store.dir("scratch");
        fs::attempt("write in", "a new folder", &dir, || tempfile::tempdir_in(&dir))
    }

    /// The environment for a package's own code: nothing of the caller's or of the profile's. PATH has `bins`, and
    /// then the system's directories.
    pub fn clean_env(home: &Path, bins: impl IntoIterator<Item = PathBuf>) -> Result<Env> {
        let path = std::env::join_paths(bins.into_iter().chain(["/usr/bin".into(), "/bin".into()]));
        Ok(Env::default()
            .with("PATH", path.context(|| "the store's path cannot go on PATH")?)
            .with("HOME", home)
            .with("TMPDIR", home)
            .with("LANG", "C.UTF-8"))
    }

    /// A PEM file with the authorities that this machine trusts, even if it has no bundle. It is there once a conda
    /// prefix with ca-certificates has been built.
    pub fn authorities(&self) -> PathBuf {
        authorities::path(&self.store)
    }
}

fn replace(staging: &Path, dir: &Path) -> Result<()> {
    if fs::read_link(dir).is_none() && !fs::exists(dir)? {
        return fs::rename(staging, dir);
    }
    // NFS cannot exchange two names.
    fs::exchange(staging, dir).or_else(|_| fs::remove_tree(dir).and_then(|()| fs::rename(staging, dir)))
}

/// The programs of a tool that has been built.
pub fn provided_by(tool: &Path) -> Result<Vec<Provided>> {
    let provides: Option<Provides> = stored::read(&tool.join(PROVIDES), PROVIDES_FORMAT)?;
    Ok(provides.map(|provides| provides.packages).unwrap_or_default())
}

/// Gives `to` all that a package's directory holds, and shares the files by hard links.
pub fn link_tree(package: &Path, to: &Path) -> Result<()> {
    fs::create_open_dir(to)?;
    for (path, kind) in fs::list_with_types(package)? {
        let name = path.file_name().unwrap_or_default();
        match kind {
            FileType::Directory => link_tree(&path, &to.join(name))?,
            FileType::RegularFile if name != manifest::RECORD => fs::hard_link(&path, &to.join(name))?,
            _ => {}
        }
    }
    Ok(())
}
