//! How the journal recognises what is at a path, without holding it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::text;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", tag = "kind")]
pub enum Fingerprint {
    Absent,
    File {
        #[serde(flatten)]
        content: Digest,
        mode: u32,
    },
    #[serde(rename = "folder")]
    Dir {
        mode: u32,
    },
    Link {
        target: PathBuf,
    },
}

impl Fingerprint {
    pub fn mode(&self) -> Option<u32> {
        match self {
            Self::Absent | Self::Link { .. } => None,
            Self::File { mode, .. } | Self::Dir { mode } => Some(*mode),
        }
    }

    pub fn content(&self) -> Option<&Digest> {
        if let Self::File { content, .. } = self { Some(content) } else { None }
    }

    pub fn link_target(&self) -> Option<&Path> {
        if let Self::Link { target } = self { Some(target) } else { None }
    }

    pub fn add_salt(&mut self, salt: &str) {
        if let Self::File { content, .. } = self {
            *content = content.salted(salt);
        }
    }
}

/// The SHA-256 of some bytes, or of a salt followed by that. A salted one cannot be looked up in a list of known
/// secrets, or matched with another host's.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Digest {
    sha256: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    salt: String,
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self { sha256: text::sha256(bytes), salt: String::new() }
    }

    /// The bytes' own SHA-256, unless it is salted.
    pub fn plain(&self) -> Option<&str> {
        self.salt.is_empty().then_some(&self.sha256)
    }

    /// One that has a salt keeps it.
    pub fn salted(&self, salt: &str) -> Self {
        match self.plain() {
            Some(plain) if !salt.is_empty() => {
                Self { sha256: text::sha256([salt, plain].concat().as_bytes()), salt: salt.into() }
            }
            _ => self.clone(),
        }
    }
}

/// A plain digest equals each salted one of the same bytes.
impl PartialEq for Digest {
    fn eq(&self, other: &Self) -> bool {
        self.salted(&other.salt).sha256 == other.salted(&self.salt).sha256
    }
}
