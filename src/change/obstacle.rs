//! Why a path cannot be changed, found out before anything is written.

use std::{os::unix::fs::MetadataExt, path::Path, time::Duration};

use super::{Format, names, writers};
use crate::{
    Result,
    host::{
        Env, User,
        fs::{self, Owner, RenameObstacles},
    },
    text::shell_word,
};

/// git holds a lock for milliseconds.
const STALE_LOCK: Duration = Duration::from_secs(10);

/// What keeps this thread from giving `path` new content or this mode, as a clause for a finding. `format` is that of
/// an edit of its keys.
pub(super) fn of_file(path: &Path, mode: Option<u32>, format: Option<Format>) -> Option<String> {
    look(path, mode, format).unwrap_or_else(|error| Some(error.message))
}

/// What keeps this thread from making, replacing or removing a symlink at `path`, as a clause for a finding.
pub(super) fn of_link(path: &Path) -> Option<String> {
    match names::real_path(fs::dir_of(path)) {
        Ok(dir) => (!fs::may_write_under(&dir)).then(|| format!("preflight may not write in {}", dir.display())),
        Err(error) => Some(error.message),
    }
}

/// What keeps this thread from giving the last name of `path` to `owner`, as a clause for a finding.
pub(super) fn of_owner(path: &Path, owner: Owner) -> Option<String> {
    let look = || {
        if Owner::at(path)? == Some(owner) {
            return Ok(None);
        }
        if !owner.is_within_rights() {
            let user = User::current(&Env::default()).name;
            return Ok(Some(format!(
                "it is written with the rights of {user}, who cannot give it to {}",
                owner.label()
            )));
        }
        // A file changes hands as a new copy, which would leave its other names behind.
        let is_shared = RenameObstacles::of(path)?.need_overwrite() && !fs::is_dir(path)?;
        let chown = format!("chown {} {}", owner.label(), shell_word(path));
        Ok(is_shared.then(|| format!("it is mounted or has hard links, so if that is meant, first `{chown}`")))
    };
    look().unwrap_or_else(|error: crate::Error| Some(error.message))
}

fn look(path: &Path, mode: Option<u32>, format: Option<Format>) -> Result<Option<String>> {
    let real = names::real_path(path)?;
    let found = fs::metadata(&real)?;
    let obstacles = RenameObstacles::of(&real)?;
    let shown = real.display();
    let dir = fs::dir_of(&real);
    let word = shell_word(&real);
    let is_dir = found.as_ref().is_some_and(|found| found.is_dir());
    if obstacles.immutable {
        return Ok(Some(format!("{shown} is immutable, so first `chattr -ia {word}`")));
    }
    if !is_dir && is_in_store(path, &real, mode)? {
        return Ok(Some(format!("{shown} is in a read-only store, so change what generates it")));
    }
    if obstacles.need_overwrite() && !is_dir {
        return Ok((!fs::may_write_under(&real)).then(|| format!("preflight may not write {shown}")));
    }
    if fs::belongs_to_another(&real)? {
        // A symlink may lead anywhere, and nobody should be told to give away what it leads to.
        if !real.ends_with(path) && !fs::may_write_under(dir) {
            return Ok(Some(format!("it leads to {shown}, which belongs to somebody else")));
        }
        let user = User::current(&Env::default()).name;
        return Ok(Some(format!("it has another owner or group, so first `chown {user}: {word}`")));
    }
    if !is_dir && !fs::may_write_under(dir) {
        return Ok(Some(format!("preflight may not write in {}", dir.display())));
    }
    let lock = writers::lock_path(&real);
    if writers::is_git_config(&real, format) && !writers::is_ours(&lock) {
        let age = fs::metadata(&lock)?.and_then(|lock| lock.modified().ok()?.elapsed().ok());
        if age.is_some_and(|age| age > STALE_LOCK) {
            return Ok(Some(format!("git has left {} behind, so first remove that", lock.display())));
        }
    }
    Ok(None)
}

/// A store, such as Nix's, marks its files read-only, which stops everybody but root. They are reached by a symlink,
/// or lie in a directory that is marked likewise.
fn is_in_store(path: &Path, real: &Path, mode: Option<u32>) -> Result<bool> {
    let is_read_only = |mode: u32| mode & 0o222 == 0;
    let is_linked = !real.ends_with(path);
    let mut nearest = None;
    for dir in real.ancestors().skip(1) {
        nearest = fs::metadata(dir)?;
        if nearest.is_some() {
            break;
        }
    }
    let in_read_only_dir = nearest.is_some_and(|dir| is_read_only(dir.mode()));
    Ok(match fs::metadata(real)? {
        // The profile itself may declare a file read-only.
        Some(file) => is_read_only(file.mode()) && !mode.is_some_and(is_read_only) && (is_linked || in_read_only_dir),
        None => is_linked && in_read_only_dir,
    })
}
