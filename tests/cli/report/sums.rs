//! Tokens, cost and time.

use super::*;

fn logged(m: &Machine, run: &str) -> Vec<Value> {
    m.read(format!("runs/{run}.requests.jsonl")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn sum(entries: &[Value], pointer: &str) -> f64 {
    entries.iter().filter_map(|entry| entry.pointer(pointer)?.as_f64()).sum()
}

#[track_caller]
fn assert_near(found: &Value, wanted: f64, tolerance: f64) {
    assert!((found.as_f64().unwrap() - wanted).abs() <= tolerance, "{found} is not {wanted}");
}

#[test]
fn a_cost_is_from_the_profile_or_else_the_agent_and_is_never_made_up() {
    let mut m = with_bakeoff();
    let cost = |m: &Machine, run: &str| run_at(&report(m, "runs"), &format!("runs/{run}.json"))["cost"].clone();
    let result: Value = serde_json::from_str(m.read("runs/claude/logging.jsonl").lines().last().unwrap()).unwrap();
    assert_near(&cost(&m, "claude/logging"), result["total_cost_usd"].as_f64().unwrap(), 1e-9);
    assert_eq!(cost(&m, "codex/logging"), Value::Null);
    let totals = &report(&m, "runs")["totals"];
    assert_eq!((&totals["cost"], &totals["runs_without_cost"]), (&Value::Null, &json!(5)));

    m.profile("prices.gpt-5 = { input = 2, output = 10 }\nprices.claude-sonnet-4-5 = { input = 0.5, output = 0 }");
    for (run, input, output) in [("codex/logging", 2.0, 10.0), ("claude/logging", 0.5, 0.0)] {
        let log = logged(&m, run);
        let wanted = (sum(&log, "/usage/input") * input + sum(&log, "/usage/output") * output) / 1e6;
        assert_near(&cost(&m, run), wanted, 1e-9);
        // With no log, the model is the one that the receipt names.
        m.sh(&format!("rm runs/{run}.*jsonl")).expect(0);
        assert_near(&cost(&m, run), wanted, 1e-9);
    }
}

#[test]
fn each_model_and_the_cache_have_their_own_price() {
    let mut m = Machine::new();
    let request = |model: &str, cached: u64| {
        let usage = json!({"input": 1_000_000, "cached": cached, "output": 100_000});
        json!({"schema": 1, "api": "chat", "outcome": "text", "waited_seconds": 0, "model": model, "usage": usage})
    };
    m.write("a.requests.jsonl", format!("{}\n{}\n", request("vendor/large", 400_000), request("small", 500_000)));
    let large = "prices.large = { input = 10, cached = 1, output = 50 }";
    m.profile(large);
    let totals = &report(&m, ".")["totals"];
    assert_eq!((&totals["cost"], &totals["missing_prices"]), (&Value::Null, &json!([r#"prices."small""#])));
    m.profile(&format!("{large}\nprices.small = {{ input = 1, output = 2 }}"));
    let totals = &report(&m, ".")["totals"];
    assert_eq!((&totals["cost"], &totals["missing_prices"]), (&Value::Null, &json!([r#"prices."small".cached"#])));
    assert!(m.preflight(&["report", "."]).stdout.contains(r#"prices."small".cached"#));
    m.profile(&format!("{large}\nprices.small = {{ input = 1, cached = 0.5, output = 2 }}"));
    assert_eq!(report(&m, ".")["totals"]["cost"], 12.35);
}

#[test]
fn a_write_to_the_cache_has_its_own_price() {
    let mut m = with_bakeoff();
    let traces = [
        ("bakeoff/claude/logging.jsonl", r#""cacheCreationInputTokens":"#, 7),
        ("bakeoff/codex/logging.jsonl", r#""cache_write_input_tokens":"#, 7),
        // Each of its steps has its own count.
        ("traces/opencode-1.19.5/healthy/stream.jsonl", r#""write":"#, 3 * 7),
    ];
    for (trace, field, wanted) in traces {
        let text = std::fs::read_to_string(format!("{FIXTURES}/{trace}")).unwrap();
        m.write("a.jsonl", text.replace(&format!("{field}0"), &format!("{field}7")));
        let written = report(&m, "a.jsonl")["totals"]["tokens"]["cache_write"].as_u64();
        assert_eq!(written, Some(wanted), "{trace}");
    }

    let usage = json!({"input": 1_000_000, "cached": 700_000, "cache_write": 200_000, "output": 0});
    let request =
        json!({"schema": 1, "api": "chat", "outcome": "text", "waited_seconds": 0, "model": "m", "usage": usage});
    m.write("b.requests.jsonl", request.to_string());
    for (price, cost) in [("", Value::Null), ("cache_write = 3.75,", json!(1.26))] {
        m.profile(&format!("prices.m = {{ input = 3, cached = 0.3, {price} output = 15 }}"));
        assert_eq!(report(&m, "b.requests.jsonl")["totals"]["cost"], cost);
    }
}

#[test]
fn prices_are_checked_and_are_no_condition() {
    let mut m = Machine::new();
    for (price, words) in
        [("input = 1", "`output`"), ("input = -1, output = 1", "from 0"), ("input = nan, output = 1", "input")]
    {
        m.profile(&format!("prices.m = {{ {price} }}"));
        let ran = m.preflight(&["report", "."]).expect(2);
        assert!(ran.stderr.contains(words) && ran.stderr.contains("profile.toml"), "{ran:?}");
    }
    for (name, profile) in [("a", ""), ("b", "prices.m = { input = 1, output = 1 }")] {
        m.profile(profile);
        run(&m, &format!("--label task={name} --receipt {name}.json"), "true");
    }
    m.preflight(&["diff", "a.json", "b.json"]).expect(0);
}

#[test]
fn time_is_split_as_far_as_it_is_known() {
    let m = with_bakeoff();
    let found = report(&m, "runs");
    let run = run_at(&found, "runs/gemini/logging.json");
    let log = logged(&m, "gemini/logging");
    let seconds = |entry: &Value| {
        let [started, ended] =
            ["started", "ended"].map(|key| entry[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
        ended.duration_since(started).as_secs_f64()
    };
    let waited = sum(&log, "/waited_seconds");
    assert!(waited > 1.0);
    assert_near(&run["waited_seconds"], waited, 0.001);
    assert_near(&run["model_seconds"], log.iter().map(seconds).sum::<f64>() - waited, 0.001);
    assert_near(&run["seconds"], seconds(&serde_json::from_str(&m.read("runs/gemini/logging.json")).unwrap()), 0.001);

    m.sh("rm runs/codex/*.requests.jsonl").expect(0);
    let found = report(&m, "runs");
    assert_eq!(run_at(&found, "runs/codex/logging.json")["model_seconds"], Value::Null);
    let totals = &found["totals"];
    let parts = ["waited", "model", "other", "unsplit"].map(|part| totals[format!("{part}_seconds")].as_f64().unwrap());
    assert!(parts.iter().all(|part| *part > 0.0), "{totals}");
    assert_near(&totals["seconds"], parts.iter().sum(), 0.005);
}

#[test]
fn a_sum_that_lacks_a_part_says_so() {
    let m = with_bakeoff();
    let copy = "mkdir out/logs; cd $FIXTURES/traces; cp claude-2.1.358/healthy/stream.jsonl $OLDPWD/out/logs/1.jsonl
                cp codex-0.159.1/429/stream.jsonl $OLDPWD/out/logs/2.jsonl";
    run(&m, "--receipt out/a.json --trace out/logs", copy);
    for (path, is_part) in [("out", true), ("runs/claude/timeouts.json", true), ("runs/claude/logging.json", false)] {
        assert_eq!(report(&m, path)["runs"][0]["counted_in_part"], is_part, "{path}");
        assert_eq!(m.preflight(&["report", path]).stdout.contains('≥'), is_part, "{path}");
    }
}

#[test]
fn a_trace_that_left_tokens_out_says_so() {
    let m = with_bakeoff();
    let killed = "head -n 2 runs/claude/logging.jsonl";
    for (make, is_part) in [
        (killed, true),
        (&format!("{killed}; cat runs/claude/logging.jsonl"), true),
        ("cat runs/codex/logging.jsonl $FIXTURES/traces/codex-0.159.1/429/stream.jsonl", true),
        ("cat $FIXTURES/traces/opencode-1.19.5/healthy/stream.jsonl", false),
        ("cat runs/codex/logging.jsonl runs/codex/spelling.jsonl", false),
    ] {
        m.sh(&format!("({make}) >a.jsonl")).expect(0);
        assert_eq!(report(&m, "a.jsonl")["runs"][0]["counted_in_part"], is_part, "{make}");
    }
}

#[test]
fn a_resumed_session_is_not_counted_again() {
    let m = with_bakeoff();
    for (name, lines) in [("1", "1,5"), ("2", "6,10")] {
        let script = format!("sed -n {lines}p $FIXTURES/traces/codex-0.159.1/resume/stream.jsonl >out/{name}.jsonl");
        run(&m, &format!("--receipt out/{name}.json --trace out/{name}.jsonl"), &script);
    }
    let each_run = json!({"input": 120, "cached": 20, "output": 30});
    for remove in ["", "rm out/1.jsonl", "rm out/2.jsonl"] {
        m.sh(remove).expect(0);
        assert_eq!(each(&report(&m, "out")["runs"], "tokens"), json!([each_run, each_run]), "{remove}");
    }
}

#[test]
fn an_agents_own_cost_does_not_stand_for_far_more_tokens_than_it_counted() {
    let m = with_bakeoff();
    let log = m.read("runs/claude/logging.requests.jsonl");
    m.write("runs/claude/logging.requests.jsonl", log.repeat(2));
    edit(&m, "runs/claude/logging.json", |receipt| receipt["diagnosis"]["runs"][0]["cost"] = json!(0.2));
    assert_eq!(report(&m, "runs/claude/logging.json")["runs"][0]["cost"], Value::Null);
}

#[test]
fn a_trace_alone_gives_its_model_and_the_time_that_it_took() {
    let m = with_bakeoff();
    for (trace, has_time) in [
        ("claude-2.1.358/healthy/stream.jsonl", true),
        ("gemini-0.72.0/healthy/stream.jsonl", false),
        ("gemini-0.72.0/json-healthy/output.json", false),
        ("mini-swe-agent-2.4.6/healthy.traj.json", false),
        ("inspect-ai-0.3.299/healthy.eval", true),
    ] {
        let run = &report(&m, &format!("$FIXTURES/traces/{trace}"))["runs"][0];
        let model = run["models"][0].as_str().unwrap_or_else(|| panic!("{run}"));
        m.write("prices.toml", format!("prices.'{model}' = {{ input = 1, cached = 1, output = 1 }}"));
        let priced = &report(&m, &format!("-p ./prices.toml $FIXTURES/traces/{trace}"))["runs"][0];
        let tokens = ["input", "output"].map(|kind| run["tokens"][kind].as_f64().unwrap());
        assert_near(&priced["cost"], (tokens[0] + tokens[1]) / 1e6, 1e-9);
        assert!(!has_time || run["model_seconds"].as_f64().unwrap() > 0.0, "{run}");
    }
}
