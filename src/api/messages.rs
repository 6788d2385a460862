//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::{
    ModelRequest, ReplySummary, ReportedUsage, ToolDefinition,
    reply::{Completion, ContentPart},
    request::{items, text},
    summary::sum,
};

/// Its word for a reply that the output cap has ended.
const AT_CAP: &str = "max_tokens";

pub fn read(body: &Value, request: &mut ModelRequest) {
    request.tools = items(&body["tools"]).map(|tool| ToolDefinition::parse(tool, &tool["input_schema"])).collect();
    let blocks = items(&body["messages"]).flat_map(|message| items(&message["content"]));
    let mut results: Vec<_> = blocks.clone().filter(|block| block["type"] == "tool_result").collect();
    // claude-code lists the results of one turn as they come in.
    results.sort_by_cached_key(|result| blocks.clone().position(|call| call["id"] == result["tool_use_id"]));
    request.results = results.into_iter().map(|block| text(&block["content"])).collect();
    request.reply_schema = body.pointer("/output_config/format/schema").cloned();
}

pub fn observe(event: &Value, reply: &mut ReplySummary) {
    let message = if event["type"] == "message_start" { &event["message"] } else { event };
    reply.observe_usage(&message["usage"]);
    reply.observe_stop(&message["stop_reason"], AT_CAP);
    reply.observe_stop(&event["delta"]["stop_reason"], AT_CAP);
    for block in items(&message["content"]).chain([&event["content_block"], &event["delta"]]) {
        reply.observe_text(&block["text"]);
        reply.observe_writing(block, &["text", "thinking", "partial_json"]);
        reply.has_call |= block["type"].as_str().is_some_and(|kind| kind.ends_with("tool_use"));
    }
    reply.is_done |= event["type"] == "message_stop" || event["type"] == "message";
}

/// It counts cached input beside the rest, and what it spends on compacting a conversation apart from all that.
pub fn usage(counts: &Value) -> ReportedUsage {
    let compactions = items(&counts["iterations"]).filter(|iteration| iteration["type"] == "compaction");
    let total = |fields: &[&str]| {
        compactions.clone().chain([counts]).map(|part| sum(part, fields)).fold(0, u64::saturating_add)
    };
    ReportedUsage {
        input: total(&["/input_tokens", "/cache_creation_input_tokens", "/cache_read_input_tokens"]),
        cached: total(&["/cache_read_input_tokens"]),
        cache_write: total(&["/cache_creation_input_tokens"]),
        output: total(&["/output_tokens"]),
    }
}

pub fn body(completion: &Completion) -> Value {
    json!({
        "id": format!("msg_{}", completion.id), "type": "message", "role": "assistant", "model": completion.model,
        "content": completion.parts.iter().map(|part| block(part, &part.text, part.arguments())).collect::<Value>(),
        "stop_reason": completion.stop_reason(AT_CAP, "tool_use", "end_turn"), "stop_sequence": null,
        "usage": {"input_tokens": completion.input_tokens, "output_tokens": completion.output_tokens},
    })
}

pub fn events(completion: &Completion) -> Vec<Value> {
    let mut opening = body(completion);
    let stop_reason = opening["stop_reason"].take();
    let usage = opening["usage"].clone();
    opening["content"] = json!([]);
    opening["usage"]["output_tokens"] = json!(1);
    let mut events = vec![json!({"type": "message_start", "message": opening})];
    for (index, part) in completion.parts.iter().enumerate() {
        let delta = match part.tool {
            None => json!({"type": "text_delta", "text": part.text}),
            Some(_) => json!({"type": "input_json_delta", "partial_json": part.text}),
        };
        events.extend([
            json!({"type": "content_block_start", "index": index, "content_block": block(part, "", json!({}))}),
            json!({"type": "content_block_delta", "index": index, "delta": delta}),
            json!({"type": "content_block_stop", "index": index}),
        ]);
    }
    let delta = json!({"stop_reason": stop_reason, "stop_sequence": null});
    events.extend([json!({"type": "message_delta", "delta": delta, "usage": usage}), json!({"type": "message_stop"})]);
    events
}

fn block(part: &ContentPart, text: &str, input: Value) -> Value {
    match &part.tool {
        None => json!({"type": "text", "text": text}),
        Some(tool) => {
            json!({"type": "tool_use", "id": format!("toolu_{}", part.id), "name": tool.name, "input": input})
        }
    }
}
