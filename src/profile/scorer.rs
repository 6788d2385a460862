//! `[scorer]`.

use std::{collections::BTreeSet, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Result, bail, error::ErrorContext, text::Period};

/// Each case is a shell command that grades one tree. `rehearse` runs them in the workspace, as the run's user.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Scorer {
    /// Grades the tree as the model gets it, which must fail.
    pub baseline: Option<String>,
    /// Grades the known fix, which must pass.
    pub reference: Option<String>,
    /// Each grades a correct fix in other words, which must pass.
    pub alternatives: Vec<String>,
    /// Where a finished grade leaves its verdict.
    pub verdict: Option<Verdict>,
    /// Globs, from the workspace, for the grading tests. Default: the files that the commands and their scripts name.
    pub tests: BTreeSet<String>,
    /// Phrases that the tests may demand word for word, because the task is to produce them.
    pub allowed_phrases: BTreeSet<String>,
    /// For each case. Default: 10m.
    pub timeout: Option<Period>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Verdict {
    /// A path from the workspace. Default: the command's standard output.
    pub file: Option<PathBuf>,
    /// A JSON Pointer to the verdict, such as "/oracle_pass". Default: the whole text.
    pub pointer: Option<String>,
    /// The value that means a pass. Default: true, 1, or a word such as "passed".
    pub pass: Option<Value>,
}

impl Scorer {
    pub(super) fn validate(&self) -> Result<()> {
        let mut commands = self.baseline.iter().chain(&self.reference).chain(&self.alternatives);
        if self.baseline.is_none() && self.reference.is_none() {
            bail!("a scorer needs a `baseline` or a `reference` to grade");
        } else if commands.any(|command| command.trim().is_empty()) {
            bail!("a scorer's command cannot be empty");
        }
        if let Some(pointer) = self.verdict.as_ref().and_then(|verdict| verdict.pointer.as_ref())
            && !(pointer.is_empty() || pointer.starts_with('/'))
        {
            let hint = format!("write \"/{}\"", pointer.trim_start_matches(['$', '.']).replace('.', "/"));
            return Err(Error::new(format!("`{pointer}` is not a JSON Pointer")).hint(hint));
        }
        self.tests.iter().try_for_each(|tests| glob::Pattern::new(tests).map(drop).context(|| format!("`{tests}`")))
    }
}
