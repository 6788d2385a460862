//! What passes through the relay, and how.

use std::sync::{
    atomic::{AtomicUsize, Ordering},
    mpsc,
};

use super::*;

#[test]
fn a_request_and_its_reply_pass_unchanged_and_the_log_holds_neither() {
    let provider = Provider::new(|_, out| {
        let head = format!("HTTP/1.1 200 Fine\r\nX-Odd-CASE: 1\r\nContent-Length: {}\r\n\r\n", STREAM.len());
        write!(out, "{head}{STREAM}").unwrap();
    });
    let m = machine(SLOW, &provider.url);
    let served = Served::start(&m, &format!("{}/gateway/", provider.url));
    let body = "\u{feff} {\"messages\" : [\"PROMPT \\ud83d\"],\n\"max_tokens\":4096, \"model\":\"m\"}";
    let headers = "x-api-KEY: hunter2\r\nZ: 1\r\nAccept-Encoding: br, zstd\r\nA: 2\r\n";
    let reply = reply(post(connect(&served.url), "/v1/messages?key=hunter2", headers, body));
    assert!(reply.starts_with("HTTP/1.1 200 Fine\r\nX-Odd-CASE: 1\r\n") && reply.ends_with(STREAM), "{reply}");

    let [asked] = &provider.asked()[..] else { panic!() };
    let host = provider.url.trim_start_matches("http://");
    let wanted = format!(
        "POST /gateway/v1/messages?key=hunter2 HTTP/1.1\r\nHost: {host}\r\n{headers}Connection: close\r\nContent-Length: {}",
        body.len()
    );
    assert_eq!((asked.head.join("\r\n"), &asked.body[..]), (wanted, body.as_bytes()));
    let mut log = served.finish(&m);
    log[0].as_object_mut().unwrap().retain(|name, _| !["started", "ended", "waited_seconds"].contains(&&**name));
    let wanted = json!({
        "schema": 1, "agent": null, "host": host, "api": "messages", "model": "m", "cap": 4096, "tools": false,
        "status": 200, "outcome": "text", "stop": "end_turn",
        "usage": {"input": 1000, "cached": 600, "cache_write": 100, "output": 50},
    });
    assert_eq!(log, [wanted]);
}

#[test]
fn a_base_url_takes_the_version_once_whether_or_not_the_client_adds_it() {
    let provider = Provider::obliging();
    let m = machine(SLOW, &provider.url);
    for prefix in ["", "/v1"] {
        let served = Served::start(&m, &format!("{}{prefix}", provider.url));
        for path in ["/messages", "/v1/messages"] {
            expect(200, reply(post(connect(&served.url), path, "", "{}")));
        }
    }
    assert_eq!(provider.asked().into_iter().map(|asked| asked.target).collect::<Vec<_>>(), ["POST /v1/messages"; 4]);
}

#[test]
fn an_unknown_route_goes_free_and_an_unreadable_request_or_reply_is_forwarded() {
    let provider = Provider::new(|asked, out| http::respond(out, "200 OK", format!("<p>{}</p>", asked.body.len())));
    let m = machine("requests = 9\nwindow = '1000h'", &provider.url);
    let served = Served::start(&m, &provider.url);
    for path in ["/v1/messages/count_tokens", "/api/event_logging"] {
        assert!(reply(post(connect(&served.url), path, "", "{}")).contains("<p>2</p>"));
    }
    assert_eq!(spent(&m, "requests"), 0);

    let unreadable = [("", "{".repeat(9000)), ("Content-Encoding: zstd\r\n", "a".into()), ("", "a".repeat(65 << 20))];
    for (headers, body) in &unreadable {
        let reply = reply(post(connect(&served.url), "/v1/responses", headers, body));
        assert!(reply.contains(&format!("<p>{}</p>", body.len())), "{reply}");
    }
    let log = served.finish(&m);
    assert_eq!(log.iter().map(|line| &line["outcome"]).collect::<Vec<_>>(), ["unread"; 3]);
    assert_eq!(spent(&m, "requests"), 3);
}

#[test]
fn a_compressed_request_is_reserved_by_its_real_size() {
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let provider = Provider::new(move |asked, out| {
        let _ = released.lock().unwrap().recv();
        oblige(asked, out);
    });
    let m = machine(SLOW, &provider.url);
    let served = Served::start(&m, &provider.url);
    let body = zstd::encode_all(turn("packed", 80_000).to_string().as_bytes(), 3).unwrap();
    let mut stream = connect(&served.url);
    let head = "POST /v1/messages HTTP/1.1\r\nConnection: close\r\nContent-Encoding: zstd\r\nContent-Length";
    stream.write_all(&[format!("{head}: {}\r\n\r\n", body.len()).as_bytes(), &body].concat()).unwrap();
    let reserved = await_calls(&m, 1, 0)["holders"][0]["tokens"].as_u64().unwrap();
    assert!((20_000..30_000).contains(&reserved), "{reserved}");
    drop(release);
    expect(200, reply(stream));
    assert_eq!((&provider.asked()[0].body, &served.finish(&m)[0]["model"]), (&body, &json!("packed")));
}

#[test]
fn a_stream_flows_as_it_comes_and_no_faster_than_the_client_reads() {
    const MEBIBYTES: usize = 128;
    let (release, released) = mpsc::channel::<()>();
    let (released, written) = (Mutex::new(released), Arc::new(AtomicUsize::new(0)));
    let count = written.clone();
    let provider = Provider::new(move |_, out| {
        let (first, rest) = STREAM.split_once("event: ping").unwrap();
        http::respond(out, EVENTS, first);
        let _ = released.lock().unwrap().recv();
        let comments = format!(":{}\n", "c".repeat((1 << 16) - 2)).repeat(16);
        for _ in 0..MEBIBYTES {
            out.write_all(comments.as_bytes()).unwrap();
            count.fetch_add(1, Ordering::Relaxed);
        }
        write!(out, "event: ping{rest}").unwrap();
    });
    let m = machine(SLOW, &provider.url);
    let served = Served::start(&m, &provider.url);
    let mut stream = served.send("{}");
    read_until(&mut stream, "message_start");
    drop(release);
    // The kernel's buffers take some, and then the provider must stand still.
    assert!(!eventually(Duration::from_secs(2), || written.load(Ordering::Relaxed) > MEBIBYTES / 2));
    assert!(std::io::copy(&mut stream, &mut std::io::sink()).unwrap() > (MEBIBYTES << 20) as u64);
    assert_eq!(served.finish(&m)[0]["usage"]["output"], 50);
}

#[test]
fn a_websocket_for_a_model_is_refused_and_any_other_is_passed_on() {
    let upstream = http::accept(|mut stream| {
        http::read(&mut stream);
        stream.write_all(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n").unwrap();
        let _ = std::io::copy(&mut &stream, &mut &stream);
    });
    let m = machine(SLOW, "http://localhost");
    let served = Served::start(&m, &format!("http://{upstream}"));
    let open = |path| {
        let mut stream = connect(&served.url);
        write!(stream, "GET {path} HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n").unwrap();
        (read_until(&mut stream, "\r\n\r\n"), stream)
    };
    expect(426, open("/v1/responses").0);
    let (head, mut stream) = open("/events");
    expect(101, head);
    stream.write_all(b"echo!").unwrap();
    assert_eq!(read_until(&mut stream, "!"), "echo!");
}

#[test]
fn a_provider_that_is_away_costs_nothing_and_one_that_hangs_up_is_not_asked_again() {
    let m = machine(SLOW, "http://localhost");
    let served = Served::start(&m, "http://127.0.0.1:1");
    assert!(expect(502, served.ask(turn("m", 4000))).contains("cannot reach 127.0.0.1:1: Connection refused"));
    assert_eq!(spent(&m, "tokens"), 0);

    let provider = Provider::new(|_, _| {});
    expect(502, Served::start(&m, &provider.url).ask(turn("m", 4000)));
    assert!(provider.asked().len() == 1 && spent(&m, "tokens") > 1000);
}

#[test]
fn serve_refuses_what_it_could_not_relay() {
    let m = machine(SLOW, "http://localhost");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = format!("q --upstream http://localhost --listen {}", taken.local_addr().unwrap());
    for (arguments, cause) in [
        ("q --upstream localhost:1", "must start with http://"),
        ("q --upstream http://me:hunter2@localhost", "cannot hold a login"),
        ("q --upstream http://localhost?key=hunter2", "cannot hold a query"),
        ("q --upstream http://localhost/v1/messages", "is the address of a turn"),
        ("p --upstream http://localhost", "no quota `p`"),
        (&taken, "cannot listen on"),
    ] {
        let ran = m.preflight(&[vec!["quota", "serve"], arguments.split(' ').collect()].concat()).expect(2);
        assert!(ran.stdout.is_empty() && ran.stderr.contains(cause) && !ran.stderr.contains("hunter2"), "{ran:?}");
    }
}
