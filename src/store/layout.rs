//! Where a store is, and where each thing lies in it.

use std::{
    fs::File,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Digest, Environment};
use crate::{
    Error, Result,
    host::{Env, fs, stored},
    text,
};

/// The layout's version. Another layout, or another way to build a tool, would get a directory beside this one.
const LAYOUT: &str = "v1";

/// How long to wait for `gc`.
const LEASE_TIMEOUT: Duration = Duration::from_secs(120);

/// ```text
/// current/USER              a link to the environment that is in force for that user
/// v1/environments/ID/bin    links to the programs of some tools
/// v1/tools/HASH-NAME        one tool, mostly of hard links to the files of packages
/// v1/packages/DIGEST        an unpacked archive
/// v1/downloads/DIGEST       an archive, kept so that a repair needs no network
/// v1/resolved/HASH.json     the closure that was chosen for tools that no lock pins
/// v1/journals/HASH          a link to each state directory whose generations use this store
/// v1/leases/ID              locked by whoever uses that environment
/// v1/locks/                 `store`, which builders share and `gc` takes alone, and one for each thing being made
/// v1/scratch/               the working directories of live builders
/// ```
///
/// What is being made lies beside its place, under a name that starts with a dot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Store {
    pub root: PathBuf,
}

impl Store {
    /// The store in which this process builds. `own` is its environment.
    pub fn own(own: &Env) -> Self {
        match nix::unistd::geteuid().is_root() {
            true => Self::of_root(own),
            false => Self { root: own.xdg("DATA", &own.home(), ".local/share").join("preflight") },
        }
    }

    /// Root's store lies outside its home, so that the run's user can read it.
    pub fn of_root(own: &Env) -> Self {
        Self { root: fs::dir_of(&own.sysconf()).join("opt/preflight") }
    }

    /// One of the layout's directories, such as `tools`.
    pub fn dir(&self, name: &str) -> PathBuf {
        self.root.join(LAYOUT).join(name)
    }

    /// The directory of every user's [`link`](Self::link).
    pub fn links(&self) -> PathBuf {
        self.root.join("current")
    }

    pub fn link(&self, user: &str) -> PathBuf {
        self.links().join(user)
    }

    /// The store in which `path` would be a user's [`link`](Self::link).
    pub fn of_link(path: &Path) -> Option<Self> {
        let store = Self { root: path.parent()?.parent()?.into() };
        (store.links() == fs::dir_of(path)).then_some(store)
    }

    /// Whether a directory on PATH is that of an environment or of a link, in any store.
    pub fn is_bin(dir: &Path) -> bool {
        let tools = fs::dir_of(dir);
        let store = Self::of_link(tools).or_else(|| Some(Environment::at(tools)?.store));
        dir.ends_with("bin") && store.is_some_and(|store| store.root.ends_with("preflight"))
    }

    /// What a [`link`](Self::link) to an environment says.
    pub fn link_target(id: &str) -> PathBuf {
        Path::new("..").join(LAYOUT).join("environments").join(id)
    }

    pub fn tool(&self, name: &str) -> PathBuf {
        self.dir("tools").join(name)
    }

    pub fn package(&self, digest: &Digest) -> PathBuf {
        self.dir("packages").join(digest.name())
    }

    pub fn download(&self, digest: &Digest) -> PathBuf {
        self.dir("downloads").join(digest.name())
    }

    /// Makes the directories that are missing.
    pub fn create(&self) -> Result<()> {
        // Root runs what its store holds.
        stored::require_trusted(&self.root)?;
        self.open_dirs().try_for_each(|dir| fs::create_open_dir(&dir))?;
        for dir in self.altered_dirs()? {
            fs::give_dir(&dir, 0, 0)?;
            fs::set_dir_mode(&dir, 0o755)?;
        }
        // Whoever can open a lock can hold it.
        ["locks", "scratch", "downloads", "journals"]
            .into_iter()
            .try_for_each(|name| fs::create_private_dir(&self.dir(name)))
    }

    /// The directories that the run's user must be able to enter.
    fn open_dirs(&self) -> impl Iterator<Item = PathBuf> {
        let layout = ["environments", "tools", "packages", "resolved", "leases"].map(|name| self.dir(name));
        [self.root.clone(), self.links(), self.root.join(LAYOUT)].into_iter().chain(layout)
    }

    /// Those directories of root's store that another user could not read, or could change.
    pub fn altered_dirs(&self) -> Result<Vec<PathBuf>> {
        let mut altered = Vec::new();
        if nix::unistd::geteuid().is_root() {
            for dir in self.open_dirs() {
                if fs::metadata(&dir)?.is_some_and(|found| found.uid() != 0 || found.mode() & 0o077 != 0o055) {
                    altered.push(dir);
                }
            }
        }
        Ok(altered)
    }

    /// Records a state directory whose generations may lead to this store's tools, for a `gc` that has another.
    pub fn add_journal(&self, state: &Path) -> Result<()> {
        fs::symlink(state, &self.dir("journals").join(text::sha256(state.as_os_str().as_encoded_bytes()))).map(drop)
    }

    /// The state directories that have been [added](Self::add_journal), and are still there.
    pub fn journals(&self) -> Result<Vec<PathBuf>> {
        let states = fs::list(&self.dir("journals"))?.into_iter().filter_map(|link| fs::read_link(&link));
        Ok(states.filter(|state| fs::is_visible(state)).collect())
    }

    /// Makes the store if need be, and keeps `gc` out of it for as long as the file is open.
    pub fn hold(&self) -> Result<File> {
        self.create()?;
        self.share(&self.dir("locks").join("store"))
    }

    /// Keeps `gc` away from an environment for as long as the file is open. It may be taken before the environment is
    /// built, once the store exists.
    pub fn lease(&self, id: &str) -> Result<File> {
        let lease = self.share(&self.dir("leases").join(id))?;
        // Whatever the umask, the run's user must be able to take it too. Only its owner can see to that.
        let _ = lease.set_permissions(std::fs::Permissions::from_mode(0o644));
        Ok(lease)
    }

    /// Takes the shared lock on a file that `gc` takes alone.
    fn share(&self, path: &Path) -> Result<File> {
        fs::lock_shared(path, LEASE_TIMEOUT)?.ok_or_else(|| {
            Error::new(format!("`gc` still holds {} after {}", path.display(), text::human(LEASE_TIMEOUT)))
                .hint("try again when it has finished")
        })
    }
}

/// Where `path` is made, before it is renamed into place.
pub fn staging(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}", path.file_name().unwrap_or_default().display()))
}
