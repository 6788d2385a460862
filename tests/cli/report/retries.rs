//! An inspect-ai eval of three samples that failed at the third, and its retry. The provider served 1,399 tokens to the
//! first, and 634 to the second.

use super::*;

fn with_retry() -> Machine {
    let m = with_bakeoff();
    m.sh(r#"cp -r "$FIXTURES/retry" out"#).expect(0);
    m
}

fn total(entry: &Value) -> u64 {
    ["input", "output"].iter().map(|kind| entry["tokens"][kind].as_u64().unwrap()).sum()
}

#[test]
fn each_sample_counts_once_by_its_last_attempt() {
    let m = with_retry();
    m.sh("cp out/logs/$(ls out/logs | tail -n 1) out/logs/scored.eval").expect(0);
    let found = report(&m, "out/logs");
    assert_eq!((each(&found["runs"], "verdict"), total(&found["totals"])), (json!(["fair", "fair", "fair"]), 2033));
    assert_eq!(found["totals"]["runs_counted_in_part"], 0);
    assert_eq!(each(&found["skipped"], "path"), json!(["out/logs/scored.eval"]));
    let diagnosed = m.preflight(&["diagnose", "out/logs", "--format", "json"]).json();
    assert_eq!(each(&diagnosed["runs"], "verdict"), json!(["fair", "fair", "fair"]));
    // Alone, the retry's log lacks the tokens of the attempt that failed.
    assert_eq!(report(&m, "out/logs/scored.eval")["totals"]["runs_counted_in_part"], 1);
}

#[test]
fn each_receipt_has_what_its_own_run_used() {
    let m = with_retry();
    for _ in 0..2 {
        let found = report(&m, "out");
        assert_eq!(each(&found["runs"], "verdict"), json!(["infra", "fair"]));
        assert_eq!([total(&found["runs"][0]), total(&found["runs"][1])], [1399, 634]);
        assert!(found["runs"][0]["causes"][0]["evidence"].as_str().unwrap().starts_with("sample s2-400_epoch_1: "));
        // `eval-set` removes the first log.
        m.sh("rm out/logs/$(ls out/logs | head -n 1)").expect(0);
    }
}

#[test]
fn a_receipt_that_names_no_trace_gets_the_logs_that_were_written_during_its_run() {
    let m = with_retry();
    m.sh("rm out/2.json out/logs/$(ls out/logs | tail -n 1)").expect(0);
    edit(&m, "out/1.json", |receipt| receipt["diagnosis"] = Value::Null);
    let found = report(&m, "out");
    assert_eq!((each(&found["runs"], "path"), total(&found["totals"])), (json!(["out/1.json"]), 1399));
}
