//! What every editor promises, tried on files put together at random: the value is set, nothing else moves, and
//! removing it gives the old bytes back. So does what the journal saves, which holds nothing else of the file.

use proptest::{
    prelude::*,
    sample::{select, subsequence},
    test_runner::RngSeed,
};
use serde_json::{Value, json};

use super::{Format, lookup};
use crate::change::{Part, SecretFilter, saved::Saved};

/// Spellings of one table, `a`, with and without `a.env` and the list `a.list`.
const TOML: &[&str] = &[
    "",
    "[a]",
    "[ \"a\" ] # note\nx = 1 # kept\nlist = []",
    "[a]\n  x = '''\nmany\n[lines]\n''' # kept\n\n[a.env]\nFOO = \"bar\"\n# last",
    "[a.env]\nFOO = 'bar'\n\n[a]\nx = 0x10\nlist = [\n  \"one\", # first\n  \"two\",\n]",
    "[a.env]\nFOO = \"\\e\"",
    "[a]\nenv = { FOO = \"bar\" } # kept\nlist = ['one']",
    "[a]\nenv = {}\nlist = [\n  \"one\" # no comma\n]",
    "[a]\nenv = {\n  FOO = 1, # TOML 1.1\n}",
    "[a]\nenv.FOO = 1\nx = 2\nenv.BAR = 3",
    "a.x = 1\nb = 2\n'a'.env.FOO = 3",
    "a = { x = 1, env.FOO = 2, list = [\"one\",] }",
];
const JSON: &[&str] = &[
    "{}",
    "{\"b\":1}",
    "{ \"a\": { \"x\": 1, \"list\": [] } }",
    "{\n  \"a\": {}\n}",
    "{\n\t\"a\": {\n\t\t\"x\": 1, // kept\n\t\t\"env\": {\"FOO\": \"}\"} /* , */\n\t}\n}",
    "// top\n{\n    \"a\": {\n        \"list\": [\n            \"one\",\n        ],\n    },\n}",
    "{\"a\": {\"env\": { /* none */ }}}",
];
const GIT: &[&str] =
    &["", "[a]", "[A] X = 1 ; kept", "[a]\n\tx = \"one ; \\\n two\" # kept\n\tlist = one\n[a \"env\"]\n\tflag"];

fn file() -> impl Strategy<Value = (Format, String)> {
    let around = |format, bodies, before: Vec<&'static str>, after: Vec<&'static str>| {
        (subsequence(before, 0..=2), select(bodies), subsequence(after, 0..=2))
            .prop_map(move |(before, body, after)| (format, [before, vec![body], after].concat().join("\n")))
    };
    let text = prop_oneof![
        3 => around(Format::Toml, TOML, vec!["# top", "", "model = \"é\""], vec!["", "[[z]]\nx = 1", "# end"]),
        2 => around(Format::Jsonc, JSON, vec!["", "/* top */"], vec!["", "// end"]),
        1 => around(Format::Git, GIT, vec!["# top", "[z]\n\tx = 1"], vec!["", "[include]\n\tpath = other"]),
    ];
    (text, any::<[bool; 3]>()).prop_map(|((format, text), [bom, crlf, last_newline])| {
        let text = [if bom { "\u{feff}" } else { "" }, &text, if last_newline { "\n" } else { "" }].concat();
        (format, if crlf { text.replace('\n', "\r\n") } else { text })
    })
}

const KEYS: &[&[&str]] =
    &[&["a", "x"], &["a", "new"], &["a", "env", "new"], &["a", "odd. \"key\"", "new"], &["a", "list"], &["q", "new"]];

/// Latin-1, pieces of UTF-8 that may or may not join up, and the characters that stand for such bytes.
const BYTES: &[&[u8]] = &[b"a", b"\n", b"\xe9", b"\xc3", b"\xa9", b"\xf4\x8f\xbf", "\u{10ffe9}\u{10ff41}".as_bytes()];

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_edit_changes_one_part_and_can_be_undone((format, old) in file(), key in select(KEYS), text in "[ -\u{7f}é\n\t]{0,8}") {
        let (part, value) = match key {
            [_, "list"] => (Part::item(format, key, &text), json!(true)),
            _ => (Part::key(format, key), json!(text)),
        };
        let before = format.open(&old).unwrap();
        let new = part.set(&old, &value).unwrap();
        let after = format.open(&new).unwrap_or_else(|error| panic!("{error}\n{new}"));
        prop_assert!(part.holds(&after, Some(&value)), "{new}");
        let whole = format.parse(&new).unwrap();
        for depth in 0..=key.len() {
            prop_assert_eq!(after.get(&key[..depth]), lookup(&whole, &key[..depth]));
        }
        if old.contains("\r\n") {
            prop_assert_eq!(new.matches('\n').count(), new.matches("\r\n").count());
        }
        let (saved, blob) = Saved::of(old.as_bytes(), new.as_bytes(), &SecretFilter::default(), "salt");
        prop_assert!(!["kept", "FOO", "bar"].iter().any(|other| String::from_utf8_lossy(&blob).contains(other)));
        prop_assert_eq!(saved.restore(blob, new.as_bytes(), &[]).unwrap().content, old.as_bytes());
        if let Some(previous) = part.get(&before) {
            // Only the value's own spelling may be lost.
            prop_assert_eq!(format.parse(&part.set(&new, previous).unwrap()).unwrap(), format.parse(&old).unwrap());
            prop_assert_eq!(new.matches("kept").count(), old.matches("kept").count());
        } else {
            prop_assert_eq!(&saved.blob, &None, "{}", new);
            let mut rest = new.chars();
            prop_assert!(old.chars().all(|c| rest.any(|kept| kept == c)), "{new}");
            prop_assert_eq!(part.remove(&new, part.depth_in(&before)).unwrap(), old);
        }
    }

    #[test]
    fn a_line_is_added_among_any_bytes(pieces in prop::collection::vec(select(BYTES), 0..12)) {
        let (old, format) = (pieces.concat(), Format::FirstLines);
        let new = Part::key(format, &["ours"]).set(&format.decode(&old).unwrap(), &json!(true)).unwrap();
        prop_assert_eq!(format.encode(new), [b"ours\n", &old[..]].concat());
    }

    #[test]
    fn the_snippet_holds_any_text(text in "[ -~\n\r]{0,12}") {
        let part = Part::key(Format::Exports, &["NAME"]);
        let snippet = part.set("", &Value::from(text.as_str())).unwrap();
        prop_assert_eq!(lookup(&Format::Exports.parse(&snippet).unwrap(), &["NAME"]).cloned(), Some(json!(text)));
        prop_assert!(Format::Exports.is_blank(&part.remove(&snippet, 0).unwrap()));
    }
}

#[test]
fn a_file_that_does_not_parse_is_refused_with_its_line() {
    for (format, text) in [
        (Format::Toml, "[a]\n[\"a\"]"),
        (Format::Json, "{\n// note\n}"),
        (Format::CommentedJson, "{\n\"a\": 1,}"),
        (Format::Git, "[a]\nx = \"open"),
    ] {
        let error = Part::key(format, &["a", "x"]).set(text, &json!("v")).unwrap_err();
        assert!(error.message.starts_with("line 2: "), "{format:?}: {error}");
    }
}

#[test]
fn deep_nesting_is_refused() {
    let deep = "[".repeat(100_000);
    assert!(Format::Toml.parse(&format!("a = {deep}")).is_err());
    assert!(Format::Json.parse(&format!("{{\"a\": {deep}")).is_err());
}
