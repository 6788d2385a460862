//! Jinja, as template files and a profile's own strings use it.

use std::{collections::BTreeSet, fmt, sync::Arc};

use minijinja::{
    AutoEscape, Environment, UndefinedBehavior,
    syntax::SyntaxConfig,
    value::{Object, ObjectRepr, Serde},
};
use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::script;
use crate::{Error, Result, bail, host::fs, text};

/// Steps that one template may take, so that a runaway loop is an error and not a wait.
const FUEL: u64 = 5_000_000;

fn engine() -> Environment<'static> {
    let mut engine = Environment::new();
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    // Its errors then name the variable, as they do in a debug build anyway.
    engine.set_debug(true);
    engine.set_auto_escape_callback(|_| AutoEscape::None);
    engine.set_syntax(
        SyntaxConfig::builder().keep_trailing_newline(true).build().expect("the delimiters are the default"),
    );
    engine.set_fuel(Some(FUEL));
    engine.add_filter("quote", |word: String| text::shell_word(word));
    engine
}

/// Whether filling a text could change it.
pub fn has_syntax(text: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|start| text.contains(start))
}

/// Sets variables to values from outside. Those are strings, and `"false"` would be true, so one that spells a boolean or
/// an integer becomes that where it replaces one.
pub fn override_vars(vars: &mut Map<String, Value>, overrides: &Map<String, Value>) {
    for (name, value) in overrides {
        let text = value.as_str().unwrap_or_default().to_lowercase();
        let typed = match (vars.get(name), text.as_str()) {
            (Some(Value::Bool(_)), "true" | "yes" | "on" | "1") => true.into(),
            (Some(Value::Bool(_)), "false" | "no" | "off" | "0") => false.into(),
            (Some(Value::Number(_)), _) => match text.parse::<i64>() {
                Ok(number) if number.to_string() == text => number.into(),
                _ => value.clone(),
            },
            _ => value.clone(),
        };
        vars.insert(name.clone(), typed);
    }
}

/// The names that a template looks up when it is filled from `vars`, and those that its other branches are seen to use.
pub fn variables(template: &str, vars: &Map<String, Value>) -> BTreeSet<String> {
    let engine = engine();
    let Ok(parsed) = engine.template_from_str(template) else { return BTreeSet::new() };
    // minijinja's analysis misses some uses, such as `name[:7]` and `set name = name | upper`, so the template is also run.
    let recorder = Arc::new(Recorder { vars: vars.clone(), names: Mutex::default() });
    let _ = parsed.render(minijinja::Value::from_dyn_object(recorder.clone()));
    let mut names = std::mem::take(&mut *recorder.names.lock());
    names.extend(parsed.undeclared_variables(false));
    names
}

/// Variables that note which names a template asks for.
#[derive(Debug)]
struct Recorder {
    vars: Map<String, Value>,
    names: Mutex<BTreeSet<String>>,
}

impl Object for Recorder {
    fn get_value(self: &Arc<Self>, key: &minijinja::Value) -> Option<minijinja::Value> {
        let name = key.as_str()?;
        self.names.lock().insert(name.into());
        self.vars.get(name).map(|value| Serde(value).into())
    }
}

/// Fills the text of a template file.
pub fn fill_file(template: &str, vars: &Map<String, Value>) -> Result<String> {
    render(&engine(), template, vars, true)
}

/// Fills one of a profile's strings.
pub fn fill(template: &str, vars: &Map<String, Value>) -> Result<String> {
    render(&engine(), template, vars, false)
}

/// What `quote` and `safe` give in a script.
#[derive(Debug)]
enum Piece {
    /// It is quoted once: when it is written, or else when it is joined to other text.
    Word(String),
    Code(String),
}

impl Object for Piece {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &**self {
            Self::Word(word) => f.write_str(&text::shell_word(word)),
            Self::Code(code) => f.write_str(code),
        }
    }
}

/// Fills a shell script, in which each value stays text unless it has the filter `safe`.
pub fn fill_script(template: &str, vars: &Map<String, Value>) -> Result<String> {
    if template.contains('\0') {
        bail!("a command cannot hold a NUL");
    }
    let mut engine = engine();
    engine.add_filter("quote", |word: String| minijinja::Value::from_object(Piece::Word(word)));
    engine.add_filter("safe", |code: String| minijinja::Value::from_object(Piece::Code(code)));
    // Each value goes between two NULs, since how to quote it depends on all that comes before it.
    engine.set_formatter(|output, _, value| {
        let (text, fence) = match value.downcast_object_ref() {
            Some(Piece::Code(code)) => (code.clone(), ""),
            Some(Piece::Word(word)) => (word.clone(), "\0"),
            None => (value.to_string(), "\0"),
        };
        Ok(write!(output, "{fence}{}{fence}", text.replace('\0', ""))?)
    });
    script::join(&Vec::from_iter(render(&engine, template, vars, false)?.split('\0')))
}

fn render(engine: &Environment, template: &str, vars: &Map<String, Value>, is_file: bool) -> Result<String> {
    let text = engine.render_str(template, Serde(vars)).map_err(|error| {
        let cause = error.detail().map_or(error.kind().to_string(), str::to_owned);
        let culprit = error.range().and_then(|range| template.get(range)).filter(|text| !cause.contains(text));
        let message = format!("{cause}{}", culprit.map(|text| format!(" in `{text}`")).unwrap_or_default());
        let line = error.line().unwrap_or(1);
        let failure = match (is_file, line) {
            (true, _) => Error::new(format!("line {line} of its template: {message}")),
            (false, 1) => Error::new(message),
            (false, _) => Error::new(format!("line {line} of the string: {message}")),
        };
        match error.kind() {
            minijinja::ErrorKind::UndefinedError => failure.hint("set it under [vars], or with --var NAME=VALUE"),
            minijinja::ErrorKind::SyntaxError if !is_file => {
                failure.hint("braces that are meant as they are go between {% raw %} and {% endraw %}")
            }
            _ => failure,
        }
    })?;
    if text.len() as u64 > fs::MAX_FILE_SIZE {
        bail!("its template gives more than the limit of {} MiB", fs::MAX_FILE_SIZE >> 20);
    }
    Ok(text)
}
