//! A server's tool, and what an agent makes of it.

use serde::Deserialize;
use serde_json::Value;

/// An entry of a server's `tools/list`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tool {
    pub name: String,
    pub input_schema: Value,
    pub annotations: Value,
}

/// What an agent does with a tool. Each reason completes a sentence that starts with the tool's name.
pub enum ToolStatus {
    /// The configuration leaves it out.
    Hidden,
    /// The agent offers it to the model.
    Sent {
        /// Why some providers reject the tool as it is sent.
        warning: Option<String>,
        /// A person would have to approve each call, and a headless run has nobody to ask.
        needs_approval: bool,
    },
    /// The agent silently leaves it out.
    Dropped(String),
    /// The agent takes the whole list for malformed, and goes without any of the server's tools.
    RejectsAll(String),
}

impl Tool {
    /// MCP demands a schema of type `object`.
    pub(super) fn untyped(&self) -> Option<String> {
        (self.input_schema["type"] != "object").then(|| "has no input schema of type \"object\"".into())
    }

    /// The APIs of Anthropic and OpenAI reject these at the top of a schema.
    pub(super) fn combined(&self) -> Option<String> {
        let word = ["oneOf", "anyOf", "allOf"].into_iter().find(|word| self.input_schema.get(word).is_some())?;
        Some(format!("has {word} at the top of its schema"))
    }

    /// Anthropic's API limits the names of properties.
    pub(super) fn odd_property(&self) -> Option<String> {
        let is_plain = |name: &str| {
            (1..=64).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
        };
        self.input_schema["properties"].as_object()?.keys().find(|name| !is_plain(name))?;
        Some("has a property whose name is not 1 to 64 letters, digits, dots, dashes or underscores".into())
    }
}

pub(super) fn too_long(full_name: &str, limit: usize) -> Option<String> {
    (full_name.len() > limit).then(|| format!("has a full name of {} characters, over {limit}", full_name.len()))
}

/// Puts an underscore for each character that providers reject in a name.
pub(super) fn plain_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}
