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

#[derive(Debug, PartialEq)]
enum Used {
    Exactly(u64),
    AtLeast(u64),
}

impl From<super::Used> for Used {
    fn from(used: super::Used) -> Self {
        if used.is_complete { Self::Exactly(used.tokens()) } else { Self::AtLeast(used.tokens()) }
    }
}

/// Reads `output` in a home that has these session records.
fn read_with(output: &str, records: &[(impl AsRef<std::path::Path>, Vec<serde_json::Value>)]) -> Used {
    let home = tempfile::tempdir().unwrap();
    for (file, record) in records {
        let path = home.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, record.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    }
    let mut usage = OutputUsage::new(true, Logs::default());
    usage.feed(output.as_bytes());
    usage.finish(&History::from_now(&Env::default().with("HOME", home.path()))).0.into()
}

fn count(time: &str, total: u64) -> serde_json::Value {
    let info = json!({"total_token_usage": {"input_tokens": total}, "last_token_usage": {"input_tokens": 100}});
    json!({"timestamp": time, "type": "event_msg", "payload": {"type": "token_count", "info": info}})
}

fn read(output: &str, count_cached: bool, piece: usize) -> (Used, Option<RateLimited>) {
    let mut usage = OutputUsage::new(count_cached, Logs::default());
    let early = output.as_bytes().chunks(piece).filter_map(|bytes| usage.feed(bytes)).last();
    let (used, late) = usage.finish(&History::from_now(&Env::default().with("HOME", "/nonexistent")));
    (used.into(), late.or(early))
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
    assert_eq!(read("{\"usage\":{\"input_tokens\":5}}\nplain\n", true, 9).0, Used::AtLeast(0));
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
        assert_eq!(read_with(output, &[(file, record.clone())]), used, "{record:?}");
    }
}

#[test]
fn every_run_of_codex_counts_however_their_lines_interleave() {
    let (old, new) = ("2000-01-01T00:00:00Z", "2999-01-01T00:00:00Z");
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..300 {
        let (mut runs, mut records) = (Vec::new(), Vec::new());
        let mut spent = 0;
        let mut is_complete = true;
        for id in 0..rng.u32(1..6) {
            let (has_record, fails) = (rng.u32(..4) > 0, rng.u32(..4) == 0);
            let earlier = if has_record { rng.u64(..2) * 7000 } else { 0 };
            // A failed run may have been refused at its first request. Its total is not that of any run that printed one.
            let used = if fails { rng.u64(..2) * 150 } else { rng.u64(1..4) * 100 };
            if has_record {
                let mut record = vec![count(old, earlier), json!({"timestamp": new, "payload": {"type": "started"}})];
                if used > 0 {
                    record.push(count(new, earlier + used));
                }
                records.push((format!(".codex/sessions/2/1/1/rollout-T-{id}.jsonl"), record));
            }
            if has_record || !fails {
                spent += used;
            } else {
                is_complete = false;
            }
            let end = match fails {
                true => json!({"type": "turn.failed", "error": {"message": "401"}}),
                false => json!({"type": "turn.completed", "usage": {"input_tokens": earlier + used}}),
            };
            runs.push(vec![format!("{end}\n"), "{\"type\":\"turn.started\"}\n".into(), thread(&id.to_string())]);
        }
        let mut output = String::new();
        while !runs.is_empty() {
            let next = rng.usize(..runs.len());
            output += &runs[next].pop().unwrap();
            runs.retain(|lines| !lines.is_empty());
        }
        match read_with(&output, &records) {
            Used::Exactly(tokens) => assert_eq!((tokens, true), (spent, is_complete), "{output}"),
            Used::AtLeast(tokens) => {
                assert_eq!(tokens, spent, "{output}");
                assert!(
                    output.contains("turn.failed") && records.len() < output.matches("thread.").count(),
                    "{output}"
                );
            }
        }
    }
}

#[test]
fn one_run_hides_nothing_of_another() {
    let other = MESSAGE.replacen('{', r#"{"session_id":"other","#, 1);
    assert_eq!(read(&format!("{other}\n{RESULT}\n"), true, 9).0, Used::AtLeast(855));
    let total = r#"{"type":"turn.completed","usage":{"input_tokens":5}}"#;
    let torn =
        format!("{}{}{{\"type\":\"item.completed\",\"text\":\"lo{total}\nng\"}}\n{total}\n", thread("a"), thread("b"));
    assert_eq!(read(&torn, true, 9).0, Used::Exactly(10));
    assert_eq!(read(&format!("{total}\n{total}\n"), true, 9).0, Used::Exactly(10));
}
