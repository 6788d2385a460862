use std::os::unix::fs::MetadataExt;

use crate::support::Machine;

const DECLARED: &str = "plain words of a secret";
const KEPT: &str = "c0ffee-in-the-users-own-config";

#[test]
fn no_output_shows_a_secret_and_only_a_private_file_holds_it() {
    let mut m = Machine::new();
    m.set("SOURCE", DECLARED);
    m.codex(&format!(
        "[mcp_servers.lab]\ncommand = 'lab'\nargs = ['--api-key', 'arg-{KEPT}']\nenv = {{ THEIR_TOKEN = '{KEPT}' }}\n"
    ));
    m.claude(&format!("{{\"env\": {{\"ANTHROPIC_AUTH_TOKEN\": \"{KEPT}\",}}}}"));
    m.write("~/tool.ini", format!("[auth]\npassword = {KEPT}\nmode = old\n"));
    m.program("lab", "echo \"got $WORKER_KEY and $THEIR_TOKEN and $2\" >&2; exit 1");
    m.profile(
        "disposable = true\nsecrets.WORKER_KEY.env = 'SOURCE'\nmcp.lab = { secrets = ['WORKER_KEY'], env.LOG = 'info' }\n\
         files.'~/tool.ini'.content = 'mode = new'\ncommands.leak = { check = 'echo $WORKER_KEY; false', fix = 'echo $WORKER_KEY; false' }",
    );
    let mut seen = String::new();
    for command in ["plan", "apply", "check", "generations"] {
        for format in ["text", "json", "junit", "github"] {
            let ran = m.preflight(&[command, "-v", "--offline", "--format", format]);
            seen += &(ran.stdout + &ran.stderr);
        }
    }
    let holders: Vec<_> = m
        .picture()
        .into_keys()
        .filter(|path| std::fs::read_to_string(path).is_ok_and(|text| text.contains(DECLARED)))
        .collect();
    assert_eq!(holders, [m.path("~/.config/preflight/secrets/WORKER_KEY")]);
    assert_eq!(std::fs::metadata(&holders[0]).unwrap().mode() & 0o777, 0o600);
    m.sh(&format!("! grep -r '{DECLARED}' ~/.local")).expect(0);
    seen += &m.preflight(&["rollback"]).expect(0).stdout;
    assert!(seen.contains("got [redacted] and [redacted] and [redacted]"), "{seen}");
    assert!(!seen.contains(DECLARED) && !seen.contains(KEPT), "{seen}");
}

#[test]
fn a_stored_secret_serves_when_its_source_is_gone() {
    let mut m = Machine::new();
    m.set("SOURCE", DECLARED);
    m.apply(&format!("secrets.KEY.env = 'SOURCE'\ncommands.has.check = 'test ${{#KEY}} = {}'", DECLARED.len()));
    m.env.remove("SOURCE");
    m.declared(&["check"]).expect(0);
    m.sh("rm ~/.config/preflight/secrets/KEY").expect(0);
    assert_eq!(m.declared(&["check"]).expect(1).status_of("secret"), "fail");
}

#[test]
fn a_diff_hides_the_same_things_in_both_directions() {
    let mut m = Machine::new();
    m.claude(r#"{"env": {"LAB_TOKEN": "$hid1&", "PIN_PASSWORD": "hid"}}"#);
    m.write("~/.claude.json", r#"{"mcpServers": {"lab": {"command": "cat", "args": ["-u", "me:hid2"]}}}"#);
    m.write("~/private", "hid3 has no shape\n");
    m.write("~/open.pem", "-----BEGIN PRIVATE KEY-----\nhid4\nhid5\n-----END PRIVATE KEY-----\n");
    m.write("~/open.txt", "before hid6-declared\n");
    m.sh("chmod 600 ~/private; chmod 644 ~/open.*").expect(0);
    m.set("SOURCE", "hid6-declared");
    m.profile(
        "secrets.WORKER.env = 'SOURCE'\nclaude.env = { LAB_TOKEN = 'hid7', PIN_PASSWORD = '' }\n\
         mcp.lab = { command = 'cat', args = ['--secret', 'hid8'] }\n\
         [files]\n'~/private'.content = 'hid9'\n'~/open.pem'.content = 'shown'\n'~/open.txt'.content = 'shown'",
    );
    let applied = m.preflight(&["apply", "--offline", "--only", "file,setting,secret"]).expect(0);
    m.env.remove("SOURCE");
    let rolled_back = m.preflight(&["rollback"]).expect(0);
    for (ran, sign) in [(applied, '+'), (rolled_back, '-')] {
        assert!(ran.stdout.contains(&format!("{sign} shown")) && ran.stdout.contains("before [redacted]"), "{ran:?}");
        assert!(!ran.stdout.contains("hid") && !ran.stderr.contains("hid"), "{ran:?}");
    }
}

#[test]
fn a_receipt_holds_no_secret_and_masked_conditions_are_not_alike() {
    let m = Machine::new();
    let run = |receipt: &str, condition: &str| {
        let options = ["run", "--only", "dir", "--receipt", receipt, "--condition", condition, "--"];
        let command = ["sh", "-c", ": --token hidden-a -u me:hid1", "--db-password=,hid2$", "--limit", "4096"];
        m.preflight(&[&options[..], &command].concat()).expect(0);
        let recorded = m.read(receipt);
        assert!(!recorded.contains("hid") && recorded.contains("\"4096\""), "{recorded}");
    };
    run("a.json", "api_key=hid3");
    run("b.json", "api_key=hid4");
    assert!(m.preflight(&["diff", "a.json", "b.json"]).expect(1).stdout.contains("declared.api_key"));

    // The first release recorded such a value as it was typed.
    m.write("old.json", m.read("a.json").replace("\"[redacted]\"", "\"hid5\""));
    for format in ["text", "json"] {
        assert!(!m.preflight(&["diff", "old.json", "b.json", "--format", format]).expect(1).stdout.contains("hid"));
    }
}

#[test]
fn diagnose_knows_every_secret_that_this_machine_has() {
    let mut m = Machine::new();
    m.set("SOURCE", "hid1 stored");
    m.write("~/applied.key", "hid2 applied\n");
    m.apply("secrets = { A.env = 'SOURCE', B.file = '~/applied.key' }");
    m.write("~/applied.key", "hid2 rotated\n");
    m.write("~/named.key", "hid3 named\n");
    m.write("~/.codex/auth.json", r#"{"OPENAI_API_KEY": "hid4-login"}"#);
    m.write("~/.claude/settings.json", r#"{"env": {"LAB_TOKEN": "hid5-setting"}}"#);
    let named = m.write("~/named.toml", "secrets.C.file = '~/named.key'");
    m.env.remove("SOURCE");
    m.env.remove("PREFLIGHT_PROFILE");
    for (quoted, flags) in [
        ("hid1 stored, hid2 applied, hid2 rotated", &[][..]),
        ("hid4-login, hid5-setting", &[]),
        ("hid3 named, hid1 stored", &["-p", named.to_str().unwrap()]),
    ] {
        let failure =
            serde_json::json!({"type": "turn.failed", "error": {"message": format!("no such login: {quoted}")}});
        m.write("run.jsonl", format!("{{\"type\":\"thread.started\",\"thread_id\":\"t\"}}\n{failure}\n"));
        let shown = m.preflight(&[&["diagnose", "run.jsonl"], flags].concat()).expect(0).stdout;
        assert!(shown.contains("no such login: [redacted]") && !shown.contains("hid"), "{shown}");
    }
}

#[test]
fn a_token_in_a_repositorys_url_is_refused_unquoted() {
    let mut m = Machine::new();
    m.profile("repos.'~/r'.url = 'https://hid0123456789abcdef01234@127.0.0.1:1/r.git'");
    let ran = m.preflight(&["--offline", "--only", "repo"]).expect(2);
    assert!(ran.stderr.contains("or a token") && !ran.stderr.contains("hid"), "{ran:?}");
}

#[test]
fn white_space_around_a_secret_in_a_file_is_no_part_of_it() {
    let mut m = Machine::new();
    m.profile("secrets.KEY.file = '~/key'");
    for saved in ["two words \n", "\u{feff}\r\n\ttwo words\r\n \r\n", " two words\u{a0}"] {
        m.write("~/key", saved);
        m.preflight(&["run", "--only", "secret", "--", "sh", "-c", "test \"$KEY\" = 'two words'"]).expect(0);
    }
}

#[test]
fn a_value_that_the_profile_holds_under_a_secrets_name_is_masked() {
    let mut m = Machine::new();
    m.profile("env.LAB_TOKEN = 'hid1-written'\ncommands.leak.check = 'echo got $LAB_TOKEN; false'");
    assert!(m.preflight(&["check", "--only", "command"]).expect(1).stdout.contains("got [redacted]"));
}

#[test]
fn a_secret_file_need_not_be_text() {
    let m = Machine::new();
    let key = b"\x30\x82\xff\x00 hid1\r\n";
    m.write("~/source.p12", key);
    let profile = m.write("~/p.toml", "files.'~/client.p12'.secret.file = '~/source.p12'");
    let ran = m.preflight(&["apply", "-p", profile.to_str().unwrap(), "--only", "file"]).expect(0);
    assert_eq!(std::fs::read(m.path("~/client.p12")).unwrap(), key);
    assert!(!ran.stdout.contains("hid1"), "{ran:?}");
}
