//! A fix is data. One executor turns the same [`Change`] into the plan, the diff, the write, the journal and the undo.
//!
//! Edits are made to a [`Draft`] in memory. `plan` shows the draft; `apply` and `rollback` journal it and write it.

mod action;
mod diff;
mod draft;
mod entry;
mod fingerprint;
pub mod format;
mod in_place;
pub mod journal;
mod mark;
mod names;
mod node;
mod obstacle;
mod part;
mod record;
mod saved;
mod secrets;
pub mod shell;
mod undo;
mod withheld;
mod write;
mod writers;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub use action::{Action, RunCommand, Stage};
pub use diff::FileDiff;
pub use draft::Draft;
pub use format::Format;
pub use names::Names;
pub use node::Node;
pub use obstacle::obstacle;
pub use part::Part;
pub use record::Record;
pub use secrets::Secrets;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use withheld::Withheld;

use crate::{
    Result,
    catalogue::Grade,
    host::{Actor, Rights},
};

/// What cures a finding. Its changes never leave the worker.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fix {
    pub grade: Grade,
    /// In the imperative: "set user.name in ~/.gitconfig".
    pub summary: String,
    /// Whether `apply`, with the same flags, would make it. The engine decides this.
    pub due: bool,
    #[serde(skip)]
    pub changes: Vec<Change>,
}

impl std::fmt::Debug for Fix {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.summary)
    }
}

impl Fix {
    pub fn safe(summary: impl Into<String>, changes: impl IntoIterator<Item = impl Into<Change>>) -> Self {
        Self { grade: Grade::Safe, changes: changes.into_iter().map(Into::into).collect(), ..Self::advice(summary) }
    }

    pub fn perform(action: impl Action + 'static) -> Self {
        Self::safe(action.summary(), [action])
    }

    pub fn advice(summary: impl Into<String>) -> Self {
        Self { grade: Grade::Advice, summary: summary.into(), due: false, changes: Vec::new() }
    }

    /// The same fix, for disposable hosts only.
    pub fn disposable(self) -> Self {
        Self { grade: self.grade.max(Grade::Disposable), ..self }
    }

    /// Several fixes as one, of the most cautious grade among them.
    pub fn all(fixes: impl IntoIterator<Item = Self>) -> Self {
        let mut fixes: Vec<_> = fixes.into_iter().collect();
        fixes.dedup_by(|one, other| one.summary == other.summary);
        Self {
            grade: fixes.iter().map(|fix| fix.grade).max().unwrap_or(Grade::Safe),
            summary: fixes.iter().map(|fix| fix.summary.as_str()).collect::<Vec<_>>().join("\n"),
            due: false,
            changes: fixes.into_iter().flat_map(|fix| fix.changes).collect(),
        }
    }

    pub fn edits(&self) -> impl Iterator<Item = &Edit> {
        self.changes.iter().filter_map(|change| if let Change::Edit(edit) = change { Some(edit) } else { None })
    }
}

#[derive(Clone)]
pub enum Change {
    Edit(Edit),
    /// Puts back what an earlier edit replaced.
    Restore(Record),
    Action(Arc<dyn Action>),
}

impl From<Edit> for Change {
    fn from(edit: Edit) -> Self {
        Self::Edit(edit)
    }
}

impl<A: Action + 'static> From<A> for Change {
    fn from(action: A) -> Self {
        Self::Action(Arc::new(action))
    }
}

impl Change {
    pub fn stage(&self) -> Stage {
        match self {
            Self::Edit(_) | Self::Restore(_) => Stage::Files,
            Self::Action(action) => action.stage(),
        }
    }
}

/// What a path must hold. It is journalled, and can be undone.
#[derive(Clone, PartialEq)]
pub struct Edit {
    pub path: PathBuf,
    pub want: Want,
    /// Whose rights it is read and written with.
    pub rights: Rights,
    /// It is a folder that is given to the run's user if it has to be made.
    pub for_user: bool,
}

/// A mode of `None` keeps the one that is there.
#[derive(Clone, PartialEq)]
pub enum Want {
    File {
        content: Arc<[u8]>,
        mode: Option<u32>,
    },
    /// A 0600 file whose content is never shown or journalled.
    Secret(Arc<[u8]>),
    Folder {
        mode: Option<u32>,
    },
    /// `None` removes it.
    Part(Part, Option<Value>),
}

impl Want {
    pub fn mode(&self) -> Option<u32> {
        match self {
            Self::File { mode, .. } | Self::Folder { mode } => *mode,
            Self::Secret(_) => Some(0o600),
            Self::Part(..) => None,
        }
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
                Node::File { content: content.clone(), mode: 0 }.meets(part) != Ok(true)
            }
            _ => self != other,
        }
    }
}

impl Edit {
    /// It is made with the rights of the run's user, who may well have had a say in `path`.
    pub fn new(path: impl Into<PathBuf>, want: Want) -> Self {
        Self { path: path.into(), want, rights: Rights::User, for_user: false }
    }

    /// For a path that the run's user had no say in, with the [rights that it needs](Actor::rights_at).
    pub fn declared(path: impl Into<PathBuf>, want: Want, user: &Actor) -> Self {
        let edit = Self::new(path, want);
        Self { rights: user.rights_at(&edit.path), ..edit }
    }

    pub fn key(path: &Path, format: Format, key: &[impl AsRef<str>], value: impl Into<Value>) -> Self {
        Self::new(path, Want::Part(Part::key(format, key), Some(value.into())))
    }

    pub fn item(path: &Path, format: Format, key: &[impl AsRef<str>], item: &str) -> Self {
        Self::new(path, Want::Part(Part::item(format, key, item), Some(true.into())))
    }

    /// `None` if it is about the whole path.
    pub fn part(&self) -> Option<&Part> {
        if let Want::Part(part, _) = &self.want { Some(part) } else { None }
    }

    /// Whether the host is already as it wants.
    pub fn is_met(&self) -> Result<bool> {
        Node::read(&self.path)?.meets(&self.want).map_err(|error| error.at(self.path.display()))
    }
}
