//! Each request's turn on the quota.

use super::*;

/// Takes the quota's only slot, and returns what frees it.
fn occupy(m: &Machine) -> impl FnOnce() {
    let pid = std::process::id().to_string();
    let lease = m.preflight(&["quota", "acquire", "q", "--tokens", "1", "--pid", &pid]).expect(0).stdout;
    move || drop(m.preflight(&["quota", "settle", "q", lease.trim(), "--tokens", "0"]).expect(0))
}

#[test]
fn each_budget_is_charged_what_the_reply_reports() {
    let provider = Provider::obliging();
    for (count_cached, input) in [(true, 1000), (false, 400)] {
        let budgets =
            format!("{SLOW}\ninput_tokens = 9000\noutput_tokens = 900\nrequests = 9\ncount_cached = {count_cached}");
        let m = machine(&budgets, &provider.url);
        let served = Served::start(&m, &provider.url);
        expect(200, served.ask(turn("m", 20_000)));
        expect(500, served.ask(with(with(turn("m", 8000), "head", "500 No"), "reply", "")));
        for (budget, wanted) in [("tokens", input + 50), ("input_tokens", input), ("output_tokens", 50)] {
            assert_about(spent(&m, budget), wanted);
        }
        assert_eq!(spent(&m, "requests"), 2);
    }
}

#[test]
fn a_request_larger_than_the_budget_is_admitted_in_its_turn() {
    let provider = Provider::obliging();
    let m = machine("tokens = 500\nwindow = '300ms'\nconcurrency = 1", &provider.url);
    let served = Served::start(&m, &provider.url);
    let free = occupy(&m);
    let mut streams = Vec::new();
    for (model, bytes) in [("small", 10), ("huge", 400_000), ("last", 10)] {
        streams.push(served.send(turn(model, bytes)));
        await_calls(&m, 1, streams.len());
    }
    free();
    streams.into_iter().for_each(|stream| drop(expect(200, reply(stream))));
    let models: Vec<_> = provider.asked().into_iter().map(|asked| asked.json["model"].clone()).collect();
    assert_eq!(models, ["small", "huge", "last"]);
    assert!(served.finish(&m).iter().all(|line| line["waited_seconds"].as_f64().unwrap() > 0.0));
}

#[test]
fn a_client_that_hangs_up_frees_its_place_and_a_cut_stream_keeps_its_reservation() {
    let provider = Provider::obliging();
    let m = machine(&format!("{SLOW}\nconcurrency = 1"), &provider.url);
    let served = Served::start(&m, &provider.url);
    let free = occupy(&m);
    let stream = served.send(turn("m", 40_000));
    let reserved = await_calls(&m, 1, 1)["queue"][0]["tokens"].as_i64().unwrap();
    drop(stream);
    await_calls(&m, 1, 0);
    free();
    assert!(spent(&m, "tokens") == 0 && provider.asked().is_empty());

    served.ask(with(turn("m", 40_000), "reply", STREAM.split("event: ping").next().unwrap()));
    assert!((reserved..reserved + 200).contains(&spent(&m, "tokens")));
    assert_eq!(served.finish(&m).iter().map(|line| &line["outcome"]).collect::<Vec<_>>(), ["abandoned", "broken"]);
}

#[test]
fn a_client_that_hangs_up_on_a_silent_provider_frees_its_slot() {
    let provider = Provider::new(|_, out| {
        http::respond(out, EVENTS, "");
        std::thread::sleep(SOON * 4);
    });
    let m = machine(&format!("{SLOW}\nconcurrency = 1"), &provider.url);
    let served = Served::start(&m, &provider.url);
    let mut stream = served.send(turn("m", 40_000));
    read_until(&mut stream, "\r\n\r\n");
    drop(stream);
    assert!(spent(&m, "tokens") > 10_000);
}

#[test]
fn a_429_holds_everyone_back_for_as_long_as_it_says() {
    let provider = Provider::obliging();
    let m = machine(SLOW, &provider.url);
    let served = Served::start(&m, &provider.url);
    let error = |error: Value| json!({"error": error});
    for (head, body, cap, seconds) in [
        ("429 No\nretry-after: 900", json!({}), 99, 900),
        ("429 No\nretry-after: 1\nretry-after-ms: 500000", json!({}), 99, 500),
        ("429 No", error(json!({"details": [{"retryDelay": "300s"}]})), 99, 300),
        ("429 No", json!({}), 99, 60),
        ("429 No\nx-ratelimit-reset-tokens: 200ms", json!({}), 99, 0),
        ("429 No", error(json!({"code": "rate_limit_exceeded", "message": "Request too large for m"})), 99, 0),
        ("429 No", error(json!({"code": "insufficient_quota"})), 99, 0),
        ("429 No\nretry-after: 900", json!({}), 1, 0),
    ] {
        let reply = expect(429, served.ask(json!({"max_tokens": cap, "head": head, "reply": body})));
        assert!(reply.contains(&body.to_string()) && head.lines().all(|line| reply.contains(line)), "{reply}");
        let hold = await_calls(&m, 0, 0)["hold"].as_f64().unwrap() as i64;
        assert!((seconds - 30..=seconds).contains(&hold), "{head}: {hold}");
        m.preflight(&["quota", "reset", "q"]).expect(0);
    }
    assert_eq!(provider.asked().len(), 8);
}

#[test]
fn a_header_lowers_the_limit_of_its_own_model_and_raises_none() {
    let provider = Provider::obliging();
    // The quota allows 2 tokens a minute.
    let m = machine("tokens = 120000\nwindow = '1000h'", &provider.url);
    let served = Served::start(&m, &provider.url);
    for (model, limit, cost) in
        [("small", "1", 2100), ("small", "", 2100), ("large", "9000", 1050), ("other", "-1", 1050)]
    {
        let before = spent(&m, "tokens");
        expect(200, served.ask(with(turn(model, 10), "head", format!("{EVENTS}\nx-ratelimit-limit-tokens: {limit}"))));
        assert_about(spent(&m, "tokens") - before, cost);
    }
    served.finish(&m);
    assert_eq!(m.read("~/stderr").matches("states a lower limit for small").count(), 1);
}

#[test]
fn where_cached_input_is_free_only_what_is_new_is_reserved() {
    let provider = Provider::obliging();
    let m = machine(&format!("{SLOW}\nconcurrency = 1\ncount_cached = false"), &provider.url);
    let served = Served::start(&m, &provider.url);
    let conversation = |first: &str, more: &str| json!({"model": "m", "messages": [first.repeat(4000), more]});
    expect(200, served.ask(conversation("a", "")));
    await_calls(&m, 0, 0);
    let _held = occupy(&m);
    let _same = served.send(conversation("a", "more"));
    await_calls(&m, 1, 1);
    let _other = served.send(conversation("b", "more"));
    let queue = &await_calls(&m, 1, 2)["queue"];
    let [same, other] = [0, 1].map(|place| queue[place]["tokens"].as_u64().unwrap());
    assert!(same < 300 && other > 1000, "{queue}");
}

#[test]
fn a_wait_that_runs_out_is_refused_and_never_sent() {
    let provider = Provider::obliging();
    let m = machine(&format!("{SLOW}\nmax_wait = '300ms'"), &provider.url);
    m.preflight(&["quota", "hold", "q", "--retry-after", "1h"]).expect(0);
    let run = Run::start(&m, "--quota q");
    assert!(expect(429, run.ask(&provider.url, turn("m", 10))).contains("quota q: gave up after"));
    run.finish();
    let receipt = receipt(&m);
    assert!(provider.asked().is_empty() && receipt["usage"]["requests"] == 0);
    assert_eq!((&receipt["findings"][0]["id"], &receipt["findings"][0]["status"]), (&json!("meter"), &json!("fail")));
    assert_eq!(receipt["diagnosis"]["runs"][0]["causes"][0]["id"], "meter");
}

#[test]
fn gemini_is_told_that_its_request_is_being_processed() {
    let provider = Provider::obliging();
    let m = machine("concurrency = 1", &provider.url);
    let served = Served::start(&m, &provider.url);
    let free = occupy(&m);
    let [mut gemini, other] =
        ["User-Agent: GeminiCLI/0.72.0\r\n", ""].map(|agent| post(connect(&served.url), "/v1/messages", agent, "{}"));
    assert_eq!(read_until(&mut gemini, "\r\n\r\n"), "HTTP/1.1 102 Processing\r\n\r\n");
    free();
    assert!(reply(gemini).contains("HTTP/1.1 200 OK"));
    expect(200, reply(other));
}

#[test]
fn a_call_inside_a_paced_run_is_not_charged_again() {
    let provider = Provider::obliging();
    let m = machine(&format!("{SLOW}\nconcurrency = 1\nmax_wait = '20s'"), &provider.url);
    let mut run = Run::start(&m, "--quota q");
    // As an MCP server would be, it is left with little but PATH.
    let inner = r#"env -i PATH="$PATH" HOME="$HOME" PREFLIGHT_PROFILE="$PREFLIGHT_PROFILE" preflight"#;
    run.sh(&format!("{inner} quota run q -- sh -c 'touch began; until [ -e over ]; do sleep 0.05; done' >/dev/null &"));
    assert!(eventually(SOON, || m.path("began").exists()));
    let lease = run.sh(&format!("{inner} quota acquire q --tokens 500"));
    expect(200, run.ask(&provider.url, turn("m", 10)));
    assert_eq!(run.sh(&format!("{inner} quota settle q {lease} --tokens 1050; echo $?; touch over")), "0");
    run.finish();
    assert_about(spent(&m, "tokens"), 1050);
}

#[test]
fn a_quota_run_around_a_paced_run_is_not_charged_again() {
    let provider = Provider::obliging();
    let m = machine(&format!("{SLOW}\nconcurrency = 1\nmax_wait = '20s'"), &provider.url);
    let printed = r#"{"type":"result","session_id":"s","usage":{"input_tokens":1000,"output_tokens":50}}"#;
    let script = format!("echo $HTTPS_PROXY; read -r _; echo '{printed}'");
    let command = "quota run q -- preflight run --only run.exclusive --quota q -- sh -c";
    let mut process = Running::start(&m, &[command.split(' ').collect(), vec![&*script]].concat());
    let env = BTreeMap::from([("HTTPS_PROXY".into(), process.lines().next().unwrap())]);
    let run = Run { env, process };
    expect(200, run.ask(&provider.url, turn("m", 10)));
    assert_eq!(run.finish(), Some(0));
    assert_about(spent(&m, "tokens"), 1050);
}

#[test]
fn an_image_is_reserved_as_an_image_and_teaches_nothing_of_text() {
    let provider = Provider::obliging();
    let m = machine(&format!("{SLOW}\nconcurrency = 1"), &provider.url);
    let served = Served::start(&m, &provider.url);
    let file = "QUJD".repeat(50_000);
    let images = [json!({"source": {"data": file}}), json!({"image_url": format!("data:image/png;base64,{file}")})];
    let images = images.map(|image| json!({"messages": [image]}));
    for image in images.iter().cycle().take(6) {
        expect(200, served.ask(image));
    }
    await_calls(&m, 0, 0);
    let _held = occupy(&m);
    let mut streams = Vec::new();
    for (request, tokens) in [(&images[0], 1000..2500), (&images[1], 1000..2500), (&turn("m", 100_000), 18_000..30_000)]
    {
        streams.push(served.send(request));
        let reserved = await_calls(&m, 1, streams.len())["queue"][streams.len() - 1]["tokens"].as_u64().unwrap();
        assert!(tokens.contains(&reserved), "{reserved}");
    }
}

#[test]
fn a_cold_burst_is_held_to_the_output_budget_and_a_small_cap_is_not() {
    let provider = Provider::new(|_, _| std::thread::sleep(SOON * 4));
    for (cap, running) in [(4000, 4), (5, 6)] {
        let m = machine("output_tokens = 10000\nwindow = '1000h'", &provider.url);
        let served = Served::start(&m, &provider.url);
        let _streams = [(); 6].map(|()| served.send(with(turn("m", 10), "max_tokens", cap)));
        await_calls(&m, running, 6 - running);
    }
}

#[test]
fn a_stream_with_no_usage_pays_for_what_it_held() {
    let provider = Provider::obliging();
    let chunk = |delta: Value| format!("data: {}\n\n", json!({"choices": [{"delta": delta}]}));
    let chat = chunk(json!({"content": "word"})).repeat(6000) + "data: [DONE]\n\n";
    let delta =
        STREAM.split_inclusive("\n\n").nth(2).unwrap().replace("_start", "_delta").replace(r#""""#, r#""word""#);
    for (path, stream) in [("/chat/completions", chat), ("/v1/messages", delta.repeat(6000))] {
        let m = machine("output_tokens = 100000\nwindow = '1000h'", &provider.url);
        let served = Served::start(&m, &provider.url);
        reply(post(connect(&served.url), path, "", json!({"max_tokens": 1000, "reply": stream})));
        let spent = spent(&m, "output_tokens");
        assert!((5900..20_000).contains(&spent), "{path}: {spent}");
    }
}

#[test]
fn serve_finishes_the_requests_in_flight_when_it_is_asked_to_stop() {
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = Mutex::new(released);
    let provider = Provider::new(move |asked, out| {
        if asked.json["model"] == "slow" {
            let _ = released.lock().unwrap().recv();
        }
        oblige(asked, out);
    });
    let m = machine(SLOW, &provider.url);
    let mut served = Served::start(&m, &provider.url);
    let stream = served.send(turn("slow", 10));
    assert!(eventually(SOON, || provider.asked().len() == 1));
    process::signal(served.process.0.id() as i32, Signal::SIGTERM);
    assert!(eventually(SOON, || served.ask("{}").contains("the relay is stopping")));
    drop(release);
    assert!(expect(200, reply(stream)).contains("message_stop"));
    assert_eq!(served.process.wait(), Some(143));
}

#[test]
fn a_run_inside_a_run_pays_once_whichever_knows_the_provider() {
    let [shared, inner_only] = [(); 2].map(|()| Provider::obliging());
    let m = machine(&format!("{SLOW}\nconcurrency = 1\nmax_wait = '20s'"), &shared.url);
    let options = "run --only run.exclusive --quota q";
    let inner = format!("env OPENAI_BASE_URL={} preflight {options} --lock l --receipt inner.json", inner_only.url);
    let command = format!("{options} --budget 1000 --grace 1m -- {inner} -- sh -c");
    let mut process = Running::start(&m, &[command.split(' ').collect(), vec!["echo $HTTPS_PROXY; cat"]].concat());
    let env = BTreeMap::from([("HTTPS_PROXY".into(), process.lines().next().unwrap())]);
    let run = Run { env, process };
    expect(200, run.ask(&inner_only.url, turn("m", 10)));
    expect(200, run.ask(&shared.url, turn("m", 10)));
    expect(402, run.ask(&shared.url, turn("m", 10)));
    assert_eq!(run.finish(), Some(124));
    assert_about(spent(&m, "tokens"), 2100);
    assert!(!shared.asked()[0].headers.contains("preflight") && !inner_only.asked()[0].headers.contains("preflight"));
    let inner: Value = serde_json::from_str(&m.read("inner.json")).unwrap();
    assert!(inner["usage"]["requests"] == 2 && inner["diagnosis"]["runs"][0]["verdict"] == "fair", "{inner:#}");
}
