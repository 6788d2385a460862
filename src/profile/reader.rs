//! Reads what a profile refers to by a path from its own folder.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    Content,
    folder::{self, Listing},
};
use crate::{Error, Result, bail, host::fs, text};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Folder {
    pub dir: PathBuf,
    /// The commit that it is part of, out of which no path may lead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkout: Option<Checkout>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkout {
    pub root: PathBuf,
    /// `URL@REV`.
    pub label: String,
}

impl Folder {
    pub fn join(&self, path: &Path) -> Result<PathBuf> {
        let joined = self.dir.join(path);
        match &self.checkout {
            Some(Checkout { root, label }) if !fs::canonical(&joined).starts_with(root) => {
                Err(Error::new(format!("`{}` leads out of {label}", path.display()))
                    .hint("an import from git reads only the files of its own commit"))
            }
            _ => Ok(joined),
        }
    }

    /// A path as messages give it: in a checkout, `URL@REV:PATH`.
    pub fn show(&self, path: &Path) -> String {
        self.reword(Error::new(path.display().to_string())).message
    }

    /// Names the files of a checkout by their origin, since their place in the cache means nothing to the reader.
    pub fn reword(&self, error: Error) -> Error {
        let Some(Checkout { root, label }) = &self.checkout else { return error };
        Error { message: error.message.replace(&format!("{}/", root.display()), &format!("{label}:")), ..error }
    }
}

/// All that one loading has read, by path.
#[derive(Debug, Clone, Default)]
pub struct Reads {
    pub files: BTreeMap<PathBuf, Content>,
    /// What each folder that is a `source` holds. The contents of its files are in `files`.
    pub folders: BTreeMap<PathBuf, Listing>,
    /// The files and folders among those that others may not read or enter.
    pub private: BTreeSet<PathBuf>,
    /// Nothing more may be read: these were saved earlier, and perhaps on another machine.
    pub is_replay: bool,
}

/// Reads from one profile's folder.
pub struct Reader<'a> {
    pub folder: &'a Folder,
    pub reads: &'a mut Reads,
}

impl Reader<'_> {
    pub fn content(&mut self, path: &Path) -> Result<Content> {
        let key = self.folder.dir.join(path);
        if let Some(content) = self.reads.files.get(&key) {
            return Ok(content.clone());
        }
        self.require_live(path)?;
        let Some(bytes) = fs::read(&self.folder.join(path)?).map_err(|error| self.folder.reword(error))? else {
            bail!("there is no file at {}", self.folder.show(&key));
        };
        self.note_if_private(&key)?;
        Ok(self.reads.files.entry(key).or_insert(bytes.into()).clone())
    }

    /// Whether others may not read `path`, which has been read already.
    pub fn is_private(&self, path: &Path) -> bool {
        self.reads.private.contains(&self.folder.dir.join(path))
    }

    /// Notes a path that others cannot read, for its own mode or a folder's. The folders that hold the profile do not
    /// count, since a home is often closed.
    fn note_if_private(&mut self, key: &Path) -> Result<()> {
        if !self.has_own_modes() {
            return Ok(());
        }
        let (path, own) = (fs::canonical(key), fs::canonical(&self.folder.dir));
        for step in path.ancestors().take_while(|step| !own.starts_with(step)) {
            if folder::is_private(&fs::stat(step)?) {
                self.reads.private.insert(key.into());
            }
        }
        Ok(())
    }

    /// A commit does not record who may read a file, so the modes of its checkout say nothing.
    fn has_own_modes(&self) -> bool {
        self.folder.checkout.is_none()
    }

    /// If `path` is a folder, reads all that it holds, and returns its key in [`Reads::folders`].
    pub fn listing(&mut self, path: &Path) -> Result<Option<PathBuf>> {
        let key = self.folder.dir.join(path);
        if self.reads.folders.contains_key(&key) {
            return Ok(Some(key));
        } else if self.reads.is_replay || !fs::is_dir(&self.folder.join(path)?)? {
            return Ok(None);
        }
        let listing = folder::read(&key, &mut self.reads.files).map_err(|error| self.folder.reword(error))?;
        if self.has_own_modes() {
            self.reads.private.extend(folder::private_paths(&key, &listing)?);
        }
        self.note_if_private(&key)?;
        self.reads.folders.insert(key.clone(), listing);
        Ok(Some(key))
    }

    /// A UTF-8 file's text, without its byte-order mark.
    pub fn text(&mut self, path: &Path) -> Result<String> {
        let content = self.content(path)?;
        let text = fs::utf8(&content.bytes).map_err(|error| error.at(self.folder.show(&self.folder.dir.join(path))))?;
        Ok(text::without_bom(text).into())
    }

    /// The full path of a secret's file, which is read later.
    pub fn secret_path(&self, path: &Path) -> Result<PathBuf> {
        if path.starts_with("~") {
            return Ok(path.into());
        } else if self.folder.checkout.is_some() && path.is_relative() {
            return Err(Error::new("a secret cannot be read from an import's repository")
                .hint("give its file a path that starts with `/` or `~/`"));
        }
        Ok(self.folder.dir.join(path))
    }

    fn require_live(&self, path: &Path) -> Result<()> {
        if self.reads.is_replay {
            return Err(Error::new(format!("`{}` was not saved with the profile last applied", path.display()))
                .hint("name the profile with -p"));
        }
        Ok(())
    }
}
