//! What is at a path, in memory.

use std::{
    borrow::Cow,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    Format,
    fingerprint::{Digest, Fingerprint},
    format::Document,
};
use crate::{Result, bail, host::fs};

#[derive(Clone, PartialEq)]
pub enum Node {
    Absent,
    File { content: Arc<[u8]>, mode: u32 },
    Dir { mode: u32 },
    Link { target: PathBuf },
}

impl Node {
    /// Follows symlinks.
    pub fn read(path: &Path) -> Result<Self> {
        Ok(match fs::metadata(path)? {
            None => Self::Absent,
            Some(found) if found.is_dir() => Self::Dir { mode: found.mode() & 0o7777 },
            Some(found) if !found.is_file() => bail!("{} is neither a file nor a folder", path.display()),
            Some(found) => fs::read(path)?
                .map_or(Self::Absent, |bytes| Self::File { content: bytes.into(), mode: found.mode() & 0o7777 }),
        })
    }

    /// As [`read`](Self::read), but if the last name is a symlink, returns the link itself.
    pub fn read_no_follow(path: &Path) -> Result<Self> {
        match fs::read_link(path) {
            None => Self::read(path),
            Some(target) if target.to_str().is_some() => Ok(Self::Link { target }),
            Some(target) => bail!("{} leads to {target:?}, a name that is not UTF-8", path.display()),
        }
    }

    pub fn is_link(&self) -> bool {
        matches!(self, Self::Link { .. })
    }

    pub fn mode(&self) -> Option<u32> {
        match self {
            Self::Absent | Self::Link { .. } => None,
            Self::File { mode, .. } | Self::Dir { mode } => Some(*mode),
        }
    }

    /// A missing file reads as an empty one.
    pub fn bytes(&self) -> Result<&[u8]> {
        match self {
            Self::Absent => Ok(&[]),
            Self::File { content, .. } => Ok(content),
            Self::Dir { .. } => bail!("it is a folder, and a file is wanted"),
            Self::Link { .. } => bail!("it is a symlink, and a file is wanted"),
        }
    }

    pub fn text(&self) -> Result<&str> {
        fs::utf8(self.bytes()?)
    }

    /// The text that this format's editor works on.
    pub fn text_in(&self, format: Format) -> Result<Cow<'_, str>> {
        format.decode(self.bytes()?)
    }

    pub fn parse(&self, format: Format) -> Result<Document> {
        format.open(&self.text_in(format)?)
    }

    pub fn fingerprint(&self) -> Fingerprint {
        match self {
            Self::Absent => Fingerprint::Absent,
            Self::File { content, mode } => Fingerprint::File { content: Digest::of(content), mode: *mode },
            Self::Dir { mode } => Fingerprint::Dir { mode: *mode },
            Self::Link { target } => Fingerprint::Link { target: target.clone() },
        }
    }
}
