//! References to variables in a configuration's text.

use crate::host::Env;

/// A shell-style reference: `${NAME}`, `${NAME:-default}` or `$NAME`.
pub struct Reference<'a> {
    pub written: &'a str,
    pub variable: &'a str,
    pub default: Option<&'a str>,
}

impl<'a> Reference<'a> {
    /// `text` starts with a dollar sign.
    fn starting(text: &'a str) -> Option<Self> {
        if let Some(braced) = text.strip_prefix("${") {
            let inside = braced.split_once('}')?.0;
            let (variable, default) = inside.split_once(":-").map_or((inside, None), |(name, rest)| (name, Some(rest)));
            return Some(Self { written: &text[..inside.len() + 3], variable, default });
        }
        let length = text[1..].bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count();
        (length > 0).then(|| Self { written: &text[..=length], variable: &text[1..=length], default: None })
    }

    pub fn is_braced(&self) -> bool {
        self.written.starts_with("${")
    }

    pub fn value_in(&self, env: &Env) -> Option<String> {
        env.get(self.variable).or(self.default).map(str::to_owned)
    }
}

/// Expands to a dollar sign. No agent has an escape for one, but each takes the default of a variable that is not set.
pub const DOLLAR: &str = "${PREFLIGHT_UNSET:-$}";

/// Replaces each shell-style reference for which `value` returns something.
pub fn dollars(text: &str, mut value: impl FnMut(&Reference) -> Option<String>) -> String {
    let mut done = String::new();
    let mut rest = text;
    // Without this, each `${` that is never closed would be a search to the end.
    let last_brace = text.rfind('}').unwrap_or(0);
    while let Some(start) = rest.find('$') {
        done += &rest[..start];
        rest = &rest[start..];
        let unclosed = rest.starts_with("${") && text.len() - rest.len() >= last_brace;
        let reference = if unclosed { None } else { Reference::starting(rest) };
        let written = reference.as_ref().map_or("$", |reference| reference.written);
        done += reference.and_then(|reference| value(&reference)).as_deref().unwrap_or(written);
        rest = &rest[written.len()..];
    }
    done + rest
}

/// The first reference in a value that its writer plainly meant to be replaced, for an agent that replaces none.
/// A dollar sign in a password or a pattern is no such thing.
pub fn meant(value: &str) -> Option<String> {
    let mut first = None;
    dollars(value, |reference| {
        let is_name = reference.variable.len() > 1
            && reference
                .variable
                .bytes()
                .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_')
            && !reference.variable.starts_with(|c: char| c.is_ascii_digit());
        if first.is_none() && is_name {
            let stands_alone = || value.split([':', '/', '=', ' ']).any(|part| part == reference.written);
            first = (reference.is_braced() || stands_alone()).then(|| reference.variable.to_owned());
        }
        None
    });
    first
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replaces_what_is_set_and_keeps_the_rest() {
        let env = Env::default().with("A", "1");
        let expanded = dollars("$A ${A} ${B:-é} ${B} $B $ $é ${A", |reference| reference.value_in(&env));
        assert_eq!(expanded, "1 1 é ${B} $B $ $é ${A");
    }

    #[test]
    fn tells_a_reference_from_a_dollar_sign() {
        for value in ["$HOME/bin", "/opt/bin:$PATH", "x${TOKEN}", "Bearer $S3_KEY", "--key=$KEY"] {
            assert!(meant(value).is_some(), "{value}");
        }
        for value in ["pa$WORD", "$2b$10$abc", "^a$", "$5", "${name}", "$A"] {
            assert_eq!(meant(value), None, "{value}");
        }
    }
}
