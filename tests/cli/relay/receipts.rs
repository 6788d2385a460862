//! What a metered run's receipt says, and how the meter ends a run.

use super::*;
use crate::support::{Disk, process::Process, throwaway};

#[test]
fn the_receipt_has_the_totals_and_what_was_really_used() {
    let provider = Provider::obliging();
    let m = machine(SLOW, &provider.url);
    let receipt_of = |cap: u64| {
        let run = Run::start(&m, "--meter");
        let token = run.env["HTTPS_PROXY"].split([':', '@']).nth(2).unwrap().to_owned();
        expect(200, run.ask(&provider.url, with(turn("large", 10), "max_tokens", cap)));
        expect(200, run.ask(&provider.url, json!({"model": "small"})));
        assert_eq!(run.finish(), Some(0));
        assert!(!m.read("~/run.json").contains(&token));
        receipt(&m)
    };
    let first = receipt_of(4096);
    assert_eq!(
        first["usage"],
        json!({"requests": 2, "input": 2000, "cached": 1200, "cache_write": 200, "output": 100, "waited_seconds": 0.0})
    );
    let wanted = json!({
        "hosts": [provider.url.trim_start_matches("http://")], "models": ["large", "small"],
        "output_caps": {"large": 4096}, "budget": null, "websocket_refused": false,
    });
    assert_eq!(first["conditions"]["meter"], wanted);
    assert_eq!((&first["findings"], &first["diagnosis"]["runs"][0]["verdict"]), (&json!([]), &json!("fair")));
    assert_eq!(lines(&m.read(first["request_log"].as_str().unwrap())).len(), 2);
    assert_eq!(first["request_log"], m.path("~/run.requests.jsonl").to_str().unwrap());
    assert_eq!(m.sh("ls ~/.local/state/preflight/receipts").stdout, "");

    m.write("first.json", first.to_string());
    receipt_of(32_000);
    let compared = m.preflight(&["diff", "first.json", "../home/run.json"]).expect(1);
    assert!(compared.stdout.contains("meter.output_caps.large"), "{compared:?}");
    // A log must not be taken for that of a later run.
    Run::start(&m, "").finish();
    assert!(!m.path("~/run.requests.jsonl").exists());
}

#[test]
fn usage_that_was_not_seen_is_never_zero() {
    let provider = Provider::obliging();
    let undeclared = Provider::obliging();
    let m = machine(SLOW, &provider.url);
    let unknown = |receipt: &Value| receipt["usage"]["input"].is_null() && receipt["usage"]["output"].is_null();

    let run = Run::start(&m, "--meter");
    expect(200, run.ask(&undeclared.url, "{}"));
    run.finish();
    let finding = &receipt(&m)["findings"][0];
    assert!(unknown(&receipt(&m)) && finding["status"] == "warn", "{finding}");
    assert!(finding["message"].as_str().unwrap().contains(undeclared.url.trim_start_matches("http://")));

    let run = Run::start(&m, "--meter");
    expect(200, run.ask(&provider.url, json!({"reply": {"content": [{"text": "a"}], "stop_reason": "end_turn"}})));
    run.finish();
    assert!(unknown(&receipt(&m)) && receipt(&m)["usage"]["unreported"] == 1);
}

#[test]
fn an_agent_that_ran_with_no_request_is_a_finding_though_another_was_seen() {
    let provider = Provider::obliging();
    let m = machine(SLOW, &provider.url);
    let mut run = Run::start(&m, "--meter");
    let agent = |name, arguments| format!(r#"bash -c "exec -a /opt/{name} sh -s {arguments}" <<<'sleep 2; :' &"#);
    m.write(
        "agents",
        [agent("claude", "hi"), agent("codex", "exec"), agent("gemini", "mcp list"), "wait".into()].join("\n"),
    );
    run.sh("bash agents");
    expect(200, reply(run.send(&provider.url, "User-Agent: codex_exec/0.177.4\r\n", "{}")));
    assert_eq!(run.finish(), Some(0));
    let findings = receipt(&m)["findings"].take();
    let found: Vec<_> = findings.as_array().unwrap().iter().map(|it| [&it["status"], &it["subject"]]).collect();
    assert_eq!(found, [["unknown", "claude"]]);
    assert!(m.read("~/stderr").contains("claude ran, and none of its requests passed through the meter"));

    // Another process of the same agent may be seen all the while.
    for (variable, reason) in [
        ("-u https_proxy -u HTTPS_PROXY", "without the meter"),
        ("ANTHROPIC_BASE_URL=https://other.test", "with other.test"),
    ] {
        let mut run = Run::start(&m, "--meter");
        m.write("agents", format!("env {variable} {} wait", agent("claude", "hi")));
        run.sh("bash agents");
        expect(200, reply(run.send(&provider.url, "User-Agent: claude-cli/2\r\n", "{}")));
        run.finish();
        assert!(receipt(&m)["findings"][0]["message"].as_str().unwrap().contains(reason), "{:#}", receipt(&m));
    }
}

#[test]
fn a_spent_budget_refuses_requests_and_ends_the_run() {
    let provider = Provider::obliging();
    let m = machine(SLOW, &provider.url);
    let mut run = Run::start(&m, "--budget 2_000 --grace 2s");
    expect(200, run.ask(&provider.url, turn("m", 10)));
    expect(200, run.ask(&provider.url, turn("m", 10)));
    let [codex, other] = ["User-Agent: codex_exec/1\r\n", ""].map(|agent| run.send(&provider.url, agent, "{}"));
    expect(400, reply(codex));
    assert!(expect(402, reply(other)).contains("its budget of 2000 tokens"));
    assert_eq!(run.process.wait(), Some(124));
    let ended = receipt(&m);
    assert_eq!((&ended["ending"]["kind"], &ended["usage"]["requests"]), (&json!("budget"), &json!(2)));
    assert!(provider.asked().len() == 2 && ended["diagnosis"]["runs"][0]["verdict"] == "fair");

    // A run that needs no further request has finished, however much its last one used.
    let run = Run::start(&m, "--budget 1");
    expect(200, run.ask(&provider.url, "{}"));
    assert_eq!(run.finish(), Some(0));
}

#[test]
fn a_wait_for_a_turn_is_no_stall_and_a_silent_provider_is() {
    let provider = Provider::new(|_, _| std::thread::sleep(SOON * 4));
    let m = machine(SLOW, &provider.url);
    m.preflight(&["quota", "hold", "q", "--retry-after", "1h"]).expect(0);
    let mut run = Run::start(&m, "--quota q --stall 3s");
    let _stream = run.send(&provider.url, "", turn("m", 10));
    assert!(!eventually(Duration::from_secs(5), || run.process.0.try_wait().unwrap().is_some()));
    m.preflight(&["quota", "reset", "q"]).expect(0);
    assert_eq!(run.process.wait(), Some(124));
    let ended = receipt(&m);
    assert!(ended["usage"]["waited_seconds"].as_f64().unwrap() > 4.0 && ended["ending"]["kind"] == "stall");
    assert_eq!(ended["diagnosis"]["runs"][0]["causes"][0]["id"], "run.stall");
    assert!(spent(&m, "tokens") > 0);
}

#[test]
fn when_the_meter_dies_requests_fail_and_the_receipt_says_why() {
    let provider = Provider::obliging();
    let m = machine(SLOW, &provider.url);
    let mut run = Run::start(&m, "--quota q");
    expect(200, run.ask(&provider.url, "{}"));
    assert!(eventually(SOON, || m
        .sh("cat ~/.local/state/preflight/receipts/* | grep -c -e text -e unfinished")
        .stdout
        == "2\n"));
    let supervisor = Process::all().find(|process| process.parent == run.process.0.id() as i32).unwrap();
    process::signal(supervisor.pid, Signal::SIGKILL);
    assert_eq!(run.process.wait(), Some(137));
    assert!(TcpStream::connect(run.env["HTTPS_PROXY"].rsplit('@').next().unwrap()).is_err());
    let ended = receipt(&m);
    assert!(ended["ending"]["kind"] == "meter-failed" && ended["schema"] == 1, "{ended:#}");
    assert_eq!(ended["request_log"], m.path("~/run.requests.jsonl").to_str().unwrap());
    assert_eq!(lines(&m.read("~/run.requests.jsonl")).len(), 1);
}

#[test]
fn a_run_with_an_unknown_quota_is_not_started() {
    let m = machine(SLOW, "http://localhost");
    let ran = m.preflight(&["run", "--only", "run.exclusive", "--quota", "qq", "--", "touch", "began"]).expect(125);
    assert!(ran.stderr.contains("did you mean `q`?") && !m.path("began").exists(), "{ran:?}");
    m.preflight(&["run", "--budget", "0", "--", "true"]).expect(2);
}

#[test]
#[ignore = "needs root"]
fn a_hung_disk_stops_no_stream_and_lets_one_more_request_through() {
    throwaway(|| {
        let provider = Provider::obliging();
        let m = machine(&format!("{SLOW}\nmax_wait = '1s'"), &provider.url);
        let mut disk = Disk::mount(m.path("~/.local/state/preflight/quota"));
        let run = Run::start(&m, "--quota q");
        expect(200, run.ask(&provider.url, "{}"));
        await_calls(&m, 0, 0);
        disk.freeze();
        // Its turn was free, and only writing that down hangs.
        expect(200, run.ask(&provider.url, "{}"));
        assert!(expect(503, run.ask(&provider.url, "{}")).contains("q.json does not answer"));
        disk.thaw();
        assert_eq!(run.finish(), Some(0));
        assert!(provider.asked().len() == 2 && receipt(&m)["findings"][0]["subject"] == "quota");
        assert_about(spent(&m, "tokens"), 2100);
    });
}

#[test]
fn a_report_counts_once_the_tokens_of_a_run_inside_a_run() {
    let [shared, inner_only] = [(); 2].map(|()| Provider::obliging());
    let m = machine(SLOW, &shared.url);
    m.write("prices.toml", "prices.m = { input = 1000, cached = 0, cache_write = 0, output = 0 }");
    let run = "run --only run.exclusive --meter";
    let inner = format!("env OPENAI_BASE_URL={} preflight {run} --lock l --receipt out/inner.json", inner_only.url);
    let show = "echo $HTTPS_PROXY";
    let script = format!("{show}; {inner} -- sh -c '{show}; cat'");
    let words = run.split(' ').chain(["--receipt", "out/outer.json", "--", "sh", "-c", &script]);
    let mut process = Running::start(&m, &words.collect::<Vec<_>>());
    let [outer, inner] = process.lines().take(2).collect::<Vec<_>>().try_into().unwrap();
    let mut run = Run { env: BTreeMap::from([("HTTPS_PROXY".into(), outer)]), process };
    expect(200, run.ask(&shared.url, turn("m", 10)));
    run.env.insert("HTTPS_PROXY".into(), inner);
    expect(200, run.ask(&shared.url, turn("m", 10)));
    expect(200, run.ask(&inner_only.url, with(turn("m", 10), "reply", STREAM.replace(":50}", ":70}"))));
    assert_eq!(run.finish(), Some(0));

    let sums = |paths: &str| {
        let report = m.sh(&format!("preflight report -p ./prices.toml --format json {paths}")).expect(0).json();
        let runs = report["runs"].as_array().unwrap().iter();
        runs.map(|run| json!([run["tokens"]["output"], run["cost"]])).collect::<Value>()
    };
    assert_eq!(sums("out"), json!([[120, 0.6], [50, 0.3]]));
    assert_eq!(sums("out/outer.json"), json!([[100, 0.6]]));
}

#[test]
fn a_task_that_a_sweeps_budget_left_no_turn_is_repeated_and_the_sweep_is_not() {
    let provider = Provider::obliging();
    let m = machine(SLOW, &provider.url);
    let run = "run --only run.exclusive";
    let task =
        format!("preflight {run} --meter --lock l --receipt out/$task.json -- sh -c 'echo $HTTPS_PROXY; read _'");
    let script = format!("for task in 1 2 3; do {task}; done");
    let options = format!("{run} --budget 2000 --grace 1m --receipt out/sweep.json -- sh -c");
    let mut process = Running::start(&m, &options.split(' ').chain([&*script]).collect::<Vec<_>>());
    for statuses in [&[200][..], &[200, 402], &[402]] {
        let env = BTreeMap::from([("HTTPS_PROXY".into(), process.lines().next().unwrap())]);
        let run = Run { env, process };
        statuses.iter().for_each(|&status| _ = expect(status, run.ask(&provider.url, turn("m", 10))));
        process = run.process;
        writeln!(process.0.stdin.as_ref().unwrap()).unwrap();
    }
    assert_eq!(process.wait(), Some(124));

    let report = m.sh("preflight report --format json out").expect(0).json();
    let verdicts: Value = report["runs"].as_array().unwrap().iter().map(|run| run["verdict"].clone()).collect();
    assert_eq!(verdicts, json!(["fair", "unknown", "infra"]), "{report:#}");
    assert_eq!(report["totals"]["tokens"]["input"], 2000);
    let repeats = m.sh("preflight report --repeat out").expect(0);
    assert!(repeats.stdout == "out/3.json\n" && repeats.stderr.contains("out/sweep.json"), "{repeats:?}");
}
