//! `[files]` and `[dirs]`.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
};

use derive_more::Display;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Content, PerPlatform, Profile, download};
use crate::{
    Error, Result, bail,
    host::{User, validator::Validator},
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Dir {
    pub mode: Option<Mode>,
    /// "USER" or "USER:GROUP". What the profile declares below it gets the same; all else in it keeps its owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

/// Takes one of `content`, `source`, `template`, `lines`, `link`, `secret`, or `url`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub content: Option<Content>,
    /// A file or a folder to copy, from this profile's folder.
    // Loading moves it into `content`, so that a resolved profile travels without its folder. In a
    // detached profile it holds the SHA-256 of content that is kept apart.
    pub source: Option<PathBuf>,
    /// A Jinja template to fill from `[vars]`, from this profile's folder.
    // Loading replaces the path by the template's text.
    pub template: Option<String>,
    /// Lines that it must hold, in this order. Its other lines are left alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<Vec<String>>,
    /// Makes it a symlink to this path, which may be relative to its folder or start with `~`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<PathBuf>,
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
    /// Default: as it is, or as the umask gives for a new file. A new one gets "0600" if others cannot read its source,
    /// and a sudoers file gets "0440".
    pub mode: Option<Mode>,
    /// "USER" or "USER:GROUP". Default: that of the nearest declared folder above it that has one, or else as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    // Only loading sets it, for a folder that is a `source` and for all that it holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub copied: Option<super::Copied>,
    // Only loading sets it, where others cannot read the source or the template.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schemars(skip)]
    pub private: bool,
}

impl File {
    pub fn is_unpacked(&self) -> bool {
        self.url.is_some() && self.unpack == Some(true)
    }

    /// Whether the path is a directory on the host.
    pub fn is_dir(&self) -> bool {
        self.is_unpacked() || matches!(self.copied, Some(super::Copied::Top | super::Copied::Folder))
    }

    /// Checks the keys that say what it holds, and its mode and owner. `path` is as the profile writes it.
    pub(super) fn validate(&self, path: &Path) -> Result<()> {
        let Self { content, source, template, lines, link, secret, url, mode, owner, .. } = self;
        let texts = [content.is_some(), source.is_some(), template.is_some(), lines.is_some()];
        let bodies = texts.into_iter().chain([link.is_some(), secret.is_some(), url.is_some()]);
        if bodies.filter(|given| *given).count() != 1 {
            return Err(super::validate::one_body());
        } else if mode.is_some() && secret.is_some() {
            bail!("a secret's mode is always 0600");
        } else if mode.is_some() && link.is_some() {
            bail!("a symlink has no `mode`");
        } else if mode.is_some() && source.is_some() {
            return Err(Error::new("a folder's files have their own modes, so it takes no `mode`")
                .hint("give the folder itself a mode under [dirs]"));
        } else if link.as_ref().is_some_and(|it| it.as_os_str().is_empty() || it.to_string_lossy().contains('\0')) {
            bail!("a `link` needs a path to lead to");
        }
        validate_for_sudo(path, *mode, owner.as_deref())?;
        owner.as_deref().map_or(Ok(()), validate_owner)?;
        validate_lines(lines.as_deref().unwrap_or_default())?;
        self.validate_download()
    }

    fn validate_download(&self) -> Result<()> {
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

impl Profile {
    /// Returns the owner that is declared for a path on the host, or else for the nearest folder above it that has one.
    pub fn owner_at(&self, path: &Path, user: &User) -> Option<&str> {
        let declared = |key: &Path| {
            let of_dir = self.dirs.get(key).and_then(|dir| dir.owner.as_deref());
            of_dir.or_else(|| self.files.get(key)?.owner.as_deref())
        };
        // sudo takes no file that is not root's, whoever has the folder.
        let levels = if Validator::must_be_roots(path) { 1 } else { usize::MAX };
        path.ancestors().take(levels).find_map(|path| declared(path).or_else(|| declared(user.shorten(path).as_ref())))
    }
}

/// sudo ignores a file, or the whole folder of its drop-ins, that anybody but root may write.
pub(super) fn validate_for_sudo(path: &Path, mode: Option<Mode>, owner: Option<&str>) -> Result<()> {
    let is_roots = owner.is_none_or(|owner| matches!(owner.split(':').next(), Some("root" | "0")));
    if Validator::must_be_roots(path) && (mode.is_some_and(|mode| mode.0 & 0o022 != 0) || !is_roots) {
        bail!("sudo's files and their folder must be root's, and nobody else may write them");
    }
    Ok(())
}

pub(super) fn validate_owner(owner: &str) -> Result<()> {
    let is_name = |name: &str| {
        let is_odd = |letter: char| letter == ':' || letter.is_control();
        // chown(2) takes the highest id for "leave it as it is".
        !name.is_empty() && !name.starts_with('-') && !name.contains(is_odd) && name.parse() != Ok(u32::MAX)
    };
    if !owner.splitn(2, ':').all(is_name) {
        bail!("an owner is written \"USER\" or \"USER:GROUP\"");
    }
    Ok(())
}

/// Each missing line is an edit of its own, which reads the file anew.
const MAX_LINES: usize = 1000;

pub(super) fn validate_lines(lines: &[String]) -> Result<()> {
    let whole = "for such text, declare the whole file with `content`";
    if lines.len() > MAX_LINES {
        bail!("it has {} `lines`, past the limit of {MAX_LINES}", lines.len());
    } else if lines.iter().any(|line| line.contains(['\n', '\r', '\0'])) {
        bail!("each of `lines` is one line, with no line end or NUL");
    } else if lines.iter().any(|line| line.trim().is_empty()) {
        return Err(Error::new("a blank line cannot be told from the file's own").hint(whole));
    } else if !lines.iter().all_unique() {
        return Err(Error::new("a line is known by its text, so `lines` cannot hold one twice").hint(whole));
    }
    Ok(())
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
