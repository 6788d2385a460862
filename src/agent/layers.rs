//! Configuration in layers: which one gives a value, and which one a fix must write.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use serde_json::Value;

use super::{
    Install, Launch,
    server::{MILLISECOND, duration},
};
use crate::{
    change::{
        Edit, Fix, Format, Part, Want,
        format::{dotted, lookup, toml_value},
    },
    host::{Env, fs},
    text::{human, secret},
};

/// A value that knows where it came from.
#[derive(Clone)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

impl<T> Sourced<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Sourced<U> {
        Sourced { value: convert(self.value), origin: self.origin }
    }

    /// Whether it comes from the environment, which a parent may not pass on.
    pub fn is_inherited(&self) -> bool {
        matches!(self.origin, Origin::Variable(_))
    }

    pub fn and_then<U>(self, convert: impl FnOnce(T) -> Option<U>) -> Option<Sourced<U>> {
        Some(Sourced { value: convert(self.value)?, origin: self.origin })
    }
}

impl Sourced<String> {
    pub fn variable(env: &Env, name: &str) -> Option<Self> {
        Some(Self { value: env.non_empty(name)?.into(), origin: Origin::Variable(name.into()) })
    }

    /// Zero, and what is not a number, leave an agent's default in force.
    pub fn positive(self) -> Option<Sourced<f64>> {
        self.and_then(|text| text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 1.0))
    }
}

impl Sourced<Duration> {
    pub fn milliseconds(env: &Env, name: &str) -> Option<Self> {
        Some(Sourced::variable(env, name)?.positive()?.map(|number| duration(number, MILLISECOND)))
    }
}

impl fmt::Display for Sourced<Duration> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", human(self.value), self.origin)
    }
}

#[derive(Clone)]
pub enum Origin {
    Default(&'static Install),
    Variable(String),
    Flag(String),
    Key(Arc<Layer>, Vec<String>),
}

impl Origin {
    /// Puts another value in the very place that this one came from.
    pub fn change_to(&self, value: impl Into<Value>) -> Fix {
        match self {
            Self::Key(layer, key) => layer.set(&key.iter().map(String::as_str).collect::<Vec<_>>(), value),
            _ => Fix::advice(format!("change {self} to {}", value.into())),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default(install) => match install.version() {
                Some(version) => write!(f, "{} {}.{}'s default", install.agent, version.major, version.minor),
                None => write!(f, "{}'s default", install.agent),
            },
            Self::Variable(name) => write!(f, "${name}"),
            Self::Flag(flag) => write!(f, "the launcher's {flag}"),
            Self::Key(layer, key) => match layer.format.line_of(&layer.text, &layer.full_key(key)) {
                Some(line) => write!(f, "{}:{line}", layer.label),
                None => f.write_str(&layer.label),
            },
        }
    }
}

/// Whose a layer is, which decides whether a fix may write it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    User,
    /// It lies in the work tree, where an edit shows in the run's diff: written only on a disposable host.
    Project,
    /// Never written.
    Administrator,
    /// A flag, or a variable that holds a whole configuration. Only a person can change it.
    Launcher,
}

#[derive(Clone)]
pub struct Layer {
    pub owner: Owner,
    /// What to call it.
    pub label: String,
    pub path: Option<PathBuf>,
    pub format: Format,
    /// `Null` if the file is missing or does not parse.
    pub tree: Value,
    /// Why it could not be read or parsed.
    pub error: Option<String>,
    text: Arc<str>,
    writable: bool,
    /// The table of the file that is this layer.
    prefix: Vec<String>,
}

impl Layer {
    pub fn file(launch: &Launch, path: &Path, format: Format, owner: Owner) -> Self {
        Self::file_parsed_by(launch, path, format, owner, |text| format.parse(text))
    }

    /// For a file of which `parse` gives only what matters.
    pub fn file_parsed_by(
        launch: &Launch,
        path: &Path,
        format: Format,
        owner: Owner,
        parse: impl FnOnce(&str) -> crate::Result<Value>,
    ) -> Self {
        let label = launch.user.shorten(path);
        let read =
            launch.read(path).and_then(|bytes| bytes.map(|bytes| fs::utf8(&bytes).map(Arc::<str>::from)).transpose());
        let layer = match read {
            Ok(Some(text)) => Self::of_tree(label, parse(&text), text, format, owner),
            other => Self { error: other.err().map(|error| error.message), ..Self::given(label, Value::Null) },
        };
        Self { owner, format, path: Some(path.into()), ..layer }
    }

    pub fn parsed(label: String, text: Arc<str>, format: Format, owner: Owner) -> Self {
        Self::of_tree(label, format.parse(&text), text, format, owner)
    }

    fn of_tree(label: String, tree: crate::Result<Value>, text: Arc<str>, format: Format, owner: Owner) -> Self {
        match tree {
            Ok(tree) => Self { owner, format, text, ..Self::given(label, tree) },
            Err(error) => Self { owner, text, error: Some(error.message), ..Self::given(label, Value::Null) },
        }
    }

    /// What the launcher passes.
    pub fn given(label: String, tree: Value) -> Self {
        // People keep keys in their agents' files, and a server may repeat them on its standard error.
        secret::remember_in_tree("", &tree);
        let (owner, format) = (Owner::Launcher, Format::FirstLines);
        Self {
            owner,
            label,
            path: None,
            format,
            tree,
            error: None,
            text: "".into(),
            writable: true,
            prefix: Vec::new(),
        }
    }

    /// The same, for a text that is not the file's own, which an edit would miss.
    pub fn read_only(self) -> Self {
        Self { writable: false, ..self }
    }

    pub fn exists(&self) -> bool {
        !self.tree.is_null() || self.error.is_some()
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// One table of this layer, as a layer of its own.
    pub fn part(&self, key: &[&str]) -> Self {
        Self { prefix: self.full_key(key), ..self.holding(lookup(&self.tree, key).cloned().unwrap_or_default()) }
    }

    /// This layer, with only as much of its meaning as counts.
    pub fn holding(&self, tree: Value) -> Self {
        Self {
            tree,
            prefix: self.prefix.clone(),
            error: None,
            label: self.label.clone(),
            path: self.path.clone(),
            text: self.text.clone(),
            ..*self
        }
    }

    fn full_key(&self, key: &[impl AsRef<str>]) -> Vec<String> {
        self.prefix.iter().map(String::as_str).chain(key.iter().map(AsRef::as_ref)).map(str::to_owned).collect()
    }

    pub fn origin(self: &Arc<Self>, key: &[&str]) -> Origin {
        Origin::Key(self.clone(), key.iter().map(|&name| name.into()).collect())
    }

    pub fn get<'a>(self: &'a Arc<Self>, key: &[&str]) -> Option<Sourced<&'a Value>> {
        lookup(&self.tree, key).map(|value| Sourced { value, origin: self.origin(key) })
    }

    pub fn set(&self, key: &[&str], value: impl Into<Value>) -> Fix {
        let (key, value) = (self.full_key(key), value.into());
        let summary = format!("set {} = {}", dotted(&key), toml_value(&value));
        self.fix(summary, vec![Want::Part(Part::key(self.format, &key), Some(value))])
    }

    /// `None` if it is not there.
    pub fn unset(&self, key: &[&str]) -> Option<Fix> {
        lookup(&self.tree, key)?;
        let key = self.full_key(key);
        Some(self.fix(format!("remove {}", dotted(&key)), vec![Want::Part(Part::key(self.format, &key), None)]))
    }

    /// Replaces the file's whole text, for a fault that keeps it from being parsed.
    pub fn rewrite(&self, what: String, text: &str) -> Fix {
        self.fix(what, vec![Want::File { content: text.as_bytes().into(), mode: None }])
    }

    /// Sets these fields of a table, and removes those among `others` that are not set.
    pub fn replace(&self, table: &[&str], fields: Vec<(&str, Value)>, others: &[&str]) -> Fix {
        let stale = others.iter().filter(|other| fields.iter().all(|(field, _)| field != *other));
        let removals: Vec<_> = stale.filter_map(|field| self.unset(&[table, &[field]].concat())).collect();
        Fix::all(fields.into_iter().map(|(field, value)| self.set(&[table, &[field]].concat(), value)).chain(removals))
    }

    /// Adds to a list of strings.
    pub fn add(&self, key: &[&str], items: &[&str]) -> Fix {
        let key = self.full_key(key);
        let wants = items.iter().map(|item| Want::Part(Part::item(self.format, &key, item), Some(true.into())));
        let quoted = crate::text::list(items.iter().map(|item| format!("{item:?}")));
        self.fix(format!("add {quoted} to {}", dotted(&key)), wants.collect())
    }

    fn fix(&self, what: String, wants: Vec<Want>) -> Fix {
        let summary = format!("{what} in {}", self.label);
        let edits = wants.into_iter().filter_map(|want| Some(Edit::new(self.path.clone()?, want)));
        match self.owner {
            _ if !self.writable => Fix::advice(summary),
            Owner::User => Fix::safe(summary, edits),
            Owner::Project => Fix::safe(summary, edits).disposable(),
            Owner::Administrator | Owner::Launcher => Fix::advice(summary),
        }
    }
}

/// The layers that an agent reads, the weakest first. Tables merge key by key, and any other value is replaced.
pub struct Layers {
    layers: Vec<Arc<Layer>>,
    /// The weakest layer that a fix may use: the user's own file, or what stands in for it.
    home: usize,
    pub merged: Value,
}

impl Layers {
    /// `below` are weaker than `home`, and `above` are stronger.
    pub fn new(below: Vec<Layer>, home: Layer, above: Vec<Layer>) -> Self {
        let mut layers = Self { home: below.len(), layers: Vec::new(), merged: Value::Object(Default::default()) };
        layers.layers.extend(below.into_iter().chain([home]).chain(above).map(Arc::new));
        for layer in layers.layers.iter().filter(|layer| layer.tree.is_object()) {
            merge(&mut layers.merged, &layer.tree);
        }
        layers
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Arc<Layer>> {
        self.layers.iter()
    }

    pub fn home(&self) -> &Arc<Layer> {
        &self.layers[self.home]
    }

    /// The merged value, and the strongest layer that has a say in it.
    pub fn get(&self, key: &[&str]) -> Option<Sourced<&Value>> {
        let origin = self.layers[self.strongest(key)?].origin(key);
        Some(Sourced { value: lookup(&self.merged, key)?, origin })
    }

    pub fn text(&self, key: &[&str]) -> Option<&str> {
        lookup(&self.merged, key)?.as_str()
    }

    pub fn string(&self, key: &[&str]) -> Option<Sourced<String>> {
        self.get(key)?.and_then(|value| value.as_str().map(str::to_owned))
    }

    pub fn duration(&self, key: &[&str], unit: Duration) -> Option<Sourced<Duration>> {
        self.get(key)?.and_then(|value| Some(duration(value.as_f64()?, unit)))
    }

    /// Where a key is first written, for a table whose order matters: in which layer, and how far into it.
    pub fn position(&self, key: &[&str]) -> Option<(usize, Option<usize>)> {
        let index = self.layers.iter().position(|layer| lookup(&layer.tree, key).is_some())?;
        let layer = &self.layers[index];
        Some((index, layer.format.offset_of(&layer.text, &layer.full_key(key))))
    }

    pub fn is_true(&self, key: &[&str]) -> bool {
        lookup(&self.merged, key) == Some(&Value::Bool(true))
    }

    /// The names in a table.
    pub fn names(&self, key: &[&str]) -> impl Iterator<Item = &str> + use<'_> {
        lookup(&self.merged, key).into_iter().flat_map(entries).map(|(name, _)| name)
    }

    fn strongest(&self, key: &[&str]) -> Option<usize> {
        self.layers.iter().rposition(|layer| lookup(&layer.tree, key).is_some())
    }

    /// The layer in which setting `key` takes effect.
    pub fn place(&self, key: &[&str]) -> &Arc<Layer> {
        self.place_beside(key, |_| true)
    }

    /// Adds to a list in `place`. A list replaces those below it, so a new one starts with what they held.
    pub fn extend(&self, place: &Layer, key: &[&str], items: &[&str]) -> Fix {
        let held =
            lookup(&self.merged, key).filter(|_| lookup(&place.tree, key).is_none()).into_iter().flat_map(strings);
        place.add(key, &held.filter(|held| !items.contains(held)).chain(items.iter().copied()).collect::<Vec<_>>())
    }

    /// The same as [`place`](Self::place), but no weaker than the first layer that passes, since the key may make no sense without that one.
    pub fn place_beside(&self, key: &[&str], anchor: impl Fn(&Value) -> bool) -> &Arc<Layer> {
        let anchor = self.layers.iter().position(|layer| anchor(&layer.tree));
        &self.layers[self.strongest(key).max(anchor).unwrap_or(0).max(self.home)]
    }
}

fn merge(below: &mut Value, above: &Value) {
    match (below, above) {
        (Value::Object(below), Value::Object(above)) => {
            above.iter().for_each(|(name, value)| merge(below.entry(name).or_insert(Value::Null), value));
        }
        (below, above) => *below = above.clone(),
    }
}

/// The strings in a list.
pub(super) fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// What a table holds. Anything else holds nothing.
pub(super) fn entries(table: &Value) -> impl Iterator<Item = (&str, &Value)> {
    table.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}

/// The strings in a table, with their names.
pub(super) fn string_table(table: &Value) -> impl Iterator<Item = (&str, &str)> {
    entries(table).filter_map(|(name, value)| Some((name, value.as_str()?)))
}
