//! A mock of the providers, at their real names, that records what it is sent.
//!
//! It parses HTTP/1.1 itself, since a library would lose the spelling and the order of the headers.

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use hyper::StatusCode;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::logins;
use crate::support::{
    Machine, Model,
    api::{Api, ModelReply, ModelRequest},
};

/// The hosts that take turns, and those that an agent cannot do without. No other name resolves.
const HOSTS: [&str; 9] = [
    "api.anthropic.com",
    "api.openai.com",
    "chatgpt.com",
    "us.chatgpt.com",
    "generativelanguage.googleapis.com",
    "cloudcode-pa.googleapis.com",
    "oauth2.googleapis.com",
    "www.googleapis.com",
    // If this is out of reach, codex 0.177 spends 5 s at its exit trying to send metrics.
    "ab.chatgpt.com",
];

/// The variables that name the file of the mock's authority.
pub const AUTHORITY_VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"];

#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    /// All input, cached or not.
    pub input: u64,
    pub cached: u64,
    /// All output, reasoning included.
    pub output: u64,
}

/// What every turn is said to have used. Each API divides it into fields in its own way.
pub const TURN_USAGE: Usage = Usage { input: 1000, cached: 600, output: 50 };
/// The part of the input that every API but Gemini says was written to its cache.
pub const CACHE_WRITE_TOKENS: u64 = 100;
const REASONING_TOKENS: u64 = 20;

#[derive(Debug, Clone)]
pub struct Request {
    /// The name that the client asked for in its TLS handshake.
    pub host: String,
    pub method: String,
    /// The path and the query.
    pub target: String,
    /// As they were spelt, in the order in which they came.
    pub headers: Vec<(String, String)>,
    /// Without any compression.
    pub body: String,
}

impl Request {
    pub fn header(&self, wanted: &str) -> Option<&str> {
        self.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.as_str())
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    /// Returns its API, if it asks a model for a turn.
    pub fn api(&self) -> Option<Api> {
        if self.method == "POST" { Api::at(self.path()) } else { None }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// Returns the model of a turn. With a key, Google's API names it in the path.
    pub fn model(&self) -> String {
        match self.json()["model"].as_str() {
            Some(model) => model.into(),
            None => self.path().rsplit(['/', ':']).nth(1).unwrap().into(),
        }
    }
}

/// What the upstream has received and served.
#[derive(Debug, Default)]
pub struct Traffic {
    pub turns: Vec<Request>,
    pub side_requests: Vec<Request>,
    pub usage: Usage,
}

/// It serves until the test's process ends.
pub struct Upstream {
    model: Model,
    traffic: Mutex<Traffic>,
}

struct Response {
    status: StatusCode,
    content_type: &'static str,
    body: String,
}

impl Response {
    fn json(status: StatusCode, body: &Value) -> Self {
        Self { status, content_type: "application/json", body: body.to_string() }
    }
}

impl Upstream {
    /// Takes over the providers' names, and makes `machine` trust the certificate. Only inside `throwaway`.
    pub fn start(machine: &mut Machine, script: fn(&ModelRequest) -> ModelReply) -> Arc<Self> {
        machine.as_administrator(&format!("rm /etc/hosts; echo '127.0.0.1 localhost {}' >/etc/hosts", HOSTS.join(" ")));
        let (authority, config) = tls();
        let file = machine.root().join("authority.pem");
        fs::write(&file, authority).unwrap();
        for name in AUTHORITY_VARIABLES {
            machine.set(name, &file);
        }

        let model = Model::scripted(move |request| {
            // The reply's ids come from this thread's generator, and return in the next request.
            fastrand::seed(request.results.len() as u64);
            script(request)
        });
        let upstream = Arc::new(Self { model, traffic: Mutex::default() });
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 443)).unwrap();
        let shared = Arc::clone(&upstream);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (upstream, config) = (Arc::clone(&shared), Arc::clone(&config));
                thread::spawn(move || upstream.serve(stream, config));
            }
        });
        upstream
    }

    /// Returns the traffic since the last call.
    pub fn take_traffic(&self) -> Traffic {
        std::mem::take(&mut self.traffic.lock().unwrap())
    }

    fn serve(&self, stream: TcpStream, config: Arc<ServerConfig>) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut client = BufReader::new(StreamOwned::new(ServerConnection::new(config).unwrap(), stream));
        while !client.fill_buf()?.is_empty() {
            let host = client.get_ref().conn.server_name().unwrap_or_default().to_owned();
            let request = read_request(&mut client, host)?;
            let response = self.answer(&request);
            write_response(client.get_mut(), &request, response)?;
        }
        Ok(())
    }

    fn answer(&self, request: &Request) -> Response {
        let Some(api) = request.api() else {
            self.traffic.lock().unwrap().side_requests.push(request.clone());
            return side_response(request);
        };
        let response = self.ask_model(request, api);
        let mut traffic = self.traffic.lock().unwrap();
        traffic.turns.push(request.clone());
        traffic.usage.input += TURN_USAGE.input;
        traffic.usage.cached += TURN_USAGE.cached;
        traffic.usage.output += TURN_USAGE.output;
        response
    }

    fn ask_model(&self, request: &Request, api: Api) -> Response {
        // Under a Google login, the request and each part of the reply are wrapped in another object.
        let wrapped_method = request.path().strip_prefix("/v1internal:");
        let (path, body) = match wrapped_method {
            Some(method) => (format!("/models/{}:{method}", request.model()), request.json()["request"].to_string()),
            None => (request.path().to_owned(), request.body.clone()),
        };
        let reply = ureq::post(self.model.url() + &path).send(body).unwrap().body_mut().read_to_string().unwrap();
        let rewrite = |text: &str| {
            let mut value = serde_json::from_str(text).unwrap();
            set_usage(api, &mut value);
            if wrapped_method.is_some() { json!({"response": value}) } else { value }
        };
        if reply.starts_with('{') {
            return Response::json(StatusCode::OK, &rewrite(&reply));
        }
        let lines = reply.lines().map(|line| match line.strip_prefix("data: ") {
            Some(data) => format!("data: {}\n", rewrite(data)),
            None => format!("{line}\n"),
        });
        Response { status: StatusCode::OK, content_type: "text/event-stream", body: lines.collect() }
    }
}

fn side_response(request: &Request) -> Response {
    if request.header("upgrade").is_some() {
        return Response::json(StatusCode::UPGRADE_REQUIRED, &json!({}));
    }
    match logins::side_reply(request.path()) {
        Some(body) => Response::json(StatusCode::OK, &body),
        None => Response::json(StatusCode::NOT_FOUND, &json!({"error": {"message": "the mock has no such route"}})),
    }
}

/// Replaces the usage in a reply or an event, since the scripted model reports no cache and no reasoning.
fn set_usage(api: Api, value: &mut Value) {
    let Usage { input, cached, output } = TURN_USAGE;
    let details = json!({"cached_tokens": cached, "cache_write_tokens": CACHE_WRITE_TOKENS});
    let usage = match api {
        Api::Messages => json!({
            "input_tokens": input - cached - CACHE_WRITE_TOKENS, "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": CACHE_WRITE_TOKENS, "output_tokens": output,
        }),
        Api::Responses => json!({
            "input_tokens": input, "input_tokens_details": details, "output_tokens": output,
            "output_tokens_details": {"reasoning_tokens": REASONING_TOKENS}, "total_tokens": input + output,
        }),
        Api::Gemini => json!({
            "promptTokenCount": input, "cachedContentTokenCount": cached, "thoughtsTokenCount": REASONING_TOKENS,
            "candidatesTokenCount": output - REASONING_TOKENS, "totalTokenCount": input + output,
        }),
        Api::Chat => json!({
            "prompt_tokens": input, "prompt_tokens_details": details, "completion_tokens": output,
            "completion_tokens_details": {"reasoning_tokens": REASONING_TOKENS}, "total_tokens": input + output,
        }),
    };
    for place in ["/usage", "/message/usage", "/response/usage", "/usageMetadata"] {
        if let Some(found @ Value::Object(_)) = value.pointer_mut(place) {
            *found = usage.clone();
        }
    }
    // Anthropic's first event counts only the output so far.
    if let Some(opening) = value.pointer_mut("/message/usage/output_tokens") {
        *opening = json!(1);
    }
}

/// Returns a new authority in PEM, and a server's configuration with a certificate from it for every host.
fn tls() -> (String, Arc<ServerConfig>) {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Test authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();

    let mut params = CertificateParams::new(HOSTS.map(String::from)).unwrap();
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate().unwrap();
    let certificate = params.signed_by(&key, &authority).unwrap();
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], key.into())
        .unwrap();
    (authority.pem(), Arc::new(config))
}

fn read_line(client: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    if client.read_line(&mut line)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(line.trim_end().into())
}

fn read_request(client: &mut impl BufRead, host: String) -> io::Result<Request> {
    let first = read_line(client)?;
    let [method, target, _version] = first.split(' ').collect::<Vec<_>>()[..] else { panic!("not HTTP: {first}") };
    let mut request =
        Request { host, method: method.into(), target: target.into(), headers: Vec::new(), body: String::new() };
    while let Some((name, value)) = read_line(client)?.split_once(':') {
        request.headers.push((name.into(), value.trim().into()));
    }
    let sent = read_body(client, &request)?;
    let mut decoded = Vec::new();
    match request.header("content-encoding") {
        Some("zstd") => decoded = zstd::decode_all(&*sent)?,
        Some("gzip") => drop(GzDecoder::new(&*sent).read_to_end(&mut decoded)?),
        _ => decoded = sent,
    }
    request.body = String::from_utf8_lossy(&decoded).into_owned();
    Ok(request)
}

fn read_body(client: &mut impl BufRead, request: &Request) -> io::Result<Vec<u8>> {
    if request.header("transfer-encoding").is_none() {
        let mut body = vec![0; request.header("content-length").map_or(0, |length| length.parse().unwrap())];
        client.read_exact(&mut body)?;
        return Ok(body);
    }
    let mut body = Vec::new();
    loop {
        let length = u64::from_str_radix(&read_line(client)?, 16).unwrap();
        client.by_ref().take(length).read_to_end(&mut body)?;
        read_line(client)?;
        if length == 0 {
            return Ok(body);
        }
    }
}

/// Compresses the body for a client that accepts it, as a provider may.
fn write_response(client: &mut impl Write, request: &Request, response: Response) -> io::Result<()> {
    let mut head = format!("HTTP/1.1 {}\r\ncontent-type: {}\r\n", response.status, response.content_type);
    let mut body = response.body.into_bytes();
    if request.header("accept-encoding").is_some_and(|accepted| accepted.contains("gzip")) {
        head += "content-encoding: gzip\r\n";
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&body)?;
        body = encoder.finish()?;
    }
    head += &format!("content-length: {}\r\n\r\n", body.len());
    client.write_all(head.as_bytes())?;
    if request.method != "HEAD" {
        client.write_all(&body)?;
    }
    client.flush()
}
