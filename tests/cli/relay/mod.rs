//! `quota serve` and the meter of `run`, with the test as both their client and their provider.

mod diagnosis;
mod forwarding;
mod pacing;
mod proxy;
mod receipts;

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Stdio},
    sync::{Arc, Mutex},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{
    Machine, binary, eventually,
    http::{self, Asked},
    process,
};

const SOON: Duration = Duration::from_secs(30);
/// A reply in words that uses 1,000 tokens of input, 600 of them read from a cache and 100 written to it, and 50 of output.
const STREAM: &str = include_str!("../../fixtures/replies/messages.sse");
const EVENTS: &str = "200 OK\ncontent-type: text/event-stream";
/// A budget that does not refill while a test runs.
const SLOW: &str = "tokens = 100000\nwindow = '1000h'";

/// A provider, and what it has been asked.
struct Provider {
    url: String,
    asked: Arc<Mutex<Vec<Asked>>>,
}

impl Provider {
    fn new(answer: impl Fn(&Asked, &mut dyn Write) + Send + Sync + 'static) -> Self {
        let asked = Arc::<Mutex<Vec<_>>>::default();
        let log = asked.clone();
        let url = http::serve(move |request, out| {
            log.lock().unwrap().push(request.clone());
            answer(request, out);
        });
        Self { url, asked }
    }

    /// It answers with the `head` and the `reply` that the request holds, and by default with [`STREAM`].
    fn obliging() -> Self {
        Self::new(oblige)
    }

    fn asked(&self) -> Vec<Asked> {
        self.asked.lock().unwrap().clone()
    }
}

fn oblige(asked: &Asked, out: &mut dyn Write) {
    let reply = &asked.json["reply"];
    let body = if reply.is_object() { reply.to_string() } else { reply.as_str().unwrap_or(STREAM).into() };
    http::respond(out, asked.json["head"].as_str().unwrap_or(EVENTS), body);
}

/// A request for a turn of `model`, of about `bytes`.
fn turn(model: &str, bytes: usize) -> Value {
    json!({"model": model, "max_tokens": 128_000, "tools": [{}], "messages": [{"content": "p".repeat(bytes)}]})
}

fn with(mut request: Value, key: &str, value: impl Into<Value>) -> Value {
    request[key] = value.into();
    request
}

fn connect(url: &str) -> TcpStream {
    let stream = TcpStream::connect(url.rsplit(['/', '@']).next().unwrap()).unwrap();
    stream.set_read_timeout(Some(SOON * 2)).unwrap();
    stream
}

/// `headers` are whole lines.
fn post<S: Write>(mut stream: S, target: &str, headers: &str, body: impl ToString) -> S {
    let body = body.to_string();
    let head =
        format!("POST {target} HTTP/1.1\r\nHost: h\r\n{headers}Connection: close\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    stream
}

/// All that comes until the connection ends, however it does.
fn reply(mut stream: impl Read) -> String {
    let mut bytes = Vec::new();
    let _ = stream.read_to_end(&mut bytes);
    String::from_utf8_lossy(&bytes).into()
}

#[track_caller]
fn expect(status: u16, reply: String) -> String {
    assert!(reply.starts_with(&format!("HTTP/1.1 {status} ")), "{reply}");
    reply
}

/// Reads up to the end of `marker`, and no further.
fn read_until(stream: &mut impl Read, marker: &str) -> String {
    let mut bytes = Vec::new();
    while !bytes.ends_with(marker.as_bytes()) {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap_or_else(|error| panic!("{error}: {}", String::from_utf8_lossy(&bytes)));
        bytes.push(byte[0]);
    }
    String::from_utf8(bytes).unwrap()
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A machine whose profile has the quota `q` and the provider at `url`.
fn machine(quota: &str, url: &str) -> Machine {
    let mut machine = Machine::new();
    machine.profile(&format!("[quota.q]\n{quota}\n[provider.p]\nurl = '{url}'\napi = 'messages'\n"));
    machine
}

fn status(machine: &Machine) -> Value {
    machine.preflight(&["quota", "status", "q", "--format", "json"]).expect(0).json()["quotas"][0].take()
}

/// Waits until so many calls run and wait, and returns the quota's status then.
#[track_caller]
fn await_calls(machine: &Machine, holders: usize, waiters: usize) -> Value {
    let count = |status: Value| ["holders", "queue"].map(|list| status[list].as_array().unwrap().len());
    assert!(eventually(SOON, || count(status(machine)) == [holders, waiters]), "{:#}", status(machine));
    status(machine)
}

/// What has been taken of a budget, once every call is over.
#[track_caller]
fn spent(machine: &Machine, budget: &str) -> i64 {
    let budget = &await_calls(machine, 0, 0)[budget];
    budget["limit"].as_i64().unwrap() - budget["available"].as_i64().unwrap()
}

/// A budget refills by a few tokens while a test runs.
#[track_caller]
fn assert_about(found: i64, wanted: i64) {
    assert!((wanted - 5..=wanted + 1).contains(&found), "{found} is not about {wanted}");
}

/// A process of preflight's, which is asked to stop with the test.
struct Running(Child);

impl Running {
    /// Its standard error goes to `~/stderr`.
    fn start(machine: &Machine, arguments: &[&str]) -> Self {
        let stderr = std::fs::File::create(machine.path("~/stderr")).unwrap();
        let mut command = machine.command(binary());
        Self(command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr).spawn().unwrap())
    }

    fn lines(&mut self) -> impl Iterator<Item = String> {
        BufReader::new(self.0.stdout.as_mut().unwrap()).lines().map_while(Result::ok)
    }

    #[track_caller]
    fn wait(&mut self) -> Option<i32> {
        assert!(eventually(SOON * 2, || self.0.try_wait().unwrap().is_some()));
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            process::signal(self.0.id() as i32, Signal::SIGTERM);
            let _ = self.0.wait();
        }
    }
}

/// `quota serve q`, with its log in `~/log.jsonl`.
struct Served {
    url: String,
    process: Running,
}

impl Served {
    fn start(machine: &Machine, upstream: &str) -> Self {
        let log = machine.path("~/log.jsonl").display().to_string();
        let mut process = Running::start(machine, &["quota", "serve", "q", "--upstream", upstream, "--log", &log]);
        let url = process.lines().next().unwrap_or_else(|| panic!("{}", machine.read("~/stderr")));
        Self { url, process }
    }

    fn send(&self, body: impl ToString) -> TcpStream {
        post(connect(&self.url), "/v1/messages", "", body)
    }

    fn ask(&self, body: impl ToString) -> String {
        reply(self.send(body))
    }

    /// Stops it, and returns its log.
    fn finish(self, machine: &Machine) -> Vec<Value> {
        drop(self.process);
        let mut log = lines(&machine.read("~/log.jsonl"));
        log.sort_by_key(|line| line["ended"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
        log
    }
}

/// A metered run whose command shows its environment, and then runs each line that it is sent.
struct Run {
    env: BTreeMap<String, String>,
    process: Running,
}

impl Run {
    fn start(machine: &Machine, options: &str) -> Self {
        let receipt = machine.path("~/run.json").display().to_string();
        let mut arguments = vec!["run", "--only", "run.exclusive", "--receipt", &receipt];
        arguments.extend(options.split_whitespace().chain(["--", "sh", "-c", "env; echo; exec sh"]));
        let mut process = Running::start(machine, &arguments);
        let variables = process.lines().take_while(|line| !line.is_empty());
        let env: BTreeMap<_, _> = variables
            .filter_map(|line| line.split_once('=').map(|(name, value)| (name.into(), value.into())))
            .collect();
        assert!(env.contains_key("PATH"), "{}", machine.read("~/stderr"));
        Self { env, process }
    }

    /// Has the command run a script, and returns what that prints up to an empty line.
    fn sh(&mut self, script: &str) -> String {
        writeln!(self.process.0.stdin.as_ref().unwrap(), "({script}) </dev/null; echo").unwrap();
        self.process.lines().take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
    }

    fn login(&self) -> String {
        let login = self.env["HTTPS_PROXY"].trim_start_matches("http://").split('@').next().unwrap();
        format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(login))
    }

    /// Sends a request in plain HTTP through the proxy.
    fn send(&self, url: &str, headers: &str, body: impl ToString) -> TcpStream {
        post(connect(&self.env["HTTPS_PROXY"]), &format!("{url}/v1/messages"), &(self.login() + headers), body)
    }

    fn ask(&self, url: &str, body: impl ToString) -> String {
        reply(self.send(url, "", body))
    }

    /// Has the command exit with 0, and returns the status of the run.
    fn finish(mut self) -> Option<i32> {
        drop(self.process.0.stdin.take());
        self.process.wait()
    }
}

fn receipt(machine: &Machine) -> Value {
    serde_json::from_str(&machine.read("~/run.json")).unwrap()
}
