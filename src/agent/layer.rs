//! One layer of an agent's configuration, and the fixes that edit it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::Value;

use super::Launch;
use crate::{
    Result,
    change::{
        Desired, Edit, Fix, Format, Part,
        format::{dotted, lookup, toml_value},
    },
    host::fs,
    text::{self, secret},
};

/// Who a layer belongs to, which decides whether a fix may write it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    User,
    /// It lies in the work tree, where an edit shows in the run's diff: written only on a disposable host.
    Project,
    /// Never written.
    Administrator,
    /// A flag, or a variable that holds a whole configuration. Only a person can change it.
    Launcher,
}

#[derive(Clone)]
pub struct Layer {
    pub owner: Owner,
    /// Its name in messages.
    pub label: String,
    pub path: Option<PathBuf>,
    pub format: Format,
    /// `Null` if the file is missing or does not parse.
    pub tree: Value,
    /// Why it could not be read or parsed.
    pub error: Option<String>,
    pub text: Arc<str>,
    /// False for a layer whose text is not what its file holds. Its fixes are only advice.
    pub writable: bool,
    /// If the layer is one table of its file, that table's key.
    prefix: Vec<String>,
}

impl Layer {
    pub fn file(launch: &Launch, path: &Path, format: Format, owner: Owner) -> Self {
        Self::file_parsed_by(launch, path, format, owner, |text| format.parse(text))
    }

    /// Reads a file with a parser of the caller's, which may leave out what is not needed.
    pub fn file_parsed_by(
        launch: &Launch,
        path: &Path,
        format: Format,
        owner: Owner,
        parse: impl FnOnce(&str) -> Result<Value>,
    ) -> Self {
        let label = launch.user.shorten(path);
        let read =
            launch.read(path).and_then(|bytes| bytes.map(|bytes| fs::utf8(&bytes).map(Arc::<str>::from)).transpose());
        let layer = match read {
            Ok(Some(text)) => Self::of_tree(label, parse(&text), text, format, owner),
            other => Self { error: other.err().map(|error| error.message), ..Self::given(label, Value::Null) },
        };
        Self { owner, format, path: Some(path.into()), ..layer }
    }

    pub fn parsed(label: String, text: Arc<str>, format: Format, owner: Owner) -> Self {
        Self::of_tree(label, format.parse(&text), text, format, owner)
    }

    fn of_tree(label: String, tree: Result<Value>, text: Arc<str>, format: Format, owner: Owner) -> Self {
        match tree {
            Ok(tree) => Self { owner, format, text, ..Self::given(label, tree) },
            Err(error) => Self { owner, text, error: Some(error.message), ..Self::given(label, Value::Null) },
        }
    }

    /// A layer that has no file, such as what the launcher passes in a flag.
    pub fn given(label: String, tree: Value) -> Self {
        // People keep keys in their agents' files, and a server may repeat them on its standard error.
        secret::remember_in_tree("", &tree);
        Self {
            owner: Owner::Launcher,
            label,
            path: None,
            format: Format::FirstLines,
            tree,
            error: None,
            text: "".into(),
            writable: true,
            prefix: Vec::new(),
        }
    }

    pub fn exists(&self) -> bool {
        !self.tree.is_null() || self.error.is_some()
    }

    /// One table of this layer, as a layer of its own.
    pub fn part(&self, key: &[&str]) -> Self {
        Self { prefix: self.full_key(key), ..self.with_tree(lookup(&self.tree, key).cloned().unwrap_or_default()) }
    }

    /// A copy with `tree` replaced. It keeps the path and the text, to locate keys in messages.
    pub fn with_tree(&self, tree: Value) -> Self {
        Self { tree, error: None, ..self.clone() }
    }

    /// The label, with the line on which `key` is written.
    pub(super) fn locate(&self, key: &[String]) -> String {
        match self.format.line_of(&self.text, &self.full_key(key)) {
            Some(line) => format!("{}:{line}", self.label),
            None => self.label.clone(),
        }
    }

    pub(super) fn full_key(&self, key: &[impl AsRef<str>]) -> Vec<String> {
        self.prefix.iter().map(String::as_str).chain(key.iter().map(AsRef::as_ref)).map(str::to_owned).collect()
    }

    pub fn set(&self, key: &[&str], value: impl Into<Value>) -> Fix {
        let key = self.full_key(key);
        let value = value.into();
        let summary = format!("set {} = {}", dotted(&key), toml_value(&value));
        self.fix(summary, vec![Desired::Part(Part::key(self.format, &key), Some(value))])
    }

    /// Removes a key. `None` if the layer does not have it.
    pub fn unset(&self, key: &[&str]) -> Option<Fix> {
        lookup(&self.tree, key)?;
        let key = self.full_key(key);
        Some(self.fix(format!("remove {}", dotted(&key)), vec![Desired::Part(Part::key(self.format, &key), None)]))
    }

    /// Replaces the file's whole text, for a fault that keeps it from being parsed.
    pub fn rewrite(&self, what: String, text: &str) -> Fix {
        self.fix(what, vec![Desired::File { content: text.as_bytes().into(), mode: None }])
    }

    /// Sets `fields` in a table, and removes each of `others` that is not among them.
    pub fn replace(&self, table: &[&str], fields: Vec<(&str, Value)>, others: &[&str]) -> Fix {
        let stale = others.iter().filter(|other| fields.iter().all(|(field, _)| field != *other));
        let removals: Vec<_> = stale.filter_map(|field| self.unset(&[table, &[field]].concat())).collect();
        Fix::all(fields.into_iter().map(|(field, value)| self.set(&[table, &[field]].concat(), value)).chain(removals))
    }

    /// Adds to a list of strings.
    pub fn add(&self, key: &[&str], items: &[&str]) -> Fix {
        let key = self.full_key(key);
        let wants = items.iter().map(|item| Desired::Part(Part::item(self.format, &key, item), Some(true.into())));
        let quoted = text::list(items.iter().map(|item| format!("{item:?}")));
        self.fix(format!("add {quoted} to {}", dotted(&key)), wants.collect())
    }

    fn fix(&self, what: String, wants: Vec<Desired>) -> Fix {
        let summary = format!("{what} in {}", self.label);
        let edits = wants.into_iter().filter_map(|want| Some(Edit::new(self.path.clone()?, want)));
        match self.owner {
            Owner::User if self.writable => Fix::safe(summary, edits),
            Owner::Project if self.writable => Fix::safe(summary, edits).disposable(),
            _ => Fix::advice(summary),
        }
    }
}
