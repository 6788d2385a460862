//! The four HTTP APIs through which agents call a model, and a server that speaks them, streamed or not.
//!
//! This module uses nothing else of the crate, so that the tests can include its source.

mod chat;
mod gemini;
mod messages;
mod reply;
mod request;
mod responses;
pub mod server;

use hyper::http::request::Parts;
use reply::Completion;
pub use reply::{BYTES_PER_TOKEN, ModelCall, ModelReply};
pub use request::{ModelRequest, ToolDefinition, ToolKind};
use serde::Serialize;
use serde_json::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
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
    fn at(path: &str) -> Option<Self> {
        match path.trim_end_matches('/').rsplit(['/', ':']).next()? {
            "messages" => Some(Self::Messages),
            "responses" => Some(Self::Responses),
            "completions" => Some(Self::Chat),
            "generateContent" | "streamGenerateContent" => Some(Self::Gemini),
            _ => None,
        }
    }

    fn parse(self, head: Parts, body: &Value) -> ModelRequest {
        let mut request = ModelRequest {
            api: self,
            head,
            model: request::string(&body["model"]),
            streamed: body["stream"] == true,
            output_cap: None,
            tools: Vec::new(),
            results: Vec::new(),
            reply_schema: None,
        };
        self.format().read(body, &mut request);
        request
    }

    fn format(self) -> &'static dyn WireFormat {
        match self {
            Self::Messages => &messages::Messages,
            Self::Responses => &responses::Responses,
            Self::Chat => &chat::Chat,
            Self::Gemini => &gemini::GenerateContent,
        }
    }
}

trait WireFormat {
    /// Fills in the fields of `request` that the APIs spell differently.
    fn read(&self, body: &Value, request: &mut ModelRequest);
    /// Returns the body of a response that is not streamed.
    fn body(&self, completion: &Completion) -> Value;
    /// Returns the server-sent events of one that is.
    fn events(&self, completion: &Completion) -> Vec<Value>;
}
