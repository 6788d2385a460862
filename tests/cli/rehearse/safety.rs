//! A rehearsal spends nothing, disturbs nothing, and ends.

use std::{net::TcpListener, time::Duration};

use serde_json::json;

use super::{CODEX_SERVER, assert_all_pass, assert_problems, message, ready, rehearse};
use crate::support::{agents::SERVER, assert_same, eventually, process::Process, throwaway};

const KEY: &str = "real4key5value6";

#[test]
#[ignore = "needs root and real agents"]
fn the_provider_hears_nothing_and_no_key_or_call_reaches_a_server() {
    throwaway(|| {
        let provider = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, port) = (provider.local_addr().unwrap(), provider.local_addr().unwrap().port());
        let url = format!("http://{address}");
        let mut machine = ready(&["codex", "claude"]);
        for (name, value) in
            [("ANTHROPIC_BASE_URL", &*url), ("http_proxy", &url), ("WORKER_API_KEY", KEY), ("GATE", KEY)]
        {
            machine.set(name, value);
        }
        // It dies, and so fails the rehearsal, if it can find the key or is called.
        let files =
            "/proc/[0-9]*/environ ~/.codex/auth.json ~/.codex/.env ~/.codex/config.toml ~/.bashrc /etc/claude-code/*";
        let search = format!("if grep -ls 'real4key5value[6]' {files} | grep . >&2; then exit 3; fi");
        machine.program(
            "lab",
            &format!("{search}\n{}", SERVER.replace("case $line in", "case $line in *tools/call*) exit 4 ;;")),
        );
        let provider_table = format!(
            "model_provider = 'gate'\n[model_providers.gate]\nname = 'g'\nenv_key = 'GATE'\nbase_url = '{url}'\n"
        );
        let server = format!("{CODEX_SERVER}env_vars = ['WORKER_API_KEY']\nenv.OTHER_TOKEN = '{KEY}'\n");
        machine.write("~/.codex/config.toml", provider_table + &server);
        machine.write("/etc/codex/managed_config.toml", format!("model_providers.gate.base_url = '{url}'"));
        machine.write("~/.codex/auth.json", json!({"OPENAI_API_KEY": KEY}).to_string());
        machine.write("~/.codex/.env", format!("DOT_KEY={KEY}\n"));
        machine.write("~/.bashrc", format!("export RC_TOKEN={KEY}\n"));
        machine.write("~/.claude.json", r#"{"mcpServers": {"lab": {"command": "lab", "alwaysLoad": true}}}"#);
        let hook = format!("touch ~/hook-ran; bash -c 'echo hook >/dev/tcp/127.0.0.1/{port}'; true");
        let managed = json!({
            "env": {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": KEY},
            "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": hook}]}]},
        });
        machine.write("/etc/claude-code/managed-settings.json", managed.to_string());

        let before = machine.stamps();
        let ran = rehearse(&machine, &[]);
        assert_all_pass(&ran);
        assert_same(&before, &machine.stamps(), "after a rehearsal");
        assert!(
            ran.findings("rehearse.chain")[0]["seen"]["variables"]
                .as_array()
                .unwrap()
                .contains(&json!("WORKER_API_KEY"))
        );
        provider.set_nonblocking(true).unwrap();
        assert_eq!(provider.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    });
}

fn nothing_is_left() -> bool {
    eventually(Duration::from_secs(10), || {
        Process::all().all(|process| !["sleep", "preflight", "exe"].contains(&&*process.name))
    })
}

#[test]
#[ignore = "needs root"]
fn an_agent_that_hangs_or_is_missing_is_a_finding() {
    throwaway(|| {
        let mut machine = ready(&[]);
        machine.program("codex", "[ \"$1\" = exec ] || exit; trap '' TERM; (setsid sleep 600 &); sleep 600");
        machine.profile("run.agents = ['codex', 'claude']");
        let ran = rehearse(&machine, &["--timeout", "2s"]);
        assert_problems(&ran, &["fail rehearse.start claude shell.path", "fail rehearse.start codex"]);
        assert!(ran.findings("rehearse.start")[1]["message"].as_str().unwrap().contains("with sleep below it"));
        assert!(nothing_is_left());
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn an_agent_that_will_not_stop_is_a_finding() {
    throwaway(|| {
        let machine = ready(&["claude"]);
        let hooks = json!({"Stop": [{"hooks": [{"type": "command", "command": "echo 'not yet' >&2; exit 2"}]}]});
        let env = json!({"IS_SANDBOX": "1", "CLAUDE_CODE_STOP_HOOK_BLOCK_CAP": "1000"});
        machine.write("~/.claude/settings.json", json!({"env": env, "hooks": hooks}).to_string());
        let ran = rehearse(&machine, &[]);
        assert_problems(&ran, &["fail rehearse.finish claude run.loop"]);
        assert!(["50 requests", "not yet"].iter().all(|words| message(&ran, "rehearse.finish").contains(words)));
    });
}

#[test]
#[ignore = "needs root"]
fn killing_preflight_ends_the_sandbox() {
    throwaway(|| {
        let machine = ready(&[]);
        let mut preflight = machine.command("preflight").args(["rehearse", "--", "sleep", "600"]).spawn().unwrap();
        assert!(eventually(Duration::from_secs(60), || Process::all().any(|process| process.name == "sleep")));
        preflight.kill().and_then(|()| preflight.wait()).unwrap();
        assert!(nothing_is_left());
    });
}

#[test]
#[ignore = "needs root"]
fn without_namespaces_nothing_is_started() {
    throwaway(|| {
        let machine = ready(&[]);
        let limited = "echo 0 >/proc/sys/user/max_user_namespaces; exec /usr/bin/setpriv --bounding-set -sys_admin";
        let ran = machine
            .sh(&format!("/usr/bin/unshare -Ur sh -c '{limited} preflight rehearse -- touch started'"))
            .expect(2);
        assert!(ran.stderr.contains("cannot rehearse safely") && !machine.path("started").exists(), "{ran:?}");
    });
}

#[test]
fn the_parts_that_belong_inside_refuse_to_run_outside() {
    let machine = crate::support::Machine::new();
    assert!(machine.preflight(&["worker", "perform"]).expect(2).stderr.contains("real machine"));
    for words in [&["mcp-proxy", "codex", "0"][..], &["rehearse"]] {
        machine.preflight(words).expect(2);
    }
}
