//! A file that has been read, to be asked about single keys.

use serde_json::Value;

use super::{lookup, outline::Outline};

pub struct Document(pub(super) Parsed);

pub(super) enum Parsed {
    Whole(Value),
    /// JSON, whose files can be large: an agent may keep each project's history among its settings.
    Lazily(Outline),
}

impl Document {
    pub fn get(&self, key: &[impl AsRef<str>]) -> Option<&Value> {
        match &self.0 {
            Parsed::Whole(tree) => lookup(tree, key),
            Parsed::Lazily(outline) => outline.value(outline.find(key)?),
        }
    }

    pub fn contains(&self, key: &[impl AsRef<str>]) -> bool {
        match &self.0 {
            Parsed::Whole(tree) => lookup(tree, key).is_some(),
            Parsed::Lazily(outline) => outline.find(key).is_some(),
        }
    }

    /// The names in the table at `key`, in no order. `None` if there is no table.
    pub fn names(&self, key: &[impl AsRef<str>]) -> Option<Vec<&str>> {
        match &self.0 {
            Parsed::Whole(tree) => Some(lookup(tree, key)?.as_object()?.keys().map(String::as_str).collect()),
            Parsed::Lazily(outline) => {
                let table = outline.find(key).filter(|item| outline.is_object(item))?;
                Some(outline.names(table).collect())
            }
        }
    }
}
