//! Text on its way to a person or a shell.

#[cfg(feature = "cli")]
pub mod errors;
#[cfg(feature = "cli")]
pub mod json;
mod period;
#[cfg(feature = "cli")]
pub mod secret;

use std::{borrow::Cow, ffi::OsStr};

#[cfg(feature = "cli")]
pub use errors::error_excerpt;
pub use period::{Period, human};
#[cfg(feature = "cli")]
pub use secret::Secret;
use sha2::{Digest, Sha256};

/// Drops terminal escapes and control characters, except line ends and tabs.
pub fn printable(text: &str) -> String {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    let plain = anstream::adapter::strip_str(text).to_string();
    let reorders_text = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    plain.chars().filter(|&c| matches!(c, '\n' | '\t') || !(c.is_control() || reorders_text(c))).collect()
}

/// `text` as it may be shown or kept: no terminal escapes, and no secrets. The escapes go first, since one may stand in
/// the middle of a key.
#[cfg(feature = "cli")]
pub fn safe(text: &str) -> String {
    secret::redact(&printable(text))
}

/// The last `lines` lines of another program's output, safe to show: no secrets, no escapes, no endless lines.
#[cfg(feature = "cli")]
pub fn excerpt(output: &[u8], lines: usize) -> String {
    use itertools::Itertools;

    let text = safe(&String::from_utf8_lossy(output));
    text.lines()
        .map(str::trim_end)
        .filter(|line| !line.is_empty())
        .tail(lines)
        .map(|line| shorten(line, 240))
        .join("\n")
}

/// Appends to the tail of a program's output, of which 64 KiB are kept for an [`excerpt`].
pub fn push_tail(kept: &mut Vec<u8>, bytes: &[u8]) {
    kept.drain(..kept.len().saturating_sub(64 << 10));
    kept.extend(bytes);
}

/// At most `limit` characters, and an ellipsis if there were more. Redact first: half a secret matches nothing.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// One word to a POSIX shell, whatever it holds.
pub fn shell_word(text: impl AsRef<OsStr>) -> String {
    let text = text.as_ref().to_string_lossy();
    if !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-./:@+,".contains(&b)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Whether `word` is one of the space-separated `words`, in any case.
pub fn is_among(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|listed| listed.eq_ignore_ascii_case(word))
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "a", "a and b", "a, b and c".
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// A [`list`] of the first `most`, and a count of the rest.
pub fn some_of<T: ToString>(items: &[T], most: usize) -> String {
    let rest = items.len().checked_sub(most).filter(|rest| *rest > 0).map(|rest| format!("{rest} more"));
    list(items.iter().take(most).map(T::to_string).chain(rest))
}

/// An error's message, with a capital and a full stop on its first line.
pub fn sentence(message: &str) -> String {
    let (line, rest) = message.split_at(message.find('\n').unwrap_or(message.len()));
    let is_word = line
        .split(' ')
        .next()
        .is_some_and(|word| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase()));
    let (first, others) = line.split_at(usize::from(is_word));
    format!("{}{others}{}{rest}", first.to_ascii_uppercase(), if line.ends_with(['.', ':', '?']) { "" } else { "." })
}

/// The known word that `word` is most likely a slip for.
#[cfg(feature = "cli")]
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = known.into_iter().map(|candidate| (strsim::jaro_winkler(word, candidate), candidate));
    scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

/// The line, from 1, that holds the byte at `offset`.
pub fn line_at(text: &[u8], offset: usize) -> usize {
    memchr::memchr_iter(b'\n', &text[..offset.min(text.len())]).count() + 1
}

pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Parses a `NAME=VALUE` argument.
#[cfg(feature = "cli")]
pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}

#[cfg(all(test, feature = "cli"))]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_has_no_escapes_and_no_keys() {
        let output = b"one\r\n\x1b[31mtwo\x1b[0m\x07\n\nkey sk-ant-\x1b[1mabcdefghijklmnopqrstuv\n";
        assert_eq!(excerpt(output, 2), "two\nkey [redacted]");
    }

    #[test]
    fn a_shell_word_stays_one_word() {
        for text in ["", "a b", "$(id)", "it's", "a\nb", "~", "*", "a=b"] {
            assert_eq!(shlex::split(&shell_word(text)), Some(vec![text.to_owned()]));
        }
    }
}
