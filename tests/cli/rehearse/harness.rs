//! `preflight rehearse -- CMD`.

use super::{assert_problems, message, ready, rehearse};
use crate::support::{throwaway, tools};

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

/// Defines `ask BODY`, which sends one Chat Completions request.
const ASK: &str = r#"ask() {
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
