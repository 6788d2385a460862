//! A quota with only `tokens` set limits from its first call, and says what it could not count.

use std::sync::{Arc, Mutex};

use preflight::quota::{Notice, Request};

use super::*;

const MONTHLY: &str = "tokens = 1000\nwindow = '30d'";

/// A machine whose quota has seen one call, of 10 tokens.
fn warm() -> Machine {
    let machine = machine(MONTHLY);
    machine.write("small", r#"{"type":"turn.completed","usage":{"input_tokens":10}}"#);
    assert_eq!(quota(&machine, "run q -- cat small").expect(0).stderr, "");
    machine
}

#[test]
fn a_cold_quota_runs_one_call_until_it_knows_their_size() {
    let machine = machine(MONTHLY);
    machine.write("usage", r#"{"type":"turn.completed","usage":{"input_tokens":300}}"#);
    let _first = Job::call(&machine, "until [ -e go ]; do sleep 0.05; done; cat usage");
    await_calls(&machine, 1, 0);
    let _others: Vec<_> = (0..5).map(|_| Job::call(&machine, "exec sleep 600")).collect();
    await_calls(&machine, 1, 5);
    assert_eq!(status(&machine)["cold"], true);
    assert!(quota(&machine, "acquire q --max-wait 0s").expect(124).stderr.contains("one at a time"));
    quota(&machine, "run q --tokens 5 --max-wait 0s -- true").expect(0);

    machine.write("go", "");
    await_calls(&machine, 2, 3);
    assert_eq!(available(&machine), 95);
}

#[test]
fn a_call_that_reports_no_usage_pays_a_quarter_and_is_told() {
    for script in [
        "preflight quota run q -- sh -c 'cat small >elsewhere'",
        r#"preflight quota run q -- echo '{"type":"result","usage":{"input_tokens":0,"output_tokens":0}}'"#,
        r#"preflight quota run q -- sh -c 'cat small; echo; echo "{\"type\":\"turn.started\"}"'"#,
        "preflight quota run q -- sh -c 'kill -9 $$' || true",
        "preflight quota settle q $(preflight quota acquire q --pid $$)",
        // Its holder dies, so the next caller is told.
        "sh -c 'preflight quota acquire q --pid $$; true'; preflight quota run q --tokens 0 --max-wait 0s -- true",
    ] {
        let machine = warm();
        let stderr = machine.sh(script).expect(0).stderr;
        assert!(
            stderr.lines().count() == 1 && stderr.contains("250 tokens") && stderr.contains("--tokens"),
            "{stderr}"
        );
        assert_eq!(available(&machine), 740, "{script}");
    }
}

#[test]
fn a_call_that_is_killed_pays_too() {
    let machine = warm();
    let holder = Job::call(&machine, "touch started; exec sleep 600");
    assert!(eventually(SOON, || machine.path("started").exists()));
    holder.signal(Signal::SIGKILL);
    await_calls(&machine, 0, 0);
    assert_eq!(available(&machine), 740);
}

#[test]
fn a_permit_that_is_dropped_pays_too() {
    let machine = warm();
    let heard = Arc::new(Mutex::new(Vec::new()));
    let notices = heard.clone();
    let builder = library::builder(&machine).tokens(1000).window(library::AGES);
    let library = builder.on_notice(move |notice| notices.lock().unwrap().push(notice.clone())).open().unwrap();
    drop(library.acquire(Request::estimated()).unwrap());
    drop(library.acquire(40).unwrap());
    assert_eq!(*heard.lock().unwrap(), [Notice::Unmetered { calls: 1, tokens: 250 }]);
    assert_eq!(available(&machine), 700);
}

#[test]
fn an_estimate_takes_the_place_of_the_quarter_unless_it_is_zero() {
    for (estimate, charged) in [(30, 30), (0, 250)] {
        let machine = machine(&format!("{MONTHLY}\nestimate = {estimate}"));
        assert!(quota(&machine, "run q -- true").expect(0).stderr.contains(&format!("{charged} tokens were charged")));
        assert_eq!(available(&machine), 1000 - charged);
    }
}

#[test]
fn debt_beyond_the_cap_is_announced_and_counted() {
    for script in [
        "preflight quota run q --tokens 5000 -- true",
        r#"preflight quota run q -- echo '{"type":"turn.completed","usage":{"input_tokens":5000}}'"#,
        "preflight quota settle q $(preflight quota acquire q --tokens 1 --pid $$) --tokens 5000",
    ] {
        let machine = machine(MONTHLY);
        let stderr = machine.sh(script).expect(0).stderr;
        assert!(stderr.contains("3000 tokens of debt were forgiven") && stderr.contains("max_debt"), "{stderr}");
        assert_eq!(status(&machine)["forgiven"], 3000);
    }
}

#[test]
fn a_call_that_the_state_has_lost_still_pays() {
    let machine = machine(MONTHLY);
    machine.write("usage", r#"{"type":"turn.completed","usage":{"input_tokens":300}}"#);
    machine.sh(&format!("preflight quota run q -- sh -c 'rm {STATE}; cat usage'")).expect(0);
    assert_eq!(available(&machine), 700);
    machine.sh("preflight quota run q -- sh -c 'preflight quota reset q; cat usage'").expect(0);
    assert_eq!(available(&machine), 1000);
}

/// Calls on `q`, which has 1000 tokens, pay once for each token, however they nest.
pub fn nested_calls_pay_once(machine: &Machine) {
    let codex = r#"{"type":"thread.started","thread_id":"a"}
        {"type":"turn.completed","usage":{"input_tokens":100}}"#;
    machine.write("codex", format!("{codex}\n"));
    for (session, tokens) in [("one", 30), ("two", 30)] {
        let result = serde_json::json!({"type": "result", "session_id": session, "usage": {"input_tokens": tokens}});
        machine.write(session, format!("{result}\n"));
    }
    for (script, used) in [
        ("$run cat codex", 100),
        ("$run $run cat codex one", 130),
        ("$run cat codex | cat; cat one", 130),
        ("$run cat one & $run cat two; wait", 60),
        ("$run cat one; cat one", 60),
        // The outer call's own usage is not the nested call's, though it is as large.
        ("$run cat one >/dev/null; cat two", 60),
    ] {
        quota(machine, "reset q").expect(0);
        machine.sh(&format!("export run='preflight quota run q --'; $run sh -c '{script}'")).expect(0);
        assert_eq!(available(machine), 1000 - used, "{script}");
    }
}

#[test]
fn nested_calls_pay_once_on_each_quota() {
    let machine = machine(&format!("{MONTHLY}\n[quota.r]\n{MONTHLY}"));
    nested_calls_pay_once(&machine);
    quota(&machine, "reset q").expect(0);
    quota(&machine, "run q -- preflight quota run r -- preflight quota run q -- cat codex").expect(0);
    let both = quota(&machine, "status --format json").expect(0).json();
    assert_eq!([0, 1].map(|index| both["quotas"][index]["tokens"]["available"].as_i64()), [Some(900); 2]);
}
