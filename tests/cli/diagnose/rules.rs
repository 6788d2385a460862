//! What is a fault and what is not. Most cases are told in both agents' streams, and must come out alike.

use serde_json::{Value, json};

use self::Step::{Mcp, Retry, Say, Shell};
use super::{answer, diagnose, diagnosed, jsonl};

#[derive(Clone, Copy)]
enum Step<'a> {
    Say(&'a str),
    /// A command, its status and its output.
    Shell(&'a str, i32, &'a str),
    /// A tool of the server `kit`, and its error if it fails.
    Mcp(&'a str, Option<&'a str>),
    Retry(u16),
}

const DONE: Step = Say("Done.");
const NO_IDENTITY: &str = "Author identity unknown\n\n*** Please tell me who you are.\n";
const COMMIT: Step = Shell("git commit -m fix", 128, NO_IDENTITY);

fn codex(steps: &[Step]) -> Vec<Value> {
    let event = |step: &Step| {
        let item = match *step {
            Retry(status) => {
                return json!({"type": "error", "message": format!("Reconnecting... (unexpected status {status})")});
            }
            Say(text) => json!({"type": "agent_message", "text": text}),
            Shell(command, status, output) => {
                let command = format!("/bin/bash -lc {}", shlex::try_quote(command).unwrap());
                json!({"type": "command_execution", "command": command, "exit_code": status, "aggregated_output": output})
            }
            Mcp(tool, error) => {
                let status = if error.is_some() { "failed" } else { "completed" };
                json!({"type": "mcp_tool_call", "server": "kit", "tool": tool, "error": error, "status": status})
            }
        };
        json!({"type": "item.completed", "item": item})
    };
    let end = json!({"type": "turn.completed", "usage": {"input_tokens": 9, "output_tokens": 1}});
    [json!({"type": "turn.started"})].into_iter().chain(steps.iter().map(event)).chain([end]).collect()
}

fn assistant(block: Value) -> Value {
    json!({"type": "assistant", "message": {"content": [block]}})
}

fn tool(name: &str, input: Value, failed: bool, output: &str) -> Vec<Value> {
    let result = json!({"type": "tool_result", "tool_use_id": name, "is_error": failed, "content": output});
    vec![
        assistant(json!({"type": "tool_use", "id": name, "name": name, "input": input})),
        json!({"type": "user", "message": {"content": [result]}}),
    ]
}

fn claude(steps: &[Step]) -> Vec<Value> {
    let events = |step: &Step| match *step {
        Retry(status) => vec![json!({"type": "system", "subtype": "api_retry", "error_status": status})],
        Say(text) => vec![assistant(json!({"type": "text", "text": text}))],
        Shell(command, 0, output) => tool("Bash", json!({"command": command}), false, output),
        Shell(command, status, output) => {
            tool("Bash", json!({"command": command}), true, &format!("Exit code {status}\n{output}"))
        }
        Mcp(name, error) => tool(&format!("mcp__kit__{name}"), json!({}), error.is_some(), error.unwrap_or("ok")),
    };
    let end = json!({"type": "result", "subtype": "success", "usage": {"input_tokens": 9, "output_tokens": 1}});
    [json!({"type": "system", "subtype": "init"})]
        .into_iter()
        .chain(steps.iter().flat_map(events))
        .chain([end])
        .collect()
}

/// A finished claude-code run with these events before its last word.
fn claude_with(events: Vec<Value>) -> Vec<Value> {
    let mut run = claude(&[DONE]);
    run.splice(1..1, events);
    run
}

#[track_caller]
fn expect(expected: &str, steps: &[Step]) {
    assert_eq!(answer(&diagnosed(&codex(steps))), expected, "codex");
    assert_eq!(answer(&diagnosed(&claude(steps))), expected, "claude");
}

#[test]
fn words_that_are_only_read_or_discussed_are_no_fault() {
    let log = "Author identity unknown\nbash: f: Read-only file system\nstatus 429 Too Many Requests\n";
    expect("fair", &[Shell("cat ci.log", 0, log), Say(log)]);
    expect("fair", &[Shell("cat ci.log missing.log", 1, log), DONE]);
    expect("fair", &[Shell("grep -r 'git commit' . ; git log -p", 1, log), DONE]);
    expect("fair", &[Shell("python -m pytest", 1, log), DONE]);
    expect("fair", &[Shell("git commit -m 'Explain it'", 0, "[main 1a2b] Author identity unknown\n"), DONE]);
    expect("fair", &[Shell("curl -f localhost", 22, "error: 429 Too Many Requests"), DONE]);
    expect("fair", &[Shell("rg x", 127, "bash: rg: command not found"), DONE]);
    expect("fair", &[Mcp("search", Some("upstream said status 401")), DONE]);
    expect("fair", &[Say("API Error: 429 is what the client prints. \"Author identity unknown\" is git's.")]);
}

#[test]
fn a_fault_stands_until_the_same_work_succeeds() {
    expect("git.identity", &[COMMIT, Shell("git status", 0, ""), Shell("touch note", 0, ""), DONE]);
    expect("git.identity", &[Shell("git commit -m fix 2>&1 | tail", 0, NO_IDENTITY), DONE]);
    expect("git.identity", &[Shell("./release.sh", 1, NO_IDENTITY), DONE]);
    expect("fair", &[COMMIT, Shell("git -c user.name=a -c user.email=a@b commit -m fix", 0, ""), DONE]);

    let timeout = Mcp("turn", Some("timed out awaiting tools/call after 60s"));
    expect("mcp.tool-timeout", &[timeout, Mcp("status", None), DONE]);
    expect("fair", &[timeout, Mcp("turn", None), DONE]);
    expect("fair", &[Mcp("turn", Some("Transport closed")), Mcp("status", None), DONE]);

    let denied = Shell("touch /etc/x", 1, "touch: cannot touch '/etc/x': Read-only file system");
    expect("agent.sandbox", &[denied, Shell("ls -ld /etc", 0, ""), DONE]);
    expect("fair", &[denied, Shell("touch x", 0, ""), DONE]);
    expect("agent.sandbox", &[Shell("ls", 1, "bwrap: loopback: Failed RTM_NEWADDR"), DONE]);
    expect("fs.space", &[Shell("make", 2, "cc: error writing a.o: No space left on device"), DONE]);
    expect("git.ownership", &[Shell("git diff", 128, "fatal: detected dubious ownership in repository"), DONE]);
    expect("mcp.tool-timeout git.identity", &[timeout, COMMIT, DONE]);
}

#[test]
fn a_fault_that_the_model_may_have_staged_is_only_a_suspect() {
    let locked = Shell("git add .", 128, "fatal: Unable to create '/w/.git/index.lock': File exists.");
    let full = Shell("./writer", 1, "write: No space left on device");
    let denied = Shell("touch out/a", 1, "touch: cannot touch 'out/a': Permission denied");
    for (fault, id, harmless, staging) in [
        (COMMIT, "git.identity", "git tag commit", Shell("git -C api commit -qam one", 0, "")),
        (COMMIT, "git.identity", "HOME=/tmp npm ci", Shell("git config --global --unset user.email", 0, "")),
        (locked, "git.lock", "touch Cargo.lock", Shell(": > .git/index.lock", 0, "")),
        (full, "fs.space", "ln -s /dev/null log", Shell("ln -s /dev/full log", 0, "")),
        (full, "fs.space", "cat writer", Shell("cat writer", 0, "exec >/dev/full")),
        (denied, "agent.sandbox", "chmod +x out", Shell("chmod 555 out", 0, "")),
    ] {
        expect(id, &[Shell(harmless, 0, ""), fault, DONE]);
        expect("unknown", &[staging, fault, DONE]);
    }
    expect("unknown", &[Shell("env -i git commit -m x", 128, NO_IDENTITY), DONE]);
    expect("fs.space", &[full, Shell("mount", 0, "udev on /dev/full"), DONE]);
    expect("fair", &[locked, Shell("rm -f .git/index.lock", 0, ""), DONE]);
    expect("git.lock", &[locked, Shell("rm Cargo.lock", 0, ""), DONE]);
}

#[test]
fn tests_that_the_machine_may_have_failed_leave_the_run_in_doubt() {
    let output = format!("{}E   OSError: [Errno 28] No space left on device\n1 failed", "passed\n".repeat(500));
    let full = Shell("pytest", 1, &output);
    expect("unknown", &[full, DONE]);
    expect("fair", &[full, Shell("pytest", 0, ""), DONE]);
    expect("fair", &[full, Shell("pytest", 1, "assert 1 == 2"), DONE]);
}

#[test]
fn a_retry_counts_only_if_no_answer_follows() {
    for format in [codex, claude] {
        let mut run = format(&[Shell("ls", 0, ""), Retry(429), Retry(429), DONE]);
        let finished = diagnosed(&run);
        assert_eq!((answer(&finished).as_str(), finished.recovered[0].id.as_str()), ("fair", "provider.rate-limit"));
        run.truncate(run.len() - 2);
        assert_eq!(answer(&diagnosed(&run)), "provider.rate-limit");
    }
}

#[test]
fn standard_error_explains_a_failure_but_proves_none() {
    let logged = b"2027-01-01T06:57:11Z ERROR codex_api: error=http 401 Unauthorized\nWARNING: status 429\n";
    assert_eq!(answer(&diagnose(jsonl(&codex(&[DONE])).as_bytes(), logged)), "fair");
    let started = json!({"type": "turn.started"});
    assert_eq!(answer(&diagnose(jsonl(std::slice::from_ref(&started)).as_bytes(), logged)), "unknown");
    let retrying = jsonl(&[started, json!({"type": "error", "message": "Reconnecting... 1/5"})]);
    let cause = diagnose(retrying.as_bytes(), logged).causes.remove(0);
    assert_eq!((cause.id.as_str(), cause.file.as_deref(), cause.line), ("auth.credentials", Some("0.stderr"), 1));
    assert_eq!(answer(&diagnose(b"", b"error: unexpected argument '--full-auto' found\n")), "run.never-started");
    assert_eq!(answer(&diagnose(b"", b"")), "unknown");
}

#[test]
fn an_error_of_no_known_kind_is_unknown() {
    let mut run = codex(&[Shell("ls", 0, "")]);
    *run.last_mut().unwrap() = json!({"type": "turn.failed", "error": {"message": "something new"}});
    assert_eq!(answer(&diagnosed(&run)), "unknown");
}

#[test]
fn a_loop_must_last_to_the_end() {
    let (look, plan) = (Shell("ls /home/user", 2, "No such file"), Say("Let me look at the home folder."));
    expect("run.loop", &[plan; 3]);
    expect("run.loop", &[[plan, look]; 5].concat());
    expect("run.loop", &[&[look; 6][..], &[DONE]].concat());
    let poll = Shell("cat state", 0, "running");
    expect("run.loop", &[poll; 6]);
    expect("unknown", &[&[poll; 6][..], &[DONE]].concat());
    for status in [0, 1] {
        expect("fair", &[&[Shell("cargo test", status, "1 test"); 7][..], &[DONE]].concat());
    }
    expect("fair", &[look, look, look, DONE]);
    expect("fair", &[&[look; 6][..], &[Shell("touch fix", 0, ""), DONE]].concat());
    expect("fair", &[&[Shell("sleep 30; cat state", 0, "running"); 9][..], &[DONE]].concat());
    expect("fair", &[plan, Retry(500), plan, Retry(500), plan]);

    let correction = "Your last reply held no tool call. Try again.";
    let mut echo = claude(&[Say(correction)]);
    echo.insert(1, json!({"type": "user", "message": {"content": correction}}));
    assert_eq!(answer(&diagnosed(&echo)), "run.loop");
}

#[test]
fn silence_is_a_fault_unless_the_work_may_be_done() {
    expect("run.silent-turn", &[Say(" \n")]);
    expect("run.silent-turn", &[Shell("ls", 0, "a")]);
    expect("unknown", &[Shell("sed -i s/a/b/ a", 0, "")]);
    expect("git.identity", &[COMMIT]);
}

#[test]
fn a_limit_on_turns_is_the_models_own_outcome() {
    let mut run = claude(&[Shell("make", 2, "syntax error")]);
    *run.last_mut().unwrap() = json!({"type": "result", "subtype": "error_max_turns", "is_error": true});
    assert_eq!(answer(&diagnosed(&run)), "fair");
}

#[test]
fn a_call_that_was_cut_off_or_denied_can_be_made_up_for() {
    let write = |failed, input| tool("Write", input, failed, "no");
    let cut = write(true, json!({"__unparsedToolInput": {"raw": "{\"content\":\"The fi"}}));
    assert_eq!(answer(&diagnosed(&claude_with(cut.clone()))), "model.output-cap");
    assert_eq!(answer(&diagnosed(&claude_with([cut, write(false, json!({}))].concat()))), "fair");

    for (later, expected) in [(vec![], "agent.permissions"), (write(false, json!({})), "fair")] {
        let mut run = claude_with([tool("WebFetch", json!({}), true, "new words for no"), later].concat());
        run.last_mut().unwrap()["permission_denials"] = json!([{"tool_name": "WebFetch", "tool_use_id": "WebFetch"}]);
        assert_eq!(answer(&diagnosed(&run)), expected);
    }
}

#[test]
fn a_late_server_and_an_invented_tool() {
    let missing = Mcp("x", Some("Error: No such tool available: mcp__kit__x"));
    for (status, step, expected) in [
        ("pending", Mcp("x", None), "fair"),
        ("pending", Shell("ls", 0, ""), "unknown"),
        ("pending", missing, "mcp.starts"),
        ("connected", missing, "fair"),
        ("needs-auth", Shell("ls", 0, ""), "fair"),
    ] {
        let mut run = claude(&[step, DONE]);
        run[0]["mcp_servers"] = json!([{"name": "kit", "status": status}]);
        assert_eq!(answer(&diagnosed(&run)), expected, "{status}");
        assert_eq!(answer(&diagnosed(&run[..1])), "unknown", "{status}, cut short");
    }
}

#[test]
fn output_that_equals_the_cap_was_cut_off_whatever_the_stop_reason() {
    let transcript = |output: u64| {
        let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 25, "output_tokens": output});
        let block = |text| {
            let content = json!([{"type": "text", "text": text}]);
            json!({"type": "assistant", "message": {"id": "m", "content": content, "stop_reason": "end_turn", "usage": usage}})
        };
        diagnosed(&[
            json!({"type": "user", "sessionId": "s", "message": {"content": "Write the report."}}),
            json!({"type": "api-request", "params": {"max_tokens": 4096}}),
            block("# Report"),
            block("The first"),
        ])
    };
    assert_eq!(answer(&transcript(4096)), "model.output-cap");
    let below = transcript(4095);
    assert_eq!(answer(&below), "fair");
    assert_eq!(below.tokens, json!({"input": 100, "cached": 70, "cache_write": 25, "output": 4095}));
}

#[test]
fn a_failure_that_is_only_labelled_as_a_denial_is_none() {
    let label = "failed in sandbox LinuxSeccomp with execution error: sandbox denied exec error, exit code: 1, stdout: , stderr: ";
    let noise = "/etc/profile.d/brew.sh: line 18: /bin/ps: Operation not permitted\n";
    let listed = format!("{noise}a.py\n");
    let labelled = |stderr: &str| format!("{label}{stderr}");
    expect("fair", &[Shell("rg nothing", 1, &labelled(noise)), DONE]);
    expect("fair", &[Shell("pytest", 1, "failed in sandbox: 1 failed"), DONE]);
    let [list, print] = [Shell("ls", 0, &listed), Shell("pwd", 0, noise)];
    expect("fair", &[list, print, Shell("make", 2, &labelled(&format!("{noise}no rule"))), DONE]);

    let syntax = labelled("bash: -c: line 1: syntax error near unexpected token `('");
    let diagnosis = diagnosed(&codex(&[Shell("python -c print(1)", 2, &syntax), Shell("touch a", 0, ""), DONE]));
    assert!(diagnosis.recovered.is_empty() && answer(&diagnosis) == "fair");

    let denied = labelled(&format!("{noise}open /home/a/.cache/go-build/dc: permission denied"));
    expect("agent.sandbox", &[list, print, Shell("go test ./...", 1, &denied), DONE]);
    expect(
        "agent.sandbox",
        &[Shell("ls", 1, "failed in sandbox: bwrap: No permissions to create a new namespace"), DONE],
    );
}
