//! `.env` files, each read as its agent's library reads it. The format has no standard, and the two libraries differ.

use std::{
    path::Path,
    sync::{Arc, LazyLock},
};

use regex::Regex;

use super::{Launch, Layer, Owner, Sourced};
use crate::{host::Env, text::secret};

type Variables = Vec<(String, String)>;

/// As npm's `dotenv` reads it. Of two lines with one name, the later counts.
pub fn read_as_node(launch: &Launch, path: &Path) -> Variables {
    read(launch, path, parse_as_node)
}

/// As the `dotenvy` crate reads it.
pub fn read_as_rust(launch: &Launch, path: &Path) -> Variables {
    read(launch, path, |text| parse_as_rust(text, &launch.env))
}

/// Returns a variable of `env`, which is the run's environment once `file` has been read. Its origin is the one that won.
pub fn sourced(launch: &Launch, env: &Env, file: &Path, name: &str) -> Option<Sourced<String>> {
    let found = Sourced::inherited(env, name)?;
    if launch.env.get(name) == Some(&found.value) {
        return Some(found);
    }
    let mut layer = Layer::given(launch.user.shorten(file), serde_json::Value::Null);
    // A project's own key is safe to try. Its address is not, since the user's key would go there.
    layer.owner =
        if launch.is_in_work_tree(file) && !secret::is_secret_name(name) { Owner::Project } else { Owner::User };
    layer.writable = false;
    Some(Sourced { origin: Arc::new(layer).origin(&[name]), ..found })
}

/// Reads `/etc/environment`. PAM, like npm's `dotenv`, takes `export` and quotes, and expands nothing.
pub fn read_as_pam(launch: &Launch) -> Variables {
    read(launch, &launch.sysconf.join("environment"), parse_as_node)
}

/// An agent passes over a file that it cannot read.
fn read(launch: &Launch, path: &Path, parse: impl FnOnce(&str) -> Variables) -> Variables {
    let Ok(Some(bytes)) = launch.read(path) else { return Vec::new() };
    let variables = parse(&String::from_utf8_lossy(&bytes));
    for (name, value) in &variables {
        secret::remember_if_named(name, value);
    }
    variables
}

/// To JavaScript, a byte-order mark is white space.
fn is_space(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

/// The pattern is dotenv's own. Nothing is expanded, and any other line is skipped.
fn parse_as_node(text: &str) -> Variables {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        let value = r#"\s*'(?:\\'|[^'])*'|\s*"(?:\\"|[^"])*"|\s*`(?:\\`|[^`])*`|[^#\n]+"#;
        let line = format!(r"(?m)^\s*(?:export\s+)?([A-Za-z0-9_.-]+)(?:\s*=\s*?|:\s+?)({value})?\s*(?:#.*)?$");
        Regex::new(&line.replace(r"\s", r"[\s\x{feff}]")).expect("the pattern is constant")
    });
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let variable = |line: regex::Captures| {
        let written = line.get(2).map_or("", |value| value.as_str().trim_matches(is_space));
        let unquote = |quote| written.strip_prefix(quote)?.strip_suffix(quote);
        let mut value = ['\'', '"', '`'].into_iter().find_map(unquote).unwrap_or(written).to_owned();
        if written.starts_with('"') {
            value = value.replace(r"\n", "\n").replace(r"\r", "\r");
        }
        (line[1].to_owned(), value)
    };
    LINE.captures_iter(&text).map(variable).collect()
}

/// dotenvy fills in `$NAME` from this process's environment, which may be root's, and is not the run's. So each `$` is
/// first replaced by a reference to a mark. Where dotenvy expands that, the `$` began a reference, to be filled from `env`.
fn parse_as_rust(text: &str, env: &Env) -> Variables {
    const MARK: char = '\u{e000}';
    const STAND_IN: &str = "${PREFLIGHT_DOLLAR}";
    let marked = format!("PREFLIGHT_DOLLAR={MARK}\n{}", text.replace('$', STAND_IN));
    let mut env = env.clone();
    let mut variables = Vec::new();
    for (name, written) in dotenvy::from_read_iter(marked.as_bytes()).flatten().skip(1) {
        let written = written.replace(STAND_IN, "$");
        let mut pieces = written.split(MARK);
        let mut value = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let braced = piece.strip_prefix('{').and_then(|rest| rest.split_once('}'));
            // Without braces, an underscore ends the name.
            let bare = piece.split_at(piece.find(|c: char| !c.is_alphanumeric()).unwrap_or(piece.len()));
            let (reference, rest) = braced.unwrap_or(bare);
            value += env.get(reference).unwrap_or_default();
            value += rest;
        }
        env.set(&name, &value);
        variables.push((name, value));
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last(variables: Variables) -> Option<String> {
        variables.into_iter().rfind(|(name, _)| name == "K").map(|(_, value)| value)
    }

    #[test]
    fn node_is_lenient_and_expands_nothing() {
        for (text, value) in [
            ("\u{feff}K=v", Some("v")),
            ("A=don't\nK=v\nB=won't", Some("v")),
            ("K: v", Some("v")),
            ("K:v", None),
            ("A=1\rexport K = two words # note\r", Some("two words")),
            ("K=a#b", Some("a")),
            ("K=\"a#b\\n$A\" # note", Some("a#b\n$A")),
            ("K='a\\n\nb'", Some("a\\n\nb")),
            ("K=`it's`", Some("it's")),
            ("K=\"open", Some("\"open")),
            ("K=old\nK=\nA=1", Some("")),
            ("# K=v\nA='\nK=v\n'", None),
        ] {
            assert_eq!(last(parse_as_node(text)).as_deref(), value, "{text:?}");
        }
    }

    #[test]
    fn rust_fills_references_from_the_runs_environment_alone() {
        let env = Env::default().with("RUN", "r");
        for (text, value) in [
            ("K=$RUN-${RUN}_$RUN_x", "r-r_r_x"),
            ("A_B=1\nK=\"${A_B} \\$RUN\"'$RUN'", "1 $RUN$RUN"),
            ("RUN=file\nK=$RUN", "file"),
            // cargo sets this for the test itself.
            ("K=<${CARGO_PKG_NAME}>", "<>"),
        ] {
            assert_eq!(last(parse_as_rust(text, &env)).as_deref(), Some(value), "{text:?}");
        }
    }
}
