//! The bytes of declared files. Large ones are detached from a profile that is stored or sent, and go beside it.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use base64::{Engine, display::Base64Display, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};

use super::Profile;
use crate::text;

/// The most bytes of one file that stay inside a detached profile.
const MAX_INLINE_BYTES: usize = 4 << 10;

/// A file's bytes: a string wherever they are text.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Encoded")]
#[schemars(with = "String")]
pub struct Content {
    pub bytes: Arc<[u8]>,
    sha256: String,
}

impl Content {
    pub fn sha256(&self) -> &str {
        &self.sha256
    }

    fn is_large(&self) -> bool {
        self.bytes.len() > MAX_INLINE_BYTES
    }
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        Self { sha256: text::sha256(&bytes), bytes: bytes.into() }
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string")]
enum Encoded {
    Text(String),
    Binary { base64: String },
}

impl TryFrom<Encoded> for Content {
    type Error = base64::DecodeError;

    fn try_from(written: Encoded) -> Result<Self, Self::Error> {
        match written {
            Encoded::Text(text) => Ok(text.into_bytes().into()),
            Encoded::Binary { base64 } => BASE64_STANDARD.decode(base64).map(Self::from),
        }
    }
}

/// Writes what [`Encoded`] reads, without making a copy.
impl Serialize for Content {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Ok(text) = str::from_utf8(&self.bytes) {
            return serializer.serialize_str(text);
        }
        let mut table = serializer.serialize_map(Some(1))?;
        table.serialize_entry("base64", &format_args!("{}", Base64Display::new(&self.bytes, &BASE64_STANDARD)))?;
        table.end()
    }
}

impl Profile {
    pub fn contents(&self) -> impl Iterator<Item = &Content> {
        let debs = self.packages.deb.values().map(|deb| &deb.content);
        self.files.values().map(|file| &file.content).chain(debs).flatten()
    }

    pub(super) fn contents_mut(&mut self) -> impl Iterator<Item = &mut Content> {
        self.contents_and_sources().filter_map(|(content, _)| content.as_mut())
    }

    /// The `content` and the `source` of all that has them.
    fn contents_and_sources(&mut self) -> impl Iterator<Item = (&mut Option<Content>, &mut Option<PathBuf>)> {
        let debs = self.packages.deb.values_mut().map(|deb| (&mut deb.content, &mut deb.source));
        self.files.values_mut().map(|file| (&mut file.content, &mut file.source)).chain(debs)
    }

    /// Adds its contents to `known`, by SHA-256, and uses the bytes of any that is there already in place of its own.
    pub fn share_contents(&mut self, known: &mut HashMap<String, Content>) {
        for content in self.contents_mut() {
            *content = known.entry(content.sha256.clone()).or_insert_with(|| content.clone()).clone();
        }
    }

    /// The contents that [`Self::detach`] takes out.
    pub fn large_contents(&self) -> impl Iterator<Item = &Content> {
        self.contents().filter(|content| content.is_large())
    }

    /// Leaves only the SHA-256 of each large content, as its file's `source`.
    pub fn detach(&mut self) {
        for (content, source) in self.contents_and_sources() {
            if let Some(content) = content.take_if(|content| content.is_large()) {
                *source = Some(content.sha256.into());
            }
        }
    }

    /// The SHA-256 of each content that is detached.
    pub fn detached_contents(&self) -> impl Iterator<Item = String> {
        let debs = self.packages.deb.values().map(|deb| &deb.source);
        let sources = self.files.values().map(|file| &file.source).chain(debs).flatten();
        sources.map(|sha256| sha256.display().to_string())
    }

    /// Puts back each detached content that `find` has, by its SHA-256. Any other file keeps its `source`.
    pub fn attach(&mut self, mut find: impl FnMut(&str) -> Option<Content>) {
        for (content, source) in self.contents_and_sources() {
            if let Some(found) = source.as_ref().and_then(|sha256| find(sha256.to_str()?)) {
                *content = Some(found);
                *source = None;
            }
        }
    }
}
