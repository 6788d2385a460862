//! Google's `generateContent` API.

use serde_json::{Value, json};

use super::{
    ModelRequest, ReplySummary, ReportedUsage, ToolDefinition,
    reply::Completion,
    request::{items, text},
    summary::sum,
};

/// Its word for a reply that the output cap has ended.
const AT_CAP: &str = "MAX_TOKENS";

pub fn read(body: &Value, request: &mut ModelRequest) {
    request.streamed = request.head.uri.path().contains(":stream");
    let config = &body["generationConfig"];
    request.reply_schema = config.get("responseJsonSchema").or(config.get("responseSchema")).cloned();
    let functions = items(&body["tools"]).flat_map(|group| items(&group["functionDeclarations"]));
    let tool = |function: &Value| {
        ToolDefinition::parse(function, function.get("parametersJsonSchema").unwrap_or(&function["parameters"]))
    };
    request.tools = functions.map(tool).collect();
    let parts = items(&body["contents"]).flat_map(|content| items(&content["parts"]));
    let results = parts.filter_map(|part| part.pointer("/functionResponse/response"));
    request.results =
        results.map(|result| text(result.get("output").or(result.get("error")).unwrap_or(result))).collect();
}

pub fn observe(event: &Value, reply: &mut ReplySummary) {
    // Under a Google login, each reply is wrapped.
    let response = event.get("response").unwrap_or(event);
    reply.observe_usage(&response["usageMetadata"]);
    reply.observe_stop(&response["promptFeedback"]["blockReason"], AT_CAP);
    for candidate in items(&response["candidates"]) {
        for part in items(&candidate["content"]["parts"]).filter(|part| part["thought"] != true) {
            reply.observe_text(&part["text"]);
            reply.observe_writing(part, &["text"]);
            reply.has_text |= part["inlineData"].is_object();
            reply.has_call |= part["functionCall"].is_object();
        }
        reply.observe_stop(&candidate["finishReason"], AT_CAP);
    }
}

/// It counts reasoning beside the rest of the output.
pub fn usage(counts: &Value) -> ReportedUsage {
    ReportedUsage {
        input: sum(counts, &["/promptTokenCount", "/toolUsePromptTokenCount"]),
        cached: sum(counts, &["/cachedContentTokenCount"]),
        cache_write: 0,
        output: sum(counts, &["/candidatesTokenCount", "/thoughtsTokenCount"]),
    }
}

pub fn body(completion: &Completion) -> Value {
    let parts = completion.parts.iter().map(|part| match &part.tool {
        None => json!({"text": part.text}),
        Some(tool) => json!({"functionCall": {"name": tool.name, "args": part.arguments()}}),
    });
    let (input, output) = (completion.input_tokens, completion.output_tokens);
    json!({
        "responseId": completion.id, "modelVersion": completion.model,
        "candidates": [{
            "index": 0, "content": {"role": "model", "parts": parts.collect::<Value>()},
            "finishReason": completion.stop_reason(AT_CAP, "STOP", "STOP"),
        }],
        "usageMetadata": {"promptTokenCount": input, "candidatesTokenCount": output, "totalTokenCount": input + output},
    })
}
