//! The ways in which a secret may be written down. Masking and the journal look for the same ones.

use std::collections::BTreeSet;

use super::{known::DISTINCTIVE, shapes};

/// The lines of a secret, each of which a file may indent or a program may quote.
pub fn lines(value: &str) -> impl Iterator<Item = &str> {
    value.lines().map(str::trim)
}

/// The tokens in a secret that is a login file.
pub fn tokens(value: &str) -> impl Iterator<Item = &str> {
    let spans = if value.contains(['"', '\n']) { shapes::find(value) } else { Vec::new() };
    spans.into_iter().map(|span| &value[span]).filter(|token| token.len() >= DISTINCTIVE)
}

/// The text as it is, and as it stands in a JSON or TOML string, a shell's word, a URL, YAML's quotes and XML.
pub fn spellings(text: &str) -> BTreeSet<String> {
    let mut spellings = BTreeSet::from([text.to_owned()]);
    if text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        return spellings;
    }
    let quoted = serde_json::Value::from(text).to_string();
    let json = &quoted[1..quoted.len() - 1];
    // Python and PHP escape what is not ASCII, Go escapes what HTML would read, and PHP escapes slashes too.
    for json in [json.into(), unicode_escaped(json, |c| !c.is_ascii()), unicode_escaped(json, |c| "<>&".contains(c))] {
        spellings.extend([json.replace('/', r"\/"), json]);
    }
    spellings.extend([r"'\''", r#"'"'"'"#, "''"].map(|quote| text.replace('\'', quote)));
    // In double quotes, and as the `printf %q` of bash, the `(q)` of zsh and Ruby's `shellescape` leave it.
    let special =
        [r#""$\`"#, r#" !"$&'()*,;<>?[\]^`{|}"#, r##" !"#$&'()*;<>?[\]^`{|}~"##, r##" !"#$%&'()*;<=>?[\]^`{|}~"##];
    for special in special {
        let escaped = backslashed(text, special);
        if escaped.starts_with(['#', '~']) {
            spellings.insert(format!(r"\{escaped}"));
        }
        spellings.insert(escaped);
    }
    // What RFC 3986, Python's `quote`, JavaScript's `encodeURIComponent` and a form leave as it is.
    for plain in ["~", "~/", "~!*'()", "*"] {
        for in_url in percent_encoded(text, plain) {
            spellings.extend([in_url.replace("%20", "+"), in_url]);
        }
    }
    let xml = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    spellings.extend([xml.replace('"', "&quot;"), xml]);
    spellings
}

fn unicode_escaped(text: &str, is_special: fn(char) -> bool) -> String {
    let escape = |c: char| c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!(r"\u{unit:04x}")).collect::<String>();
    text.chars().map(|c| if is_special(c) { escape(c) } else { c.into() }).collect()
}

fn backslashed(text: &str, special: &str) -> String {
    text.chars().map(|c| if special.contains(c) { format!(r"\{c}") } else { c.into() }).collect()
}

/// With capital and with small hexadecimal digits.
fn percent_encoded(text: &str, plain: &str) -> [String; 2] {
    let (mut upper, mut lower) = (String::new(), String::new());
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) || plain.as_bytes().contains(&byte) {
            upper.push(byte.into());
            lower.push(byte.into());
        } else {
            upper += &format!("%{byte:02X}");
            lower += &format!("%{byte:02x}");
        }
    }
    [upper, lower]
}
