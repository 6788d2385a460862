//! An entry of `imports`, and the commit that one from git stands for.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::Repo;
use crate::{Result, host::clone::is_commit_id};

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Import {
    /// A built-in name, or a path from this file.
    Named(String),
    Git(GitImport),
}

/// A profile in a git repository. `preflight lock` pins its commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GitImport {
    /// The repository's URL, or its absolute path.
    pub git: String,
    /// A branch, a tag or a commit's full id. Default: the origin's default branch.
    pub rev: Option<String>,
    /// From the top of the repository. Default: preflight.toml.
    pub path: Option<String>,
}

/// An untagged enum would hide which key of the table is wrong.
impl<'de> Deserialize<'de> for Import {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Import;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a built-in name, a path, or { git = \"URL\", rev = \"main\", path = \"base.toml\" }")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Import, E> {
                Ok(Import::Named(text.into()))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Import, A::Error> {
                GitImport::deserialize(de::value::MapAccessDeserializer::new(table)).map(Import::Git)
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

impl Import {
    pub(super) fn strings_mut(&mut self) -> Vec<&mut String> {
        match self {
            Self::Named(name) => vec![name],
            Self::Git(GitImport { git, rev, path }) => [git].into_iter().chain(rev).chain(path).collect(),
        }
    }
}

impl GitImport {
    pub(super) fn validate(&self) -> Result<()> {
        Repo { url: Some(self.git.clone()), rev: self.rev.clone(), ..Repo::default() }.validate()
    }

    pub(super) fn rev_or_head(&self) -> &str {
        self.rev.as_deref().unwrap_or("HEAD")
    }

    /// `URL@REV`, as messages name it.
    pub(super) fn label(&self) -> String {
        format!("{}@{}", self.git, self.rev_or_head())
    }

    /// The commit, if `rev` is one and so needs no pin.
    pub(super) fn own_commit(&self) -> Option<String> {
        self.rev.as_deref().filter(|rev| is_commit_id(rev)).map(str::to_lowercase)
    }
}

/// The commit from which an import was read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ImportedCommit {
    pub url: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rev: Option<String>,
    pub commit: String,
    /// Where it is imported, as `FILE:LINE`, if nothing pins it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unpinned_at: Option<String>,
}
