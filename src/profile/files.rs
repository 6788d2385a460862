//! `[files]` and `[dirs]`.

use std::{borrow::Cow, path::PathBuf};

use derive_more::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Content, PerPlatform, download};
use crate::{Result, bail};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Dir {
    pub mode: Option<Mode>,
}

/// Takes one of `content`, `source`, `template`, `secret`, or `url`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub content: Option<Content>,
    /// A file to copy, from this profile's folder.
    // Loading moves it into `content`, so that a resolved profile travels without its folder. In a
    // detached profile it holds the SHA-256 of content that is kept apart.
    pub source: Option<PathBuf>,
    /// A Jinja template to fill from `[vars]`, from this profile's folder.
    // Loading replaces the path by the template's text.
    pub template: Option<String>,
    /// Where to read a login or a key. It is written where it is missing or its source has changed, with mode 0600, and
    /// is never shown.
    pub secret: Option<super::SecretSource>,
    /// Where to download it from: one URL, or a table with one for each processor.
    pub url: Option<PerPlatform>,
    /// Of what the URL serves. Default: the one that `preflight lock` found.
    pub sha256: Option<PerPlatform>,
    /// The URL is a zip or a tar archive (plain, gz, xz, zst or bz2), and the path is the folder to unpack it as.
    pub unpack: Option<bool>,
    /// How many leading parts to drop from each path in the archive. Default: 0.
    pub strip: Option<usize>,
    /// Default: as it is, or as the umask gives for a new file.
    pub mode: Option<Mode>,
}

impl File {
    pub fn is_unpacked(&self) -> bool {
        self.url.is_some() && self.unpack == Some(true)
    }

    pub(super) fn validate_download(&self) -> Result<()> {
        if (self.unpack == Some(true) || self.strip.is_some()) && !self.is_unpacked() {
            bail!("`unpack` goes with a `url`, and `strip` with `unpack`");
        } else if self.is_unpacked() && self.mode.is_some() {
            bail!("an archive has its own modes, so `unpack` takes no `mode`");
        }
        download::validate(self.url.as_ref(), self.sha256.as_ref())
    }

    /// The bytes that it must hold; `None` for a download.
    pub fn bytes(&self, vars: &Map<String, Value>) -> Result<Option<Cow<'_, [u8]>>> {
        Ok(match (&self.content, &self.template) {
            (Some(content), _) => Some(Cow::Borrowed(&content.bytes)),
            (None, Some(template)) => Some(super::template::fill_file(template, vars)?.into_bytes().into()),
            (None, None) => None,
        })
    }
}

/// Permission bits in octal, as a string: "0644".
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(try_from = "Value", into = "String")]
#[schemars(with = "String")]
#[display("{_0:04o}")]
pub struct Mode(pub u32);

impl TryFrom<Value> for Mode {
    type Error = &'static str;

    // A bare number is refused: 644 and 0o644 would both be read, and differ.
    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let bits = value.as_str().and_then(|text| u32::from_str_radix(text.trim_start_matches("0o"), 8).ok());
        bits.filter(|bits| *bits <= 0o7777).map(Self).ok_or("a mode is octal digits in quotes, such as \"0644\"")
    }
}

impl From<Mode> for String {
    fn from(mode: Mode) -> Self {
        mode.to_string()
    }
}
