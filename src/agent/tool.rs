//! A server's tool, and what an agent makes of it.

use serde_json::Value;

/// An entry of a server's `tools/list`.
pub struct Tool {
    pub name: String,
    /// All of it, as it was sent.
    pub(super) entry: Value,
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
    /// `None` if the entry has no name.
    pub fn new(entry: Value) -> Option<Self> {
        Some(Self { name: entry["name"].as_str()?.into(), entry })
    }

    pub(super) fn input_schema(&self) -> &Value {
        &self.entry["inputSchema"]
    }

    pub(super) fn odd_description(&self) -> Option<String> {
        let description = &self.entry["description"];
        (!description.is_string() && !description.is_null()).then(|| "has a description that is not text".into())
    }

    /// What version 1 of the TypeScript SDK refuses, leaving the output's schema aside.
    pub(super) fn off_schema(&self) -> Option<String> {
        let optional = "title description icons _meta annotations annotations.title annotations.readOnlyHint \
                        annotations.destructiveHint annotations.idempotentHint annotations.openWorldHint";
        let null = optional.split_whitespace().find(|key| has_null(&self.entry, key));
        let null = null.map(|key| format!("has null for {key}"));
        null.or_else(|| self.odd_description()).or_else(|| self.untyped()).or_else(|| self.odd_schema("inputSchema"))
    }

    /// What that SDK refuses in the output's schema.
    pub(super) fn odd_output(&self) -> Option<String> {
        if self.entry.get("outputSchema")?["type"] != "object" {
            return Some("has an output schema whose type is not \"object\"".into());
        }
        self.odd_schema("outputSchema")
    }

    fn odd_schema(&self, field: &str) -> Option<String> {
        let schema = &self.entry[field];
        if let Some(key) = ["properties", "required"].into_iter().find(|key| has_null(schema, key)) {
            return Some(format!("has null for {field}.{key}"));
        }
        schema["properties"].as_object()?.values().find(|property| !property.is_object())?;
        Some(format!("has a property in {field} whose schema is not an object, such as `true`"))
    }

    /// MCP demands a schema of type `object`.
    pub(super) fn untyped(&self) -> Option<String> {
        (self.input_schema()["type"] != "object").then(|| "has no input schema of type \"object\"".into())
    }

    /// The APIs of Anthropic and OpenAI reject these at the top of a schema.
    pub(super) fn combined(&self) -> Option<String> {
        let word = ["oneOf", "anyOf", "allOf"].into_iter().find(|word| self.input_schema().get(word).is_some())?;
        Some(format!("has {word} at the top of its schema"))
    }

    /// Anthropic's API limits the names of properties.
    pub(super) fn odd_property(&self) -> Option<String> {
        let is_plain = |name: &str| {
            (1..=64).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
        };
        self.input_schema()["properties"].as_object()?.keys().find(|name| !is_plain(name))?;
        Some("has a property whose name is not 1 to 64 letters, digits, dots, dashes or underscores".into())
    }
}

fn has_null(table: &Value, dotted_key: &str) -> bool {
    dotted_key.split('.').try_fold(table, |value, name| value.get(name)).is_some_and(Value::is_null)
}

pub(super) fn too_long(full_name: &str, limit: usize) -> Option<String> {
    (full_name.len() > limit).then(|| format!("has a full name of {} characters, over {limit}", full_name.len()))
}

/// Puts an underscore for each character that providers reject in a name.
pub(super) fn plain_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}
