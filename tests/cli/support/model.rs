//! A model that answers from a script, on the server that `preflight rehearse` uses.

use std::sync::{Arc, Mutex};

use super::api::{
    ModelReply, ModelRequest, ToolDefinition,
    server::{self, ModelServer, PendingRequest},
};

/// It remembers what it was asked, and stops when it is dropped.
pub struct Model {
    port: u16,
    requests: Arc<Mutex<Vec<ModelRequest>>>,
    _server: ModelServer,
}

impl Model {
    pub fn saying(text: &'static str) -> Self {
        Self::scripted(move |_| ModelReply::Text(text.into()))
    }

    pub fn scripted(script: impl Fn(&ModelRequest) -> ModelReply + Send + Sync + 'static) -> Self {
        Self::handling(move |pending| {
            let reply = script(&pending.request);
            pending.answer(reply);
        })
    }

    pub fn handling(handle: impl Fn(PendingRequest) + Send + Sync + 'static) -> Self {
        let socket = server::bind(0).unwrap();
        let port = socket.local_addr().unwrap().port();
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let log = Arc::clone(&requests);
        let handle = move |pending: PendingRequest| {
            // This is the empty turn of `provider.reachable`.
            if pending.request.body == serde_json::json!({}) {
                pending.respond(server::error(hyper::StatusCode::BAD_REQUEST, "model is required"));
                return;
            }
            log.lock().unwrap().push(pending.request.clone());
            handle(pending);
        };
        Self { port, requests, _server: ModelServer::start(socket, |body| serde_json::from_str(body), handle).unwrap() }
    }

    pub fn url(&self) -> String {
        server::url(self.port)
    }

    pub fn requests(&self) -> Vec<ModelRequest> {
        self.requests.lock().unwrap().clone()
    }
}

impl ModelRequest {
    pub fn tool(&self, name: &str) -> Option<&ToolDefinition> {
        self.tools.iter().find(|tool| tool.name == name)
    }
}
