use flate2::{
    Compression,
    read::{GzEncoder, ZlibEncoder},
};
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::api::ReportedUsage;

/// Gemini's caches are written by a request of another kind.
fn sample_usage(api: Api) -> ReportedUsage {
    ReportedUsage { input: 1000, cached: 600, cache_write: if api == Api::Gemini { 0 } else { 100 }, output: 50 }
}

/// Each reports [`sample_usage`] for a reply in words, in the form that its API documents.
const STREAMS: [(Api, &str); 4] = [
    (Api::Messages, include_str!("../../../tests/fixtures/replies/messages.sse")),
    (Api::Responses, include_str!("../../../tests/fixtures/replies/responses.sse")),
    (Api::Chat, include_str!("../../../tests/fixtures/replies/chat.sse")),
    (Api::Gemini, include_str!("../../../tests/fixtures/replies/gemini.sse")),
];
const BROTLI: &[u8] = include_bytes!("../../../tests/fixtures/replies/messages.sse.br");
const PLAIN: [(Api, &str); 4] = [
    (
        Api::Messages,
        r#"{"type": "message", "content": [{"type": "text", "text": "é"}], "stop_reason": "end_turn", "usage":
            {"input_tokens": 300, "cache_read_input_tokens": 600, "cache_creation_input_tokens": 100,
             "output_tokens": 50}}"#,
    ),
    (
        Api::Responses,
        r#"{"status": "completed", "error": null, "output": [{"type": "message", "content": [{"text": "é"}]}], "usage":
            {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 100},
             "output_tokens": 50}}"#,
    ),
    (
        Api::Chat,
        r#"{"choices": [{"message": {"content": "é", "tool_calls": []}, "finish_reason": "stop"}], "usage":
            {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 600}, "completion_tokens": 30,
             "cache_creation_input_tokens": 100, "total_tokens": 1050}}"#,
    ),
    (
        Api::Gemini,
        r#"[{"candidates": [{"content": {"parts": [{"text": "é"}]}}]}, {"candidates": [{"finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 1000, "cachedContentTokenCount": 600, "candidatesTokenCount": 50}}]"#,
    ),
];

fn encoded(encoding: Encoding, bytes: &[u8]) -> Vec<u8> {
    let mut output = Vec::new();
    match encoding {
        Encoding::Gzip => io::copy(&mut GzEncoder::new(bytes, Compression::fast()), &mut output).map(drop),
        Encoding::Deflate => io::copy(&mut ZlibEncoder::new(bytes, Compression::fast()), &mut output).map(drop),
        Encoding::Zstd => zstd::stream::copy_encode(bytes, &mut output, 1),
        _ => output.write_all(bytes),
    }
    .unwrap();
    output
}

/// Every sample, with each kind of line end, with a byte-order mark or none, and in each encoding.
fn samples() -> Vec<(Api, Encoding, Vec<u8>)> {
    let mut samples = vec![(Api::Messages, Encoding::Brotli, BROTLI.to_vec())];
    for (api, text) in STREAMS.into_iter().chain(PLAIN) {
        let spellings =
            [text.into(), text.replace('\n', "\r\n"), format!("\u{feff}{}", text.trim().replace('\n', "\r"))];
        for text in spellings {
            let encodings = [Encoding::Identity, Encoding::Gzip, Encoding::Deflate, Encoding::Zstd];
            samples.extend(encodings.map(|encoding| (api, encoding, encoded(encoding, text.as_bytes()))));
        }
    }
    samples
}

fn read<'a>(api: Api, encoding: Encoding, pieces: impl IntoIterator<Item = &'a [u8]>) -> (ReplySummary, bool) {
    let mut reader = ReplyReader::new(api, encoding);
    pieces.into_iter().for_each(|piece| _ = reader.feed(piece));
    reader.finish()
}

#[test]
fn every_form_of_a_reply_gives_the_same_usage_whole_or_byte_by_byte() {
    for (api, encoding, bytes) in samples() {
        let (whole, is_readable) = read(api, encoding, [&bytes[..]]);
        assert_eq!(whole.usage(), Some(sample_usage(api)), "{api:?} in {encoding:?}");
        assert!(is_readable && whole.is_whole() && whole.has_text && !whole.has_call && !whole.is_capped, "{whole:?}");
        assert_eq!(read(api, encoding, bytes.chunks(1)).0, whole);
    }
}

#[test]
fn streams_that_are_cut_at_any_bytes_give_the_same_usage() {
    let samples = samples();
    let config =
        ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2000) };
    proptest!(config, |(sample in 0..samples.len(), cuts in prop::collection::vec(any::<prop::sample::Index>(), 1..8))| {
        let (api, encoding, bytes) = &samples[sample];
        let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(bytes.len())).chain([0, bytes.len()]).collect();
        cuts.sort_unstable();
        let pieces = cuts.array_windows().map(|&[start, end]| &bytes[start..end]);
        prop_assert_eq!(read(*api, *encoding, pieces).0.usage(), Some(sample_usage(*api)));

        // A stream that breaks off must never pass a part of its usage off as the total.
        let (broken, _) = read(*api, *encoding, [&bytes[..cuts[1]]]);
        prop_assert!(!broken.is_whole() || broken.usage().is_none_or(|usage| usage == sample_usage(*api)), "{broken:?}");
    });
}

#[test]
fn a_cap_a_call_an_empty_reply_and_an_error_are_told_apart() {
    let of = |api, text: &str| read(api, Encoding::Identity, [text.as_bytes()]).0;
    for (api, capped) in [
        (Api::Messages, r#"{"content": [{"type": "tool_use"}], "stop_reason": "max_tokens"}"#),
        (
            Api::Responses,
            r#"{"output": [{"type": "function_call"}], "incomplete_details": {"reason": "max_output_tokens"}}"#,
        ),
        (Api::Chat, r#"{"choices": [{"message": {"tool_calls": [{}]}, "finish_reason": "length"}]}"#),
        (
            Api::Gemini,
            r#"{"candidates": [{"content": {"parts": [{"functionCall": {}}]}, "finishReason": "MAX_TOKENS"}]}"#,
        ),
    ] {
        let reply = of(api, capped);
        assert!(reply.is_capped && reply.has_call && !reply.has_text && reply.usage().is_none(), "{reply:?}");
    }
    let reasoning =
        of(Api::Responses, r#"{"status": "completed", "output": [{"type": "reasoning", "content": [{"text": "a"}]}]}"#);
    assert!(reasoning.is_whole() && !reasoning.has_text);

    let limited =
        r#"[{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": [{}, {"retryDelay": "1.5s"}]}}]"#;
    let limited = of(Api::Gemini, limited);
    assert_eq!(
        (limited.error.as_deref(), limited.retry_delay.map(|delay| delay.as_millis())),
        (Some("RESOURCE_EXHAUSTED"), Some(1500))
    );
    let spent = r#"{"error": {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}}"#;
    assert!(of(Api::Messages, spent).is_final_refusal && !limited.is_final_refusal);
    // Words that are no code may quote the request.
    assert_eq!(of(Api::Chat, r#"{"error": {"code": "bad key: hunter2"}}"#).error.as_deref(), Some("error"));
}

#[test]
fn a_reply_past_the_limits_is_unreadable_and_keeps_what_came_before() {
    let start = STREAMS[0].1.split_inclusive("\n\n").next().unwrap();
    let endless = format!("{start}data: {}", "a".repeat(MAX_EVENT));
    for encoding in [Encoding::Identity, Encoding::Zstd] {
        let (reply, is_readable) = read(Api::Messages, encoding, encoded(encoding, endless.as_bytes()).chunks(1 << 16));
        assert!(!is_readable && !reply.is_whole() && reply.usage().unwrap().input == 1000);
    }
    assert!(!read(Api::Chat, Encoding::Gzip, [&b"this is no gzip stream"[..]]).1);
    assert!(!read(Api::Chat, Encoding::Identity, [&b"<html>"[..]]).1);
}

#[test]
fn other_places_of_usage_and_other_kinds_of_answer_are_known() {
    for (api, text) in [
        (
            Api::Messages,
            r#"{"content": [], "stop_reason": "refusal", "usage": {"input_tokens": 100, "output_tokens": 10, "iterations": [
                {"type": "compaction", "input_tokens": 300, "cache_read_input_tokens": 600, "output_tokens": 40},
                {"type": "message", "input_tokens": 100, "output_tokens": 10}]}}"#,
        ),
        (
            Api::Chat,
            r#"{"choices": [{"message": {"audio": {}}}],
                "x_groq": {"usage": {"prompt_tokens": 1000, "prompt_cache_hit_tokens": 600, "completion_tokens": 50}}}"#,
        ),
        (
            Api::Responses,
            r#"{"output": [{"type": "mcp_approval_request"}],
                "usage": {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 600}, "output_tokens": 50}}"#,
        ),
    ] {
        let (reply, _) = read(api, Encoding::Identity, [text.as_bytes()]);
        let usage = ReportedUsage { cache_write: 0, ..sample_usage(api) };
        assert!(reply.usage() == Some(usage) && reply.has_text && reply.is_whole(), "{reply:?}");
    }
}
