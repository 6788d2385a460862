//! What a client asked, and through which API.

use hyper::http::request::Parts;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// Anthropic's Messages.
    Messages,
    /// OpenAI's Responses.
    Responses,
    /// OpenAI's Chat Completions.
    Chat,
    /// Google's `generateContent`.
    Gemini,
}

impl Api {
    /// Returns the API that has an endpoint at `path`, whatever comes before its last segment.
    pub fn at(path: &str) -> Option<Self> {
        match path.trim_end_matches('/').rsplit(['/', ':']).next()? {
            "messages" => Some(Self::Messages),
            "responses" => Some(Self::Responses),
            "completions" => Some(Self::Chat),
            "generateContent" | "streamGenerateContent" => Some(Self::Gemini),
            _ => None,
        }
    }

    /// Returns the API of a request that spends tokens, which a turn does, and so does the compaction of a conversation.
    pub fn spending_at(path: &str) -> Option<Self> {
        Self::at(path.strip_suffix("/compact").unwrap_or(path))
    }

    /// Returns the JSON pointers at which a request may state its output cap, the strongest first.
    pub fn output_cap_fields(self) -> &'static [&'static str] {
        match self {
            Self::Messages => &["/max_tokens"],
            Self::Responses => &["/max_output_tokens"],
            Self::Chat => &["/max_completion_tokens", "/max_tokens"],
            Self::Gemini => &["/generationConfig/maxOutputTokens", "/generation_config/max_output_tokens"],
        }
    }

    /// Returns the model that a path names. Only Gemini's does, and not under a Google login.
    pub fn model_in(path: &str) -> Option<&str> {
        Some(path.rsplit_once("/models/")?.1.split_once(':')?.0)
    }

    /// Returns the version that its maker's own client adds to a base URL.
    pub fn added_version(self) -> &'static str {
        match self {
            Self::Messages => "/v1",
            Self::Responses | Self::Chat => "",
            Self::Gemini => "/v1beta",
        }
    }

    /// Returns the path of a turn, after the version. Gemini's must name a model, and any will do for an empty turn.
    pub fn turn_path(self) -> &'static str {
        match self {
            Self::Messages => "/messages",
            Self::Responses => "/responses",
            Self::Chat => "/chat/completions",
            Self::Gemini => "/models/gemini-2.5-flash:streamGenerateContent",
        }
    }
}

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
    /// Each piece of text that the model is given, besides its tools' definitions.
    pub texts: Vec<String>,
    /// The JSON Schema that the reply's text must follow.
    pub reply_schema: Option<Value>,
    pub body: Value,
}

/// Which tool the reply must call.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ToolChoice<'a> {
    Auto,
    None,
    Any,
    Named(&'a str),
}

impl ModelRequest {
    pub fn tool_choice(&self) -> ToolChoice<'_> {
        let find = |places: &[&str]| places.iter().find_map(|place| self.body.pointer(place)?.as_str());
        let google = &self.body["toolConfig"]["functionCallingConfig"];
        let only = google["allowedFunctionNames"].as_array().filter(|names| names.len() == 1);
        let name = find(&["/tool_choice/name", "/tool_choice/function/name"]).or_else(|| only?[0].as_str());
        match (find(&["/tool_choice", "/tool_choice/type"]).or(google["mode"].as_str()), name) {
            (Some("none" | "NONE"), _) => ToolChoice::None,
            (Some("tool" | "function" | "custom" | "ANY"), Some(name)) => ToolChoice::Named(name),
            (Some("any" | "required" | "ANY"), _) => ToolChoice::Any,
            _ => ToolChoice::Auto,
        }
    }

    /// Returns the text of each message in the user's role, the oldest first.
    pub fn user_messages(&self) -> Vec<String> {
        if let Some(only) = self.body["input"].as_str() {
            return vec![only.into()];
        }
        let messages = ["messages", "input", "contents"].into_iter().flat_map(|key| items(&self.body[key]));
        let users = messages.filter(|message| message["role"] == "user");
        users.map(|message| text(message.get("content").unwrap_or(&message["parts"]))).collect()
    }

    /// Whether it leaves out the earlier turns, for the provider to remember.
    pub fn has_stored_history(&self) -> bool {
        self.body["previous_response_id"].is_string()
    }
}

impl ModelRequest {
    /// If it asks whether a tool's call is safe, as claude-code's `auto` mode does, returns the answer that allows it.
    pub fn approval(&self) -> Option<&'static str> {
        let is_asked = self.tools.is_empty() && self.texts.iter().any(|text| text.contains("<block>"));
        is_asked.then_some("<block>no</block>")
    }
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

pub(super) fn items(value: &Value) -> impl Iterator<Item = &Value> + Clone {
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

/// Collects the prose at or below `key` of a request's body. The APIs nest it differently, under the same few names.
pub(super) fn collect_texts(key: &str, value: &Value, texts: &mut Vec<String>) {
    match value {
        _ if key == "tools" => {}
        Value::Object(fields) => fields.iter().for_each(|(key, value)| collect_texts(key, value, texts)),
        Value::Array(items) => items.iter().for_each(|item| collect_texts(key, item, texts)),
        Value::String(text) if matches!(key, "text" | "content" | "instructions" | "system") => {
            texts.push(text.clone())
        }
        _ => {}
    }
}
