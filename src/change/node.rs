//! What is at a path, in memory.

use std::{borrow::Cow, os::unix::fs::MetadataExt, path::Path, sync::Arc};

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

    pub fn mode(&self) -> Option<u32> {
        match self {
            Self::Absent => None,
            Self::File { mode, .. } | Self::Dir { mode } => Some(*mode),
        }
    }

    /// A missing file reads as an empty one.
    pub fn bytes(&self) -> Result<&[u8]> {
        match self {
            Self::Absent => Ok(&[]),
            Self::File { content, .. } => Ok(content),
            Self::Dir { .. } => bail!("it is a folder, and a file is wanted"),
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
        }
    }
}
