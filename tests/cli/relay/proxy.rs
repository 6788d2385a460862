//! How a run's traffic comes to the meter, and goes on from it.

use std::path::Path;

use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    pki_types::{CertificateDer, pem::PemObject},
};

use super::*;
use crate::support::throwaway;

/// Opens a tunnel to `url`, and starts TLS in it with trust in this PEM text alone.
fn tunnel(run: &Run, url: &str, trusted: &str) -> StreamOwned<ClientConnection, TcpStream> {
    let mut stream = connect(&run.env["HTTPS_PROXY"]);
    write!(stream, "CONNECT {} HTTP/1.1\r\n{}\r\n", url.trim_start_matches("https://"), run.login()).unwrap();
    expect(200, read_until(&mut stream, "\r\n\r\n"));
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(trusted.as_bytes()).flatten());
    let config = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    StreamOwned::new(ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap(), stream)
}

fn ask_securely(run: &Run, url: &str, trusted: &str) -> String {
    reply(post(tunnel(run, url, trusted), "/v1/messages", "", turn("m", 10)))
}

fn trusted_by(run: &Run) -> String {
    std::fs::read_to_string(&run.env["NODE_EXTRA_CA_CERTS"]).unwrap()
}

#[test]
fn nothing_is_metered_unless_asked() {
    let m = machine(SLOW, "http://localhost");
    let run = Run::start(&m, "");
    assert!(!run.env.keys().any(|name| name.contains("PROXY") || name.contains("CERT")), "{:?}", run.env);
    run.finish();
    assert!(receipt(&m).get("usage").is_none() && !m.path("~/run.requests.jsonl").exists());
}

#[test]
fn a_provider_is_opened_and_any_other_host_is_tunnelled_unopened() {
    let [(provider, provider_pem), (other, other_pem)] = [(); 2].map(|()| http::serve_tls(oblige));
    let mut m = machine(SLOW, &provider);
    let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    m.set("SSL_CERT_FILE", m.write("~/ca.pem", format!("# Ours\r\n{key}{provider_pem}")));
    let run = Run::start(&m, "--meter");
    expect(200, ask_securely(&run, &provider, &trusted_by(&run)));
    expect(200, ask_securely(&run, &other, &other_pem));
    // The run still trusts what it did, and has no key.
    assert!(std::fs::read_to_string(&run.env["SSL_CERT_FILE"]).unwrap().ends_with(&provider_pem));
    let files = Path::new(&run.env["SSL_CERT_FILE"]).parent().unwrap().to_owned();
    assert!(m.sh(&format!("! grep -r PRIVATE {}", files.display())).status == 0);

    let mut distrustful = tunnel(&run, &provider, &other_pem);
    assert!(distrustful.write_all(b"GET").and_then(|()| distrustful.flush()).is_err());
    assert!(eventually(SOON, || m.read("~/stderr").contains("refused the meter as localhost")));
    run.finish();
    assert!(receipt(&m)["usage"]["requests"] == 1 && receipt(&m)["findings"][0]["subject"] == "certificate");
    assert!(!files.exists());
}

#[test]
fn the_providers_certificate_is_always_verified() {
    let (provider, _) = http::serve_tls(|_, _| panic!("the request was sent"));
    let mut m = machine(SLOW, &provider);
    m.claude("{}");
    m.set("ANTHROPIC_BASE_URL", &provider);
    m.set("NODE_TLS_REJECT_UNAUTHORIZED", "0");
    let run = Run::start(&m, "--meter");
    assert!(expect(502, ask_securely(&run, &provider, &trusted_by(&run))).contains("certificate"));
}

#[test]
fn only_the_run_can_use_the_proxy() {
    let provider = Provider::obliging();
    let m = machine(SLOW, &provider.url);
    let mut run = Run::start(&m, "--meter");
    let wrong = format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode("preflight:guess"));
    for login in ["", &wrong] {
        let refused =
            reply(post(connect(&run.env["HTTPS_PROXY"]), &format!("{}/v1/messages", provider.url), login, "{}"));
        assert!(expect(407, refused).contains("Basic realm"));
    }
    expect(200, run.ask(&provider.url, "{}"));
    let [asked] = &provider.asked()[..] else { panic!() };
    assert!(asked.target == "POST /v1/messages" && !asked.headers.contains("proxy"));

    // Another host needs no login from a process of the run.
    let other = Provider::obliging().url;
    expect(407, reply(post(connect(&run.env["HTTPS_PROXY"]), &other, "", "{}")));
    let port = run.env["HTTPS_PROXY"].rsplit(':').next().unwrap();
    let request = format!(r"GET {other} HTTP/1.0\r\n\r\n");
    m.write("client", format!("exec 3<>/dev/tcp/127.0.0.1/{port}; printf '{request}' >&3; head -n 1 <&3"));
    assert!(run.sh("bash client").contains(" 200 "));
}

#[test]
fn a_companys_proxy_is_chained_but_for_the_hosts_that_were_exempt() {
    let (provider, pem) = http::serve_tls(oblige);
    let plain = Provider::obliging();
    let seen = Arc::<Mutex<Vec<String>>>::default();
    let (log, port) = (seen.clone(), provider.rsplit(':').next().unwrap().to_owned());
    let company = http::accept(move |mut client| {
        let asked = http::read(&mut client);
        assert!(asked.head.concat().contains(&BASE64_STANDARD.encode("me:p@ss")), "{}", asked.headers);
        log.lock().unwrap().push(asked.target.clone());
        if !asked.target.starts_with("CONNECT") {
            return oblige(&asked, &mut client);
        }
        let server = connect(&format!("127.0.0.1:{port}"));
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        let _ = std::io::copy(&mut &server, &mut client);
        let _ = client.shutdown(std::net::Shutdown::Both);
    });
    let mut m = machine(SLOW, &provider);
    m.set("SSL_CERT_FILE", m.write("~/ca.pem", &pem));
    m.set("ALL_PROXY", format!("http://me:p%40ss@{company}"));
    m.set("NO_PROXY", "127.0.0.1, .example.com");
    m.set("OPENAI_BASE_URL", &plain.url);
    let run = Run::start(&m, "--meter");
    assert!(run.env["no_proxy"].starts_with(".example.com,") && !run.env["NO_PROXY"].contains("127.0.0.1"));
    expect(200, ask_securely(&run, &provider, &trusted_by(&run)));
    expect(200, ask_securely(&run, "https://localhost:1", &pem));
    expect(200, run.ask("http://localhost:2", "{}"));
    expect(200, run.ask(&plain.url, "{}"));
    let wanted = [
        provider.replace("https://", "CONNECT "),
        "CONNECT localhost:1".into(),
        "POST http://localhost:2/v1/messages".into(),
    ];
    assert_eq!(*seen.lock().unwrap(), wanted);
    run.finish();
    assert_eq!(receipt(&m)["usage"]["requests"], 2);
}

#[test]
fn a_socks_proxy_is_chained() {
    let socks = http::accept(|mut client| {
        let mut greeting = [0; 3];
        client.read_exact(&mut greeting).unwrap();
        client.write_all(&[5, 0]).unwrap();
        // It is asked for the name itself, and port 33 is `!`.
        assert!(read_until(&mut client, "!").contains("localhost"));
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
        oblige(&http::read(&mut client), &mut client);
    });
    let mut m = machine(SLOW, "http://localhost:33");
    m.set("ALL_PROXY", format!("socks5h://{socks}"));
    expect(200, Run::start(&m, "--meter").ask("http://localhost:33", "{}"));
}

#[test]
fn an_agent_that_is_started_with_path_alone_gets_the_meters_variables() {
    let m = machine(SLOW, "http://localhost");
    m.program("claude", r#"printf '%s|' "$HTTPS_PROXY" "$NODE_EXTRA_CA_CERTS" "$@"; echo"#);
    let mut run = Run::start(&m, "--meter");
    let wanted = format!("{}|{}|a 'b'|$c|", run.env["HTTPS_PROXY"], run.env["NODE_EXTRA_CA_CERTS"]);
    assert_eq!(run.sh(r#"env -i PATH="$PATH" claude "a 'b'" '$c'"#), wanted);
    assert_eq!(run.sh("command -v codex || echo none"), "none");
}

#[test]
fn an_agent_whose_settings_go_round_the_meter_is_not_started() {
    let m = machine(SLOW, "http://localhost");
    let run = |command: &str| {
        let words = format!("run --only run.exclusive --format json --meter -- {command}");
        m.preflight(&words.split(' ').collect::<Vec<_>>())
    };
    for (settings, command, cause) in [
        (r#"{"env": {"NO_PROXY": "*", "no_proxy": "*"}}"#, "claude -p hi", "exempt that host"),
        (r#"{"env": {"https_proxy": "http://localhost:1"}}"#, "claude -p hi", "set https_proxy to another proxy"),
        ("{}", "env https_proxy=http://localhost:1 claude -p hi", "set https_proxy to another proxy"),
    ] {
        m.claude(settings);
        let found = run(command).expect(125).findings("meter");
        assert!(found[0]["message"].as_str().unwrap().contains(cause), "{found:?}");
    }
    m.claude(r#"{"env": {"no_proxy": "example.com"}}"#);
    run("claude -p hi").expect(97);
}

#[test]
#[ignore = "needs root, and openssl"]
fn the_authority_vouches_for_the_providers_alone_and_the_meter_acts_as_the_runs_user() {
    throwaway(|| {
        let provider = Provider::obliging();
        let mut m = Machine::new();
        m.as_administrator("useradd -m agent");
        let profile =
            format!("run.user = 'agent'\n[quota.q]\n{SLOW}\n[provider.p]\nurl = '{}'\napi = 'chat'", provider.url);
        m.profile(&profile);
        let mut run = Run::start(&m, "--quota q");
        let certificate = run.sh(r#"openssl x509 -noout -ext nameConstraints <"$NODE_EXTRA_CA_CERTS""#);
        for part in ["critical", "DNS:api.anthropic.com", "Excluded:", "IP:0.0.0.0/0.0.0.0"] {
            assert!(certificate.contains(part), "{certificate}");
        }
        expect(200, run.ask(&provider.url, "{}"));
        let port = run.env["HTTPS_PROXY"].rsplit(':').next().unwrap().to_owned();
        m.as_administrator(&format!("ss -Hlte sport = :{port} | grep uid:$(id -u agent)"));
        m.as_administrator(&format!(
            "setpriv --reuid 65534 --regid 65534 --clear-groups cat {}",
            run.env["SSL_CERT_FILE"]
        ));
        assert_eq!(run.finish(), Some(0));
        assert!(m.preflight(&["quota", "status"]).stderr.contains("run this as agent"));
        m.as_administrator("cd ~agent/.local/state/preflight; test -s quota/q.json -a -z \"$(find . -user root)\"");
        assert_eq!(receipt(&m)["usage"]["input"], 1000);
    });
}

#[test]
fn a_server_that_is_not_up_does_not_seem_to_answer() {
    let m = machine(SLOW, &Provider::obliging().url);
    assert_eq!(Run::start(&m, "--meter").ask("http://127.0.0.1:1", "{}"), "");
}

#[test]
fn only_a_harness_gets_the_variable_that_overrides_pythons_own_choice() {
    let mut m = machine(SLOW, "http://localhost");
    m.program("claude", r#"echo "[$REQUESTS_CA_BUNDLE]""#);
    let mut run = Run::start(&m, "--meter");
    assert!(run.env["REQUESTS_CA_BUNDLE"] == run.env["SSL_CERT_FILE"] && run.sh("claude") == "[]");
    run.finish();
    assert_eq!(m.preflight(&["run", "--only", "run.exclusive", "--meter", "--", "claude"]).stdout, "[]\n");
    m.set("REQUESTS_CA_BUNDLE", "");
    assert_eq!(Run::start(&m, "--meter").env["REQUESTS_CA_BUNDLE"], "");
}

#[test]
fn a_preflight_inside_the_run_does_not_take_the_meter_for_the_machines_own() {
    let provider = Provider::obliging();
    let mut m = machine(SLOW, &provider.url);
    m.claude("{}");
    m.set("ANTHROPIC_API_KEY", "dummy-key");
    let check = "preflight --only agent.version,net.proxy --format json | grep -c -e preflight-meter -e '\"warn\"'";
    assert_eq!(Run::start(&m, "--meter").sh(check), "0");
}

#[test]
#[ignore = "needs root"]
fn a_name_that_leads_to_this_machine_is_left_to_the_client() {
    throwaway(|| {
        let other = Provider::obliging();
        let mut m = machine(SLOW, "http://localhost:1");
        m.set("PREFLIGHT_SYSCONFDIR", "/etc");
        m.as_administrator("echo '127.0.0.1 app.test # ours' >>/etc/hosts");
        let run = Run::start(&m, "--meter");
        assert!(run.env["NO_PROXY"].split(',').any(|name| name == "app.test"), "{:?}", run.env);
        let mut stream = connect(&run.env["HTTPS_PROXY"]);
        let target = other.url.replace("http://127.0.0.1", "app.test");
        write!(stream, "CONNECT {target} HTTP/1.1\r\n{}\r\n", run.login()).unwrap();
        assert!(expect(502, read_until(&mut stream, "}")).contains("leads to a local address"));
    });
}
