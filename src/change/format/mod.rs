//! Editors for files that other programs and people write too. Each changes only the bytes that it must.

mod document;
mod encoding;
mod exports;
mod git;
mod json;
mod lines;
mod list;
mod outline;
#[cfg(test)]
mod properties;
mod toml;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::document::Parsed;
pub use self::{
    document::Document,
    exports::PATH_PREFIX,
    toml::{render as toml_value, render_key as dotted},
};
use crate::{Result, text};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Toml,
    /// Strict JSON.
    Json,
    /// JSON with comments.
    CommentedJson,
    /// JSON with comments and trailing commas.
    Jsonc,
    /// Keys are `[section, name]` or `[section, subsection, name]`, with section and name in lower case.
    Git,
    /// preflight's own shell snippet. A key is a variable's name.
    Exports,
    /// Any text. A key is a whole line, which is added at the top.
    FirstLines,
    /// The same, added at the bottom.
    LastLines,
}

/// One change to a key. A key's parents are made as needed.
#[derive(Clone, Copy)]
pub enum Operation<'a> {
    Set(&'a Value),
    Remove,
    /// Adds to, or takes from, the list of strings at the key.
    Append(&'a str),
    Withdraw(&'a str),
}

impl Format {
    /// The file's meaning. An error names the line, and never quotes it, since it may hold a key.
    pub fn parse(self, text: &str) -> Result<Value> {
        let text = text::without_bom(text);
        match self {
            Self::Toml => toml::parse(text),
            Self::Json | Self::CommentedJson | Self::Jsonc => json::parse(text, self),
            Self::Git => git::parse(text),
            Self::Exports => exports::parse(text),
            Self::FirstLines | Self::LastLines => Ok(lines::parse(text)),
        }
    }

    /// The same, for asking about a few keys.
    pub fn open(self, text: &str) -> Result<Document> {
        if matches!(self, Self::Json | Self::CommentedJson | Self::Jsonc)
            && let Some(outline) = json::outline(text::without_bom(text), self)?
        {
            return Ok(Document(Parsed::Lazily(outline)));
        }
        Ok(Document(Parsed::Whole(self.parse(text)?)))
    }

    pub fn edit(self, text: &str, key: &[String], operation: Operation) -> Result<String> {
        let body = text::without_bom(text);
        let edited = match self {
            Self::Toml => toml::edit(body, key, operation),
            Self::Json | Self::CommentedJson | Self::Jsonc => json::edit(body, self, key, operation),
            Self::Git => git::edit(body, key, operation),
            Self::Exports => exports::edit(body, &key[0], operation),
            Self::FirstLines | Self::LastLines => Ok(lines::edit(body, &key[0], operation, self == Self::FirstLines)),
        }?;
        Ok(format!("{}{edited}", &text[..text.len() - body.len()]))
    }

    /// The line on which a key is written.
    pub fn line_of(self, text: &str, key: &[String]) -> Option<usize> {
        Some(text::line_at(text::without_bom(text).as_bytes(), self.offset_of(text, key)?))
    }

    /// The same in bytes, after any byte-order mark.
    pub fn offset_of(self, text: &str, key: &[String]) -> Option<usize> {
        let text = text::without_bom(text);
        match self {
            Self::Toml => toml::offset_of(text, key),
            Self::Json | Self::CommentedJson | Self::Jsonc => json::offset_of(text, self, key),
            _ => None,
        }
    }

    /// Whether nothing is left in the file that anyone wrote.
    pub fn is_blank(self, text: &str) -> bool {
        matches!(text.trim(), "" | "{}") || (self == Self::Exports && text == exports::HEADER)
    }
}

pub fn lookup<'a>(tree: &'a Value, key: &[impl AsRef<str>]) -> Option<&'a Value> {
    key.iter().try_fold(tree, |table, name| table.get(name.as_ref()))
}

/// `value` under each of `key`'s names in turn.
pub fn nest(key: &[impl AsRef<str>], value: Value) -> Value {
    key.iter().rev().fold(value, |inner, name| Value::Object([(name.as_ref().to_owned(), inner)].into_iter().collect()))
}

/// Equality in which `3600` is `3600.0`, since codex rewrites one as the other.
pub fn same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        _ => one == other,
    }
}
