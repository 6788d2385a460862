//! What is at a path, in memory.

use std::{os::unix::fs::MetadataExt, path::Path, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Format, Want};
use crate::{Result, bail, host::fs, text};

#[derive(Clone, PartialEq)]
pub enum Node {
    Absent,
    File { content: Arc<[u8]>, mode: u32 },
    Folder { mode: u32 },
}

/// A node as the journal names it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", tag = "kind")]
pub enum Fingerprint {
    Absent,
    File { sha256: String, mode: u32 },
    Folder { mode: u32 },
}

impl Fingerprint {
    pub fn mode(&self) -> Option<u32> {
        match self {
            Self::Absent => None,
            Self::File { mode, .. } | Self::Folder { mode } => Some(*mode),
        }
    }
}

impl Node {
    /// Follows symlinks.
    pub fn read(path: &Path) -> Result<Self> {
        Ok(match fs::metadata(path)? {
            None => Self::Absent,
            Some(found) if found.is_dir() => Self::Folder { mode: found.mode() & 0o7777 },
            Some(found) if !found.is_file() => bail!("{} is neither a file nor a folder", path.display()),
            Some(found) => fs::read(path)?
                .map_or(Self::Absent, |bytes| Self::File { content: bytes.into(), mode: found.mode() & 0o7777 }),
        })
    }

    pub fn mode(&self) -> Option<u32> {
        match self {
            Self::Absent => None,
            Self::File { mode, .. } | Self::Folder { mode } => Some(*mode),
        }
    }

    /// A missing file reads as an empty one.
    pub fn text(&self) -> Result<&str> {
        match self {
            Self::Absent => Ok(""),
            Self::File { content, .. } => fs::utf8(content),
            Self::Folder { .. } => bail!("it is a folder, and a file is wanted"),
        }
    }

    pub fn parse(&self, format: Format) -> Result<Value> {
        format.parse(self.text()?)
    }

    /// An error means that no edit can make it so: a folder in a file's place, or a file that does not parse.
    pub fn meets(&self, want: &Want) -> Result<bool> {
        let has = |mode: &Option<u32>| mode.is_none() || *mode == self.mode();
        Ok(match (want, self) {
            (Want::Part(part, value), _) => part.holds(&self.parse(part.format)?, value.as_ref()),
            (_, Self::Absent) => false,
            (Want::File { content: wanted, mode }, Self::File { content, .. }) => wanted == content && has(mode),
            (Want::Secret(wanted), Self::File { content, mode }) => wanted == content && *mode == 0o600,
            (Want::Folder { mode }, Self::Folder { .. }) => has(mode),
            (Want::Folder { .. }, Self::File { .. }) => bail!("it is a file, and a folder is wanted"),
            (_, Self::Folder { .. }) => bail!("it is a folder, and a file is wanted"),
        })
    }

    pub fn fingerprint(&self) -> Fingerprint {
        match self {
            Self::Absent => Fingerprint::Absent,
            Self::File { content, mode } => Fingerprint::File { sha256: text::sha256(content), mode: *mode },
            Self::Folder { mode } => Fingerprint::Folder { mode: *mode },
        }
    }
}
