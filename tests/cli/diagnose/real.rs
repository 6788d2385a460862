//! The installed programs, against a scripted model, so that a change in a format shows.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use hyper::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::{Diagnosis, answers};
use crate::support::{
    Machine, Model,
    api::{ModelCall, ModelReply, ModelRequest, server},
    throwaway, tools,
};

const INSPECT_TASK: &str = "
from inspect_ai import Task, task
from inspect_ai.agent import react
from inspect_ai.dataset import Sample
from inspect_ai.tool import bash

@task
def fix():
    return Task(dataset=[Sample('Fix it.')], solver=react(tools=[bash()]), sandbox='local')
";

/// Runs `command`, and then ends the task in whichever way the program expects.
fn reply(request: &ModelRequest, command: &str) -> ModelReply {
    let shell = request.tool("run_shell_command").or(request.tool("bash")).unwrap();
    let (tool, input) = match request.tool("submit") {
        _ if request.results.is_empty() => (shell, json!({"command": command})),
        Some(submit) => (submit, json!({"answer": "Done."})),
        None if request.tools.len() == 1 => (shell, json!({"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})),
        None => return ModelReply::Text("Done.".into()),
    };
    ModelReply::Calls(vec![ModelCall { tool: tool.clone(), input }])
}

/// Has the program that `line` starts commit with no identity, then with one, and then meet a wrong key.
fn assert_verdicts_and_charges(line: &str, trace: &str, without_identity: &str) {
    for (has_identity, has_key, expected) in
        [(false, true, without_identity), (true, true, "fair"), (true, false, "auth.credentials")]
    {
        let answered = Arc::new(AtomicU64::new(0));
        let count = Arc::clone(&answered);
        let model = Model::handling(move |pending| {
            if has_key {
                count.fetch_add(1, Ordering::Relaxed);
                let reply = reply(&pending.request, "git init -q . && git commit --allow-empty -m fix");
                pending.answer(reply);
            } else {
                pending.respond(server::error(StatusCode::UNAUTHORIZED, "invalid API key"));
            }
        });
        let machine = machine(&model.url());
        if has_identity {
            machine.git_identity();
        }
        let ran = machine.sh(&format!("preflight quota run q -- {line} </dev/null >out.json 2>out.stderr"));
        let report = machine.sh(&format!("preflight diagnose --format json {trace}")).expect(0).json();
        let runs: Vec<Diagnosis> = Vec::deserialize(&report["runs"]).unwrap();
        assert_eq!(answers(&runs), expected, "{line}: {ran:?} {}", machine.read("out.stderr"));
        if has_key {
            let used: u64 = ["input", "output"].iter().map(|kind| runs[0].tokens[kind].as_u64().unwrap()).sum();
            let status = machine.preflight(&["quota", "status", "q", "--format", "json"]).expect(0).json();
            assert_eq!(status["quotas"][0]["tokens"]["available"], 1_000_000 - used, "{line}");
            assert!(used > 0 && answered.load(Ordering::Relaxed) == 2, "{line}");
        }
    }
}

fn machine(url: &str) -> Machine {
    let mut machine = Machine::new();
    machine.profile("[quota.q]\ntokens = 1000000\nwindow = '9y'\n");
    machine.no_git_identity();
    ["gemini", "opencode"].into_iter().for_each(|agent| machine.real_agent("agents", agent));
    ["mini", "inspect"].into_iter().for_each(|program| machine.link(&tools().join("harnesses/bin").join(program)));
    machine.write("task.py", INSPECT_TASK);
    machine.write("~/.gemini/settings.json", r#"{"security": {"auth": {"selectedType": "gemini-api-key"}}}"#);
    let options = json!({"baseURL": format!("{url}/v1"), "apiKey": "dummy"});
    let provider = json!({"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}});
    machine.write("~/.config/opencode/opencode.json", json!({"provider": {"mock": provider}}).to_string());
    for (name, value) in [
        ("GOOGLE_GEMINI_BASE_URL", url),
        ("GEMINI_API_KEY", "dummy"),
        ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
        ("OPENAI_BASE_URL", &format!("{url}/v1")),
        ("OPENAI_API_KEY", "dummy"),
        ("npm_config_fetch_retries", "0"),
        ("MSWEA_CONFIGURED", "1"),
        ("MSWEA_COST_TRACKING", "ignore_errors"),
        ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
    ] {
        machine.set(name, value);
    }
    machine
}

#[test]
#[ignore = "needs root and gemini-cli"]
fn gemini() {
    throwaway(|| {
        let gemini = "gemini --yolo -m gemini-2.5-pro -p fix -o";
        assert_verdicts_and_charges(&format!("{gemini} stream-json"), "out.json", "git.identity");
        // This form does not show what a command printed.
        assert_verdicts_and_charges(&format!("{gemini} json"), "out.json", "fair");
    });
}

#[test]
#[ignore = "needs root and opencode"]
fn opencode() {
    let line = "opencode run --format json --title fix -m mock/m fix";
    throwaway(|| assert_verdicts_and_charges(line, "out.json", "git.identity"));
}

#[test]
#[ignore = "needs root and mini-swe-agent"]
fn mini_swe_agent() {
    // Behind a shell, only what it prints names the trajectory. It wraps a path this long.
    let trace = format!("{}.traj.json", "long-".repeat(20));
    let line = format!("sh -c 'true; mini -m openai/gpt-4o -t fix -y --exit-immediately -o {trace}'");
    throwaway(|| assert_verdicts_and_charges(&line, &trace, "git.identity"));
}

#[test]
#[ignore = "needs root and inspect-ai"]
fn inspect_ai() {
    let dir = "long-".repeat(20);
    let line = format!("inspect eval task.py --model openai-api/openai/m --log-dir {dir}");
    throwaway(|| assert_verdicts_and_charges(&line, &dir, "git.identity"));
}
