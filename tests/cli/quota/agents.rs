//! What real agents are charged.

use serde_json::json;

use super::*;
use crate::support::{http, throwaway};

/// Answers any agent, and says that each request took 100 tokens in and 10 out.
fn provider() -> String {
    http::serve(|asked, out| {
        if asked.target.contains("GenerateContent") {
            let answer = json!({
                "candidates": [{"content": {"role": "model", "parts": [{"text": "Done."}]}, "finishReason": "STOP"}],
                "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110},
            });
            return http::respond(out, "200 OK\ncontent-type: text/event-stream", format!("data: {answer}\n\n"));
        }
        let usage = json!({"input_tokens": 100, "output_tokens": 10, "total_tokens": 110});
        let text = json!({"type": "text", "text": "Done."});
        let events = match asked.target.contains("/messages") {
            true => vec![
                json!({"type": "message_start", "message": {"id": "m", "role": "assistant", "content": [], "usage": usage}}),
                json!({"type": "content_block_start", "index": 0, "content_block": text}),
                json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Done."}}),
                json!({"type": "content_block_stop", "index": 0}),
                json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}),
                json!({"type": "message_stop"}),
            ],
            false => vec![json!({"type": "response.completed", "response": {"id": "r", "usage": usage}})],
        };
        let frame = |event: &Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
        http::respond(out, "200 OK\ncontent-type: text/event-stream", events.iter().map(frame).collect::<String>());
    })
}

#[test]
#[ignore = "needs root, codex, claude-code and gemini-cli"]
fn a_session_that_is_resumed_is_not_charged_again() {
    throwaway(|| {
        let (mut machine, url) = (machine("tokens = 1000\nwindow = '9y'"), provider());
        ["codex", "claude", "gemini"].into_iter().for_each(|agent| machine.real_agent("agents", agent));
        let config = format!("model_provider = 'x'\nmodel_providers.x = {{ name = 'x', base_url = '{url}' }}");
        machine.write("~/.codex/config.toml", config);
        machine.write("~/.gemini/settings.json", r#"{"security": {"auth": {"selectedType": "gemini-api-key"}}}"#);
        machine.set("GOOGLE_GEMINI_BASE_URL", &url);
        machine.set("GEMINI_API_KEY", "dummy");
        machine.set("GEMINI_CLI_TRUST_WORKSPACE", "true");
        machine.set("ANTHROPIC_BASE_URL", url);
        machine.set("ANTHROPIC_API_KEY", "dummy");
        machine.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        let (codex, claude) = ("codex exec --json --skip-git-repo-check", "claude -p --output-format");
        let gemini = "gemini -m gemini-2.5-pro -o stream-json";
        machine.write("~/other/config.toml", machine.read("~/.codex/config.toml"));
        let moved = &format!("env CODEX_HOME={} {codex}", machine.path("~/other").display());
        let calls = [
            (moved.as_str(), "hi"),
            (moved, "resume --last more"),
            (codex, "hi"),
            (codex, "resume --last more"),
            (claude, "json hi"),
            (claude, "json --continue more"),
            (claude, "json --continue --fork-session more"),
            (gemini, "-p hi"),
            (gemini, "--resume latest -p more"),
        ];
        for (made, (agent, arguments)) in (1..).zip(calls) {
            quota(&machine, &format!("run q -- {agent} {arguments}")).expect(0);
            assert_eq!(available(&machine), 1000 - 110 * made, "{agent} {arguments}");
        }
    });
}

#[test]
#[ignore = "needs root, codex and claude-code"]
fn a_subscriptions_limit_holds_everyone_back_until_it_resets() {
    throwaway(|| {
        let url = http::serve(|_, out| {
            let reset = jiff::Timestamp::now().as_second() + 1500;
            let limit = "anthropic-ratelimit-unified";
            let head = format!(
                "429 No\n{limit}-status: rejected\n{limit}-reset: {reset}\n{limit}-representative-claim: five_hour"
            );
            let error = json!({"type": "usage_limit_reached", "message": "no", "resets_at": reset});
            http::respond(out, &head, json!({"error": error}).to_string());
        });
        let mut machine = machine("concurrency = 9");
        ["codex", "claude"].into_iter().for_each(|agent| machine.real_agent("agents", agent));
        let config = format!("model_provider = 'x'\nmodel_providers.x = {{ name = 'x', base_url = '{url}' }}");
        machine.write("~/.codex/config.toml", config);
        machine.set("ANTHROPIC_BASE_URL", url);
        machine.set("CLAUDE_CODE_OAUTH_TOKEN", "dummy");
        machine.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        machine.set("TZ", "XYZ-5:30");
        for agent in ["codex exec --json --skip-git-repo-check", "claude -p --verbose --output-format stream-json"] {
            quota(&machine, "reset q").expect(0);
            quota(&machine, &format!("run q -- {agent} hi")).expect(1);
            let hold = status(&machine)["hold"].as_f64().unwrap();
            assert!((1400.0..=1560.0).contains(&hold), "{agent}: {hold}");
        }
    });
}
