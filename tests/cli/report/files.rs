//! Which files belong to which run, and what becomes of those that belong to none.

use std::time::Duration;

use super::*;
use crate::support::{binary, eventually};

const HEALTHY: &str = "$FIXTURES/traces/claude-2.1.358/healthy/stream.jsonl";
const EMPTY_REPLY: &str = "$FIXTURES/traces/claude-2.1.358/empty/stream.jsonl";

#[test]
fn each_receipt_gets_its_trace_its_standard_error_and_its_log() {
    let m = with_bakeoff();
    let whole = report(&m, "runs");
    let files = ["jsonl", "stderr", "requests.jsonl"].map(|ending| format!("runs/codex/spelling.{ending}"));
    assert_eq!(run_at(&whole, "runs/codex/spelling.json")["files"], json!(files));
    assert_eq!((&whole["totals"]["runs"], &whole["skipped"]), (&json!(6), &json!([])));
    for words in [
        "runs/*/*.json",
        "runs/*/*",
        "runs runs/codex ./runs/../runs/claude/logging.json",
        "runs/c* runs/gemini/*.json",
    ] {
        assert_eq!(report(&m, words)["runs"], whole["runs"], "{words}");
    }
}

#[test]
fn files_that_were_saved_again_give_the_same_report() {
    let clean = report(&with_bakeoff(), "runs")["totals"].clone();
    let saves: [fn(&str, bool) -> String; 5] = [
        |text, _| format!("\u{feff}{}", text.replace('\n', "\r\n")),
        |text, is_receipt| {
            if is_receipt { serde_json::from_str::<Value>(text).unwrap().to_string() } else { text.into() }
        },
        |text, _| text.replace("\"cpus\": 2.0", "\"cpus\": 2").trim_end().into(),
        |text, is_receipt| if is_receipt { format!("```json\n{text}```\n") } else { text.into() },
        |text, is_receipt| if is_receipt { format!("// From the first host.\n{text}") } else { text.into() },
    ];
    for save in saves {
        let m = with_bakeoff();
        for path in m.sh("ls runs/*/*").stdout.lines() {
            m.write(path, save(&m.read(path), path.ends_with(".json")));
        }
        assert_eq!(report(&m, "runs")["totals"], clean);
    }
    let m = with_bakeoff();
    m.link(&which::which("gzip").unwrap());
    m.sh("gzip -r runs").expect(0);
    assert_eq!(report(&m, "runs")["totals"], clean);
}

#[test]
fn a_receipt_alone_still_has_its_verdict_and_its_tokens() {
    let m = with_bakeoff();
    let whole = report(&m, "runs");
    m.sh("rm runs/*/*.jsonl runs/*/*.stderr").expect(0);
    let alone = report(&m, "runs");
    assert_eq!(each(&alone["runs"], "verdict"), each(&whole["runs"], "verdict"));
    assert_eq!(alone["totals"]["tokens"], whole["totals"]["tokens"]);
}

#[test]
fn traces_are_found_by_the_receipts_record_by_name_or_by_their_folder() {
    let m = with_bakeoff();
    m.sh("mkdir -p out/traces out/3").expect(0);
    run(&m, "--receipt out/receipts/1.json --trace out/traces", &format!("cat {HEALTHY} >out/traces/x.jsonl"));
    run(&m, "--receipt out/2.receipt.json", &format!("cat {EMPTY_REPLY} >out/2.jsonl"));
    run(&m, "--receipt out/3/receipt.json", "cat $FIXTURES/traces/codex-0.159.1/429/stream.jsonl >out/3/stdout.jsonl");
    m.sh("mv out moved").expect(0);
    let found = report(&m, "moved");
    assert_eq!(
        each(&found["runs"], "files"),
        json!([["moved/2.jsonl"], ["moved/3/stdout.jsonl"], ["moved/traces/x.jsonl"]])
    );
    assert_eq!(each(&found["runs"], "verdict"), json!(["infra", "infra", "fair"]));
}

#[test]
fn a_trace_that_was_written_over_is_not_the_earlier_runs() {
    let m = with_bakeoff();
    run(&m, "--receipt out/1.json --trace out/trace.jsonl", &format!("cat {EMPTY_REPLY} >out/trace.jsonl"));
    run(&m, "--receipt out/2.json --trace out/trace.jsonl", &format!("cat {HEALTHY} >out/trace.jsonl"));
    assert_eq!(each(&report(&m, "out")["runs"], "verdict"), json!(["infra", "fair"]));
    m.sh("rm out/2.json").expect(0);
    assert_eq!(each(&report(&m, "out")["runs"], "path"), json!(["out/1.json", "out/trace.jsonl"]));
}

#[test]
fn a_receipt_cannot_have_a_file_read_that_is_outside_its_folder() {
    let m = with_bakeoff();
    let private = m.write("~/private.stderr", "error: private words\n");
    edit(&m, "runs/codex/logging.json", |receipt| receipt["diagnosis"]["runs"][0]["path"] = json!(private));
    for words in ["runs", "runs/codex/logging.json"] {
        assert!(!report(&m, words).to_string().contains("private words"));
    }
}

#[test]
fn a_torn_newer_or_foreign_file_is_listed_and_the_rest_are_reported() {
    let m = with_bakeoff();
    let receipt = m.read("runs/codex/logging.json");
    m.write("runs/torn.json", &receipt[..900]);
    m.write("runs/torn-line.json", &receipt.replace('\n', "")[..900]);
    m.write("runs/newer.json", receipt.replace(r#""schema": 1"#, r#""schema": 2"#));
    m.write("runs/newer.requests.jsonl", r#"{"schema":2,"calls":[]}"#);
    m.write("runs/odd.json", receipt.replace(r#""started": "2027"#, r#""started": "then"#));
    m.write("runs/package.json", r#"{"name": "x", "ending": "happy"}"#);
    m.write("runs/picture.png", b"\x89PNG\0\0");
    m.write("runs/x-copy.json", &receipt);
    m.sh("mkdir elsewhere; ln -s ../elsewhere runs/linked; ln -s codex runs/latest; cp runs/codex/logging.jsonl runs/y-copy.jsonl").expect(0);
    m.write("runs/report.json", report(&m, "runs/claude").to_string());
    let found = report(&m, "runs");
    assert_eq!(found["totals"]["runs"], 6);
    let reasons = [
        ("linked", "a link to a folder"),
        ("newer.json", "from a newer preflight"),
        ("newer.requests.jsonl", "from a newer preflight"),
        ("odd.json", "at line"),
        ("torn-line.json", "torn"),
        ("torn.json", "torn"),
        ("package.json", "not a trace"),
        ("picture.png", "binary"),
        ("report.json", "not a trace"),
        ("x-copy.json", "a copy of runs/codex/logging.json"),
        ("y-copy.jsonl", "a copy of runs/codex/logging.jsonl"),
    ];
    assert_eq!(each(&found["skipped"], "path"), json!(reasons.map(|(name, _)| format!("runs/{name}"))));
    for (file, (_, words)) in found["skipped"].as_array().unwrap().iter().zip(reasons) {
        assert!(file["reason"].as_str().unwrap().contains(words), "{file}");
    }
    let repeats = m.preflight(&["report", "runs", "--repeat"]).expect(0);
    assert!(repeats.stdout.lines().count() == 3 && repeats.stderr.contains("runs/torn.json"), "{repeats:?}");
    for words in ["runs/torn.json", "missing", "-", "runs --format junit", "runs --repeat --format csv"] {
        assert_eq!(m.sh(&format!("preflight report {words}")).expect(2).stdout, "");
    }
}

#[test]
fn an_unfinished_run_shows_as_such_and_is_not_repeated() {
    let m = with_bakeoff();
    // Its trace ends in an error that the agent may yet get past.
    let script = "head -n 3 $FIXTURES/traces/claude-2.1.358/403/stream.jsonl >runs/late.jsonl
                  while [ -e runs ] && [ ! -e go ]; do sleep 0.05; done";
    let options = ["run", "--only", "run.exclusive", "--label", "task=late", "--receipt", "runs/late.json", "--"];
    let mut going = m.command(binary()).args(options).args(["sh", "-c", script]).spawn().unwrap();
    let late =
        || report(&m, "runs")["runs"].as_array().unwrap().iter().find(|run| run["labels"]["task"] == "late").cloned();
    assert!(eventually(Duration::from_secs(60), || late().is_some()));
    let (seen, repeats) = (late().unwrap(), m.preflight(&["report", "runs", "--repeat"]).stdout);
    let counted = report(&m, "runs")["totals"]["causes"][3].clone();
    m.write("go", "");
    going.wait().unwrap();
    assert_eq!((&seen["ending"]["kind"], &seen["files"]), (&json!("unfinished"), &json!(["runs/late.jsonl"])));
    assert_eq!(counted, json!({"verdict": "unknown", "id": "unfinished", "runs": 1}));
    assert_eq!(repeats.lines().count(), 3);
    assert_eq!(late().unwrap()["path"], "runs/late.json");
}

#[test]
fn receipts_of_the_first_release_are_read() {
    let m = with_bakeoff();
    m.sh(r#"mkdir old; cp "$FIXTURES/stored-1/receipt.json" old; cp -r "$FIXTURES/stored-1-runs/." old"#).expect(0);
    let found = report(&m, "old");
    let answers: Vec<_> =
        found["runs"].as_array().unwrap().iter().map(|run| format!("{} {}", run["path"], answer(run))).collect();
    let expected = [
        r#""old/empty.json" run.silent-turn"#,
        r#""old/healthy.json" fair"#,
        r#""old/receipt.json" unknown"#,
        r#""old/refused.json" program"#,
        r#""old/stalled.json" run.stall"#,
    ];
    assert_eq!(answers, expected);
    assert_eq!(run_at(&found, "old/healthy.json")["files"], json!(["old/logs/1.jsonl"]));
    assert!(found["groups"].as_array().unwrap().iter().all(|group| group["pooling"] == "no"));
}

#[test]
fn a_run_that_was_lost_before_it_wrote_anything_is_counted() {
    let m = with_bakeoff();
    run(
        &m,
        "--receipt runs/lost.json",
        "while ! grep -qr unfinished ~/.local/state; do sleep 0.01; done; kill -9 $PPID",
    );
    let found = report(&m, "runs");
    assert_eq!(run_at(&found, m.path("runs/lost.json").to_str().unwrap())["ending"]["kind"], "unfinished");
    assert!(m.preflight(&["report", "runs", "--repeat"]).stderr.contains("1 run that cannot be judged"));
    assert_eq!(report(&m, "runs/codex")["totals"]["runs"], 2);
    run(&m, "--receipt runs/lost.json", "true");
    assert_eq!(report(&m, "runs")["totals"]["runs"], 7);
}

#[test]
fn receipts_that_were_parted_from_their_traces_find_them() {
    let m = with_bakeoff();
    let whole = report(&m, "runs")["totals"].clone();
    m.sh("for a in claude codex; do mkdir -p runs/receipts/$a; mv runs/$a/*.json runs/receipts/$a; done").expect(0);
    assert_eq!(report(&m, "runs")["totals"], whole);

    m.sh("mkdir -p out/traces").expect(0);
    run(&m, "--receipt out/receipts/1.json", &format!("cat {EMPTY_REPLY} >out/traces/1.jsonl"));
    assert_eq!(each(&report(&m, "out")["runs"], "files"), json!([["out/traces/1.jsonl"]]));
}

#[test]
fn an_emptied_trace_or_receipt_loses_no_spoiled_run() {
    let m = with_bakeoff();
    m.sh("rm runs/*/*.requests.jsonl; : >runs/codex/spelling.jsonl; : >runs/gemini/changelog.json").expect(0);
    let found = report(&m, "runs");
    assert_eq!(answer(run_at(&found, "runs/codex/spelling.json")), "run.silent-turn");
    assert_eq!(answer(run_at(&found, "runs/gemini/changelog.jsonl")), "auth.credentials");
    assert_eq!(each(&found["skipped"], "path"), json!(["runs/gemini/changelog.json"]));
}

#[test]
fn a_trace_from_before_the_run_is_not_its_own() {
    let m = with_bakeoff();
    m.sh(&format!("mkdir out; cat {EMPTY_REPLY} >out/7.jsonl; touch -d '1 hour ago' out/7.jsonl")).expect(0);
    run(
        &m,
        "--receipt out/7.json --trace out/7.again.jsonl",
        "cat $FIXTURES/traces/mini-swe-agent-2.4.6/healthy.traj.json >out/7.again.jsonl",
    );
    assert_eq!(each(&report(&m, "out")["runs"], "verdict"), json!(["fair", "infra"]));
}

#[test]
fn runs_that_append_to_one_trace_are_not_judged_by_each_others_work() {
    let m = with_bakeoff();
    for (number, trace) in [EMPTY_REPLY, HEALTHY, HEALTHY].iter().enumerate() {
        run(&m, &format!("--receipt out/{number}.json --trace out/all.jsonl"), &format!("cat {trace} >>out/all.jsonl"));
    }
    let found = report(&m, "out");
    assert_eq!(each(&found["runs"], "verdict"), json!(["infra", "unknown", "unknown"]));
    assert_eq!(each(&found["skipped"], "path"), json!(["out/all.jsonl"]));
}

#[test]
fn runs_that_watch_one_folder_at_once_each_keep_their_own_trace() {
    let m = with_bakeoff();
    let inner = format!(
        "preflight run --only run.exclusive --lock inner --receipt out/2.json --trace out/logs -- sh -c 'cat {HEALTHY} >out/logs/b.jsonl'"
    );
    let script = format!("mkdir out/logs; cat {EMPTY_REPLY} >out/logs/a.jsonl; {inner}");
    assert_eq!(run(&m, "--lock outer --receipt out/1.json --trace out/logs", &script), 0);
    let found = report(&m, "out");
    assert_eq!(each(&found["runs"], "files"), json!([["out/logs/a.jsonl"], ["out/logs/b.jsonl"]]));
    assert_eq!(found["totals"]["tokens"], report(&m, "out/logs")["totals"]["tokens"]);
}

#[test]
fn a_later_session_in_one_file_does_not_hide_an_earlier_fault() {
    let m = with_bakeoff();
    for (first, second, verdict, suspect) in [
        ("claude-2.1.358/empty", "claude-2.1.358/healthy", "unknown", json!("run.silent-turn")),
        ("codex-0.159.1/429", "codex-0.177.4/codemode-healthy", "unknown", json!("provider.rate-limit")),
        ("gemini-0.72.0/identity", "gemini-0.72.0/healthy", "unknown", json!("git.identity")),
        ("opencode-1.19.5/500", "opencode-1.19.5/healthy", "unknown", json!("provider.reachable")),
        ("opencode-1.19.5/failing-test", "opencode-1.19.5/healthy", "fair", Value::Null),
        ("gemini-0.72.0/429-recovered", "gemini-0.72.0/healthy", "fair", Value::Null),
        ("claude-2.1.358/compacted", "claude-2.1.358/healthy", "fair", Value::Null),
    ] {
        m.sh(&format!("cat $FIXTURES/traces/{first}/stream.jsonl $FIXTURES/traces/{second}/stream.jsonl >all.jsonl"))
            .expect(0);
        let run = &report(&m, "all.jsonl")["runs"][0];
        assert_eq!((&run["verdict"], &run["suspects"][0]["id"]), (&json!(verdict), &suspect), "{first}: {run:#}");
    }
}

#[test]
fn no_path_is_given_for_repeating_that_is_not_the_real_one() {
    let mut m = with_bakeoff();
    m.set("OPENAI_API_KEY", "a-key-that-is-in-a-path");
    for (name, status) in [("plain name é", 0), ("two\nlines", 2), ("a-key-that-is-in-a-path", 2)] {
        m.set("NAME", name);
        let ran = m.sh(&format!(
            r#"rm -rf out; mkdir out; cp {EMPTY_REPLY} "out/$NAME.jsonl"; preflight report --repeat out"#
        ));
        let listed = if status == 0 { format!("out/{name}.jsonl\n") } else { String::new() };
        assert_eq!((ran.status, &ran.stdout), (status, &listed), "{ran:?}");
        assert!(!ran.stderr.contains("a-key-that"), "{ran:?}");
    }
}

#[test]
fn a_transcript_speaks_only_for_the_run_whose_turns_it_holds() {
    let m = with_bakeoff();
    let stage = |script: &str| {
        m.sh(&format!("rm -rf out; mkdir out; o=$PWD/out; cd $FIXTURES/traces/claude-2.1.358; {script}")).expect(0);
        let found = report(&m, "out");
        assert_eq!(each(&found["skipped"], "path"), json!(["out/transcript.jsonl"]), "{found:#}");
        assert_eq!(each(&found["runs"], "verdict"), json!(["fair"]), "{found:#}");
    };
    // The session was resumed, and the provider refused that turn.
    stage("cp healthy/stream.jsonl $o; cat healthy/transcript.jsonl 403/transcript.jsonl >$o/transcript.jsonl");
    // It is that of the stream's second session.
    stage("cat compacted/stream.jsonl healthy/stream.jsonl >$o/stream.jsonl; cp healthy/transcript.jsonl $o");
}

#[test]
fn a_pipe_among_the_kept_receipts_is_not_waited_for() {
    let m = with_bakeoff();
    let dir = m.path("~/.local/state/preflight/receipts");
    std::fs::create_dir_all(&dir).unwrap();
    nix::unistd::mkfifo(&dir.join("a.json"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_eq!(report(&m, "runs")["totals"]["runs"], 6);
}
