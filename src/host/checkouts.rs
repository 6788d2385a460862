//! The cache of imports from git: the files of one commit in each folder, under the state directory.

use std::{
    collections::BTreeSet,
    fs::File,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    Actor, Env, User,
    clone::{Cloner, is_commit_id},
    credentials, fs,
    sweep::Sweep,
};
use crate::{Error, Result, bail, error::ErrorContext, text};

/// For each of git's commands.
const GIT_TIMEOUT: Duration = Duration::from_secs(120);
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_COMMIT_BYTES: u64 = 1 << 30;
const LOCK_NAME: &str = "lock";

pub struct Checkouts {
    dir: PathBuf,
    /// Keeps `gc` away for as long as the files are read.
    _lock: File,
}

fn dir_under(state: &Path) -> PathBuf {
    state.join("imports/v1")
}

fn short_hash(text: &str) -> String {
    text::sha256(text.as_bytes())[..24].into()
}

/// Whether nobody but root can decide what is found at `path`, or put anything in it.
fn is_roots_alone(path: &Path) -> bool {
    let Ok(real) = fs::real_path(path) else { return false };
    let is_closed = |dir: &Path| match fs::metadata(dir) {
        // In a sticky directory, such as /tmp, others cannot move what is root's.
        Ok(Some(found)) => found.uid() == 0 && (found.mode() & 0o022 == 0 || found.mode() & 0o1000 != 0 && dir != real),
        Ok(None) => true,
        Err(_) => false,
    };
    real.ancestors().all(is_closed)
}

/// The caller's own git. The run's user may be named only by what is about to be fetched, so root takes no program and no
/// settings from the folder of any other user.
pub fn git(own: &Env, run_user: Option<&str>) -> Result<Cloner> {
    let mut env = own.clone();
    if let Some(user) = run_user.and_then(User::named).filter(|user| credentials::can_become(user.uid)) {
        env = env.out_of_reach_of(&Actor::of(&user)?);
    }
    if nix::unistd::geteuid().is_root() {
        let dirs = env.path().into_iter().filter(|dir| dir.is_absolute() && is_roots_alone(dir));
        match std::env::join_paths(dirs) {
            Ok(path) if !path.is_empty() => env.set("PATH", path),
            _ => env.remove("PATH"),
        }
        for name in ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_EXEC_PATH"] {
            if env.non_empty(name).is_some_and(|path| path != "/dev/null" && !is_roots_alone(path.as_ref())) {
                env.remove(name);
            }
        }
        env.set("HOME", env.home());
    }
    // With no terminal, Git Credential Manager would ask in a window.
    let env = env.with("GCM_INTERACTIVE", "never");
    Ok(Cloner::new(&env).timeout(GIT_TIMEOUT))
}

impl Checkouts {
    pub fn exist(state: &Path) -> bool {
        fs::is_visible(&dir_under(state))
    }

    pub fn open(state: &Path) -> Result<Self> {
        let dir = dir_under(state);
        let require_trusted = || {
            if nix::unistd::geteuid().is_root() && !is_roots_alone(&dir) {
                let message = format!("root keeps no imports in {}, since another user could change it", dir.display());
                return Err(Error::new(message).hint(
                    "give root its own home, as `sudo -H` does, and an XDG_STATE_HOME that is its own or unset",
                ));
            }
            Ok(())
        };
        // The second look is for a folder that somebody else has made in between.
        require_trusted()?;
        fs::create_private_dir(&dir)?;
        require_trusted()?;
        let Some(lock) = fs::lock_shared(&dir.join(LOCK_NAME), LOCK_TIMEOUT)? else {
            bail!("`gc` still holds {} after {}", dir.display(), text::human(LOCK_TIMEOUT));
        };
        Ok(Self { dir: fs::canonical(&dir), _lock: lock })
    }

    /// The name of a commit's folder.
    pub fn name(url: &str, commit: &str) -> String {
        format!("{}-{commit}", short_hash(url))
    }

    /// The folder with a commit's files, if they have been fetched.
    pub fn find(&self, url: &str, commit: &str) -> Result<Option<PathBuf>> {
        let path = self.dir.join(Self::name(url, commit));
        Ok(fs::is_dir(&path)?.then_some(path))
    }

    /// Returns the folder, which appears only once it is whole.
    pub fn fetch(&self, git: &Cloner, url: &str, commit: &str) -> Result<PathBuf> {
        let staging = tempfile::tempdir_in(&self.dir).context(|| format!("cannot write in {}", self.dir.display()))?;
        let files = staging.path().join("files");
        fs::create_private_dir(&files)?;
        git.export(url, commit, &staging.path().join("git"), &files, MAX_COMMIT_BYTES)?;
        for entry in walkdir::WalkDir::new(&files) {
            let entry = entry.context(|| "cannot list what was fetched")?;
            if !entry.file_type().is_symlink() {
                let path = entry.path();
                fs::attempt("sync", "a sync", path, || fs::open(path, fs::OFlags::RDONLY)?.sync_all())?;
            }
        }
        let path = self.dir.join(Self::name(url, commit));
        match fs::rename(&files, &path) {
            // Otherwise another process was quicker.
            Err(error) if !fs::is_dir(&path)? => Err(error),
            _ => Ok(path),
        }
    }

    fn rev_file(&self, url: &str, rev: &str) -> PathBuf {
        self.dir.join(format!("{}.{}", short_hash(url), short_hash(rev)))
    }

    /// The commit that `rev` meant when the origin was last asked.
    pub fn last_commit(&self, url: &str, rev: &str) -> Result<Option<String>> {
        Ok(fs::read_text(&self.rev_file(url, rev))?.filter(|commit| is_commit_id(commit)))
    }

    pub fn remember(&self, url: &str, rev: &str, commit: &str) -> Result<()> {
        if self.last_commit(url, rev)?.as_deref() == Some(commit) {
            return Ok(());
        }
        fs::replace(&self.rev_file(url, rev), commit.as_bytes(), Some(0o600))
    }

    /// Removes all but the folders with these names, and returns the names of those that went. `None` if the cache is in use.
    pub fn collect(state: &Path, wanted: &BTreeSet<String>, sweep: &mut Sweep) -> Result<Option<Vec<String>>> {
        let dir = dir_under(state);
        let mut removed = Vec::new();
        if !Self::exist(state) {
            return Ok(Some(removed));
        }
        let Some(_lock) = fs::lock(&dir.join(LOCK_NAME), Duration::from_secs(5))? else { return Ok(None) };
        for path in fs::list(&dir)? {
            let name = path.file_name().unwrap_or_default().display().to_string();
            if name == LOCK_NAME || wanted.contains(&name) {
                continue;
            }
            if !fs::is_dir(&path)? {
                let (url_hash, commit) = (name.split('.').next().unwrap_or_default(), fs::read_text(&path));
                if !commit.ok().flatten().is_some_and(|commit| wanted.contains(&format!("{url_hash}-{commit}"))) {
                    sweep.remove(&path)?;
                }
                continue;
            }
            // A removal that is cut short must not leave part of a commit under its name.
            let mut doomed = path.clone();
            if !sweep.is_dry_run && !name.starts_with('.') {
                doomed = dir.join(format!(".{name}"));
                fs::remove_tree(&doomed)?;
                fs::rename(&path, &doomed)?;
            }
            sweep.remove(&doomed)?;
            removed.push(name);
        }
        Ok(Some(removed))
    }
}
