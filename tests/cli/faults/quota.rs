use std::{fs::File, time::Duration};

use serde_json::{Value, json};

use super::{Expected, fails, passes, warns};
use crate::support::{Machine, eventually, process::Process};

const STATE: &str = ".artifacts/quota/provider-state.json";
const OWN: &str = "~/.local/state/preflight/quota/q.json";
const KEY: &str = "glm|claude|glm-5.2|ambient";
const LIMITS: &str = "harness_profiles:\n  glm:\n    quota: {tokens_per_window: 120000, max_concurrent: 1}\n";

fn in_minutes(minutes: i64) -> String {
    let time = jiff::Timestamp::now() + jiff::SignedDuration::from_mins(minutes);
    time.display_with_offset(jiff::tz::offset(7)).to_string()
}

fn sound() -> Value {
    json!({"window_start": "2026-06-29T10:00:00.5+07:00", "window_tokens": 9, "observed_calls": 2,
        "observed_tokens": 240_001, "last_rate_limited_at": null, "backoff_until": "0001-01-01T00:00:00Z"})
}

/// A state with a sound entry, and another that has these fields.
fn state(fields: Value) -> String {
    let mut entry = sound();
    entry.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    json!({"schema": "kitsoki/provider-quota/v1", "profiles": {KEY: entry, "glm|codex|other|ambient": sound()}})
        .to_string()
}

fn poisoned() -> String {
    state(json!({"observed_calls": 1, "observed_tokens": 1_400_000}))
}

fn stage(m: &Machine, fields: Value) {
    m.write(".kitsoki.yaml", LIMITS);
    m.write(STATE, state(fields));
}

/// The repair leaves `value` at `pointer` in the faulty entry, and the sound entry as it was.
fn repaired(pointer: &'static str, value: Value) -> Expected {
    fails().naming(KEY).not_undone().then(move |m| {
        let state: Value = serde_json::from_str(&m.read(STATE)).unwrap();
        assert_eq!(state["profiles"][KEY].pointer(pointer), Some(&value));
        assert_eq!(state["profiles"]["glm|codex|other|ambient"], sound());
    })
}

faults! {
    poisoned_mean: "quota.state" => |m| {
        stage(m, json!({"observed_tokens": 240_002}));
        repaired("/observed_tokens", json!(0)).naming("120001")
    };
    poisoned_mean_with_no_configuration_at_hand: "quota.state" => |m| {
        m.write(STATE, state(json!({"window_tokens": 0, "last_throttle_reason": "tokens"})));
        repaired("/observed_calls", json!(0))
    };
    poisoned_mean_under_a_local_cap_in_the_servers_folder: "quota.state" => |m| {
        m.codex(&format!("[mcp_servers.kitsoki]\ncommand = 'kitsoki'\ncwd = {:?}", m.path("~/studio")));
        m.write("~/studio/.kitsoki.yaml", LIMITS.replace("120000", "9000000"));
        let local = "\u{feff}base: &base {tokens_per_window: 130_000}\r\nharness_profiles:\r\n  glm:\r\n    quota: {<<: *base, state_path: q.json}\r\n";
        m.write("~/studio/.kitsoki.local.yaml", local);
        m.write("~/studio/q.json", poisoned());
        fails().naming("130000").not_undone()
    };
    poisoned_mean_in_a_linked_worktree: "quota.state" => |m| {
        m.git_identity();
        m.sh("git init -q; git commit -q --allow-empty -m first; git worktree add -q ~/tree").expect(0);
        m.write(".kitsoki.local.yaml", LIMITS);
        m.write(format!("~/tree/{STATE}"), poisoned());
        m.profile("checks.'quota.state'.kitsoki_folders = ['~/tree']");
        fails().not_undone()
    };
    window_in_the_future: "quota.state" => |m| {
        stage(m, json!({"window_start": in_minutes(600)}));
        repaired("/window_tokens", json!(0))
    };
    backoff_to_the_end_of_time: "quota.state" => |m| {
        stage(m, json!({"backoff_until": "9999-12-31T23:59:59Z"}));
        repaired("/backoff_until", json!("0001-01-01T00:00:00Z"))
    };
    reservations_that_stay: "quota.state" => |m| {
        let live = json!({"started_at": in_minutes(0), "expires_at": in_minutes(45), "pid": std::process::id()});
        let reused = json!({"started_at": "2020-01-01T00:00:00Z", "expires_at": in_minutes(45), "pid": std::process::id()});
        let far = json!({"expires_at": in_minutes(6000)});
        stage(m, json!({"reservations": {"live": live, "endless": {"tokens": 5}, "far": far, "reused": reused}}));
        repaired("/reservations", json!({"live": live})).naming("never expires").naming("older than")
    };
    kitsoki_at_work: "quota.state" => |m| {
        let reservations = json!({"expired": {"expires_at": in_minutes(-1)}, "dead": {"pid": i32::MAX}});
        stage(m, json!({"window_start": in_minutes(0), "backoff_until": in_minutes(1), "reservations": reservations}));
        passes()
    };
    blank_state: "quota.state" => |m| {
        m.write(STATE, "\n");
        passes()
    };
    value_of_the_wrong_type: "quota.state" => |m| {
        stage(m, json!({"window_tokens": 1.5}));
        repaired("", Value::Null)
    };
    truncated_state: "quota.state" => |m| {
        m.write(STATE, &poisoned()[..50]);
        fails().naming("line 1").not_undone().then(|m| assert_eq!(m.read(format!("{STATE}.damaged")), poisoned()[..50]))
    };
    state_path_that_names_another_programs_file: "quota.state" => |m| {
        m.write(".kitsoki.yaml", "harness_profiles: {glm: {quota: {state_path: notes.txt}}}");
        m.write("notes.txt", "mine");
        fails().by_hand(|m| drop(m.write("notes.txt", "")))
    };
    reserve_above_the_cap: "quota.state" => |m| {
        m.write(".kitsoki.yaml", LIMITS.replace("120000", "10000"));
        warns().naming("12000").by_hand(|m| stage(m, json!({})))
    };
    damaged_state_of_our_own: "quota.state" => |m| {
        m.profile("quota.q.tokens = 1000");
        m.write(OWN, "{\"schema\": 1, ");
        warns().naming("truncated").not_undone()
    };
    newer_state_of_our_own: "quota.state" => |m| {
        m.profile("quota.q.tokens = 1000");
        m.write(OWN, "{\"schema\": 99}");
        fails().naming("newer").by_hand(|m| std::fs::remove_file(m.path(OWN)).unwrap())
    };
    long_hold: "quota.state" => |m| {
        m.profile("quota.q.tokens = 1000");
        m.preflight(&["quota", "hold", "q", "--retry-after", "1h"]).expect(0);
        warns().naming("429").by_hand(|m| drop(m.preflight(&["quota", "reset", "q"])))
    };
    wait_longer_than_the_run: "quota.state" => |m| {
        m.profile("run.timeout = '1h'\nquota.q = { tokens = 1000, window = '1h' }");
        warns().naming("3h").by_hand(|m| m.profile("run.timeout = '1h'\nquota.q = { tokens = 1000, window = '1h', max_wait = '30m' }"))
    };
    wait_longer_than_a_tool_call: "quota.state" => |m| {
        m.codex("[mcp_servers.lab]\ncommand = 'lab'");
        m.profile("quota.q.concurrency = 1");
        warns().naming("codex/lab").by_hand(|m| m.profile("quota.q = { concurrency = 1, max_wait = '4m' }"))
    };
}

#[test]
fn a_repair_waits_for_kitsokis_lock_and_keeps_what_it_wrote_meanwhile() {
    let m = Machine::new();
    m.write(".kitsoki.yaml", LIMITS);
    m.write(STATE, poisoned());
    let lock_path = m.write(format!("{STATE}.lock"), "").canonicalize().unwrap();
    let lock = File::open(&lock_path).unwrap();
    lock.lock().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| m.preflight(&["apply", "--only", "quota.state"]).expect(0));
        // `apply` opens the file only to take the lock.
        let has_it_open = |process: Process| process.open_files().any(|file| file == lock_path);
        let is_apply = |process: &Process| process.name == "preflight" && !process.is_bare_fork();
        assert!(eventually(Duration::from_secs(60), || Process::all().filter(is_apply).any(has_it_open)));
        assert_eq!(m.read(STATE), poisoned());
        std::fs::rename(m.write("next", poisoned().replace("other", "newer")), m.path(STATE)).unwrap();
        lock.unlock().unwrap();
    });
    assert!(m.read(STATE).contains("newer") && !m.read(STATE).contains("1400000"));
}

#[test]
fn limits_that_nest_without_end_are_refused() {
    let m = Machine::new();
    m.write(".artifacts/quota/provider-state.json", r#"{"profiles": {"a": {"observed_calls": 1}}}"#);
    m.write(".kitsoki.yaml", format!("harness_profiles: {}", "[".repeat(1_000_000)));
    assert!(m.preflight(&["--only", "quota"]).expect(1).stdout.contains("nest over 512"));
}
