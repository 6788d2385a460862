//! The HTTP side: each request to the model becomes a [`Turn`].

use std::{
    convert::Infallible,
    net::{Ipv4Addr, TcpListener},
    sync::{Arc, Mutex, PoisonError},
};

use http_body_util::{BodyExt, Limited};
use hyper::{HeaderMap, Method, StatusCode, body::Incoming, header, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{Answer, BYTES_PER_TOKEN, Dialect, Reply, Request};
use crate::{Result, error::Doing, text::json::without_lone_surrogates};

/// Twice what Anthropic's API accepts.
const LARGEST_REQUEST: usize = 64 << 20;

/// A request that waits for its reply. Dropped unanswered, it is met with silence.
pub struct Turn {
    pub request: Request,
    reply: oneshot::Sender<Reply>,
}

impl Turn {
    /// Hands the request back.
    pub fn answer(self, reply: Reply) -> Request {
        let _ = self.reply.send(reply);
        self.request
    }
}

/// Serves on a thread of its own, until it is dropped.
pub struct Listener {
    port: u16,
    _stop: oneshot::Sender<()>,
}

type Handler = Arc<Mutex<dyn FnMut(Turn) + Send>>;
type Response = hyper::Response<String>;

impl Listener {
    /// Port 0 picks a free one. `handle` must not block; it may pass the turn to another thread.
    pub fn on(port: u16, handle: impl FnMut(Turn) + Send + 'static) -> Result<Self> {
        let failed = || "cannot start the scripted model";
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).doing(failed)?;
        socket.set_nonblocking(true).doing(failed)?;
        let port = socket.local_addr().doing(failed)?.port();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().doing(failed)?;
        let socket = {
            let _entered = runtime.enter();
            tokio::net::TcpListener::from_std(socket).doing(failed)?
        };
        runtime.spawn(accept(socket, Arc::new(Mutex::new(handle))));
        let (_stop, stopped) = oneshot::channel();
        crate::rehearse::in_background(move || drop(runtime.block_on(stopped)))?;
        Ok(Self { port, _stop })
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

async fn accept(socket: tokio::net::TcpListener, handler: Handler) {
    while let Ok((stream, _)) = socket.accept().await {
        let _ = stream.set_nodelay(true);
        let handler = Arc::clone(&handler);
        let service = service_fn(move |request| {
            let handler = Arc::clone(&handler);
            async move { Ok::<_, Infallible>(respond(request, handler).await) }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn respond(request: hyper::Request<Incoming>, handler: Handler) -> Response {
    let (head, body) = request.into_parts();
    let path = head.uri.path();
    if head.headers.contains_key(header::UPGRADE) && head.method == Method::GET {
        // codex falls back from WebSockets at once on this status, and on any other after 7 s of retries.
        return refusal(426, "the scripted model speaks plain HTTP");
    } else if head.method != Method::POST {
        return json_response(200, &json!({"object": "list", "data": [], "models": [], "has_more": false}));
    }
    let Ok(bytes) = Limited::new(body, LARGEST_REQUEST).collect().await.map(|body| body.to_bytes()) else {
        return refusal(413, "the request is larger than 64 MiB, or was cut short");
    };
    if path.ends_with("/count_tokens") || path.ends_with(":countTokens") {
        let count = bytes.len() / BYTES_PER_TOKEN;
        return json_response(200, &json!({"input_tokens": count, "totalTokens": count}));
    }
    let Some(dialect) = Dialect::of(path) else { return refusal(404, "the scripted model has no such endpoint") };
    let request = match serde_json::from_str(&without_lone_surrogates(&String::from_utf8_lossy(&bytes))) {
        Ok(body) => Request::read(dialect, path, key(&head.headers), body),
        Err(error) => return refusal(400, &format!("the request is not JSON: {error}")),
    };
    let (reply, replied) = oneshot::channel();
    handler.lock().unwrap_or_else(PoisonError::into_inner)(Turn { request: request.clone(), reply });
    let answer = match replied.await.unwrap_or(Reply::Silence) {
        Reply::Text(text) => Answer::new(&request, bytes.len(), vec![(None, text)]),
        Reply::Calls(calls) => Answer::calling(&request, bytes.len(), &calls),
        Reply::Refusal { status, message, retry_after } => {
            let mut response = refusal(status, &message);
            response.headers_mut().extend(retry_after.map(|seconds| (header::RETRY_AFTER, seconds.into())));
            return response;
        }
        Reply::Silence => std::future::pending().await,
    };
    match request.streamed {
        true => response(200, "text/event-stream", dialect.wire().events(&answer).iter().map(event).collect()),
        false => json_response(200, &dialect.wire().whole(&answer)),
    }
}

fn key(headers: &HeaderMap) -> Option<String> {
    let given = ["x-api-key", "authorization", "x-goog-api-key", "api-key"].iter().find_map(|name| headers.get(*name));
    Some(given?.to_str().ok()?.trim_start_matches("Bearer ").to_owned())
}

fn event(data: &Value) -> String {
    match (data.as_str(), data["type"].as_str()) {
        (Some(word), _) => format!("data: {word}\n\n"),
        (_, Some(kind)) => format!("event: {kind}\ndata: {data}\n\n"),
        _ => format!("data: {data}\n\n"),
    }
}

/// One body that every dialect's clients can read.
fn refusal(status: u16, message: &str) -> Response {
    let kind = match status {
        401 => "authentication_error",
        429 => "rate_limit_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    json_response(status, &json!({"type": "error", "error": {"type": kind, "message": message}}))
}

fn json_response(status: u16, body: &Value) -> Response {
    response(status, "application/json", body.to_string())
}

fn response(status: u16, kind: &'static str, body: String) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(kind));
    response
}
