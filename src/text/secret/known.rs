//! The values that this process knows to be secrets.

use std::{collections::BTreeMap, ops::Range};

use parking_lot::RwLock;

use super::spelling;
use crate::text::is_among;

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

#[derive(Clone, Copy)]
struct Known {
    reach: Reach,
    /// It was learned with the caller's own rights, so the run's user did not choose it.
    is_trusted: bool,
}

static KNOWN: RwLock<BTreeMap<String, Known>> = RwLock::new(BTreeMap::new());

/// Hides `value` from now on, wherever it stands.
pub fn remember(value: &str) {
    insert(value, Reach::Anywhere);
}

/// Hides a value that only its name suggests to be a secret.
pub(super) fn remember_guess(value: &str) {
    if !is_among(COMMON_WORDS, value) {
        insert(value, if value.len() < DISTINCTIVE { Reach::WholeWord } else { Reach::Anywhere });
    }
}

fn insert(value: &str, reach: Reach) {
    // A thread that acts as the run's user keeps root as its saved id.
    let is_trusted = nix::unistd::getresuid().is_ok_and(|ids| ids.effective == ids.saved);
    let pieces = spelling::lines(value).chain(spelling::tokens(value)).filter(|piece| piece.len() >= SHORTEST);
    let mut known = KNOWN.write();
    for spelling in pieces.flat_map(spelling::spellings) {
        let held = known.entry(spelling).or_insert(Known { reach, is_trusted });
        held.reach = reach.max(held.reach);
        held.is_trusted |= is_trusted;
    }
}

/// Where the remembered values stand in `text`.
pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    find_where(text, |_| true)
}

/// The same, without the values that were learned from the run's user.
pub(super) fn find_trusted(text: &str) -> Vec<Range<usize>> {
    find_where(text, |known| known.is_trusted)
}

fn find_where(text: &str, counts: fn(&Known) -> bool) -> Vec<Range<usize>> {
    let known = KNOWN.read();
    let mut spans = Vec::new();
    for (value, known) in known.iter().filter(|(value, known)| counts(known) && text.contains(value.as_str())) {
        match known.reach {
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
