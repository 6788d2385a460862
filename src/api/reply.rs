//! A model's reply, and what is left of it under the request's output cap.

use serde_json::Value;

use super::{ModelRequest, ToolDefinition, ToolKind};

/// Tokens are counted by this ratio.
pub const BYTES_PER_TOKEN: usize = 4;

#[derive(Debug, Clone)]
pub enum ModelReply {
    Text(String),
    Calls(Vec<ModelCall>),
}

#[derive(Debug, Clone)]
pub struct ModelCall {
    pub tool: ToolDefinition,
    /// A string for a [custom](ToolKind::Custom) tool, and otherwise an object.
    pub input: Value,
}

impl ModelCall {
    /// Returns its input as the model would write it.
    fn input_text(&self) -> String {
        match (&self.input, self.tool.kind) {
            (Value::String(text), ToolKind::Custom) => text.clone(),
            (input, _) => input.to_string(),
        }
    }

    pub fn tokens(&self) -> u64 {
        tokens(self.input_text().len())
    }
}

fn tokens(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}

/// A reply as it is sent.
pub(super) struct Completion {
    pub id: String,
    pub model: String,
    pub parts: Vec<ContentPart>,
    /// Whether the output cap ended it.
    pub cut_off: bool,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

pub(super) struct ContentPart {
    pub id: String,
    /// `None` for plain text.
    pub tool: Option<ToolDefinition>,
    pub text: String,
}

impl Completion {
    pub fn new(request: &ModelRequest, request_bytes: usize, reply: ModelReply) -> Self {
        let wanted = match reply {
            ModelReply::Text(text) => vec![(None, text)],
            ModelReply::Calls(calls) => calls.iter().map(|call| (Some(call.tool.clone()), call.input_text())).collect(),
        };
        let id = format!("{:016x}", fastrand::u64(..));
        let mut room = request.output_cap.map_or(usize::MAX, |cap| (cap as usize).saturating_mul(BYTES_PER_TOKEN));
        let mut parts = Vec::new();
        let mut cut_off = false;
        for (tool, mut text) in wanted {
            cut_off = text.len() > room;
            text.truncate(text.floor_char_boundary(room));
            room -= text.len();
            parts.push(ContentPart { id: format!("{id}{}", parts.len()), tool, text });
            if cut_off {
                break;
            }
        }
        let output_tokens = tokens(parts.iter().map(|part| part.text.len()).sum());
        Self { id, model: request.model.clone(), parts, cut_off, input_tokens: tokens(request_bytes), output_tokens }
    }

    /// Chooses among an API's three words for why a reply ended.
    pub fn stop_reason(&self, cut_off: &'static str, calls: &'static str, done: &'static str) -> &'static str {
        match (self.cut_off, self.parts.iter().any(|part| part.tool.is_some())) {
            (true, _) => cut_off,
            (_, true) => calls,
            _ => done,
        }
    }
}

impl ContentPart {
    /// Returns a call's arguments, which are lost if they were cut off.
    pub fn arguments(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| serde_json::json!({}))
    }
}
