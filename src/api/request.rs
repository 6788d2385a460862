//! What a client asked, whichever API it used.

use hyper::http::request::Parts;
use serde_json::Value;

use super::Api;

#[derive(Debug, Clone)]
pub struct ModelRequest {
    pub api: Api,
    pub head: Parts,
    pub model: String,
    pub streamed: bool,
    /// `max_tokens`, or its like.
    pub output_cap: Option<u64>,
    /// Those that a search has found are included.
    pub tools: Vec<ToolDefinition>,
    /// The results of the conversation's tool calls, the oldest first.
    pub results: Vec<String>,
    /// The JSON Schema that the reply's text must follow.
    pub reply_schema: Option<Value>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ToolDefinition {
    pub kind: ToolKind,
    pub namespace: Option<String>,
    pub name: String,
    pub description: String,
    /// The JSON Schema of its arguments.
    pub schema: Value,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ToolKind {
    /// Takes a JSON object.
    #[default]
    Function,
    /// Takes free text.
    Custom,
    /// Finds tools that were left out of the request.
    Search,
}

impl ToolDefinition {
    /// Reads an object with a `name` and a `description`.
    pub(super) fn parse(declaration: &Value, schema: &Value) -> Self {
        let name = string(&declaration["name"]);
        let description = string(&declaration["description"]);
        Self { name, description, schema: schema.clone(), ..Self::default() }
    }

    /// Returns its name, led by its namespace.
    pub fn full_name(&self) -> String {
        match self.namespace.as_deref() {
            None | Some("functions") => self.name.clone(),
            Some(namespace) => format!("{}__{}", namespace.trim_end_matches('_'), self.name),
        }
    }
}

pub(super) fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

pub(super) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Returns the text of a content field, which every API allows to be a string or a list of parts.
pub(super) fn text(content: &Value) -> String {
    match content {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(text).collect::<Vec<_>>().join("\n"),
        part => part["text"].as_str().map_or_else(|| part.to_string(), str::to_owned),
    }
}
