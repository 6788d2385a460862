//! `interpolate = true`: fills the strings of a profile's text. Each stays on its lines, so that errors name the right one.

use std::{
    cell::LazyCell,
    collections::{BTreeSet, HashMap},
    ops::Range,
    sync::LazyLock,
};

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toml_edit::{Document, Item, TableLike};

use super::{Profile, parse::ProfileFile, sources::Source, template};
use crate::{
    Result, bail,
    host::{apt::config, fs},
    text,
};

/// In valid TOML, a comment or a string of any of the four kinds. toml_edit knows only the first place of a repeated key.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)#[^\n]*|"""(?:\\.|[^\\])*?"{3,5}|'''.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'"#)
        .expect("it is constant")
});

/// A quoted key or a value that holds some of Jinja's syntax.
struct Template {
    span: Range<usize>,
    text: String,
    /// The key whose value it is, or whose last part. It is empty where a key is repeated.
    key: Vec<String>,
    is_value: bool,
}

impl Template {
    fn key(&self) -> Vec<&str> {
        self.key.iter().map(String::as_str).collect()
    }

    fn is_script(&self) -> bool {
        self.is_value
            && matches!(
                self.key()[..],
                ["commands", _, "check" | "fix"] | ["scorer", "baseline" | "reference" | "alternatives"]
            )
    }

    fn decides_pins(&self) -> bool {
        match self.key()[..] {
            ["tools" | "packages" | "repos", ..] | ["files", _, "url" | "sha256", ..] => true,
            ["files", path, ..] => config::is_config(path.as_ref()),
            _ => false,
        }
    }
}

type Keys = HashMap<usize, (Vec<String>, bool)>;

fn templates(toml: &str) -> Vec<Template> {
    if !toml.contains('{') {
        return Vec::new();
    }
    let Ok(document) = Document::parse(toml) else { return Vec::new() };
    let mut keys = Keys::new();
    index_table(document.as_table(), &mut Vec::new(), &mut keys);
    let template = |token: regex::Match| {
        let text = token.as_str().parse::<toml_edit::Value>().ok()?.as_str()?.to_owned();
        let (key, is_value) = keys.remove(&token.start()).unwrap_or_default();
        template::has_syntax(&text).then(|| Template { span: token.range(), text, key, is_value })
    };
    TOKEN.find_iter(toml).filter(|token| token.as_str().contains('{')).filter_map(template).collect()
}

/// Notes the whole key of each name and each string in a table, by where it starts.
fn index_table(table: &dyn TableLike, key: &mut Vec<String>, keys: &mut Keys) {
    for (name, item) in table.iter() {
        key.push(name.into());
        keys.extend(table.key(name).and_then(toml_edit::Key::span).map(|span| (span.start, (key.clone(), false))));
        match item {
            Item::Value(value) => index_value(value, key, keys),
            Item::Table(inner) => index_table(inner, key, keys),
            Item::ArrayOfTables(tables) => tables.iter().for_each(|inner| index_table(inner, key, keys)),
            Item::None => {}
        }
        key.pop();
    }
}

fn index_value(value: &toml_edit::Value, key: &mut Vec<String>, keys: &mut Keys) {
    match value {
        toml_edit::Value::Array(items) => items.iter().for_each(|item| index_value(item, key, keys)),
        toml_edit::Value::InlineTable(table) => index_table(table, key, keys),
        _ => keys.extend(value.span().map(|span| (span.start, (key.clone(), true)))),
    }
}

/// The variables that strings have been filled from.
#[derive(Default)]
pub struct UsedVars {
    pub all: BTreeSet<String>,
    /// Those in declarations that a lock pins.
    pub in_pinned: BTreeSet<String>,
}

/// The file, with its strings filled if it asks for that. `imports` has been filled already, and `[vars]` never is.
pub fn fill(source: &Source, vars: &Map<String, Value>, used: &mut UsedVars) -> Result<ProfileFile> {
    let mut file = source.file();
    if source.interpolate != Some(true) {
        return Ok(file);
    }
    let (mut filled, mut done) = (String::new(), 0);
    for string in templates(&source.text) {
        if matches!(string.key()[..], ["imports" | "vars", ..]) {
            continue;
        }
        let fill = if string.is_script() { template::fill_script } else { template::fill };
        let value = fill(&string.text, vars).map_err(|error| error.at(file.place_of(string.span.start)))?;
        let names = template::variables(&string.text, vars);
        if string.decides_pins() {
            used.in_pinned.extend(names.iter().cloned());
        }
        used.all.extend(names);
        filled += &source.text[done..string.span.start];
        filled += &toml_string(&value, source.text[string.span.clone()].matches('\n').count());
        done = string.span.end;
        if filled.len() as u64 > fs::MAX_FILE_SIZE {
            bail!("{}: its strings give more than the limit of {} MiB", source.label, fs::MAX_FILE_SIZE >> 20);
        }
    }
    file.written = Some(std::mem::replace(&mut file.text, filled + &source.text[done..]));
    Ok(file)
}

/// A TOML string that is written with exactly this many line breaks.
fn toml_string(value: &str, breaks: usize) -> String {
    // JSON's escapes are TOML's too, but it leaves DEL as it is.
    let quoted = Value::from(value).to_string().replace('\x7f', "\\u007f");
    match breaks {
        0 => quoted,
        _ => format!("\"\"{}{}\"\"\"", &quoted[..quoted.len() - 1], "\\\n".repeat(breaks)),
    }
}

pub fn without_comments(toml: &str) -> String {
    let keep_string = |found: &regex::Captures| if found[0].starts_with('#') { String::new() } else { found[0].into() };
    TOKEN.replace_all(toml, keep_string).into_owned()
}

/// A `{{ name }}` that is left as it is written, in a file that does not say that this is meant.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Braces {
    /// `FILE:LINE`.
    pub place: String,
    pub name: String,
    /// It stands where another program's templates are usual, so it counts only if `name` is a variable.
    pub may_be_meant: bool,
    /// It is part of a variable's own value.
    pub is_in_vars: bool,
}

/// The most places of one file that are reported.
const MAX_BRACES: usize = 100;

pub fn unfilled_braces(sources: &[Source], profile: &Profile) -> Vec<Braces> {
    let merged = LazyCell::new(|| profile.to_value().to_string());
    let is_suspect = |source: &&Source| source.interpolate != Some(false) && source.text.contains("{{");
    sources.iter().filter(is_suspect).flat_map(|source| braces_in(source, &merged)).collect()
}

/// `merged` is the whole profile as JSON text, which lacks a string that another file has overridden.
fn braces_in(source: &Source, merged: &str) -> Vec<Braces> {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)(\$?)\{\{-? *([A-Za-z_]\w*)[\s|.\[~}-]").expect("it is constant"));
    let mut all = Vec::new();
    for string in templates(&source.text) {
        let key = string.key();
        let is_in_vars = key.first() == Some(&"vars");
        if source.interpolate == Some(true) && !is_in_vars {
            continue;
        }
        let is_content = matches!(key[..], ["files", _, "content"]);
        let is_for_another_program = string.is_script()
            || is_content
            || is_in_vars
            || matches!(key[..], ["files", _, "lines"] | ["mcp", _, "args"]);
        let first_line = text::line_at(source.text.as_bytes(), string.span.start);
        let written = &source.text[string.span.clone()];
        for found in NAME.captures_iter(written) {
            let (whole, name) = (found.get_match(), found[2].to_owned());
            if !is_content && !merged.contains(&whole.as_str()[..whole.len() - 1]) {
                continue;
            }
            let place =
                format!("{}:{}", source.label, first_line + text::line_at(written.as_bytes(), whole.start()) - 1);
            // `${{ … }}` is the spelling of GitHub's workflows.
            let braces = Braces { place, name, may_be_meant: is_for_another_program || &found[1] == "$", is_in_vars };
            if !all.contains(&braces) {
                all.push(braces);
            }
            if all.len() == MAX_BRACES {
                return all;
            }
        }
    }
    all
}
