//! Whether a name and its value, taken together, suggest a secret.
//!
//! Every variable and setting passes through here at each start, so nothing in it compiles a regular expression.

use super::{MASK, known::DISTINCTIVE};
use crate::text::is_among;

/// How surely a name says that its value is a secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// People choose these, so even a number or a short word may be one.
    Password,
    /// A token or an API key. A number under such a name is a count of tokens.
    Token,
    /// The name may mean something else, as `sort_key` and `auth` do.
    Possible,
}

/// A name that ends in one of these says something about a secret, as `TOKEN_FILE` and `auth_mode` do.
const ABOUTS: &str = "bytes command count dir enabled env field file folder format header helper length limit method \
    mode ms name path provider scheme seconds size sock socket source stdin store timeout ttl type user username var";
/// A flag that starts with one of these takes no value, as `--no-auth` and `--with-api-key` do not.
const SWITCH_VERBS: &str = "allow ask disable enable ignore no print prompt require show skip use with without";
const SWITCH_VALUES: &str = "true false yes no on off none null nil undefined auto unset required optional";
const TOP_DIRS: &str =
    "Users Volumes app data dev etc home media mnt nix opt proc root run secrets srv tmp usr var work workspace";

pub fn is_secret_name(name: &str) -> bool {
    kind_of(name).is_some()
}

pub(super) fn kind_of(name: &str) -> Option<Kind> {
    let lower = name.to_ascii_lowercase();
    // Each telling word below holds one of these, and few names do.
    if !["auth", "cookie", "credential", "key", "pass", "pat", "pwd", "secret", "token"]
        .iter()
        .any(|part| lower.contains(part))
    {
        return None;
    }
    let words: Vec<_> = lower.split(['_', '-', '.']).filter(|word| word.contains(char::is_alphabetic)).collect();
    let ends_in = |word: &str, endings: &str| endings.split(' ').any(|ending| word.ends_with(ending));
    let is_telling = |word: &&str| {
        is_among("auth pat pass", word)
            || ends_in(word, "key token secret password passwd passphrase credential credentials authorization cookie")
    };
    match words[..] {
        // These hold the name of a variable or a setting.
        [.., "env", "key"] | ["git", "config", "key"] => None,
        [first, ..] if name.starts_with('-') && is_among(SWITCH_VERBS, first) => None,
        [.., last] if is_among(ABOUTS, last) => None,
        [.., _, "pwd" | "pass"] => Some(Kind::Password),
        [.., last] if ends_in(last, "password passwd passphrase secret") => Some(Kind::Password),
        [.., "api" | "access" | "secret" | "private" | "master", "key"] => Some(Kind::Token),
        [.., last] if ends_in(last, "token apikey accesskey secretkey privatekey authorization") => Some(Kind::Token),
        _ => words.iter().any(is_telling).then_some(Kind::Possible),
    }
}

/// The secret in a value that stands under `name`: all of it, or what follows a scheme such as `Bearer`.
pub(super) fn secret_in<'a>(name: &str, value: &'a str) -> Option<&'a str> {
    let kind = kind_of(name)?;
    let value = match value.trim().split_once(' ') {
        Some((scheme, rest)) if is_among("bearer basic token", scheme) => rest.trim(),
        _ => value.trim(),
    };
    could_be(kind, value).then_some(value)
}

/// False for what stands under a secret's name without being one: a switch, a limit, a path or a reference.
pub(super) fn could_be(kind: Kind, value: &str) -> bool {
    if value.is_empty() || is_among(SWITCH_VALUES, value) || is_reference(value) || is_path(value) {
        return false;
    }
    let is_number = value.parse::<u32>().is_ok() || (value.len() < DISTINCTIVE && value.parse::<f64>().is_ok());
    let is_short_word = value.len() < DISTINCTIVE && !value.contains(|c: char| c.is_ascii_digit());
    match kind {
        Kind::Password => !matches!(value, "0" | "1"),
        Kind::Token => !is_number,
        Kind::Possible => !is_number && !is_short_word,
    }
}

/// Whether it stands for a value that is kept elsewhere: `$NAME`, `${NAME}`, `NAME_OF_IT`, `{env:NAME}`, `<your key>`.
pub(super) fn is_reference(value: &str) -> bool {
    let is_variable = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_uppercase())
            && name.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_')
    };
    let brackets = [("${", "}"), ("$(", ")"), ("{env:", "}"), ("{file:", "}"), ("{{", "}}"), ("<", ">")];
    value == MASK
        || brackets.iter().any(|(opening, closing)| value.starts_with(opening) && value.contains(closing))
        || value.strip_prefix('$').is_some_and(|rest| rest.split('/').next().is_some_and(is_variable))
        || (value.contains('_') && value.bytes().all(|b| b.is_ascii_uppercase() || b == b'_'))
}

/// One base64 key in 64 starts with a slash, so a path must look like one in some further way.
pub fn is_path(value: &str) -> bool {
    if ["~/", "./", "../"].iter().any(|start| value.starts_with(start)) {
        return true;
    }
    let Some(rest) = value.strip_prefix('/') else { return false };
    let is_plain = rest.contains('/') && rest.bytes().all(|b| b.is_ascii_alphanumeric() || b"/._-".contains(&b));
    let is_unlike_base64 = rest.contains(['.', '_', '-']) || !rest.contains(|c: char| c.is_ascii_uppercase());
    TOP_DIRS.split(' ').any(|top| rest.split('/').next() == Some(top)) || (is_plain && is_unlike_base64)
}
