use serde_json::{Value, json};

use super::{fails, passes, warns};
use crate::support::{
    Machine,
    http::{respond, serve},
};

/// Points codex at a server that has these answers.
fn self_hosted(machine: &Machine, answers: Value) {
    let url = serve(move |asked, out| match answers.get(&asked.target) {
        Some(answer) => respond(out, "200 OK", answer),
        None => respond(out, "404 Not Found", ""),
    });
    machine.codex(&format!(
        "model = 'qwen'\nmodel_provider = 'own'\nmodel_providers.own = {{ name = 'own', base_url = '{url}/v1' }}\n"
    ));
}

fn ollama(machine: &Machine, loaded: Option<u64>, parameters: &str) {
    let models = Vec::from_iter(loaded.map(|tokens| json!({"name": "qwen:latest", "context_length": tokens})));
    self_hosted(machine, json!({"GET /api/ps": {"models": models}, "POST /api/show": {"parameters": parameters}}));
}

faults! {
    ollama_with_its_small_default: "model.context" => |m| {
        ollama(m, Some(4096), "");
        fails().naming("4096").by_hand(|m| ollama(m, Some(300_000), ""))
    };
    ollama_before_the_model_is_loaded: "model.context" => |m| {
        ollama(m, None, "top_k 20");
        warns().naming("4096").by_hand(|m| ollama(m, None, "top_k    20\nnum_ctx    300000"))
    };
    server_with_less_than_codex_assumes: "model.context" => |m| {
        self_hosted(m, json!({"GET /v1/models": {"data": [{"id": "qwen", "max_model_len": 65536}]}}));
        warns().naming("65536").naming("272000")
    };
    slot_of_llama_cpp: "model.context" => |m| {
        self_hosted(m, json!({"GET /props": {"default_generation_settings": {"n_ctx": 8192}}}));
        fails().naming("8192").by_hand(|m| m.codex("model = 'gpt-5.5'"))
    };
    model_that_claude_does_not_know: "model.context" => |m| {
        m.claude(r#"{"model": "glm-5.2"}"#);
        m.profile("checks.'model.context'.window = 200000");
        fails().naming("1000000")
    };
    model_that_opencode_has_no_limit_for: "model.context" => |m| {
        m.opencode(r#"{"provider": {"own": {"npm": "@ai-sdk/openai-compatible", "models": {"glm": {}}}}}"#);
        m.profile("checks.'model.context'.window = 200000");
        fails().naming("no limit").then(|m| drop(m.preflight(&["check", "--only", "agent.config"]).expect(0)))
    };
    model_that_opencode_picks_among_several: "model.context" => |m| {
        m.opencode(r#"{"disabled_providers": ["off"], "provider": {
            "off": {"npm": "@ai-sdk/openai-compatible", "models": {"x": {}}},
            "own": {"npm": "@ai-sdk/openai-compatible", "models": {"glm": {}, "qwen": {}, "kimi": {}}},
            "later": {"npm": "@ai-sdk/openai-compatible", "models": {"y": {}}}}}"#);
        m.profile("checks.'model.context'.window = 200000");
        fails().naming("does not know qwen")
    };
    model_that_claude_knows: "model.context" => |m| {
        m.claude(r#"{"model": "opus"}"#);
        passes()
    };
}
