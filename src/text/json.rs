//! JSON as JavaScript and Python write it, which is a little more than Rust's parsers take.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};

/// Puts `\ufffd` in place of each `\uXXXX` escape that is half of a surrogate pair.
///
/// JavaScript writes one for a string that was cut inside an emoji, and reads it back. A Rust string cannot hold it.
/// The text keeps its length, so an offset into the result is an offset into the original.
pub fn without_lone_surrogates(text: &str) -> Cow<'_, str> {
    const ESCAPE: usize = r"\uXXXX".len();
    let unit_at = |at: usize| u16::from_str_radix(text.get(at..at + ESCAPE)?.strip_prefix(r"\u")?, 16).ok();
    let mut mended = Cow::Borrowed(text);
    let mut next = 0;
    for at in memchr::memchr_iter(b'\\', text.as_bytes()) {
        if at < next {
            continue;
        }
        next = at + 2;
        match unit_at(at) {
            Some(0xd800..=0xdbff) if matches!(unit_at(at + ESCAPE), Some(0xdc00..=0xdfff)) => next = at + 2 * ESCAPE,
            Some(0xd800..=0xdfff) => mended.to_mut().replace_range(at..at + ESCAPE, r"\ufffd"),
            _ => {}
        }
    }
    mended
}

/// A string that breaks off matches too, or the search would run to the end again from each quote inside it.
static STRING_OR_NON_FINITE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"?|NaN|-?Infinity"#).expect("the pattern is constant"));

/// Puts `null` in place of each `NaN`, `Infinity` and `-Infinity` outside a string, as Python's `json` writes them.
pub fn without_non_finite_numbers(text: &str) -> Cow<'_, str> {
    let replace = |found: &Captures| String::from(if found[0].starts_with('"') { &found[0] } else { "null" });
    STRING_OR_NON_FINITE.replace_all(text, replace)
}

/// Escapes each control character that stands in a string as it is.
pub fn without_raw_controls(text: &str) -> Cow<'_, str> {
    static CONTROL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\x00-\x1f]").expect("the pattern is constant"));
    let escape = |control: &Captures| format!(r"\u{:04x}", control[0].as_bytes()[0]);
    STRING_OR_NON_FINITE.replace_all(text, |found: &Captures| CONTROL.replace_all(&found[0], escape).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_keeps_its_nan() {
        assert_eq!(without_non_finite_numbers(r#"["\"NaN", NaN, -Infinity]"#), r#"["\"NaN", null, null]"#);
    }

    #[test]
    fn only_half_a_pair_is_replaced() {
        for (written, meant) in [
            (r#""a\ud83d""#, "a\u{fffd}"),
            (r#""\uDE00é""#, "\u{fffd}é"),
            (r#""\ud83d\ude00""#, "😀"),
            (r#""\ud83d\ud83d\ude00\ude00""#, "\u{fffd}😀\u{fffd}"),
            (r#""\ud83d\n\u0041""#, "\u{fffd}\nA"),
            (r#""\\ud83d""#, r"\ud83d"),
            (r#""\\\ud83d""#, "\\\u{fffd}"),
        ] {
            let mended = without_lone_surrogates(written);
            assert_eq!(mended.len(), written.len());
            assert_eq!(serde_json::from_str::<String>(&mended).unwrap(), meant);
        }
    }
}
