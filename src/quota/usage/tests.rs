use serde_json::json;

use super::*;
use crate::host::Env;

const CODEX: &str = r#"{"type":"turn.started"}
{"type":"item.completed","item":{"type":"agent_message","text":"429 Too Many Requests {\"usage\": 1}"}}
{"type":"turn.completed","usage":{"input_tokens":240,"cached_input_tokens":40,"output_tokens":60,"reasoning_output_tokens":10}}
"#;
const MESSAGE: &str = r#"{"type":"assistant","message":{"id":"m1","usage":{"input_tokens":100,"output_tokens":1}}}"#;
const RESULT: &str = r#"{"usage":{"input_tokens":200,"cache_creation_input_tokens":30,"cache_read_input_tokens":500,"output_tokens":24},"api_error_status":null,"type":"result"}"#;
const BY_MODEL: &str = r#"{"type":"result","session_id":"s","usage":{"input_tokens":1},"modelUsage":{"a":{"inputTokens":10,"cacheReadInputTokens":5},"b":{"outputTokens":7}}}"#;

const GEMINI: &str = r#"{"type":"result","status":"success","stats":{"total_tokens":130,"input_tokens":100,"output_tokens":10,"cached":30,"input":70}}"#;

fn thread(id: &str) -> String {
    format!("{}\n", json!({"type": "thread.started", "thread_id": id}))
}

fn read(output: &str, count_cached: bool, piece: usize) -> (Used, Option<RateLimited>) {
    let mut meter = Meter::new(count_cached);
    let early = output.as_bytes().chunks(piece).filter_map(|bytes| meter.feed(bytes)).last();
    let (used, late) = meter.finish(&History::from_now(&Env::default().with("HOME", "/nonexistent")));
    (used, late.or(early))
}

#[test]
fn counts_cached_tokens_once_or_not_at_all() {
    for (output, with, without) in [
        (CODEX.to_owned(), 300, 260),
        (format!("{}{CODEX}{}{CODEX}", thread("a"), thread("b")), 600, 520),
        // A resumed thread prints a running total.
        (format!("{0}{CODEX}{0}{1}", thread("a"), CODEX.replace("240", "440")), 500, 460),
        (format!("{GEMINI}\n{GEMINI}\n"), 260, 200),
        (format!("\u{feff}{}", CODEX.replace('\n', "\r\n")), 300, 260),
        (format!("noise\n{MESSAGE}\n{RESULT}"), 754, 254),
        (format!("[{MESSAGE},{RESULT}]\n"), 754, 254),
        (format!("{BY_MODEL}\n{BY_MODEL}\n"), 22, 17),
        (format!("{0}\n{0}\n", BY_MODEL.replace("modelUsage", "model_usage_since_last_result")), 44, 34),
    ] {
        for piece in [1, 7, 4096] {
            assert_eq!(read(&output, true, piece), (Used::Exactly(with), None), "{output}");
            assert_eq!(read(&output, false, piece), (Used::Exactly(without), None), "{output}");
        }
    }
}

#[test]
fn a_run_that_was_cut_short_has_no_total() {
    assert_eq!(read(&format!("{MESSAGE}\n{MESSAGE}\n"), true, 9).0, Used::AtLeast(101));
    assert_eq!(read(&format!("{{\"type\":\"turn.started\"}}\n{CODEX}"), true, 9).0, Used::AtLeast(300));
    assert_eq!(read("{\"usage\":{\"input_tokens\":5}}\nplain\n", true, 9).0, Used::Unknown);
}

#[test]
fn sees_a_429() {
    for (line, seconds) in [
        (
            r#"{"type":"turn.failed","error":{"message":"exceeded retry limit, last status: 429 Too Many Requests"}}"#,
            None,
        ),
        (
            r#"{"type":"system","subtype":"api_retry","retry_delay_ms":2000,"error_status":429,"error":"rate_limit"}"#,
            Some(2),
        ),
        (&RESULT.replace("null", "429"), None),
        (r#"{"type":"turn.failed","error":{"message":"Rate limit is exceeded. Try again in 17 seconds."}}"#, Some(17)),
        (
            r#"{"type":"error","message":"Reconnecting... 1/5 (Rate limit reached. Please try again in 1m2.0s. Visit x)"}"#,
            Some(62),
        ),
    ] {
        assert_eq!(read(line, true, 9).1, Some(RateLimited(seconds.map(Duration::from_secs))));
    }
}

#[test]
fn a_session_that_goes_on_is_charged_for_this_call_alone() {
    let (old, new) = ("2000-01-01T00:00:00Z", "2999-01-01T00:00:00Z");
    let count = |time, total| {
        let info = json!({"total_token_usage": {"input_tokens": total}, "last_token_usage": {"input_tokens": 100}});
        json!({"timestamp": time, "payload": {"type": "token_count", "info": info}})
    };
    let said = |time| json!({"type": "user", "timestamp": time});
    let cost = |total| json!({"type": "cost-state", "modelUsage": {"a": {"inputTokens": total}}});
    let failed = "{\"type\":\"thread.started\",\"thread_id\":\"1-f\"}\n{\"type\":\"turn.started\"}\n";
    let codex = format!("{failed}{}", json!({"type": "turn.completed", "usage": {"input_tokens": 900}}));
    let claude =
        r#"{"type":"result","session_id":"1-f","usage":{"input_tokens":100},"modelUsage":{"a":{"inputTokens":900}}}"#;
    let (rollout, transcript) = (".codex/sessions/2/1/1/rollout-T-1-f.jsonl", ".claude/projects/p/1-f.jsonl");
    for (output, file, record, used) in [
        (&codex[..], rollout, vec![count(old, 700), count(new, 700), count(new, 900)], Used::Exactly(200)),
        (&codex, rollout, vec![count(new, 800), count(new, 900)], Used::Exactly(200)),
        (&codex, rollout, vec![count(old, 900)], Used::Exactly(900)),
        (failed, rollout, vec![count(new, 100), count(new, 5000)], Used::AtLeast(5000)),
        (claude, transcript, vec![said(new), cost(900)], Used::Exactly(900)),
        (claude, transcript, vec![said(old), cost(700), said(new), cost(900)], Used::Exactly(200)),
        (claude, transcript, vec![said(new), said(old), cost(900)], Used::Exactly(100)),
    ] {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, record.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
        let mut meter = Meter::new(true);
        meter.feed(output.as_bytes());
        assert_eq!(meter.finish(&History::from_now(&Env::default().with("HOME", home.path()))).0, used, "{record:?}");
    }
}
