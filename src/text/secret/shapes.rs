//! Secrets that free text gives away: by their own form, or by the words before them.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

use super::{
    MASK, command,
    known::{DISTINCTIVE, SHORTEST},
    names::{self, Kind},
};

/// How much of a long word that held no secret is searched again, for one that starts inside it.
const LOOK_BACK: usize = 512;

/// Where the secrets stand in `text`. The spans may overlap.
pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    [keys(text), logins(text), named_values(text)].concat()
}

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is constant")
}

/// Where `part`, which is a slice of `text`, lies in it.
fn span_of(part: &str, text: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

fn keys(text: &str) -> Vec<Range<usize>> {
    // Where a pattern has a group, only that is the secret.
    const PATTERNS: [&str; 6] = [
        r"(?-u:\b)(?:sk-|sk_live_|gh[pousr]_|github_pat_|glpat-|xox[abp]-|AKIA|AIza|eyJ)[A-Za-z0-9_.-]{16,}",
        // Variables start with these too, as `npm_config_user_agent` does.
        r"(?-u:\b)(?:hf|npm)_[A-Za-z0-9]{16,}",
        r"(?:[Bb]earer|Basic) ([A-Za-z0-9._~+/=-]{16,})",
        r#"(?i-u:authorization)\\?["']?[:=] *\\?["']?(?i-u:bearer|basic|token) ([A-Za-z0-9._~+/=-]{4,})"#,
        r"API key provided: ([^ \n]{8,})",
        // The body ends at the next run of dashes. An encrypted key has single ones in its headers.
        r"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----(?:-?[^-])*",
    ];
    static KEYS: LazyLock<Regex> = LazyLock::new(|| compile(&PATTERNS.join("|")));
    // Most text has none, and `is_match` finds that out with no memory for the groups.
    if !KEYS.is_match(text) {
        return Vec::new();
    }
    KEYS.captures_iter(text).filter_map(|found| Some(found.iter().flatten().last()?.range())).collect()
}

/// The password in a URL, and its user if that is a token.
fn logins(text: &str) -> Vec<Range<usize>> {
    static LOGIN: LazyLock<Regex> = LazyLock::new(|| compile(r#"://([^/:@ \n"]*)(?::([^/ \n]+))?@([^ \n"]*)"#));
    let mut spans = Vec::new();
    let mut from = 0;
    while text[from..].contains('@')
        && let Some(found) = LOGIN.captures_at(text, from)
    {
        let (Some(user), Some(rest)) = (found.get(1), found.get(3)) else { break };
        if is_token(user.as_str(), rest.as_str()) {
            spans.push(user.range());
        }
        spans.extend(found.get(2).filter(|password| !names::is_reference(password.as_str())).map(|p| p.range()));
        // The rest may hold another URL. Skipping most of a very long one keeps the search linear.
        from = rest.start().max(text.floor_char_boundary(rest.end().saturating_sub(LOOK_BACK)));
    }
    spans
}

/// Whether a URL has a token in its user's place, as git hosts allow.
pub fn has_token_as_user(url: &url::Url) -> bool {
    is_token(url.username(), url.path())
}

/// A name that is repeated in the rest of the URL is an account's, as in Azure DevOps' addresses.
fn is_token(user: &str, rest: &str) -> bool {
    let is_mixed = user.contains(|c: char| c.is_ascii_digit()) && user.contains(|c: char| c.is_ascii_alphabetic());
    user.len() >= 20 && is_mixed && !user.contains("%40") && !rest.contains(user)
}

/// `NAME=VALUE`, `NAME: VALUE` and `--flag VALUE`, with or without quotes.
fn named_values(text: &str) -> Vec<Range<usize>> {
    static LEAD: LazyLock<Regex> = LazyLock::new(|| {
        let ending =
            r"(?i-u:key|token|secret|passw(?:or)?d|passphrase|credentials?|authorization|[_-](?:pwd|pass|pat))";
        let name = format!(r"[A-Za-z0-9_.-]*{ending}|-u|--(?:proxy-)?user");
        compile(&format!(r#"({name})(\\?["']?[ \t]*[=:][ \t]*|[ \t]+)"#))
    });
    let mut spans = Vec::new();
    let mut from = 0;
    while LEAD.is_match_at(text, from)
        && let Some(found) = LEAD.captures_at(text, from)
    {
        let (Some(name), Some(separator)) = (found.get(1), found.get(2)) else { break };
        from = separator.end();
        let is_flag = name.as_str().starts_with('-') && !text[..name.start()].ends_with(char::is_alphanumeric);
        if separator.as_str().trim().is_empty() && !is_flag {
            continue;
        }
        let value = TextValue::starting(&text[from..], separator.as_str(), text[..name.start()].ends_with(['?', '&']));
        match value.secret_under(name.as_str()) {
            Some(secret) => {
                let span = span_of(secret, text);
                from = span.end;
                spans.push(span);
            }
            // The value may hold another name. Skipping most of a very long one keeps the search linear.
            None => from = text.floor_char_boundary(from + value.text.len().saturating_sub(LOOK_BACK)),
        }
    }
    spans
}

/// What follows a name in free text.
struct TextValue<'a> {
    /// What stands between the two, such as ` = `.
    separator: &'a str,
    text: &'a str,
    quoted: bool,
}

impl<'a> TextValue<'a> {
    /// It runs to its closing quote, or else to the end of the word. In a URL's query, `&` ends it too.
    fn starting(rest: &'a str, separator: &'a str, in_query: bool) -> Self {
        let quote = ["\\\"", "\"", "'"].into_iter().find(|quote| rest.starts_with(quote));
        let inside = &rest[quote.map_or(0, str::len)..];
        if let Some(text) = quote.and_then(|quote| up_to_quote(inside, quote)) {
            return Self { separator, text, quoted: true };
        }
        // In JSON, an escaped line end ends the word too.
        let ends_word = |&(at, c): &(usize, char)| {
            c.is_whitespace() || "\"'`".contains(c) || (in_query && c == '&') || inside[at..].starts_with("\\n")
        };
        let end = inside.char_indices().find(ends_word).map_or(inside.len(), |(at, _)| at);
        Self { separator, text: without_punctuation(&inside[..end]), quoted: false }
    }

    fn secret_under(&self, name: &str) -> Option<&'a str> {
        if self.text.len() < SHORTEST || self.is_code() {
            return None;
        }
        if let Some(password) = command::password_after(name, self.text) {
            return Some(password);
        }
        let secret = names::secret_in(name, self.text)?;
        (!self.is_prose(name)).then_some(secret)
    }

    /// Whether it is worked out by a script or a program, as `$1`, `$(cat file)` and `os.getenv("X")` are.
    fn is_code(&self) -> bool {
        let is_name = |c: char| c.is_ascii_alphabetic() || "_.".contains(c);
        // Without spaces around `=`, a bracket in the middle is as likely to be part of a password.
        let is_call = self.text.split_once(['(', '[']).is_some_and(|(callee, arguments)| {
            let is_source = self.separator.ends_with("= ") || matches!(arguments, "" | ")");
            !self.quoted && is_source && callee.chars().all(is_name)
        });
        let is_variable = self.text.strip_prefix('$').is_some_and(|rest| {
            rest.starts_with(['(', '{'])
                || rest.split(['/', '$', '-', ':']).next().is_some_and(|n| n.chars().all(is_name))
        });
        is_call || is_variable || self.text.starts_with(['`', '<', '=', ':']) || self.text.starts_with(MASK)
    }

    /// "API key: rejected." and "the --token option" are prose; `password = "rejected"` is not.
    fn is_prose(&self, name: &str) -> bool {
        // The bare word is more often a table's key, as in "duplicate key: mcp_servers".
        if name.eq_ignore_ascii_case("key") && self.text.chars().all(|c| c.is_ascii_lowercase() || "._-".contains(c)) {
            return true;
        }
        if self.quoted || self.separator.contains('=') {
            return false;
        }
        let is_word = self.text.len() < 2 * DISTINCTIVE && self.text.chars().all(char::is_alphabetic);
        let is_short = self.text.len() < DISTINCTIVE && names::kind_of(name) == Some(Kind::Possible);
        is_word || is_short || self.text.starts_with(['-', '(', '[', '{']) || self.text.contains("://")
    }
}

/// What stands before the closing `quote`, if the line has one.
fn up_to_quote<'a>(inside: &'a str, quote: &str) -> Option<&'a str> {
    let closes = |at: usize| inside[at..].starts_with(quote) && !inside[..at].ends_with('\\');
    let (end, found) = inside.char_indices().find(|&(at, c)| c == '\n' || closes(at))?;
    (found != '\n').then(|| &inside[..end])
}

/// A word without what the sentence puts after it. A closing bracket stays if the word opened one.
fn without_punctuation(word: &str) -> &str {
    let mut punctuation = vec![',', ';', '.', ':', '\\'];
    for (opening, closing) in [('(', ')'), ('[', ']'), ('{', '}')] {
        if !word.contains(opening) {
            punctuation.push(closing);
        }
    }
    word.trim_end_matches(&punctuation[..])
}
