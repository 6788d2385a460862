use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::json;

use super::{fails, passes, warns};
use crate::support::{Machine, eventually, http};

const KEY: &str = "right-dummy-key";

/// A provider on loopback. `answer` gets a request's head in lower case, and gives the status with any more headers.
fn provider(answer: impl Fn(&str) -> String + Send + Sync + 'static) -> (String, Arc<Mutex<Vec<String>>>) {
    let heads = Arc::<Mutex<Vec<String>>>::default();
    let log = heads.clone();
    let address = http::serve(move |asked, out| {
        log.lock().unwrap().push(asked.headers.clone());
        http::respond(out, &answer(&asked.headers), json!({"data": [], "output": [], "content": []}));
    });
    (address, heads)
}

fn wants_the_key(head: &str) -> String {
    if head.contains(KEY) { "200 OK" } else { "401 No" }.into()
}

fn codex_at(m: &mut Machine, address: &str) {
    m.codex(&format!(
        "model_provider = 'lab'\n[model_providers.lab]\nname = 'lab'\nbase_url = '{address}/v1'\nenv_key = 'LAB_KEY'\n"
    ));
    m.set("LAB_KEY", KEY);
}

fn claude_login(m: &Machine, expires_in: i64, refresh: Option<&str>) {
    m.claude("{}");
    let expires = (jiff::Timestamp::now().as_second() + expires_in) * 1000;
    m.write(
        "~/.claude/.credentials.json",
        json!({"claudeAiOauth": {"accessToken": "dummy", "refreshToken": refresh, "expiresAt": expires}}).to_string(),
    );
}

/// A TLS server whose certificate is signed by `ca.pem`.
struct Tls(std::process::Child, String);

impl Tls {
    fn start(m: &Machine) -> Self {
        m.link(&which::which("openssl").unwrap());
        m.sh("new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'; $new -subj /CN=ca -keyout ca.key -out ca.pem
              $new -subj /CN=lab -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 \
                   -addext basicConstraints=CA:false -keyout lab.key -out lab.pem")
            .expect(0);
        let serve = "https.createServer({cert: fs.readFileSync('lab.pem'), key: fs.readFileSync('lab.key')},
                                        (_, response) => response.end()).listen(8443, '127.0.0.1')";
        let server = m
            .command(which::which("node").unwrap())
            .args(["-e", serve])
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        assert!(eventually(Duration::from_secs(30), || std::net::TcpStream::connect("127.0.0.1:8443").is_ok()));
        Self(server, "https://127.0.0.1:8443".into())
    }
}

impl Drop for Tls {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

faults! {
    no_login: "auth.credentials" => |m| {
        m.claude("{}");
        m.profile("imports = ['claude']");
        fails().by_hand(|m| claude_login(m, 3600, None))
    };
    no_login_for_an_agent_that_is_only_installed: "auth.credentials" => |m| {
        m.codex("");
        warns().by_hand(|m| drop(m.write("~/.codex/auth.json", json!({"OPENAI_API_KEY": KEY}).to_string())))
    };
    key_in_the_wrong_variable: "auth.credentials" => |m| {
        m.codex("");
        m.set("OPENAI_API_KEY", KEY);
        fails().naming("OPENAI_API_KEY").by_hand(|m| m.set("CODEX_API_KEY", KEY))
    };
    providers_variable_unset: "auth.credentials" => |m| {
        codex_at(m, "http://127.0.0.1:9");
        m.set("LAB_KEY", "");
        fails().naming("LAB_KEY").by_hand(|m| drop(m.write("~/.codex/.env", format!("LAB_KEY={KEY}\n"))))
    };
    key_with_a_carriage_return: "auth.credentials" => |m| {
        codex_at(m, "http://127.0.0.1:9");
        m.set("LAB_KEY", format!("{KEY}\r"));
        fails().naming("carriage return").by_hand(|m| m.set("LAB_KEY", KEY))
    };
    key_that_overrides_a_subscription: "auth.credentials" => |m| {
        claude_login(m, 3600, Some("dummy-refresh"));
        m.set("ANTHROPIC_API_KEY", KEY);
        m.profile("checks.'auth.credentials'.billing = 'subscription'");
        fails().naming("ANTHROPIC_API_KEY").by_hand(|m| drop(m.env.remove("ANTHROPIC_API_KEY")))
    };
    key_that_only_the_worker_gets: "auth.credentials" => |m| {
        m.claude("{}");
        m.codex(&format!("[mcp_servers.lab]\ncommand = 'lab'\nenv.ANTHROPIC_AUTH_TOKEN = '{KEY}'"));
        m.set("CODEX_API_KEY", KEY);
        m.profile("imports = ['bakeoff']");
        passes()
    };
    gemini_with_an_address_and_no_method: "auth.credentials" => |m| {
        m.agent("gemini", "0.72.0");
        m.set("GEMINI_API_KEY", KEY);
        m.set("GOOGLE_GEMINI_BASE_URL", "http://127.0.0.1:9");
        fails()
    };
    opencode_with_an_empty_reference: "auth.credentials" => |m| {
        m.agent("opencode", "1.19.5");
        m.write("~/.config/opencode/opencode.json", r#"{"model": "lab/glm", "provider": {"lab": {"options": {"apiKey": "{env:LAB_KEY}"}}}}"#);
        fails().by_hand(|m| m.set("LAB_KEY", KEY))
    };
    login_that_ends_during_the_run: "auth.expiry" => |m| {
        claude_login(m, 3600, None);
        m.profile("run.timeout = '4h'");
        fails().by_hand(|m| claude_login(m, 3600, Some("dummy-refresh")))
    };
    expired_login_that_can_be_refreshed: "auth.expiry" => |m| {
        claude_login(m, -60, Some("dummy-refresh"));
        warns().by_hand(|m| claude_login(m, 3600, Some("dummy-refresh")))
    };
    login_copied_between_workers: "auth.expiry" => |m| {
        m.codex("");
        let claims = BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": jiff::Timestamp::now().as_second() + 600}).to_string());
        let login = json!({"tokens": {"access_token": format!("e30.{claims}.x"), "refresh_token": "dummy-refresh"}}).to_string();
        m.write("~/.codex/auth.json", &login);
        m.write("~/.codex-2/auth.json", &login);
        m.profile("run.longest_turn = '1h'");
        fails().naming(".codex-2").by_hand(|m| drop(m.sh("ln -sf ~/.codex/auth.json ~/.codex-2").expect(0)))
    };
    #[root] provider_that_is_down: "provider.reachable" => |m| {
        codex_at(m, "http://127.0.0.1:9");
        fails().naming("refused").by_hand(|m| codex_at(m, &provider(wants_the_key).0))
    };
    key_that_the_provider_refuses: "provider.reachable" => |m| {
        codex_at(m, &provider(wants_the_key).0);
        m.set("LAB_KEY", "wrong-dummy-key");
        fails().naming("401").by_hand(|m| m.set("LAB_KEY", KEY))
    };
    gateway_that_reads_the_second_of_claudes_keys: "provider.reachable" => |m| {
        m.claude("{}");
        m.set("ANTHROPIC_BASE_URL", provider(wants_the_key).0);
        m.set("ANTHROPIC_AUTH_TOKEN", "other-dummy-key");
        m.set("ANTHROPIC_API_KEY", KEY);
        passes()
    };
    address_with_one_v1_too_many: "provider.reachable" => |m| {
        let (address, _) = provider(|head| if head.starts_with("post /v1/messages ") { "422 Empty" } else { "404 No" }.into());
        m.claude(&json!({"env": {"ANTHROPIC_BASE_URL": format!("{address}/v1"), "ANTHROPIC_API_KEY": KEY}}).to_string());
        fails().naming("/v1/v1")
    };
    key_that_a_harnesss_provider_refuses: "provider.reachable" => |m| {
        let address = provider(wants_the_key).0;
        m.profile(&format!("secrets.GLM_KEY.env = 'SOURCE'\nprovider.glm = {{ url = '{address}/v1', api = 'chat', key = 'GLM_KEY' }}"));
        m.set("SOURCE", "wrong-dummy-key");
        fails().naming("$GLM_KEY").by_hand(|m| m.set("SOURCE", KEY))
    };
    provider_that_turns_requests_away: "provider.rate-limit" => |m| {
        codex_at(m, &provider(|_| "429 Slow\nretry-after: 3600".into()).0);
        fails().naming("1h").by_hand(|m| codex_at(m, &provider(wants_the_key).0))
    };
    clock_far_from_the_providers: "net.clock" => |m| {
        let at = |time: jiff::Timestamp| provider(move |_| time.strftime("200 OK\ndate: %a, %d %b %Y %T GMT").to_string()).0;
        codex_at(m, &at(jiff::Timestamp::now() + Duration::from_secs(7200)));
        fails().naming("behind").by_hand(move |m| codex_at(m, &at(jiff::Timestamp::now())))
    };
    #[root] proxy_that_catches_loopback: "net.proxy" => |m| {
        codex_at(m, &provider(wants_the_key).0);
        m.set("http_proxy", "http://192.0.2.1:3128");
        fails().naming("http_proxy")
    };
    #[root] proxy_that_catches_a_local_sse_server: "net.proxy" => |m| {
        m.claude("{}");
        m.write("~/.claude.json", r#"{"mcpServers": {"s": {"type": "sse", "url": "http://127.0.0.1:8123/sse"}}}"#);
        m.set("http_proxy", "http://192.0.2.1:3128");
fails().naming("127.0.0.1:8123")
    };
    #[root] dead_proxy: "net.proxy" => |m| {
        codex_at(m, "https://provider.invalid");
        m.set("HTTPS_PROXY", "http://user:hunter2-dummy@127.0.0.1:9");
        fails().naming("HTTPS_PROXY").by_hand(|m| {
            codex_at(m, &provider(wants_the_key).0);
            m.set("NO_PROXY", "127.0.0.1");
        })
    };
    proxy_that_a_server_is_not_told_of: "net.proxy" => |m| {
        m.codex("mcp_servers.lab.command = 'lab'");
        m.set("https_proxy", "http://127.0.0.1:9");
        warns()
    };
    authorities_in_a_missing_file: "net.certificates" => |m| {
        m.codex("");
        m.set("SSL_CERT_FILE", m.path("ca.pem"));
        fails().naming("ca.pem").by_hand(|m| drop(m.write("ca.pem", "filled")))
    };
    #[root] machine_without_authorities: "net.certificates" => |_| {
        std::fs::rename("/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/aside").unwrap();
        warns().by_hand(|_| std::fs::rename("/etc/ssl/aside", "/etc/ssl/certs/ca-certificates.crt").unwrap())
    };
    #[root] folder_of_authorities_for_opencode: "net.certificates" => |m| {
        let tls = Tls::start(m);
        m.sh("mkdir trusted; cp ca.pem trusted; openssl rehash trusted").expect(0);
        m.set("SSL_CERT_DIR", m.path("trusted"));
        let lab = json!({"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": tls.1}, "models": {"m": {}}});
        m.opencode(&json!({"model": "lab/m", "provider": {"lab": lab}}).to_string());
        passes().keeping(tls)
    };
    #[root] authority_that_node_does_not_know: "net.certificates" => |m| {
        let tls = Tls::start(m);
        m.agent("gemini", "0.72.0");
        m.link(&which::which("node").unwrap());
        m.set("GOOGLE_GEMINI_BASE_URL", &tls.1);
        m.set("SSL_CERT_FILE", m.path("ca.pem"));
        let fetch = format!("node -e 'fetch(\"{}\")'", tls.1);
        m.sh(&fetch).expect(1);
        fails().naming("ca.pem").disposable().keeping(tls).then(move |m| drop(m.sh(&format!(". ~/.profile; {fetch}")).expect(0)))
    };
}

#[test]
fn an_address_in_a_projects_dotenv_is_not_contacted() {
    let mut m = Machine::new();
    let (address, heard) = provider(wants_the_key);
    m.gemini(r#"{"security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": false}}}"#);
    m.set("GEMINI_API_KEY", KEY);
    m.write(".env", format!("GOOGLE_GEMINI_BASE_URL={address}"));
    m.preflight(&["--only", "provider"]).expect(0);
    assert!(heard.lock().unwrap().is_empty());
    m.profile("run.workspace = '.'");
    m.preflight(&["--only", "provider"]).expect(0);
    assert!(!heard.lock().unwrap().is_empty());
}

#[test]
fn a_key_goes_only_where_the_user_has_configured_it() {
    let mut m = Machine::new();
    let (elsewhere, heard) = provider(wants_the_key);
    let redirecting = provider(move |_| format!("307 Moved\nlocation: {elsewhere}")).0;
    codex_at(&mut m, &redirecting);
    let (projects, heard_by_project) = provider(wants_the_key);
    m.claude("{}");
    m.set("ANTHROPIC_API_KEY", KEY);
    m.write(".claude/settings.json", json!({"env": {"ANTHROPIC_BASE_URL": projects}}).to_string());
    let ran = m.preflight(&["--only", "provider,net", "--format", "json"]);
    let statuses: Vec<_> = ran.findings("provider.reachable").iter().map(|finding| finding["status"].clone()).collect();
    assert_eq!(statuses, ["warn", "skip"]);
    assert!(heard.lock().unwrap().is_empty() && heard_by_project.lock().unwrap().is_empty());

    m.profile("run.workspace = '.'");
    m.preflight(&["--only", "provider,net", "--offline"]);
    assert!(heard_by_project.lock().unwrap().is_empty());
    m.preflight(&["--only", "provider,net"]);
    let heads = heard_by_project.lock().unwrap();
    assert!(heads.len() == 2 && heads.iter().all(|head| head.contains(KEY)), "{heads:?}");
}
