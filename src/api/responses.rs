//! OpenAI's Responses API.

use serde_json::{Value, json};

use super::{
    ModelRequest, ReplySummary, ReportedUsage, ToolDefinition, ToolKind,
    reply::{Completion, ContentPart},
    request::{items, string, text},
    summary::sum,
};

/// Its word for a reply that the output cap has ended.
const AT_CAP: &str = "max_output_tokens";

pub fn read(body: &Value, request: &mut ModelRequest) {
    // An item of the input may declare tools too: `additional_tools` does, and so does the result of a search.
    for holder in [body].into_iter().chain(items(&body["input"])) {
        for declared in items(&holder["tools"]) {
            if declared["type"] == "namespace" {
                request.tools.extend(items(&declared["tools"]).map(|one| tool(one, Some(declared))));
            } else {
                request.tools.push(tool(declared, None));
            }
        }
    }
    let results = items(&body["input"]).filter(|item| string(&item["type"]).ends_with("_output"));
    request.results = results.map(|item| text(&item["output"])).collect();
    request.reply_schema = body.pointer("/text/format/schema").cloned();
}

pub fn observe(event: &Value, reply: &mut ReplySummary) {
    let response = event.get("response").unwrap_or(event);
    reply.observe_usage(&response["usage"]);
    reply.observe_error(&response["error"]);
    for item in items(&response["output"]).chain([&event["item"]]) {
        let kind = item["type"].as_str().unwrap_or_default();
        match kind {
            "" | "reasoning" => {}
            "message" => items(&item["content"])
                .for_each(|part| reply.observe_text(part.get("text").unwrap_or(&part["refusal"]))),
            _ if kind.ends_with("_call") => reply.has_call = true,
            _ => reply.has_text = true,
        }
    }
    // A compaction and a job in the background are not meant to hold an answer.
    reply.has_text |= event["object"] == "response.compaction" || event["background"] == true;
    reply.observe_writing(event, &["delta"]);
    match event["type"].as_str() {
        Some("response.output_text.delta") => reply.observe_text(&event["delta"]),
        Some("error") if reply.error.is_none() => reply.observe_error(event),
        // A plain reply has no type.
        Some("response.completed" | "response.incomplete" | "response.failed") | None => {
            reply.observe_stop(&response["status"], AT_CAP);
            reply.observe_stop(&response["incomplete_details"]["reason"], AT_CAP);
            reply.is_done |= event["type"].is_string() || response["output"].is_array();
        }
        Some(_) => {}
    }
}

pub fn usage(counts: &Value) -> ReportedUsage {
    ReportedUsage {
        input: sum(counts, &["/input_tokens"]),
        cached: sum(counts, &["/input_tokens_details/cached_tokens"]),
        cache_write: sum(counts, &["/input_tokens_details/cache_write_tokens"]),
        output: sum(counts, &["/output_tokens"]),
    }
}

pub fn body(completion: &Completion) -> Value {
    let (input, output) = (completion.input_tokens, completion.output_tokens);
    json!({
        "id": format!("resp_{}", completion.id), "object": "response", "model": completion.model,
        "created_at": jiff::Timestamp::now().as_second(), "status": status(completion),
        "incomplete_details": completion.cut_off.then(|| json!({"reason": AT_CAP})),
        "output": completion.parts.iter().map(|part| item(part, &part.text, status(completion))).collect::<Value>(),
        "usage": {
            "input_tokens": input, "input_tokens_details": {"cached_tokens": 0}, "output_tokens": output,
            "output_tokens_details": {"reasoning_tokens": 0}, "total_tokens": input + output,
        },
    })
}

pub fn events(completion: &Completion) -> Vec<Value> {
    let whole = body(completion);
    let mut opening = whole.clone();
    opening["status"] = json!("in_progress");
    opening["output"] = json!([]);
    opening["usage"] = Value::Null;
    let mut events = vec![json!({"type": "response.created", "response": opening})];
    for (index, part) in completion.parts.iter().enumerate() {
        let added = item(part, "", "in_progress");
        let done = &whole["output"][index];
        events.push(json!({"type": "response.output_item.added", "output_index": index, "item": added}));
        let delta = match part.tool.as_ref().map(|tool| tool.kind) {
            None => Some("response.output_text.delta"),
            Some(ToolKind::Function) => Some("response.function_call_arguments.delta"),
            Some(ToolKind::Custom) => Some("response.custom_tool_call_input.delta"),
            Some(ToolKind::Search) => None,
        };
        if let Some(kind) = delta {
            events.push(json!({
                "type": kind, "item_id": done["id"], "output_index": index, "content_index": 0, "delta": part.text,
            }));
        }
        events.push(json!({"type": "response.output_item.done", "output_index": index, "item": done}));
    }
    events.push(json!({"type": format!("response.{}", status(completion)), "response": whole}));
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = json!(number);
    }
    events
}

fn status(completion: &Completion) -> &'static str {
    if completion.cut_off { "incomplete" } else { "completed" }
}

fn tool(declared: &Value, namespace: Option<&Value>) -> ToolDefinition {
    let mut tool = ToolDefinition::parse(declared, &declared["parameters"]);
    tool.namespace = namespace.map(|namespace| string(&namespace["name"]));
    tool.kind = match declared["type"].as_str() {
        Some("custom") => ToolKind::Custom,
        Some("tool_search") => ToolKind::Search,
        _ => ToolKind::Function,
    };
    // A built-in tool has only a type.
    if tool.name.is_empty() {
        tool.name = string(&declared["type"]);
    }
    tool
}

fn item(part: &ContentPart, text: &str, status: &str) -> Value {
    let Some(tool) = &part.tool else {
        let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
        let id = format!("msg_{}", part.id);
        return json!({"type": "message", "id": id, "role": "assistant", "status": status, "content": content});
    };
    let mut item = match tool.kind {
        ToolKind::Function => json!({"type": "function_call", "name": tool.name, "arguments": text}),
        ToolKind::Custom => json!({"type": "custom_tool_call", "name": tool.name, "input": text}),
        ToolKind::Search => json!({"type": "tool_search_call", "execution": "client", "arguments": part.arguments()}),
    };
    item["id"] = json!(format!("fc_{}", part.id));
    item["call_id"] = json!(format!("call_{}", part.id));
    item["status"] = json!(status);
    if let Some(namespace) = &tool.namespace {
        item["namespace"] = json!(namespace);
    }
    item
}
