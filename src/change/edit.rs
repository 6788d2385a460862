//! What a path must hold. An edit is journalled, and can be undone.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::Value;

use super::{Format, Node, Part, Stage, format, obstacle};
use crate::{
    Result, bail,
    host::{
        Actor, Rights,
        fs::{self, Owner},
    },
};

#[derive(Clone, PartialEq)]
pub struct Edit {
    pub path: PathBuf,
    pub want: Desired,
    /// Whose rights it is read and written with.
    pub rights: Rights,
    pub stage: Stage,
    /// `None` keeps the one that is there, and leaves a new path to whoever makes it.
    pub owner: Option<Owner>,
    /// For a part: the mode that its file must have.
    pub file_mode: Option<u32>,
    /// For a line that the profile declares: where it goes if it is missing.
    pub place_of_line: Option<format::LinePlace>,
}

/// A mode of `None` keeps the one that is there.
#[derive(Clone, PartialEq)]
pub enum Desired {
    File {
        content: Arc<[u8]>,
        mode: Option<u32>,
    },
    /// A 0600 file whose content is never shown or journalled.
    Secret(Arc<[u8]>),
    Dir {
        mode: Option<u32>,
    },
    /// `None` removes it.
    Part(Part, Option<Value>),
    /// A symlink to this target, which need not exist. It replaces another symlink, and never a file or a folder.
    Link(PathBuf),
}

impl Desired {
    pub fn mode(&self) -> Option<u32> {
        match self {
            Self::File { mode, .. } | Self::Dir { mode } => *mode,
            Self::Secret(_) => Some(0o600),
            Self::Part(..) | Self::Link(_) => None,
        }
    }

    /// Whether `node` is as wanted. An error means that no edit can make it so: a directory in a file's place, or a
    /// file that does not parse.
    pub fn is_met_by(&self, node: &Node) -> Result<bool> {
        let has = |mode: &Option<u32>| mode.is_none() || *mode == node.mode();
        Ok(match (self, node) {
            (Self::Part(part, value), _) => part.holds(&node.parse(part.format)?, value.as_ref()),
            (_, Node::Absent) => false,
            (Self::Link(wanted), Node::Link { target }) => wanted == target,
            (Self::Link(_), Node::File { .. }) => bail!("it is a file, and a symlink is wanted"),
            (Self::Link(_), Node::Dir { .. }) => bail!("it is a folder, and a symlink is wanted"),
            (_, Node::Link { .. }) => bail!("it is also wanted as a symlink"),
            (Self::File { content: wanted, mode }, Node::File { content, .. }) => wanted == content && has(mode),
            (Self::Secret(wanted), Node::File { content, mode }) => wanted == content && *mode == 0o600,
            (Self::Dir { mode }, Node::Dir { .. }) => has(mode),
            (Self::Dir { .. }, Node::File { .. }) => bail!("it is a file, and a folder is wanted"),
            (_, Node::Dir { .. }) => bail!("it is a folder, and a file is wanted"),
        })
    }

    /// Whether one path cannot be both.
    pub fn contradicts(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Part(part, value), Self::Part(other, other_value)) if part == other => match (value, other_value) {
                (Some(value), Some(other_value)) => !format::same(value, other_value),
                _ => value != other_value,
            },
            (Self::Part(..), Self::Part(..)) => false,
            (Self::File { content, .. }, part @ Self::Part(..))
            | (part @ Self::Part(..), Self::File { content, .. }) => {
                part.is_met_by(&Node::File { content: content.clone(), mode: 0 }) != Ok(true)
            }
            _ => self != other,
        }
    }
}

impl Edit {
    /// It is made with the rights of the run's user, who may well have had a say in `path`.
    pub fn new(path: impl Into<PathBuf>, want: Desired) -> Self {
        Self {
            path: path.into(),
            want,
            rights: Rights::User,
            stage: Stage::Files,
            owner: None,
            file_mode: None,
            place_of_line: None,
        }
    }

    /// The same edit, made at another stage than [`Stage::Files`].
    pub fn at(self, stage: Stage) -> Self {
        Self { stage, ..self }
    }

    /// For a path that the run's user had no say in, with the [rights that it needs](Actor::rights_at).
    pub fn declared(path: impl Into<PathBuf>, want: Desired, user: &Actor) -> Self {
        let edit = Self::new(path, want);
        Self { rights: user.rights_at(&edit.path), ..edit }
    }

    pub fn key(path: &Path, format: Format, key: &[impl AsRef<str>], value: impl Into<Value>) -> Self {
        Self::new(path, Desired::Part(Part::key(format, key), Some(value.into())))
    }

    pub fn item(path: &Path, format: Format, key: &[impl AsRef<str>], item: &str) -> Self {
        Self::new(path, Desired::Part(Part::item(format, key, item), Some(true.into())))
    }

    /// Makes the last name of `path` a symlink to `target`, with the rights of the run's user.
    pub fn link(path: &Path, target: &Path) -> Self {
        Self::new(path, Desired::Link(target.into()))
    }

    /// Whether it is about the last name of its path. Every other edit follows a symlink of that name.
    pub fn is_link(&self) -> bool {
        matches!(self.want, Desired::Link(_))
    }

    /// `None` if it is about the whole path.
    pub fn part(&self) -> Option<&Part> {
        if let Desired::Part(part, _) = &self.want { Some(part) } else { None }
    }

    /// What keeps this thread from making it, as a clause for a finding.
    pub fn obstacle(&self) -> Option<String> {
        let obstacle = match self.is_link() {
            true => obstacle::of_link(&self.path),
            false => {
                obstacle::of_file(&self.path, self.want.mode().or(self.file_mode), self.part().map(|part| part.format))
            }
        };
        obstacle.or_else(|| obstacle::of_owner(&self.place(), self.owner?))
    }

    /// The path of what it is about, for looking at its owner.
    pub fn place(&self) -> PathBuf {
        if self.is_link() { self.path.clone() } else { fs::canonical(&self.path) }
    }

    /// Whether the host is already as it wants.
    pub fn is_met(&self) -> Result<bool> {
        let found = if self.is_link() { Node::read_no_follow(&self.path)? } else { Node::read(&self.path)? };
        Ok(self.want.is_met_by(&found).map_err(|error| error.at(self.path.display()))?
            && (self.file_mode.is_none() || self.file_mode == found.mode())
            && (self.owner.is_none() || self.owner == Owner::at(&self.place())?))
    }
}
