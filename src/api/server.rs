//! A model on loopback, whose replies are up to a handler.

use std::{
    convert::Infallible,
    io,
    net::{Ipv4Addr, TcpListener},
    sync::Arc,
};

use http_body_util::{BodyExt, Limited};
use hyper::{
    Method, StatusCode, body::Incoming, header, http::request::Parts, server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{
    Api, BYTES_PER_TOKEN, ModelReply, ModelRequest, chat, gemini, messages, reply::Completion, request, responses,
};

/// Twice what Anthropic's API accepts.
const MAX_REQUEST_BYTES: usize = 64 << 20;

type Response = hyper::Response<String>;
type Handler = dyn Fn(PendingRequest) + Send + Sync;
type ParseJson = fn(&str) -> serde_json::Result<Value>;

/// A request that waits for its reply. If it is dropped, the client goes on waiting.
pub struct PendingRequest {
    pub request: ModelRequest,
    size: usize,
    responder: oneshot::Sender<Response>,
}

impl PendingRequest {
    /// Sends `reply`, cut off at the request's output cap as a provider would, and returns the request.
    pub fn answer(self, reply: ModelReply) -> ModelRequest {
        let completion = &Completion::new(&self.request, self.size, reply);
        let (body, events) = match self.request.api {
            Api::Messages => (messages::body(completion), messages::events(completion)),
            Api::Responses => (responses::body(completion), responses::events(completion)),
            Api::Chat => (chat::body(completion), chat::events(completion)),
            Api::Gemini => (gemini::body(completion), vec![gemini::body(completion)]),
        };
        let response = if self.request.streamed {
            response(StatusCode::OK, "text/event-stream", events.iter().map(event).collect())
        } else {
            json_response(StatusCode::OK, &body)
        };
        self.respond(response)
    }

    pub fn respond(self, response: Response) -> ModelRequest {
        let _ = self.responder.send(response);
        self.request
    }
}

/// Serves on a thread of its own, until it is dropped.
pub struct ModelServer {
    _stop: oneshot::Sender<()>,
}

/// Binds a port on loopback. Port 0 picks a free one.
pub fn bind(port: u16) -> io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))
}

/// Returns the address of the server on `port`. Any path may be added to it, so `/v1` is optional.
pub fn url(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

impl ModelServer {
    /// `parse` reads each request's body. `handle` must not block, but may pass the request to another thread.
    pub fn start(
        socket: TcpListener,
        parse: ParseJson,
        handle: impl Fn(PendingRequest) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let socket = {
            let _entered = runtime.enter();
            tokio::net::TcpListener::from_std(socket)?
        };
        runtime.spawn(accept(socket, parse, Arc::new(handle)));
        let (_stop, stopped) = oneshot::channel();
        std::thread::Builder::new().spawn(move || runtime.block_on(stopped))?;
        Ok(Self { _stop })
    }
}

async fn accept(socket: tokio::net::TcpListener, parse: ParseJson, handler: Arc<Handler>) {
    while let Ok((stream, _)) = socket.accept().await {
        let _ = stream.set_nodelay(true);
        let handler = Arc::clone(&handler);
        let service = service_fn(move |request| {
            let handler = Arc::clone(&handler);
            async move { Ok::<_, Infallible>(route(request, parse, &*handler).await) }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn route(request: hyper::Request<Incoming>, parse: ParseJson, handler: &Handler) -> Response {
    let (head, body) = request.into_parts();
    let path = head.uri.path();
    if head.headers.contains_key(header::UPGRADE) && head.method == Method::GET {
        // A client of Responses falls back from WebSockets at once on this status, and on any other after 7 s of retries.
        return error(StatusCode::UPGRADE_REQUIRED, "the scripted model speaks plain HTTP");
    } else if head.method != Method::POST {
        return json_response(StatusCode::OK, &json!({"object": "list", "data": [], "models": [], "has_more": false}));
    }
    let Ok(bytes) = Limited::new(body, MAX_REQUEST_BYTES).collect().await.map(|body| body.to_bytes()) else {
        return error(StatusCode::PAYLOAD_TOO_LARGE, "the request is larger than 64 MiB, or was cut short");
    };
    if path.ends_with("/count_tokens") || path.ends_with(":countTokens") {
        let count = bytes.len() / BYTES_PER_TOKEN;
        return json_response(StatusCode::OK, &json!({"input_tokens": count, "totalTokens": count}));
    }
    let Some(api) = Api::at(path) else {
        return error(StatusCode::NOT_FOUND, "the scripted model has no such endpoint");
    };
    let request = match parse(&String::from_utf8_lossy(&bytes)) {
        Ok(body) => parse_request(api, head, body),
        Err(cause) => return error(StatusCode::BAD_REQUEST, &format!("the request is not JSON: {cause}")),
    };
    let (responder, response) = oneshot::channel();
    handler(PendingRequest { request, size: bytes.len(), responder });
    match response.await {
        Ok(response) => response,
        Err(_) => std::future::pending().await,
    }
}

fn parse_request(api: Api, head: Parts, body: Value) -> ModelRequest {
    let mut request = ModelRequest {
        api,
        model: Api::model_in(head.uri.path()).map_or_else(|| request::string(&body["model"]), str::to_owned),
        head,
        streamed: body["stream"] == true,
        output_cap: api.output_cap_fields().iter().find_map(|field| body.pointer(field)?.as_u64()),
        tools: Vec::new(),
        results: Vec::new(),
        texts: Vec::new(),
        reply_schema: None,
        body: Value::Null,
    };
    request::collect_texts("", &body, &mut request.texts);
    match api {
        Api::Messages => messages::read(&body, &mut request),
        Api::Responses => responses::read(&body, &mut request),
        Api::Chat => chat::read(&body, &mut request),
        Api::Gemini => gemini::read(&body, &mut request),
    }
    ModelRequest { body, ..request }
}

fn event(data: &Value) -> String {
    match (data.as_str(), data["type"].as_str()) {
        (Some(word), _) => format!("data: {word}\n\n"),
        (_, Some(kind)) => format!("event: {kind}\ndata: {data}\n\n"),
        _ => format!("data: {data}\n\n"),
    }
}

/// Returns an error that the clients of every API can read.
pub fn error(status: StatusCode, message: &str) -> Response {
    let kind = match status.as_u16() {
        429 => "rate_limit_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    json_response(status, &json!({"type": "error", "error": {"type": kind, "message": message}}))
}

fn json_response(status: StatusCode, body: &Value) -> Response {
    response(status, "application/json", body.to_string())
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}
