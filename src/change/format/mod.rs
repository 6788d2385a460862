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
mod tree;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    document::Document,
    exports::{PATH_PREFIX, TOOLS_LINK},
    lines::{LinePlace, insert_line},
    toml::{render as toml_value, render_key as dotted},
    tree::{KeyEdit, lookup, nest, same},
};
use self::{document::Parsed, json::Syntax};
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

impl Format {
    /// The file's values. An error names the line, and never quotes it, since it may hold a key.
    pub fn parse(self, text: &str) -> Result<Value> {
        let text = text::without_bom(text);
        match self {
            Self::Toml => toml::parse(text),
            Self::Json | Self::CommentedJson | Self::Jsonc => json::parse(text, self.json_syntax()),
            Self::Git => git::parse(text),
            Self::Exports => exports::parse(text),
            Self::FirstLines | Self::LastLines => Ok(lines::parse(text)),
        }
    }

    /// Parses only as much as it takes to answer questions about a few keys.
    pub fn open(self, text: &str) -> Result<Document> {
        if matches!(self, Self::Json | Self::CommentedJson | Self::Jsonc)
            && let Some(outline) = json::outline(text::without_bom(text), self.json_syntax())?
        {
            return Ok(Document(Parsed::Lazily(outline)));
        }
        Ok(Document(Parsed::Whole(self.parse(text)?)))
    }

    pub fn edit(self, text: &str, key: &[String], operation: KeyEdit) -> Result<String> {
        let body = text::without_bom(text);
        let edited = match self {
            Self::Toml => toml::edit(body, key, operation),
            Self::Json | Self::CommentedJson | Self::Jsonc => json::edit(body, self.json_syntax(), key, operation),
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

    /// The byte at which a key is written, counted after any byte-order mark.
    pub fn offset_of(self, text: &str, key: &[String]) -> Option<usize> {
        let text = text::without_bom(text);
        match self {
            Self::Toml => toml::offset_of(text, key),
            Self::Json | Self::CommentedJson | Self::Jsonc => json::offset_of(text, self.json_syntax(), key),
            _ => None,
        }
    }

    fn json_syntax(self) -> Syntax {
        match self {
            Self::Jsonc => Syntax::CommentsAndTrailingCommas,
            Self::CommentedJson => Syntax::Comments,
            _ => Syntax::Strict,
        }
    }

    /// Whether nothing is left in the file that anyone wrote.
    pub fn is_blank(self, text: &str) -> bool {
        matches!(text.trim(), "" | "{}") || (self == Self::Exports && text == exports::HEADER)
    }
}
