//! The values that this process knows to be secrets.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{PoisonError, RwLock},
};

use super::shapes;

/// A shorter value is part of too many ordinary words.
pub(super) const SHORTEST: usize = 4;
/// A value of this length is unlikely to turn up by chance, even inside another word.
pub(super) const DISTINCTIVE: usize = 8;

/// Stand-ins for a password. To mask one everywhere would garble prose and paths, and so tell what it is.
const COMMON_WORDS: &str = "admin changeme default dummy empty example fake guest local localhost mysql ollama pass \
    password placeholder postgres redis root secret test testing token unused user";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    WholeWord,
    Anywhere,
}

static KNOWN: RwLock<BTreeMap<String, Reach>> = RwLock::new(BTreeMap::new());

/// Hides `value` from now on, wherever it stands.
pub fn remember(value: &str) {
    insert(value, Reach::Anywhere);
}

/// Hides a value that only its name suggests to be a secret.
pub(super) fn remember_guess(value: &str) {
    if !COMMON_WORDS.split(' ').any(|word| word.eq_ignore_ascii_case(value)) {
        insert(value, if value.len() < DISTINCTIVE { Reach::WholeWord } else { Reach::Anywhere });
    }
}

/// A program may quote one line of a secret, or one token of a login file, and may escape what it quotes.
fn insert(value: &str, reach: Reach) {
    let mut pieces: Vec<_> = value.lines().map(str::trim).collect();
    if value.contains(['"', '\n']) {
        pieces.extend(shapes::find(value).into_iter().map(|span| &value[span]).filter(|s| s.len() >= DISTINCTIVE));
    }
    let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
    for piece in pieces.into_iter().filter(|piece| piece.len() >= SHORTEST) {
        for spelling in spellings(piece) {
            known.entry(spelling).and_modify(|held| *held = reach.max(*held)).or_insert(reach);
        }
    }
}

/// As it is, and as it stands in a JSON string, in a shell's quotes and in a URL.
fn spellings(value: &str) -> [String; 4] {
    let json = serde_json::Value::from(value).to_string();
    let in_url = url::form_urlencoded::byte_serialize(value.as_bytes()).collect();
    [value.into(), json[1..json.len() - 1].into(), value.replace('\'', r"'\''"), in_url]
}

/// Every remembered value, in each of its spellings.
pub fn known() -> Vec<String> {
    KNOWN.read().unwrap_or_else(PoisonError::into_inner).keys().cloned().collect()
}

/// Where the remembered values stand in `text`.
pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner);
    let mut spans = Vec::new();
    for (value, reach) in known.iter().filter(|(value, _)| text.contains(value.as_str())) {
        match reach {
            Reach::WholeWord => spans.extend(whole_words(text, value)),
            Reach::Anywhere => spans.extend(occurrences(text, value)),
        }
    }
    spans
}

fn occurrences(text: &str, value: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices(value).map(|(start, found)| start..start + found.len())
}

/// Where `value` stands in `text`, other than as part of a longer word or name.
pub(super) fn whole_words(text: &str, value: &str) -> impl Iterator<Item = Range<usize>> {
    let joins = |c: char| c.is_alphanumeric() || c == '_';
    occurrences(text, value).filter(move |span| {
        // In `-pVALUE`, the letter before the value is a flag.
        let before = text[..span.start].strip_suffix("-p").unwrap_or(&text[..span.start]);
        !before.ends_with(joins) && !text[span.end..].starts_with(joins)
    })
}
