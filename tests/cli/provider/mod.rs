//! The provider's check: the credential that it finds, the route that it takes, and what it makes of the answer.

mod answers;
mod credentials;
mod routes;
mod sharing;

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::{Machine, Ran, http};

const KEY: &str = "right-dummy-key";

/// A provider of every API, which wants [`KEY`] in some header.
struct Provider {
    url: String,
    /// The head of each request, in lower case.
    heard: Arc<Mutex<Vec<String>>>,
}

impl Provider {
    fn start() -> Self {
        let heard = Arc::<Mutex<Vec<String>>>::default();
        let log = heard.clone();
        let url = http::serve(move |asked, out| {
            log.lock().unwrap().push(asked.headers.clone());
            match asked.target.starts_with("GET") {
                true => http::respond(out, "200 OK", json!({"data": []})),
                false if asked.headers.contains(KEY) => http::respond(out, "400 No", error("model is required")),
                false => http::respond(out, "401 No", error("No auth credentials found")),
            }
        });
        Self { url, heard }
    }

    /// Takes the heads of the turns that it has been sent.
    fn turns(&self) -> Vec<String> {
        self.heard.lock().unwrap().drain(..).filter(|head| head.starts_with("post")).collect()
    }
}

fn error(message: &str) -> Value {
    json!({"error": {"message": message}})
}

fn check(m: &Machine, only: &str) -> Ran {
    m.preflight(&["--only", only, "--format", "json"])
}

/// Returns the status and the message of a check's worst finding, as in "fail: It …".
fn verdict(m: &Machine, id: &str) -> String {
    let finding = check(m, id).findings(id).remove(0);
    format!("{}: {}", finding["status"].as_str().unwrap(), finding["message"].as_str().unwrap())
}

/// Asserts that a verdict has the status that `expected` starts with, and holds the words after it.
#[track_caller]
fn assert_verdict(verdict: &str, expected: &str, case: &str) {
    let (status, words) = expected.split_once(": ").unwrap_or((expected, ""));
    assert!(verdict.starts_with(status) && verdict.contains(words), "{case}\nwanted {expected}\nfound {verdict}");
}

/// A machine with one agent and its user's settings. Each word of `more` is `NAME=value` or a flag of the launcher's,
/// and each of its later lines is a file's path and content.
fn machine(agent: &str, settings: &str, more: &str) -> Machine {
    let mut m = Machine::new();
    match agent {
        "codex" => m.codex(settings),
        "claude" => m.claude(settings),
        "gemini" => m.gemini(settings),
        _ => m.opencode(settings),
    }
    let mut lines = more.lines();
    let mut flags = Vec::new();
    for word in shlex::split(lines.next().unwrap_or_default()).unwrap() {
        match word.split_once('=') {
            Some((name, value)) => m.set(name, value),
            None => flags.push(word),
        }
    }
    for (path, content) in lines.filter_map(|line| line.trim().split_once(' ')) {
        m.write(path, content.replace("\\n", "\n"));
    }
    m.profile(&format!("run = {{ workspace = '.', agents = ['{agent}'], flags.{agent} = {flags:?} }}"));
    m
}
