//! Files that are hard to edit.

use std::fs;

use crate::support::Machine;

#[test]
fn bytes_that_are_not_utf_8_outlast_an_edit_and_its_undoing() {
    let mut m = Machine::new();
    let files: [(&str, &[u8]); 3] = [
        ("~/.bashrc", b"# caf\xe9\n"),
        ("~/.profile", b"PS1='\xbb '\n"),
        ("~/.gitconfig", b"# \xff\n[user]\n\tname = Andr\xe9\n"),
    ];
    files.iter().for_each(|(path, bytes)| drop(m.write(path, bytes)));
    m.profile("env.A = 'b'\ngit = { name = 'Zoë', email = 'z@example.invalid' }");
    m.preflight(&["apply", "--only", "env,git.identity"]).expect(0);
    assert_eq!(m.sh(". ~/.profile; git config user.name; echo $A").stdout, "Zoë\nb\n");
    // With a later edit in each, only preflight's own lines and keys can be taken back.
    for (path, _) in files {
        m.write(path, [&fs::read(m.path(path)).unwrap()[..], b"# \xe0\n"].concat());
    }
    m.preflight(&["rollback"]).expect(0);
    for (path, bytes) in files {
        assert_eq!(fs::read(m.path(path)).unwrap(), [bytes, b"# \xe0\n"].concat(), "{path}");
    }
}

#[test]
fn a_file_that_cannot_be_edited_stops_no_other_fix() {
    let cases: [(&str, &[u8], &str); 3] = [
        ("~/.bashrc", b"\xff\xfe#\0\n\0", "not UTF-8"),
        ("~/.codex/config.toml", b"tui = 1\n", "tui is not a table"),
        ("~/.config", b"a file in a folder's place", "/.config"),
    ];
    for (path, bytes, cause) in cases {
        let mut m = Machine::new();
        m.codex("");
        m.write(path, bytes);
        m.profile("env.A = 'b'\ncodex.tui.theme = 'dark'\nfiles.'~/note'.content = 'ours'");
        m.declared(&["plan"]).expect(1);
        let applied = m.declared(&["apply"]).expect(1).stdout;
        assert_eq!(m.read("~/note"), "ours", "{path}");
        assert_eq!(fs::read(m.path(path)).unwrap(), bytes);
        assert!(applied.contains(cause), "{applied}");
    }
}

#[test]
fn a_key_is_set_in_a_long_history_with_memory_in_proportion() {
    let mut m = Machine::new();
    m.claude("{}");
    // As a tree, this takes over 200 MiB.
    let history = vec![r#"{"a":1}"#; 3000].join(",");
    let projects: Vec<_> = (0..100).map(|number| format!(r#""/work/{number}":{{"history":[{history}]}}"#)).collect();
    let found = format!(r#"{{"projects":{{{}}}}}"#, projects.join(","));
    m.write("~/.claude.json", &found);
    m.through = Some("ulimit -d 200000; exec \"$@\"".into());
    m.profile("mcp.w.command = 'cat'");
    m.preflight(&["apply", "--only", "setting"]).expect(0);
    assert!(m.read("~/.claude.json").contains("mcpServers"));
    m.preflight(&["rollback"]).expect(0);
    assert!(m.read("~/.claude.json") == found);
}
