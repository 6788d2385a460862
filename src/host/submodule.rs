//! Lists the submodules of a work tree, and tells what each one's directory holds.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use git2::{Config, Repository};

use super::{
    clone::{self, Cloner},
    fs, watch,
};
use crate::{Result, error::ErrorContext};

pub struct Submodule {
    /// The top of the work tree that has it.
    pub parent: PathBuf,
    /// Its place in that work tree.
    pub path: String,
    /// The commit that the parent's index records for it.
    pub commit: String,
}

/// What a submodule's directory holds.
pub enum Checkout {
    /// No files: it was never cloned, or its clone was cut off before the first checkout.
    Empty,
    /// Files that are not a clone.
    Occupied,
    Cloned(Repository),
}

/// A submodule's section in `.gitmodules`.
pub(super) struct Registration {
    name: String,
    pub url: Option<String>,
    update: Option<String>,
}

/// Reads `.gitmodules`, and returns its sections by their paths.
pub(super) fn registered(dir: &Path) -> Result<BTreeMap<String, Registration>> {
    let file = dir.join(".gitmodules");
    let mut sections = BTreeMap::new();
    if !fs::is_file(&file)? {
        return Ok(sections);
    }
    let read = || {
        let config = Config::open(&file)?.snapshot()?;
        config.entries(None)?.for_each(|entry| {
            let key = String::from_utf8_lossy(entry.name_bytes());
            let Some(name) = key.strip_prefix("submodule.").and_then(|rest| rest.strip_suffix(".path")) else { return };
            let get = |key| config.get_string(&format!("submodule.{name}.{key}")).ok();
            if let Some(path) = get("path") {
                sections.insert(path, Registration { name: name.into(), url: get("url"), update: get("update") });
            }
        })
    };
    watch::on("a read", &file, read).context(|| format!("cannot read {}", file.display()))?;
    Ok(sections)
}

impl Submodule {
    /// Lists those that `git submodule update --init` would check out in the work tree `dir`, but for any that a sparse
    /// checkout leaves out. It starts no git where there are none.
    pub fn list(git: &Cloner, dir: &Path) -> Result<Vec<Self>> {
        let mut sections = registered(dir)?;
        if !sections.is_empty() {
            let repository = clone::open(dir)?;
            let config = watch::on("a read", dir, || repository.config()).context(|| dir.display())?;
            sections.retain(|_, section| {
                let own = config.get_string(&format!("submodule.{}.update", section.name)).ok();
                own.as_ref().or(section.update.as_ref()).is_none_or(|update| update != "none")
            });
        }
        if sections.is_empty() {
            return Ok(Vec::new());
        }
        let paths: Vec<_> = sections.keys().map(|path| format!(":(literal){path}")).collect();
        let words = ["ls-files", "--stage", "-t", "-z", "--"].into_iter().chain(paths.iter().map(String::as_str));
        let listing = git.ask(dir, &words.collect::<Vec<_>>())?;
        // `H` is a plain entry, 160000 is the mode of a submodule, and stage 0 has no conflict.
        let parse = |entry: &str| {
            let (commit, path) = entry.strip_prefix("H 160000 ")?.split_once(" 0\t")?;
            sections.contains_key(path).then(|| Self { parent: dir.into(), path: path.into(), commit: commit.into() })
        };
        Ok(listing.split('\0').filter_map(parse).collect())
    }

    pub fn dir(&self) -> PathBuf {
        self.parent.join(&self.path)
    }

    pub fn checkout(&self) -> Result<Checkout> {
        let dir = self.dir();
        if fs::read_link(&dir).is_some() || fs::is_file(&dir)? {
            return Ok(Checkout::Occupied);
        }
        let entries = fs::list(&dir)?;
        if !entries.contains(&dir.join(".git")) {
            return Ok(if entries.is_empty() { Checkout::Empty } else { Checkout::Occupied });
        }
        let repository = clone::open(&dir)?;
        let is_unfinished = entries.len() == 1 && !fs::exists(&repository.path().join("index"))?;
        Ok(if is_unfinished { Checkout::Empty } else { Checkout::Cloned(repository) })
    }
}
