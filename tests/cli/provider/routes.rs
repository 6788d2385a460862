//! Proxies and certificates: the check must get through exactly where the real agent does.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::process::CommandExt,
    process::Stdio,
    sync::{Arc, Mutex},
    time::Duration,
};

use nix::sys::signal::Signal;
use rustls::{
    RootCertStore, ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use serde_json::json;

use super::{check, error};
use crate::support::{Machine, eventually, http, process::signal, throwaway};

const PLAIN: &str = "http://lab.test:8001";
const BY_NUMBER: &str = "http://127.0.0.1:8001";
/// Signed by `ca.pem`, which is in the system's store.
const SIGNED: &str = "https://lab.test:8002";
/// `self.pem`, as `openssl req -x509` makes it with only a subject.
const SELF_SIGNED: &str = "https://lab.test:8003";
/// As [`SIGNED`], and it wants `lab.pem` from the client.
const MUTUAL: &str = "https://lab.test:8004";
/// Signed by itself, and in the system's store.
const SELF_SIGNED_AND_STORED: &str = "https://lab.test:8005";

/// It drops every request.
const BROKEN_PROXY: &str = "http://127.0.0.1:8101";
/// It answers plain requests in the provider's place, and opens no tunnel.
const FORWARDING_PROXY: &str = "http://127.0.0.1:8102";
const SOCKS_PROXY: &str = "socks5://127.0.0.1:8103";

/// For each turn that was tried, whether it got through.
type Attempts = Arc<Mutex<Vec<bool>>>;

fn listen(port: u16, attempts: &Attempts, serve: impl Fn(TcpStream) -> Option<bool> + Clone + Send + 'static) {
    let (listener, attempts) = (TcpListener::bind(("127.0.0.1", port)).unwrap(), attempts.clone());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (serve, attempts) = (serve.clone(), attempts.clone());
            std::thread::spawn(move || {
                serve(stream).inspect(|got_through| attempts.lock().unwrap().push(*got_through))
            });
        }
    });
}

/// Answers one request, unless it is for a tunnel or `is_broken`. Returns `None` if it was not for a turn.
fn answer(stream: impl Read + Write, is_broken: bool) -> Option<bool> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let first = head.first()?;
    if is_broken || first.starts_with("CONNECT") {
        return first.contains(":800").then_some(false);
    }
    let length = head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    std::io::copy(&mut reader.by_ref().take(length.unwrap_or(0)), &mut std::io::sink()).ok()?;
    let is_turn = first.starts_with("POST");
    let body = error("model is required").to_string();
    let status = if is_turn { "400 No" } else { "404 No" };
    http::respond(reader.get_mut(), &format!("{status}\ncontent-length: {}", body.len()), body);
    is_turn.then_some(true)
}

/// Takes a SOCKS 5 client with no login to the plain provider, wherever it asks to go.
fn answer_through_socks(mut stream: TcpStream) -> Option<bool> {
    let mut buffer = [0; 512];
    let length = stream.read(&mut buffer).ok()?;
    if buffer[0] != 5 {
        return String::from_utf8_lossy(&buffer[..length]).contains(":800").then_some(false);
    }
    stream.write_all(&[5, 0]).ok()?;
    stream.read(&mut buffer).ok().filter(|length| *length > 0)?;
    stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).ok()?;
    answer(stream, false)
}

fn start_servers(m: &Machine) -> Attempts {
    m.as_administrator(
        "echo '127.0.0.1 lab.test' >>/etc/hosts
         new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $1.key -out $1.pem \"${@:2}\"; }
         new ca -subj /CN=ca; new other -subj /CN=other; new self -subj /CN=lab.test
         new stored -subj /CN=stored -addext subjectAltName=DNS:lab.test
         new lab -subj /CN=lab -CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:lab.test -addext basicConstraints=CA:false
         openssl pkey -in lab.key -aes256 -passout pass:dummy-phrase -out locked.key
         cat ca.pem stored.pem >>/etc/ssl/certs/ca-certificates.crt
         cp ca.pem /etc/ssl/certs/$(openssl x509 -hash -noout -in ca.pem).0; git init -q",
    );
    let attempts = Attempts::default();
    listen(8001, &attempts, |stream| answer(stream, false));
    listen(8101, &attempts, |stream| answer(stream, true));
    listen(8102, &attempts, |stream| answer(stream, false));
    listen(8103, &attempts, answer_through_socks);
    let certificate = |name: &str| CertificateDer::from_pem_file(m.path(format!("{name}.pem"))).unwrap();
    for (port, name) in [(8002, "lab"), (8003, "self"), (8004, "lab"), (8005, "stored")] {
        let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(certificate("ca")).unwrap();
        let clients = match port {
            8004 => WebPkiClientVerifier::builder_with_provider(roots.into(), crypto.clone()).build().unwrap(),
            _ => WebPkiClientVerifier::no_client_auth(),
        };
        let key = PrivateKeyDer::from_pem_file(m.path(format!("{name}.key"))).unwrap();
        let config = ServerConfig::builder_with_provider(crypto).with_safe_default_protocol_versions().unwrap();
        let config = config.with_client_cert_verifier(clients);
        let config = Arc::new(config.with_single_cert(vec![certificate(name)], key).unwrap());
        listen(port, &attempts, move |mut socket| {
            let mut connection = ServerConnection::new(config.clone()).unwrap();
            if connection.complete_io(&mut socket).is_err() {
                return Some(false);
            }
            answer(StreamOwned::new(connection, socket), false)
        });
    }
    attempts
}

/// Points an agent at `url`, and returns its arguments for one turn.
fn point(m: &mut Machine, agent: &str, url: &str) -> &'static [&'static str] {
    match agent {
        "codex" => {
            let provider = format!("model_providers.l = {{ name = 'l', base_url = '{url}/v1' }}");
            m.write("~/.codex/config.toml", format!("model = 'm'\nmodel_provider = 'l'\n{provider}"));
            &["exec", "hi"]
        }
        "claude" => {
            m.set("ANTHROPIC_BASE_URL", url);
            m.set("ANTHROPIC_API_KEY", "dummy-key");
            m.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
            &["-p", "hi"]
        }
        "gemini" => {
            m.set("GOOGLE_GEMINI_BASE_URL", url);
            m.set("GEMINI_API_KEY", "dummy-key");
            m.set("GEMINI_CLI_NO_RELAUNCH", "true");
            let auth = json!({"selectedType": "gemini-api-key"});
            let settings = json!({"security": {"auth": auth}, "privacy": {"usageStatisticsEnabled": false}});
            m.write("~/.gemini/settings.json", settings.to_string());
            &["--skip-trust", "-m", "gemini-2.5-flash", "-p", "hi"]
        }
        _ => {
            m.set("OPENCODE_DISABLE_MODELS_FETCH", "1");
            m.set("npm_config_offline", "true");
            let provider = json!({"options": {"baseURL": format!("{url}/v1")}, "models": {"m": {}}});
            m.write("~/.config/opencode/opencode.json", json!({"provider": {"l": provider}}).to_string());
            &["run", "--title", "t", "hi"]
        }
    }
}

/// Each case is an address, variables, and whether a turn gets through.
fn agree(agent: &str, cases: &[(&str, &str, bool)]) {
    let mut m = Machine::new();
    m.real_agent("agents", agent);
    let attempts = start_servers(&m);
    let plain = m.env.clone();
    for &(url, variables, works) in cases {
        m.env = plain.clone();
        let arguments = point(&mut m, agent, url);
        variables
            .split_whitespace()
            .filter_map(|word| word.split_once('='))
            .for_each(|(name, value)| m.set(name, value));

        // The agents retry for minutes, so each is stopped at its first attempt.
        let mut command = m.command(agent);
        let mut real =
            command.args(arguments).process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually(Duration::from_secs(120), || {
            !attempts.lock().unwrap().is_empty() || real.try_wait().unwrap().is_some()
        });
        signal(-(real.id() as i32), Signal::SIGKILL);
        real.wait().unwrap();
        assert_eq!(attempts.lock().unwrap().contains(&true), works, "the real {agent} at {url} with {variables}");

        let ran = check(&m, "provider,net");
        let is_sure = !ran.stdout.contains(r#""status": "unknown""#);
        assert!(is_sure && ran.status == i32::from(!works), "{agent} at {url} with {variables}: {}", ran.stdout);
        std::thread::sleep(Duration::from_millis(50));
        attempts.lock().unwrap().clear();
    }
}

#[test]
#[ignore = "needs root and the real agents"]
fn of_claude() {
    let identity = "CLAUDE_CODE_CLIENT_CERT=lab.pem CLAUDE_CODE_CLIENT_KEY=lab.key";
    throwaway(|| {
        agree(
            "claude",
            &[
                (SELF_SIGNED, "", false),
                (SELF_SIGNED, "NODE_EXTRA_CA_CERTS=self.pem", true),
                (SELF_SIGNED, "NODE_TLS_REJECT_UNAUTHORIZED=0", true),
                (MUTUAL, "", false),
                (MUTUAL, identity, true),
                (SIGNED, "SSL_CERT_FILE=other.pem", true),
                (SIGNED, "CLAUDE_CODE_CERT_STORE=bundled", false),
                (PLAIN, &format!("ALL_PROXY={SOCKS_PROXY}"), true),
                (PLAIN, &format!("HTTPS_PROXY={BROKEN_PROXY}"), false),
                (PLAIN, &format!("HTTPS_PROXY={FORWARDING_PROXY}"), true),
                (PLAIN, "HTTPS_PROXY=127.0.0.1:8102", true),
                (PLAIN, "HTTP_PROXY=127.0.0.1:8102", false),
                (BY_NUMBER, &format!("HTTPS_PROXY={BROKEN_PROXY} NO_PROXY=127.0.0.0/8"), true),
            ],
        )
    });
}

#[test]
#[ignore = "needs root and the real agents"]
fn of_codex() {
    throwaway(|| {
        agree(
            "codex",
            &[
                (SIGNED, "", true),
                (SIGNED, "SSL_CERT_FILE=other.pem", false),
                (SELF_SIGNED, "CODEX_CA_CERTIFICATE=self.pem NODE_TLS_REJECT_UNAUTHORIZED=0", false),
                (SELF_SIGNED_AND_STORED, "", true),
                (PLAIN, &format!("HTTPS_PROXY={BROKEN_PROXY}"), true),
                (PLAIN, &format!("HTTP_PROXY={BROKEN_PROXY} NO_PROXY=lab.test:8001"), false),
                (PLAIN, &format!("ALL_PROXY={SOCKS_PROXY}"), false),
                (BY_NUMBER, &format!("HTTP_PROXY={BROKEN_PROXY} NO_PROXY=127.0.0.0/8"), true),
            ],
        )
    });
}

#[test]
#[ignore = "needs root and the real agents"]
fn of_gemini() {
    throwaway(|| {
        agree(
            "gemini",
            &[
                (SELF_SIGNED, "NODE_EXTRA_CA_CERTS=self.pem", true),
                (SIGNED, "NODE_EXTRA_CA_CERTS=other.pem", false),
                (PLAIN, &format!("HTTPS_PROXY={FORWARDING_PROXY}"), false),
                (PLAIN, &format!("ALL_PROXY={SOCKS_PROXY}"), true),
                (BY_NUMBER, &format!("HTTPS_PROXY={BROKEN_PROXY} NO_PROXY=127.0.0.0/8"), false),
            ],
        )
    });
}

#[test]
#[ignore = "needs root and the real agents"]
fn of_opencode() {
    throwaway(|| {
        agree(
            "opencode",
            &[
                (SELF_SIGNED, "NODE_EXTRA_CA_CERTS=self.pem", true),
                (PLAIN, &format!("HTTPS_PROXY={BROKEN_PROXY} ALL_PROXY={SOCKS_PROXY}"), true),
            ],
        )
    });
}

#[test]
#[ignore = "needs root"]
fn what_only_the_agents_own_tls_can_do_is_unknown() {
    throwaway(|| {
        let mut m = Machine::new();
        m.claude("{}");
        start_servers(&m);
        point(&mut m, "claude", MUTUAL);
        m.set("CLAUDE_CODE_CLIENT_CERT", "lab.pem");
        m.set("CLAUDE_CODE_CLIENT_KEY", "locked.key");
        m.set("CLAUDE_CODE_CLIENT_KEY_PASSPHRASE", "dummy-phrase");
        let ran = check(&m, "provider,net");
        assert_eq!(["net.certificates", "provider.reachable"].map(|id| ran.status_of(id)), ["unknown", "skip"]);
    });
}
