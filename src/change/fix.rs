//! What cures a finding: a list of changes, and how safe it is to make them.

use derive_more::From;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Action, Edit, Record, Stage};
use crate::{Result, catalogue::Grade, host::Rights};

/// Its changes never leave the worker.
#[derive(Clone, Serialize, Deserialize, derive_more::Debug)]
#[debug("{summary}")]
pub struct Fix {
    pub grade: Grade,
    /// In the imperative: "set user.name in ~/.gitconfig".
    pub summary: String,
    /// Whether `apply`, with the same flags, would make it. The engine decides this.
    pub due: bool,
    #[serde(skip)]
    pub changes: Vec<Change>,
}

impl Fix {
    pub fn safe(summary: impl Into<String>, changes: impl IntoIterator<Item = impl Into<Change>>) -> Self {
        Self { grade: Grade::Safe, changes: changes.into_iter().map(Into::into).collect(), ..Self::advice(summary) }
    }

    /// A safe fix that is one [`Action`].
    pub fn perform(
        summary: impl Into<String>,
        stage: Stage,
        rights: Rights,
        perform: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::of_action(Action::new(summary, stage, rights, perform))
    }

    pub fn of_action(action: Action) -> Self {
        Self::safe(action.summary.clone(), [Change::Action(action)])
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
        let fixes = fixes.into_iter().dedup_by(|one, other| one.summary == other.summary).collect_vec();
        Self {
            grade: fixes.iter().map(|fix| fix.grade).max().unwrap_or(Grade::Safe),
            summary: fixes.iter().map(|fix| fix.summary.as_str()).join("\n"),
            due: false,
            changes: fixes.into_iter().flat_map(|fix| fix.changes).collect(),
        }
    }

    pub fn edits(&self) -> impl Iterator<Item = &Edit> {
        self.changes.iter().filter_map(|change| if let Change::Edit(edit) = change { Some(edit) } else { None })
    }
}

#[derive(Clone, From)]
pub enum Change {
    #[from]
    Edit(Edit),
    /// Puts back what an earlier edit replaced.
    Restore(Record),
    Action(Action),
}

impl Change {
    pub fn stage(&self) -> Stage {
        match self {
            Self::Edit(Edit { path, stage: Stage::Files, .. }) => Stage::of_path(path, Stage::Files),
            Self::Edit(edit) => edit.stage,
            Self::Restore(record) => Stage::of_path(&record.path, Stage::Files),
            Self::Action(action) => action.stage,
        }
    }
}
