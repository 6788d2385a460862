//! `preflight rehearse -- CMD`.

use serde_json::json;

use super::{assert_all_pass, assert_problems, message, ready, rehearse};
use crate::support::{Machine, Ran, throwaway, tools};

#[test]
#[ignore = "needs root and langchain-anthropic"]
fn langchains_fallback_cap_is_caught() {
    throwaway(|| {
        let (machine, python) = (ready(&[]), tools().join("clients/bin/python"));
        let harness = |options: &str| {
            let script = format!(
                "from langchain_anthropic import ChatAnthropic as C; C(model='glm-5.2'{options}).invoke('Go.')"
            );
            rehearse(&machine, &["--", python.to_str().unwrap(), "-c", &script])
        };
        let ran = harness("");
        assert_problems(&ran, &["fail rehearse.write python/glm-5.2 model.output-cap"]);
        assert_eq!(ran.findings("rehearse.write")[0]["seen"]["output_cap"], 4096);
        assert_problems(&harness(", max_tokens=32768, streaming=True"), &[]);
    });
}

/// How a harness ends when litellm cannot price the answer.
const UNMAPPED: &str = r#"ask '{}'; echo "Exception: This model isn't mapped yet. model=glm-5.2" >&2; exit 1"#;

/// Defines `crash`, which prints an exception, and `ask BODY`, which sends one Chat Completions request.
const ASK: &str = r#"crash() {
    printf 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1\n' >&2
}; ask() {
    exec 3<>/dev/tcp/127.0.0.1/"${PREFLIGHT_MODEL_URL##*:}"
    printf 'POST /v1/chat/completions HTTP/1.0\r\nContent-Length: %s\r\n\r\n%s' "${#1}" "$1" >&3; cat <&3
}"#;

#[test]
#[ignore = "needs root"]
fn a_harness_is_judged_by_the_requests_that_do_the_work() {
    throwaway(|| {
        let mut machine = ready(&[]);
        let script = format!(
            r#"{ASK}; ask '{{"model": "small", "max_tokens": 20}}'
            ask '{{"model": "big", "max_tokens": 16000, "tools": [{{"function": {{"name": "t"}}}}]}}'"#
        );
        let ran = rehearse(&machine, &["--", "bash", "-c", &script]);
        assert_problems(&ran, &["warn rehearse.write bash/big model.output-cap"]);
        machine.profile("run.output_tokens = 32000");
        let ran = rehearse(&machine, &["--", "bash", "-c", &script]);
        assert_problems(&ran, &["fail rehearse.write bash/big model.output-cap"]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_harness_that_misbehaves_ends_in_a_finding() {
    throwaway(|| {
        let machine = ready(&[]);
        for (timeout, script, problem) in [
            ("1m", "echo 'no task given' >&2", "fail rehearse.start bash"),
            ("1m", "echo 'DockerException: no answer' >&2; exit 1", "unknown rehearse.start bash"),
            ("1s", "yes", "fail rehearse.start bash"),
            ("1m", "while ask '{}'; do :; done", "warn rehearse.finish bash run.loop"),
            ("1m", "ask '{}'; exit 3", "warn rehearse.finish bash"),
            ("1m", "ask '{}'; crash; exit 1", "fail rehearse.finish bash"),
            ("1m", "ask '{}'; crash", "fail rehearse.finish bash"),
            ("1m", "crash; sleep 1; ask '{}'", "warn rehearse.finish bash"),
            ("1m", "ask '{}'; kill -SEGV $$", "fail rehearse.finish bash"),
            ("1m", "echo 'WARNING: ENOTFOUND prices.example' >&2; crash; exit 1", "fail rehearse.start bash"),
            ("1m", UNMAPPED, "fail rehearse.finish bash model.unmapped"),
            ("3s", "ask '{}'; sleep 600", "fail rehearse.finish bash run.stall"),
        ] {
            let ran = rehearse(&machine, &["--timeout", timeout, "--", "bash", "-c", &format!("{ASK}; {script}")]);
            assert_problems(&ran, &[problem]);
        }
        machine.write(".env", "PREFLIGHT_MODEL_URL='http://127.0.0.1:9'\n");
        assert_problems(&rehearse(&machine, &["--", "bash", "-c", &format!("{ASK}; . ./.env; ask '{{}}'")]), &[]);
        assert!(message(&rehearse(&machine, &["--", "absent"]), "rehearse.start").contains("not on PATH"));
    });
}

/// Rehearses the small harness of the fixtures, whose options are `NAME=value` words.
fn small_harness(machine: &Machine, flags: &[&str], options: &[&str]) -> Ran {
    machine.write("harness.py", include_str!("../../fixtures/harness.py"));
    rehearse(machine, &[flags, &["--", "/usr/bin/python3", "harness.py"], options].concat())
}

#[test]
#[ignore = "needs root"]
fn the_model_runs_one_command_and_finishes_as_the_harness_expects() {
    throwaway(|| {
        let machine = ready(&[]);
        for ending in ["ends=text", "ends=tool", "ends=command", "ends=forced"] {
            let ran = small_harness(&machine, &[], &[ending]);
            assert_all_pass(&ran);
            assert!(message(&ran, "rehearse.start").contains("2 requests"), "{}", ran.stdout);
        }
        let ran = small_harness(&machine, &[], &["shell=/absent/sh"]);
        assert_problems(&ran, &["fail rehearse.shell python3"]);
        assert!(message(&ran, "rehearse.shell").contains("/absent/sh"), "{}", ran.stdout);
        assert_problems(&small_harness(&machine, &[], &["turns=1"]), &["warn rehearse.finish python3"]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_fault_fails_the_harness_that_does_not_ask_again() {
    throwaway(|| {
        let machine = ready(&[]);
        let ran = small_harness(&machine, &["--fault", "429,500,empty,cut"], &["retry=1"]);
        assert_all_pass(&ran);
        let seen = &ran.findings("rehearse.fault")[0]["seen"];
        assert_eq!(seen["faults"], json!(["429", "500", "empty", "cut"]));
        assert!(seen["waits"][0].as_f64().unwrap() >= 1.0, "{seen}");
        for fault in ["429", "500", "empty", "cut"] {
            // The second task's requests are no retry of the first's.
            let ran = small_harness(&machine, &["--fault", fault], &["tasks=2"]);
            assert_problems(&ran, &["fail rehearse.fault python3"]);
        }
        assert_problems(&small_harness(&machine, &["--fault", "429"], &["retry=0"]), &["warn rehearse.fault python3"]);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn without_a_command_the_agents_meet_the_fault() {
    throwaway(|| {
        let machine = ready(&["claude", "codex"]);
        let ran = rehearse(&machine, &["--fault", "500,cut"]);
        assert_problems(&ran, &["fail rehearse.fault codex"]);
        assert_eq!(ran.findings("rehearse.fault")[1]["subject"], "claude");
    });
}

#[test]
#[ignore = "needs root"]
fn a_declared_provider_leads_to_the_model() {
    throwaway(|| {
        let mut machine = ready(&[]);
        let (remote, local) = ("https://api.lab.invalid/paas/v4", "http://localhost:4000/v1");
        assert_problems(
            &small_harness(&machine, &[], &[&format!("url={remote}")]),
            &["unknown rehearse.start python3"],
        );
        machine.profile(&format!(
            "secrets.LAB_PASS.env = 'LAB_PASS'
             provider.lab = {{ url = '{remote}', api = 'chat', key = 'LAB_PASS' }}
             provider.gateway = {{ url = '{local}', api = 'chat' }}"
        ));
        machine.set("LAB_PASS", "the-real-one-0123456789");
        machine.set("LAB_URL", remote);
        let settings = machine.write("conf/lab.txt", remote);
        let in_argument = format!("url={remote}");
        for place in [&in_argument, "url_variable=LAB_URL", "url_in_conf=lab", "port=4000"] {
            assert_all_pass(&small_harness(&machine, &[], &[place, "dummy=LAB_PASS"]));
        }
        assert_eq!(machine.read(settings), remote);
    });
}
