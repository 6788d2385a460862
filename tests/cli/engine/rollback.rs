use crate::support::Machine;

#[test]
fn each_rollback_goes_one_further_back_and_can_be_undone() {
    let mut m = Machine::new();
    for content in ["one", "two", "three"] {
        m.apply(&format!("files.'~/a'.content = '{content}'"));
    }
    for (words, content) in [(&["rollback"][..], "two"), (&["rollback"], "one"), (&["rollback", "3"], "three")] {
        m.preflight(words).expect(0);
        assert_eq!(m.read("~/a"), content);
    }
    let listed = m.preflight(&["generations", "--format", "json"]).json();
    let restores: Vec<_> =
        listed["hosts"][0]["generations"].as_array().unwrap().iter().map(|entry| entry["restores"].as_u64()).collect();
    assert_eq!(restores, [None, None, None, Some(2), Some(1), Some(3)]);
    m.preflight(&["rollback", "7"]).expect(2);
    m.preflight(&["rollback", "0"]).expect(0);
    assert!(!m.path("~/a").exists());
    m.preflight(&["rollback"]).expect(2);
}

#[test]
fn a_change_that_an_apply_overwrote_comes_back_and_is_named() {
    let mut m = Machine::new();
    m.apply("files.'~/a'.content = 'ours'");
    m.write("~/a", "theirs");
    m.apply("files.'~/a'.content = 'ours'");
    let stdout = m.preflight(&["rollback", "0"]).expect(0).stdout;
    assert_eq!(m.read("~/a"), "theirs");
    assert!(stdout.contains("between two applies"), "{stdout}");
}

#[test]
fn later_edits_survive_and_what_is_left_is_named() {
    let mut m = Machine::new();
    m.codex("model = \"old\"\n");
    m.apply("codex = { model = 'new', a = 1, b = 2 }\ndirs.'~/d' = {}\ncommands.c = { check = 'test -e c', fix = 'touch c' }");
    m.write(
        "~/.codex/config.toml",
        m.read("~/.codex/config.toml").replace("b = 2", "b = 3") + "later = true # theirs\n",
    );
    m.write("~/d/work", "");
    let notes = m.preflight(&["rollback", "--format", "json"]).expect(0).json()["hosts"][0]["notes"].to_string();
    assert_eq!(m.read("~/.codex/config.toml"), "model = \"old\"\nb = 3\nlater = true # theirs\n");
    assert!(m.path("~/d/work").exists());
    for named in ["has had b changed", "/d is not empty", "touch c"] {
        assert!(notes.contains(named), "{notes}");
    }
}

#[test]
fn a_journal_from_a_newer_release_is_refused_and_left_alone() {
    let mut m = Machine::new();
    m.apply("files.'~/a'.content = ''");
    let journal = "~/.local/state/preflight/generations/1.json";
    let newer = m.read(journal).replace("\"schema\": 3", "\"schema\": 99");
    m.write(journal, &newer);
    assert!(m.preflight(&["rollback"]).expect(2).stderr.contains("newer"));
    assert_eq!((m.read(journal), m.path("~/a").exists()), (newer, true));
}
