//! The context that a self-hosted server gives a model, which is often far less than it was trained for.
//!
//! No key is sent, and no model is loaded.

use std::time::Duration;

use serde_json::{Value, json};
use url::Host;

use crate::{
    agent::ca_variables,
    host::{Env, http::HttpRequest},
};

#[derive(Clone, Copy)]
pub struct ServedContext {
    pub server: &'static str,
    /// `None` if the server tells only once the model is loaded.
    pub tokens: Option<u64>,
    pub advice: &'static str,
}

/// `None` for a hosted provider, and for a server that does not tell or cannot be reached.
pub fn ask(base_url: &str, model: &str, env: &Env) -> Option<ServedContext> {
    let root =
        HttpRequest::new(base_url, env, &ca_variables()).ok().filter(is_self_hosted)?.timeout(Duration::from_secs(2));
    // `None` if the server does not answer, and then nothing more is asked. An answer that is not JSON is null.
    let fetch = |path: &str, body: Option<Value>| {
        let mut request = root.clone();
        request.url.set_path(&format!("{}{path}", root.url.path().trim_end_matches('/').trim_end_matches("/v1")));
        let body = body.map(|body| body.to_string().into_bytes());
        let mut response = request.send(if body.is_some() { "POST" } else { "GET" }, body.as_deref()).ok()?;
        Some(serde_json::from_slice::<Value>(&response.bytes(4 << 20).ok()?).unwrap_or_default())
    };
    let entry = |list: &Value, field: &str| {
        let is_it = |name: &str| name.trim_end_matches(":latest") == model.trim_end_matches(":latest");
        list.as_array()?.iter().find(|entry| entry[field].as_str().is_some_and(is_it)).cloned()
    };

    let loaded = fetch("/api/ps", None)?;
    if loaded["models"].is_array() {
        let tokens = match entry(&loaded["models"], "name") {
            Some(loaded) => loaded["context_length"].as_u64(),
            None => {
                let shown = fetch("/api/show", Some(json!({"model": model})))?;
                // A model that Ollama does not have, or hands on to its cloud, is not served here.
                if !shown["error"].is_null() || !shown["remote_host"].is_null() {
                    return None;
                }
                let mut lines = shown["parameters"].as_str().unwrap_or_default().lines();
                lines.find_map(|line| line.strip_prefix("num_ctx")?.trim().parse().ok())
            }
        };
        let advice = "raise num_ctx in the model's Modelfile, or OLLAMA_CONTEXT_LENGTH for the server";
        return Some(ServedContext { server: "Ollama", tokens, advice });
    }
    if let Some(tokens) = entry(&fetch("/v1/models", None)?["data"], "id").and_then(|it| it["max_model_len"].as_u64()) {
        let advice = "raise the server's --max-model-len";
        return Some(ServedContext { server: "The server", tokens: Some(tokens), advice });
    }
    let tokens =
        fetch("/props", None)?["default_generation_settings"]["n_ctx"].as_u64().filter(|tokens| *tokens > 0)?;
    let advice = "raise --ctx-size, which its slots may share";
    Some(ServedContext { server: "llama.cpp", tokens: Some(tokens), advice })
}

fn is_self_hosted(request: &HttpRequest) -> bool {
    let is_near = match request.url.host() {
        Some(Host::Domain(name)) => !name.contains('.'),
        _ => true,
    };
    is_near || request.url.scheme() == "http"
}
