//! What the journal must not hold: a declared secret, or what other programs keep in a file whose keys were edited.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::STATE;
use crate::support::sha256;
use crate::{
    provision::fixtures::use_system,
    support::{Machine, Ran, throwaway},
};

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
fn a_secret_that_a_rollback_put_back_is_still_recognised_without_its_value() {
    for next in [&["rollback", "1"][..], &["apply", "--only", "file"]] {
        let mut m = Machine::new();
        m.set("KEY", "hid/den-value");
        m.write("~/tool.ini", "a hid/den-value b hid%2Fden-value\n");
        m.apply("secrets.KEY.env = 'KEY'\nfiles.'~/tool.ini'.content = 'ours'");
        m.env.remove("KEY");
        roll_back(&m, "0");
        if next[0] == "apply" {
            m.write("~/tool.ini", format!("moved\n{}", m.read("~/tool.ini")));
            assert!(!m.preflight(&["plan", "--only", "file"]).expect(1).stdout.contains("den-value"));
        }
        let shown = m.preflight(next).expect(0).stdout;
        assert!(shown.contains("a [redacted] b [redacted]"), "{shown}");
        assert_not_journalled(&m, &["den-value"]);
        if next[0] == "apply" {
            continue;
        }

        // A state that cannot be put together is passed through, and named wherever a rollback stops at it.
        assert!(!roll_back(&m, "1").contains("tool.ini"));
        assert_eq!(m.read("~/tool.ini"), "ours");
        assert!(roll_back(&m, "0").contains("tool.ini has [redacted]"));
        let incomplete = m.preflight(&["generations", "--format", "json"]).json()["hosts"][0]["generations"].clone();
        roll_back(&m, "1");
        assert!(roll_back(&m, &incomplete.as_array().unwrap().len().to_string()).contains("tool.ini has [redacted]"));
        m.set("KEY", "hid/den-value");
        assert!(!roll_back(&m, "0").contains("tool.ini"));
        assert_eq!(m.read("~/tool.ini"), "a hid/den-value b hid%2Fden-value\n");
    }
}

#[test]
fn no_spelling_of_a_secret_is_shown_or_kept_and_each_comes_back() {
    let mut m = Machine::new();
    m.set("KEY", "hid/é+ $it's&");
    m.set("LINES", "hidden first line\nhid0123456789abcdef\n[a common heading]");
    let found = r#"hid/é+\ \$it\'s\& "hid/é+ \$it's&" 'hid/é+ $it'"'"'s&' "hid\/\u00e9+ $it's&" "hid/é+ $it's\u0026"
        hid%2F%C3%A9%2B+%24it%27s%26 hid/%c3%a9%2b%20%24it%27s%26 <a>hid/é+ $it's&amp;</a>"#;
    let files = [
        ("escaped", found),
        ("indented", "  hidden first line\r\n  hid0123456789abcdef\r\n  [a common heading]\r\n"),
        ("quoted", r#""hidden first line\nhid0123456789abcdef\n[a common heading]""#),
        ("one-line", "x hid0123456789abcdef y"),
        ("unrelated", "[a common heading]\nKEY=some-other-value\n"),
    ];
    let mut profile = "secrets = { KEY.env = 'KEY', LINES.env = 'LINES' }\n".to_owned();
    for (name, content) in files {
        m.write(format!("~/{name}"), content);
        profile += &format!("files.'~/{name}'.content = 'ours'\n");
    }
    assert!(!m.apply(&profile).stdout.contains("hid"));
    m.sh(&format!("! grep -r hid {STATE}/blobs && grep -r 'common heading' {STATE}/blobs")).expect(0);
    assert!(!m.preflight(&["rollback"]).expect(0).stdout.contains("hid"));
    for (name, content) in files {
        assert_eq!(m.read(format!("~/{name}")), content);
    }
}

#[test]
fn a_login_that_was_renewed_in_place_is_not_kept_when_its_file_is_declared_otherwise() {
    for (was_there, is_dropped_first) in [(false, false), (false, true), (true, false)] {
        let mut m = Machine::new();
        m.set("KEY", PRESENT);
        if was_there {
            m.write("~/login", THEIRS);
        }
        m.apply("files.'~/login'.secret.env = 'KEY'");
        m.write("~/login", EARLIER);
        m.sh("chmod 644 ~/login").expect(0);
        if is_dropped_first {
            m.apply("");
        }
        assert!(!m.apply("files.'~/login'.content = 'ordinary text'").stdout.contains(EARLIER));
        assert!(m.preflight(&["rollback"]).expect(0).stdout.contains("login held only a secret"));
        assert_eq!(m.read("~/login"), "ordinary text");

        // From then on it is a file like any other.
        m.declared(&["apply"]).expect(0);
        m.write("~/login", "edited by hand");
        m.declared(&["apply"]).expect(0);
        m.preflight(&["rollback"]).expect(0);
        assert_eq!(m.read("~/login"), "edited by hand");
        assert_not_journalled(&m, &[PRESENT, EARLIER]);
    }
}

#[test]
fn a_secret_in_a_variable_is_filled_in_for_a_command_that_names_no_profile() {
    let mut m = Machine::new();
    m.set("KEY", PRESENT);
    m.write("t.j2", "{{ header }}");
    m.write("p.toml", "secrets.KEY.env = 'KEY'\nfiles.'~/made'.template = 't.j2'");
    m.declared(&["apply", "-p", "./p.toml", "--var", &format!("header=Bearer {PRESENT}")]).expect(0);
    m.declared(&["check"]).expect(0);
    m.env.remove("KEY");
    m.declared(&["apply"]).expect(0);
    m.declared(&["check", "--var", "other=1"]).expect(0);
    assert_not_journalled(&m, &[PRESENT]);
    m.set("KEY", "the next value");
    assert!(m.declared(&["check"]).expect(2).stderr.contains("the same value"));
}

#[test]
#[ignore = "needs root"]
fn what_the_runs_user_calls_a_secret_is_cut_from_none_of_roots_files_or_records() {
    const LINE: &str = "Logins are refused";
    throwaway(|| {
        for planted in [".config/preflight/secrets/KEY", "source", ".claude/settings.json", "login"] {
            let mut m = Machine::new();
            use_system(&mut m);
            m.set("KEY", PRESENT);
            m.as_administrator(
                "chmod 755 ..; userdel -r agent || true; rm -f /etc/new; useradd -m agent; su agent -c 'echo initial >~/source'",
            );
            let declared = "run.user = 'agent'\nsecrets = { KEY.env = 'KEY', THEIRS.file = '/home/agent/source' }
                            files.'~/login'.secret.env = 'KEY'";
            m.apply(declared);
            m.env.remove("KEY");
            let found = format!("{LINE}\nkey {PRESENT}\n");
            m.write("/etc/old", &found);
            let plant = match planted {
                "login" => "ln -sf /etc/old login".into(),
                ".claude/settings.json" => {
                    format!(r#"mkdir .claude; echo '{{"env":{{"A_TOKEN":"{LINE}"}}}}' >{planted}"#)
                }
                _ => format!("printf '{LINE}' >{planted}"),
            };
            Ran::of(m.command("su").args(["agent", "-c", &format!("cd; {plant}")])).expect(0);

            m.profile(&format!("{declared}\nfiles.'/etc/old'.content = ''\nfiles.'/etc/new'.content = '{LINE}'"));
            let applied = m.preflight(&["apply", "--only", "file,secret"]).stdout;
            assert!(m.read(format!("{STATE}/applied.json")).contains(LINE), "{planted}");
            m.set("KEY", PRESENT);
            // A value that could fill the gap again must not hide the loss.
            m.as_administrator("rm -f /home/agent/source /home/agent/.config/preflight/secrets/*");
            let rolled_back = m.preflight(&["rollback", "1"]).expect(0).stdout;
            assert_eq!(m.read("/etc/old"), found, "{planted}");
            for (shown, sign) in [(applied, '-'), (rolled_back, '+')] {
                // What the profile names as a source is masked everywhere while it is there, whoever wrote it.
                let is_masked = planted == "source" && sign == '-';
                assert_eq!(shown.contains(&format!("{sign} {LINE}")), !is_masked, "{planted}: {shown}");
                assert!(shown.contains("key [redacted]"), "{planted}: {shown}");
            }
            assert_not_journalled(&m, &[PRESENT]);
        }
    });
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
