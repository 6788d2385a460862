//! The piece of a shared file that preflight owns: one key, or one item of a list.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::format::{self, Document, Format, KeyEdit};
use crate::Result;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Part {
    pub format: Format,
    pub key: Vec<String>,
    /// An item of the list at `key`. Its value is `true` while it is in the list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<String>,
}

/// One part's change, as the journal keeps it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PartRecord {
    #[serde(flatten)]
    pub part: Part,
    pub before: Option<Value>,
    pub after: Option<Value>,
    /// How many of the key's names existed before.
    pub depth: usize,
    /// The value was a secret, and has been left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub before_withheld: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub after_withheld: bool,
}

impl Part {
    /// The names that agents give to their table of MCP servers.
    pub const SERVER_TABLES: [&str; 3] = ["mcp_servers", "mcpServers", "mcp"];
    /// The keys of a server's table that say how to reach it.
    pub const TRANSPORTS: [&str; 3] = ["command", "url", "httpUrl"];

    pub fn key(format: Format, key: &[impl AsRef<str>]) -> Self {
        Self { format, key: key.iter().map(|name| name.as_ref().to_owned()).collect(), item: None }
    }

    pub fn item(format: Format, key: &[impl AsRef<str>], item: &str) -> Self {
        Self { item: Some(item.into()), ..Self::key(format, key) }
    }

    /// Its value in a parsed file.
    pub fn get<'a>(&self, file: &'a Document) -> Option<&'a Value> {
        let value = file.get(&self.key)?;
        match &self.item {
            Some(item) => value.as_array()?.iter().any(|held| held == item).then_some(&Value::Bool(true)),
            None if self.format == Format::Git => value.as_array()?.last(),
            None => Some(value),
        }
    }

    pub fn holds(&self, file: &Document, wanted: Option<&Value>) -> bool {
        match (self.get(file), wanted) {
            (Some(value), Some(wanted)) => format::same(value, wanted),
            (value, wanted) => value == wanted,
        }
    }

    /// Whether it is an MCP server's command or URL. A table that is left without one can stop an agent from loading.
    pub fn is_vital(&self) -> bool {
        matches!(&self.key[..], [.., table, _, field]
            if Self::SERVER_TABLES.contains(&table.as_str()) && Self::TRANSPORTS.contains(&field.as_str()))
    }

    /// Whether it is vital, and somebody else's keys rest on it.
    pub fn is_needed_in(&self, file: &Document) -> bool {
        let Some(fields) = file.names(&self.key[..self.key.len() - 1]) else { return false };
        self.is_vital() && fields.len() > 1 && !(fields.contains(&"command") && fields.contains(&"url"))
    }

    /// How many of its key's names exist in a parsed file.
    pub fn depth_in(&self, file: &Document) -> usize {
        (1..=self.key.len()).take_while(|&depth| file.contains(&self.key[..depth])).count()
    }

    /// Gives it a value that it does not have.
    pub fn set(&self, text: &str, value: &Value) -> Result<String> {
        self.format.edit(text, &self.key, self.item.as_deref().map_or(KeyEdit::Set(value), KeyEdit::AppendItem))
    }

    /// Removes it, and then the parents that this leaves empty, except the first `keep`. An empty table is not always
    /// harmless: one under `mcp_servers` stops an agent from loading.
    pub fn remove(&self, text: &str, keep: usize) -> Result<String> {
        let mut text =
            self.format.edit(text, &self.key, self.item.as_deref().map_or(KeyEdit::Remove, KeyEdit::RemoveItem))?;
        for depth in (keep + 1..=self.key.len() - usize::from(self.item.is_none())).rev() {
            let file = self.format.open(&text)?;
            let key = &self.key[..depth];
            if !file.contains(key) {
                continue;
            }
            let is_empty_list = || file.get(key).and_then(Value::as_array).is_some_and(Vec::is_empty);
            if !file.names(key).map_or_else(is_empty_list, |names| names.is_empty()) {
                break;
            }
            text = self.format.edit(&text, key, KeyEdit::Remove)?;
        }
        Ok(text)
    }

    /// [`Self::set`] for a value, and [`Self::remove`] for none.
    pub fn assign(&self, text: &str, value: Option<&Value>, keep: usize) -> Result<String> {
        value.map_or_else(|| self.remove(text, keep), |value| self.set(text, value))
    }

    /// The part with a value, as a line of a diff.
    pub fn with(&self, value: &Value) -> String {
        match self.format {
            Format::FirstLines | Format::LastLines => self.key.concat(),
            Format::Exports if value.is_boolean() => format!("{self}, read from its own file"),
            _ if self.item.is_some() => self.to_string(),
            _ => format!("{self} = {}", format::toml_value(value)),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.format, &self.item) {
            (Format::FirstLines | Format::LastLines, _) => f.write_str("preflight's line"),
            (Format::Exports, _) => write!(f, "export {}", self.key.concat()),
            (_, Some(item)) => write!(f, "{item:?} in {}", format::dotted(&self.key)),
            (_, None) => f.write_str(&format::dotted(&self.key)),
        }
    }
}
