//! One name for each file, so that edits which reach it by different paths are merged.

use std::{
    collections::HashMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::Edit;
use crate::{
    Result, bail,
    host::{Actor, fs},
};

#[derive(Default)]
pub struct RealPaths {
    known: HashMap<(PathBuf, Option<String>), PathBuf>,
    /// Of a file with hard links, the first path that was asked for. By device and inode.
    linked: HashMap<(u64, u64), PathBuf>,
}

impl RealPaths {
    /// The path of the file that `actor` would really change by writing to `path`.
    pub fn resolve(&mut self, path: &Path, actor: &Actor) -> Result<PathBuf> {
        let key = (path.to_owned(), actor.name().map(Into::into));
        if let Some(name) = self.known.get(&key) {
            return Ok(name.clone());
        }
        let mut name = actor.act(|| real_path(path))?;
        if let Some(file) = actor.act(|| fs::metadata(&name))?.filter(|found| found.is_file() && found.nlink() > 1) {
            name = self.linked.entry((file.dev(), file.ino())).or_insert(name).clone();
        }
        self.known.insert(key, name.clone());
        Ok(name)
    }

    /// As [`resolve`](Self::resolve), but the last name stays, even if it is a symlink.
    pub fn resolve_no_follow(&mut self, path: &Path, actor: &Actor) -> Result<PathBuf> {
        let Some(name) = path.file_name() else { bail!("{} cannot be a symlink", path.display()) };
        Ok(self.resolve(fs::dir_of(path), actor)?.join(name))
    }

    /// The path that the edit really changes, when `user` is the run's user.
    pub fn of_edit(&mut self, edit: &Edit, user: &Actor) -> Result<PathBuf> {
        let actor = user.with(edit.rights);
        if edit.is_link() { self.resolve_no_follow(&edit.path, &actor) } else { self.resolve(&edit.path, &actor) }
    }
}

/// [`fs::real_path`], if the journal and a report can name it.
pub(super) fn real_path(path: &Path) -> Result<PathBuf> {
    let real = fs::real_path(path)?;
    if real.to_str().is_none() {
        bail!("{} leads to {real:?}, a name that is not UTF-8", path.display());
    }
    Ok(real)
}
