//! Finds the phrases that a test demands word for word. It reads any language as text, by the shape of its assertions.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

/// What stands before and after a demanded string, such as `Contains(err.Error(), ` and nothing. A string in any other
/// place, such as an assertion's own message, is not demanded.
const CONTEXTS: [(&str, &str); 8] = [
    (
        concat!(
            r"(?i:contains?(?:string)?|includes?\??|starts?_?with|ends?_?with|has(?:prefix|suffix|message\w*)|",
            r"to(?:throw\w*|match)|assert_?(?:raises)?regex|equalerror|raise_error)",
            r#"\((?:[^"'`;{\n]*,)?\s*"#,
        ),
        "",
    ),
    (r"(?i:assert_?(?:in|match)|\bre\.(?:search|match))\(\s*", ""),
    (r"\b(?:assert|if|and|not)[ (]+", r"\s+(?:not )?in\s"),
    (r"\bmatch\s*=\s*", ""),
    (r#"(?i:err|exc|msg|message|reason)[^"'`;\n ]*(?:\s*[!=]==?\s*|\.to(?:Be|Equal)\()"#, ""),
    (r#"(?i:assert[._]?eq\w*)!?\([^"'`;\n,]*(?i:err|exc|msg|message|reason)[^"'`;\n,]*,\s*"#, ""),
    (r"(?i:(?:want|expect)\w*(?:err|msg|message|phrase|substr)\w*|phrase)\s*(?::=|[:=])\s*", ""),
    (r"\b[ef]?grep\s+(?:-[-\w]+\s+)*|[ (]\*", ""),
];

/// Returns each phrase, with its offset in `source`.
pub fn demanded(source: &str) -> Vec<(usize, &str)> {
    static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        let string = r#"[rb]?(?:"((?:[^"\\\n]|\\.)+)"|'((?:[^'\\\n]|\\.)+)'|`([^`\n]+)`|/(\w[\w ]+)/)"#;
        let pattern = |(before, after)| Regex::new(&format!("(?:{before}){string}{after}"));
        CONTEXTS.into_iter().map(pattern).collect::<Result<_, _>>().expect("the patterns are constant")
    });
    static NOT_A_DEMAND: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"^\s*(?:#|//)|(?i:not_?contain|\.not\.|not_to|assert_?(?:false|not)|assert!\(!|! *grep|grep +-\w*v)|assert .* not in ";
        Regex::new(pattern).expect("the pattern is constant")
    });
    let strings = PATTERNS.iter().flat_map(|pattern| pattern.captures_iter(source));
    let strings = strings.filter_map(|found| found.iter().skip(1).flatten().next());
    strings
        .filter(|string| is_prose(string.as_str()) && !NOT_A_DEMAND.is_match(line_around(source, string.start())))
        .map(|string| (string.start(), string.as_str()))
        .sorted()
        .dedup()
        .collect()
}

/// Returns the line at `offset`, but at most 200 bytes to each side, so that a minified file is not slow.
fn line_around(source: &str, offset: usize) -> &str {
    let before = &source[source.floor_char_boundary(offset.saturating_sub(200))..offset];
    let after = &source[offset..source.floor_char_boundary(offset + 200)];
    let start = offset - before.rsplit('\n').next().map_or(0, str::len);
    &source[start..offset + after.split('\n').next().map_or(0, str::len)]
}

/// Whether a string is wording that a fix could choose differently, as opposed to a name or a value.
fn is_prose(string: &str) -> bool {
    let words = string.split_whitespace().map(|word| word.trim_matches(|c: char| c.is_ascii_punctuation()));
    let words: Vec<_> = words.filter(|word| !word.is_empty() && word.chars().all(char::is_alphabetic)).collect();
    words.len() >= 3 || words.len() == 2 && words.concat().len() >= 12
}

/// Returns the words alone, in lower case, so that a phrase is found across line ends and Markdown.
pub fn words(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.fold(" ".to_owned(), |all, word| all + &word.to_lowercase() + " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn demands_in_seven_languages() {
        for line in [
            r#"if !strings.Contains(err.Error(), "is in use") { t.Fatalf("want a clear error here") }"#,
            r#"require.ErrorContains(t, err, `is in use`)"#,
            r#"{name: "a second session", wantErr: "is in use"},"#,
            r#"assert "is in use" in str(error), "the error says too little""#,
            r#"if 'is in use' not in output: sys.exit(1)"#,
            r#"with pytest.raises(ValueError, match=r"is in use"):"#,
            "self.assertIn(\r\n    'is in use', text)",
            r#"self.assertEqual(str(caught.exception), "is in use")"#,
            r#"assert str(exc.value) == "is in use""#,
            r#"expect(() => open()).toThrow(/is in use/);"#,
            r#"assert!(message.contains("is in use"), "the error says too little");"#,
            r#"assertThat(e).hasMessageContaining("is in use");"#,
            r#"expect { open }.to raise_error(Busy, "is in use")"#,
            r#"./tool 2>&1 | grep -q -F 'is in use'"#,
            r#"case $out in *"is in use"*) ;; esac"#,
        ] {
            assert_eq!(demanded(line).iter().map(|(_, phrase)| *phrase).collect::<Vec<_>>(), ["is in use"], "{line}");
        }
    }

    #[test]
    fn other_strings_are_left_alone() {
        for line in [
            r#"if err == nil { t.Fatal("expected an error here") }"#,
            r#"assert result == 3, "the sum is wrong""#,
            r#"self.assertIn(key, table, "the key is missing")"#,
            r#"self.assertIn("id", table, "the key is missing")"#,
            r#"assert slug("The Quick Fox") == "the quick fox""#,
            r#"assert "is in use" not in output"#,
            r#"# assert "is in use" in output"#,
            r#"expect(out).not.toContain("is in use")"#,
            r#"grep -q '^ok 1' log"#,
            r#"it("refuses a second session", () => {"#,
        ] {
            assert_eq!(demanded(line), [], "{line}");
        }
    }
}
