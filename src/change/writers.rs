//! The locks by which other programs that write a file keep out of each other's way. preflight holds them as briefly
//! as it can.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{Format, entry::Entry};
use crate::{
    Result,
    host::{Actor, background, fs},
};

/// How long a lock is waited for. The holder of a lock directory has then probably died, and other writers go on too.
const TIMEOUT: Duration = Duration::from_secs(3);

/// Files whose writers hold a directory `NAME.lock` while they rewrite them. The rule goes by the file's name,
/// since a rollback knows no more than that.
const LOCKED_BY_DIR: [&str; 1] = [".claude.json"];

/// Our lock on a git file is a symlink to this. It is made in one step, so one that a crash leaves is known for ours.
const OURS: &str = "held-by-preflight";

/// git writes a file's next version under this name, which it alone may create, and renames it.
pub(super) fn lock_path(path: &Path) -> PathBuf {
    path.with_added_extension("lock")
}

/// Whether git may be one of the file's writers. `format` is that of an edit of its keys.
pub(super) fn is_git_config(path: &Path, format: Option<Format>) -> bool {
    format == Some(Format::Git)
        || [".gitconfig", "gitconfig", "git/config", ".git/config"].iter().any(|name| path.ends_with(name))
}

pub(super) fn is_ours(lock: &Path) -> bool {
    fs::read_link(lock).is_some_and(|target| target == Path::new(OURS))
}

/// Removes the lock that we held on `path` when we were killed, if there is one.
pub(super) fn clear_after_crash(path: &Path) -> Result<()> {
    let lock = lock_path(path);
    if is_ours(&lock) { fs::remove(&lock) } else { Ok(()) }
}

/// Every lock that a file's other writers honour. Dropping it lets them go on.
pub(super) struct WriterLocks {
    actor: Actor,
    beside: Option<Beside>,
    /// `flock`, for a preflight that has another state directory.
    _flock: Option<File>,
}

enum Beside {
    Git(PathBuf),
    Dir(PathBuf),
}

impl WriterLocks {
    /// `None` if git holds the file for longer than we wait.
    pub fn take(path: &Path, entry: &Entry) -> Result<Option<Self>> {
        entry.actor.act(|| {
            let lock = lock_path(path);
            // Where no lock can be made, as beside a file that is mounted in a read-only directory, nobody else has
            // one.
            let beside = if is_git_config(path, entry.format()) {
                match retry(|| fs::symlink(Path::new(OURS), &lock)) {
                    Ok(true) => Some(Beside::Git(lock)),
                    Ok(false) => return Ok(None),
                    Err(_) => None,
                }
            } else if LOCKED_BY_DIR.iter().any(|name| path.ends_with(name))
                && retry(|| fs::create_dir(&lock, 0o755)) == Ok(true)
            {
                Some(Beside::Dir(lock))
            } else {
                None
            };
            // Any reader can take an `flock`, so one that lasts does not stop us.
            let flock = if entry.old.is_link() { None } else { fs::lock_existing(path, TIMEOUT).unwrap_or_default() };
            Ok(Some(Self { actor: entry.actor.clone(), beside, _flock: flock }))
        })
    }
}

/// Whether `take` came to succeed in time.
fn retry(take: impl Fn() -> Result<bool>) -> Result<bool> {
    Ok(background::retry(TIMEOUT, || Ok(take()?.then_some(())))?.is_some())
}

impl Drop for WriterLocks {
    fn drop(&mut self) {
        let _ = self.actor.act(|| match &self.beside {
            Some(Beside::Git(lock)) => fs::remove(lock),
            Some(Beside::Dir(lock)) => fs::remove_dir(lock),
            None => Ok(()),
        });
    }
}
