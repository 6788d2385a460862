//! What is sent to a provider, and what its answers are taken to mean.

use serde_json::json;

use super::{KEY, Provider, assert_verdict, check, error, machine, verdict};
use crate::support::{Machine, http};

fn declared(url: &str, api: &str) -> Machine {
    let mut m = Machine::new();
    m.set("SOURCE", KEY);
    m.profile(&format!(
        "secrets.GLM_KEY.env = 'SOURCE'\n[provider.glm]\nurl = '{url}'\napi = '{api}'\nkey = 'GLM_KEY'"
    ));
    m
}

#[test]
fn only_an_answer_that_is_understood_passes() {
    let says = |status: u16, message: &str| (status, error(message).to_string());
    let plain = |status: u16, body: &str| (status, body.to_owned());
    let (listed, absent) = (plain(200, r#"{"data": []}"#), plain(404, "404 page not found"));
    let (incomplete, page) = (says(400, "model is required"), plain(200, "<!doctype html><title>Console</title>"));
    let google = json!([{"error": {"message": "Try again.", "details": [{"reason": "API_KEY_INVALID"}]}}]).to_string();
    let no_database = says(400, "No connected db.");
    for (models, turn, expected) in [
        // Ollama 0.24 and LiteLLM 1.108, as they answer.
        (plain(200, r#"{"object":"list","data":null}"#), says(400, "[] is too short - 'messages'"), "pass"),
        (listed.clone(), says(400, "/responses: Missing required parameter: 'input'."), "pass"),
        (no_database.clone(), no_database.clone(), "fail: refuses every request"),
        (plain(404, r#"{"detail":"Not Found"}"#), no_database, "unknown"),
        // A turn that is refused for being empty.
        (absent.clone(), incomplete.clone(), "pass"),
        (absent.clone(), plain(422, "{}"), "pass"),
        (listed.clone(), says(400, "Invalid parameter"), "pass"),
        (listed.clone(), says(404, "The model `` does not exist"), "pass"),
        (listed.clone(), says(500, "missing 1 required positional argument: 'messages'"), "pass"),
        (says(403, "Missing scopes: api.model.read"), incomplete.clone(), "pass"),
        (absent.clone(), plain(200, "event: message_start\ndata: {\"type\": \"message_start\"}"), "pass"),
        // The key.
        (listed.clone(), says(401, "No auth credentials found"), "fail: refuses the key in $GLM_KEY"),
        (plain(400, &google), plain(400, &google), "fail: refuses the key"),
        (absent.clone(), plain(400, r#"{"error": "Incorrect API key provided: xa***ey."}"#), "fail: refuses the key"),
        (says(401, "Wrong"), incomplete.clone(), "fail: refuses the key"),
        (listed.clone(), says(403, "Country, region, or territory not supported"), "fail: region"),
        (says(400, "User location is not supported for the API use."), incomplete.clone(), "fail: region"),
        (listed.clone(), says(403, "Request not allowed"), "fail: forbids turns"),
        (plain(403, "<html>"), plain(403, "<html>"), "unknown: firewall"),
        // The address.
        (listed.clone(), absent.clone(), "fail: has no /chat/completions"),
        (listed.clone(), says(404, "Invalid URL (POST /v1/models/messages)"), "fail: has no"),
        (listed.clone(), says(400, "The model does not support Responses API"), "fail: has no"),
        (listed.clone(), plain(200, r#"{"error": "Unexpected endpoint or method."}"#), "fail: has no"),
        (page.clone(), page, "fail: web page"),
        (plain(302, ""), plain(302, ""), "fail: redirects"),
        (plain(407, ""), plain(407, ""), "fail: proxy wants a login"),
        (listed.clone(), says(503, "Loading model"), "fail: fails"),
        (plain(500, ""), plain(500, ""), "fail: fails"),
        // Neither one thing nor the other.
        (listed.clone(), plain(500, "Internal Server Error"), "unknown"),
        (plain(200, "OK"), plain(200, "OK"), "unknown"),
        (plain(200, ""), plain(200, "{}"), "unknown"),
        (listed, plain(418, ""), "unknown"),
    ] {
        let case = format!("{models:?}, {turn:?}");
        let url = http::serve(move |asked, out| {
            let (status, body) = if asked.target.starts_with("GET") { &models } else { &turn };
            http::respond(out, &format!("{status} Status"), body);
        });
        assert_verdict(&verdict(&declared(&url, "chat"), "provider.reachable"), expected, &case);
    }
}

#[test]
fn an_account_over_its_limit_is_reachable_and_fails() {
    for (status, message) in [("402 No", ""), ("429 No", ""), ("400 No", "Your credit balance is too low")] {
        let url = http::serve(move |_, out| http::respond(out, status, error(message)));
        let ran = check(&declared(&url, "messages"), "provider");
        assert_eq!(["provider.reachable", "provider.rate-limit"].map(|id| ran.status_of(id)), ["pass", "fail"]);
    }
}

#[test]
fn a_key_that_turns_accept_passes_though_the_list_refuses_it() {
    let url = http::serve(|asked, out| match asked.target.starts_with("POST") && asked.headers.contains(KEY) {
        true => http::respond(out, "400 No", error("model is required")),
        false => http::respond(out, "401 No", error("Wrong")),
    });
    assert_verdict(&verdict(&declared(&url, "messages"), "provider.reachable"), "pass", "");
}

#[test]
fn a_declared_provider_is_asked_in_its_own_api() {
    let provider = Provider::start();
    for (api, base, route, header) in [
        ("chat", "/v4/", "/v4/chat/completions", "authorization: bearer"),
        ("responses", "/v1?api-version=1", "/v1/responses?api-version=1", "authorization: bearer"),
        ("messages", "", "/v1/messages", "x-api-key:"),
        ("messages", "/v1", "/v1/messages", "x-api-key:"),
        ("gemini", "", "/v1beta/models/", "x-goog-api-key:"),
        ("gemini", "/v1beta", "/v1beta/models/", "x-goog-api-key:"),
    ] {
        let ran = check(&declared(&format!("{}{base}", provider.url), api), "provider,net,auth").expect(0);
        assert_eq!(ran.findings("provider.reachable")[0]["subject"], "glm");
        let [turn] = &provider.turns()[..] else { panic!("{api}") };
        assert!(turn.starts_with(&format!("post {route}")) && turn.contains(&format!("{header} {KEY}")), "{turn}");
    }
}

#[test]
fn a_declared_providers_missing_key_is_one_failure_and_offline_asks_nothing() {
    let provider = Provider::start();
    let mut m = declared(&provider.url, "chat");
    m.preflight(&["--only", "provider,net", "--offline"]).expect(0);
    assert!(provider.turns().is_empty());
    m.env.remove("SOURCE");
    let ran = check(&m, "secret,auth,provider").expect(1);
    assert_eq!(
        ["secret", "auth.credentials", "provider.reachable"].map(|id| ran.status_of(id)),
        ["fail", "skip", "skip"]
    );
    check(&m, "provider").expect(1);
}

#[test]
fn an_agents_turn_is_sent_where_and_as_the_agent_sends_it() {
    let provider = Provider::start();
    let codex =
        |more: &str| format!("model_provider = 'l'\n[model_providers.l]\nname = 'l'\nbase_url = 'URL/v1'\n{more}");
    let opencode =
        |table: &str| format!(r#"{{"model": "l/m", "provider": {{"l": {{"models": {{"m": {{}}}}, {table}}}}}}}"#);
    let by_key = r#"{"security": {"auth": {"selectedType": "gemini-api-key"}}}"#.to_owned();
    let by_header = codex("env_http_headers.api-key = 'K'\nquery_params.api-version = '1'");
    let by_variable = opencode(r#""env": ["K"], "options": {"baseURL": "URL/v1"}"#);
    for (agent, settings, more, sent, expected) in [
        ("codex", codex(""), "", "post /v1/responses ", "fail: wants a key, and codex sends none"),
        ("codex", codex("auth.command = 'true'"), "", "post /v1/responses ", "pass: never a login"),
        ("codex", by_header.clone(), "K=KEY!", "/responses?api-version=1 ", "pass: route of a turn"),
        ("codex", by_header, "K=wrong", "api-key: wrong", "fail: refuses the key in api-key"),
        (
            "codex",
            codex("env_key = 'K'"),
            "K=KEY!\n~/.codex/.env K=stale",
            "bearer stale",
            "fail: ~/.codex/.env, which hides the one in $K",
        ),
        ("codex", "model_provider = 'ollama'".into(), "CODEX_OSS_BASE_URL=URL/v1", "post /v1/responses ", "fail"),
        ("codex", "oss_provider = 'lmstudio'".into(), "--oss CODEX_OSS_PORT=PORT", "post /v1/responses ", "fail"),
        (
            "claude",
            "{}".into(),
            "ANTHROPIC_BASE_URL=URL 'ANTHROPIC_CUSTOM_HEADERS=X-Api-Key: wrong'",
            "x-api-key: wrong",
            "fail: $ANTHROPIC_CUSTOM_HEADERS",
        ),
        (
            "claude",
            "{}".into(),
            "ANTHROPIC_BASE_URL=URL ANTHROPIC_API_KEY=KEY!\n.claude/settings.json {\"env\": {\"ANTHROPIC_API_KEY\": \"stale\"}}",
            "stale",
            "fail: .claude/settings.json:1, which hides",
        ),
        (
            "gemini",
            by_key.clone(),
            "GOOGLE_GEMINI_BASE_URL=URL GEMINI_API_KEY=x 'GEMINI_CLI_CUSTOM_HEADERS=A: 1,2, B: KEY!'",
            "a: 1,2\n",
            "pass",
        ),
        (
            "gemini",
            by_key.clone(),
            "GOOGLE_GEMINI_BASE_URL=URL GEMINI_API_KEY=KEY! GEMINI_API_KEY_AUTH_MECHANISM=bearer",
            "authorization: bearer right",
            "pass",
        ),
        (
            "gemini",
            by_key,
            "GOOGLE_GEMINI_BASE_URL=URL GOOGLE_GENAI_API_VERSION=v1\n.env GEMINI_API_KEY=stale",
            "post /v1/models/",
            "fail: work/.env",
        ),
        ("opencode", by_variable.clone(), "K=KEY!", "post /v1/chat/completions ", "pass"),
        ("opencode", by_variable.clone(), "K=wrong", "bearer wrong", "fail: refuses the key in $K"),
        ("opencode", by_variable, "", "post /v1/chat/completions ", "fail: sends none"),
        (
            "opencode",
            opencode(r#""npm": "@ai-sdk/anthropic", "options": {"baseURL": "URL", "authToken": "KEY!"}"#),
            "",
            "post /messages ",
            "pass",
        ),
    ] {
        let port = provider.url.rsplit(':').next().unwrap();
        let fill = |text: &str| {
            let text = text.replace("=URL", &format!("={}", provider.url)).replace("=PORT", &format!("={port}"));
            text.replace("'URL", &format!("'{}", provider.url))
                .replace("\"URL", &format!("\"{}", provider.url))
                .replace("KEY!", KEY)
        };
        let case = format!("{agent} {settings} {more}");
        assert_verdict(&verdict(&machine(agent, &fill(&settings), &fill(more)), "provider.reachable"), expected, &case);
        let turns = provider.turns();
        assert!(turns.len() == 1 && turns[0].contains(sent), "{case}\n{turns:?}");
    }
}
