//! The APIs, and the paths at which each is served.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// Anthropic's Messages. Its base URL ends before `/v1`.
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
    pub(super) fn at(path: &str) -> Option<Self> {
        match path.trim_end_matches('/').rsplit(['/', ':']).next()? {
            "messages" => Some(Self::Messages),
            "responses" => Some(Self::Responses),
            "completions" => Some(Self::Chat),
            "generateContent" | "streamGenerateContent" => Some(Self::Gemini),
            _ => None,
        }
    }

    /// Returns the paths, from the base URL, of the list of models and of a turn.
    pub fn paths(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::Messages => ("/v1/models", Some("/v1/messages")),
            Self::Responses => ("/models", Some("/responses")),
            Self::Chat => ("/models", Some("/chat/completions")),
            Self::Gemini => ("/v1beta/models", None),
        }
    }
}
