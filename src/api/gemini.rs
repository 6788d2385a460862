//! Google's `generateContent` API.

use serde_json::{Value, json};

use super::{
    ModelRequest, ToolDefinition,
    reply::Completion,
    request::{items, text},
};

pub fn read(body: &Value, request: &mut ModelRequest) {
    let last = request.head.uri.path().rsplit('/').next().unwrap_or_default();
    let (model, method) = last.split_once(':').unwrap_or_default();
    request.model = model.into();
    request.streamed = method.starts_with("stream");
    let config = &body["generationConfig"];
    request.output_cap = config["maxOutputTokens"].as_u64();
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
            "finishReason": completion.stop_reason("MAX_TOKENS", "STOP", "STOP"),
        }],
        "usageMetadata": {"promptTokenCount": input, "candidatesTokenCount": output, "totalTokenCount": input + output},
    })
}
