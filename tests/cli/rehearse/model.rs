//! The scripted model, as clients see it.

use std::process::Command;

use hyper::StatusCode;
use serde_json::{Value, json};

use crate::support::{
    Model, Ran,
    api::{Api, ModelCall, ModelReply, ToolDefinition, server},
    throwaway, tools,
};

fn post(model: &Model, path: &str, body: &str) -> (u16, String) {
    let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let mut response = agent.post(model.url() + path).header("authorization", "Bearer k").send(body).unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

#[test]
fn every_api_gives_the_same_request() {
    let model = Model::saying("Done.");
    let requests = [
        (
            "/anthropic/v1/messages?beta=true",
            json!({"model": "m", "max_tokens": 7, "tools": [{"name": "t"}],
                   "messages": [{"content": [{"type": "tool_result", "content": [{"type": "text", "text": "r"}]}]}]}),
        ),
        (
            "/responses",
            json!({"model": "m", "max_output_tokens": 7, "input": [
                   {"type": "additional_tools", "tools": [{"type": "namespace", "name": "n", "tools": [{"name": "t"}]}]},
                   {"type": "function_call_output", "output": "r"}]}),
        ),
        (
            "/v1/chat/completions",
            json!({"model": "m", "max_completion_tokens": 7, "tools": [{"function": {"name": "t"}}],
                   "messages": [{"role": "tool", "content": "r"}]}),
        ),
        (
            "/v1beta/models/m:generateContent",
            json!({"generationConfig": {"maxOutputTokens": 7}, "tools": [{"functionDeclarations": [{"name": "t"}]}],
                   "contents": [{"parts": [{"functionResponse": {"response": {"output": "r"}}}]}]}),
        ),
    ];
    for (path, body) in requests {
        let (status, answer) = post(&model, path, &body.to_string());
        assert!(status == 200 && answer.contains("Done."), "{path}: {answer}");
    }
    let seen = model.requests();
    let apis: Vec<_> = seen.iter().map(|request| request.api).collect();
    assert_eq!(apis, [Api::Messages, Api::Responses, Api::Chat, Api::Gemini]);
    for request in seen {
        assert_eq!((&*request.model, request.output_cap), ("m", Some(7)));
        assert_eq!(request.head.headers["authorization"], "Bearer k");
        assert!(request.tool("t").is_some() && request.results == ["r"], "{request:?}");
    }
}

#[test]
fn bad_requests_are_refused_and_the_model_lives_on() {
    let model = Model::handling(|pending| {
        pending.respond(server::error(StatusCode::TOO_MANY_REQUESTS, "Slow down."));
    });
    assert_eq!(post(&model, "/v1/messages", "{").0, 400);
    assert_eq!(post(&model, "/v1/messages", &"[".repeat(100_000)).0, 400);
    assert_eq!(post(&model, "/v1/embeddings", "{}").0, 404);
    assert_eq!(post(&model, "/v1/messages", "[1]").0, 429);
}

#[test]
#[ignore = "needs root and the providers' Python libraries"]
fn the_providers_own_libraries_read_its_answers() {
    throwaway(|| {
        let model = Model::scripted(|request| match &*request.model {
            "talks" => ModelReply::Text("Héllo.".into()),
            _ => ModelReply::Calls(vec![ModelCall {
                tool: ToolDefinition { name: "write".into(), ..ToolDefinition::default() },
                input: json!({"content": "a long report"}),
            }]),
        });
        let mut python = Command::new(tools().join("clients/bin/python"));
        let ran = Ran::of(python.args(["-c", include_str!("clients.py"), &model.url()])).expect(0);
        assert_eq!(ran.stdout.lines().count(), 6);
        for line in ran.stdout.lines() {
            let [text, call, cut]: [(String, bool, u64); 3] = serde_json::from_str(line).unwrap();
            assert_eq!(text, ("Héllo.".into(), false, 2));
            assert_eq!(serde_json::from_str::<Value>(&call.0).unwrap(), json!({"content": "a long report"}));
            assert!(!call.1 && cut.1 && cut.2 == 3 && !cut.0.contains("report"), "{line}");
        }
    });
}
