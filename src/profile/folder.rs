//! A folder as `source`. Loading gives each thing in it an entry of its own under `[files]`, so that it is stored, sent
//! and dropped like any other.

use std::{
    collections::BTreeMap,
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::{Content, File, Profile, reader::Reads};
use crate::{Error, Result, bail, host::fs};

const MAX_ENTRIES: usize = 5000;
const MAX_BYTES: usize = 256 << 20;

/// What an entry under `[files]` is in the folder that it was copied from.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Copied {
    /// The folder itself.
    Top,
    Folder,
    File,
    Executable,
    Link,
}

/// What a folder holds, by path from there, with the target of each symlink.
pub type Listing = BTreeMap<PathBuf, (Copied, Option<PathBuf>)>;

impl Profile {
    /// Replaces the `source` of each folder by entries for all that it holds.
    pub(super) fn expand_folders(&mut self, reads: &Reads) -> Result<()> {
        let source = |(path, file): (&PathBuf, &File)| Some((path.clone(), file.source.clone()?));
        let sources: Vec<_> = self.files.iter().filter_map(source).collect();
        let declared: Vec<_> = self.files.keys().chain(self.repos.keys()).cloned().collect();
        for (top, source) in sources {
            // What the profile declares by name wins, along with all that lies below it.
            let named: Vec<_> = declared.iter().filter(|path| **path != top && path.starts_with(&top)).collect();
            for (name, (copied, link)) in &reads.folders[&source] {
                let path = top.join(name);
                if named.iter().any(|named| path.starts_with(named)) {
                    continue;
                }
                let is_file = matches!(copied, Copied::File | Copied::Executable);
                let content = reads.files.get(&source.join(name)).filter(|_| is_file).cloned();
                if is_file && content.is_none() {
                    return Err(Error::new(format!("{} was not saved with the profile last applied", path.display()))
                        .hint("name the profile with -p"));
                }
                let full = source.join(name);
                let private = full.ancestors().any(|path| path.starts_with(&source) && reads.private.contains(path));
                self.files.insert(
                    path,
                    File { copied: Some(*copied), private, content, link: link.clone(), ..File::default() },
                );
            }
            let file = self.files.get_mut(&top).expect("its source was just read");
            file.source = None;
            file.private = reads.private.contains(&source);
            file.copied = Some(Copied::Top);
        }
        Ok(())
    }

    /// Returns the entries that were copied from the folder that is declared at `top`, each folder before what it holds.
    pub fn copied_into<'a>(&'a self, top: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a File)> {
        let below = self.files.range(top.to_owned()..).take_while(move |(path, _)| path.starts_with(top));
        below.filter(move |(path, file)| file.copied.is_some() && self.top_of(path) == Some(top))
    }

    /// Returns the nearest path at or above `path` whose `source` is a folder.
    pub fn top_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().find(|dir| self.files.get(*dir).is_some_and(|file| file.copied == Some(Copied::Top)))
    }
}

/// Lists a folder, and adds the content of each file to `contents`, by its full path. No symlink in it is followed.
pub(super) fn read(source: &Path, contents: &mut BTreeMap<PathBuf, Content>) -> Result<Listing> {
    let mut listing = Listing::new();
    let mut size = 0;
    let mut dirs = vec![source.to_owned()];
    while let Some(dir) = dirs.pop() {
        require_text(&dir)?;
        for (path, kind) in fs::list_with_types(&dir)?.into_iter().filter(|(path, _)| !path.ends_with(".git")) {
            require_text(&path)?;
            let gone = || Error::new(format!("{} went away while it was read", path.display()));
            let entry = match kind {
                FileType::Directory => {
                    dirs.push(path.clone());
                    (Copied::Folder, None)
                }
                FileType::Symlink => {
                    let target = fs::read_link(&path).ok_or_else(gone)?;
                    require_text(&target).map_err(|error| error.at(path.display()))?;
                    (Copied::Link, Some(target))
                }
                FileType::RegularFile => {
                    let (bytes, found) = fs::read_with_metadata(&path)?.ok_or_else(gone)?;
                    size += bytes.len();
                    contents.insert(path.clone(), bytes.into());
                    (if found.mode() & 0o100 == 0 { Copied::File } else { Copied::Executable }, None)
                }
                _ => bail!("{} is not a file, a folder or a symlink", path.display()),
            };
            listing.insert(path.strip_prefix(source).expect("it was listed there").into(), entry);
            if listing.len() > MAX_ENTRIES || size > MAX_BYTES {
                let limit = format!("{MAX_ENTRIES} entries or {} MiB", MAX_BYTES >> 20);
                return Err(Error::new(format!("{} holds more than the limit of {limit}", source.display()))
                    .hint("pack it as an archive, and declare that with `url` and `unpack`"));
            }
        }
    }
    Ok(listing)
}

/// Returns the files of a folder that others may not read, and the folders that they may not enter, itself included.
pub(super) fn private_paths(source: &Path, listing: &Listing) -> Result<Vec<PathBuf>> {
    let inner = listing.iter().filter(|(_, (kind, _))| *kind != Copied::Link).map(|(name, _)| source.join(name));
    let mut private = Vec::new();
    for path in inner.chain([source.into()]) {
        if is_private(&fs::stat(&path)?) {
            private.push(path);
        }
    }
    Ok(private)
}

/// Whether others may not read a file, or enter a folder.
pub(super) fn is_private(metadata: &Metadata) -> bool {
    let permission = if metadata.is_dir() { 0o001 } else { 0o004 };
    metadata.mode() & permission == 0
}

/// A profile is stored and sent as JSON, which has no other names.
fn require_text(path: &Path) -> Result<()> {
    if path.to_str().is_none() {
        bail!("{path:?} is a name that is not UTF-8");
    }
    Ok(())
}
