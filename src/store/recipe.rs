//! What the builder needs to know of a tool, whichever registry it comes from.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::Builder;
use crate::{Result, host::location::Location, profile::CondaPins, text};

/// How to make one tool.
pub trait Recipe: Send + Sync {
    /// The name of the tool's directory, from [`tool_name`].
    fn name(&self) -> &str;

    /// The tools that must be in the store before it is built, and for as long as it is used.
    fn needs(&self) -> Vec<Arc<dyn Recipe>>;

    fn archives(&self) -> Vec<Archive>;

    /// Finds out where this machine gets the archives. It is called only if one is missing.
    fn mirror(&self, builder: &Builder) -> Result<Mirror>;

    /// Fills the empty directory `staging`, which will then be sealed and renamed to `builder.store.tool(self.name())`.
    /// The archives are in the store by now. Files that are linked from a package must not be changed.
    fn build(&self, builder: &Builder, staging: &Path) -> Result<Vec<Provided>>;

    /// Its conda packages, which say what they need of the machine.
    fn conda_pins(&self) -> Option<&CondaPins> {
        None
    }
}

/// Says where an archive is.
pub type Mirror = Box<dyn Fn(&Archive) -> Result<Location> + Send + Sync>;

/// A hash of `inputs`, which are all that decides the tool's bytes, and then `label`, for people.
pub fn tool_name(label: &str, inputs: &impl Serialize) -> String {
    let label: String = label.chars().map(|c| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' }).collect();
    format!("{}-{}", short_hash(inputs), &label.trim_matches('-')[..label.trim_matches('-').len().min(40)])
}

/// The first 128 bits of the SHA-256 of a value's JSON.
pub fn short_hash(value: &impl Serialize) -> String {
    text::sha256(&serde_json::to_vec(value).expect("pins are plain data"))[..32].into()
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Archive {
    /// Where it is in a mirror, in the terms of its recipe's [`Mirror`]. Messages call it this.
    pub path: String,
    pub digest: Digest,
    pub size: Option<u64>,
    pub unpack: Unpack,
}

/// A hash, in lower-case hexadecimal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, Display)]
pub enum Digest {
    #[display("sha256 {_0}")]
    Sha256(String),
    #[display("sha512 {_0}")]
    Sha512(String),
}

impl Digest {
    /// The name of the archive in the store, and of its package.
    pub fn name(&self) -> &str {
        let (Self::Sha256(hex) | Self::Sha512(hex)) = self;
        hex.get(..64).unwrap_or(hex)
    }
}

/// How an archive becomes a package.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unpack {
    /// A zip of two tar archives.
    Conda,
    /// conda's older format, a tar archive.
    CondaTar,
    /// A tar archive around one directory. As in npm, its links are left out.
    Npm,
    /// A zip of a Python package.
    Wheel,
    /// It does not: the recipe reads the download itself.
    Never,
}

/// What a declared package puts on PATH.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Provided {
    /// As in the profile.
    pub package: String,
    /// Paths from the tool's directory. Each goes on PATH under its last name.
    pub programs: Vec<PathBuf>,
}
