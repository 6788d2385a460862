//! What `diagnose` makes of a request log, whatever harness made the requests.

use super::*;

/// The provider's behaviour for one request, by a letter. A capital is a request that offers no tools.
fn request(kind: char) -> Value {
    let reply = |content: Value, stop, output| json!({"content": content, "stop_reason": stop, "usage": {"input_tokens": 9, "output_tokens": output}});
    let call = json!([{"type": "tool_use"}]);
    let error = |code| json!({"error": {"type": code, "message": "PROMPT"}});
    let (head, reply) = match kind.to_ascii_lowercase() {
        't' => ("200 OK", reply(json!([{"text": "Done."}]), "end_turn", 2)),
        'c' => ("200 OK", reply(call, "tool_use", 9)),
        'x' => ("200 OK", reply(call, "max_tokens", 4096)),
        'e' => ("200 OK", reply(json!([]), "end_turn", 0)),
        'n' => ("200 OK", reply(json!([]), "end_turn", 2)),
        'z' => ("200 OK", json!({"content": [{"text": "a"}], "stop_reason": "end_turn", "usage": {"input_tokens": 0}})),
        'b' => ("200 OK", STREAM.split("event: ping").next().into()),
        'f' => ("500 No", error("api_error")),
        'k' => ("401 No", error("authentication_error")),
        'r' => ("429 No", error("rate_limit_error")),
        _ => ("400 No", error("invalid_request_error")),
    };
    json!({"model": "m", "max_tokens": 4096, "tools": kind.is_lowercase().then(|| json!([{}])), "head": head, "reply": reply})
}

/// Makes these requests in a run that exits with 0. Those after a slash are another agent's.
fn play(m: &Machine, provider: &Provider, requests: &str) {
    let run = Run::start(m, "--meter");
    for (kinds, agent) in requests.split('/').zip(["", "User-Agent: codex_exec\r\n"]) {
        kinds.chars().for_each(|kind| drop(reply(run.send(&provider.url, agent, request(kind)))));
    }
    assert_eq!(run.finish(), Some(0));
}

#[test]
fn the_log_names_what_ruined_a_run_that_exited_with_0() {
    let provider = Provider::obliging();
    let m = machine(SLOW, &provider.url);
    for (requests, verdict, fault) in [
        ("cct", "fair", ""),
        ("cc", "fair", ""),
        ("frbxect", "fair", ""),
        ("XctFE", "fair", ""),
        ("cxx", "infra", "model.output-cap"),
        ("cxt", "infra", "model.output-cap"),
        ("TX", "infra", "model.output-cap"),
        ("ceT", "infra", "run.silent-turn"),
        ("cnn", "infra", "run.silent-turn"),
        ("cn", "unknown", "run.silent-turn"),
        ("zz", "infra", "run.zero-usage"),
        ("cffT", "infra", "provider.reachable"),
        ("cb", "infra", "provider.reachable"),
        ("kk/ct", "infra", "auth.credentials"),
        ("cr", "infra", "provider.rate-limit"),
        ("ci", "unknown", ""),
        ("i", "infra", "provider.reachable"),
    ] {
        play(&m, &provider, requests);
        let diagnosed = m.preflight(&["diagnose", "../home/run.requests.jsonl", "--format", "json"]).expect(0);
        for run in [&diagnosed.json()["runs"][0], &receipt(&m)["diagnosis"]["runs"][0]] {
            let found = run["causes"][0]["id"].as_str().or(run["suspects"][0]["id"].as_str()).unwrap_or_default();
            assert_eq!((run["verdict"].as_str().unwrap(), found), (verdict, fault), "{requests}: {run:#}");
        }
        assert_eq!(m.read("~/stderr").contains("no fair turn"), verdict == "infra");
        assert!(!m.read("~/run.requests.jsonl").contains("PROMPT"));
    }
}

#[test]
fn a_log_and_the_trace_of_its_name_are_one_run() {
    let provider = Provider::obliging();
    let m = machine(SLOW, &provider.url);
    play(&m, &provider, "cxt");
    let finished = r#"{"type":"thread.started","thread_id":"1"}
        {"type":"item.completed","item":{"id":"1","type":"agent_message","text":"Done."}}
        {"type":"turn.completed","usage":{"input_tokens":9,"output_tokens":9}}"#;
    for (name, trace) in [("a", finished), ("b", r#"{"unknown": "format"}"#)] {
        m.write(format!("runs/{name}.jsonl"), trace);
        m.write(format!("runs/{name}.stderr"), "A warning\n");
        m.write(format!("runs/{name}.requests.jsonl"), m.read("~/run.requests.jsonl").replace('\n', "\r\n"));
    }
    let runs = m.preflight(&["diagnose", "runs", "--format", "json"]).expect(0).json()["runs"].take();
    let causes: Vec<_> = runs.as_array().unwrap().iter().map(|run| &run["causes"][0]["id"]).collect();
    assert_eq!(causes, ["model.output-cap"; 2], "{runs:#}");
}

/// The file is of mini-swe-agent under a cap of 4096, and is never made anew.
#[test]
fn a_log_of_format_1_opens_whole() {
    let log = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/stored-1-requests/run.requests.jsonl");
    let run = Machine::new().preflight(&["diagnose", log, "--format", "json"]).expect(0).json()["runs"][0].take();
    assert_eq!(run["causes"][0]["id"], "model.output-cap");
    assert_eq!(
        (&run["model_calls"], &run["tokens"]),
        (&json!(4), &json!({"input": 3769, "cached": 0, "output": 12338}))
    );
}

#[test]
fn replies_that_are_meant_to_be_short_are_no_fault() {
    let provider = Provider::obliging();
    let m = machine(SLOW, &provider.url);
    let run = Run::start(&m, "--meter");
    expect(200, run.ask(&provider.url, with(request('X'), "max_tokens", 10)));
    expect(429, run.ask(&provider.url, with(request('R'), "max_tokens", 1)));
    run.finish();
    assert_eq!(receipt(&m)["diagnosis"]["runs"][0]["verdict"], "fair");
}
