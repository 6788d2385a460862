//! OpenAI's Chat Completions API.

use serde_json::{Value, json};

use super::{
    ModelRequest, ReplySummary, ReportedUsage, ToolDefinition,
    reply::Completion,
    request::{items, text},
    summary::sum,
};

/// Its word for a reply that the output cap has ended.
const AT_CAP: &str = "length";

pub fn read(body: &Value, request: &mut ModelRequest) {
    let functions = items(&body["tools"]).filter_map(|tool| tool.get("function"));
    request.tools = functions.map(|function| ToolDefinition::parse(function, &function["parameters"])).collect();
    let results = items(&body["messages"]).filter(|message| message["role"] == "tool");
    request.results = results.map(|message| text(&message["content"])).collect();
    request.reply_schema = body.pointer("/response_format/json_schema/schema").cloned();
    if body["response_format"]["type"] == "json_object" {
        request.reply_schema = Some(json!({"type": "object"}));
    }
}

pub fn observe(event: &Value, reply: &mut ReplySummary) {
    reply.observe_usage(&event["usage"]);
    // Groq and Moonshot have places of their own.
    reply.observe_usage(&event["x_groq"]["usage"]);
    reply.observe_usage(&event["choices"][0]["usage"]);
    for choice in items(&event["choices"]) {
        let message = choice.get("delta").unwrap_or(&choice["message"]);
        let parts = items(&message["content"]).map(|part| &part["text"]);
        for text in parts.chain([&message["content"], &message["refusal"], &choice["text"]]) {
            reply.observe_text(text);
        }
        reply.has_text |= message["audio"].is_object() || items(&message["images"]).next().is_some();
        reply.observe_writing(message, &["content", "reasoning", "reasoning_content"]);
        items(&message["tool_calls"]).for_each(|call| reply.observe_writing(&call["function"], &["arguments"]));
        reply.has_call |= items(&message["tool_calls"]).next().is_some() || message["function_call"].is_object();
        reply.observe_stop(&choice["finish_reason"], AT_CAP);
        // Only a plain reply has a message and no delta.
        reply.is_done |= choice["message"].is_object() && choice.get("delta").is_none();
    }
    reply.is_done |= event == "[DONE]";
}

/// Some providers leave reasoning out of the completion's tokens, and count it in the total alone.
pub fn usage(counts: &Value) -> ReportedUsage {
    let input = sum(counts, &["/prompt_tokens"]);
    let any_of = |fields: &[&str]| fields.iter().map(|field| sum(counts, &[field])).max().unwrap_or(0);
    ReportedUsage {
        input,
        cached: any_of(&["/prompt_tokens_details/cached_tokens", "/prompt_cache_hit_tokens", "/cached_tokens"]),
        // The second is how LiteLLM passes on Anthropic's count.
        cache_write: any_of(&["/prompt_tokens_details/cache_write_tokens", "/cache_creation_input_tokens"]),
        output: sum(counts, &["/completion_tokens"]).max(sum(counts, &["/total_tokens"]).saturating_sub(input)),
    }
}

pub fn body(completion: &Completion) -> Value {
    let choice = json!({"index": 0, "message": message(completion), "finish_reason": finish_reason(completion)});
    envelope(completion, "chat.completion", choice)
}

pub fn events(completion: &Completion) -> Vec<Value> {
    let chunk = |delta, reason: Option<&str>| {
        envelope(completion, "chat.completion.chunk", json!({"index": 0, "delta": delta, "finish_reason": reason}))
    };
    vec![chunk(message(completion), None), chunk(json!({}), Some(finish_reason(completion))), json!("[DONE]")]
}

fn finish_reason(completion: &Completion) -> &'static str {
    completion.stop_reason(AT_CAP, "tool_calls", "stop")
}

fn envelope(completion: &Completion, object: &str, choice: Value) -> Value {
    let usage = choice["finish_reason"].is_string().then(|| {
        let (input, output) = (completion.input_tokens, completion.output_tokens);
        json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output})
    });
    json!({
        "id": format!("chatcmpl-{}", completion.id), "object": object, "created": jiff::Timestamp::now().as_second(),
        "model": completion.model, "choices": [choice], "usage": usage,
    })
}

fn message(completion: &Completion) -> Value {
    let mut message = json!({"role": "assistant", "content": null});
    let mut calls = Vec::new();
    for part in &completion.parts {
        match &part.tool {
            None => message["content"] = json!(part.text),
            Some(tool) => calls.push(json!({
                "index": calls.len(), "id": format!("call_{}", part.id), "type": "function",
                "function": {"name": tool.name, "arguments": part.text},
            })),
        }
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}
