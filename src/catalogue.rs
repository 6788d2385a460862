//! The faults' pages in `checks/`: the one description of each, for `explain`, the docs and `diagnose`.

use std::collections::BTreeMap;

use derive_more::Display;
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Error, Result, text};

/// The name of a page in `checks/`. `build.rs` makes a constant for each, such as [`CheckId::MCP_TOOL_TIMEOUT`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Display)]
pub struct CheckId(&'static str);

include!(concat!(env!("OUT_DIR"), "/checks.rs"));

impl CheckId {
    /// An id that has no page: a label in a report, or what another version of preflight stored or answered.
    pub const fn unlisted(id: &'static str) -> Self {
        Self(id)
    }

    pub fn as_str(self) -> &'static str {
        self.0
    }

    /// Whether `name` is this id, or its area, such as `git`.
    pub fn is_in(self, name: &str) -> bool {
        self.0 == name || self.area() == name
    }

    /// The part before the dot, or the whole id if it has none.
    pub fn area(self) -> &'static str {
        self.0.split_once('.').map_or(self.0, |(area, _)| area)
    }

    pub fn page(self) -> Option<Page> {
        Page::find(self.0)
    }
}

impl<'de> Deserialize<'de> for CheckId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let id = String::deserialize(deserializer)?;
        Ok(Page::find(&id).map_or_else(|| Self::unlisted(id.leak()), |page| page.id))
    }
}

/// Who may make a fix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Grade {
    /// `apply` makes it.
    Safe,
    /// It loosens a guard, or would be unwelcome on somebody's own machine: `apply` makes it on a disposable host.
    Disposable,
    /// A person must act.
    Advice,
}

#[derive(Debug, Clone, Copy)]
pub struct Page {
    pub id: CheckId,
    source: &'static str,
}

/// What every page's front matter says. `diagnose` reads its trace signatures from the same place.
#[derive(Debug, Deserialize)]
pub struct Summary {
    pub title: String,
    /// The grade of the usual fix.
    pub grade: Grade,
    /// The agents that it applies to; empty if the fault is the machine's.
    #[serde(default)]
    pub agents: Vec<String>,
    /// What `[checks."ID"]` may set, with the defaults.
    #[serde(default)]
    pub settings: BTreeMap<String, Value>,
}

impl Page {
    pub fn all() -> impl Iterator<Item = Self> {
        PAGES.iter().copied()
    }

    pub fn find(id: &str) -> Option<Self> {
        Self::all().find(|page| page.id.0 == id)
    }

    pub fn summary(self) -> Summary {
        self.front_matter()
    }

    /// The TOML between the `+++` lines.
    pub fn front_matter<T: DeserializeOwned>(self) -> T {
        toml_edit::de::from_str(self.parts().0).unwrap_or_else(|error| panic!("checks/{}.md: {error}", self.id))
    }

    /// Symptom, cause, fix and source, in Markdown.
    pub fn body(self) -> &'static str {
        self.parts().1.trim()
    }

    fn parts(self) -> (&'static str, &'static str) {
        let parts = self.source.strip_prefix("+++\n").and_then(|rest| rest.split_once("\n+++\n"));
        parts.unwrap_or_else(|| panic!("checks/{}.md has no front matter", self.id))
    }
}

/// Accepts an id or an area.
pub fn known(name: &str) -> Result<()> {
    if Page::all().any(|page| page.id.is_in(name)) {
        return Ok(());
    }
    let guess = text::nearest(name, Page::all().map(|page| page.id.0)).map(|near| format!("did you mean `{near}`? "));
    Err(Error::new(format!("there is no check named `{name}`"))
        .hint(format!("{}`preflight explain` lists them", guess.unwrap_or_default())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_page_has_its_parts() {
        for page in Page::all() {
            assert!(!page.summary().title.is_empty(), "{}", page.id);
            for heading in ["## Symptom", "## Cause", "## Fix"] {
                assert!(page.body().contains(heading), "{} lacks {heading}", page.id);
            }
        }
    }

    #[test]
    fn an_id_from_another_version_is_read_and_written_back() {
        let stored = r#"["git.lock","git.future"]"#;
        let ids: Vec<CheckId> = serde_json::from_str(stored).unwrap();
        assert_eq!(ids, [CheckId::GIT_LOCK, CheckId::unlisted("git.future")]);
        assert_eq!(serde_json::to_string(&ids).unwrap(), stored);
    }
}
