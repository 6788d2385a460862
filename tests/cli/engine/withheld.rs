//! What the journal must not hold: a declared secret, or what other programs keep in a file whose keys were edited.

use base64::{Engine, prelude::BASE64_STANDARD};
use preflight::text::sha256;

use super::STATE;
use crate::support::Machine;

const PRESENT: &str = "the \"present\" value, in words";
const EARLIER: &str = "an-earlier-literal";
const THEIRS: &str = "somebody-elses-token";

#[track_caller]
fn assert_not_journalled(m: &Machine, values: &[&str]) {
    let entries = walkdir::WalkDir::new(m.path(STATE)).into_iter().map(|entry| entry.unwrap());
    for entry in entries.filter(|entry| entry.file_type().is_file()) {
        let held =
            format!("{}{}", entry.path().display(), String::from_utf8_lossy(&std::fs::read(entry.path()).unwrap()));
        for value in values {
            let escaped = value.replace('"', "\\\"");
            let encoded = BASE64_STANDARD.encode(value)[..8].to_owned();
            for trace in [value.to_string(), escaped, encoded, sha256(value.as_bytes())] {
                assert!(!held.contains(&trace), "{trace} is in {held}");
            }
        }
    }
}

fn roll_back(m: &Machine, to: &str) -> String {
    m.preflight(&["rollback", to, "--format", "json"]).expect(0).json()["hosts"][0]["notes"].to_string()
}

#[test]
fn a_literal_that_a_secret_replaces_is_not_kept_and_all_else_comes_back() {
    for (literal, gap) in [(EARLIER, ""), (EARLIER, "\n  "), ("abc", " ")] {
        let mut m = Machine::new();
        m.set("KEY", PRESENT);
        m.claude("{}");
        let state = |value: &str, copy: &str| {
            let env = format!(
                r#"{{"LOG": "\u0061",{gap}"COPY": {copy:?},{gap}"KEY":{value:?},{gap}"OTHER":"{THEIRS}"{gap}}}"#
            );
            format!(r#"{{"mcpServers":{{"w":{{"command":"cat","env":{env}}}}}}}"#)
        };
        m.write("~/.claude.json", state(literal, PRESENT));
        m.apply("secrets.KEY.env = 'KEY'\nmcp.w = { secrets = ['KEY'], env = { LOG = 'b', NEW = 'c', COPY = 'd' } }");
        assert_not_journalled(&m, &[PRESENT, EARLIER, THEIRS]);
        assert!(!m.read(format!("{STATE}/generations/1.json")).contains("\"abc\""));

        let notes = roll_back(&m, "0");
        assert!(notes.contains("env.KEY") && notes.contains("env.COPY"), "{notes}");
        assert_eq!(m.read("~/.claude.json"), state("${KEY}", "d"));
        assert_not_journalled(&m, &[PRESENT, EARLIER, THEIRS]);
    }
}

#[test]
fn an_edit_keeps_none_of_the_files_other_keys_and_is_undone_exactly() {
    let mut m = Machine::new();
    let found = format!("model = 'old'\n[mcp_servers.lab]\ncommand = 'lab'\nenv = {{ TOKEN = '{THEIRS}' }}");
    m.codex(&found);
    m.write("~/.profile", format!("export TOKEN={THEIRS}"));
    m.apply("codex.model = 'new'\nmcp.lab.env.LOG = 'info'\nenv.A = 'b'");
    let applied = m.read("~/.codex/config.toml");
    roll_back(&m, "0");
    assert_eq!(m.read("~/.codex/config.toml"), found);
    assert_eq!(m.read("~/.profile"), format!("export TOKEN={THEIRS}"));
    roll_back(&m, "1");
    assert_eq!(m.read("~/.codex/config.toml"), applied);
    assert_not_journalled(&m, &[THEIRS]);
}

#[test]
fn a_secret_is_cut_out_of_a_replaced_file_and_comes_back_while_it_is_at_hand() {
    for is_rotated in [false, true] {
        let mut m = Machine::new();
        m.set("KEY", PRESENT);
        m.write("~/tool.ini", format!("a = 1\nkey = {PRESENT}\nb = 2\n"));
        m.apply("secrets.KEY.env = 'KEY'\nfiles.'~/tool.ini'.content = 'ours'");
        if is_rotated {
            m.set("KEY", "the next value");
            m.declared(&["apply"]).expect(0);
        }
        m.env.remove("KEY");
        let notes = roll_back(&m, "0");
        let key = if is_rotated { "[redacted]" } else { PRESENT };
        assert_eq!(m.read("~/tool.ini"), format!("a = 1\nkey = {key}\nb = 2\n"));
        assert_eq!(notes.contains("tool.ini"), is_rotated, "{notes}");
        assert_not_journalled(&m, &[PRESENT, "the next value"]);
    }
}

#[test]
fn a_file_that_is_dropped_along_with_its_secret_comes_back_whole() {
    let mut m = Machine::new();
    m.set("KEY", PRESENT);
    m.write("~/tool.ini", PRESENT);
    m.apply("secrets.KEY.env = 'KEY'\nfiles.'~/tool.ini'.content = 'ours'");
    m.env.remove("KEY");
    m.apply("");
    assert_eq!(m.read("~/tool.ini"), PRESENT);
    assert_not_journalled(&m, &[PRESENT]);
}

#[test]
fn a_profile_that_holds_a_secret_is_recorded_by_its_name_alone() {
    let binary = [PRESENT.as_bytes(), b"\xff"].concat();
    for source in [PRESENT.as_bytes(), &binary, &binary.repeat(1000)] {
        let mut m = Machine::new();
        m.set("KEY", PRESENT);
        m.write("login", source);
        m.write("p.toml", format!("secrets.KEY.env = 'KEY'\nfiles.'~/login'.source = 'login'\nenv.COPY = '{PRESENT}'"));
        m.declared(&["apply", "-p", "./p.toml"]).expect(0);
        assert_eq!(m.declared(&["check"]).expect(0).status_of("file"), "pass");
        m.write("p.toml", "");
        assert!(m.declared(&["check"]).expect(2).stderr.contains("-p"));
        assert_not_journalled(&m, &[PRESENT]);
        roll_back(&m, "0");
        assert!(!m.path("~/login").exists());
        assert_not_journalled(&m, &[PRESENT]);
    }
}
